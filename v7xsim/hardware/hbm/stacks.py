"""A chip's banks together: they price the accesses of an operator and serve them in parallel."""

from collections.abc import Iterable
from typing import NamedTuple

from v7xsim.config.memory import Hbm
from v7xsim.hardware.hbm.bank import Bank, Refresh
from v7xsim.hardware.hbm.dram import Pattern, first_data_ps, pattern_efficiency
from v7xsim.hardware.simulation import Simulation
from v7xsim.units import NS, ps_per_byte


class Access(NamedTuple):
    bank: int
    size_bytes: float
    cause: str
    pattern: Pattern = "sequential"
    prefetch_bytes: int = 0
    is_write: bool = False
    moved_share: float = 1.0  # bytes that the bank moves for each of these: compression, write-allocate


class Demand:
    """What some accesses ask of one bank."""

    __slots__ = ("bank", "bytes_by_cause", "read_ps", "time_by_cause", "total_ps")

    def __init__(self, bank: int) -> None:
        self.bank = bank
        self.read_ps = self.total_ps = 0.0
        self.time_by_cause: dict[str, float] = {}
        self.bytes_by_cause: dict[str, float] = {}

    def add(self, access: Access, time_ps: float, size_bytes: float) -> None:
        self.total_ps += time_ps
        if not access.is_write:
            self.read_ps += time_ps
        self.time_by_cause[access.cause] = self.time_by_cause.get(access.cause, 0.0) + time_ps
        self.bytes_by_cause[access.cause] = self.bytes_by_cause.get(access.cause, 0.0) + size_bytes


class Transfer(NamedTuple):
    demands: list[Demand]
    latency_ps: float


class Prices:
    """The cost of a byte under each pattern, worked out once for a design."""

    def __init__(self, hbm: Hbm) -> None:
        self._hbm = hbm
        self._ps_per_byte: dict[Pattern, float] = {}
        self._first_data_ps = (first_data_ps(hbm, prefetched=False), first_data_ps(hbm, prefetched=True))

    def ps_per_byte(self, pattern: Pattern) -> float:
        if pattern not in self._ps_per_byte:
            hbm = self._hbm
            rate_gb_s = hbm.bank_bandwidth_gb_s * hbm.efficiency * pattern_efficiency(hbm, pattern)
            self._ps_per_byte[pattern] = ps_per_byte(rate_gb_s)
        return self._ps_per_byte[pattern]

    def transfer(self, accesses: Iterable[Access]) -> Transfer:
        hbm = self._hbm
        demands: dict[int, Demand] = {}
        # A cap on the whole chip is one more server, which every byte passes.
        port = Demand(hbm.banks) if hbm.chip_bandwidth_gb_s else None
        latency_ps = 0.0
        for access in accesses:
            moved_bytes = access.size_bytes * access.moved_share
            if access.bank not in demands:
                demands[access.bank] = Demand(access.bank)
            counted_bytes = min(moved_bytes, access.size_bytes)
            demands[access.bank].add(access, moved_bytes * self.ps_per_byte(access.pattern), counted_bytes)
            if port:
                port.add(access, moved_bytes * ps_per_byte(hbm.chip_bandwidth_gb_s), 0.0)
            if not access.is_write:
                latency_ps = max(latency_ps, self._first_data_ps[access.prefetch_bytes > 0])
        return Transfer([*demands.values(), port] if port else list(demands.values()), latency_ps)


class Stacks:
    def __init__(self, sim: Simulation, chip: int) -> None:
        self._sim = sim
        self._chip = chip
        hbm = sim.hardware.hbm
        self._banks = [Bank() for _ in range(hbm.banks + 1)]
        self._window_ms = 0.0
        self._refreshes: list[Refresh] = []
        self.stalls_ps = [0.0] * len(self._banks)

    def begin(self) -> None:
        """Starts an operator: takes up the present refresh window, and clears the stalls."""
        hbm, window_ms = self._sim.hardware.hbm, self._sim.condition.refresh_window_ms
        if window_ms != self._window_ms:
            self._window_ms = window_ms
            self._refreshes = [Refresh(hbm, window_ms)] * hbm.banks + [Refresh(hbm, float("inf"))]
        self.stalls_ps = [0.0] * len(self._banks)

    def book(self, transfer: Transfer, share: float, granule: float, name: str) -> tuple[float, float, float]:
        """Books a share of a transfer. Returns when its first granule and its last byte are read, and its end.

        The writes are booked with the reads: their order does not change how long a bank is busy.
        """
        sim = self._sim
        now_ps = head_ps = tail_ps = end_ps = sim.env.now
        for demand in transfer.demands:
            bank = self._banks[demand.bank]
            start_ps, stall_ps = bank.book(now_ps, demand.total_ps * share, self._refreshes[demand.bank])
            self.stalls_ps[demand.bank] += stall_ps
            end_ps = max(end_ps, bank.free_ps)
            if demand.read_ps:
                head_ps = max(head_ps, start_ps + demand.read_ps * share * granule)
                tail_ps = max(tail_ps, bank.free_ps)
            if sim.recorder:
                unit = f"bank {demand.bank}" if demand.bank < len(self._banks) - 1 else "HBM port"
                size_bytes = sum(demand.bytes_by_cause.values()) * share
                track = f"chip {self._chip}/{unit}"
                sim.recorder.add(track, name, start_ps, bank.free_ps, bytes=size_bytes, refresh_ns=stall_ps / NS)
        return head_ps + transfer.latency_ps, tail_ps + transfer.latency_ps, end_ps

    def count(self, transfer: Transfer, chips: float, name: str) -> None:
        counters = self._sim.counters
        moved_bytes = 0.0
        for demand in transfer.demands:
            for cause, size_bytes in demand.bytes_by_cause.items():
                if size_bytes:
                    counters["bank", demand.bank, cause] += size_bytes * chips
                    moved_bytes += size_bytes
        counters["bytes", name] += moved_bytes * chips
        counters["refresh_stall_ns"] += sum(self.stalls_ps) / NS * chips
