"""Tiny models, and ways to run them, for the tests of the core."""

import atexit
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import simpy
from hypothesis import Phase, settings

from v7xsim import load_scenario, step
from v7xsim.hardware.simulation import Simulation
from v7xsim.hardware.state import NodeState
from v7xsim.metrics.recorder import Recorder
from v7xsim.runtime.deployment import Deployment
from v7xsim.serving.results.summary import summarise
from v7xsim.serving.runs.builder import build
from v7xsim.serving.runs.run import Hooks
from v7xsim.serving.runs.simulate import simulate
from v7xsim.workload.arrivals import open_load

LAYERS, HIDDEN, WIDTH, HEADS, KV_HEADS, HEAD_DIM, VOCABULARY = 2, 1024, 4096, 8, 2, 128, 2048
EXPERTS, ACTIVE_EXPERTS, WINDOW = 8, 2, 48

ATTENTION_WEIGHTS = 2 * HIDDEN * HEAD_DIM * (HEADS + KV_HEADS)  # of one layer
MLP_WEIGHTS = 3 * HIDDEN * WIDTH  # of one layer, or of one expert in it
HEAD_WEIGHTS = HIDDEN * VOCABULARY
STEP_WEIGHTS = LAYERS * (ATTENTION_WEIGHTS + MLP_WEIGHTS) + HEAD_WEIGHTS  # that a step of the dense model reads
KV_BYTES = LAYERS * 2 * KV_HEADS * HEAD_DIM * 2  # of one token
DESCRIPTORS = 9 * LAYERS + 2  # in a step of the dense model on one chip

EVENT, FAST = {"fidelity": "event"}, {"fidelity": "fast"}

