"""Disaggregated serving, in which one chip group computes a request's prompt and another decodes its output.

The *hand-over* is the request's move between them. Its KV is either copied, or stays where it is and is read through a
pointer in every decode step.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import simpy

from v7xsim.errors import DoesNotFitError
from v7xsim.hardware.dispatch.arbiter import ring_ps
from v7xsim.hardware.simulation import Process
from v7xsim.metrics.cost import Cost
from v7xsim.metrics.statistics import RunMetrics
from v7xsim.randomness import stream
from v7xsim.runtime.deployment import Deployment
from v7xsim.serving.batch import Batch
from v7xsim.serving.engine import Engine
from v7xsim.serving.features.handover_port import EngineSite, HandoverPort
from v7xsim.serving.features.kv_transfers import KvTransfers, partners
from v7xsim.serving.features.reservations import Reservations
from v7xsim.serving.health.availability import Availability
from v7xsim.serving.health.zones import Zones
from v7xsim.serving.request import Request
from v7xsim.timing.sharing import Contention, Sharing
from v7xsim.units import NS, US

_Place = Engine | EngineSite  # Both have an instance and chips.


@dataclass
class _Move:
    """The transfer of one request's KV."""

    target: Engine
    sent_bytes: float = 0.0  # for each chip of the target
    last_sent: simpy.Event | None = None


@dataclass
class _RemoteKv:
    """The KV of a prompt, which stays in the engine that computed it."""

    source: Engine
    holder: Request
    size_bytes: float  # that each chip of the decode engine reads in a step


