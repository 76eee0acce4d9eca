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
    preset: str | None = Field(None, description="A bundled model; `llama3-70b` if no model is given.")
    config: str | None = Field(
        None, description="In its place: a Hugging Face `config.json`, or a folder that holds one."
    )
    weight_dtype: Dtype | Literal["auto"] = Field(
        "auto",
        description="`auto` is what the checkpoint stores. Any other is that of both weights and arithmetic, in the "
        "head too.",
    )
    kv_dtype: Dtype | Literal["auto"] = Field(
        "auto", description="`auto` is `bf16` unless the checkpoint has a scheme for its cache."
    )
    sparsity: float = Field(
        0.0,
        ge=0,
        le=0.99,
        description="Share of weights that are zero. They save bytes, less one mask bit a weight, but no array time.",
    )
    max_context: Tokens | None = Field(
        None, description="A request with more prompt and output tokens is rejected. By default, the model's own."
    )
    expert_skew: float = Field(
        0.0,
        ge=0,
        le=4,
        description="Expert e is picked with weight (e + 1)^−skew, independently for each token and layer.",
    )

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.preset and self.config:
            raise ValueError("give preset or config, not both")
        return self
