"""Finds the resource that limits a run: one that its steps use, or a link or a drive that carries KV beside them."""

from collections.abc import Iterator
from typing import NamedTuple

from v7xsim.config.hardware import Hardware
from v7xsim.hardware.fabric.graph.network import Network
from v7xsim.hardware.simulation import Endpoint
from v7xsim.metrics.counters import Counters, family, sum_by, total
from v7xsim.metrics.record import Bottleneck
from v7xsim.serving.results.breakdown import BANK_CONTENTS
from v7xsim.units import GB, MS, S

_CONTENTS = BANK_CONTENTS | {"kv_copies": "KV copies"}
_RESOURCE_OF_CAUSE = {
    "host": "the host",
    "routing": "expert routing",
    "collectives": "collectives",
    "kv_copies": "KV copies",
    "ecc": "error correction",
}
_UNEVEN_BANK = 1.2  # times the mean bank's bytes
_SATURATED = 0.85  # of a run, whose start and end leave even a saturated link idle for a while


class StepTotals(NamedTuple):
    """What the measured steps of a run counted."""

    counters: Counters
    one_chip: Counters  # the same, for one chip of each group
    steps: int
    groups: int  # of chips, which take steps side by side
    peak_flops_per_s: float  # of one chip
    hardware: Hardware
    side: str = ""  # in a mixed deployment, the side whose steps these are


class _Limit(NamedTuple):
    least_s: float  # that the resource needs for the mean step
    resource: str
    need: str


def find_bottleneck(
    network: Network,
    totals: StepTotals,
    transfers_ps: dict[tuple[Endpoint, ...], float],
    measured_s: float,
    backs_up: bool,
) -> Bottleneck | None:
    """The resource that needs the largest share of the mean step, unless KV transfers keep another one busier.

    `transfers_ps` is the time for which those transfers used each link and drive. `backs_up` says that the run is
    overloaded, and that most of its backlog waits for a transfer.
    """
    time_ps = total(totals.counters, "time") - totals.counters.get(("time", "pipeline_wait", "queueing"), 0.0)
    if time_ps <= 0 or totals.steps <= 0:
        return None
    step_ms = time_ps / totals.steps / MS
    limit = max([*_memory_limits(totals.hardware, totals), *_other_limits(network, totals)])
    if transfers_ps:
        busiest = max(transfers_ps, key=transfers_ps.__getitem__)
        busy_s = transfers_ps[busiest] / S
        share = min(busy_s / measured_s, 1.0)
        if backs_up or share > min(limit.least_s * totals.steps / totals.groups / measured_s, _SATURATED):
            resource = _name(*busiest)
            return Bottleneck(
                resource=resource,
                utilization=share,
                bound_ms=busy_s * 1e3 / totals.steps,
                step_ms=step_ms,
                sentence=f"The bottleneck is {resource}: KV transfers keep it busy for {share:.0%} of the run.",
            )
    where = f" on the {totals.side} side" if totals.side else ""
    both = "" if totals.side else ", over prefill and decode,"
    return Bottleneck(
        resource=limit.resource,
        utilization=min(limit.least_s * 1e3 / step_ms, 1.0),
        bound_ms=limit.least_s * 1e3,
        step_ms=step_ms,
        sentence=f"The bottleneck is {limit.resource}{where}. The mean step{both} takes {step_ms:.4g} ms, and at "
        f"least {limit.least_s * 1e3:.4g} ms of that are needed {limit.need}.",
    )


def _memory_limits(hardware: Hardware, totals: StepTotals) -> Iterator[_Limit]:
    hbm, banks = hardware.hbm, sum_by(totals.one_chip, "bank")
    bank = max(banks, key=banks.__getitem__)
    if banks[bank] > _UNEVEN_BANK * sum(banks.values()) / hbm.banks:
        contents = {cause: size for (number, cause), size in family(totals.one_chip, "bank").items() if number == bank}
        what = _CONTENTS[max(contents, key=contents.__getitem__)]
        size_gb, rate_gb_s = banks[bank] / totals.steps / GB, hbm.bank_bandwidth_gb_s
        need = f"to move {size_gb:.3g} GB, mostly {what}, through that bank of each chip at {rate_gb_s:,.0f} GB/s"
        yield _Limit(size_gb / rate_gb_s, f"bank {bank}", need)
    size_gb = sum(banks.values()) / totals.steps / GB
    yield _Limit(size_gb / hbm.peak_gb_s, "HBM", f"to move {size_gb:.3g} GB on each chip at {hbm.peak_gb_s:,.0f} GB/s")


def _other_limits(network: Network, totals: StepTotals) -> Iterator[_Limit]:
    hardware, steps, peak = totals.hardware, totals.steps, totals.peak_flops_per_s
    flops = total(totals.one_chip, "flops") / steps
    active_s = totals.one_chip["CAR_COUNTER_TENSORCORE_ACTIVE_CYCLES"] / steps / (hardware.tensorcore.clock_ghz * 1e9)
    if flops / peak > active_s / 2:
        yield _Limit(
            flops / peak,
            "the arrays' peak",
            f"to compute {flops / 1e12:.3g} TFLOP on each chip at {peak / 1e12:,.0f} TFLOP/s",
        )
    else:
        yield _Limit(active_s, "loading the arrays", "to load tiles of weights that few tokens use")
    for (a, b), size_bytes in family(totals.counters, "link").items():
        link, size_gb = network.links.get((a, b)), size_bytes / steps / GB
        if rate_gb_s := link.bandwidth_gb_s if link else network.graph.limits_gb_s.get(a):
            yield _Limit(size_gb / rate_gb_s, _name(a, b), f"to carry {size_gb:.3g} GB at {rate_gb_s:,.0f} GB/s")
    dispatch = "launching kernels through the CAR" if hardware.car.enabled else "launching kernels"
    for cause, spent_ps in sum_by(totals.counters, "time", 1).items():
        if resource := dispatch if cause == "dispatch" else _RESOURCE_OF_CAUSE.get(cause):
            yield _Limit(spent_ps / steps / S, resource, "for waits that no other work hides")


def _name(source: Endpoint, target: Endpoint) -> str:
    if target in ("drive read", "drive write"):
        return f"the drive of chip {source}"
    return f"forwarding in the {source}" if source == target else f"the link {source} → {target}"
