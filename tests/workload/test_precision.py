"""How weights are stored, and what they are multiplied in."""

import json

import pytest

from v7xsim import load_scenario, step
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
