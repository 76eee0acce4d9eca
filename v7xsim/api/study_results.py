"""The results of the studies. Each adds a table, plots, saving and a notebook display to a study's record."""

import json
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

from v7xsim.api.reporting import Reported, expect_answer, report_path, write_report
from v7xsim.api.runs import PathLike, Result
from v7xsim.config.loading import scenario_toml
from v7xsim.errors import InputError, suggest
from v7xsim.experiments.rate_search import RATE
from v7xsim.metrics.record import Record, RunRecord
from v7xsim.output_files import Outputs, write_csv
from v7xsim.report.document import Document, Plot, Text
from v7xsim.report.paper_tables import latex_table, markdown_table
from v7xsim.studies import attempts_page as attempts
from v7xsim.studies.capacity.page import capacity_document
from v7xsim.studies.capacity.study import CapacityRecord
from v7xsim.studies.compare import page as compare
from v7xsim.studies.compare.record import ComparisonRecord
from v7xsim.studies.compare.table import ranked_table
from v7xsim.studies.search import page as search
from v7xsim.studies.search.record import SearchRecord
from v7xsim.studies.search.topologies import graph_stem
from v7xsim.studies.sensitivity import page as sensitivity
from v7xsim.studies.sensitivity.study import SensitivityRecord
from v7xsim.studies.solve.page import solution_document
from v7xsim.studies.solve.study import SolutionRecord
from v7xsim.studies.sweep import page as sweep
from v7xsim.studies.sweep.study import SweepRecord
from v7xsim.studies.wording import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from v7xsim.report.given_axes import AxesLike

PLOT_FORMATS = ("png", "svg", "pdf")


