"""Which requests arrive, and when."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from v7xsim.config.section import LARGEST, SMALLEST, Section

MAX_REQUESTS = 100_000_000
MAX_IN_FLIGHT = 2_000_000  # of a closed loop, which holds them all in memory
MAX_TOKENS = 10_000_000
MAX_TURNS = 1000  # of a synthetic session

DEFAULT_REQUESTS = 1000
DEFAULT_RATE_PER_S = 1.0
DEFAULT_CV = 2.0
DEFAULT_PROMPT_TOKENS = 1024
DEFAULT_OUTPUT_TOKENS = 256

Tokens = Annotated[int, Field(ge=1, le=MAX_TOKENS)]
TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "d"]
DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]
TurnPrompts = Literal["new", "whole"]

# The keys that only some kinds read. Changing the kind drops those that the new one does not.
_SYNTHETIC_KEYS = {"prompt_tokens", "output_tokens", "prefix", "turns", "turn_tokens", "think_s", "think_cv"}
KEYS_OF_KIND: dict[str, set[str]] = {
    "poisson": _SYNTHETIC_KEYS | {"rate_per_s", "load"},
    "gamma": _SYNTHETIC_KEYS | {"rate_per_s", "load", "cv"},
    "closed": _SYNTHETIC_KEYS | {"concurrency"},
    "trace": {"path", "sha256", "rate_per_s", "load", "rate_scale", "start_s", "end_s"}
    | {"columns", "time_unit", "date_order", "decimal_mark", "block_tokens", "turn_prompts"},
}

_KEYS_OF_DISTRIBUTION: dict[str, set[str]] = {
    "uniform": {"min", "max"},
    "lognormal": {"median", "mean", "sigma", "min", "max"},
    "trace": {"path", "columns", "decimal_mark"},
}


class Columns(Section):
    """A trace's own names for its columns, where they are not recognised. Dots lead into nested keys."""

    time: str | None = None
    prompt_tokens: str | None = None
    output_tokens: str | None = None
    priority: str | None = None
    tenant: str | None = None
    hash_ids: str | None = None
    session: str | None = None
    delay: str | None = None


class Distribution(Section):
    """Lengths in tokens that vary between requests."""

    kind: Literal["uniform", "lognormal", "trace"]
    min: int | None = Field(None, ge=1, le=MAX_TOKENS)
    max: int | None = Field(None, ge=1, le=MAX_TOKENS)
    median: float | None = Field(None, ge=1, le=MAX_TOKENS)
    mean: float | None = Field(None, ge=1, le=MAX_TOKENS)
    sigma: float | None = Field(None, ge=0, le=5)
    path: str | None = None
    columns: Columns | None = None
    decimal_mark: DecimalMark | None = None

    @model_validator(mode="before")
    @classmethod
    def _take_a_path_for_a_trace(cls, table: Any) -> Any:
        return {"kind": "trace"} | table if isinstance(table, dict) and "path" in table else table

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        _refuse_keys_of_other_kinds(self, self.kind, _KEYS_OF_DISTRIBUTION)
        _refuse_pair(self, "median", "mean")
        if self.kind == "uniform" and not (self.min and self.max):
            raise ValueError("a uniform length needs min and max")
        if self.kind == "lognormal" and (self.sigma is None or not (self.median or self.mean)):
            raise ValueError("a lognormal length needs sigma, and median or mean")
        if self.kind == "trace" and not self.path:
            raise ValueError("lengths sampled from a trace need its path")
        if self.min and self.max and self.min > self.max:
            raise ValueError("min must not exceed max")
        return self


def _form_of_length(value: Any) -> str:
    return "a table" if isinstance(value, dict | Distribution) else "a number"


Length = Annotated[
    Annotated[int, Field(ge=1, le=MAX_TOKENS), Tag("a number")] | Annotated[Distribution, Tag("a table")],
    Discriminator(_form_of_length),
]


class Prefix(Section):
    """Each prompt starts with one of `groups` shared prefixes, whose `tokens` are part of its length."""

    groups: int = Field(1, ge=1, le=MAX_REQUESTS)
    tokens: Tokens


