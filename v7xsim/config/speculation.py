"""Speculative decoding: who drafts, how far ahead, and how often a draft is right."""

from typing import Self

from pydantic import Field, model_validator

from v7xsim.config import presets
from v7xsim.config.section import Section

MAX_DRAFT_TOKENS = 32
USUAL_ACCEPTANCE_RATE = 0.7  # three drafts then gain 2.5 tokens a step


class Speculation(Section):
    drafter: str = Field(
        "mtp",
        min_length=1,
        description="`mtp`, the model's own prediction layers; a dense model's preset or `config.json`; or `none`.",
    )
    draft_tokens: int = Field(
        3,
        ge=0,
        le=MAX_DRAFT_TOKENS,
        description="Drafts that a decode verifies beside its own token. It gains those before the first wrong one.",
    )
    acceptance_length: float | None = Field(
        None, ge=1, description="The mean tokens gained in a step, the model's own included."
    )
    acceptance_rate: float | None = Field(
        None,
        ge=0,
        le=1,
        description="In its place: the chance that a draft is right, by default 0.7. Use it to vary `draft_tokens`.",
    )

    @model_validator(mode="after")
    def _check_acceptance(self) -> Self:
        if self.acceptance_length is not None and self.acceptance_rate is not None:
            raise ValueError("give acceptance_length or acceptance_rate, not both")
        if self.is_on and (self.acceptance_length or 1) > self.draft_tokens + 1:
            raise ValueError(
                f"acceptance_length is {self.acceptance_length:g}, but a step gains at most draft_tokens + 1 = "
                f"{self.draft_tokens + 1} tokens. To vary draft_tokens, give acceptance_rate in its place"
            )
        return self

    @property
    def is_on(self) -> bool:
        return self.drafter != "none" and self.draft_tokens > 0

    @property
    def chance(self) -> float:
        """That a draft is accepted, if those before it were. The length is 1 + chance + … + chance^draft_tokens."""
        if self.acceptance_length is None:
            return USUAL_ACCEPTANCE_RATE if self.acceptance_rate is None else self.acceptance_rate
        from scipy.optimize import brentq

        length, powers = self.acceptance_length, range(self.draft_tokens + 1)
        return float(brentq(lambda chance: sum(chance**power for power in powers) - length, 0.0, 1.0))


def is_drafter_file(drafter: object) -> bool:
    """A name with no folder and no suffix is a preset's, even a misspelt one."""
    name = str(drafter)
    return name not in presets.names(presets.MODEL_DIR) and ("/" in name or name.endswith((".json", ".toml")))