_DENSE = {
    "model_type": "llama",
    "num_hidden_layers": LAYERS,
    "hidden_size": HIDDEN,
    "intermediate_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 65_536,
    "num_nextn_predict_layers": 1,
    "tie_word_embeddings": False,
}
_CHANGES = {
    "dense": {},
    "small": {"num_hidden_layers": 1, "intermediate_size": WIDTH // 4},
    "deep": {"num_hidden_layers": 4},
    "averaged": {"num_hidden_layers": 8},  # enough layers for a step to compete with transfers as one flow
    "moe": {"model_type": "mixtral", "num_local_experts": EXPERTS, "num_experts_per_tok": ACTIVE_EXPERTS},
    "windowed": {"model_type": "mistral", "sliding_window": WINDOW},
    "half-windowed": {"model_type": "gemma2", "sliding_window": WINDOW, "head_dim": HEAD_DIM},
    "wide": {"num_attention_heads": 64, "num_key_value_heads": 64, "head_dim": 16},
}


@cache
def _folder():
    folder = Path(tempfile.mkdtemp(prefix="v7xsim-tests-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def model_file(name="dense"):
    path = _folder() / f"{name}.json"
    path.write_text(json.dumps(_DENSE | _CHANGES[name]), encoding="utf-8")
    return str(path)


def trace(*rows, columns=("arrival_s", "prompt_tokens", "output_tokens")):
    """Overrides that replay these rows."""
    text = "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl", dir=_folder(), delete=False, encoding="utf-8") as file:
        file.write(text)
    return {"workload": {"kind": "trace", "path": file.name}}


def hashed(*rows, block_tokens):
    """A trace of (arrival in s, prompt, output, the hashes of its blocks), with the prefix cache on."""
    workload = trace(*rows, columns=("arrival_s", "prompt_tokens", "output_tokens", "hash_ids"))["workload"]
    return {"workload": workload | {"block_tokens": block_tokens}, "scheduler.prefix_cache": True}


def closed(requests=1, prompt=64, output=8, concurrency=None, **more):
    """Overrides for a closed loop, in which all arrive at once unless `concurrency` says otherwise."""
    lengths = {"prompt_tokens": prompt, "output_tokens": output}
    return {
        "workload": {"kind": "closed", "requests": requests, "concurrency": concurrency or requests} | lengths | more
    }


def poisson(requests, rate_per_s, prompt=64, output=8, **more):
    lengths = {"prompt_tokens": prompt, "output_tokens": output}
    return {"workload": {"kind": "poisson", "requests": requests, "rate_per_s": rate_per_s} | lengths | more}


def between(least, most):
    return {"kind": "uniform", "min": least, "max": most}


def hw(**values):
    """Overrides under `hardware`, with `__` for a dot: `hw(hbm__scrub=False)`."""
    return {f"hardware.{key.replace('__', '.')}": value for key, value in values.items()}


def bridge(gb_s, groups=2):
    """Tensor groups of 2, whose chips lie on either side of one link."""
    chips = list(range(2 * groups))
    links = [{"a": chip, "b": "we"[chip % 2], "bandwidth_gb_s": 1000} for chip in chips]
    links.append({"a": "w", "b": "e", "bandwidth_gb_s": gb_s})
    graph = hw(topology__kind="custom", topology__chips=len(chips), topology__links=links, topology__rank_order=chips)
    return hw(preset="v7x-target") | graph | {"parallel.tensor": 2, "parallel.data": groups}


QUICK_BANKS = {"hardware.hbm.bank_bandwidth_gb_s": 100_000}  # so that only the links limit a collective


def kv_room(tokens):
    """Overrides that leave each KV bank room for this many tokens of the dense model, on one chip.

    They fill the rest of each KV bank with activations, so the weights' banks keep their room.
    """
    bank_gb = 1.0
    return hw(
        hbm__bank_capacity_gb=bank_gb,
        hbm__regions__activations__banks=[0, 1, 2, 3],
        hbm__workspace_gb=4 * (bank_gb - (tokens + 0.01) * KV_BYTES / 1e9),
    )


def tiny(*changes, model="dense"):
    """A scenario of one short request for a tiny model on one chip, with each dict of `changes` applied in turn."""
    overrides = {"model.config": model_file(model), "parallel.tensor": 1} | closed()
    for change in changes:
        overrides |= change
    return load_scenario(None, overrides)


def run(*changes, model="dense", verify=0):
    return simulate(tiny(*changes, model=model), verify=verify)


def run_events(*changes, model="dense"):
    """Runs at event level.

    It skips the fast run with which `simulate` first checks that this will not take too long.
    """
    return summarise(play(tiny(*changes, EVENT, model=model)), None)


def one_step(*changes, model="dense", phase="decode", batch=1, context=64):
    """Times one step, at event level unless a change sets the fidelity."""
    return step(tiny(EVENT, *changes, model=model), phase, batch, context)


class Watched(NamedTuple):
    result: object
    steps: list
    rows: list  # in the order of arrival


def watch(*changes, model="dense"):
    """Runs a tiny scenario, and returns its result with every step and every request's row."""
    steps, rows = [], []
    result = simulate(tiny(*changes, model=model), Hooks(on_request=rows.append, on_step=steps.append))
    return Watched(result, steps, sorted(rows))


def component_simulation(*changes, random=None):
    """An idle v7x at 47 °C, with a recorder, for components to run in."""
    hardware = tiny(*changes).hardware
    return Simulation(simpy.Environment(), hardware, NodeState(hardware).condition(), random, Recorder())


def finish(sim, process):
    """Runs a process to its end, and returns the time then in ns."""
    sim.env.run(sim.env.process(process))
    return sim.env.now / 1000


def seeded(examples):
    """Hypothesis settings that try the same examples every time."""
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None, phases=[Phase.generate])


def ready(scenario, hooks=None, speedups=None, probes=None):
    """Builds a run without playing it."""
    load = open_load(scenario.workload, scenario.seed, None)
    return build(Deployment(scenario), load, hooks or Hooks(), speedups, probes)


def play(scenario, hooks=None, speedups=None, probes=None):
    """Plays a run and returns its parts, for tests of state that the result does not show."""
    played = ready(scenario, hooks, speedups, probes)
    played.play()
    return played
