"""A layer's FLOPs and bytes against a count by hand, and the passes over its operators."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support import (
    ACTIVE_EXPERTS,
    ATTENTION_WEIGHTS,
    EXPERTS,
    HEAD_DIM,
    HEAD_WEIGHTS,
    HEADS,
    HIDDEN,
    KV_BYTES,
    LAYERS,
    MLP_WEIGHTS,
    STEP_WEIGHTS,
    WIDTH,
    WINDOW,
    hw,
    one_step,
    seeded,
    tiny,
)

from v7xsim.config.model import Model
from v7xsim.config.scenario import Software
from v7xsim.models.blocks import Attention, Latent, Mlp
from v7xsim.models.caches import causal_pairs
from v7xsim.models.layer_input import Attended, LayerInput
from v7xsim.models.layers import Shard
from v7xsim.models.loading import load_model
from v7xsim.models.operators import Kernel
from v7xsim.models.passes import apply_software
from v7xsim.models.shape import LayerKind, ModelShape

PAIR_FLOPS = 2 * 2 * HEADS * HEAD_DIM  # a query against a key, and the weighted value


def layer(step, tensor=1, **options):
    shape = load_model(tiny().model)
    return Shard(shape, Model(**options), tensor).layer(shape.layers[0][0], step)


def works(operators):
    return [work for operator in operators if isinstance(operator, Kernel) for work in operator.parts]


def bytes_by_region(operators):
    sizes = Counter()
    for traffic in (traffic for work in works(operators) for traffic in work.reads + work.writes):
        sizes[traffic.region] += traffic.size_bytes
    return sizes


@seeded(100)
@given(st.integers(1, 40), st.integers(0, 40), st.none() | st.integers(1, 60))
def test_causal_pairs_are_those_of_the_mask(new, past, window):
    assert causal_pairs(new, past, window) == sum(min(query + 1, window or 99) for query in range(past, past + new))


@seeded(30)
@given(st.sampled_from([1, 2, 4, 8]), st.integers(0, 9), st.integers(1, 99), st.integers(0, 99))
def test_the_chips_of_any_split_do_a_layers_flops_exactly_once(tensor, decodes, new, past):
    step = LayerInput(decodes + new, decodes=decodes, attended=(Attended(50 * decodes),), chunks=((new, past),))
    pairs = 50 * decodes + new * past + new * (new + 1) / 2
    expected = 2 * (decodes + new) * (ATTENTION_WEIGHTS + MLP_WEIGHTS) + pairs * PAIR_FLOPS
    assert tensor * sum(work.flops for work in works(layer(step, tensor))) == approx(expected)


@pytest.mark.parametrize(
    ("weight_dtype", "kv_dtype", "weight_bytes", "kv_share"), [("bf16", "bf16", 2, 1), ("int4", "fp8", 0.5, 0.5)]
)
def test_a_layer_moves_its_weights_once_and_the_kv_that_it_attends_to(weight_dtype, kv_dtype, weight_bytes, kv_share):
    step = LayerInput(13, decodes=3, attended=(Attended(500),), chunks=((10, 20),))
    sizes = bytes_by_region(layer(step, weight_dtype=weight_dtype, kv_dtype=kv_dtype))
    token_bytes = KV_BYTES / LAYERS * kv_share
    assert sizes["weights"] == (ATTENTION_WEIGHTS + MLP_WEIGHTS) * weight_bytes
    assert (sizes["kv_decode"], sizes["kv_prefill"]) == ((500 + 3) * token_bytes, (30 + 10) * token_bytes)


@pytest.mark.parametrize(
    ("model", "phase", "flops"),
    [
        ("dense", "decode", 2 * STEP_WEIGHTS + LAYERS * 100 * PAIR_FLOPS),
        ("windowed", "decode", 2 * STEP_WEIGHTS + LAYERS * WINDOW * PAIR_FLOPS),
        (
            "moe",
            "decode",
            2 * (STEP_WEIGHTS + LAYERS * ((ACTIVE_EXPERTS - 1) * MLP_WEIGHTS + HIDDEN * EXPERTS))
            + LAYERS * 100 * PAIR_FLOPS,
        ),
        ("dense", "prefill", 2 * 100 * (STEP_WEIGHTS - HEAD_WEIGHTS) + 2 * HEAD_WEIGHTS + LAYERS * 5050 * PAIR_FLOPS),
    ],
)
def test_the_components_count_a_steps_flops(model, phase, flops):
    assert one_step({"parallel.tensor": 4}, model=model, phase=phase, batch=3, context=100).flops == approx(3 * flops)


@pytest.mark.parametrize("query_rank", [0, 384])
def test_latent_attention_reads_its_matrices_and_one_vector_a_token_on_every_chip(query_rank):
    kind = LayerKind(Attention(8, 8, 192, latent=Latent(query_rank, 512, 64, 128)), Mlp(WIDTH))
    shape = ModelShape("latent", HIDDEN, 2048, 4096, ((kind, 1),))
    step = LayerInput(1, decodes=1, attended=(Attended(100),))
    whole, quarter = (bytes_by_region(Shard(shape, Model(), tensor).layer(kind, step)) for tensor in (1, 4))
    queries = query_rank * (HIDDEN + 8 * 192) if query_rank else HIDDEN * 8 * 192
    assert whole["weights"] == 2 * (queries + HIDDEN * 576 + 512 * 8 * 256 + 8 * 128 * HIDDEN + MLP_WEIGHTS)
    assert whole["kv_decode"] == quarter["kv_decode"] == 101 * 576 * 2


@pytest.mark.parametrize(
    ("software", "kernels"),
    [(Software(), 9), (Software(fusion="epilogue"), 5), (Software(layout="mixed"), 11), (Software(fusion="none"), 37)],
)
def test_passes_change_kernels_and_activations_but_no_arithmetic(software, kernels):
    before = layer(LayerInput(16, chunks=((16, 0),)))
    after = apply_software(before, software, ())
    assert len(after) == kernels
    for name in ("flops", "vector_flops"):
        assert sum(getattr(work, name) for work in works(after)) == approx(
            sum(getattr(work, name) for work in works(before))
        )
    old, new = bytes_by_region(before), bytes_by_region(after)
    assert (new.pop("activations") > old.pop("activations")) is (kernels > 9)
    assert new == old


def test_fusing_into_gemms_saves_the_trips_between_them():
    before = layer(LayerInput(1, chunks=((1, 0),)))
    after = apply_software(before, Software(fusion="epilogue"), ())
    # Each value between a GEMM and its neighbour was written once and read once.
    saved_values = 2 * HIDDEN + 12 * HEAD_DIM + 2 * WIDTH
    assert bytes_by_region(before)["activations"] - bytes_by_region(after)["activations"] == 2 * 2 * saved_values


@pytest.mark.parametrize(
    ("limits", "speedup"),
    [
        ({}, 4),
        ({"hardware": ["v7x"], "dtypes": ["bf16"], "min_tokens": 64, "max_tokens": 64, "alignment": 32}, 4),
        ({"hardware": ["h100"]}, 1),
        ({"dtypes": ["int8"]}, 1),
        ({"min_tokens": 65}, 1),
        ({"max_tokens": 63}, 1),
        ({"alignment": 48}, 1),
    ],
)
def test_a_special_kernel_runs_only_where_it_applies(limits, speedup):
    kernels = {"software.kernels": [{"operator": "activation", "speedup": 4} | limits]}
    timed = one_step(hw(srf__vector_tflops=0.001), kernels, phase="prefill")
    time_ms = next(row.time_ms for row in timed.operators if row.name == "activation")
    assert time_ms == approx(LAYERS * 5 * 64 * WIDTH / 1e6 / speedup, rel=0.001)
