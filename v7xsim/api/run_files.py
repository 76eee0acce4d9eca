"""Saves the files of a run. `requests.csv` and `steps.csv` are written while the run goes on."""

import csv
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from v7xsim.api.reporting import write_report
from v7xsim.config.loading import scenario_toml
from v7xsim.explain.history.journal import journal_in
from v7xsim.garbage import rarely_collected
from v7xsim.metrics.counters import CAUSES
from v7xsim.metrics.record import RunRecord
from v7xsim.output_files import Outputs, csv_cell
from v7xsim.report.document import Document
from v7xsim.report.summary import run_summary
from v7xsim.serving.results.observer import StepRow
from v7xsim.serving.results.outcomes import RequestRow
from v7xsim.serving.results.step_table import StepTable
from v7xsim.serving.runs.run import Hooks
from v7xsim.units import GB, MS, S

_RUN_FILES = ("result.json", "scenario.toml", "report.html", "requests.csv", "steps.csv")
_OWNER = "result"


@rarely_collected()
def save_run(outputs: Outputs, folder: Path, run: Callable[[Hooks], RunRecord], hooks: Hooks) -> RunRecord:
    """Calls `run` with hooks that record its requests and steps, and saves all its files."""
    outputs.expect_folder(folder, _RUN_FILES, _OWNER)
    with outputs.saving(folder, _OWNER) as draft, _writing_rows(draft, hooks) as hooks, journal_in(draft) as journal:
        record = run(journal.watching(hooks))
        gc.collect()  # The parts of the run refer to each other. Free them before Matplotlib needs memory.
        from v7xsim.explain.pages.run import run_page

        _write_record(draft, record, run_page(record, journal))
    return record


def save_summary(outputs: Outputs, folder: Path, record: RunRecord) -> None:
    """Saves the files that need only the record, and not the run's requests and steps."""
    with outputs.saving(folder, _OWNER) as draft:
        _write_record(draft, record, run_summary(record, says_how_to_save=False))


def _write_record(draft: Path, record: RunRecord, report: Document) -> None:
    (draft / "scenario.toml").write_text(scenario_toml(record.scenario), encoding="utf-8")
    write_report(draft, "result.json", record, report, "report.html")


@contextmanager
def _writing_rows(folder: Path, hooks: Hooks) -> Iterator[Hooks]:
    """Yields hooks that write the rows of the two CSV files, and also call the given hooks."""
    with (
        (folder / "requests.csv").open("w", encoding="utf-8", newline="") as requests_file,
        (folder / "steps.csv").open("w", encoding="utf-8", newline="") as steps_file,
    ):
        requests, steps = csv.writer(requests_file), csv.writer(steps_file)
        requests.writerow(RequestRow._fields)
        steps.writerow([*StepRow._fields[:-1], *(f"{cause}_ms" for cause in CAUSES)])

        def write_request(row: RequestRow) -> None:
            requests.writerow(row._replace(tenant=str(csv_cell(row.tenant))) if row.tenant else row)

        def write_steps(table: StepTable) -> None:
            steps_file.write(_lines(table))

        yield hooks.also_on_request(write_request).also_on_step_table(write_steps)


def _lines(steps: StepTable) -> str:
    """Formats rows of `steps.csv`. A run has many steps, so the time of each cause is rounded to six digits."""
    figures = [steps.number, steps.group, steps.start_ps / S, steps.time_ps / MS, steps.decodes, steps.prefills]
    figures += [steps.prefill_tokens, steps.kv_bytes / GB]
    causes_ms = steps.causes_ps.T / MS + 0.0  # Adding zero turns -0.0 into 0.0.
    occurs = [bool(column.any()) for column in causes_ms]
    line = ",".join(["%r"] * len(figures) + ["%.6g" if each else "0" for each in occurs]) + csv.excel.lineterminator
    columns = [column.tolist() for column in (*figures, *causes_ms[occurs])]
    return "".join([line % row for row in zip(*columns, strict=True)])
