"""What the simulator gives for a measured experiment."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from v7xsim.config import presets
from v7xsim.config.loading import load_scenario
from v7xsim.config.scenario import Scenario
from v7xsim.config.tables import parse_assignment
from v7xsim.errors import DoesNotFitError, InputError, suggest
from v7xsim.metrics.counters import total
from v7xsim.metrics.goals import read_metric
from v7xsim.metrics.record import RunRecord
from v7xsim.models.layers import LayerInput
from v7xsim.models.operators import Operator
from v7xsim.runtime.deployment import Deployment
from v7xsim.serving.simulate import simulate
from v7xsim.serving.single_step import probe_step_ms, time_step
from v7xsim.timing.collective import collective_us, op_named
from v7xsim.timing.probe import Prober
from v7xsim.units import MS
from v7xsim.validation.measurements import Measurement

# A closed loop is run for this many requests a seat: enough to outweigh its start and its end.
ROUNDS = 8
_SMALL_MODEL = {"model_type": "llama", "num_hidden_layers": 1, "intermediate_size": 64, "vocab_size": 64}


class Predictor:
    def __init__(self, base: Scenario, scratch: Path) -> None:
        """`scratch` takes the configs of models that rows give by their shape."""
        self._base = base
        self._scratch = scratch
        self._scenario = cache(self._compose)

    def scenario(self, row: Measurement) -> Scenario:
        with _blaming(row):
            return self._scenario(row.experiment)

    def predict(self, rows: list[Measurement], values: dict[str, float], quick: bool = False) -> list[float]:
        """For rows of one experiment. `quick` probes a lone step once, for the many trials of a fit."""
        row = rows[0]
        scenario = self.scenario(row)
        with _blaming(row):
            scenario = load_scenario(scenario, values) if values else scenario
            if row.kind == "requests":
                run = simulate(scenario)
                return [_figure(run, str(each.metric)) for each in rows]
            if row.kind == "collective":
                chips_per_node, size_bytes = (row.tensor or 1) // row.nodes, row.message_bytes or 0
                return [collective_us(scenario.hardware, op_named(row.op), size_bytes, chips_per_node) / 1e3] * len(
                    rows
                )
            if row.kind != "step":
                return [_operator_ms(scenario, row)] * len(rows)
            assert row.phase and row.context
            if quick:
                return [probe_step_ms(Deployment(scenario), row.phase, row.batch, row.context)] * len(rows)
            return [time_step(scenario, row.phase, row.batch, row.context).time_ms] * len(rows)

    def _compose(self, row: Measurement) -> Scenario:
        changes: dict[str, Any] = {"parallel.tensor": row.tensor or 1, "fidelity": "fast"} | self._model(row)
        if row.nodes > 1 or row.kind == "collective":
            changes["hardware.cluster.nodes"] = row.nodes
        if row.weight_dtype:
            changes["model.weight_dtype"] = row.weight_dtype
        if row.kind == "requests":
            changes["workload"] = {
                "kind": "closed",
                "concurrency": row.batch,
                "requests": row.batch * (1 if _is_one_batch(row) else ROUNDS),
                "prompt_tokens": row.prompt_tokens,
                "output_tokens": row.output_tokens,
            }
            changes["model.max_context"] = (row.prompt_tokens or 0) + row.output_tokens
            if _is_one_batch(row):
                changes |= {"scheduler.policy": "static", "scheduler.max_batch_size": row.batch}
        return load_scenario(self._base, changes | dict(map(parse_assignment, row.settings.split())))

    def _model(self, row: Measurement) -> dict[str, str]:
        if row.kind in ("step", "requests") and not row.layers:
            return {"model.preset": _preset_named(row.model)} if row.model else {}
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
    try:
        yield
    except DoesNotFitError as error:
        remedy = "A row sets these in its columns dtype and tensor"
        remedy += "." if row.model or row.layers else "; and this one names no model, so add that column or --model."
        raise InputError(f"Line {row.line}: {error} {remedy}") from None
    except InputError as error:
        raise InputError(f"Line {row.line}: {error}") from None


def _preset_named(name: str) -> str:
    """Vendors write Llama-2-7B for llama2-7b."""
    known = presets.names(presets.MODEL_DIR)
    for preset in known:
        if re.sub(r"[-_ ]|instruct", "", name.lower()) == preset.replace("-", ""):
            return preset
    raise InputError(f"unknown model {name!r}. {suggest(name, known)} Or give its shape in columns.")


def _is_one_batch(row: Measurement) -> bool:
    return row.is_static or row.batch == 1


def _figure(run: RunRecord, metric: str) -> float:
    if not (value := read_metric(run, metric)):
        raise InputError(f"the run gives no {metric}. {' '.join(run.requests.reasons)}".strip())
    return value


def _operator_ms(scenario: Scenario, row: Measurement) -> float:
    deployment = Deployment(scenario)
    program = deployment.instances[0].programs[0]
    operator: Operator
    if row.kind == "gemm":
        operator = program.shard.linear("gemm", LayerInput(row.m or 0), row.k or 0, row.n or 0, program.shard.mlp_dtype)
    else:
        plan = deployment.instances[0].uniform_shape(str(row.phase), row.batch, row.context or 0)
        operator = next(each for each in program.layers(plan)[0][0] if each.name == "attention")
    prober = Prober(program, deployment.planner, deployment.idle_condition)
    return total(prober.measure([operator], steady=False), "time") / MS
