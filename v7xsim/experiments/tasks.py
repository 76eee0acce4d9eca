"""A task is one measurement of one scenario, with everything that decides its result. A worker performs it."""

import gzip
import hashlib
import inspect
import json
import math
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_type_hints

import numpy
from pydantic import TypeAdapter

from v7xsim import version
from v7xsim.config import plugins
from v7xsim.config.loading import input_files, saved_table
from v7xsim.config.parallel import ROLES
from v7xsim.config.scenario import Scenario
from v7xsim.config.tables import flattened
from v7xsim.config.workload import DEFAULT_REQUESTS
from v7xsim.errors import DoesNotFitError, InputError
from v7xsim.experiments.policies import PackedPolicy, pack_policy
from v7xsim.files import sha256
from v7xsim.garbage import rarely_collected
from v7xsim.serving.runs.simulate import simulate
from v7xsim.timing.fast.probe_cache import ProbeCache

# A worker's threads share one registry of plugins. Taking turns costs nothing, as a run holds the GIL anyway.
_ONE_AT_A_TIME = threading.Lock()
_WORKER_PROBES = ProbeCache()
_FEW_REQUESTS, _FEW_CHIPS = 2_000, 64


Value = TypeVar("Value")
# A module-level function of a scenario, whose annotated result can be stored as JSON. If it has a parameter called
# `probes`, it is given those of earlier runs on the same design.
Measure = Callable[..., Value]


class Refusal(NamedTuple):
    """An `InputError` on its way back from a worker."""

    reason: str
    is_misfit: bool

    def as_error(self) -> InputError:
        return (DoesNotFitError if self.is_misfit else InputError)(self.reason)


Reply = bytes | Refusal  # the result as gzipped JSON, or why there is none


@dataclass(frozen=True)
class InputFile:
    named: str  # as in the scenario, where a model's folder stands for its config.json
    path: str
    tail: tuple[str, ...]  # the last folder and the file's name, since a model is named after them
    digest: str


@dataclass(frozen=True)
class Task:
    measure: Measure[Any]
    arguments: tuple[Any, ...]  # that follow the scenario
    scenario_json: str
    files: tuple[InputFile, ...]
    policies: tuple[PackedPolicy, ...]
    build: str
    looks_quick: bool  # a guess, which decides only where the task is performed

    @cached_property
    def key(self) -> str:
        digests = [each.digest for each in self.files] + [each.digest for each in self.policies]
        call = self.measure.__module__, self.measure.__name__, self.scenario_json, self.arguments
        return hashlib.sha256(repr((self.build, numpy.__version__, call, digests)).encode()).hexdigest()

    def unpack(self, packed: bytes) -> Any:
        return _result_type(self.measure).validate_json(gzip.decompress(packed))

    @property
    def can_be_saved(self) -> bool:
        return all(policy.digest for policy in self.policies)


class Packer:
    """Makes tasks. It reads each input file and each plugin only once for a whole study."""

    def __init__(self) -> None:
        self._file = cache(_describe_file)
        self._policy = cache(pack_policy)
        self._stamps: dict[str, tuple[int, int]] = {}

    def pack(self, scenario: Scenario, measure: Measure[Any] = simulate, arguments: tuple[Any, ...] = ()) -> Task:
        table = saved_table(scenario)
        # A side with its own hardware can name plugins of its own.
        sides = [saved_table(scenario.of_side(role)) for role in ROLES] if scenario.parallel.is_mixed else [table]
        values = [dict(flattened(side)) for side in sides]
        chosen = dict.fromkeys((kind, each[key]) for each in values for kind, key in plugins.KEY_OF_KIND.items())
        policies = tuple(self._policy(kind, name) for kind, name in chosen if name in plugins.REGISTERED[kind])
        files = tuple(self._file(key, str(path)) for key, path in input_files(scenario).items())
        for file in files:
            self._stamps.setdefault(file.path, _stamp(file.path))
        return Task(
            measure, arguments, json.dumps(table), files, policies, _build(), not policies and _is_small(scenario)
        )

    def check_unchanged(self, task: Task) -> None:
        for file in task.files:
            if _stamp(file.path) != self._stamps[file.path]:
                raise InputError(f"{file.path} changed while the study ran. Run it again.")


