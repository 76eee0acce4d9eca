"""Moves KV over the links from a prefill group to a decode group. `handover.py` decides what moves, and when."""

from collections.abc import Mapping
from functools import lru_cache
from math import frexp, ldexp

import simpy

from v7xsim.hardware.fabric.collectives.planner import Planner
from v7xsim.hardware.fabric.routing.links import count_bytes, on_links
from v7xsim.hardware.fabric.routing.traffic import Message
from v7xsim.hardware.hbm import ecc
from v7xsim.hardware.hbm.controller import TransferKind
from v7xsim.hardware.simulation import Condition, Process
from v7xsim.metrics.counters import new_counters
from v7xsim.randomness import Random
from v7xsim.serving.engine import Engine
from v7xsim.serving.health.zones import Zones
from v7xsim.timing.sharing import Contention, Sharing, Transfer
from v7xsim.timing.transfer_plan import TransferPlan
from v7xsim.timing.transfers import between_groups

_SIZE_BITS = 3  # Transfers whose sizes agree in this many leading bits share a plan, which is scaled to each.
_Sources = tuple[tuple[Engine, float], ...]  # each engine that sends, and the bytes that it brings to each target chip


class KvTransfers:
    def __init__(
        self, env: simpy.Environment, planner: Planner, sharing: Sharing, zones: Zones, errors: Random
    ) -> None:
        self._env = env
        self._planner = planner
        self._sharing = sharing
        self._zones = zones
        self._errors = errors
        self._plans = lru_cache(maxsize=1024)(self._plan)

    def hand_over(self, source: Engine, target: Engine, chip_bytes: float) -> Process:
        """Copies KV, so that each chip of the target receives `chip_bytes`."""
        return self._move("hand_over", ((source, chip_bytes),), target, [])

    def read_remote(self, bytes_from: Mapping[Engine, float], target: Engine, contentions: list[Contention]) -> Process:
        """Reads KV that stays in other engines, for one step of the target. The bytes are those of one of its chips."""
        return self._move("remote_read", tuple(bytes_from.items()), target, contentions)

    def _move(self, kind: TransferKind, sources: _Sources, target: Engine, contentions: list[Contention]) -> Process:
        env, start_ps = self._env, self._env.now
        _, monitor, metrics = self._zones.of_chip[target.chips[0]]
        condition = monitor.condition
        if (sender := self._zones.of_chip[sources[0][0].chips[0]].monitor) is not monitor:
            odd_chips = {chip.number: chip for chip in (*sender.condition.odd_chips, *condition.odd_chips)}
            condition = condition._replace(odd_chips=tuple(odd_chips.values()))
        scale = 1.0
        if len(sources) == 1 and sources[0][1]:
            source, size_bytes = sources[0]
            similar_bytes = _rounded(size_bytes)
            sources, scale = ((source, similar_bytes),), size_bytes / similar_bytes
        plan = self._plans(kind, sources, target, condition)
        yield from self._sharing.run(Transfer(env, plan.load, scale), contentions)
        exposed_bytes = plan.moved_bytes * scale * monitor.state.error_scale
        hbm = target.instance.programs[0].hardware.hbm
        errors_ps = ecc.meet_errors(hbm, exposed_bytes, self._errors, metrics.counters)
        yield simpy.Timeout(env, round(plan.latency_ps + errors_ps))
        plan.count(start_ps, env.now, scale)

    def _plan(self, kind: TransferKind, sources: _Sources, target: Engine, condition: Condition) -> TransferPlan:
        messages = [message for source, size_bytes in sources for message in _messages(source, target, size_bytes)]
        # A hand-over also writes to the target's banks. A remote read goes straight to its attention kernel.
        holders = [source for source, _ in sources] + ([target] if kind == "hand_over" else [])
        programs = {chip: each for engine in holders for each in engine.instance.programs for chip in each.stage.chips}
        schedule = self._planner.transfer(self._planner.network(condition), messages)
        banks, bank_bytes = between_groups(condition, messages, programs, kind)
        load = on_links(schedule).beside(banks) if holders[0].instance.programs[0].shares_banks else on_links(schedule)
        counters = new_counters()
        count_bytes(counters, schedule)
        for link, use in schedule.uses.items():
            counters["transfers", *link] += use.busy_ps
        counters["kv_transfer_bytes"] += sum(size_bytes for _, _, size_bytes in messages)
        planned = self._sharing.plan(load, is_background=kind == "hand_over")
        return TransferPlan(
            planned, schedule.latency_ps, bank_bytes, counters, self._zones.of_chip[target.chips[0]].metrics
        )


def _rounded(size_bytes: float) -> float:
    fraction, exponent = frexp(size_bytes)
    return ldexp(round(ldexp(fraction, _SIZE_BITS)), exponent - _SIZE_BITS)


def partners(senders: tuple[int, ...], receivers: tuple[int, ...]) -> list[tuple[int, int]]:
    """Returns the sending and the receiving chip of each slice of the KV.

    Both sides hold heads and layers in rank order, so a slice goes to the chip at the same relative position.
    """
    slices = max(len(senders), len(receivers))
    return [(senders[i * len(senders) // slices], receivers[i * len(receivers) // slices]) for i in range(slices)]


def _messages(source: Engine, target: Engine, chip_bytes: float) -> list[Message]:
    """Returns the messages that bring `chip_bytes` to each chip of the target."""
    pairs = partners(source.chips, target.chips)
    return [(sender, receiver, chip_bytes * len(target.chips) / len(pairs)) for sender, receiver in pairs]
