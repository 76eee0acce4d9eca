"""Compiles the request loop during an install. `python hatch_build.py` does so in a checkout, after an edit."""

import os
import re
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from Cython.Build import cythonize
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from setuptools import Distribution, Extension
from setuptools.errors import CCompilerError, ExecError, PlatformError

COMPILED = runpy.run_path(str(Path(__file__).parent / "v7xsim" / "compiled.py"))

DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,  # the clock is annotated as a float, but must stay an exact integer
    "infer_types": True,
    "overflowcheck": True,
    "nonecheck": True,
    "binding": False,
}
# More optimisation makes the install slower, and gains little. `-fno-plt` shortens each call into the interpreter.
# A fused multiply-add would round differently from Python.
FLAGS = [] if sys.platform == "win32" else ["-O1", "-fno-plt", "-g0", "-ffp-contract=off"]


def compile_loop(scratch: str) -> None:
    declared = {".".join(path.with_suffix("").parts): path for path in sorted(Path("v7xsim").rglob("*.pxd"))}
    extensions = [
        Extension(name, [str(path.with_suffix(".py"))], extra_compile_args=FLAGS)
        for name, path in declared.items()
        if re.search(rb"^(cdef class|cpdef) ", path.read_bytes(), re.MULTILINE)
    ]
    folder, checksum = Path(COMPILED["FOLDER"]), COMPILED["checksum"](declared)
    shutil.rmtree(folder, ignore_errors=True)

    extensions = cythonize(extensions, build_dir=scratch, compiler_directives=DIRECTIVES, quiet=True)
    command: Any = Distribution({"ext_modules": extensions, "packages": []}).get_command_obj("build_ext")
    command.build_temp = command.build_lib = scratch
    command.parallel = os.cpu_count()
    command.ensure_finalized()
    command.run()

    folder.mkdir()
    for each in extensions:
        shutil.copy(command.get_ext_fullpath(each.name), folder / (each.name + COMPILED["SUFFIX"]))
    Path(COMPILED["MANIFEST"]).write_text("\n".join([checksum, *declared]), encoding="ascii")


def compile_if_possible() -> bool:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            compile_loop(scratch)
    except (CCompilerError, ExecError, PlatformError) as error:
        print(f"The request loop stays interpreted, and so slower: {error}", file=sys.stderr)
        return False
    return True


class CompileLoop(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if compile_if_possible():
            build_data.update(pure_python=False, infer_tag=True, artifacts=["/v7xsim/_compiled"])


if __name__ == "__main__" and not COMPILED["compiled_modules"]() and not COMPILED["plain_is_asked_for"]():
    compile_if_possible()
