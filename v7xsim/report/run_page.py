"""The HTML report of a run."""

from v7xsim.metrics.record import RunRecord
from v7xsim.report.document import Document
from v7xsim.report.summary import run_summary


def run_page(run: RunRecord) -> Document:
    return run_summary(run)
