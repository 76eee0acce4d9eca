"""Which requests arrive, and when."""

from typing import Literal

from pydantic import Field

from v7xsim.config.section import Section

MAX_REQUESTS = 100_000_000
MAX_TOKENS = 10_000_000

# The keys that only some kinds read. Changing the kind drops those that the new one does not.
KEYS_OF_KIND: dict[str, set[str]] = {
    "poisson": {"rate_per_s", "load", "prompt_tokens", "output_tokens"},
    "gamma": {"rate_per_s", "load", "prompt_tokens", "output_tokens", "cv"},
    "closed": {"concurrency", "prompt_tokens", "output_tokens"},
    "trace": {"path", "sha256", "rate_per_s", "load"},
}


class Workload(Section):
    kind: Literal["poisson", "gamma", "closed", "trace"] = "poisson"
    requests: int | None = Field(None, ge=1, le=MAX_REQUESTS)
    duration_s: float | None = Field(None, gt=0)
    rate_per_s: float | None = Field(None, gt=0)
    load: float | None = Field(None, gt=0)
    cv: float | None = Field(None, gt=0)
    concurrency: int | None = Field(None, ge=1)
    prompt_tokens: int = Field(1024, ge=1, le=MAX_TOKENS)
    output_tokens: int = Field(256, ge=1, le=MAX_TOKENS)
    warmup_steps: int = Field(0, ge=0)
    warmup_s: float = Field(0.0, ge=0)
    path: str | None = None
    sha256: str | None = None
