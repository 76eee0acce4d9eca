"""Diagnoses a finished run from its counters, with the write-up's five layers of checks."""

from collections.abc import Mapping
from typing import Any, Literal

from v7xsim.config.settings import as_options
from v7xsim.config.stock import chip_name
from v7xsim.config.tables import flattened
from v7xsim.explain.diagnose import car, hbm, health, pipeline, software
from v7xsim.explain.diagnose.readings import Readings, Symptom
from v7xsim.metrics.record import Record, RunRecord
from v7xsim.report.setup import overload_text, setup_text
from v7xsim.version import FORMAT, Format

LAYERS = {"Hardware health": health, "CAR": car, "HBM": hbm, "Pipeline": pipeline, "Software": software}


class LayerFinding(Record):
    """One problem that a layer's checks found, with its evidence and a remedy."""

    layer: int
    code: str
    cause: str
    kind: Literal["fault", "limit"]  # a limit comes from the design or the load, and nothing is broken
    evidence: str
    action: str
    remedy: str  # options for the command line
    settings: dict[str, Any]  # the same remedy, as overrides for `load_scenario`


class Layer(Record):
    """The readings and the status of one of the five layers."""

    layer: int
    name: str
    readings: str
    status: Literal["ok", "limit", "fault"]


class Diagnosis(Record):
    format: Format = FORMAT
    model: str
    hardware: str
    setup: str  # what was run
    healthy: bool  # true if no fault was found, even if a limit was
    overload: str | None = None  # if the node could not keep up with its requests, a sentence that says why
    findings: list[LayerFinding]
    layers: list[Layer]
    warnings: list[str]


def diagnose_run(run: RunRecord) -> Diagnosis:
    """Checks all five layers, and lists the faults before the limits.

    Findings of one kind are in the order of the layers, because a fault in a low layer causes symptoms in those above.
    """
    readings = Readings.of(run)
    in_effect = dict(flattened(run.scenario.model_dump(mode="json", exclude={"faults"})))
    findings: list[LayerFinding] = []
    layers = []
    for number, (name, layer) in enumerate(LAYERS.items(), 1):
        found = [_finding(number, symptom, in_effect) for symptom in layer.symptoms(readings)]
        status = min((finding.kind for finding in found), default="ok")
        layers.append(Layer(layer=number, name=name, readings=layer.summary(readings), status=status))
        findings += found
    warnings = []
    if not readings.busy_chip_s:
        warnings.append("No step was measured, so most counters are zero.")
    if run.overloaded:
        warnings.append(
            "The node is overloaded, so requests queue even if nothing is broken. The command capacity finds the "
            "rate that it can serve."
        )
    return Diagnosis(
        model=run.model,
        hardware=chip_name(run.scenario.hardware),
        setup=setup_text(run),
        healthy=all(finding.kind == "limit" for finding in findings),
        overload=overload_text(run),
        findings=sorted(findings, key=lambda finding: finding.kind == "limit"),
        layers=layers,
        warnings=warnings,
    )


def _finding(layer: int, symptom: Symptom, in_effect: Mapping[str, Any]) -> LayerFinding:
    """Turns a symptom into a finding, with the first remedy that would change the scenario.

    The scenario is read only here, to skip the settings that are already in effect.
    """
    changes = (
        (action, {key: value for key, value in settings.items() if in_effect.get(key) != value})
        for action, settings in symptom.remedies
    )
    action, settings = next((remedy for remedy in changes if remedy[1]), symptom.remedies[-1])
    return LayerFinding(
        layer=layer,
        code=symptom.code,
        cause=symptom.cause,
        kind="limit" if symptom.is_limit else "fault",
        evidence=symptom.evidence,
        action=action,
        remedy=as_options(settings),
        settings=settings,
    )
