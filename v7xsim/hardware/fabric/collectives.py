"""Collectives as rounds of messages between chips."""

from collections.abc import Callable, Sequence

from v7xsim.hardware.fabric.network import Message, Rounds

AllReduce = Callable[[Sequence[int], float], Rounds]


def ring_all_gather(chips: Sequence[int], size_bytes: float) -> list[list[Message]]:
    """A reduce-scatter sends the same messages."""
    count = len(chips)
    return [[(chip, chips[(rank + 1) % count], size_bytes / count) for rank, chip in enumerate(chips)]] * (count - 1)


def all_to_all(chips: Sequence[int], size_bytes: float) -> list[list[Message]]:
    """Each chip starts with a different peer, so that no port has a queue while another is idle."""
    count = len(chips)
    return [
        [
            (chip, chips[(rank + shift) % count], size_bytes / count)
            for shift in range(1, count)
            for rank, chip in enumerate(chips)
        ]
    ]


def mirror(chips: Sequence[int], size_bytes: float) -> Rounds:
    return [[(chip, chip ^ 1, size_bytes) for chip in chips]]


def ring(chips: Sequence[int], size_bytes: float) -> list[list[Message]]:
    return ring_all_gather(chips, size_bytes) * 2


def direct(chips: Sequence[int], size_bytes: float) -> Rounds:
    """Each chip sums one slice from all the others, and sends it back to them."""
    return all_to_all(chips, size_bytes) * 2


def tree(chips: Sequence[int], size_bytes: float) -> Rounds:
    """A binomial tree: sum up to the first chip, then broadcast down again."""
    strides = [2**level for level in range((len(chips) - 1).bit_length())]
    up = [
        [(chips[rank], chips[rank - stride], size_bytes) for rank in range(stride, len(chips), 2 * stride)]
        for stride in strides
    ]
    return up + [[(parent, child, size) for child, parent, size in level] for level in reversed(up)]


def hierarchical(chips: Sequence[int], size_bytes: float) -> Rounds:
    """Inside pairs, then a ring across them for each half. A group that is not whole pairs takes one ring."""
    if any(chip ^ 1 not in chips for chip in chips):
        return ring(chips, size_bytes)
    inside = mirror(chips, size_bytes / 2)
    firsts = [chip for chip in chips if chip % 2 == 0]
    halves = ring(firsts, size_bytes / 2), ring([chip + 1 for chip in firsts], size_bytes / 2)
    return [*inside, *(even + odd for even, odd in zip(*halves, strict=True)), *inside]


ALL_REDUCES: dict[str, AllReduce] = {
    "ring": ring,
    "tree": tree,
    "hierarchical": hierarchical,
    "direct": direct,
}
