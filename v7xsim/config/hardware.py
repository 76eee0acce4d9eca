"""The whole node. The defaults are the documented v7x; other presets give other values to the same fields."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from v7xsim.config.collectives import CollectivesConfig
from v7xsim.config.compute import KernelConfig, Mxu, Srf, TensorCore
from v7xsim.config.cost import CostConfig
from v7xsim.config.datasheet import Datasheet
from v7xsim.config.dispatch import CarConfig, HostConfig
from v7xsim.config.fabric import MAX_CHIPS, Cluster, Endpoint, Topology
from v7xsim.config.memory import BankNumber, Hbm, Kv, Moe
from v7xsim.config.power import PowerConfig, Thermal
from v7xsim.config.section import SMALLEST, Origin, Section, documented

# Silicon does not survive a higher temperature. This limit also stops leakage and heat from raising each other without
# end.
HOTTEST_C = 150.0
_LEAST_SPARE_W = 1.0  # A power limit must leave at least this much for work.
# These keys describe the hardware in words, and change no result.
LABEL_KEYS = ("hardware.description", "hardware.validation", "hardware.origins", "hardware.file_name")


class BringUp(Section):
    """The state of the node when it starts. A run is refused if a check of it fails."""

    firmware: Literal["1.1.0", "1.2.0"] = documented("1.2.0", "", "The version of the chips' firmware.")
    firmware_verified: bool = documented(True, "", "The firmware was reloaded by force, and its hash was checked.")
    revision: Literal["A", "B"] = documented("B", "", "The revision of the chips.")
    links_calibrated: bool = documented(True, "", "The optical links are calibrated at the start.")
    calibrate_links: bool = documented(True, "", "A link that goes down during a run is calibrated again.")
    calibration_s: float = documented(45.0, "s", "The time to calibrate a link.", ge=0)
    driver_loaded: bool = documented(True, "", "Driver 2.4.1 is loaded.")


class StragglerConfig(Section):
    """A part that is slow or broken for the whole run. A fault of the same kind starts during a run."""

    kind: Literal["hot-chip", "bank-slow", "link-slow", "link-cut"] = Field(
        description="The faulty part: a hot chip, a slow bank, a slow link, or a cut link that carries nothing."
    )
    size: float | None = Field(
        None,
        ge=SMALLEST,
        le=100,
        description="For `hot-chip`, the °C by which the chip is warmer than the others. For `bank-slow` and "
        "`link-slow`, the share of the rate that is left. The default is that of the fault of the same "
        "kind.",
    )
    chip: int = Field(0, ge=0, description="The number of the chip, for `hot-chip` and `bank-slow`.")
    bank: BankNumber = Field(4, description="The number of the bank, for `bank-slow`.")
    link: tuple[Endpoint, Endpoint] = Field(
        (0, 1), description="The two ends of the link, for `link-slow` and `link-cut`."
    )

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.kind == "link-cut" and self.size is not None:
            raise ValueError("a cut link has no size. For a link that keeps a share of its rate, use link-slow")
        if self.kind != "hot-chip" and (self.size or 0) > 1:
            raise ValueError("size is the share of the rate that is left, and must be at most 1")
        return self

    @property
    def is_link(self) -> bool:
        return self.kind in ("link-slow", "link-cut")

    @property
    def part(self) -> str:
        if self.is_link:
            return "the {} link between {} and {}".format(self.kind.removeprefix("link-"), *self.link)
        return (
            f"the hot chip {self.chip}" if self.kind == "hot-chip" else f"the slow bank {self.bank} of chip {self.chip}"
        )


class Source(Section):
    """Where a preset or a hardware file got one of its values."""

    origin: Origin = Field(description="The kind of source that the value has.")
    note: str = Field("", description="A sentence that names the source.")


class Hardware(Section):
    """The chips of a node, what joins them, and the number of nodes."""

    # Prices validate hardware on its own. If its schema is built first, that of a scenario reuses it.
    model_config = ConfigDict(defer_build=False)

    preset: str = Field(
        "v7x",
        description="The chip preset to build on, or the path of a hardware file. `v7xsim list` names the presets.",
    )
    description: str = Field(
        "The documented v7x: 8 chips in 4 optical pairs, joined by the CAR.",
        description="A description of the hardware, for lists and reports.",
    )
    validation: str = Field(
        "Not validated: no v7x can be measured.",
        description="The sentence in which reports say how well this hardware's model has been validated.",
    )
    origins: dict[str, Source] = {}  # noqa: RUF012 (pydantic copies defaults)

    datasheet: Datasheet | None = Field(
        None, description="The chip's published figures, from which the parameters below are worked out."
    )
    stock_datasheet: Datasheet | None = Field(
        None,
        description="The figures of a chip on a generic base before an override changed any. The chip's power is "
        "estimated from them. v7xsim writes this table; you need not edit it.",
    )
    file_name: str | None = Field(
        None, description="The name by which results call a chip on a generic base. It is that of its hardware file."
    )

    topology: Topology = Topology.model_construct()
    cluster: Cluster = Cluster.model_construct()
    collectives: CollectivesConfig = CollectivesConfig.model_construct()
    host: HostConfig = HostConfig.model_construct()
    car: CarConfig = CarConfig.model_construct()
    tensorcore: TensorCore = TensorCore.model_construct()
    mxu: Mxu = Mxu.model_construct()
    srf: Srf = Srf.model_construct()
    kernel: KernelConfig = KernelConfig.model_construct()
    hbm: Hbm = Hbm.model_construct()
    kv: Kv = Kv.model_construct()
    moe: Moe = Moe.model_construct()
    power: PowerConfig = PowerConfig.model_construct()
    thermal: Thermal = Thermal.model_construct()
    cost: CostConfig = CostConfig.model_construct()
    bringup: BringUp = BringUp.model_construct()
    stragglers: tuple[StragglerConfig, ...] = ()

    @property
    def chips(self) -> int:
        """The number of chips in all nodes together."""
        return self.topology.chips * self.cluster.nodes

    @property
    def top_clock_mhz(self) -> float:
        """The clock of a chip that is within its power limit."""
        return self.tensorcore.clock_ghz * self.power.boost_ratio * 1e3

    @property
    def resting_w_at_limit(self) -> float:
        """The power of a chip that does no work, but is as hot as its power limit makes it."""
        power = self.power
        warming_c = min(self.thermal.resistance_c_per_w * power.limit_w, max(HOTTEST_C - self.thermal.coolant_c, 0))
        return power.idle_w + power.leakage_w_per_c * warming_c

    @model_validator(mode="after")
    def _check_power_limit(self) -> Self:
        if 0 < self.power.limit_w < self.resting_w_at_limit + _LEAST_SPARE_W:
            raise ValueError(
                f"power.limit_w is {self.power.limit_w:g} W, but the chip draws {self.resting_w_at_limit:.0f} W "
                "with no work. Raise the limit, or set it to 0 for no limit"
            )
        return self

    @model_validator(mode="after")
    def _check_chips(self) -> Self:
        if self.chips > MAX_CHIPS:
            raise ValueError(f"topology.chips × cluster.nodes is {self.chips:,}, and the limit is {MAX_CHIPS:,} chips")
        if self.topology.rank_order and sorted(self.topology.rank_order) != list(range(self.chips)):
            raise ValueError(f"topology.rank_order must name each of the chips 0 to {self.chips - 1} once")
        return self
