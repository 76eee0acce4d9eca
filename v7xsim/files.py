"""Reading users' small files, and writing results so that a failure leaves the old ones whole."""

import csv
import hashlib
import os
import re
import tempfile
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from v7xsim.errors import InputError
from v7xsim.units import MIB
from v7xsim.version import FORMAT, __version__

MAX_TEXT_MIB = 4

# Control characters, those that reverse the text around them, and those that UTF-8 or XML cannot hold.
_UNPRINTABLE = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"


def read_text(path: Path, what: str, most_mib: int = MAX_TEXT_MIB) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(most_mib * MIB + 1)
        if len(data) > most_mib * MIB:
            raise InputError(f"{path}: a {what} may be at most {most_mib} MiB.")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def printed_lines(text: str) -> str:
    """A program's output without its colours, which a copy from a terminal may keep with or without their ESC."""
    return re.sub(r"\x1b?\[[\d;]+m|\x1b\[m", "", "\n".join(text.splitlines()))


def read_toml(path: Path, what: str) -> dict[str, Any]:
    text = read_text(path, what)
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    check_format(data, path)
    return data


def check_format(data: dict[str, Any], path: Path) -> None:
    if type(data.get("format", FORMAT)) is not int:
        raise InputError(f"{path}: format must be a whole number. Write format = {FORMAT}.")
    if data.get("format", FORMAT) != FORMAT:
        raise InputError(
            f"{path} has format {data['format']!r}, and v7xsim {__version__} reads format {FORMAT}. Upgrade v7xsim."
        )


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write to, which takes the place of `path` only if the block ends well."""
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Name a file.")
    try:
        with _drafts_in(path.parent) as drafts:
            yield drafts / path.name
            (drafts / path.name).replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Earlier results are untouched.") from error


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A draft folder, whose files move into `folder` together and only if the block ends well."""
    created = [path for path in (folder, *folder.parents) if not os.path.exists(path)]
    try:
        with _drafts_in(folder) as draft:
            yield draft
            for path in draft.iterdir():
                path.replace(folder / path.name)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Earlier results are untouched.") from error
    finally:
        for path in created:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def _drafts_in(folder: Path) -> Iterator[Path]:
    """A new folder, never one that a killed run left. Files made in it get the usual permissions, unlike mkstemp's."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder, ignore_cleanup_errors=True) as drafts:
        yield Path(drafts)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot drive a terminal, or break a page or a table."""
    return text if text.isprintable() else re.sub(_UNPRINTABLE, lambda match: repr(match[0])[1:-1], text)


def csv_cell(value: object) -> object:
    """Keeps text from being run as a spreadsheet formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.startswith(("=", "+", "-", "@", "\t", "\r")) + printable(value)


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(csv_cell, row) for row in rows)
