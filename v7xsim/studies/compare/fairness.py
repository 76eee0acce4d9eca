"""Whether designs have the same to spend on links, and making it so."""

from collections.abc import Sequence

from v7xsim.config.loading import load_scenario
from v7xsim.config.parallel import ROLES
from v7xsim.config.scenario import Scenario
from v7xsim.counts import listed
from v7xsim.hardware.fabric.graph.cluster import wires

_EQUAL = 0.01


def with_equal_links(scenarios: Sequence[Scenario]) -> list[Scenario]:
    """Scales each design's links, all alike, until a chip has the GB/s of one in the first design."""
    budgets_gb_s = list(map(_chip_gb_s, scenarios))
    return [
        load_scenario(each, {"hardware.topology.link_scale": each.hardware.topology.link_scale * budgets_gb_s[0] / own})
        if own and budgets_gb_s[0] and own != budgets_gb_s[0]
        else each
        for each, own in zip(scenarios, budgets_gb_s, strict=True)
    ]


def unfair_links(names: Sequence[str], scenarios: Sequence[Scenario]) -> str | None:
    first_gb_s, *others_gb_s = map(_chip_gb_s, scenarios)
    unequal = [
        f"{name} {gb_s:,.4g}"
        for name, gb_s in zip(names[1:], others_gb_s, strict=True)
        if gb_s and first_gb_s and abs(gb_s / first_gb_s - 1) > _EQUAL
    ]
    if not unequal:
        return None
    return (
        f"The link budgets differ: {names[0]} has {first_gb_s:,.4g} GB/s per chip, {listed(unequal)}. "
        "--equal-links scales them to the first."
    )


def _chip_gb_s(scenario: Scenario) -> float:
    """The GB/s of a chip's ports together. If the two sides have different chips, it is the mean of the two."""
    if scenario.parallel.is_mixed:
        return sum(_chip_gb_s(scenario.of_side(role)) for role in ROLES) / len(ROLES)
    ports_gb_s = (wire.bandwidth_gb_s for wire in wires(scenario.hardware) for end in wire[:2] if isinstance(end, int))
    return sum(ports_gb_s) / scenario.hardware.chips
