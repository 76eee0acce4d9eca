"""Which model is served, and in what number formats."""

from typing import Literal, Self

from pydantic import Field, model_validator

from v7xsim.config.section import Section
from v7xsim.config.workload import Tokens

Dtype = Literal["bf16", "fp16", "fp8", "int8", "nvfp4", "mxfp4", "int4", "int2"]
DTYPE_BYTES: dict[str, float] = {
    "bf16": 2,
    "fp16": 2,
    "fp8": 1,
    "int8": 1,
    "nvfp4": 0.5 + 1 / 16,  # a one-byte scale for every 16 values
    "mxfp4": 0.5 + 1 / 32,
    "int4": 0.5,
    "int2": 0.25,
}


class Model(Section):
    preset: str | None = None
    config: str | None = None
    weight_dtype: Dtype | Literal["auto"] = "auto"
    kv_dtype: Dtype | Literal["auto"] = "auto"
    sparsity: float = Field(0.0, ge=0, le=0.99)
    max_context: Tokens | None = None
    expert_skew: float = Field(0.0, ge=0, le=4)

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.preset and self.config:
            raise ValueError("give preset or config, not both")
        return self
