"""Divides the chips into replicas, pipeline stages and tensor groups."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from v7xsim.config.scenario import Scenario, Split
from v7xsim.errors import DoesNotFitError
from v7xsim.workload.shape import LayerKind, ModelShape

Role = Literal["both", "prefill", "decode"]


@dataclass(frozen=True)
class Stage:
    chips: tuple[int, ...]
    layers: tuple[tuple[LayerKind, int], ...]
    is_first: bool
    is_last: bool


@dataclass(frozen=True)
class Replica:
    role: Role
    expert: int
    stages: tuple[Stage, ...]

    @property
    def tensor(self) -> int:
        return len(self.stages[0].chips)

    @property
    def chips(self) -> tuple[int, ...]:
        return tuple(chip for stage in self.stages for chip in stage.chips)


def tensor_degrees(shape: ModelShape, most: int) -> list[int]:
    """Those that divide the heads, and divide or evenly replicate the KV heads."""
    attentions = [kind.attention for kind, _ in shape.layers]
    return [
        degree
        for degree in range(1, most + 1)
        if all(
            each.heads % degree == 0 and (each.kv_heads % degree == 0 or degree % each.kv_heads == 0)
            for each in attentions
        )
    ]


def replicas(scenario: Scenario, shape: ModelShape) -> list[Replica]:
    parallel, topology = scenario.parallel, scenario.hardware.topology
    order = list(topology.rank_order or range(topology.chips))
    if scenario.scheduler.policy != "disaggregated":
        if parallel.prefill or parallel.decode:
            raise DoesNotFitError('parallel.prefill and parallel.decode need scheduler.policy = "disaggregated".')
        tensor = _tensor(parallel, shape, len(order), "parallel")
        return list(_place("both", parallel, tensor, shape, order))

    sides = {"prefill": parallel.prefill or parallel, "decode": parallel.decode or parallel}
    named = {role: _named_chips(split) for role, split in sides.items()}
    tensors = {}
    for role, other in (("prefill", "decode"), ("decode", "prefill")):
        available = len(order) - (named[other] or (1 if named[role] else (len(order) + 1) // 2))
        key = f"parallel.{role}" if getattr(parallel, role) else "parallel"
        tensors[role] = _tensor(sides[role], shape, available, key)
    used = {role: tensors[role] * split.pipeline * split.data for role, split in sides.items()}
    # Equal sides take turns, so that each prefill chip shares a pair with the chip that takes over its KV.
    if parallel.interleave and used["prefill"] == used["decode"]:
        first, second = order[0::2], order[1::2]
    else:
        first, second = order[: used["prefill"]], order[used["prefill"] :]
    return [
        *_place("prefill", sides["prefill"], tensors["prefill"], shape, first),
        *_place("decode", sides["decode"], tensors["decode"], shape, second),
    ]


def _named_chips(split: Split) -> int:
    return 0 if split.tensor == "auto" else split.tensor * split.pipeline * split.data


def _tensor(split: Split, shape: ModelShape, chips: int, key: str) -> int:
    groups = split.pipeline * split.data
    if (needed := _named_chips(split) or groups) > chips:
        raise DoesNotFitError(
            f"{key}: tensor × pipeline × data needs {needed} chips, and {max(chips, 0)} are free. "
            "Lower one of them, or raise hardware.topology.chips."
        )
    if split.pipeline > shape.layer_count:
        raise DoesNotFitError(f"{key}.pipeline must be at most the model's {shape.layer_count} layers.")
    degrees = tensor_degrees(shape, chips // groups)
    tensor = degrees[-1] if split.tensor == "auto" else split.tensor
    if tensor not in degrees:
        attention = shape.layers[0][0].attention
        raise DoesNotFitError(
            f"{key}.tensor = {tensor} does not divide the {attention.heads} heads and {attention.kv_heads} KV "
            f"heads of {shape.name}. These would work: {', '.join(map(str, degrees))}."
        )
    experts = max(kind.mlp.experts for kind, _ in shape.layers) or 1
    fitting = [degree for degree in range(1, tensor + 1) if tensor % degree == 0 and experts % degree == 0]
    if split.expert not in fitting:
        raise DoesNotFitError(
            f"{key}.expert = {split.expert} must divide the tensor group ({tensor}) and the experts ({experts}). "
            f"These would work: {', '.join(map(str, fitting))}."
        )
    return tensor


def _place(role: Role, split: Split, tensor: int, shape: ModelShape, chips: list[int]) -> Iterator[Replica]:
    # Layers are dealt out in turn, so that each stage gets its share of every kind.
    dealt = [kind for kind, count in shape.layers for _ in range(count)]
    hands = [dealt[stage :: split.pipeline] for stage in range(split.pipeline)]
    free = iter(chips)
    for _ in range(split.data):
        stages = tuple(
            Stage(
                chips=tuple(next(free) for _ in range(tensor)),
                layers=tuple((kind, hand.count(kind)) for kind in dict.fromkeys(hand)),
                is_first=index == 0,
                is_last=index == split.pipeline - 1,
            )
            for index, hand in enumerate(hands)
        )
        yield Replica(role, split.expert, stages)
