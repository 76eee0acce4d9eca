"""The wording that the reports of what-if studies share."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from v7xsim.counts import counted, listed
from v7xsim.experiments.estimates import Estimate
from v7xsim.experiments.metrics import is_latency
from v7xsim.metrics.record import RunRecord
from v7xsim.report.document import Text
from v7xsim.report.numbers import dollars, number, percent
from v7xsim.report.setup import how_far_to_trust, setup_text

Row = dict[str, Any]

_LATENCIES = {"itl_ms": "ITL", "ttft_ms": "TTFT", "tpot_ms": "TPOT", "e2e_ms": "end-to-end", "queue_ms": "queueing"}
_LATENCIES |= {"session_ms": "session", "session_wait_ms": "session wait"}
_NAMES = {
    "mfu": "MFU",
    "capacity_per_s": "capacity",
    "hbm_utilization": "HBM use",
    "tokens_per_s_per_chip": "tokens/s per chip",
    "tokens_per_s_per_user": "tokens/s per user",
    "throughput.output_tokens_per_s": "tokens/s",
    "throughput.requests_per_s": "requests/s",
    "fabric.bisection_bandwidth_gb_s": "bisection GB/s",
    "fabric.ports": "ports",
    "chips_used": "chips",
    "cost.usd_per_hour": "cost per hour",
    "cost.usd_per_million_tokens": "cost per million tokens",
    "cost.watts": "watts",
    "cost.joules_per_million_tokens": "joules per million tokens",
    "communication_share": "time on links",
}
_UNITS = {"capacity_per_s": "requests/s"}
_LONGEST_VALUE = 60


def is_share(metric: str) -> bool:
    return metric.startswith("mfu") or "utilization" in metric or metric.endswith(("_share", "availability"))


def metric_name(metric: str, with_unit: bool = False) -> str:
    family, _, figure = metric.partition(".")
    if family not in _LATENCIES or figure == "count":
        name = _NAMES.get(metric, metric)
        unit = "$" if ".usd_" in metric else _UNITS.get(metric)
        return f"{name} ({unit})" if with_unit and unit else name
    name = f"{_LATENCIES[family]} {figure.upper() if figure[0] == 'p' else figure}"
    return f"{name} (ms)" if with_unit else name


def amount(metric: str, value: float | None, with_unit: bool = False) -> str:
    if is_share(metric):
        return percent(value)
    if ".usd_" in metric:
        return dollars(value)
    unit = "ms" if is_latency(metric) else _UNITS.get(metric, "")
    return number(value, unit if with_unit else "")


def signed(share: float | None) -> str:
    """A relative change, such as +4.2%."""
    if share is None or not round(share, 4):
        return "–" if share is None else "0%"
    return f"{share:+,.{0 if abs(share) >= 10 else 1 if abs(share) >= 0.01 else 2}%}"


def with_margin(metric: str, estimate: Estimate) -> str:
    """A mean with its 95% interval, as "12.3 ± 0.4". An interval that was cut off at 0 is written out."""
    if estimate.mean is None or estimate.high is None or estimate.is_exact:
        return amount(metric, estimate.mean)
    last_digit = 10.0 ** (math.floor(math.log10(abs(estimate.mean))) - 3) if estimate.mean else 0
    margin = float(f"{max(estimate.high - estimate.mean, last_digit):.2g}")
    if margin > estimate.mean >= 0:
        return f"{amount(metric, estimate.mean)} ({amount(metric, estimate.low)} to {amount(metric, estimate.high)})"
    return f"{amount(metric, estimate.mean)} ± {amount(metric, margin)}"


def what_seeds_vary(run: RunRecord) -> str:
    """A sentence on what the intervals of a study cover."""
    is_trace = run.scenario.workload.kind == "trace"
    trace = " The first seed replays the trace exactly, and each other seed a random replicate of it."
    return f"Intervals cover chance, and not the model's assumptions.{trace if is_trace else ''}"


def value_text(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, list) and value and all(isinstance(each, dict) and "a" in each for each in value):
        return counted(len(value), "link")
    text = value if isinstance(value, str) else f"{value:.10g}" if isinstance(value, float) else json.dumps(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE // 2]}…{text[-_LONGEST_VALUE // 2 :]}"


def short_keys(keys: Iterable[str]) -> dict[str, str]:
    """A short name for each key: its last part, or as many parts as are needed to tell it from the others."""
    all_keys = list(keys)

    def shortest(key: str) -> str:
        parts = key.split(".")
        least = 2 if parts[-1] in ("kind", "preset", "policy", "enabled", "path") or parts[-1].isdecimal() else 1
        tails = (".".join(parts[-count:]) for count in range(least, len(parts)))
        return next((tail for tail in tails if sum(f".{other}".endswith(f".{tail}") for other in all_keys) == 1), key)

    return {key: shortest(key) for key in all_keys}


def setting_text(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {value_text(values[key])}" for key, name in short_keys(values).items())


def setup_of(run: RunRecord) -> Text:
    return Text(setup_text(run), "quiet")


def setups_of(runs: Mapping[str, RunRecord]) -> list[Text]:
    """Describes the first of the named runs. For the others it says only how their accuracy differs."""
    names_by_trust: dict[str, list[str]] = {}
    for name, run in runs.items():
        names_by_trust.setdefault(how_far_to_trust(run), []).append(name)
    texts = [f"{name}: {setup_text(run)}" for name, run in list(runs.items())[:1]]
    texts += [f"{listed(names)}: {trust}" for trust, names in list(names_by_trust.items())[1:]]
    return [Text(text, "quiet") for text in texts]


def estimate_columns(name: str, estimate: Estimate | None, seeds: int) -> Row:
    estimate = estimate or Estimate(mean=None)
    interval = {f"{name}.low": estimate.low, f"{name}.high": estimate.high}
    return {name: estimate.mean} | (interval if seeds > 1 else {})
