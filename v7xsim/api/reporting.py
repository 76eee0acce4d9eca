"""How a record shows itself in a notebook, and is saved beside its report."""

from abc import abstractmethod
from os import PathLike
from pathlib import Path
from typing import Any

from v7xsim.errors import InputError
from v7xsim.metrics.record import Record
from v7xsim.report.document import Document, Plot

_SUFFIXES = {".csv", ".gz", ".html", ".ipynb", ".jpg", ".json", ".jsonl", ".pdf", ".png", ".py", ".svg", ".toml"}


class Displayed(Record):
    """A notebook shows its document, and `print` its `repr`."""

    @abstractmethod
    def _document(self) -> Document: ...

    def __str__(self) -> str:
        return repr(self)

    def _repr_html_(self) -> str:
        from v7xsim.report.html import fragment

        return fragment(self._document())


class Reported(Displayed):
    """A command's answer. Its attributes are the keys of its JSON."""

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def write_report(folder: Path, json_name: str, record: Record, document: Document, page_name: str) -> None:
    from v7xsim.report.html import page

    (folder / json_name).write_text(record.model_dump_json(indent=1), encoding="utf-8")
    (folder / page_name).write_text(page(document), encoding="utf-8")


def save_answer(out: str | PathLike[str], stem: str, result: Displayed) -> None:
    """Its JSON, its page and each of its plots."""
    from v7xsim.api.folders import saving, sparing_a_run

    with saving(out, stem) as draft:
        document = result._document()
        write_report(draft, f"{stem}.json", result, document, sparing_a_run(out, "report.html", stem))
        for plot in (block for block in document.blocks if isinstance(block, Plot)):
            (draft / f"{plot.name}.png").write_bytes(plot.picture("png", dpi=150))


def file_of_kind(path: str | PathLike[str], suffix: str) -> Path:
    """With its file left out, an option takes the next word, which may be the user's own scenario."""
    if Path(path).suffix.lower() in _SUFFIXES - {suffix}:
        raise InputError(f"Cannot save to {path}: the name must end in {suffix}.")
    return Path(path)