class Study(Reported):
    """The base class of every study's result.

    It has `rows()`, `plot(name=None, ax=None)` and `save(folder, plot_format="png", force=False)`.
    """

    command: ClassVar[str]
    # The plots and scenarios that the study is likely to save. They are checked before it runs.
    plot_stems: ClassVar[tuple[str, ...]]
    scenario_stems: ClassVar[tuple[str, ...]] = ()
    table_names: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def of(cls, record: Record) -> Self:
        return cast(Self, cls.model_construct(**{name: _with_results(value) for name, value in record}))

    @abstractmethod
    def rows(self) -> list[Row]:
        """Returns the rows of the study's CSV file as dicts, ready for `pandas.DataFrame`."""

    @abstractmethod
    def _plots(self) -> list[Plot]: ...

    def plot(self, name: str | None = None, *, ax: "AxesLike | None" = None) -> "Figure":
        """Draws the main plot, or the one whose file has this name. `ax` is where to draw it."""
        from v7xsim.report.canvas import draw_on

        plots = {plot.name: plot for plot in self._plots()}
        if name is not None and name not in plots:
            raise InputError(f"This study has no plot {name!r}. {suggest(name, plots)}")
        return draw_on(ax, plots[name or next(iter(plots))].draw)

    def save(self, folder: PathLike, plot_format: str = "png", *, force: bool = False) -> None:
        """Writes the JSON, the CSV table, the plots and `report.html`."""
        check_plot_format(plot_format)
        outputs = Outputs(self, force=force)
        names = self._file_names([plot.name for plot in self._plots()], self._saved_runs(), plot_format)
        expect_answer(outputs, folder, self.command, names)
        self._write(outputs, folder, plot_format)

    @classmethod
    def _file_names(cls, plots: Iterable[str], scenarios: Iterable[str], plot_format: str) -> list[str]:
        pictures = [f"{stem}.{plot_format}" for stem in plots]
        return [f"{cls.command}.csv", *cls.table_names, *pictures, *(f"{stem}.toml" for stem in scenarios)]

    def _write(self, outputs: Outputs, folder: PathLike, plot_format: str) -> None:
        rows, (first, *rest), document = self.rows(), self._plots(), self._with_warnings()
        lead = len(_answers(document))
        blocks = [*document.blocks[:lead], first, *document.blocks[lead:], *rest]
        with outputs.saving(Path(folder), self.command) as draft:
            page_name = report_path(folder, self.command).name
            write_report(draft, f"{self.command}.json", self, Document(document.title, blocks), page_name)
            write_csv(draft / f"{self.command}.csv", [rows[0], *(map(_cell, row.values()) for row in rows)])
            for plot in (first, *rest):
                (draft / f"{plot.name}.{plot_format}").write_bytes(plot.picture(plot_format, dpi=150))
            for name, text in self._tables().items():
                (draft / name).write_text(text, encoding="utf-8")
            for stem, run in self._saved_runs().items():
                (draft / f"{stem}.toml").write_text(scenario_toml(run.scenario), encoding="utf-8")

    def _tables(self) -> dict[str, str]:
        """The text of each file in `table_names`."""
        return {}

    def _saved_runs(self) -> dict[str, RunRecord]:
        """The runs whose scenarios are saved, by the name of the file without its suffix."""
        return {self.command: run} if (run := getattr(self, "result", None)) else {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {' '.join(_answers(self._document()))}>"

    def _repr_html_(self) -> str:
        from v7xsim.report.html import fragment, image

        return fragment(self._with_warnings()) + image(self._plots()[0])

    def _with_warnings(self) -> Document:
        document = self._document()
        cautions = [Text(warning, "warning") for warning in dict(self)["warnings"]]
        return Document(document.title, [*document.blocks, *cautions])


class Comparison(Study, ComparisonRecord):
    """The result of `compare`. It is a `Study`, and its attributes are the keys of `compare --json`."""

    command = "compare"
    plot_stems = ("changes", "designs")
    table_names = ("ranking.md", "ranking.tex")

    def rows(self) -> list[Row]:
        return compare.comparison_rows(self)

    def _document(self) -> Document:
        return compare.comparison_document(self)

    def _plots(self) -> list[Plot]:
        from v7xsim.studies.compare.plots import comparison_plots

        return comparison_plots(self)

    def _tables(self) -> dict[str, str]:
        table = ranked_table(self)
        return dict(zip(self.table_names, (markdown_table(table), latex_table(table)), strict=True))


class Sweep(Study, SweepRecord):
    """The result of `sweep`. It is a `Study`, and its attributes are the keys of `sweep --json`."""

    command = "sweep"
    plot_stems = ("pareto", "interactivity", "curves-*", "heatmap-*")

    def rows(self) -> list[Row]:
        return sweep.sweep_rows(self)

    def _document(self) -> Document:
        return sweep.sweep_document(self)

    def _plots(self) -> list[Plot]:
        from v7xsim.studies.sweep.plots import sweep_plots

        return sweep_plots(self)


class Capacity(Study, CapacityRecord):
    """The result of `capacity`. It is a `Study`, and its attributes are the keys of `capacity --json`."""

    command = "capacity"
    plot_stems = ("search",)
    scenario_stems = ("capacity",)

    def rows(self) -> list[Row]:
        return attempts.attempt_rows(RATE, self.attempts)

    def _document(self) -> Document:
        return capacity_document(self)

    def _plots(self) -> list[Plot]:
        from v7xsim.studies.plots import attempt_plots

        return attempt_plots("requests/s", self.goals, self.attempts, self.rate_per_s)


class Solution(Study, SolutionRecord):
    """The result of `solve`. It is a `Study`, and its attributes are the keys of `solve --json`."""

    command = "solve"
    plot_stems = ("search",)
    scenario_stems = ("solve",)

    def rows(self) -> list[Row]:
        return attempts.attempt_rows(self.key, self.attempts)

    def _document(self) -> Document:
        return solution_document(self)

    def _plots(self) -> list[Plot]:
        from v7xsim.studies.plots import attempt_plots

        return attempt_plots(self.key, self.goals, self.attempts, self.value)


class Sensitivity(Study, SensitivityRecord):
    """The result of `sensitivity`. It is a `Study`, and its attributes are the keys of `sensitivity --json`."""

    command = "sensitivity"
    plot_stems = ("tornado", "bands")

    def rows(self) -> list[Row]:
        return sensitivity.sensitivity_rows(self)

    def _document(self) -> Document:
        return sensitivity.sensitivity_document(self)

    def _plots(self) -> list[Plot]:
        from v7xsim.studies.plots import sensitivity_plots

        return sensitivity_plots(self)


class Search(Study, SearchRecord):
    """The result of `search`. It is a `Study`, and its attributes are the keys of `search --json`."""

    command = "search"
    plot_stems = ("pareto",)
    scenario_stems = ("best",)

    def rows(self) -> list[Row]:
        return search.search_rows(self)

    def _document(self) -> Document:
        return search.search_document(self)

    def _plots(self) -> list[Plot]:
        from v7xsim.studies.search.plots import search_plots

        return search_plots(self)

    def _saved_runs(self) -> dict[str, RunRecord]:
        designs = {"best": self.best, "nearest": self.nearest} | {graph_stem(it.name): it.best for it in self.graphs}
        return {stem: design.result for stem, design in designs.items() if design and design.result}


def check_plot_format(plot_format: str) -> None:
    if plot_format not in PLOT_FORMATS:
        raise InputError(f"Unknown plot format {plot_format!r}. Choose from: {', '.join(PLOT_FORMATS)}.")


def _with_results(value: Any) -> Any:
    """Converts each run inside a study's record to a `Result`, the type that `simulate` returns."""
    if isinstance(value, RunRecord):
        return Result.of(value)
    if isinstance(value, list):
        return list(map(_with_results, value))
    if isinstance(value, Record):
        holders = {name: _with_results(inner) for name, inner in value if name in ("result", "best") and inner}
        return value.model_copy(update=holders) if holders else value
    return value


def _answers(document: Document) -> list[str]:
    return [block.text for block in document.blocks if isinstance(block, Text) and block.tone == "answer"]


def _cell(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, bool | list | dict) else value
