"""What a step pays outside its operators: host time, a change of batch size, and KV copies."""

from v7xsim.hardware.dispatch.car import health_check_ps
from v7xsim.metrics.cost import Cost, term
from v7xsim.metrics.entries import Entries
from v7xsim.runtime.deployment import Instance
from v7xsim.runtime.kv.cache import KvCache
from v7xsim.units import NS, US, ps_per_byte

# A background copy that is this small beside its step cannot delay it by more, so it is not examined.
_NEGLIGIBLE = 0.005


class Overheads:
    def __init__(self, instance: Instance, kv: KvCache, entries: Entries) -> None:
        program = instance.programs[0]
        hardware = program.scenario.hardware
        self._entries = entries
        self._kv = kv
        self._pools = program.pools
        self._chips = len(instance.replica.chips)
        self._step_ps, self._sequence_ps = hardware.host.step_us * US, hardware.host.sequence_us * US
        self._host = entries.unit(("time", "host", "host"))
        car = hardware.car
        self._reconfigure_ps = (car.reconfigure_ns if car.enabled else car.standard_reconfigure_ns) * NS
        self._reconfigure = entries.add({("time", "launch", "dispatch"): self._reconfigure_ps, "reconfigurations": 1})
        self._reconfigured = term(self._reconfigure, 1)
        checks = car.enabled and car.health_check
        self._check_ps = health_check_ps(hardware) * checks
        resize = entries.add(
            {("time", "kv_resize", "dispatch"): self._check_ps, "health_checks": checks, "kv_resizes": 1}
        )
        self._copy_stall = entries.unit(("time", "kv_resize", "kv_copies"))
        copied = [
            entries.add(
                {
                    **{("bank", bank, "kv_copies"): self._chips / len(banks) for bank in banks},
                    ("bytes", "kv_resize"): self._chips,
                    "kv_copy_bytes": self._chips,
                }
            )
            for banks in program.pools
        ]
        self.copy_entries = [resize, *copied]  # for the cache's `resizes` and `copied`
        self._in_background = hardware.kv.resize_ahead
        self.harmless_copy_share = _NEGLIGIBLE * self._in_background
        self._has_host_time = bool(self._step_ps or self._sequence_ps)
        self._bank_ps_per_byte = ps_per_byte(hardware.hbm.bank_bandwidth_gb_s * hardware.hbm.efficiency)
        self._batch_size = 0

    def host_ps(self, sequences: int) -> float:
        return self._step_ps + self._sequence_ps * sequences

    def add(self, cost: Cost, sequences: int, steps: float = 1.0) -> float:
        """Adds them to the cost of each of `steps` like steps. Returns the time that only the first pays."""
        once_ps, kv = 0.0, self._kv
        if kv.copy_ps > 0.0:
            if kv.copy_ps > self.harmless_copy_share * cost.time_ps:
                once_ps = self._copy_stall_ps(cost)
                cost.count(self._copy_stall, once_ps / steps)
            once_ps += kv.resizes * self._check_ps
        if sequences != self._batch_size:
            self._batch_size = sequences
            once_ps += self._reconfigure_ps
            cost.terms += self._reconfigured if steps == 1.0 else term(self._reconfigure, 1 / steps)
        if self._has_host_time:
            cost.spend(self._host, self._step_ps + self._sequence_ps * sequences)
        return once_ps

    def _copy_stall_ps(self, cost: Cost) -> float:
        """A background copy takes the time that the step leaves its banks; the pointer swap waits for the rest."""
        kv = self._kv
        if not self._in_background:
            return kv.copy_ps
        bank_bytes = self._entries.bank_bytes(cost.whole())
        involved = [bank for banks, size in zip(self._pools, kv.copied, strict=True) if size for bank in banks]
        busy_ps = float(bank_bytes[involved].max()) / self._chips * self._bank_ps_per_byte
        return max(kv.copy_ps - (cost.time_ps - busy_ps), 0.0)