def perform_here(task: Task, probe_cache: ProbeCache) -> Reply:
    return _reply(task, {}, probe_cache)


def perform_on_worker(task: Task, *contents: bytes) -> Reply:
    """`contents` are those of the task's files, for a worker that has another disk."""
    if task.build != (own_build := _build()):
        raise InputError(
            f"A worker has v7xsim {own_build}, and this is {task.build}. "
            "Install the same on both, or restart them if the source was edited."
        )
    with _ONE_AT_A_TIME:
        for policy in task.policies:
            policy.install()
        copies = {file: _keep(file, content) for file, content in zip(task.files, contents, strict=False)}
        return _reply(task, {copy: file for file, copy in copies.items()}, _WORKER_PROBES)


@rarely_collected()
def _reply(task: Task, originals: dict[str, InputFile], probe_cache: ProbeCache) -> Reply:
    """Performs the task. The reply names the user's own files, and never a worker's copies of them."""
    scenario_json = task.scenario_json
    for copy, file in originals.items():
        scenario_json = scenario_json.replace(json.dumps(file.named), json.dumps(copy))
    try:
        scenario = Scenario.model_validate_json(scenario_json)
        # A plugin may keep state or read data of its own, so its probes serve one run only.
        probes = None if task.policies else probe_cache.of(scenario, tuple(file.digest for file in task.files))
        shared = {"probes": probes} if "probes" in inspect.signature(task.measure).parameters else {}
        text = _result_type(task.measure).dump_json(task.measure(scenario, *task.arguments, **shared)).decode()
    except InputError as error:
        reason = str(error)
        for copy, file in originals.items():
            reason = reason.replace(copy, file.path)
        return Refusal(reason, isinstance(error, DoesNotFitError))
    for copy, file in originals.items():
        text = text.replace(json.dumps(copy, ensure_ascii=False)[1:-1], json.dumps(file.named)[1:-1])
    return gzip.compress(text.encode(), compresslevel=1, mtime=0)


@cache
def _result_type(measure: Measure[Any]) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(measure)["return"])


def _is_small(scenario: Scenario) -> bool:
    """Whether a run is likely to take well under a second."""
    workload, hardware = scenario.workload, scenario.hardware
    is_open_ended = workload.duration_s or workload.kind == "trace"
    requests = workload.requests or (math.inf if is_open_ended else DEFAULT_REQUESTS)
    chips = hardware.topology.chips * hardware.cluster.nodes
    return scenario.fidelity == "fast" and requests <= _FEW_REQUESTS and chips <= _FEW_CHIPS


def _describe_file(key: str, named: str) -> InputFile:
    path = Path(named, "config.json") if key == "model.config" and Path(named).is_dir() else Path(named)
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{key}: {path} is a folder or a pipe. Give a file.")
        return InputFile(named, str(path), (path.parent.name, path.name), sha256(path))
    except OSError as error:
        raise InputError(f"Cannot read {key} {path}: {error.strerror}. Check the path.") from error


def _stamp(path: str) -> tuple[int, int]:
    status = Path(path).stat()
    return status.st_mtime_ns, status.st_size


def _keep(file: InputFile, content: bytes) -> str:
    # The name of the copy is its own, so that two originals with the same bytes stay apart.
    folder = hashlib.sha256(repr(file).encode()).hexdigest()[:16]
    copy = Path(_scratch().name, folder, *file.tail)
    if not copy.exists() or copy.stat().st_size != len(content):
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
    return str(copy)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="v7xsim-")


def _build() -> str:
    return f"{version.__version__}+{_source_digest()}"


@cache
def _source_digest() -> str:
    """A hash of the source, because an edited checkout keeps its version number but may give other results."""
    package, digest = Path(version.__file__).parent, hashlib.sha256()
    for path in sorted(package.rglob("*"), key=Path.as_posix):
        if path.suffix in (".py", ".toml") and "bundled" not in path.relative_to(package).parts:
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]
