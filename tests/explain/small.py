"""Small runs, and the command line in this process."""

from typer.testing import CliRunner

import v7xsim
from v7xsim.cli.app import make_app
from v7xsim.config.tables import parse_assignment

CHAT = {"requests": 6, "rate_per_s": 2, "prompt_tokens": 64, "output_tokens": 16}
SMALL = ["--model", "llama3.2-1b", "--set", "workload.requests=4", "--set", "workload.output_tokens=8"]

ONE = ["--model", "llama3.2-1b", "--set", "parallel.tensor=1", "--set", "workload.requests=1"]
ONE += ["--set", "workload.prompt_tokens=1", "--set", "workload.output_tokens=2"]
BATCHES, PLACES = "scheduler.max_batch_size=1,2", "hardware.hbm.placement=regions,striped"
QUICK = ["--jobs", "1", "--seeds", "1"]
PAGES = {
    "run": ["run", *ONE],
    "diagnose": ["diagnose", *ONE],
    "advise": ["advise", *ONE],
    "zoom": ["zoom", *ONE],
    "compare": ["compare", "v7x", "h100", *ONE, *QUICK],
    "sweep": ["sweep", "--vary", BATCHES, "--vary", PLACES, "--metric", "itl_ms.p99", *ONE, *QUICK],
    "solve": ["solve", "--vary", "hardware.hbm.bank_bandwidth_gb_s=64..512", "--goal", "itl_ms.p99<9", *ONE, *QUICK],
    "search": ["search", "--vary", PLACES, "--minimise", "itl_ms.p99", *ONE, *QUICK],
    "collective": ["collective", "--hardware", "h100"],
    "claims": ["claims", "car-latency", "dispatch-naive", "--brief"],
}


def scenario(*overrides):
    merged = {"model.preset": "llama3.2-1b", "workload": CHAT}
    for each in overrides:
        merged |= each
    return v7xsim.load_scenario(None, merged)


def closed(concurrency, requests, prompt_tokens, output_tokens):
    lengths = {"prompt_tokens": prompt_tokens, "output_tokens": output_tokens}
    return {"workload": {"kind": "closed", "concurrency": concurrency, "requests": requests, **lengths}}


def overrides_in(words):
    """What `--set` options stand for, as the command line reads them."""
    assert set(words[::2]) == {"--set"}
    return dict(map(parse_assignment, words[1::2]))


def command(*words):
    return CliRunner().invoke(make_app(), list(map(str, words)), catch_exceptions=False)


def save(folder, *words):
    outcome = command(*words, "--out", folder)
    assert outcome.exit_code == 0, outcome.output
    return outcome