class Workload(Section):
    kind: Literal["poisson", "gamma", "closed", "trace"] = "poisson"
    requests: int | None = Field(None, ge=1, le=MAX_REQUESTS)
    duration_s: float | None = Field(None, ge=SMALLEST, le=LARGEST)
    rate_per_s: float | None = Field(None, ge=SMALLEST, le=LARGEST)
    load: float | None = Field(None, ge=SMALLEST, le=1000)
    cv: float | None = Field(None, ge=0, le=100)
    concurrency: int | None = Field(None, ge=1, le=MAX_REQUESTS)
    prompt_tokens: Length | None = None
    output_tokens: Length | None = None
    prefix: Prefix | None = None
    turns: Length | None = None
    turn_tokens: Length | None = None
    think_s: float | None = Field(None, ge=0, le=1e6)
    think_cv: float | None = Field(None, ge=0, le=100)
    warmup_steps: int = Field(0, ge=0)
    warmup_s: float = Field(0.0, ge=0, le=LARGEST)

    path: str | None = None
    sha256: str | None = None
    start_s: float | None = Field(None, ge=0, le=LARGEST)
    end_s: float | None = Field(None, gt=0, le=LARGEST)
    rate_scale: float | None = Field(None, ge=SMALLEST, le=LARGEST)
    columns: Columns | None = None
    time_unit: TimeUnit | None = None
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    block_tokens: int | None = Field(None, ge=1, le=MAX_TOKENS)
    turn_prompts: TurnPrompts | None = None

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        _refuse_keys_of_other_kinds(self, self.kind, KEYS_OF_KIND)
        _refuse_pair(self, "requests", "duration_s")
        _refuse_pair(self, "rate_per_s", "load")
        _refuse_pair(self, "rate_per_s", "rate_scale")
        _refuse_pair(self, "load", "rate_scale")
        self._check_turns()
        if self.kind == "trace" and not self.path:
            raise ValueError('kind = "trace" needs path, the file to replay')
        if self.end_s is not None and (self.start_s or 0) >= self.end_s:
            raise ValueError("start_s must be below end_s")
        if self.duration_s is not None and self.warmup_s >= self.duration_s:
            raise ValueError("warmup_s must be below duration_s, or nothing is left to measure")
        most_requests = MAX_REQUESTS if self.duration_s else self.requests or DEFAULT_REQUESTS
        if (in_flight := min(self.concurrency or 1, most_requests)) > MAX_IN_FLIGHT:
            raise ValueError(
                f"this closed loop holds {in_flight:,} requests at once, and the limit is {MAX_IN_FLIGHT:,}. "
                "Lower concurrency"
            )
        return self

    def _check_turns(self) -> None:
        for key, needed in ("turn_tokens", "turns"), ("think_s", "turns"), ("think_cv", "think_s"):
            if getattr(self, key) is not None and getattr(self, needed) is None:
                raise ValueError(f"{key} is read only with {needed}. Set that too, or remove it")
        turns = self.turns
        if isinstance(turns, Distribution) and turns.path:
            raise ValueError('turns cannot be drawn from a file. Give a number, or a "uniform" or "lognormal" table')
        if ((turns.max or turns.min if isinstance(turns, Distribution) else turns) or 1) > MAX_TURNS:
            raise ValueError(f"a session may have at most {MAX_TURNS:,} turns")


def _refuse_keys_of_other_kinds(section: Section, kind: str, keys_of_kind: dict[str, set[str]]) -> None:
    for key, value in section:
        readers = [f'"{other}"' for other, keys in keys_of_kind.items() if key in keys]
        if value is not None and readers and key not in keys_of_kind[kind]:
            raise ValueError(
                f'{key} is not read when kind = "{kind}". Remove it, or set kind to {" or ".join(readers)}'
            )


def _refuse_pair(section: Section, first: str, second: str) -> None:
    if getattr(section, first) is not None and getattr(section, second) is not None:
        raise ValueError(f"give {first} or {second}, not both")