class Handover:
    """Moves requests from the prefill engines to the decode engines.

    Each engine reaches it through a `HandoverPort`.
    """

    def __init__(
        self,
        env: simpy.Environment,
        deployment: Deployment,
        sites: list[EngineSite],
        sharing: Sharing,
        zones: Zones,
        availability: Availability,
        metrics: RunMetrics,
    ) -> None:
        scenario, planner = deployment.scenario, deployment.planner
        self._env = env
        self._node_of = deployment.node_of
        self._is_known_down = availability.is_known_down if scenario.faults else None
        self._kv_transfer = scenario.parallel.kv_transfer
        self._topology = deployment.partition_of("prefill").scenario.hardware.topology
        self._transfers = KvTransfers(env, planner, sharing, zones, stream(scenario.seed, "kv errors"))
        self._metrics = metrics
        self._jitter = stream(scenario.seed, "kv jitter")
        self._engines: dict[tuple[int, ...], Engine] = {}  # by their chips
        self._prefill: list[Engine] = []
        self._decode: list[Engine] = []
        self._on_the_way: dict[Engine, int] = defaultdict(int)  # how many requests each decode engine expects
        self._begun: dict[Request, _Move] = {}  # transfers that started while the prompt is still being computed
        self._remote: dict[Request, _RemoteKv] = {}

        self._prefill_sites = prefill = [site for site in sites if site.instance.replica.role == "prefill"]
        decode = [site for site in sites if site.instance.replica.role == "decode"]
        if self._kv_transfer == "pointer" and any(site.instance.replica.ranks > 1 for site in decode):
            raise DoesNotFitError(
                'parallel.kv_transfer = "pointer" is not modelled where the decode attention is "data".'
            )
        self._all_have_partners = all(any(_in_pairs(source, target) for source in prefill) for target in decode)
        changes_node = all(self._leaves_node(source, target) for source in prefill for target in decode)
        self._sends_by_layer = self._kv_transfer == "layered" or (self._kv_transfer == "auto" and changes_node)
        reserves = scenario.parallel.reserve_decode
        self._reservations: Reservations | None = None
        if scenario.engine.preset != "none" if reserves == "auto" else reserves:
            slots = scenario.scheduler_of("decode", decode[0].instance.replica.ranks).max_batch_size
            self._reservations = Reservations([site.kv.memory for site in decode], slots, self._wake_prefill)

    def port_for(self, site: EngineSite) -> HandoverPort:
        """Returns the calls that the engine at this site will make. Add that engine before the run starts."""

        def for_its_engine(method: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *arguments: method(self._engines[site.chips], *arguments)

        if site.instance.replica.role == "prefill":
            send_ahead = for_its_engine(self._send_ahead) if self._sends_by_layer else None
            return HandoverPort(self._leave, for_its_engine(self._start), self._reservations, send_ahead)
        has_all_kv = all(self._is_copied(source, site) for source in self._prefill_sites)
        return HandoverPort(self._leave, read_remote_kv=None if has_all_kv else for_its_engine(self._read_remote))

    def add_engine(self, engine: Engine) -> None:
        self._engines[engine.chips] = engine
        (self._prefill if engine.role == "prefill" else self._decode).append(engine)

    def _is_copied(self, source: _Place, target: _Place) -> bool:
        """Whether KV is copied between these two, and not read through a pointer.

        With `auto`, the v7x's ring-tree copies KV within a pair of chips and uses pointers between pairs. Other
        topologies always copy. So does a move to another node, or to ranks with data-parallel attention.
        """
        if self._kv_transfer != "auto":
            return self._kv_transfer != "pointer"
        can_point = self._topology.kind == "ring-tree" and target.instance.replica.ranks == 1
        return not can_point or self._leaves_node(source, target) or _in_pairs(source, target)

    def _leaves_node(self, source: _Place, target: _Place) -> bool:
        return any(self._node_of(a) != self._node_of(b) for a, b in partners(source.chips, target.chips))

    def _start(self, source: Engine, request: Request) -> None:
        kv_holder, move = source.queues.hand_over(request), self._begun.pop(request, None) or self._begin(source)
        self._env.process(self._finish(source, move, request, kv_holder))

    def _begin(self, source: Engine) -> _Move:
        target = self._choose_target(source)
        self._on_the_way[target] += 1
        return _Move(target)

    def _leave(self, request: Request) -> None:
        """Releases what is held for a request that has ended or was preempted, on either side."""
        if move := self._begun.pop(request, None):
            self._on_the_way[move.target] -= 1
        if request in self._remote:
            remote = self._remote.pop(request)
            _free(remote.source, remote.holder)
        if self._reservations:
            self._reservations.release(request)

    def _wake_prefill(self) -> None:
        for engine in self._prefill:
            if engine.queues.waiting.length:
                engine.wake()

    def _send_ahead(self, source: Engine, batch: Batch, step_ps: float) -> None:
        """Sends each layer's KV while the next layers compute, so the request waits only for its prompt's last layer.

        All layers of a step are sent as one flow, which starts when the first layer is done.
        """
        layers = source.instance.programs[0].shard.shape.layer_count
        for (request, is_last), (new, past) in zip(batch.chunks, batch.shape.chunks, strict=True):
            if request.output_tokens > 1 and request in source.queues.running:
                move = self._begun[request] = self._begun.get(request) or self._begin(source)
                memory = move.target.queues.kv.memory
                before = memory.size_bytes(past, with_state=False)
                after = memory.moved_bytes(past + new) if is_last else memory.size_bytes(past + new, with_state=False)
                if (size_bytes := after - is_last * (after - before) / layers - move.sent_bytes) > 0:
                    send = self._send(source, move.target, size_bytes, move.last_sent, step_ps / layers)
                    move.last_sent = self._env.process(send)
                    move.sent_bytes += size_bytes

    def _send(
        self, source: Engine, target: Engine, size_bytes: float, earlier: simpy.Event | None, delay_ps: float = 0.0
    ) -> Process:
        """Sends a part of a request's KV after the delay, once the `earlier` part has arrived."""
        if delay_ps:
            yield simpy.Timeout(self._env, round(delay_ps))
        if earlier:
            yield earlier
        if size_bytes > 0:
            yield from self._transfers.hand_over(source, target, size_bytes)

    def _choose_target(self, source: Engine) -> Engine:
        """Picks the least loaded decode engine that is not known to be down.

        If every decode engine has a prefill partner in its own pairs of chips, the source's partners come first.
        """

        def cost(target: Engine) -> tuple[bool, int, bool]:
            leaves_pair = not _in_pairs(source, target)
            return leaves_pair and self._all_have_partners, target.load + self._on_the_way[target], leaves_pair

        if is_known_down := self._is_known_down:
            return min(self._decode, key=lambda target: (is_known_down(target.chips[0]), cost(target)))
        return min(self._decode, key=cost)

    def _finish(self, source: Engine, move: _Move, request: Request, kv_holder: Request) -> Process:
        """Moves the rest of the KV or its pointer, and then submits the request to its decode engine."""
        counters, topology, target = self._metrics.counters, self._topology, move.target
        memory = target.queues.kv.memory
        if self._is_copied(source, target):
            left_bytes = memory.moved_bytes(request.prefill_tokens) - move.sent_bytes
            yield from self._send(source, target, left_bytes, move.last_sent)
            counters["kv_transfers"] += 1
            if topology.kind == "mesh":
                jitter_ps = self._jitter.uniform(topology.copy_jitter_min_us, topology.copy_jitter_max_us) * US
                counters["kv_transfer_jitter_ns"] += jitter_ps / NS
                yield self._env.timeout(round(jitter_ps))
            _free(source, kv_holder)
        else:
            yield self._env.timeout(round(ring_ps(source.instance.programs[0].hardware)))
            self._remote[request] = _RemoteKv(source, kv_holder, memory.moved_bytes(request.prompt_tokens))
        self._on_the_way[target] -= 1
        request.waits_for, request.kv_arrived_ps = "kv_copies", self._env.now
        target.submit(request)

    def _read_remote(self, target: Engine, batch: Batch, cost: Cost, contentions: list[Contention]) -> Process:
        """Reads the KV of prompts that stayed in a prefill group. It crosses the links again in every decode step."""
        if bytes_from := self._remote_bytes(batch.decodes):
            yield from self._transfers.read_remote(bytes_from, target, contentions)
            time_ps = self._env.now - batch.start_ps
            cost.spend(self._metrics.entries.unit(("time", "kv_remote_read", "kv_copies")), time_ps)

    def _remote_bytes(self, requests: Iterable[Request]) -> dict[Engine, float]:
        bytes_from: dict[Engine, float] = {}
        for request in requests:
            remote = self._remote.get(request)
            if remote is not None:
                bytes_from[remote.source] = bytes_from.get(remote.source, 0.0) + remote.size_bytes
        return bytes_from


def _free(source: Engine, kv_holder: Request) -> None:
    source.queues.free_handed_over(kv_holder)
    source.wake()


def _in_pairs(source: _Place, target: _Place) -> bool:
    return _chips_are_in_pairs(source.chips, target.chips)


@lru_cache(maxsize=2**16)
def _chips_are_in_pairs(senders: tuple[int, ...], receivers: tuple[int, ...]) -> bool:
    return all(sender // 2 == receiver // 2 for sender, receiver in partners(senders, receivers))
