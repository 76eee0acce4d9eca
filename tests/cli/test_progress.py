"""What a long command writes to a log."""

import pytest

from v7xsim.cli import output


@pytest.mark.parametrize(("forecast", "line"), [(True, "3 of 10 runs, about 35 s left\n"), (False, "3 of 10 runs\n")])
def test_the_time_left_follows_the_pace_since_the_first_report(monkeypatch, capsys, forecast, line):
    with monkeypatch.context() as patch, output.progress("runs", forecast) as report:
        patch.setattr(output.time, "monotonic", iter([100, 101, 110, 111]).__next__)
        for done in range(1, 5):
            report(done, 10)
    assert capsys.readouterr().err == line
