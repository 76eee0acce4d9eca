"""How the chips are divided among replicas, pipeline stages and the two sides of a disaggregated deployment."""

from typing import Annotated, Literal

from pydantic import Field

from v7xsim.config.fabric import MAX_CHIPS
from v7xsim.config.section import Section
from v7xsim.config.workload import Tokens

Degree = Annotated[int, Field(ge=1, le=MAX_CHIPS)]
BatchSize = Annotated[int, Field(ge=1, le=1_000_000)]


class Split(Section):
    tensor: Degree | Literal["auto"] = "auto"
    pipeline: Degree = 1
    data: Degree = 1
    expert: Degree = 1
    context: Degree = 1
    attention: Literal["tensor", "data"] = "tensor"
    redundant_experts: int = Field(0, ge=0, le=MAX_CHIPS)
    exchange: Literal["auto", "low-latency", "high-throughput", "all-gather"] = "auto"
    two_batch_overlap: bool = False
    balance_steps: int = Field(0, ge=0, le=1_000_000)


class Side(Split):
    """Prefill or decode. A limit that it leaves out is the scheduler's."""

    max_batch_tokens: Tokens | None = None
    max_batch_size: BatchSize | None = None


class Parallel(Split):
    routing: str = "least-loaded"
    prefill: Side | None = None
    decode: Side | None = None
    interleave: bool | Literal["auto"] = "auto"
    kv_transfer: Literal["auto", "copy", "layered", "pointer"] = "auto"
    reserve_decode: bool | Literal["auto"] = "auto"
