"""Assigns each memory region to HBM banks, and turns an operator's traffic into accesses to those banks."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import gcd

from v7xsim.config.hardware import Hardware
from v7xsim.config.memory import BankMode, Hbm, Region
from v7xsim.config.plugins import choose
from v7xsim.errors import InputError
from v7xsim.hardware.hbm.address import REGION_IDS
from v7xsim.hardware.hbm.dram import Pattern
from v7xsim.hardware.hbm.stacks import Access
from v7xsim.hardware.job import accumulators
from v7xsim.models.operators import ACCUMULATOR_BYTES, MemoryTraffic, Spread, Work

# A placement names the regions that do not follow the region table, and the banks over which each is interleaved.
Placement = Callable[[Hbm], Mapping[str, Sequence[int]]]

CAUSE_OF_REGION = {
    "kv_prefill": "kv_reads",
    "kv_decode": "kv_reads",
    "weights": "weight_reads",
    "experts": "weight_reads",
    "activations": "activations",
}


def _everywhere(*regions: str) -> Placement:
    return lambda hbm: dict.fromkeys(regions, range(hbm.banks))


PLACEMENTS = {
    "regions": _everywhere(),
    "striped": _everywhere("weights", "experts"),
    "direct": _everywhere(*REGION_IDS),
}


def even_spread(banks: Sequence[int]) -> Spread:
    return tuple((bank, 1 / len(banks)) for bank in banks)


class Layout:
    """The banks that hold each region: weights, experts, activations and the two KV buffers."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        hbm = hardware.hbm
        placement = choose("placement", hbm.placement, PLACEMENTS, "hardware.hbm.placement")
        moved = (_everywhere(*REGION_IDS) if hbm.pooled else placement)(hbm)
        for name, banks in moved.items():
            if name not in REGION_IDS or not banks or not set(banks) <= set(range(hbm.banks)):
                raise InputError(
                    f"The placement {hbm.placement!r} puts {name!r} in banks {list(banks)}. It must map "
                    f"some of {', '.join(REGION_IDS)} to banks from 0 to {hbm.banks - 1}."
                )
        self.interleaved = frozenset(moved)
        self._regions: dict[str, Region] = dict(hbm.regions)
        self.banks = {
            name: tuple(dict.fromkeys(moved.get(name, region.banks))) for name, region in self._regions.items()
        }
        self._spreads = {name: even_spread(banks) for name, banks in self.banks.items()}
        self._traits_of = cache(self._find_traits)

    def mode(self, region: str, bank: int) -> BankMode:
        return self._hardware.hbm.bank_modes.get(bank, self._regions[region].mode)

    def buffer_banks(self, position: int) -> tuple[int, int]:
        """The source and destination banks of the operator at this position. Buffers use the region's banks in turn."""
        banks = self._regions["activations"].banks
        return banks[position % len(banks)], banks[(position + 1) % len(banks)]

    def accesses(
        self, work: Work, banks: tuple[int, int] | None = None, unaligned_experts: float = 0.0
    ) -> list[Access]:
        """The bank accesses of a piece of work.

        `banks` are those of its source and destination buffers. `unaligned_experts` is the share of the experts whose
        address is not at the start of a DRAM burst.
        """
        banks = banks or self.buffer_banks(0)
        reads, writes = work.reads, work.writes
        if work.gemms and self._hardware.mxu.enabled and not self._hardware.srf.forwarding:
            spilled = MemoryTraffic("activations", accumulators(work) * ACCUMULATOR_BYTES)
            reads, writes = (*reads, spilled), (*writes, spilled)
        return [
            Access(bank, size_bytes * share, *self._traits_of(region, bank, is_write, unaligned_experts))
            for is_write, traffics in ((False, reads), (True, writes))
            for region, size_bytes, spread in traffics
            for bank, share in spread or self._spread(region, banks[is_write])
        ]

    def _spread(self, region: str, buffer_bank: int) -> Spread:
        if region == "activations" and region not in self.interleaved:
            return ((buffer_bank, 1.0),)
        return self._spreads[region]

    def _find_traits(
        self, region: str, bank: int, is_write: bool, unaligned_experts: float
    ) -> tuple[str, Pattern, int, bool, float, bool]:
        hbm, moved_share = self._hardware.hbm, 1.0
        if region == "activations":
            streams = self.mode(region, bank) == "streaming"  # a streaming bank writes through, without compression
            moved_share = 1.0 if streams else 1 / hbm.compression_ratio
        elif is_write and self.mode(region, bank) != "streaming":
            moved_share = 2.0  # write-allocate reads each line of KV before it appends to it
        # A run of bytes that starts inside a burst touches one burst more.
        unaligned_kv = 1 - gcd(self._hardware.kv.align_bytes, hbm.burst_bytes) / hbm.burst_bytes
        unaligned = unaligned_kv if region.startswith("kv") else unaligned_experts if region == "experts" else 0.0
        moved_share *= 1 + unaligned * hbm.burst_bytes / hbm.run_bytes
        pattern: Pattern = "scattered_rows" if self._is_scattered(region, bank) else "sequential"
        prefetch_bytes = self._regions[region].prefetch_bytes
        return CAUSE_OF_REGION[region], pattern, prefetch_bytes, is_write, moved_share, region == "weights"

    def _is_scattered(self, region: str, bank: int) -> bool:
        """Whether accesses hit DRAM rows in no useful order.

        That happens when all regions share the banks, when weights are not stored in whole tiles, or when experts are
        packed without alignment.
        """
        hardware = self._hardware
        untiled = region in ("weights", "experts") and self.mode(region, bank) not in ("tiled", "remap")
        unaligned = region == "experts" and hardware.moe.layout == "packed"
        return hardware.hbm.placement == "direct" or untiled or unaligned
