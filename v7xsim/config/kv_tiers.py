"""The memory below HBM that KV can go to. Sizes and rates are for each chip that is used."""

from typing import Literal, Self

from pydantic import Field, model_validator

from v7xsim.config.section import LARGEST, SMALLEST, Section


class KvTiers(Section):
    host_gb: float = Field(0.0, ge=0, le=LARGEST)
    storage_gb: float = Field(0.0, ge=0, le=LARGEST)
    storage_gb_s: float = Field(7.0, ge=SMALLEST, le=LARGEST)  # a PCIe Gen4 NVMe drive
    storage_latency_us: float = Field(100.0, ge=0, le=LARGEST)
    preemption: Literal["recompute", "swap"] = "recompute"

    @model_validator(mode="after")
    def _check_swap(self) -> Self:
        if self.preemption == "swap" and not self.host_gb:
            raise ValueError('preemption = "swap" needs host memory. Set host_gb')
        return self
