import gc

import pytest
from support import tiny

import v7xsim


@pytest.mark.parametrize(("own", "during_a_run"), [(700, 20_000), (50_000, 50_000), (0, 0)])
def test_a_run_collects_garbage_rarely_and_leaves_the_programs_setting_as_it_was(own, during_a_run):
    before, seen = gc.get_threshold(), []
    gc.set_threshold(own, 11, 12)
    try:
        v7xsim.simulate(tiny(), on_request=lambda _: seen.append(gc.get_threshold()))
        assert (seen, gc.get_threshold()) == ([(during_a_run, 11, 12)], (own, 11, 12))
    finally:
        gc.set_threshold(*before)
