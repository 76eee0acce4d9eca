"""Lets a run reuse the probes of earlier tests on the same design, as the runs of a study reuse each other's.

Most tests run the same few tiny designs, and probing those again would take a tenth of all the tests' time.
test_probe_cache.py checks that shared probes change no result.
"""

import inspect

import pytest

from v7xsim.config.loading import input_files
from v7xsim.config.plugins import REGISTERED
from v7xsim.files import sha256
from v7xsim.serving.runs import builder
from v7xsim.timing.fast.probe_cache import ProbeCache

_CACHE = ProbeCache(most_designs=128)


class _SharingBuilder(builder._Builder):
    def __init__(self, deployment, load, hooks, speedups, probes):
        scenario = deployment.scenario
        if not any(REGISTERED.values()):
            files = [path for key, path in input_files(scenario).items() if not key.startswith("workload.")]
            probes = _CACHE.of(
                scenario, tuple(sha256(path / "config.json" if path.is_dir() else path) for path in files)
            )
        super().__init__(deployment, load, hooks, speedups, probes)


@pytest.fixture(autouse=True)
def shared_probes(request):
    """A test makes its own probes if it has the mark `own_probes`, or if it may patch the simulator."""
    may_patch = "monkeypatch" in inspect.signature(request.function).parameters
    with pytest.MonkeyPatch.context() as patch:
        if not (may_patch or request.node.get_closest_marker("own_probes")):
            patch.setattr(builder, "_Builder", _SharingBuilder)
        yield
