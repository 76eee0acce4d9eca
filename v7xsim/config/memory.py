"""Parameters of HBM, and of what lives in it: the KV cache and the experts."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from v7xsim.config.section import Section, assumed, documented

BankMode = Literal["cached", "streaming", "tiled", "remap"]
MAX_BANKS = 64
BankNumber = Annotated[int, Field(ge=0, lt=MAX_BANKS)]
AddressedBank = Annotated[int, Field(ge=0, le=7)]  # An address of the v7x has 3 bits for its bank.


class Region(Section):
    """The place in HBM of one kind of data."""

    banks: tuple[AddressedBank, ...] = documented((0,), "", "The banks that hold this kind of data.", min_length=1)
    mode: BankMode = documented("cached", "", "The access mode of the banks that hold this kind of data.")
    prefetch_bytes: int = documented(0, "B", "The bytes that are fetched ahead of each read of this kind of data.")

    @model_validator(mode="after")
    def _check_banks(self) -> Self:
        if len(set(self.banks)) < len(self.banks):
            raise ValueError("banks must not repeat")
        return self


class Regions(Section):
    """The region table, which gives each kind of data its banks."""

    kv_prefill: Region = Region.model_construct(banks=(0, 1), mode="cached", prefetch_bytes=64)
    kv_decode: Region = Region.model_construct(banks=(2, 3), mode="streaming")
    weights: Region = Region.model_construct(banks=(4,), mode="tiled")
    experts: Region = Region.model_construct(banks=(5, 6, 7), mode="remap")
    activations: Region = Region.model_construct(banks=(0, 1, 2), mode="cached")


def _timing(default_ns: float, meaning: str) -> float:
    span = (round(0.8 * default_ns, 3), round(1.2 * default_ns, 3))
    value: float = assumed(default_ns, "ns", span, f"{meaning}, for HBM3-6400 as in Ramulator 2.")
    return value


class DramTiming(Section):
    """The timings of the DRAM inside one HBM stack."""

    clock_ns: float = _timing(0.625, "The clock period (tCK)")
    burst_ns: float = _timing(1.25, "The time of one burst")
    read_ns: float = _timing(12.5, "From a read command to its data (tCL)")
    activate_ns: float = _timing(19.375, "From opening a row to reading it (tRCD)")
    precharge_ns: float = _timing(16.25, "The time to close a row (tRP)")
    row_cycle_ns: float = _timing(45.0, "From opening one row to opening the next (tRC)")
    read_to_precharge_ns: float = _timing(5.625, "From a read to closing its row (tRTP)")
    same_group_ns: float = _timing(2.5, "Between two reads in one DRAM bank group (tCCD_L)")
    four_activates_ns: float = _timing(15.0, "The window in which at most four rows open (tFAW)")
    refresh_ns: float = _timing(350.0, "The time of one refresh command (tRFC)")


class Hbm(Section):
    """A chip's high-bandwidth memory. Each bank is one HBM stack."""

    banks: int = documented(8, "", "The number of banks (HBM stacks) on each chip.", le=MAX_BANKS)
    bank_bandwidth_gb_s: float = documented(128.0, "GB/s", "The peak bandwidth of one bank.")
    bank_capacity_gb: float = assumed(
        24.0, "GB", (8, 36), "The capacity of one bank. The default is that of the usual HBM3e stack."
    )
    chip_bandwidth_gb_s: float = assumed(
        0.0,
        "GB/s",
        None,
        "A cap on the bandwidth of all of a chip's banks together; 0 is no cap. Set 128 to read the write-up's "
        "figure as that of a whole chip.",
    )
    efficiency: float = assumed(
        1.0,
        "",
        (0.85, 1),
        "The share of the peak bandwidth that is left after the losses which the simulator does not model.",
        le=1,
    )
    workspace_gb: float = assumed(1.0, "GB", (0.25, 4), "The memory that each chip sets aside for activations.", ge=0)
    placement: str = documented(
        "regions",
        "",
        "Where data lie: regions (as in the region table), striped (weights on all banks), direct (no regions), or a "
        "plugin's name.",
    )
    controller: str = assumed(
        "fair",
        "",
        None,
        "The order in which a bank serves its queue: fair (transfers interleave), fifo, reads-first, or a plugin's "
        "name.",
    )
    burst_bytes: int = assumed(
        32, "B", (32, 64), "The smallest amount that a bank moves. The default is one burst of an HBM3 pseudo-channel."
    )
    run_bytes: int = assumed(
        256, "B", (128, 4096), "The bytes that are read consecutively, such as one head's vector or one row of a tile."
    )
    pooled: bool = documented(False, "", "All data, and not only the weights, are spread over all banks.")
    regions: Regions = Regions.model_construct()
    bank_modes: dict[BankNumber, BankMode] = documented(
        {}, "", "Access modes by bank number, which override those of the region table."
    )
    compression_ratio: float = assumed(
        1.0,
        "×",
        (1, 2),
        "The ratio by which activations are compressed when they are written. The write-up gives no figure.",
        ge=1,
    )
    remap_table: str = documented(
        "generated",
        "",
        "The table that maps experts' addresses to banks: generated, none, or a file of 256 entries of 64 bits.",
    )
    copy_bandwidth_gb_s: float = documented(
        212.0, "GB/s", "The rate of an asynchronous copy, counting the bytes read plus the bytes written."
    )
    ecc: Literal["deterministic", "retry"] = documented(
        "deterministic",
        "",
        "What a memory error costs. With deterministic (HBM3e), a safe value is returned at once. With retry (HBM3), "
        "the error is corrected in a random time, or the read is repeated.",
    )
    scrub: bool = documented(
        True, "", "The memory checks for errors before it opens a row, which takes one more clock cycle."
    )
    error_rate_per_bit: float = documented(
        1e-15, "1/bit", "The rate of memory errors without scrubbing.", ge=0, le=1e-6
    )
    scrub_factor: float = documented(100.0, "×", "The factor by which scrubbing lowers the error rate.", ge=1)
    multi_bit_share: float = assumed(
        0.01,
        "",
        (1e-4, 0.5),
        "The share of memory errors that flip several bits. Most soft errors flip only one.",
        ge=0,
        le=1,
    )
    correction_min_clocks: int = documented(2, "clocks", "The shortest time that HBM3 takes to correct an error.", ge=0)
    correction_max_clocks: int = documented(12, "clocks", "The longest time that HBM3 takes to correct an error.", ge=0)
    retry_us: float = assumed(
        10.0,
        "µs",
        (1, 100),
        "The time that HBM3 takes to repeat a read. The default comes from an aside in the write-up.",
        ge=0,
    )
    refresh: Literal["adaptive", "fixed", "off"] = documented(
        "adaptive",
        "",
        "How DRAM is refreshed. Adaptive refresh follows the temperature, and waits until a bank is idle.",
    )
    refresh_window_ms: float = documented(16.0, "ms", "The time in which every row is refreshed once.")
    refresh_hot_ms: float = documented(12.0, "ms", "The refresh window of a hot chip, under adaptive refresh.")
    refresh_cold_ms: float = documented(20.0, "ms", "The refresh window of a cold chip, under adaptive refresh.")
    refresh_hot_c: float = assumed(
        85.0,
        "°C",
        (75, 95),
        "The temperature above which refresh_hot_ms applies. The default is where DRAM's extended range starts.",
    )
    refresh_cold_c: float = assumed(
        45.0,
        "°C",
        (35, 65),
        "The temperature below which refresh_cold_ms applies. The default is where DRAM usually relaxes its refresh.",
    )
    refresh_commands: int = assumed(
        4096,
        "",
        (2048, 8192),
        "The refresh commands in each window. In 16 ms, the default gives HBM3's interval of 3.9 µs.",
    )
    refresh_postponed: int = assumed(
        8,
        "",
        (1, 16),
        "The most refresh commands that a busy bank may postpone. The default is that of JEDEC DRAM.",
        ge=0,
    )
    timing: DramTiming = DramTiming.model_construct()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        highest = max(bank for _, region in self.regions for bank in region.banks)
        if not self.pooled and highest >= self.banks:
            raise ValueError(f"regions name bank {highest}; raise banks, or change regions or pooled")
        if not self.pooled and max(self.bank_modes, default=0) >= self.banks:
            raise ValueError(f"bank_modes names bank {max(self.bank_modes)}, but there are only {self.banks} banks")
        if self.correction_min_clocks > self.correction_max_clocks:
            raise ValueError("correction_min_clocks must not exceed correction_max_clocks")
        window_ms = min(self.refresh_window_ms, self.refresh_hot_ms, self.refresh_cold_ms)
        if self.refresh_commands * self.refresh_stall_ns > 0.9e6 * window_ms:
            raise ValueError("refresh would fill its window; lower refresh_commands or lengthen the window")
        return self

    @property
    def refresh_stall_ns(self) -> float:
        """The time for which one refresh blocks a bank: it closes the open rows, refreshes, and opens a row again."""
        timing = self.timing
        return timing.read_to_precharge_ns + timing.precharge_ns + timing.refresh_ns + timing.activate_ns

    @property
    def peak_gb_s(self) -> float:
        return min(self.banks * self.bank_bandwidth_gb_s, self.chip_bandwidth_gb_s or float("inf"))


