"""How weights are stored, and what they are multiplied in."""

import json

import pytest
from small_models import CONFIGS, load, saved

from v7xsim import InputError, load_scenario, step
from v7xsim.config.model import Model
from v7xsim.models.layers import Shard
from v7xsim.models.loading import load_model
from v7xsim.runtime.deployment import Deployment

SMALL = {
    "hidden_size": 4096,
    "num_hidden_layers": 2,
    "num_attention_heads": 32,
    "intermediate_size": 8192,
    "vocab_size": 1000,
}


@pytest.mark.parametrize(("dtype", "bits"), [("nvfp4", 4.5), ("mxfp4", 4.25)])
def test_four_bit_floats_carry_their_scales(dtype, bits):
    model = Model(preset="llama3-8b", weight_dtype=dtype)
    shard = Shard(load_model(model), model, 1)
    logits = shard.head(1)[1].parts[0]
    assert logits.reads[0].size_bytes == 4096 * 128_256 * bits / 8
    assert logits.gemms[0].arithmetic == dtype


def test_weight_only_int8_computes_at_the_16_bit_peak(tmp_path):
    def on_a100(activations):
        group = {"weights": {"num_bits": 8, "type": "int"}, "input_activations": activations}
        (path := tmp_path / f"{bool(activations)}.json").write_text(
            json.dumps(SMALL | {"quantization_config": {"config_groups": {"group_0": group}}})
        )
        scenario = load_scenario(None, {"hardware.preset": "a100", "model.config": str(path), "parallel.tensor": 1})
        return Deployment(scenario).peak_flops_per_s, step(scenario, phase="prefill", context=4096).time_ms

    (narrow_peak, narrow_ms), (peak, weight_only_ms) = on_a100({"num_bits": 8, "type": "int"}), on_a100(None)
    assert (narrow_peak, peak) == pytest.approx((624e12, 312e12), rel=0.01)
    flops = 2 * 4096 * 2 * (4 * 4096**2 + 3 * 4096 * 8192)
    assert narrow_ms < flops / 312e9 < weight_only_ms


MOE = SMALL | {"model_type": "qwen2_moe", "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 1024}
MOE |= {"shared_expert_intermediate_size": 512}
FP8 = {"num_bits": 8, "type": "float"}


def group(bits, number_type, inputs=None, targets=("Linear",), **weights):
    return {
        "weights": {"num_bits": bits, "type": number_type} | weights,
        "input_activations": inputs,
        "targets": targets,
    }


def tensors(*groups, **more):
    return {"quant_method": "compressed-tensors", "config_groups": dict(zip("ab", groups, strict=False))} | more


def spared(shape):
    """For each kind of layer, how many there are and their modules in 16 bits."""

    def modules(kind):
        return {matrix.module for linear in kind.linears(shape.hidden, 1) for matrix in linear.matrices}

    return [(count, modules(kind) - {"", *dict(kind.quantised)}) for kind, count in shape.layers]


@pytest.mark.parametrize(
    ("quantisation", "stored", "arithmetic"),
    [
        ({"quant_method": "fp8"}, "fp8", "fp8"),
        ({"quant_method": "mxfp4"}, "mxfp4", "bf16"),
        ({"quant_method": "gptq", "bits": 8}, "int8", "bf16"),
        ({"quant_method": "awq", "w_bit": 2}, "int2", "bf16"),
        ({"quant_method": "eetq"}, "int8", "bf16"),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, "int8", "int8"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "nvfp4", "nvfp4"),
        ({"quant_algo": "W4A16_NVFP4"}, "nvfp4", "bf16"),
        ({"quant_algo": "W4A8_AWQ"}, "int4", "fp8"),
        ({"quant_algo": "W8A16"}, "int8", "bf16"),
        (tensors(group(8, "float")), "fp8", "bf16"),
        (tensors(group(4, "int", FP8)), "int4", "fp8"),
        (tensors(group(4, "float", group_size=32)), "mxfp4", "bf16"),
    ],
)
def test_each_method_has_a_stored_dtype_and_an_arithmetic(tmp_path, quantisation, stored, arithmetic):
    shape = load(tmp_path, SMALL | {"quantization_config": quantisation})
    assert (shape.attention_dtype, shape.mlp_dtype, shape.head_dtype, shape.kv_dtype) == (
        stored,
        stored,
        "bf16",
        "bf16",
    )
    assert Shard(shape, Model(), 1).arithmetic(stored) == arithmetic


@pytest.mark.parametrize(
    "quantisation", [{"quant_method": "gptq", "bits": 4, "lm_head": True}, tensors(group(4, "int", None, ["lm_head"]))]
)
def test_the_head_is_quantised_if_it_is_named(tmp_path, quantisation):
    assert load(tmp_path, SMALL | {"quantization_config": quantisation}).head_dtype == "int4"


@pytest.mark.parametrize("quantisation", [{"quant_method": "gptq", "bits": 3}, {"quant_method": "aqlm"}])
def test_an_unknown_quantisation_needs_a_weight_dtype(tmp_path, quantisation):
    table = SMALL | {"quantization_config": quantisation}
    with pytest.raises(InputError, match=r"Set model\.weight_dtype"):
        load(tmp_path, table)
    assert load(tmp_path, table, weight_dtype="int4").hidden == 4096


ATTENTION = {f"attention.{name}_proj" for name in "qkvo"}
SHARED = {f"shared.{name}_proj" for name in ("gate", "up", "down")}


