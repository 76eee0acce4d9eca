"""Turns the interval of an estimate into an error bar."""

from v7xsim.experiments.estimates import Estimate


def error_bar(estimate: Estimate) -> list[list[float]]:
    """The lengths of the bar below and above the mean, in the form that Matplotlib takes for one point."""
    return [[0.0 if end is None else abs(end - (estimate.mean or 0))] for end in (estimate.low, estimate.high)]