class Kv(Section):
    """How the KV cache is allocated in HBM."""

    policy: str = documented(
        "two-buffer", "", "How memory for the KV cache is allocated: two-buffer, paged, or a plugin's name."
    )
    block_tokens: int = assumed(
        16, "tokens", (8, 256), "The size of a block of the paged policy. The default is vLLM's."
    )
    max_seq_len: int = assumed(
        0, "tokens", None, "The size of every prefill buffer. With 0, each buffer has the size of its prompt."
    )
    growth_factor: float = assumed(
        2.0,
        "×",
        (1.1, 4),
        "The factor by which a full decode buffer grows. The default doubles it, as growing arrays usually do.",
        ge=1.01,
    )
    resize_ahead: bool = documented(
        True,
        "",
        "A decode buffer is resized one step ahead, in the background. If this is off, the step waits for the resize.",
    )
    balance_banks: bool = documented(True, "", "A new decode buffer goes to the less used of the decode banks.")
    migration: bool = documented(True, "", "The CAR moves new buffers away from a busy bank.")
    migrate_above: float = documented(
        0.85, "", "The share of its bandwidth in use above which a bank counts as busy for migration.", le=1
    )
    align_bytes: int = documented(
        256, "B", "The alignment of KV buffers. Under 256 bytes, a buffer risks a phantom write, which corrupts it."
    )
    phantom_write_rate: float = documented(
        0.003, "", "The share of unaligned buffers in streaming banks that a phantom write corrupts.", ge=0, le=1
    )
    read_back: bool = assumed(
        False, "", None, "Each new buffer is tested by writing it and reading it back, which catches phantom writes."
    )
    garbage_collection: bool = documented(True, "", "The buffers of finished requests are freed.")
    mirror: bool = assumed(
        False,
        "",
        None,
        "Both chips of a pair keep a copy of the KV cache. It is off by default, because split heads need no copy.",
    )


