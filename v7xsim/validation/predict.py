"""Simulates a measured experiment, and returns the figures that were measured in it."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from v7xsim.config import presets
from v7xsim.config.loading import load_scenario
from v7xsim.config.migration import current_key
from v7xsim.config.plugins import REGISTERED
from v7xsim.config.scenario import Scenario
from v7xsim.config.tables import parse_assignment
from v7xsim.errors import DoesNotFitError, InputError, suggest
from v7xsim.metrics.counters import total
from v7xsim.metrics.goals import read_metric
from v7xsim.metrics.record import RunRecord, StepRecord
from v7xsim.models.layer_input import LayerInput
from v7xsim.models.operators import ACTIVATION_BYTES, Operator, elementwise
from v7xsim.runtime.deployment import Deployment
from v7xsim.runtime.program import Program
from v7xsim.serving.runs.simulate import simulate
from v7xsim.serving.runs.single_step import StepFigures, probe_step, time_step
from v7xsim.timing.collective import collective_us, op_named
from v7xsim.timing.fast.probe import Prober
from v7xsim.timing.fast.probe_cache import ProbeCache
from v7xsim.units import MS
from v7xsim.validation.exchange import exchange_ms
from v7xsim.validation.measurement import CLOCK, POWER, Measurement, dtype_in
from v7xsim.validation.measurements import read_served
from v7xsim.validation.replay import load_of, replay
from v7xsim.validation.served import Served, figure_of

# Each client of a closed loop sends this many requests, so that the start and the end of the run matter little.
ROUNDS = 8
_SAME_SHAPE = {
    **dict.fromkeys(("deepseekr1", "deepseekr10528", "deepseekv30324", "deepseekv3.1"), "deepseekv3"),
    "llama3.370b": "llama3.170b",
}
_SMALL_MODEL = {"model_type": "llama", "num_hidden_layers": 1, "intermediate_size": 64, "vocab_size": 64}


class Prediction(NamedTuple):
    values: list[float]  # one for each row
    run: RunRecord | None = None


class Predictor:
    """Turns measurements into scenarios, on top of a base scenario, and simulates them."""

    def __init__(self, base: Scenario, scratch: Path) -> None:
        """`scratch` is a folder for the configs of models that rows describe by their sizes."""
        self._base = base
        self._scratch = scratch
        self._probe_cache = ProbeCache()
        self._scenario = cache(self._compose)
        self.served = cache(lambda row: read_served(Path(str(row.trace)), row.run))

    def scenario(self, row: Measurement) -> Scenario:
        with _blaming(row):
            return self._scenario(row.experiment)

    def program(self, row: Measurement) -> Program:
        scenario = self.scenario(row)
        with _blaming(row):
            return Deployment(scenario).instances[0].programs[0]

    def predict(self, rows: list[Measurement], values: dict[str, float], quick: bool = False) -> Prediction:
        """Simulates the rows of one experiment, with the scenario keys in `values` changed.

        With `quick`, a single step is timed from one probe, which is faster for the many trials of a fit.
        """
        row = rows[0]
        scenario = self.scenario(row)
        with _blaming(row):
            scenario = load_scenario(scenario, values) if values else scenario
            if row.kind == "step":
                step = _step(scenario, row, quick)
                return Prediction([getattr(step, each.metric or "time_ms") for each in rows])
            if not row.is_run:
                return Prediction([_time_ms(scenario, row)] * len(rows))
            load, simulated = load_of(scenario, row), None
            # A plugin may keep state of its own, so its probes serve one run only.
            probes = None if any(REGISTERED.values()) else self._probe_cache.of(scenario, ())
            if row.trace:
                run, simulated = replay(scenario, load, self.served(row.experiment), probes)
            else:
                run = simulate(scenario, load=load, probes=probes)
            return Prediction([_figure(run, simulated, each) for each in rows], run)

    def _compose(self, row: Measurement) -> Scenario:
        tensor = self._base.parallel.tensor if row.is_run and says_its_chips(self._base) else 1
        changes: dict[str, Any] = {"parallel.tensor": row.tensor or tensor, "fidelity": "fast"} | self._model(row)
        if row.nodes > 1 or row.kind in ("collective", "exchange"):
            changes["hardware.cluster.nodes"] = row.nodes
        stated = {"model.weight_dtype": row.weight_dtype, "model.kv_dtype": dtype_in(row.kv_dtype)}
        changes |= {key: value for key, value in (stated | {"engine.preset": row.engine}).items() if value}
        if row.trace:
            served = self.served(row)
            changes["workload"] = _arrivals(row) | {"requests": len(served.ttft_ms)}
            changes["model.max_context"] = int((served.prompt_tokens + served.output_tokens).max())
        elif row.is_run:
            changes |= _synthetic_requests(row)
        # A file of measurements has no format number, so its settings may use the spellings of format 1.
        settings = map(parse_assignment, row.settings.split())
        return load_scenario(self._base, changes | {new: value for key, value in settings if (new := current_key(key))})

    def _model(self, row: Measurement) -> dict[str, str]:
        if (row.is_run or row.kind == "step") and not row.layers:
            return {"model.preset": _preset(row.model)} if row.model else {}
        heads = row.heads or row.tensor or 1
        sizes = {
            "num_hidden_layers": row.layers,
            "hidden_size": row.hidden or heads * 64,
            "num_attention_heads": heads,
            "num_key_value_heads": row.kv_heads,
            "head_dim": row.head_dim,
            "intermediate_size": row.ffn,
            "vocab_size": row.vocab,
            "max_position_embeddings": 1_000_000,
        }
        path = self._scratch / f"{'-'.join(map(str, sizes.values()))}.json"
        path.write_text(json.dumps(_SMALL_MODEL | {key: size for key, size in sizes.items() if size}))
        return {"model.config": str(path)}


@contextmanager
def _blaming(row: Measurement) -> Iterator[None]:
    """Adds the row's line number to any input error."""
    line = f"Line {row.line}: " if row.line else ""
    try:
        yield
    except DoesNotFitError as error:
        remedy = " A row sets these in its columns dtype and tensor"
        remedy += "." if row.model or row.layers else "; and this one names no model, so add that column or --model."
        raise InputError(f"{line}{error}{remedy if line else ''}") from None
    except InputError as error:
        raise InputError(f"{line}{error}") from None


