"""One HBM bank, which serves transfers in turn. Its refreshes are accounted for as a total, and not one by one."""

from v7xsim.config.memory import Hbm
from v7xsim.units import MS, NS


class Refresh:
    """The share of a bank's time that refresh takes, and how much refresh the bank may postpone.

    Only adaptive refresh can be postponed. The bank then catches up while it is idle.
    """

    def __init__(self, hbm: Hbm, window_ms: float) -> None:
        stall_ps = hbm.refresh_stall_ns * NS
        self.share = 0.0 if hbm.refresh == "off" else stall_ps * hbm.refresh_commands / (window_ms * MS)
        self.most_owed_ps = hbm.refresh_postponed * stall_ps if hbm.refresh == "adaptive" else 0.0


class Bank:
    __slots__ = ("caught_up_ps", "free_ps", "owed_ps")

    def __init__(self, free_ps: float = 0.0) -> None:
        self.free_ps = free_ps
        self.owed_ps = 0.0
        self.caught_up_ps = 0.0  # the postponed refresh that the bank did while idle, just before its latest transfer

    def book(self, now_ps: float, work_ps: float, refresh: Refresh) -> tuple[float, float]:
        """Queues a transfer. Returns when it starts, and how long refreshes stall it."""
        start_ps, owed_ps = self.free_ps, self.owed_ps
        share, most_owed_ps = refresh.share, refresh.most_owed_ps
        if now_ps > start_ps:
            idle_ps = (now_ps - start_ps) * (1.0 - share)
            owed_ps = owed_ps - idle_ps if owed_ps > idle_ps else 0.0
            start_ps = now_ps
        self.caught_up_ps = self.owed_ps - owed_ps
        owed_ps += work_ps * share
        stall_ps = 0.0
        if owed_ps > most_owed_ps:
            # More refreshes fall due while the overdue ones run.
            stall_ps = (owed_ps - most_owed_ps) / (1.0 - share)
            owed_ps = most_owed_ps
        self.owed_ps = owed_ps
        self.free_ps = start_ps + work_ps + stall_ps
        return start_ps, stall_ps


def refresh_window_ms(hbm: Hbm, temperature_c: float) -> float:
    """The time within which every row must be refreshed at this temperature."""
    if hbm.refresh == "adaptive" and temperature_c > hbm.refresh_hot_c:
        return hbm.refresh_hot_ms
    if hbm.refresh == "adaptive" and temperature_c < hbm.refresh_cold_c:
        return hbm.refresh_cold_ms
    return hbm.refresh_window_ms