class Moe(Section):
    """How the experts of a mixture-of-experts (MoE) model are picked and reached."""

    router: Literal["cpu", "car", "chip"] = documented(
        "cpu", "", "Where the experts for each token are picked: on the host's CPU, on the CAR, or on the chip."
    )
    switch: Literal["remap", "software", "resident"] = documented(
        "remap",
        "",
        "How a chip reaches an expert: through the remap table (remap), by a copy from the host (software), or by a "
        "plain pointer (resident).",
    )
    layout: Literal["padded", "packed"] = documented(
        "padded", "", "How experts lie in memory: each padded to a power of two, or packed end to end."
    )
    wait_for_ack: bool = documented(
        True, "", "Software waits for the CAR to acknowledge a remap (CAR_ACK_REMAP) before it loads an expert."
    )
    cpu_ns_per_expert: float = assumed(
        312.5,
        "ns",
        (156.25, 312.5),
        "The CPU's routing time for each expert. The write-up says that routing takes over 10 µs above 32 experts. "
        "The range reaches 10 µs at between 32 and 64 experts.",
        ge=0,
    )
    car_ns_per_expert: float = assumed(
        10.0,
        "ns",
        (1, 100),
        "The CAR's routing time for each expert. The default is ten instructions on its core.",
        ge=0,
    )
    ack_p9999_ns: float = documented(
        50.0, "ns", "The time within which 99.99% of the CAR's acknowledgements of a remap arrive."
    )
    ack_timeout_ns: float = documented(
        200.0, "ns", "The time after which a remap that has not been acknowledged is sent again."
    )
