"""Reads request traces, in the formats that are published and as people save them."""

from v7xsim.workload.traces.reader import describe_trace, read_trace
from v7xsim.workload.traces.trace import ReadOptions, Trace

__all__ = ["ReadOptions", "Trace", "describe_trace", "read_trace"]
