import json
import shlex

import pytest
from explain.small import SMALL, closed, command, overrides_in, scenario

import v7xsim

ONE_CHIP = {"parallel.tensor": 1}
ITL, MEMORY, THROUGHPUT = "itl_ms.p99", "memory.peak_gb", "throughput.output_tokens_per_s"
STRIPING = "striping the weights"
DECODE = scenario(ONE_CHIP, closed(1, 1, 1, 32))
QUANTISED = {"model.weight_dtype": "int4", "model.kv_dtype": "fp8", "software.fusion": "epilogue"}


@pytest.fixture(scope="module")
def advice():
    return v7xsim.advise(DECODE)


def named(items, name, phase=None):
    return next(item for item in items if item.name == name and (phase is None or item.phase == phase))


def test_decode_at_batch_one_waits_for_its_weights(advice):
    shares = [operator.share for operator in advice.operators]
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(1)
    top = advice.operators[0]
    assert (top.name, top.phase, top.bottleneck, top.stable_hot_spot) == ("mlp_up", "decode", "memory", True)
    # 16 layers of 2 × 2,048 × 8,192 weights, of the model's 1,235.7 million.
    assert top.most_gain.latency == pytest.approx(16 * 2 * 2048 * 8192 / 1235.7e6, rel=0.02)
    # Two FLOPs for each two-byte weight, through one bank in eight, of which refresh takes a tenth.
    assert top.flops_per_byte == pytest.approx(1, rel=0.01)
    assert top.roof_share == pytest.approx(0.9 / 8, rel=0.03)
    assert not named(advice.operators, "attention", "decode").stable_hot_spot


def test_fewer_bytes_help_it_and_a_faster_kernel_does_not(advice):
    worthy = {remedy.name for remedy in advice.remedies if remedy.worth_it}
    assert worthy == {STRIPING, "int4 weights", "fp8 weights"}
    assert named(advice.remedies, "fp8 weights").changes[ITL] == pytest.approx(-0.5, abs=0.01)
    assert named(advice.remedies, "a 2× mlp_up kernel").changes[ITL] == pytest.approx(0, abs=0.002)
    assert {remedy.name for remedy in advice.operators[0].remedies} == worthy
    assert advice.verdict.startswith("Kernel work is not worth it")


def test_remedies_of_every_layer_are_ranked_by_their_gain(advice):
    # Eight banks in place of one, less what the other operators still take.
    assert -7 / 8 < named(advice.remedies, STRIPING).changes[ITL] < -0.8
    assert STRIPING in advice.verdict
    scores = [remedy.score for remedy in advice.remedies if remedy.worth_it]
    assert scores == sorted(scores, reverse=True)
    assert {remedy.kind for remedy in advice.remedies} >= {"memory", "scheduling", "precision", "kernel-tuning"}


def test_a_fault_and_the_split_have_their_remedies():
    down = {"faults": [{"kind": "link-down", "at_s": 3}], "hardware.bringup.calibrate_links": False}
    late = {"workload": {"requests": 8, "rate_per_s": 1, "prompt_tokens": 1, "output_tokens": 2}}
    advice = v7xsim.advise(scenario(QUANTISED, late, down, {"parallel.tensor": 2, "hardware.host.watchdog_s": 60}))
    assert (advice.remedies[0].kind, advice.remedies[0].settings) == (
        "repair",
        {"hardware.bringup.calibrate_links": True},
    )
    assert named(advice.remedies, "data 2").settings["parallel.tensor"] == 1


def test_each_remedy_can_be_pasted_and_gives_what_was_promised(advice):
    for remedy in advice.remedies:
        assert overrides_in(shlex.split(remedy.options)) == remedy.settings
    best = advice.remedies[0]
    again = v7xsim.simulate(v7xsim.load_scenario(DECODE, best.settings))
    assert again.itl_ms.p99 == pytest.approx(advice.baseline[ITL] * (1 + best.changes[ITL]))


def test_eager_unfused_code_is_bound_by_launches():
    software = {"software": {"fusion": "none", "graph_capture": False, "layout": "mixed"}}
    settings = QUANTISED | {"software.fusion": "none", "hardware.preset": "h100"}
    advice = v7xsim.advise(scenario(ONE_CHIP, closed(1, 1, 1, 1), software, settings))
    assert advice.operators[0].bottleneck == "launch"
    assert named(advice.operators, "transpose").bottleneck == "layout"
    assert {remedy.kind for remedy in advice.remedies if remedy.worth_it} >= {"fusion", "graph-capture"}
    assert not any(remedy.worth_it for remedy in advice.remedies if remedy.kind == "kernel-tuning")


