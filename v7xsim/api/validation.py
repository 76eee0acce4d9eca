"""How close the model comes to real chips, and fitting it to another."""

from collections.abc import Sequence
from pathlib import Path

from v7xsim.api.reporting import Reported
from v7xsim.api.runs import PathLike, ScenarioLike, as_scenario
from v7xsim.files import replacing
from v7xsim.report.document import Document
from v7xsim.validation import compare, fit
from v7xsim.validation.compare import Progress, Validation
from v7xsim.validation.fit import Calibration
from v7xsim.validation.page import calibration_document, validation_document


class ValidationResult(Reported, Validation):
    def _document(self) -> Document:
        return validation_document(self)


class CalibrationResult(Reported, Calibration):
    def _document(self) -> Document:
        return calibration_document(self)


def validate(
    scenario: ScenarioLike = None, *, measurements: PathLike | None = None, on_progress: Progress = None
) -> ValidationResult:
    """Simulates a CSV file of measurements, or else the bundled ones: of every real chip, or of this scenario's."""
    if measurements is not None:
        found = compare.validate_own(as_scenario(scenario), Path(measurements), on_progress)
    else:
        found = compare.validate(None if scenario is None else as_scenario(scenario), on_progress)
    return ValidationResult.model_construct(**dict(found))


def calibrate(
    measurements: PathLike,
    scenario: ScenarioLike,
    *,
    keys: Sequence[str] = (),
    hold_back: float = 0.25,
    out: PathLike | None = None,
    on_progress: Progress = None,
) -> CalibrationResult:
    """Fits the scenario's hardware to a CSV file of measurements. `out` names the hardware file to write."""
    arguments = as_scenario(scenario), Path(measurements), keys, hold_back, on_progress
    if out is None:
        return CalibrationResult.model_construct(**dict(fit.calibrate(*arguments)))
    with replacing(Path(out)) as draft:
        draft.touch()  # so that a place that cannot be written shows before the fit, not after it
        calibration = fit.calibrate(*arguments)
        draft.write_text(calibration.hardware_toml, encoding="utf-8")
    return CalibrationResult.model_construct(**dict(calibration))
