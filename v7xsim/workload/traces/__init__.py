"""Reads request traces, in the formats that are published and as people save them."""

from v7xsim.workload.traces.delimited import read_table
from v7xsim.workload.traces.numbers import parse_number
from v7xsim.workload.traces.reader import read_trace
from v7xsim.workload.traces.trace import ReadOptions, Trace, describe_trace

__all__ = ["ReadOptions", "Trace", "describe_trace", "parse_number", "read_table", "read_trace"]
