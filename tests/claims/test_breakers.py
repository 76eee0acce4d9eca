"""Whatever holds can fail."""

import pytest

from v7xsim.claim_checks.catalogue import load_catalogue
from v7xsim.claim_checks.judge import judge

# For each figure that the documented design meets without being fed it: a change that breaks its mechanism.
BREAKERS = {
    ("dispatch-naive", "acceptance"): {"hardware.hbm.regions.activations.banks": [0, 1]},
    ("dispatch-packed", "acceptance"): {"hardware.car.bank_isolation": False},
    ("moe-speedup", "speed-up of the switch"): {"hardware.moe.switch": "software"},
    ("health-check-cost", "cost of a check"): {"hardware.car.validate_ns": 300},
}


def is_met(trial, figure):
    value = trial.read(figure).value
    return value is not None and not figure.miss(value)


def test_every_figure_that_holds_has_a_breaker(trial_on):
    trials = [trial_on(claim.id) for claim in load_catalogue().claims.values() if not claim.untestable]
    holding = {
        (trial.claim.id, figure.name)
        for trial in trials
        for figure in trial.judged
        if not figure.input and is_met(trial, figure)
    }
    assert holding == set(BREAKERS), "Give each a breaker. One that nothing can break is an input."


@pytest.mark.parametrize(("name", "part"), BREAKERS)
def test_breaking_its_mechanism_changes_the_verdict(name, part, trial_on):
    sound, broken = judge(trial_on(name)), judge(trial_on(name, BREAKERS[name, part]))
    before, after = (next(each for each in finding.parts if each.name == part) for finding in (sound, broken))
    assert (before.met, after.met) == (True, False)
    assert after.simulated is not None  # a design that cannot run shows nothing about the mechanism
    assert broken.verdict != "holds"


def test_the_deviation_of_p99_is_that_of_the_load_and_not_of_the_final_drain(trial_on):
    trial = trial_on("decode-p99-spread")
    # With the drain, one window of 20 lacks a prompt's 45 ms, which alone is a deviation of 10 ms.
    assert 0.2 < trial.read(trial.claim).value < 4
