"""Why a run is as it is, and what to do about it."""

import os
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from v7xsim.api.folders import saving, sparing_a_run
from v7xsim.api.reporting import Reported, file_of_kind, write_report
from v7xsim.api.runs import PathLike, ScenarioLike, as_scenario, load_result, simulate
from v7xsim.config import presets
from v7xsim.config.scenario import Scenario
from v7xsim.errors import InputError, suggest
from v7xsim.explain.advise import advise_on
from v7xsim.explain.advise.record import Advice
from v7xsim.explain.diagnose import Diagnosis, diagnose_run
from v7xsim.explain.pages.advice import advice_document
from v7xsim.explain.pages.diagnosis import diagnosis_document
from v7xsim.explain.pages.zoom import zoom_document
from v7xsim.explain.step_sample import OnProgress
from v7xsim.explain.zoom import Zoom, zoom_in
from v7xsim.metrics.record import RunRecord
from v7xsim.metrics.recorder import Recorder
from v7xsim.report.chrome_trace import write_chrome_trace
from v7xsim.report.document import Document, Text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _Explanation(Reported):
    _stem: ClassVar[str]  # of its files

    @abstractmethod
    def _body(self) -> Document: ...

    def _document(self) -> Document:
        """The terminal has standard error for warnings. Elsewhere they follow the answer."""
        body = self._body()
        answer, *rest = body.blocks
        return Document(body.title, [answer, *(Text(each, "warning") for each in dict(self)["warnings"]), *rest])

    def __repr__(self) -> str:
        document = self._body()
        answer = next(block.text for block in document.blocks if isinstance(block, Text))
        return f"<{document.title}: {answer}>"

    def _save(self, out: PathLike, recorder: Recorder | None = None) -> None:
        with saving(out, self._stem) as draft:
            write_report(draft, f"{self._stem}.json", self, self._document(), page_path(self, out).name)
            if recorder:
                write_chrome_trace(recorder, draft / "trace.json")


class ZoomResult(_Explanation, Zoom):
    _stem = "zoom"

    def _body(self) -> Document:
        return zoom_document(self)


class DiagnosisResult(_Explanation, Diagnosis):
    _stem = "diagnosis"

    def _body(self) -> Document:
        return diagnosis_document(self)


class AdviceResult(_Explanation, Advice):
    _stem = "advice"

    def _body(self) -> Document:
        return advice_document(self)


def page_path(result: _Explanation, out: PathLike) -> Path:
    return Path(out, sparing_a_run(out, "report.html", result._stem))


def zoom(
    scenario: ScenarioLike | RunRecord = None,
    step: int | None = None,
    *,
    chrome_trace: PathLike | None = None,
    out: PathLike | None = None,
    on_progress: OnProgress = None,
) -> ZoomResult:
    """Plays one step of a fast run again at event level: the one with this number, or else the P99 step."""
    trace_path = None if chrome_trace is None else file_of_kind(chrome_trace, ".json")
    recorder = Recorder()
    result = ZoomResult(**dict(zoom_in(_scenario_of(scenario), step, recorder, on_progress)))
    if out is not None:
        result._save(out, recorder)
    if trace_path:
        write_chrome_trace(recorder, trace_path)
    return result


def diagnose(
    source: ScenarioLike | RunRecord = None, *, out: PathLike | None = None, on_progress: OnProgress = None
) -> DiagnosisResult:
    """Checks the five layers of a result, of a saved one, or of a scenario, which is run first."""
    run = _opened(source)
    if not isinstance(run, RunRecord):
        run = simulate(run, on_progress=on_progress)
    result = DiagnosisResult(**dict(diagnose_run(run)))
    if out is not None:
        result._save(out)
    return result


def advise(
    scenario: ScenarioLike | RunRecord = None,
    *,
    min_gain: float = 0.05,
    fleet: Mapping[str, float] | None = None,
    upkeep: float = 0.02,
    out: PathLike | None = None,
    on_progress: OnProgress = None,
) -> AdviceResult:
    """Ranks operators and remedies, and judges the scenario's special kernels.

    A remedy is worth it from `min_gain` on. `fleet` maps hardware to its share, and a special kernel is
    retired if it gains less than `upkeep` over that fleet.
    """
    result = AdviceResult(**dict(advise_on(_scenario_of(scenario), min_gain, fleet, upkeep, on_progress)))
    if out is not None:
        result._save(out)
    return result


def plot(result: RunRecord | PathLike, kind: str = "latency") -> "Figure":
    """One plot of a result, or of a saved one: latency, load, banks, topology, roofline, tail or health."""
    from v7xsim.report.plots import PLOTS

    if kind not in PLOTS:
        raise InputError(f"Unknown plot {kind!r}. {suggest(kind, PLOTS)}")
    if not isinstance(result, RunRecord | str | os.PathLike):
        raise InputError(f"plot takes the result of a run, and got a {type(result).__name__}. Use v7xsim.simulate.")
    return PLOTS[kind](result if isinstance(result, RunRecord) else load_result(result))


def saved_run(source: PathLike) -> RunRecord | None:
    """None for what may be a scenario. A folder can share its name with a bundled one."""
    path = Path(source)
    if path.suffix.lower() == ".json" or os.path.exists(path / "result.json"):
        return load_result(path)
    is_other_folder = os.path.isdir(path) and str(source) not in presets.names(presets.SCENARIO_DIR)
    if is_other_folder or path.suffix.lower() in (".html", ".csv"):
        raise InputError(
            f"{path} is neither a scenario nor a saved run. Name a TOML file or a folder from `v7xsim run --out`, "
            "or give a trace with --trace."
        )
    return None


def _opened(source: ScenarioLike | RunRecord) -> Scenario | RunRecord:
    if isinstance(source, str | os.PathLike) and (run := saved_run(source)):
        return run
    return source if isinstance(source, RunRecord) else as_scenario(source)


def _scenario_of(source: ScenarioLike | RunRecord) -> Scenario:
    opened = _opened(source)
    return opened.scenario if isinstance(opened, RunRecord) else opened
