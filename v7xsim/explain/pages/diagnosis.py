"""The report of `v7xsim diagnose`, and its short form for a run's page."""

from collections.abc import Iterator

from v7xsim.explain.diagnose import Diagnosis
from v7xsim.report.document import Block, Document, Heading, Table, Text


def diagnosis_document(diagnosis: Diagnosis) -> Document:
    layers = [(f"{each.layer} {each.name}", each.status, each.readings) for each in diagnosis.layers]
    blocks: list[Block] = [
        Text(f"{_sentence(diagnosis)} {diagnosis.overload or ''}".rstrip(), "answer"),
        Table(("layer", "status", "readings (limits)"), layers, "lll"),
    ]
    for rank, finding in enumerate(diagnosis.findings, 1):
        blocks += [
            Heading(f"{rank}. {finding.cause} (layer {finding.layer}, a {finding.kind})"),
            Text(finding.evidence),
            Text(f"{finding.action} Try:"),
            Text(finding.remedy, "code"),
        ]
    return Document(
        f"Diagnosis of {diagnosis.model} on {diagnosis.hardware}", [*blocks, Text(diagnosis.setup, "quiet")]
    )


def _sentence(diagnosis: Diagnosis) -> str:
    if not diagnosis.findings and diagnosis.overload:
        return "No fault: all five layers are within their limits."
    if not diagnosis.findings:
        return "Healthy: all five layers are within their limits."
    first = diagnosis.findings[0]
    lead = "No fault, but a limit" if diagnosis.healthy else "Fault"
    return f"{lead} at layer {first.layer}. {first.cause}."


def findings_in_brief(diagnosis: Diagnosis) -> Iterator[Block]:
    for finding in diagnosis.findings:
        text = f"{finding.kind.capitalize()}: {finding.cause}. {finding.evidence} {finding.action}"
        yield Text(text, "warning" if finding.kind == "fault" else "plain")
        yield Text(finding.remedy, "code")
