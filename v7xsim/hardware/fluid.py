"""A fluid model of links and banks: transfers are continuous flows that share bandwidth, and not single packets."""

from heapq import heappop, heappush
from math import isnan

import simpy

from v7xsim.errors import InputError
from v7xsim.hardware.fair_shares import Competitor, Speeds, speeds
from v7xsim.hardware.flow import BankName, Flow, FlowGroup, FlowLoad, Profile, Resource
from v7xsim.hardware.hbm.controller import BANK_CONTROLLERS, BankPolicy, BankRequest
from v7xsim.metrics.counters import Counters
from v7xsim.metrics.recorder import Recorder
from v7xsim.units import NS

# A backlog of like transfers keeps at most this many ranks at the banks, and a further transfer takes the nearest one.
# Otherwise every start and end of a flow would cost time in proportion to the backlog.
MOST_RANKS = 16
_MOST_CACHED = 2048
_SAME_SHARE = 1e-6  # Two loads have one profile if they use the same share of each resource, to this precision.
_ALONE: Speeds = [1.0], [1.0]


class Fluid:
    """Tracks the flows in progress, and recomputes their speeds whenever one starts or ends.

    The flows that use a bank at the same time represent the queue of that bank's controller.
    """

    def __init__(
        self, env: simpy.Environment, bank_policy: BankPolicy, counters: Counters, recorder: Recorder | None = None
    ) -> None:
        self._env = env
        self._bank_policy = bank_policy
        self.ranks_all_alike = bank_policy is BANK_CONTROLLERS["fair"]
        self._counters = counters
        self._recorder = recorder
        self._groups: dict[Profile, list[FlowGroup]] = {}  # those that more flows may join
        self._active: list[FlowGroup] = []
        # A set of resources is kept as a mask, with a bit for each resource, so that overlaps are quick to find.
        self._bits: dict[Resource, int] = {}
        self._masks: dict[Profile, int] = {}
        self._profiles: dict[object, Profile] = {}
        # The same transfers compete in every layer, so their speeds are cached.
        self._cached_speeds: dict[tuple[tuple[Profile, float, int], ...], Speeds] = {}
        self.log: list[Flow] | None = None  # a probe sets this to a list, to record every flow that starts

    def profile_of(self, load: FlowLoad) -> Profile:
        """Returns the load's profile, which is the same object for loads that differ only in their size."""
        profile = Profile(load)
        shares = [round(share / _SAME_SHARE) for share in profile.shares.values()]
        key = *profile.shares, *shares, f"{profile.bytes_per_ps:.6g}", load.request is None
        if len(self._profiles) >= _MOST_CACHED:
            self._profiles.clear()
        return self._profiles.setdefault(key, profile)

    def start(self, load: FlowLoad, profile: Profile | None = None, scale: float = 1.0) -> Flow:
        """Starts a flow that is `scale` times as large as the load.

        Give the load's `profile` if many like it may be in progress, which then cost no more than one.
        """
        now_ps, rank = self._env.now, 0 if self.ranks_all_alike else self._rank(load, scale)
        group = self._group_to_join(profile, rank) if profile else None
        if group is not None:
            group.catch_up(now_ps)
        else:
            group = FlowGroup(load, profile, rank, now_ps)
            if profile:
                self._groups.setdefault(profile, []).append(group)
            self._active.append(group)
        flow = Flow(load, load.alone_ps * scale, group, simpy.Event(self._env))
        heappush(group.flows, flow)
        group.timer = None
        linked = self._linked_to(group)
        self._update_speeds(linked)
        self._set_timer(_first_to_end(linked))  # Its end updates all the others, so they need no timers until then.
        if self.log is not None:
            self.log.append(flow)
        return flow

    def stop(self, flow: Flow) -> None:
        """Ends a flow now, even if some of it is left. It must be the only flow of its group."""
        self._end_first_flow(flow.group)

    def _group_to_join(self, profile: Profile, rank: float) -> FlowGroup | None:
        alike, nearest = self._groups.get(profile, []), None
        for group in alike:
            if nearest is None or abs(group.rank - rank) < abs(nearest.rank - rank):
                nearest = group
        return nearest if nearest is not None and (nearest.rank == rank or len(alike) >= MOST_RANKS) else None

    def _rank(self, load: FlowLoad, scale: float) -> float:
        if not load.request:
            return 0
        kind, size_bytes, written_share, _ = load.request
        rank = self._bank_policy(BankRequest(kind, size_bytes * scale, written_share, self._env.now))
        if not hasattr(rank, "__float__") or isnan(rank):
            raise InputError(f"hardware.hbm.controller gave the rank {rank!r}. A bank controller returns a number.")
        return rank

    def _on_timer(self, timer: simpy.Event) -> None:
        group: FlowGroup = timer.value  # type: ignore[assignment]
        if timer is group.timer:
            self._end_first_flow(group)

    def _end_first_flow(self, group: FlowGroup) -> None:
        linked = self._linked_to(group)
        group.catch_up(self._env.now)
        flow, group.timer = heappop(group.flows), None
        if not group.flows:
            del linked[0]
            group.speed = 0.0
            if group.profile and group in (alike := self._groups.get(group.profile, [])):
                alike.remove(group)
                if not alike:
                    del self._groups[group.profile]
            self._active.remove(group)
        if linked:
            self._update_speeds(linked)
            for other in linked:  # They may no longer be linked to each other.
                self._set_timer(other)
        if request := flow.load.request:
            self._note_queueing(flow, request.kind, group.queued_ps - flow.queued_before_ps)
        flow.done.succeed()

    def _note_queueing(self, flow: Flow, kind: str, queued_ps: float) -> None:
        if queued_ps:
            self._counters["bank_queue_ns"] += queued_ps / NS
        if self._recorder and (queued_ps >= 1 or kind not in ("kernel", "collective")):
            banks = [resource.number for resource in flow.load.uses if isinstance(resource, BankName)]
            track, waited_ns = f"bank queues/{kind}", queued_ps / NS
            self._recorder.add(track, kind, max(flow.start_ps, 0), self._env.now, banks=banks, waited_ns=waited_ns)

    def _linked_to(self, first: FlowGroup) -> list[FlowGroup]:
        """Returns this group, followed by all groups that share a resource with it, directly or through others."""
        groups = [first]
        if len(self._active) == 1:
            return groups
        others, mask = [each for each in self._active if each is not first], first.mask or self._give_mask(first)
        while others:
            unlinked = []
            for other in others:
                if (other.mask or self._give_mask(other)) & mask:
                    groups.append(other)
                    mask |= other.mask
                else:
                    unlinked.append(other)
            others = unlinked if len(unlinked) < len(others) else []
        return groups

    def _give_mask(self, group: FlowGroup) -> int:
        mask = self._masks.get(group.profile, 0) if group.profile else 0
        if not mask:
            for resource in group.load.uses:
                mask |= 1 << self._bits.setdefault(resource, len(self._bits))
            if len(self._masks) >= _MOST_CACHED:
                self._masks.clear()
            if group.profile:
                self._masks[group.profile] = mask
        group.mask = mask
        return mask

    def _update_speeds(self, groups: list[FlowGroup]) -> None:
        now_ps, (found, on_links) = self._env.now, self._speeds(groups)
        for index, group in enumerate(groups):
            speed, link_speed = found[index], on_links[index]
            group.catch_up(now_ps)
            group.lost_to_banks = link_speed - speed if link_speed > speed else 0.0
            if speed != group.speed:
                group.speed, group.timer = speed, None

    def _set_timer(self, group: FlowGroup) -> None:
        if group.speed and not group.timer:
            group.timer = simpy.Timeout(self._env, round(group.next_end_in_ps()), group)
            group.timer.callbacks.append(self._on_timer)

    def _speeds(self, groups: list[FlowGroup]) -> Speeds:
        first = groups[0]
        if len(groups) == 1 and len(first.flows) == 1:
            return _ALONE
        # Only the order of the ranks matters, and that recurs even if the ranks themselves never do.
        ranks = [0.0] if self.ranks_all_alike else sorted({group.rank for group in groups})
        key = tuple(
            [(each.profile or self._give_profile(each), ranks.index(each.rank), len(each.flows)) for each in groups]
        )
        if not (found := self._cached_speeds.get(key)):
            if len(self._cached_speeds) >= _MOST_CACHED:
                self._cached_speeds.clear()
            found = self._cached_speeds[key] = speeds([Competitor(*fields) for fields in key])
        return found

    def _give_profile(self, group: FlowGroup) -> Profile:
        """Finds the profile of a flow that was started without one. Most such flows never compete, and need none."""
        group.profile = self.profile_of(group.load)
        return group.profile


def _first_to_end(groups: list[FlowGroup]) -> FlowGroup:
    first = groups[0]
    for group in groups:
        if group is not first and group.next_end_in_ps() < first.next_end_in_ps():
            first = group
    return first
