"""Compares the simulator with measurements of real chips, and fits a chip's parameters to measurements."""

from collections.abc import Sequence
from pathlib import Path

from v7xsim.api.reporting import Reported, expect_answer, save_answer
from v7xsim.api.runs import PathLike, ScenarioLike, as_scenario
from v7xsim.garbage import rarely_collected
from v7xsim.output_files import Outputs
from v7xsim.output_files.checksums import with_mark
from v7xsim.report.document import Document
from v7xsim.validation import compare, fit
from v7xsim.validation.compare import Progress, Validation
from v7xsim.validation.fit import Calibration
from v7xsim.validation.page import calibration_page, validation_page, what_was_compared

_PLOT_FILES = ["distributions-*.png"]


class ValidationResult(Reported, Validation):
    """The result of `validate`. Its attributes are the keys of `validate --json`."""

    setup: str = ""  # a sentence that says what was simulated

    def _document(self) -> Document:
        return validation_page(self, self.setup)


class CalibrationResult(Reported, Calibration):
    """The result of `calibrate`. Its attributes are the keys of `calibrate --json`."""

    setup: str = ""  # a sentence that says what was simulated

    def _document(self) -> Document:
        return calibration_page(self, self.setup)


@rarely_collected()
def validate(
    scenario: ScenarioLike = None,
    *,
    measurements: PathLike | None = None,
    out: PathLike | None = None,
    force: bool = False,
    on_progress: Progress = None,
) -> ValidationResult:
    """Simulates what was measured on real chips, and reports the simulator's error.

    `measurements` names your own file. Without it, the bundled measurements are used: those of the scenario's chip,
    or those of every chip if there is no scenario. `out` names a folder for a report, which plots the measured and
    the simulated distributions.
    """
    loaded = as_scenario(scenario)
    outputs = Outputs(scenario, loaded, measurements, force=force)
    expect_answer(outputs, out, "validation", _PLOT_FILES)
    if measurements is not None:
        found = compare.validate_own(loaded, Path(measurements), on_progress)
    else:
        found = compare.validate(None if scenario is None else loaded, on_progress)
    setup = what_was_compared(loaded, None if measurements is None else Path(measurements))
    result = ValidationResult.model_construct(**dict(found), setup=setup)
    if out is not None:
        save_answer(outputs, out, "validation", result)
    return result


@rarely_collected()
def calibrate(
    measurements: PathLike,
    scenario: ScenarioLike,
    *,
    keys: Sequence[str] = (),
    hold_back: float = 0.25,
    out: PathLike | None = None,
    report: PathLike | None = None,
    force: bool = False,
    on_progress: Progress = None,
) -> CalibrationResult:
    """Fits the scenario's hardware to a file of measurements.

    `keys` limits the fit to those parameters. `hold_back` is the share of the measurements that is kept out of the
    fit, to check it on. `out` names the hardware file to write, and `report` names a folder for a report with plots.
    """
    loaded = as_scenario(scenario)
    outputs = Outputs(scenario, loaded, measurements, force=force)
    if out is not None:
        outputs.expect_file(Path(out), "hardware")
    expect_answer(outputs, report, "calibration", _PLOT_FILES)
    setup = what_was_compared(loaded, Path(measurements))
    found = fit.calibrate(loaded, Path(measurements), keys, hold_back, on_progress)
    # The result holds the same text as the hardware file, which ends with its checksum.
    marked = found.model_copy(update={"hardware_toml": with_mark(found.hardware_toml, "hardware")})
    result = CalibrationResult.model_construct(**dict(marked), setup=setup)
    if out is not None:
        outputs.write(Path(out), found.hardware_toml, "hardware")
    if report is not None:
        save_answer(outputs, report, "calibration", result)
    return result