@pytest.mark.parametrize(
    ("table", "ignore", "expected"),
    [
        (SMALL, ["lm_head", "gate", "vision_model.model.layers.0.self_attn.q_proj", "model.visual*"], [(2, set())]),
        (SMALL, [f"language_model.model.layers.{layer}.self_attn" for layer in (0, 1)], [(2, ATTENTION)]),
        (SMALL, ["model.language_model.layers.1.mlp.down_proj"], [(1, set()), (1, {"mlp.down_proj"})]),
        (SMALL, [r"re:language_model\..*\.(k|o)_proj$"], [(2, {"attention.k_proj", "attention.o_proj"})]),
        (SMALL, ["model.layers.0.self_attn*"], [(1, ATTENTION), (1, set())]),
        (SMALL, ["model.layers.*.self_attn"], [(2, ATTENTION)]),
        (SMALL, ["qkv_proj"], [(2, ATTENTION - {"attention.o_proj"})]),
        (MOE, ["re:.*shared_expert.*", "re:.*mlp.gate$"], [(2, SHARED)]),
        (MOE, ["re:^(?!.*experts).*"], [(2, ATTENTION | SHARED)]),
        (MOE, ["model.layers.0.mlp.experts.0.down_proj"], [(1, {"experts.down_proj"}), (1, set())]),
        (CONFIGS["mamba"], ["backbone.layers.0.mixer.out_proj", "backbone.layers.3.mixer.out_proj"],
         [(2, {"recurrence.out_proj"}), (1, set()), (1, set())]),
    ],
)  # fmt: skip
def test_the_modules_that_are_listed_stay_in_16_bits(tmp_path, table, ignore, expected):
    assert (
        spared(load(tmp_path, table | {"quantization_config": tensors(group(8, "float"), ignore=ignore)})) == expected
    )


def test_a_step_reads_each_matrix_in_its_own_dtype(tmp_path):
    def read_bytes(quantisation):
        changes = saved(tmp_path, SMALL | {"quantization_config": quantisation})
        program = Deployment(load_scenario(None, changes | {"parallel.tensor": 1})).instances[0].programs[0]
        return sum(program.resident_bytes()["weights"].values())

    plain, attention, mlp = read_bytes(None), 4096 * 4096, 4096 * 8192
    mixed = tensors(group(8, "float"), group(4, "int", None, ["re:.*up_proj"]), ignore=["layers.0.self_attn.k_proj"])
    assert plain - read_bytes(mixed) == 7 * attention + 4 * mlp + 2 * 1.5 * mlp
    by_module = {"quant_algo": "MIXED_PRECISION", "quantized_layers": {"model.layers.1.mlp": {"quant_algo": "FP8"}}}
    assert plain - read_bytes(by_module) == 3 * mlp
    assert plain - read_bytes({"quant_method": "gptq", "bits": 8, "dynamic": {"-:.*attn.*": {}}}) == 6 * mlp


def test_experts_may_have_a_dtype_of_their_own(tmp_path):
    shape = load(tmp_path, MOE | {"expert_dtype": "fp4", "quantization_config": {"quant_method": "fp8"}})
    dtypes = dict(shape.layers[0][0].quantised)
    assert [dtypes[f"{block}.up_proj"] for block in ("experts", "shared")] == ["mxfp4", "fp8"]


@pytest.mark.parametrize("name", ["", "config.json"])
def test_a_modelopt_sidecar_gives_the_weights_and_the_cache(tmp_path, name):
    sidecar = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8", "exclude_modules": ["model.layers.*.self_attn*"]}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps({"producer": {}, "quantization": sidecar}))
    saved(tmp_path, SMALL)
    shape = load_model(Model(config=str(tmp_path / name)))
    assert (shape.attention_dtype, shape.mlp_dtype, shape.kv_dtype) == ("bf16", "nvfp4", "fp8")


@pytest.mark.parametrize(("algorithm", "dtype"), [(None, "bf16"), ("W8A8_SQ_PER_CHANNEL", "int8")])
def test_a_sidecar_may_name_smoothquant_or_no_algorithm(tmp_path, algorithm, dtype):
    sidecar = {"quant_algo": algorithm, "kv_cache_quant_algo": None}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": sidecar}))
    saved(tmp_path, SMALL)
    shape = load_model(Model(config=str(tmp_path)))
    assert (shape.mlp_dtype, shape.kv_dtype) == (dtype, "bf16")


@pytest.mark.parametrize("weights", [(), (group(8, "float"),)])
@pytest.mark.parametrize(("kv_dtype", "value_bytes"), [("auto", 1), ("bf16", 2)])
def test_a_checkpoints_cache_is_followed_unless_the_scenario_sets_one(tmp_path, weights, kv_dtype, value_bytes):
    changes = saved(tmp_path, SMALL | {"quantization_config": tensors(*weights, kv_cache_scheme=FP8)})
    scenario = load_scenario(None, changes | {"model.kv_dtype": kv_dtype, "parallel.tensor": 1})
    assert Deployment(scenario).instances[0].programs[0].kv_bytes_per_token() == [2 * 2 * 4096 * value_bytes]


def test_an_unknown_cache_needs_a_kv_dtype(tmp_path):
    table = SMALL | {"quantization_config": {"quant_method": "fp8", "kv_cache_scheme": {"num_bits": 3}}}
    with pytest.raises(InputError, match=r"Set model\.kv_dtype"):
        load(tmp_path, table)
    assert load(tmp_path, table, kv_dtype="int4").mlp_dtype == "fp8"
