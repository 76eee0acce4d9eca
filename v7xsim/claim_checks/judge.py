"""Gives the verdict on one claim. `judge` tries the rules in order, and the first that applies decides."""

import math
import re
from typing import NamedTuple

from v7xsim.claim_checks.assumption_search import descend, nearest
from v7xsim.claim_checks.assumptions import open_assumptions
from v7xsim.claim_checks.bounds import Bound
from v7xsim.claim_checks.claim import CAPACITY_MEASURE, FORMULAS, TOLERANCE, Figure
from v7xsim.claim_checks.claim_test import ClaimTest, Point, PointResult, is_within_noise
from v7xsim.claim_checks.design import DesignUnderTest, values_of
from v7xsim.claim_checks.explanation import explanation
from v7xsim.claim_checks.findings import AppliedDecision, Basis, Finding, Part, TriedSettings, Verdict
from v7xsim.claim_checks.wording import as_claimed, settings, with_noise
from v7xsim.config.loading import load_scenario
from v7xsim.errors import InputError, suggest
from v7xsim.report.numbers import amount

_KEYS_IN_A_REASON = 3


class Refutation(NamedTuple):
    """A physical bound that the claimed figure breaks, even at the most favourable point of the search."""

    bound: Bound
    point: Point


class _Ruling(NamedTuple):
    """The verdict that one rule gives."""

    verdict: Verdict
    reason: str
    basis: Basis | None = None
    search: PointResult | None = None
    about: Figure | None = None  # the figure that decides; None stands for the first


def judge(test: ClaimTest) -> Finding:
    claim = test.claim
    ruling = _without_a_run(test) or _by_bound(test) or _by_wiring(test) or _by_simulation(test)
    parts = [_part(test, figure, decides=figure is (ruling.about or claim)) for figure in test.figures]
    reason = ruling.reason
    if because := explanation(test):
        reason += f"{';' if ':' in reason else ':'} {because}"
    return Finding(
        id=claim.id,
        section=claim.section,
        statement=claim.statement,
        verdict=ruling.verdict,
        basis=ruling.basis,
        claimed=parts[0].claimed,
        simulated=parts[0].simulated,
        bound=parts[0].bound,
        unit=parts[0].unit,
        reason=_sentence(reason),
        note=claim.note,
        parts=parts,
        search=tried(ruling.search) if ruling.search else None,
        decisions=_decisions(test),
    )


def tried(result: PointResult) -> TriedSettings:
    return TriedSettings(settings=dict(result.point), simulated=list(result.values), met=result.met)


def refutation(test: ClaimTest, figure: Figure) -> Refutation | None:
    """Returns the figure's bound, if no assumed values can loosen it enough for the claim."""

    def bound_at(point: Point) -> PointResult:
        if not (bound := test.bound(figure, point)):
            return PointResult(point, (None,), (math.inf,))
        return PointResult(point, (bound.value,), (bound.miss(figure),))

    if not (figure.bound and figure.is_judged) or (start := bound_at({})).met:
        return None
    loosest = descend(bound_at, open_assumptions(test, ("readings", "bounds")), start)
    bound = test.bound(figure, loosest.point)
    return Refutation(bound, loosest.point) if bound and not loosest.met else None


def cross_check_sum(test: ClaimTest) -> str:
    """The arithmetic of a claim's cross-check, in words."""
    check, unit = test.claim.cross_check, test.claim.unit
    assert check
    formula = FORMULAS[check.combine][0].format(*map(amount, check.numbers)) + " = " if check.numbers[1:] else ""
    return f"{check.text}: {formula}{amount(check.value, unit)}"


def _without_a_run(test: ClaimTest) -> _Ruling | None:
    claim = test.claim
    if claim.cross_check and claim.miss(claim.cross_check.value):
        return _Ruling("inconsistent", f"{cross_check_sum(test)}, where it claims {_claimed(claim)}")
    return _Ruling("untestable", claim.untestable) if claim.untestable else None


def _by_bound(test: ClaimTest) -> _Ruling | None:
    for figure in test.judged:
        if found := refutation(test, figure):
            own = test.bound(figure) or found.bound
            limit = "at least" if own.is_floor else "at most"
            reason = f"{figure.title} is {limit} {amount(own.value, figure.unit)}, set by {own.cause}"
            if own.value != found.bound.value:
                where = (
                    f"with {settings(found.point)}" if len(found.point) == 1 else "at the most favourable assumptions"
                )
                reason += f", and {amount(found.bound.value, figure.unit)} even {where}"
            return _Ruling("refuted", reason, "bound", about=figure)
    return None


def _by_wiring(test: ClaimTest) -> _Ruling | None:
    """Catches a parameter that the simulator ignores.

    If a key sets a figure directly, the simulation must return that figure, at least on the documented design.
    """
    for figure in test.judged:
        if figure.input and not _is_returned(test, figure):
            documented = DesignUnderTest(load_scenario(), frozenset(), frozenset())
            plain = ClaimTest(test.claim, test.catalogue, documented, test.measurer)
            if not _is_returned(plain, figure) and _is_a_parameter(plain, figure):
                returned = amount(plain.read(figure).value, figure.unit)
                reason = f"{', '.join(figure.input)} feeds in {_claimed(figure)}, but the simulation returns {returned}"
                return _Ruling("refuted", reason, "wiring", about=figure)
    return None


def _is_a_parameter(test: ClaimTest, figure: Figure) -> bool:
    """Whether the claimed value is the parameter's own. It need not be, if the user has revised the claim."""
    return not test.is_users_own or figure.claimed in _inputs(test, figure).values()


