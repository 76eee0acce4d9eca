"""What chips send each other where they hold different tokens, or different parts of one context."""

from collections.abc import Sequence

from v7xsim.config.model import DTYPE_BYTES
from v7xsim.models.caches import SCALE_BYTES, Cache
from v7xsim.models.layer_input import LayerInput
from v7xsim.models.operators import ACTIVATION_BYTES, Collective, Operator

_SCALED_TOGETHER = 128  # 8-bit values that share a scale
CONTEXT_EXCHANGE = "context_exchange"


def dispatch_and_combine(rows: float, width: float, dtype: str, copies: float) -> tuple[Collective, Collective]:
    """Tokens go out in the dtype that their experts multiply in, and come back in 16 bits."""
    value_bytes = DTYPE_BYTES[dtype] + (SCALE_BYTES / _SCALED_TOGETHER if DTYPE_BYTES[dtype] == 1 else 0)
    return (
        Collective("dispatch", "dispatch", rows * width * value_bytes, "group", copies),
        Collective("combine", "combine", rows * width * ACTIVATION_BYTES, "group", copies),
    )


def gather_and_scatter(rows: float, width: float) -> tuple[Collective, Collective]:
    """Every chip gets all the group's `rows`, as it must where experts are sliced."""
    size_bytes = rows * width * ACTIVATION_BYTES
    return (
        Collective("dispatch", "all_gather", size_bytes, "group"),
        Collective("combine", "reduce_scatter", size_bytes, "group"),
    )


def around_attention(caches: Sequence[Cache], step: LayerInput, kernels: Sequence[Operator]) -> list[Operator]:
    """Each part of a context is on other chips. Queries go to all of them and the results come back, or for a chunk
    its KV is gathered, if that is less: pass-Q and pass-KV in Yang et al. (2024).
    """
    last = caches[-1]
    query_bytes, result_bytes = (last.heads * width * ACTIVATION_BYTES for width in (last.key_dim, last.value_dim))
    gathered, scattered = ([step.decodes * query_bytes], [step.decodes * result_bytes]) if step.decodes else ([], [])
    for new, past in step.chunks:
        kv_bytes = (new + past) * sum(cache.read_bytes_per_token * cache.parts for cache in caches)
        gathered += [min(kv_bytes, new * (query_bytes + result_bytes))] * bool(new)
    return [
        *(Collective(CONTEXT_EXCHANGE, "all_gather", size_bytes, "context") for size_bytes in gathered),
        *kernels,
        *(Collective(CONTEXT_EXCHANGE, "all_to_all", size_bytes, "context") for size_bytes in scattered),
    ]


def overlapped(first: list[Operator], second: list[Operator]) -> list[Operator]:
    """One layer of two half batches. Each computes while the other's tokens are on their way."""
    return [
        operator for turns in zip(_turns(first), _turns(second), strict=True) for turn in turns for operator in turn
    ]


def _turns(operators: list[Operator]) -> list[list[Operator]]:
    turns: list[list[Operator]] = [[]]
    for operator in operators:
        if isinstance(operator, Collective) and operator.among == "group":
            turns[-1].append(operator._replace(is_hidden=True))
            turns.append([])
        else:
            turns[-1].append(operator)
    return turns
