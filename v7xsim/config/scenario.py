"""A scenario: everything that decides a run's result."""

from collections.abc import Mapping
from functools import reduce
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from v7xsim.config.engine import STORED_AS, Engine, disagreement
from v7xsim.config.fabric import Endpoint
from v7xsim.config.hardware import Hardware
from v7xsim.config.kv_tiers import KvTiers
from v7xsim.config.memory import BankNumber
from v7xsim.config.model import Dtype, Model
from v7xsim.config.parallel import BatchSize, Parallel
from v7xsim.config.section import LARGEST, SMALLEST, Section
from v7xsim.config.speculation import Speculation
from v7xsim.config.workload import MAX_TOKENS, Tokens, Workload

Positive = Annotated[float, Field(ge=SMALLEST, le=LARGEST)]


class Scheduler(Section):
    policy: str = "chunked"
    max_batch_tokens: Tokens = 512
    max_batch_size: BatchSize = 256
    order: Literal["arrival", "priority"] = "arrival"
    prefix_cache: bool = False
    buckets: tuple[Tokens, ...] = ()
    queue_timeout_s: Positive | None = None


class SpecialKernel(Section):
    """A kernel for some hardware, dtypes and shapes. Every other case takes the generic one."""

    operator: str
    speedup: float = Field(ge=0.01, le=1000)
    hardware: tuple[str, ...] = ()
    dtypes: tuple[Dtype, ...] = ()
    min_tokens: Tokens = 1
    max_tokens: Tokens = MAX_TOKENS
    alignment: Tokens = 1


class Software(Section):
    fusion: Literal["none", "partial", "standard", "epilogue"] = "standard"
    graph_capture: bool = True
    sampling_passes: int = Field(0, ge=0, le=100)
    layout: Literal["uniform", "mixed"] = "uniform"
    kernels: tuple[SpecialKernel, ...] = ()


FaultKind = Literal[
    "car-silent",
    "clock-drift",
    "fan-failure",
    "sensor-drift",
    "hbm-errors",
    "remap-out-of-range",
    "link-down",
    "link-errors",
    "link-slow",
    "link-cut",
    "regulator",
    "hot-chip",
    "bank-slow",
]

# The least and the most, for kinds with limits of their own. A factor is undone by its inverse, which must be finite.
_SIZES_OF_KIND = {
    **dict.fromkeys(("clock-drift", "fan-failure", "hbm-errors"), (1e-300, 1e12)),
    "link-errors": (0.0, 1.0),
    "link-slow": (SMALLEST, 1.0),
    "bank-slow": (SMALLEST, 1.0),
    "hot-chip": (0.0, 100.0),
}


class Fault(Section):
    kind: FaultKind
    at_s: float = Field(0.0, ge=0, le=LARGEST)
    duration_s: Positive | None = None
    size: float | None = Field(None, gt=0, le=1e12)
    link: tuple[Endpoint, Endpoint] = (0, 1)
    chip: int = Field(0, ge=0)
    bank: BankNumber = 4

    @field_validator("size")
    @classmethod
    def _check_size(cls, size: float | None, info: ValidationInfo) -> float | None:
        if size is not None and (kind := info.data.get("kind")) in _SIZES_OF_KIND:
            least, most = _SIZES_OF_KIND[kind]
            if not least <= size <= most:
                limit = f"at least {least:g}" if size < least else f"at most {most:g}"
                raise ValueError(f"must be {limit} for {kind}, and is {size:g}")
        return size


class Targets(Section):
    """Latencies within which a request counts towards goodput."""

    ttft_ms: Positive | None = None
    tpot_ms: Positive | None = None
    e2e_ms: Positive | None = None


class Watch(Section):
    name: str
    above: float


class Instruments(Section):
    sample_ms: float = Field(10.0, ge=1e-3, le=LARGEST)
    max_samples: int = Field(256, ge=8, le=100_000)
    watches: tuple[Watch, ...] = (Watch.model_construct(name="CAR_REG_DISPATCH_Q_DEPTH", above=128.0),)


class Scenario(Section):
    """Everything that decides a run's result. `load_scenario` makes one, or a changed copy."""

    format: Literal[1] = 1
    name: str = "default"
    seed: int = Field(0, ge=0, lt=2**63)
    fidelity: Literal["fast", "event"] = "fast"
    hardware: Hardware = Hardware.model_construct()
    model: Model = Model.model_construct(preset="llama3-70b")
    parallel: Parallel = Parallel.model_construct()
    workload: Workload = Workload.model_construct()
    engine: Engine = Engine.model_construct()
    scheduler: Scheduler = Scheduler.model_construct()
    kv_tiers: KvTiers | None = None
    speculation: Speculation | None = None
    software: Software = Software.model_construct()
    targets: Targets = Targets.model_construct()
    instruments: Instruments = Instruments.model_construct()
    faults: tuple[Fault, ...] = ()

    def scheduler_of(self, role: str) -> Scheduler:
        """With the limits that this side of a disaggregated deployment has of its own."""
        side = {"prefill": self.parallel.prefill, "decode": self.parallel.decode}.get(role)
        limits = side.model_dump(include={"max_batch_tokens", "max_batch_size"}, exclude_none=True) if side else {}
        return self.scheduler.model_copy(update=limits)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Both spellings of a key follow a change to either."""
        copy = super().model_copy(update=update, deep=deep)
        copy._mirror([name for name in STORED_AS if getattr(copy.engine, name) != getattr(self.engine, name)])
        return copy

    @model_validator(mode="after")
    def _join_spellings(self) -> Self:
        given = [name for name in STORED_AS if name in self.engine.model_fields_set]
        for name in given:
            home, value = self._home_of(name), getattr(self.engine, name)
            if name in home.model_fields_set and getattr(home, name) != value:
                raise ValueError(disagreement(f"engine.{name}", value, getattr(home, name)))
        self._mirror(given)
        return self

    def _mirror(self, given: list[str]) -> None:
        """Stores the engine's `given` values, and gives it the stored ones of the rest. Only a new scenario may."""
        for name in given:
            table, *path = STORED_AS[name].split(".")
            self.__dict__[table] = _with_value(getattr(self, table), path, getattr(self.engine, name))
        stored = {name: getattr(self._home_of(name), name) for name in STORED_AS}
        # Mirrored values do not count as set, so this engine can join other hardware.
        own = self.engine.model_fields_set - set(STORED_AS)
        self.__dict__["engine"] = Engine.model_construct(own, **dict(self.engine) | stored)

    def _home_of(self, name: str) -> Section:
        home: Section = reduce(getattr, STORED_AS[name].split(".")[:-1], self)
        return home


def _with_value(section: Section, path: list[str], value: Any) -> Section:
    name, *rest = path
    return section.model_copy(update={name: _with_value(getattr(section, name), rest, value) if rest else value})