def test_queueing_is_named_as_the_limit():
    one_at_a_time = {"scheduler.max_batch_size": 1}
    advice = v7xsim.advise(scenario(ONE_CHIP, closed(8, 8, 8, 8), one_at_a_time, QUANTISED))
    assert advice.verdict.startswith("Queueing is the limit")
    # Four at once share each read of the weights.
    assert named(advice.remedies, "batches of 4").changes[THROUGHPUT] == pytest.approx(3, abs=0.5)


def test_kv_capacity_is_told_from_queueing():
    # Each prompt's buffer takes 32,768 B a token × 1,000,000 of the prefill banks' 47 GB, so one runs at a time.
    oversized = {"hardware.kv.max_seq_len": 1_000_000, "model.kv_dtype": "bf16"}
    advice = v7xsim.advise(scenario(ONE_CHIP, closed(8, 8, 8, 8), QUANTISED, oversized))
    assert advice.limit == "kv-capacity"
    assert {remedy.name for remedy in advice.remedies if remedy.worth_it} >= {"fp8 KV", "paged KV"}
    assert named(advice.remedies, "fp8 KV").changes[THROUGHPUT] == pytest.approx(1, abs=0.1)


def test_a_load_keeps_its_rate_under_every_remedy():
    workload = {"workload": {"requests": 20, "load": 0.01, "prompt_tokens": 8, "output_tokens": 2}}
    settings = QUANTISED | {"model.weight_dtype": "fp8", "scheduler.max_batch_size": 1}
    advice = v7xsim.advise(scenario(ONE_CHIP, workload, settings))
    assert named(advice.remedies, "int4 weights").changes[THROUGHPUT] == pytest.approx(0, abs=0.01)


@pytest.fixture(scope="module")
def kernels():
    declared = [
        {"operator": "mlp_up", "speedup": 1.2, "hardware": ["h100"], "dtypes": ["int4"], "alignment": 512},
        {"operator": "rope", "speedup": 1.2, "min_tokens": 100_000},
    ]
    # A prompt is one step of 512 tokens and one of 8, and a decode step follows.
    settings = {"hardware.preset": "h100", "software.kernels": declared, "hardware.tensorcore.arrays": 8}
    special = scenario(ONE_CHIP, closed(1, 1, 520, 2), QUANTISED, settings)
    return special, v7xsim.advise(special, fleet={"h100": 30, "mesh": 10}, upkeep=0.01)


def test_a_special_kernel_is_weighed_over_the_fleet(kernels):
    special, advice = kernels
    useful, unused = advice.kernels
    generic_ms = v7xsim.simulate(v7xsim.load_scenario(special, {"software.kernels": []})).e2e_ms.mean
    gain = 1 - v7xsim.simulate(special).e2e_ms.mean / generic_ms
    assert [use.fallback_rate for use in useful.fleet] == pytest.approx([2 / 3, 1])
    assert useful.fallback_rate == pytest.approx(0.75 * 2 / 3 + 0.25)
    assert useful.fleet_gain == pytest.approx(0.75 * gain)
    assert (useful.decision, unused.decision, unused.fallback_rate) == ("keep", "retire", 1)


def test_only_supported_cells_of_the_matrix_gain(kernels):
    matrix = kernels[1].kernels[0].matrix
    assert len(matrix) == 2 * 2 * 6
    gaining = [(cell.hardware, cell.dtype, cell.phase, cell.batch) for cell in matrix if cell.gain]
    assert gaining == [("h100", "int4", "decode", 512)]
    assert sum(cell.supported for cell in matrix) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--fleet", "h100"], "HARDWARE=SHARE"),
        (["--fleet", "h100=lots"], "HARDWARE=SHARE"),
        (["--fleet", "h10=1"], "Did you mean h100"),
        (["--fleet", "h100=-1,a100=2"], "at least 0"),
        (["--fleet", "h100=nan"], "finite"),
        (["--fleet", "h100=1", "--set", "software.kernels=[]"], "declares none"),
        (["--upkeep", "5"], "from 0 to 1"),
        (["--min-gain", "nan"], "from 0 to 1"),
        (["--set", "workload.prompt_tokens=9000000"], "nothing to advise on"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_files(tmp_path, words, message):
    kernel = "software.kernels=[{operator='qkv',speedup=2}]"
    with pytest.raises(v7xsim.InputError, match=message):
        command("advise", *SMALL, "--set", kernel, *words, "--out", tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_the_json_has_the_promised_keys_and_a_notebook_shows_the_report(advice, kernels):
    operators = json.loads(json.dumps(advice.to_dict(), allow_nan=False))["operators"]
    assert operators[0].keys() >= {"name", "share", "bottleneck", "remedies"}
    assert "Keep it" in kernels[1]._repr_html_()
