"""Counters, distributions and the record of a run."""
