"""Imports the request loop's modules as machine code, where the install could compile them.

A module is compiled if a `.pxd` file beside it gives C types to its classes or functions. The source is what counts:
after an edit to any of them, or with `V7XSIM_PLAIN=1`, all are interpreted.
"""

import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import spec_from_file_location

_PACKAGE = os.path.dirname(__file__)
FOLDER = os.path.join(_PACKAGE, "_compiled")
SUFFIX = EXTENSION_SUFFIXES[0]
MANIFEST = os.path.join(FOLDER, f"sources{SUFFIX}.txt")  # a checksum, and the modules that it covers


def checksum(modules: Iterable[str]) -> str:
    crc = 0
    for module in modules:
        for kind in (".py", ".pxd"):
            with open(os.path.join(_PACKAGE, *module.split(".")[1:]) + kind, "rb") as source:
                crc = zlib.crc32(source.read(), crc)
    return f"{crc:08x}"


def plain_is_asked_for() -> bool:
    return os.environ.get("V7XSIM_PLAIN") == "1"


@cache
def compiled_modules() -> frozenset[str]:
    """All or none, since they share C structures."""
    with suppress(FileNotFoundError), open(MANIFEST, encoding="ascii") as manifest:
        built_from, *sources = manifest.read().split()
        if not plain_is_asked_for() and built_from == checksum(sources):
            return frozenset(file.removesuffix(SUFFIX) for file in os.listdir(FOLDER))
    return frozenset()


class CompiledFinder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.startswith("v7xsim.") and name in compiled_modules():
            return spec_from_file_location(name, os.path.join(FOLDER, name + SUFFIX))
        return None
