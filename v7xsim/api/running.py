"""Opens the runner for a study, a check of claims or advice."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from v7xsim.api.progress import notebook_progress
from v7xsim.api.runs import PathLike
from v7xsim.experiments.runner import Runner
from v7xsim.garbage import rarely_collected


@contextmanager
def open_runner(
    jobs: int | None, cluster: str | None, out: PathLike | None, on_progress: Callable[[int, int], None] | None
) -> Iterator[Runner]:
    """Finished runs are saved under `out`, so that the same call can resume."""
    saved_runs = None if out is None else Path(out, "runs")
    with (
        rarely_collected(),
        notebook_progress("runs", on_progress) as report,
        Runner(jobs, cluster, saved_runs, report) as runner,
    ):
        yield runner
