"""The part of a trace that a workload selects, as arrivals."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import chain, repeat, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from v7xsim.config.workload import Workload
from v7xsim.errors import InputError
from v7xsim.units import NS, S
from v7xsim.workload.request import Arrival
from v7xsim.workload.sessions import first_turn

if TYPE_CHECKING:
    from v7xsim.workload.traces import Trace

Rows = slice | NDArray[np.intp]

_BLOCK = 2048
_NS_IN_S = S // NS


@dataclass(frozen=True)
class Replay:
    trace: "Trace"
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def column(self, role: str) -> NDArray[Any]:
        return self.trace.columns[role][self.start : self.stop]

    @property
    def prompt_tokens(self) -> NDArray[np.integer]:
        return self.column("prompt_tokens")

    @property
    def output_tokens(self) -> NDArray[np.integer]:
        return self.column("output_tokens")

    @property
    def has_sessions(self) -> bool:
        return "session" in self.trace.columns

    @property
    def mean_turns(self) -> float:
        return len(self) / len(np.unique(self.column("session"))) if self.has_sessions else 1

    @property
    def rate_per_s(self) -> float | None:
        """One over the mean gap; None if all arrive at once."""
        span_ns = int(self._times_ns[self.stop - 1] - self._times_ns[self.start])
        return (len(self) - 1) * _NS_IN_S / span_ns if span_ns else None

    def speed_for(self, rate_per_s: float) -> float:
        if self.rate_per_s is None:
            raise InputError(
                "workload: the trace's requests all arrive at once, so they have no rate to change. "
                "Remove rate_per_s or load."
            )
        return rate_per_s / self.rate_per_s

    def within(self, span_s: float) -> "Replay":
        end_ns = int(self._times_ns[self.start]) + max(1, round(span_s * _NS_IN_S))
        return replace(self, stop=min(self.stop, _first_from(self._times_ns, end_ns)))

    def times_ps(self, speed: float) -> Iterator[int]:
        # Python's integers, since a long trace passes 64 bits of picoseconds.
        multiplier, divisor = (NS / Fraction(str(speed))).as_integer_ratio()
        first_ns = int(self._times_ns[self.start])
        return ((time_ns - first_ns) * multiplier // divisor for time_ns in self._each(slice(None), "time"))

    def arrivals(self, times_ps: Iterator[int]) -> Iterator[Arrival]:
        """Ends with the rows or with the times, which are one for each session if the trace has none of its own."""
        if self.has_sessions:
            return starmap(first_turn, enumerate(self._sessions(times_ps)))
        return self._requests(slice(None), times_ps)

    def _sessions(self, times_ps: Iterator[int]) -> Iterator[Iterator[Arrival]]:
        by_session = np.argsort(self.column("session"), kind="stable")
        bounds = np.append(np.unique(self.column("session")[by_session], return_index=True)[1], len(self))
        sessions = (by_session[bounds[index] : bounds[index + 1]] for index in np.argsort(by_session[bounds[:-1]]))
        if "time" in self.trace.columns:
            row_times_ps = np.array(list(times_ps), object)
            return (self._requests(rows, row_times_ps[rows]) for rows in sessions)
        return map(self._requests, sessions, map(repeat, times_ps))

    def _requests(self, rows: Rows, times_ps: Iterable[int]) -> Iterator[Arrival]:
        trace, each = self.trace, partial(self._each, rows)
        hashes: Iterator[tuple[int, ...]] = repeat(())
        if len(trace.hashes):
            places = zip(each("hash_start"), each("hash_ids"), strict=True)
            hashes = (tuple(trace.hashes[start : start + count].tolist()) for start, count in places)
        arrivals: Iterator[Arrival] = map(
            Arrival,
            times_ps,
            each("prompt_tokens"),
            each("output_tokens"),
            each("priority"),
            map(trace.tenant_names.__getitem__, each("tenant")),
            hashes,
            repeat(trace.block_tokens if len(trace.hashes) else 0),
        )
        if "prefix_group" in trace.columns:
            arrivals = map(_with_prefix, arrivals, each("prefix_group"), each("prefix_tokens"))
        if "delay" in trace.columns:
            arrivals = map(_with_delay, arrivals, each("delay"))
        return arrivals

    @property
    def _times_ns(self) -> NDArray[np.int64]:
        return self.trace.columns["time"]

    def _each(self, rows: Rows, role: str) -> Iterator[int]:
        if role not in self.trace.columns:
            return repeat(0)
        cells = self.column(role)[rows]
        return chain.from_iterable(cells[at : at + _BLOCK].tolist() for at in range(0, len(cells), _BLOCK))


def _with_delay(arrival: Arrival, delay_ns: int) -> Arrival:
    return arrival._replace(think_ps=delay_ns * NS)


def _with_prefix(arrival: Arrival, group: int, tokens: int) -> Arrival:
    if arrival.block_hashes or not (group and tokens):
        return arrival
    return arrival._replace(block_hashes=(group,), block_ends=(min(tokens, arrival.prompt_tokens),))


def open_replay(workload: Workload) -> Replay:
    """Reads the trace, and applies the time window and then the request limit."""
    from v7xsim.workload.traces import ReadOptions, read_trace

    options = ReadOptions.of(workload)
    trace = read_trace(Path(workload.path or ""), options, workload.sha256)
    start, stop = 0, len(trace)
    if (times_ns := trace.columns.get("time")) is None:
        for key in ("start_s", "end_s", "rate_scale", "time_unit", "date_order"):
            if getattr(workload, key) is not None:
                raise InputError(
                    f"workload.{key} needs times, and {workload.path} has no column of them. "
                    "Remove the key, or name the column in workload.columns.time."
                )
    else:
        start = _first_from(times_ns, round((workload.start_s or 0) * _NS_IN_S))
        if workload.end_s is not None:
            stop = _first_from(times_ns, round(workload.end_s * _NS_IN_S))
        if start >= stop:
            raise InputError(
                f"workload: no request arrives between start_s and end_s. They count from the first request "
                f"of {workload.path}, which spans {times_ns[-1] / _NS_IN_S:g} s."
            )
    return Replay(trace, start, min(stop, start + (workload.requests or len(trace))))


def _first_from(times_ns: NDArray[np.int64], time_ns: int) -> int:
    return len(times_ns) if time_ns > int(times_ns[-1]) else int(np.searchsorted(times_ns, time_ns))
