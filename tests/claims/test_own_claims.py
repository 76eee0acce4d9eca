"""Claims that users write."""

import json

import pytest

import v7xsim

SMALL = """
model.preset = "llama3.2-1b"
workload = { kind = "closed", requests = 1, concurrency = 1, prompt_tokens = 16, output_tokens = 8 }
"""
CLAIM = {"id": '"mine"', "scenario": '"small.toml"', "metric": '"tokens.output"', "comparison": '"="', "claimed": 8}


@pytest.fixture
def write(tmp_path):
    (folder := tmp_path / "elsewhere").mkdir()
    (folder / "small.toml").write_text(SMALL)

    def write(**changes):
        keys = CLAIM | {"assumptions": "[]"} | changes
        lines = [f"{key} = {value}" for key, value in keys.items() if value is not None]
        (folder / "mine.toml").write_text("\n".join(["[[claim]]", *lines]), encoding="utf-8")
        return folder / "mine.toml"

    return write


@pytest.mark.parametrize(
    ("changes", "simulated", "verdict"),
    [
        ({"claimed": 8.8}, 8, "holds"),
        ({"claimed": 9}, 8, "refuted"),
        ({"claimed": 8.8, "tolerance": 0.01}, 8, "refuted"),
        ({"comparison": '"<"'}, 8, "refuted"),
        ({"comparison": '"<="', "claimed": 100}, 8, "holds"),
        ({"comparison": '">="', "claimed": 0.95, "unit": '"fraction"', "scale": 0.11}, 0.88, "refuted"),
        ({"against": "{ workload.output_tokens = 2 }", "claimed": 4}, 4, "holds"),
        ({"per": '"tokens.prompt"', "claimed": 0.5, "input": '"workload.output_tokens"'}, 0.5, "input"),
    ],
)
def test_comparisons_and_tolerances(changes, simulated, verdict, write):
    finding = v7xsim.claims("mine", files=write(**changes), working=False)["mine"]
    assert (finding.simulated, finding.verdict) == (pytest.approx(simulated), verdict)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"metric": '"itl_ms.p999"'}, "Did you mean p99?"),
        ({"scenario": '"decoed"'}, "Did you mean decode?"),
        ({"scenario": '"gone.toml"'}, "Cannot read"),
        ({"scenario": '{ model.preset = "llama9" }'}, "no model"),
        ({"against": "{ hardware.hbm.bandwith = 1 }"}, "Unknown key"),
        ({"measure": '"rnu"'}, "Unknown measure"),
        ({"assumptions": '["hardware.hbm.nothing"]'}, "Unknown assumption"),
        ({"comparison": None}, "needs a comparison"),
        ({"claimed": "nan"}, "finite"),
        ({"tolerence": 0.1}, "Did you mean tolerance?"),
        ({"id": None}, "needs an id"),
    ],
)
def test_a_mistake_is_named(changes, message, write, command):
    status, output, errors = command("--file", write(**changes), "--jobs", 1)
    assert (status, output) == (2, "") and message in errors


def test_a_revision_keeps_the_rest_of_a_bundled_claim(tmp_path):
    (file := tmp_path / "revised.toml").write_text('[[claim]]\nid = "car-latency"\nclaimed = 10')
    finding = v7xsim.claims("car-latency", files=file, working=False)["car-latency"]
    assert (finding.claimed, finding.simulated, finding.verdict) == (10, 12, "conditional")


def test_text_stays_text_in_every_output(write, command, tmp_path):
    file = write(statement='"<b>bold</b> \\u001b[2J"', name='"<i>\\u0007"')
    status, output, _ = command("mine", "--file", file, "--out", "results")
    page = (tmp_path / "results/report.html").read_text(encoding="utf-8")
    assert status == 0 and "\x1b" not in output and "&lt;b&gt;bold" in page and "<i>" not in page
    (finding,) = json.loads((tmp_path / "results/claims.json").read_text(encoding="utf-8"))["claims"]
    assert {"id", "verdict", "basis", "claimed", "simulated", "bound", "unit", "reason", "parts"} <= set(finding)
    assert "&lt;i&gt;" in v7xsim.claims("mine", files=file, working=False)._repr_html_()


def test_a_figure_without_a_name_goes_by_its_metric(write):
    finding = v7xsim.claims("mine", files=write())["mine"]
    assert finding.reason == "tokens.output is 8, which meets 8."
    assert finding.working.method == ["tokens.output of a run."]
