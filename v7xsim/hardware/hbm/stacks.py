"""All the HBM banks of a chip. They convert an operator's accesses into time, and serve them in parallel."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from v7xsim.config.memory import Hbm
from v7xsim.hardware.hbm.bank import Bank, Refresh
from v7xsim.hardware.hbm.dram import Pattern, first_data_ps, pattern_efficiency
from v7xsim.hardware.simulation import Condition, Simulation
from v7xsim.metrics.counters import Counters
from v7xsim.units import NS, ps_per_byte


class Access:
    """A read or a write of some bytes in one bank."""

    def __init__(
        self,
        bank: int,
        size_bytes: float,
        cause: str,
        pattern: Pattern = "sequential",
        prefetch_bytes: int = 0,
        is_write: bool = False,
        moved_share: float = 1.0,
        is_foreseen: bool = False,
    ) -> None:
        self.bank, self.size_bytes, self.cause = bank, size_bytes, cause
        self.pattern, self.prefetch_bytes, self.is_write = pattern, prefetch_bytes, is_write
        # The bytes that the bank moves per byte accessed; compression lowers it, and write-allocate raises it.
        self.moved_share = moved_share
        self.is_foreseen = is_foreseen  # the address is known before the step starts, so the data can be prefetched


class BankDemand:
    """The time and the bytes that a transfer needs from one bank."""

    __slots__ = ("bank", "bytes_by_cause", "foreseen_ps", "read_ps", "time_by_cause", "total_ps")

    def __init__(self, bank: int) -> None:
        self.bank = bank
        self.read_ps = self.total_ps = self.foreseen_ps = 0.0
        self.time_by_cause: dict[str, float] = {}
        self.bytes_by_cause: dict[str, float] = {}

    def add(self, access: Access, time_ps: float, size_bytes: float) -> None:
        self.total_ps += time_ps
        if not access.is_write:
            self.read_ps += time_ps
            self.foreseen_ps += time_ps * access.is_foreseen
        self.time_by_cause[access.cause] = self.time_by_cause.get(access.cause, 0.0) + time_ps
        self.bytes_by_cause[access.cause] = self.bytes_by_cause.get(access.cause, 0.0) + size_bytes

    def without_foreseen(self, share: float) -> "BankDemand":
        """The demand that remains after that share of its weights has been prefetched."""
        if not (loaded_ps := self.foreseen_ps * share):
            return self
        left = BankDemand(self.bank)
        left.read_ps, left.total_ps = self.read_ps - loaded_ps, self.total_ps - loaded_ps
        left.foreseen_ps, left.bytes_by_cause = self.foreseen_ps, self.bytes_by_cause
        left.time_by_cause = self.time_by_cause | {"weight_reads": self.time_by_cause["weight_reads"] - loaded_ps}
        return left


class HbmTransfer(NamedTuple):
    """All the memory accesses of one operator on one chip, summed by bank."""

    demands: list[BankDemand]
    latency_ps: float
    size_bytes: float = 0.0
    written_bytes: float = 0.0
    foreseen_bytes: float = 0.0


class Prices:
    """Converts accesses into the time that each bank needs. It caches the time per byte of each access pattern."""

    def __init__(self, hbm: Hbm) -> None:
        self._hbm = hbm
        self._ps_per_byte: dict[Pattern, float] = {}
        self._port_ps_per_byte = ps_per_byte(hbm.chip_bandwidth_gb_s) if hbm.chip_bandwidth_gb_s else 0.0
        self._first_data_ps = (first_data_ps(hbm, prefetched=False), first_data_ps(hbm, prefetched=True))

    def pattern_ps_per_byte(self, pattern: Pattern) -> float:
        if pattern not in self._ps_per_byte:
            hbm = self._hbm
            rate_gb_s = hbm.bank_bandwidth_gb_s * hbm.efficiency * pattern_efficiency(hbm, pattern)
            self._ps_per_byte[pattern] = ps_per_byte(rate_gb_s)
        return self._ps_per_byte[pattern]

    def transfer(self, accesses: Iterable[Access]) -> HbmTransfer:
        hbm = self._hbm
        demands: dict[int, BankDemand] = {}
        # A limit on the whole chip's bandwidth is modelled as one more bank, through which every byte passes.
        port = BankDemand(hbm.banks) if hbm.chip_bandwidth_gb_s else None
        latency_ps = size_bytes = written_bytes = foreseen_bytes = 0.0
        for access in accesses:
            moved_bytes = access.size_bytes * access.moved_share
            demand = demands.get(access.bank)
            if demand is None:
                demand = demands[access.bank] = BankDemand(access.bank)
            counted_bytes = min(moved_bytes, access.size_bytes)
            demand.add(access, moved_bytes * self.pattern_ps_per_byte(access.pattern), counted_bytes)
            size_bytes += counted_bytes
            written_bytes += counted_bytes * access.is_write
            foreseen_bytes += counted_bytes * access.is_foreseen
            if port:
                port.add(access, moved_bytes * self._port_ps_per_byte, 0.0)
            if not access.is_write:
                latency_ps = max(latency_ps, self._first_data_ps[access.prefetch_bytes > 0])
        servers = [*demands.values(), port] if port else list(demands.values())
        return HbmTransfer(servers, latency_ps, size_bytes, written_bytes, foreseen_bytes)


class Stacks:
    """The state of one chip's banks during a simulation. To book a transfer is to reserve the banks' time for it."""

    def __init__(self, sim: Simulation, chip: int) -> None:
        self._sim = sim
        self._chip = chip
        hbm, start_ps = sim.hardware.hbm, float(sim.env.now)
        self._banks = [Bank(start_ps) for _ in range(hbm.banks + 1)]
        self._condition: Condition | None = None
        self._refreshes: list[Refresh] = []
        self.rates: Sequence[float] = ()  # the share that each bank has of its usual rate
        self.stalls_ps = [0.0] * len(self._banks)
        self._caught_up_ps = 0.0

    def begin(self) -> None:
        """Starts an operator: applies the hardware's current condition, and resets the counts of refresh stalls."""
        hbm, condition = self._sim.hardware.hbm, self._sim.condition
        if condition is not self._condition:
            self._condition = condition
            odd = next((chip for chip in condition.odd_chips if chip.number == self._chip), None)
            window_ms = (odd or condition).refresh_window_ms
            self._refreshes = [Refresh(hbm, window_ms)] * hbm.banks + [Refresh(hbm, float("inf"))]
            self.rates = odd.bank_rates if odd else [1.0] * len(self._banks)
        self.stalls_ps, self._caught_up_ps = [0.0] * len(self._banks), 0.0

    def load_ahead(self, transfer: HbmTransfer, since_ps: float, room_bytes: float, name: str) -> float:
        """Books a prefetch in the banks' idle time since `since_ps`. Returns the share of the weights that it loads."""
        now_ps, share = float(self._sim.env.now), min(room_bytes / transfer.foreseen_bytes, 1.0)
        demands = [demand for demand in transfer.demands if demand.foreseen_ps]
        for demand in demands:
            idle_ps = max(now_ps - max(self._banks[demand.bank].free_ps, since_ps), 0.0)
            useful_ps = idle_ps * (1 - self._refreshes[demand.bank].share) * self.rates[demand.bank]
            share = min(share, useful_ps / demand.foreseen_ps)
        for demand in demands if share else ():
            bank, work_ps = self._banks[demand.bank], demand.foreseen_ps * share / self.rates[demand.bank]
            start_ps, _ = bank.book(since_ps, work_ps, self._refreshes[demand.bank])
            if recorder := self._sim.recorder:
                recorder.add(self._track(demand.bank), f"{name} (prefetch)", start_ps, bank.free_ps)
        return share

    def book(self, transfer: HbmTransfer, share: float, granule: float, name: str) -> tuple[float, float, float]:
        """Books a share of a transfer.

        Returns three times: when its first granule has been read, when its last byte has been read, and when the banks
        are free again. Writes are booked together with reads, because their order does not change how long a bank is
        busy.
        """
        sim = self._sim
        now_ps = head_ps = tail_ps = end_ps = float(sim.env.now)
        for demand in transfer.demands:
            bank, rate = self._banks[demand.bank], self.rates[demand.bank]
            slow_share = share / rate
            idle_since_ps = bank.free_ps
            start_ps, stall_ps = bank.book(now_ps, demand.total_ps * slow_share, self._refreshes[demand.bank])
            self._caught_up_ps += bank.caught_up_ps
            self.stalls_ps[demand.bank] += stall_ps
            if bank.free_ps > end_ps:
                end_ps = bank.free_ps
            if demand.read_ps:
                if (first_ps := start_ps + demand.read_ps * slow_share * granule) > head_ps:
                    head_ps = first_ps
                if bank.free_ps > tail_ps:
                    tail_ps = bank.free_ps
            if sim.recorder:
                track, size_bytes = self._track(demand.bank), sum(demand.bytes_by_cause.values()) * share
                sim.recorder.add(track, name, start_ps, bank.free_ps, bytes=size_bytes, refresh_ns=stall_ps / NS)
                refresh_track = f"chip {self._chip}/refresh {demand.bank}"
                if bank.caught_up_ps >= 1:
                    sim.recorder.add(refresh_track, "hidden", idle_since_ps, idle_since_ps + bank.caught_up_ps)
                if stall_ps >= 1:
                    sim.recorder.add(refresh_track, "forced", bank.free_ps - stall_ps, bank.free_ps)
        return head_ps + transfer.latency_ps, tail_ps + transfer.latency_ps, end_ps

    def note_collective(self, transfer: HbmTransfer, start_ps: float, share: float, name: str) -> None:
        """Records that a collective has used the banks since `start_ps`, which leaves less idle time for a prefetch."""
        sim = self._sim
        for demand in transfer.demands:
            if sim.hardware.kernel.prefetch_mib:
                bank = self._banks[demand.bank]
                bank.free_ps = min(max(bank.free_ps, start_ps) + demand.total_ps * share, float(sim.env.now))
            if sim.recorder:
                track, size_bytes = f"{self._track(demand.bank)} for links", sum(demand.bytes_by_cause.values())
                sim.recorder.add(track, name, start_ps, sim.env.now, bytes=size_bytes, refresh_ns=0.0)

    def count_refresh(self, chips: float) -> None:
        self._sim.counters["refresh_stall_ns"] += sum(self.stalls_ps) / NS * chips
        self._sim.counters["refresh_hidden_ns"] += self._caught_up_ps / NS * chips

    def _track(self, bank: int) -> str:
        return f"chip {self._chip}/" + (f"bank {bank}" if bank < len(self._banks) - 1 else "HBM port")


def count_transfer(counters: Counters, transfer: HbmTransfer, chips: float, name: str) -> None:
    for demand in transfer.demands:
        for cause, size_bytes in demand.bytes_by_cause.items():
            if size_bytes:
                counters["bank", demand.bank, cause] += size_bytes * chips
    counters["bytes", name] += transfer.size_bytes * chips
