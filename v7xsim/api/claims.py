"""The design's claims, judged on any variant of it."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from v7xsim.api.reporting import Reported, sparing_a_run, write_report
from v7xsim.api.runs import PathLike, ScenarioLike
from v7xsim.claim_checks.baseline import baseline_text, lost_by_recording, read_baseline
from v7xsim.claim_checks.catalogue import OWN, load_catalogue
from v7xsim.claim_checks.check import check_claims
from v7xsim.claim_checks.design import PRESET, open_design
from v7xsim.claim_checks.findings import ClaimsRecord, Finding
from v7xsim.claim_checks.junit import junit_xml
from v7xsim.claim_checks.page import claims_document, tally
from v7xsim.config.loading import scenario_toml
from v7xsim.counts import check_count, listed
from v7xsim.errors import InputError, suggest
from v7xsim.files import replacing, staging
from v7xsim.processes import MAX_JOBS
from v7xsim.report.document import Document


class Claims(Reported, ClaimsRecord):
    """Its attributes are the keys of `claims --json`, and `result["decode-p99"]` is one claim."""

    @property
    def passed(self) -> bool:
        """No regression and no unmet requirement. A refuted claim is a finding, not a failure."""
        return not self.failures

    def __getitem__(self, name: str) -> Finding:
        findings = {finding.id: finding for finding in self.claims}
        if name not in findings:
            raise KeyError(f"{name} was not checked. {suggest(str(name), findings)}")
        return findings[name]

    def __repr__(self) -> str:
        return f"<Claims: {tally(self.claims)}>"

    def _document(self) -> Document:
        return claims_document(self)


def claims(
    ids: str | Iterable[str] = (),
    scenario: ScenarioLike = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    files: PathLike | Iterable[PathLike] = (),
    working: bool | None = None,
    require: str | Iterable[str] = (),
    baseline: PathLike | None = None,
    record: PathLike | None = None,
    junit: PathLike | None = None,
    out: PathLike | None = None,
    jobs: int = 1,
    on_progress: Callable[[int, int], None] | None = None,
) -> Claims:
    """Judges claims on the design in `scenario` and `overrides`. Without ids: all, and the synthetic suite.

    `files` add or revise claims, and the id "own" stands for those. `working` adds break-even values and what it
    would take; by default it is on when claims are named one by one. `require` names claims that must be met, and
    `baseline` a recording to compare with: see `passed` and `failures`. `record`, `junit` and `out` name what to save.
    """
    check_count("jobs", jobs, 1, MAX_JOBS)
    names = _names(ids)
    paths = [Path(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    catalogue, design = load_catalogue(paths), open_design(scenario, overrides or {})
    recorded = read_baseline(Path(baseline)) if baseline else None
    writers: list[tuple[Path, Callable[[ClaimsRecord], str]]] = []
    if record:
        writers.append((Path(record), partial(baseline_text, folder=Path(record).parent.resolve())))
    if junit:
        writers.append((Path(junit), junit_xml))
    inputs = [*paths, scenario, (overrides or {}).get(PRESET)]
    _refuse_to_overwrite("--record", record, inputs)
    _refuse_to_overwrite("--junit", junit, [*inputs, baseline, record])
    # The drafts are opened first, so that a path which cannot be written is refused before the work.
    with ExitStack() as stack:
        folder = stack.enter_context(staging(Path(out))) if out else None
        drafts = [(_draft(stack, path), text) for path, text in writers]
        checked = check_claims(
            catalogue,
            design,
            names,
            working=(bool(names) and OWN not in names) if working is None else working,
            required=_names(require),
            baseline=recorded,
            jobs=jobs,
            on_progress=on_progress,
        )
        result = Claims.model_construct(**dict(checked))
        if record and (lost := lost_by_recording(result, Path(record))):
            result.warnings.append(f"The new {record} no longer holds {listed(lost)}, which this check left out.")
        for draft, text in drafts:
            draft.write_text(text(result), encoding="utf-8")
        if out and folder:
            page_name, scenario_name = (sparing_a_run(out, name, "claims") for name in ("report.html", "scenario.toml"))
            write_report(folder, "claims.json", result, claims_document(result, everything=True), page_name)
            (folder / scenario_name).write_text(scenario_toml(result.scenario), encoding="utf-8")
    return result


def _names(ids: str | Iterable[str]) -> list[str]:
    words = [ids] if isinstance(ids, str) else ids
    return [name.strip() for word in words for name in str(word).split(",") if name.strip()]


def _refuse_to_overwrite(option: str, target: PathLike | None, others: Iterable[object]) -> None:
    taken = {os.path.realpath(other) for other in others if isinstance(other, str | os.PathLike)}
    if target and os.path.realpath(target) in taken:
        raise InputError(f"{option} would overwrite {target}, which this check also uses. Give it a file of its own.")


def _draft(stack: ExitStack, path: Path) -> Path:
    draft = stack.enter_context(replacing(path))
    draft.touch()
    draft.unlink()
    return draft
