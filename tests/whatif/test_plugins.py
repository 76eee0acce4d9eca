import itertools
import json

import pytest
from support import STEP_WEIGHTS, hw, model_file, one_step, tiny, trace, watch

import v7xsim
from v7xsim.config.presets import SCENARIO_DIR
from v7xsim.serving.schedulers.chunked import Chunked
from v7xsim.whatif import plugin_checks

EXAMPLES = SCENARIO_DIR / "plugins"


@pytest.fixture
def tiny_checks(monkeypatch):
    """The same checks on a smaller model, and in the first two situations."""
    monkeypatch.delitem(plugin_checks._SMALL, "model.preset")
    monkeypatch.setitem(plugin_checks._SMALL, "model.config", model_file())
    monkeypatch.setitem(plugin_checks._SMALL, "workload.requests", 6)
    monkeypatch.setattr(plugin_checks, "_SITUATIONS", dict(list(plugin_checks._SITUATIONS.items())[:2]))


@pytest.mark.parametrize("name", ["spare_banks", "halving_doubling"])
def test_the_examples_pass(tiny_checks, name):
    report = v7xsim.check_plugin(EXAMPLES / f"{name}.py")
    assert report and len(report.checks) == 5


def test_the_example_scheduler_passes_in_every_situation():
    report = v7xsim.check_plugin(EXAMPLES / "shortest_first.py")
    assert report and len(report.checks) == 6


def test_shortest_first_serves_the_short_prompt_first():
    v7xsim.load_plugin(EXAMPLES / "shortest_first.py")
    long, short = watch(trace((0, 1500, 2), (0, 20, 2)), {"scheduler.policy": "shortest-first"}).rows
    assert short.ttft_ms < long.ttft_ms / 2


def test_spare_banks_reads_the_weights_from_four_banks():
    v7xsim.load_plugin(EXAMPLES / "spare_banks.py")
    bounds_ms = one_step(hw(hbm__placement="spare-banks")).bounds_ms
    assert [bounds_ms[f"bank {bank}"] for bank in range(4, 8)] == pytest.approx(
        [STEP_WEIGHTS / 2 / 128e6] * 4, rel=0.01
    )


def ring_all_gather(chips, size_bytes):
    onward = [(chip, chips[(rank + 1) % len(chips)], size_bytes / len(chips)) for rank, chip in enumerate(chips)]
    return [onward] * (len(chips) - 1)


def ring(chips, size_bytes):
    return ring_all_gather(chips, size_bytes) * 2


def test_a_ring_as_a_plugin_keeps_the_rules_and_takes_the_built_in_one_s_time():
    rules = (plugin_checks._stays_inside, plugin_checks._reaches_all, plugin_checks._sends_enough)
    assert not any(rule(ring, chips) for rule in rules for chips in plugin_checks.GROUPS)
    v7xsim.register("all_reduce", "double-tree")(ring)  # a plugin keeps its name against a newer built-in
    result = v7xsim.collective(tiny(hw(topology__kind="ring", collectives__all_reduce="double-tree")))
    assert (result.algorithm, result.time_us) == ("double-tree", pytest.approx(result.algorithms["ring"]))


class SkipsWork(Chunked):
    def schedule(self, queues, batch):
        for request in queues.waiting:
            request.computed_tokens = request.context_tokens - 1
        super().schedule(queues, batch)


class NeverPrefills:
    def plan(self, bench):
        return v7xsim.Batch()


class PreemptsAll:
    def schedule(self, queues, batch):
        for request in queues.running:
            queues.preempt(request)


class Remembers(Chunked):
    runs = itertools.count(1)

    def __init__(self):
        self.most = 16 + next(self.runs)

    def schedule(self, queues, batch):
        batch.budget = self.most
        super().schedule(queues, batch)


class RoutesByNumber:
    def route(self, request, replicas):
        return 0


class HoldsTooLittle:
    def allocate(self, request, tokens):
        return 1


@pytest.mark.parametrize(
    ("kind", "policy", "problem"),
    [
        ("scheduler", SkipsWork, "of the work that the requests need"),
        ("scheduler", NeverPrefills, "planned an empty step"),
        ("scheduler", Remembers, "keep no state between runs"),
        ("scheduler", PreemptsAll, "planned an empty step"),
        ("scheduler", RoutesByNumber, "needs a method schedule"),
        ("router", RoutesByNumber, "returns one of its replicas"),
        ("kv_policy", HoldsTooLittle, "made room for 1 tokens"),
        ("kv_policy", lambda memory: None, "must be a class"),
        ("placement", lambda hbm: {"weights": [8]}, "banks from 0 to 7"),
        ("placement", lambda hbm: 1 / 0, "ZeroDivisionError"),
        ("all_reduce", lambda chips, size: ring(chips, size / 2), "the least is 2"),
        ("all_reduce", lambda chips, size: [[m for r in ring(chips, size) for m in r]], "never gets the data of"),
        ("all_reduce", lambda chips, size: ring_all_gather(range(len(chips)), size) * 2, "for chips [4, 5, 6, 7]"),
    ],
)
def test_a_broken_policy_is_caught(tiny_checks, kind, policy, problem):
    report = v7xsim.check_plugin(v7xsim.register(kind, "broken")(policy))
    assert not report and problem in str(report)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import v7xsim\n\nv7xsim.nothing", r"AttributeError.*\(line 3\)"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import v7xsim\nv7xsim.register('schedular', 'x')", "Did you mean scheduler"),
        ("x = 1", "registers no policy"),
    ],
)
def test_a_bad_file_is_bad_input(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(v7xsim.InputError, match=message):
        v7xsim.check_plugin(tmp_path / "mine.py")


def test_a_plugin_cannot_hide_behind_a_built_in_name():
    v7xsim.register("scheduler", "chunked")(NeverPrefills)
    with pytest.raises(v7xsim.InputError, match="Rename"):
        v7xsim.simulate(tiny())


def test_what_a_plugin_prints_does_not_spoil_the_json(command, tmp_path):
    source = "import v7xsim\nprint('loaded')\nv7xsim.register('placement', 'loud')(lambda hbm: print('asked') or {})"
    (tmp_path / "loud.py").write_text(source)
    _, output, errors = command(
        *("sweep", "--plugin", tmp_path / "loud.py", "--vary", "hardware.hbm.placement=loud", "--json"),
        *("--model", model_file(), "--set", "workload.requests=1", "--set", "workload.output_tokens=2"),
    )
    assert json.loads(output)["points"][0]["result"]["requests"]["completed"] == 1
    assert "loaded" in errors and "asked" in errors
