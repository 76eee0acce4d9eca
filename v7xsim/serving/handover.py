"""Disaggregated serving: KV goes from the group that prefilled a request to the one that decodes it."""

from collections import defaultdict
from functools import partial

from v7xsim.hardware.dispatch.car import ring_ps
from v7xsim.hardware.fabric.traffic import Message
from v7xsim.hardware.simulation import Process
from v7xsim.metrics.cost import Cost
from v7xsim.randomness import stream
from v7xsim.runtime.request import Request
from v7xsim.serving.engine import Engine
from v7xsim.serving.node import Node
from v7xsim.units import NS, US


class Handover:
    def __init__(self, node: Node, prefill: list[Engine], decode: list[Engine]) -> None:
        self._node = node
        self._decode = decode
        self._random = stream(node.scenario.seed, "kv jitter")
        self._all_have_partners = all(any(_in_pairs(source, target) for source in prefill) for target in decode)
        self._on_the_way: dict[Engine, int] = defaultdict(int)
        # Requests whose prompt KV stays where it was computed, and the bytes read from there in each step.
        self._lenders: dict[Request, tuple[Engine, Request]] = {}
        for engine in prefill:
            engine.bench.hand_over = partial(self._start, engine)
        for engine in decode:
            engine.bench.on_leave = self._return_loan
            if not all(self._is_copied(source, engine) for source in prefill):
                engine.pacer.read_remote_kv = partial(self._read_remote, engine)

    def _is_copied(self, source: Engine, target: Engine) -> bool:
        """The design copies KV only inside a pair. Other topologies copy it anywhere, and no pointer leaves a node."""
        scenario, topology = self._node.scenario, self._node.scenario.hardware.topology
        if scenario.parallel.kv_transfer != "auto":
            return scenario.parallel.kv_transfer == "copy"
        leaves_node = any(a // topology.chips != b // topology.chips for a, b in _partners(source, target))
        return topology.kind != "ring-tree" or leaves_node or _in_pairs(source, target)

    def _start(self, source: Engine, request: Request) -> None:
        # The stand-in keeps the memory on the prefill side, while the request takes its own on the other.
        held = Request(request.number, request.arrival, request.arrival_ps)
        held.context_tokens = request.context_tokens
        held.prefill_buffer, held.decode_buffer = request.prefill_buffer, request.decode_buffer
        source.bench.lent += 1
        target = self._choose_target(source)
        self._on_the_way[target] += 1
        self._node.env.process(self._move(source, target, request, held))

    def _choose_target(self, source: Engine) -> Engine:
        """KV stays in its pair, unless that would leave some decode groups without work."""

        def cost(target: Engine) -> tuple[bool, int, bool]:
            leaves_pair = not _in_pairs(source, target)
            return leaves_pair and self._all_have_partners, target.bench.load + self._on_the_way[target], leaves_pair

        return min(self._decode, key=cost)

    def _move(self, source: Engine, target: Engine, request: Request, held: Request) -> Process:
        node, topology = self._node, self._node.scenario.hardware.topology
        if self._is_copied(source, target):
            yield from self._transfer(_messages(source, target, request.context_tokens), "kv_copy")
            node.counters["kv_transfers"] += 1
            if topology.kind == "mesh":
                jitter_ps = self._random.uniform(topology.copy_jitter_min_us, topology.copy_jitter_max_us) * US
                node.counters["kv_transfer_jitter_ns"] += jitter_ps / NS
                yield node.env.timeout(round(jitter_ps))
            self._free(source, held)
        else:
            yield node.env.timeout(round(ring_ps(node.scenario.hardware)))
            self._lenders[request] = source, held
        self._on_the_way[target] -= 1
        target.submit(request)

    def _read_remote(self, target: Engine, cost: Cost) -> Process:
        """A pointer is followed in every step: the prompt's KV crosses the links again each time."""
        sizes: dict[tuple[int, int], float] = defaultdict(float)
        tokens_from: dict[Engine, float] = defaultdict(float)
        for request in target.bench.decoding:
            if request in self._lenders:
                source = self._lenders[request][0]
                tokens_from[source] += source.kv.size_bytes(request.context_tokens) / source.kv.size_bytes(1)
        for source, tokens in tokens_from.items():
            for sender, receiver, size_bytes in _messages(source, target, 1):
                sizes[sender, receiver] += size_bytes * tokens
        if sizes:
            time_ps = yield from self._transfer([(*chips, size) for chips, size in sizes.items()], "kv_read")
            cost.spend(self._node.books.entries.unit(("time", "kv_remote_read", "kv_copies")), time_ps)

    def _return_loan(self, request: Request) -> None:
        if request in self._lenders:
            self._free(*self._lenders.pop(request))

    @staticmethod
    def _free(source: Engine, held: Request) -> None:
        source.kv.release(held, source.bench.step, finished=False)
        source.bench.lent -= 1
        source.wake()

    def _transfer(self, messages: list[Message], name: str) -> Process:
        node = self._node
        node.counters["kv_transfer_bytes"] += sum(size_bytes for _, _, size_bytes in messages)
        return node.links.send(node.link_simulation(), node.planner, messages, name)


def _partners(source: Engine, target: Engine) -> list[tuple[int, int]]:
    """Heads and layers are in rank order on both sides, so each slice goes to the rank at the same fraction."""
    senders, receivers = source.instance.replica.chips, target.instance.replica.chips
    slices = max(len(senders), len(receivers))
    return [(senders[i * len(senders) // slices], receivers[i * len(receivers) // slices]) for i in range(slices)]


def _in_pairs(source: Engine, target: Engine) -> bool:
    return all(sender // 2 == receiver // 2 for sender, receiver in _partners(source, target))


def _messages(source: Engine, target: Engine, tokens: int) -> list[Message]:
    partners = _partners(source, target)
    size_bytes = target.kv.size_bytes(tokens) * len(target.instance.replica.chips) / len(partners)
    return [(sender, receiver, size_bytes) for sender, receiver in partners]
