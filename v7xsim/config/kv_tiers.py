"""The memory below HBM that KV can go to. Sizes and rates are for each chip that is used."""

from typing import Literal, Self

from pydantic import Field, model_validator

from v7xsim.config.section import LARGEST, SMALLEST, Section


class KvTiers(Section):
    host_gb: float = Field(
        0.0,
        ge=0,
        le=LARGEST,
        description="For each chip used, at `hardware.host.bandwidth_gb_s`. Replicas share none of it. Prefixes need "
        "`scheduler.prefix_cache`.",
    )
    storage_gb: float = Field(
        0.0, ge=0, le=LARGEST, description="The same for a drive, which takes the host's oldest prefixes."
    )
    storage_gb_s: float = Field(
        7.0,
        ge=SMALLEST,
        le=LARGEST,
        description="The drive's rate each way, for each chip. The default is a PCIe Gen4 NVMe drive's.",
    )
    storage_latency_us: float = Field(100.0, ge=0, le=LARGEST, description="Its time to a first byte.")
    preemption: Literal["recompute", "swap"] = Field(
        "recompute", description="With `swap`, a preempted request's KV waits on the host, if that has room."
    )

    @model_validator(mode="after")
    def _check_swap(self) -> Self:
        if self.preemption == "swap" and not self.host_gb:
            raise ValueError('preemption = "swap" needs host memory. Set host_gb')
        return self
