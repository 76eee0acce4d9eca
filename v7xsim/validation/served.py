"""Requests that a real engine served, with the times that they took."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from v7xsim.config.workload import MAX_TOKENS
from v7xsim.errors import InputError
from v7xsim.metrics.distribution import Floats
from v7xsim.validation.cells import Row, at_line, read_rows

MAX_REQUESTS = 100_000
_UNITS_MS = {"s": 1e3, "ms": 1.0, "us": 1e-3}
# A request's times: moments on the clock of its arrival, or spans from it.
_STEMS = {
    "arrival": ("arrival", "arrival_time", "start_time", "timestamp"),
    "first_token": ("first_token", "first_token_time"),
    "finish": ("finish", "finish_time", "end_time"),
    "ttft": ("ttft",),
    "e2e": ("e2e", "e2el", "e2e_latency", "latency"),
    "tpot": ("tpot",),
}
_TIME_COLUMNS = {
    f"{stem}_{unit}": (role, scale)
    for role, stems in _STEMS.items()
    for stem in stems
    for unit, scale in _UNITS_MS.items()
}
KNOWN_COLUMNS = {*_TIME_COLUMNS, "prompt_tokens", "output_tokens", "run", "status", "held_back"}


@dataclass(frozen=True)
class Served:
    """One run, in the order of arrival."""

    prompt_tokens: Floats
    output_tokens: Floats
    ttft_ms: Floats
    e2e_ms: Floats
    arrival_ms: Floats | None  # from the first; None if the file does not say
    first_held_back: int | None = None  # if the file marks any
    gaps_ms: Floats = field(default_factory=lambda: np.zeros(0))  # between tokens, if the file has them

    def samples(self, requests: slice = slice(None)) -> dict[str, Floats]:
        """By the name of the latency. Gaps belong to the whole run."""
        ttft, e2e, gaps = self.ttft_ms[requests], self.e2e_ms[requests], self.output_tokens[requests] - 1
        every = {"ttft_ms": ttft, "tpot_ms": (e2e - ttft)[gaps > 0] / gaps[gaps > 0], "e2e_ms": e2e}
        every["itl_ms"] = self.gaps_ms if requests == slice(None) else self.gaps_ms[:0]
        return {name: values for name, values in every.items() if len(values)}


def figure_of(samples: Floats, name: str) -> float:
    """`mean`, or a percentile such as `p99`."""
    return float(samples.mean() if name == "mean" else np.percentile(samples, float(name.removeprefix("p"))))


def in_order(table: Floats, has_arrivals: bool = True, gaps_ms: Floats | None = None) -> Served:
    """From rows of arrival, prompt, output, TTFT, end-to-end time, and 1 if it is held back."""
    arrival, prompt, output, ttft, e2e, held_back = table[np.argsort(table[:, 0], kind="stable")].T
    arrival_ms = arrival - arrival[0] if has_arrivals else None
    first_held_back = int(held_back.argmax()) if held_back.any() else None
    return Served(prompt, output, ttft, e2e, arrival_ms, first_held_back, np.zeros(0) if gaps_ms is None else gaps_ms)


def check_request(prompt_tokens: float, output_tokens: float, ttft_ms: float, e2e_ms: float) -> None:
    if not all(1 <= tokens <= MAX_TOKENS and tokens % 1 == 0 for tokens in (prompt_tokens, output_tokens)):
        raise InputError(f"a request's prompt and output must be whole numbers of tokens, from 1 to {MAX_TOKENS:,}.")
    if not 0 < ttft_ms <= e2e_ms * (1 + 1e-9) < 1e12:
        raise InputError("a request's first token must come after its arrival, and no later than its end.")


def request_rows(path: Path) -> Iterator[Row]:
    """Of a CSV file with one row a request; none if it is another kind of file."""
    return read_rows(path, lambda name: _TIME_COLUMNS.get(name, ("",))[0] in ("first_token", "ttft"))


def read_runs(path: Path) -> dict[str, tuple[Row, Served]]:
    """For each name in the column `run`, its first row and its completed requests."""
    firsts: dict[str, Row] = {}
    tables: dict[str, list[tuple[float, ...]]] = {}
    for count, row in enumerate(request_rows(path)):
        if count == MAX_REQUESTS:
            raise InputError(f"{path} has over {MAX_REQUESTS:,} requests. Keep a stretch of them.")
        with at_line(path, row.line):
            if request := _request(row):
                firsts.setdefault(run := row.cells.get("run", ""), row)
                tables.setdefault(run, []).append(request)
    return {run: (firsts[run], in_order(np.array(table))) for run, table in tables.items()}


def _request(row: Row) -> tuple[float, ...] | None:
    if row.cells.get("status", "completed").lower() not in ("completed", "ok", "success", "200"):
        return None
    times_ms = {role: row.number(name) * scale for name, (role, scale) in _TIME_COLUMNS.items() if name in row.cells}
    needs = [("arrival",), ("first_token", "ttft"), ("finish", "e2e", "tpot")]
    missing = [name for name in ("prompt_tokens", "output_tokens") if name not in row.cells]
    missing += [" or ".join(f"{role}_s" for role in roles) for roles in needs if times_ms.keys().isdisjoint(roles)]
    if missing:
        raise InputError(f"a request needs {', and '.join(missing)}. A time's column may also end in _ms or _us.")
    prompt, output = (row.number(name, is_whole=True) for name in ("prompt_tokens", "output_tokens"))
    if not output:
        return None  # it failed
    arrival_ms = times_ms["arrival"]
    ttft_ms = times_ms["ttft"] if "ttft" in times_ms else times_ms["first_token"] - arrival_ms
    if "finish" in times_ms:
        e2e_ms = times_ms["finish"] - arrival_ms
    else:
        e2e_ms = times_ms["e2e"] if "e2e" in times_ms else ttft_ms + times_ms["tpot"] * (output - 1)
    check_request(prompt, output, ttft_ms, e2e_ms)
    return arrival_ms, prompt, output, ttft_ms, e2e_ms, row.cells.get("held_back", "").lower() == "yes"
