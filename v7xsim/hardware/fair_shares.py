"""Computes the speed of each flow when several flows compete for links and banks."""

from collections.abc import Sequence
from functools import lru_cache
from math import inf
from typing import NamedTuple

from v7xsim.hardware.flow import BankName, Profile, Resource

_STOPPED = 1e-6  # a resource with less than this share left counts as full
_COUNT_BITS = 4  # Backlogs whose lengths agree in this many leading bits have the same effect on an averaged step.


class Competitor(NamedTuple):
    """A number of flows that are alike."""

    profile: Profile
    rank: float
    flows: int


# For each competitor, the speed of its flows, and the speed that they would have if only the links limited them.
Speeds = tuple[list[float], list[float]]


def speeds(competitors: Sequence[Competitor]) -> Speeds:
    """Returns the speeds of flows that run at the same time.

    A step whose profile has phases gets its mean speed over those phases, and slows the transfers by its mean effect on
    them. Two such steps affect each other only through the transfers.
    """
    steps = [index for index, each in enumerate(competitors) if each.profile.phases]
    if not steps:
        return _steady_speeds(competitors)
    places = [index for index, each in enumerate(competitors) if not each.profile.phases]
    transfers = [competitors[index] for index in places]
    actual, on_links = [1.0] * len(competitors), [1.0] * len(competitors)
    if not transfers:
        return actual, on_links
    similar = tuple(each._replace(flows=_rounded(each.flows)) for each in transfers)
    effects = [_mean_effect(competitors[index].profile, similar) for index in steps]
    for place, (index, speed, link_speed) in enumerate(zip(places, *_steady_speeds(transfers), strict=True)):
        for effect in effects:
            speed, link_speed = speed * effect.factors[place], link_speed * effect.link_factors[place]
        actual[index], on_links[index] = speed, link_speed
    for index, effect in zip(steps, effects, strict=True):
        presence = 1.0  # Transfers that other steps slow down press less on this one.
        for other in effects:
            presence *= 1.0 if other is effect else sum(other.factors) / len(transfers)
        actual[index] = 1 / (1 + effect.delay * presence)
        on_links[index] = min(actual[index] * (1 + effect.bank_wait * presence), 1.0)
    return actual, on_links


class _Effect(NamedTuple):
    """What one step and some transfers do to each other. Times are shares of the step's time alone."""

    delay: float
    bank_wait: float
    factors: list[float]  # by which the step multiplies the speed of each transfer
    link_factors: list[float]  # the same, if only the links limited it


@lru_cache(maxsize=4096)
def _mean_effect(step: Profile, transfers: tuple[Competitor, ...]) -> _Effect:
    """Lets each phase of the step compete with the transfers, and weights the outcomes by the phases' lengths."""
    undisturbed = _steady_speeds(transfers)
    used = {resource for each in transfers for resource in each.profile.shares}
    delay, bank_wait, lost = 0.0, 0.0, ([0.0] * len(transfers), [0.0] * len(transfers))
    for phase, busy_share, allowed_share in step.phases:
        if used.isdisjoint(phase.shares):
            continue
        found = _steady_speeds([*transfers, Competitor(phase, 0, 1)])
        speed, link_speed = found[0][-1], found[1][-1]
        length = busy_share / speed
        delay += max(length - allowed_share, 0.0)
        bank_wait += length * max(link_speed - speed, 0.0)
        for losses, before, during in zip(lost, undisturbed, found, strict=True):
            for place, full_speed in enumerate(before):
                losses[place] += length * (1 - during[place] / full_speed)
    # Phases that overlap are counted one after the other, so their losses can add up to more than everything.
    factors, link_factors = ([max(1 - loss / (1 + delay), _STOPPED) for loss in losses] for losses in lost)
    return _Effect(delay, bank_wait, factors, link_factors)


def _rounded(count: int) -> int:
    unit = 1 << max(count.bit_length() - _COUNT_BITS, 0)
    return round(count / unit) * unit


def _steady_speeds(competitors: Sequence[Competitor]) -> Speeds:
    """Shares links by max-min fairness. Banks serve the flows with the lowest rank (the highest priority) first, and
    flows of equal rank share a bank by max-min fairness.
    """
    everyone, on_links = list(range(len(competitors))), [1.0] * len(competitors)
    links, banks = _bottlenecks(competitors)
    _max_min(competitors, everyone, links, on_links)
    of_rank: dict[float, list[int]] = {}
    for index, each in enumerate(competitors):
        if each.profile.request:
            of_rank.setdefault(each.rank, []).append(index)
    found = on_links.copy()
    if len(of_rank) == 1:
        for link in links:
            link.free = 1.0
        found = [1.0] * len(competitors)
        _max_min(competitors, everyone, links + banks, found)
    else:
        for rank in sorted(of_rank):
            _max_min(competitors, of_rank[rank], banks, found)
    return found, on_links


class _Bottleneck:
    """A resource, or several that every competitor uses equally."""

    def __init__(self, shares: tuple[float, ...]) -> None:
        self.shares = shares  # that a flow of each competitor takes at full speed
        self.free = 1.0
        self.full_at = inf  # the rate of the rising flows that would fill it


def _bottlenecks(competitors: Sequence[Competitor]) -> tuple[list[_Bottleneck], list[_Bottleneck]]:
    """Returns the links and the banks that the competitors use."""
    shares_of: dict[Resource, list[float]] = {}
    for index, each in enumerate(competitors):
        for resource, share in each.profile.shares.items():
            shares = shares_of.get(resource)
            if shares is None:
                shares = shares_of[resource] = [0.0] * len(competitors)
            shares[index] = share
    links: dict[tuple[float, ...], None] = {}
    banks: dict[tuple[float, ...], None] = {}
    for resource, shares in shares_of.items():
        (banks if isinstance(resource, BankName) else links)[tuple(shares)] = None
    return [_Bottleneck(alike) for alike in links], [_Bottleneck(alike) for alike in banks]


def _max_min(
    competitors: Sequence[Competitor], rising: list[int], bottlenecks: list[_Bottleneck], top_speeds: list[float]
) -> None:
    """Lowers `top_speeds` to the max-min fair speeds, and takes what the flows use from the bottlenecks.

    The rates of the `rising` competitors, in bytes per second, rise together. One stops rising when it reaches its top
    speed, or when a bottleneck that it uses is full.
    """
    left = [(index, competitors[index].flows, competitors[index].profile.bytes_per_ps) for index in rising]
    while left:
        rate = min([full_rate * top_speeds[index] for index, _, full_rate in left])
        for bottleneck in bottlenecks:
            filling = 0.0
            for index, flows, full_rate in left:
                filling += bottleneck.shares[index] * (flows / full_rate)
            bottleneck.full_at = bottleneck.free / filling if filling > 0.0 else inf
            rate = min(rate, bottleneck.full_at)
        reached, still_rising = rate * (1.0 + 1e-9), []
        for index, flows, full_rate in left:
            stops = full_rate * top_speeds[index] <= reached
            for bottleneck in bottlenecks:
                stops = stops or (bottleneck.full_at <= reached and bottleneck.shares[index] > 0.0)
            if not stops:
                still_rising.append((index, flows, full_rate))
                continue
            speed = min(rate / full_rate, top_speeds[index])
            top_speeds[index] = 1.0 if speed > 1.0 - 1e-9 else speed
            for bottleneck in bottlenecks:
                free = bottleneck.free - bottleneck.shares[index] * speed * flows
                bottleneck.free = free if free > _STOPPED else 0.0
        left = still_rising
