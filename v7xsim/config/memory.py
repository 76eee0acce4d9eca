"""Parameters of HBM, and of what lives in it: the KV cache and the experts."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from v7xsim.config.section import Section, assumed, documented

BankMode = Literal["cached", "streaming", "tiled", "remap"]
BankNumber = Annotated[int, Field(ge=0, le=7)]


class Region(Section):
    banks: tuple[BankNumber, ...] = documented((0,), "", "The banks that hold it.", min_length=1)
    mode: BankMode = documented("cached", "", "The mode of those banks.")
    prefetch_bytes: int = documented(0, "B", "Bytes fetched ahead of a read.")

    @model_validator(mode="after")
    def _check_banks(self) -> Self:
        if len(set(self.banks)) < len(self.banks):
            raise ValueError("banks must not repeat")
        return self


class Regions(Section):
    kv_prefill: Region = Region.model_construct(banks=(0, 1), mode="cached", prefetch_bytes=64)
    kv_decode: Region = Region.model_construct(banks=(2, 3), mode="streaming")
    weights: Region = Region.model_construct(banks=(4,), mode="tiled")
    experts: Region = Region.model_construct(banks=(5, 6, 7), mode="remap")
    activations: Region = Region.model_construct(banks=(0, 1, 2), mode="cached")


def _timing(default_ns: float, meaning: str) -> float:
    span = (round(0.8 * default_ns, 3), round(1.2 * default_ns, 3))
    value: float = assumed(default_ns, "ns", span, f"{meaning}; HBM3-6400 as in Ramulator 2.")
    return value


class DramTiming(Section):
    clock_ns: float = _timing(0.625, "tCK")
    burst_ns: float = _timing(1.25, "One burst")
    read_ns: float = _timing(12.5, "tCL")
    activate_ns: float = _timing(19.375, "tRCD")
    precharge_ns: float = _timing(16.25, "tRP")
    row_cycle_ns: float = _timing(45.0, "tRC")
    read_to_precharge_ns: float = _timing(5.625, "tRTP")
    same_group_ns: float = _timing(2.5, "tCCD_L")
    four_activates_ns: float = _timing(15.0, "tFAW")
    refresh_ns: float = _timing(350.0, "tRFC")


class Hbm(Section):
    banks: int = documented(8, "", "Banks (stacks) on each chip.", le=8)
    bank_bandwidth_gb_s: float = documented(128.0, "GB/s", "Peak of one bank.")
    bank_capacity_gb: float = assumed(24.0, "GB", (8, 36), "The usual HBM3e stack.")
    chip_bandwidth_gb_s: float = assumed(
        0.0, "GB/s", None, "A cap on all of a chip's banks; 128 is the write-up's other reading, 0 is none."
    )
    efficiency: float = assumed(1.0, "", (0.85, 1), "Share of the peak left by losses not modelled.", le=1)
    workspace_gb: float = assumed(1.0, "GB", (0.25, 4), "Kept on each chip for activations.", ge=0)
    placement: str = documented("regions", "", "regions, striped (weights on all banks), direct or a plugin's.")
    controller: str = assumed(
        "fair", "", None, "Order of a bank's queue: fair (streams interleave), fifo, reads-first or a plugin's."
    )
    burst_bytes: int = assumed(32, "B", (32, 64), "The least that a bank moves: one burst of an HBM3 pseudo-channel.")
    run_bytes: int = assumed(256, "B", (128, 4096), "Bytes that are read in a row: one head's vector, or a tile's row.")
    pooled: bool = documented(False, "", "All data are interleaved over all banks, as on the mesh.")
    regions: Regions = Regions.model_construct()
    bank_modes: dict[BankNumber, BankMode] = documented({}, "", "Modes that override the region table's.")
    compression_ratio: float = assumed(1.0, "×", (1, 2), "Activations compress on write; no ratio given.", ge=1)
    remap_table: str = documented("generated", "", "generated, none, or a file of 256 64-bit entries.")
    copy_bandwidth_gb_s: float = documented(212.0, "GB/s", "Asynchronous copy, bytes read plus written.")
    ecc: Literal["deterministic", "retry"] = documented(
        "deterministic", "", "HBM3e returns a safe value at once; HBM3 corrects in random time or retries."
    )
    scrub: bool = documented(True, "", "One more clock before each activate scrubs errors.")
    error_rate_per_bit: float = documented(1e-15, "1/bit", "Errors without scrubbing.", ge=0, le=1e-6)
    scrub_factor: float = documented(100.0, "×", "Scrubbing divides the error rate by this.", ge=1)
    multi_bit_share: float = assumed(0.01, "", (1e-4, 0.5), "Most soft errors flip one bit.", ge=0, le=1)
    correction_min_clocks: int = documented(2, "clocks", "Quickest HBM3 correction.", ge=0)
    correction_max_clocks: int = documented(12, "clocks", "Slowest HBM3 correction.", ge=0)
    retry_us: float = assumed(10.0, "µs", (1, 100), "An HBM3 retry, from an aside in the write-up.", ge=0)
    refresh: Literal["adaptive", "fixed", "off"] = documented(
        "adaptive", "", "Adaptive follows temperature and waits for idle time."
    )
    refresh_window_ms: float = documented(16.0, "ms", "Every row is refreshed once in this time.")
    refresh_hot_ms: float = documented(12.0, "ms", "The adaptive window when hot.")
    refresh_cold_ms: float = documented(20.0, "ms", "The adaptive window when cold.")
    refresh_hot_c: float = assumed(85.0, "°C", (75, 95), "Where DRAM's extended range starts.")
    refresh_cold_c: float = assumed(45.0, "°C", (35, 65), "Where DRAM usually relaxes its refresh.")
    refresh_commands: int = assumed(4096, "", (2048, 8192), "Commands a window: HBM3's 3.9 µs at 16 ms.")
    refresh_postponed: int = assumed(8, "", (1, 16), "Commands that may be put off, as in JEDEC DRAM.", ge=0)
    timing: DramTiming = DramTiming.model_construct()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        highest = max(bank for _, region in self.regions for bank in region.banks)
        if not self.pooled and highest >= self.banks:
            raise ValueError(f"regions name bank {highest}; raise banks, or change regions or pooled")
        if self.correction_min_clocks > self.correction_max_clocks:
            raise ValueError("correction_min_clocks must not exceed correction_max_clocks")
        window_ms = min(self.refresh_window_ms, self.refresh_hot_ms, self.refresh_cold_ms)
        if self.refresh_commands * self.refresh_stall_ns > 0.9e6 * window_ms:
            raise ValueError("refresh would fill its window; lower refresh_commands or lengthen the window")
        return self

    @property
    def refresh_stall_ns(self) -> float:
        """A refresh closes the open rows, refreshes, and opens a row again."""
        timing = self.timing
        return timing.read_to_precharge_ns + timing.precharge_ns + timing.refresh_ns + timing.activate_ns

    @property
    def peak_gb_s(self) -> float:
        return min(self.banks * self.bank_bandwidth_gb_s, self.chip_bandwidth_gb_s or float("inf"))


class Kv(Section):
    policy: str = documented("two-buffer", "", "How KV memory is handed out: two-buffer, paged or a plugin's.")
    block_tokens: int = assumed(16, "tokens", (8, 256), "A page of the paged policy, as in vLLM.")
    max_seq_len: int = assumed(0, "tokens", None, "Size of every prefill buffer; 0 fits each prompt.")
    growth_factor: float = assumed(2.0, "×", (1.1, 4), "Each resize doubles, as growing arrays do.", ge=1.01)
    resize_ahead: bool = documented(True, "", "Resize a step ahead, in the background; off, inside the step.")
    balance_banks: bool = documented(True, "", "A new buffer takes the less used decode bank.")
    migration: bool = documented(True, "", "The CAR moves new buffers off a busy bank.")
    migrate_above: float = documented(0.85, "", "Bandwidth use at which it does so.", le=1)
    align_bytes: int = documented(256, "B", "Alignment of buffers. Under 256 risks phantom writes.")
    phantom_write_rate: float = documented(0.003, "", "Unaligned streaming buffers hit by one.", ge=0, le=1)
    read_back: bool = assumed(False, "", None, "Test each new buffer by writing it and reading it back.")
    garbage_collection: bool = documented(True, "", "Free what finished requests left.")
    mirror: bool = assumed(False, "", None, "Keep KV on both chips of a pair; split heads need no copy.")


class Moe(Section):
    router: Literal["cpu", "car", "chip"] = documented("cpu", "", "Where experts are picked.")
    switch: Literal["remap", "software", "resident"] = documented(
        "remap", "", "Reach an expert by a remap, by a copy from the host, or by a plain pointer."
    )
    layout: Literal["padded", "packed"] = documented("padded", "", "Padded to a power of two, or end to end.")
    wait_for_ack: bool = documented(True, "", "Wait for CAR_ACK_REMAP before loading.")
    cpu_ns_per_expert: float = assumed(
        312.5, "ns", (156.25, 312.5), "Over 10 µs above 32 experts: at once, or by the next usual count, 64.", ge=0
    )
    car_ns_per_expert: float = assumed(10.0, "ns", (1, 100), "Ten instructions on the CAR's core.", ge=0)
    ack_p9999_ns: float = documented(50.0, "ns", "99.99% of acks arrive within this time.")
    ack_timeout_ns: float = documented(200.0, "ns", "After this the update is sent again.")