def _is_returned(test: ClaimTest, figure: Figure) -> bool:
    value = test.read(figure).value
    if value is None or figure.miss(value):
        return False
    # A result that is much better than the parameter's own value also shows that the parameter is ignored.
    is_own_value = figure.claimed in _inputs(test, figure).values()
    return not is_own_value or math.isclose(value, figure.claimed or 0, rel_tol=max(figure.tolerance or 0, TOLERANCE))


def _by_simulation(test: ClaimTest) -> _Ruling:
    start = test.result_at({})
    if start.met:
        return _met(test)
    assumptions = open_assumptions(test, test.claim.assumptions)
    best = nearest(test.quick_result_at, assumptions) if assumptions else start
    if not best.point:
        best = start
    index = next(index for index, miss in enumerate(start.misses if best.met else best.misses) if miss)
    figure, value = test.judged[index], best.values[index]
    reading = test.read_on_all_seeds(figure)
    if value is None or (reading.obstacle and best is start):
        obstacle = reading.obstacle or "the design has no such figure"
        reason = obstacle if value is not None else f"it cannot be measured anywhere in the search: {obstacle}"
        return _Ruling("refuted", reason, "search", about=figure)
    opening, then = _measured(test, figure), amount(value, figure.unit)
    if reading.value is None:
        opening = "it cannot run at the defaults"
    if flaw := test.flaw(figure, {}, reading):
        opening = f"the run does not count, because the node {flaw}. In that run, {opening}"
    if best.met:
        reason = f"{opening}, and is {then} with {settings(best.point, _KEYS_IN_A_REASON)}"
        if _needs_tolerance(figure, value):
            reason += f", which meets the claim ({_claimed(figure)}) only within the tolerance"
        return _Ruling("conditional", reason, search=best, about=figure)
    if not assumptions:
        ending = "" if flaw else f", which misses the claim ({_claimed(figure)}){_noise_remark(test, figure)}"
    elif math.isinf(best.misses[index]):
        ending = ", and no run of the search counts"
    elif then == amount(reading.value, figure.unit):
        ending = ", and no assumption brings it closer"
    else:
        on_one_seed = reading.seeds > 1 and not figure.seeds and figure.measure != CAPACITY_MEASURE
        ending = f", and comes no closer than {then} in the search{' (on one seed)' if on_one_seed else ''}"
    return _Ruling("refuted", opening + ending, "search", best, figure)


def _met(test: ClaimTest) -> _Ruling:
    if keys := list(dict.fromkeys(key for figure in test.judged for key in figure.input)):
        return _Ruling("input", f"it follows from {' and '.join(keys)}, so it is no evidence for the design")
    narrow = (each for each in test.judged if _needs_tolerance(each, test.read_on_all_seeds(each).value))
    figure = next(narrow, None)
    within = f" only within the tolerance of {figure.relative_tolerance * 100:g}%" if figure else ""
    figure = figure or test.claim
    reason = (
        f"{_measured(test, figure)}, which meets the claim ({_claimed(figure)}){within}{_noise_remark(test, figure)}"
    )
    return _Ruling("holds", reason, about=figure)


def _measured(test: ClaimTest, figure: Figure) -> str:
    reading = test.read_on_all_seeds(figure)
    seeds = f" over {reading.seeds} seeds" if reading.seeds > 1 else ""
    return f"{figure.title} is {with_noise(reading.value, reading.noise, figure.unit)}{seeds}"


def _noise_remark(test: ClaimTest, figure: Figure) -> str:
    return ", though by less than the noise" if is_within_noise(figure, test.read_on_all_seeds(figure)) else ""


def _needs_tolerance(figure: Figure, value: float | None) -> bool:
    """Whether the value is worse than the claimed one, and meets the figure only thanks to the tolerance."""
    return value is not None and not figure.miss(value) and (figure.margin(value) or 0) < 0


def _part(test: ClaimTest, figure: Figure, decides: bool) -> Part:
    reading, bound, found = test.read_on_all_seeds(figure), test.bound(figure), refutation(test, figure)
    value, is_tested = reading.value, figure.is_judged and not test.claim.untestable
    flaw = test.flaw(figure, {}, reading) if is_tested else None
    is_met = is_tested and value is not None and not (figure.miss(value) or flaw or reading.obstacle)
    return Part(
        name=figure.title,
        claimed=figure.claimed,
        comparison=figure.comparison if figure.claimed is not None else None,
        simulated=value,
        seeds=reading.seeds,
        noise=reading.noise,
        bound=bound.value if bound else None,
        best_bound=found.bound.value if found else None,
        unit=figure.unit,
        met=is_met if is_tested else None,
        margin=figure.margin(value) if is_tested and value is not None else None,
        needs_tolerance=is_met and _needs_tolerance(figure, value),
        flaw=flaw,
        fed_in=bool(_inputs(test, figure)),
        decides=decides,
    )


def _inputs(test: ClaimTest, figure: Figure) -> dict[str, object]:
    values = values_of(test.scenarios(figure)[0]) if figure.input else {}
    for key in figure.input:
        if key not in values:
            raise InputError(f"Unknown input {key!r}. {suggest(key, values)}")
    return {key: values[key] for key in figure.input}


def _decisions(test: ClaimTest) -> list[AppliedDecision]:
    values = values_of(test.main_scenario)
    decisions = (test.catalogue.decisions[name] for name in test.claim.rests_on)
    return [AppliedDecision(text=each.text, keys={key: values.get(key) for key in each.keys}) for each in decisions]


def _sentence(text: str) -> str:
    """Adds a capital letter and a full stop. A key at the start of the text, such as itl_ms.p99, keeps its case."""
    opens_with_key = re.match(r"\w+[._]\w", text)
    return f"{text[0] if opens_with_key else text[0].upper()}{text[1:].rstrip('.')}."


def _claimed(figure: Figure) -> str:
    return as_claimed(figure.claimed, figure.comparison, figure.unit)