def says_its_chips(scenario: Scenario) -> bool:
    """Whether the scenario says how many chips serve the model. If not, a user's run is simulated on one chip."""
    split = scenario.parallel
    is_wide = split.expert > 1 or split.context > 1 or split.attention == "data" or scenario.hardware.cluster.nodes > 1
    return is_wide or split.tensor != "auto"


def preset_named(name: str) -> str | None:
    """The preset for a model's public name, such as llama2-7b for meta-llama/Llama-2-7B-chat-hf, or None."""
    bare = re.sub(r"[-_ ]|instruct|chat|hf$|^meta|v0\.1", "", name.rpartition("/")[2].lower())
    bare = _SAME_SHAPE.get(bare, bare)
    return next((preset for preset in presets.names(presets.MODEL_DIR) if bare == preset.replace("-", "")), None)


def _preset(name: str) -> str:
    if preset := preset_named(name):
        return preset
    hint = suggest(name, presets.names(presets.MODEL_DIR))
    raise InputError(f"unknown model {name!r}. {hint} Or give its shape in columns.")


def _arrivals(row: Measurement) -> dict[str, Any]:
    if row.clients or not (row.rate_per_s or row.trace):
        return {"kind": "closed", "concurrency": row.clients or row.batch}
    return {"kind": "gamma", "rate_per_s": row.rate_per_s or 1, "cv": row.cv}


def _synthetic_requests(row: Measurement) -> dict[str, Any]:
    def length(tokens: int) -> Any:
        return (
            {"kind": "uniform", "min": max(int(tokens * row.shortest), 1), "max": tokens}
            if row.shortest < 1
            else tokens
        )

    prompt_tokens, workload = row.prompt_tokens or 0, _arrivals(row)
    is_one_batch = row.is_static or (row.batch == 1 and not (row.requests or row.rate_per_s or row.clients))
    usual_count = workload["concurrency"] * (1 if is_one_batch else ROUNDS) if "concurrency" in workload else None
    workload |= {"prompt_tokens": length(prompt_tokens), "output_tokens": length(row.output_tokens)}
    changes = {"workload": workload | {"requests": row.requests or usual_count}}
    static = {"scheduler.policy": "static", "scheduler.max_batch_size": row.batch} if is_one_batch else {}
    return changes | {"model.max_context": prompt_tokens + row.output_tokens} | static


def _figure(run: RunRecord, simulated: Served | None, row: Measurement) -> float:
    if row.metric == POWER and run.power.mean_w:
        return run.power.mean_w / run.chips_used
    if row.metric == CLOCK and run.power.mean_clock_mhz:
        return run.power.mean_clock_mhz
    latency, _, name = str(row.metric).partition(".")
    if simulated and row.end and latency in (samples := simulated.samples(slice(row.first, row.end))):
        return figure_of(samples[latency], name)
    if not (value := read_metric(run, str(row.metric))):
        raise InputError(f"the run gives no {row.metric}. {' '.join(run.requests.reasons)}".strip())
    return value


def _time_ms(scenario: Scenario, row: Measurement) -> float:
    if row.kind == "collective":
        chips_per_node = (row.tensor or 1) // row.nodes
        return collective_us(scenario.hardware, op_named(row.op), row.message_bytes or 0, chips_per_node) / 1e3
    if row.kind == "exchange":
        return exchange_ms(scenario, row)
    return _operator_ms(scenario, row)


def _step(scenario: Scenario, row: Measurement, quick: bool) -> StepFigures | StepRecord:
    assert row.phase and row.context
    if quick:
        return probe_step(Deployment(scenario), row.phase, row.batch, row.context)
    return time_step(scenario, row.phase, row.batch, row.context)


def _operator_ms(scenario: Scenario, row: Measurement) -> float:
    """Kernels are measured in short bursts, so they run at the top clock."""
    deployment = Deployment(scenario)
    program = deployment.instances[0].programs[0]
    operator: Operator
    if row.kind == "gemm":
        operator = program.shard.linear("gemm", LayerInput(row.m or 0), row.k or 0, row.n or 0, program.shard.mlp_dtype)
    elif row.copy_bytes:
        operator = elementwise("copy", row.copy_bytes / ACTIVATION_BYTES, row.copy_bytes / ACTIVATION_BYTES, 0)
    else:
        plan = deployment.instances[0].uniform_shape(str(row.phase), row.batch, row.context or 0)
        operator = next(each for each in program.layers(plan)[0][0] if each.name == "attention")
    prober = Prober(program, deployment.planner, deployment.idle_condition)
    return total(prober.measure([operator], steady=False), "time") / MS
