"""The rules in which serving engines differ: admission, preemption, chunking, graphs, memory and the prefix cache."""

from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from random_runs import ENGINE_RULES
from small_models import CONFIGS, saved
from support import (
    DESCRIPTORS,
    EVENT,
    FAST,
    between,
    closed,
    hashed,
    hw,
    kv_room,
    one_step,
    play,
    ready,
    run,
    seeded,
    tiny,
    trace,
    watch,
)

from v7xsim import InputError, load_scenario, simulate
from v7xsim.runtime.deployment import Deployment
from v7xsim.serving.runs.run import Hooks
from v7xsim.serving.speedups import Speedups

BOTH = pytest.mark.parametrize("fidelity", [FAST, EVENT], ids=["fast", "event"])
ROOM_FOR_200 = kv_room(50) | hw(kv__policy="paged", kv__block_tokens=1)
WHOLE_OUTPUT = {"scheduler.admission": "whole-output"}
DRAFTS = {"speculation.drafter": "mtp", "speculation.draft_tokens": 3}
GIB, MIB = 2**30, 2**20


def real(engine, chip, model="llama3.1-8b", tensor=1, *changes):
    keys = {"engine.preset": engine, "hardware.preset": chip, "model.preset": model, "parallel.tensor": tensor}
    for change in changes:
        keys |= change
    return load_scenario(None, keys)


def new_tokens(steps):
    return [[new for new, _ in step.shape.chunks] for step in steps if step.shape.chunks]


# Admission and preemption


@BOTH
@pytest.mark.parametrize(("output", "at_once"), [(47, 3), (48, 2), (81, 2), (82, 1)])
def test_whole_output_admits_as_many_requests_as_can_finish(fidelity, output, at_once):
    # A request ends with 20 + output - 1 tokens of KV: 66, 67, 100 or 101 of the 200.
    result, steps, _ = watch(fidelity, ROOM_FOR_200, WHOLE_OUTPUT, closed(3, 20, output))
    assert (max(step.shape.decodes for step in steps), result.counters["preemptions"]) == (at_once, 0)


def test_admission_by_the_prompt_starts_all_and_preempts_later():
    result, steps, _ = watch(ROOM_FOR_200, closed(3, 20, 81))
    assert new_tokens(steps)[0] == [20, 20, 20] and result.counters["preemptions"] > 0


def test_whole_output_counts_a_shared_prefix_once():
    # The prefix takes 100 tokens, and each request 30 of its own: 100 + 3 × 30 fit, and a fourth does not.
    requests = hashed(*[(0, 110, 21, [1, 2 + index]) for index in range(4)], block_tokens=100)
    assert new_tokens(watch(ROOM_FOR_200, WHOLE_OUTPUT, requests).steps)[0] == [110, 10, 10]


FALLING = {
    "scheduler.policy": "prefill-first",
    "scheduler.admission": "falling-share",
    "scheduler.reserve_last_share": 0.1,
    "scheduler.reserve_fall_steps": 60,
}


@BOTH
def test_a_falling_share_admits_in_the_step_in_which_the_reserve_has_shrunk_enough(fidelity):
    # The second request needs 120 of the 200 tokens. After s decodes the first claims 20 + s + (0.7 - 0.01 s)(100 - s),
    # rounded down: 81 after 16 steps, and 80 after 17.
    steps = watch(fidelity, ROOM_FOR_200, FALLING, closed(2, 20, 101)).steps
    assert [index for index, step in enumerate(steps) if step.shape.chunks][:2] == [0, 1 + 17]


def test_a_falling_share_counts_the_steps_that_fast_forward_ran_at_once():
    played = ready(tiny(FALLING, hw(kv__policy="paged"), closed(1, 20, 41)))
    played.play()
    assert played.engines[0].queues.output_reserve.share == approx(0.7 - 40 * 0.01)


def test_a_falling_share_counts_only_the_first_tokens_of_a_long_output():
    for most_tokens, first_step in ((80, [20, 20]), (81, [20])):
        limit = {"scheduler.reserve_most_tokens": most_tokens}
        assert new_tokens(watch(ROOM_FOR_200, FALLING, limit, closed(2, 20, 150)).steps)[0] == first_step


def test_after_a_preemption_the_share_is_what_the_survivors_have_generated():
    played, shares = ready(tiny(ROOM_FOR_200, FALLING, {"scheduler.reserve_most_tokens": 1}, closed(2, 20, 150))), []
    queues = played.engines[0].queues
    reserve, queues.output_reserve = queues.output_reserve, Mock(wraps=queues.output_reserve)
    queues.output_reserve.after_preemption = lambda: (reserve.after_preemption(), shares.append(reserve.share))
    played.play()
    # Memory is full when each has 100 tokens of KV, and so 81 of output.
    assert shares[0] == approx((81 + 20) / 150)


@pytest.mark.parametrize(("victim", "preempted"), [("newest", [0, 0, 1]), ("least-output", [0, 1, 0])])
def test_the_victim_is_the_newest_or_has_the_longest_prompt_of_those_with_least_output(victim, preempted):
    rows = watch(ROOM_FOR_200, {"scheduler.victim": victim}, trace((0, 40, 30), (0, 60, 30), (0, 40, 30))).rows
    assert [row.preemptions for row in rows] == preempted


def test_fewer_output_tokens_make_a_victim_before_a_longer_prompt_does():
    rules = {"scheduler.victim": "least-output", "scheduler.max_batch_tokens": 100}
    assert [row.preemptions for row in watch(ROOM_FOR_200, rules, trace((0, 100, 40), (0, 50, 40))).rows] == [0, 1]


def test_trtllm_reserves_room_for_the_whole_output_and_never_preempts():
    scenario = real("trtllm", "h100", "llama3.1-8b", 1, closed(256, 1000, 3000))
    result = simulate(scenario)
    # A request ends with 4,000 tokens of 128 KiB.
    request_gb = 4000 * 131_072 / 1e9
    assert result.counters["preemptions"] == 0
    assert result.memory.kv_peak_gb == approx(result.memory.kv_capacity_gb // request_gb * request_gb, rel=0.01)


# Chunks and the token budget


@pytest.mark.parametrize(
    ("policy", "chunk", "expected"),
    [
        ("chunked", "auto", [[60, 40], [20, 79], [71]]),
        ("chunked", False, [[60], [60], [150]]),
        ("prefill-first", "auto", [[60], [60], [150]]),
        ("prefill-first", True, [[60, 40], [20, 80], [70]]),
    ],
)
def test_a_prompt_that_exceeds_the_budget_is_cut_or_waits(policy, chunk, expected):
    rules = {"scheduler.policy": policy, "scheduler.chunk_prompts": chunk, "scheduler.max_batch_tokens": 100}
    assert new_tokens(watch(rules, trace((0, 60, 2), (0, 60, 1), (0, 150, 1))).steps) == expected


def test_a_prompt_that_may_not_be_cut_waits_for_the_decodes_to_leave_it_room():
    rules = {"scheduler.chunk_prompts": False, "scheduler.max_batch_tokens": 100}
    steps = watch(rules, trace((0, 10, 4), (0, 100, 1))).steps
    assert [step.shape.tokens for step in steps] == [10, 1, 1, 1, 100]


@pytest.mark.parametrize("engine", ["sglang", "trtllm"])
def test_cached_tokens_cost_no_budget(engine):
    # Each later prompt has 9,984 of its 10,000 tokens in the cache, so all 20 fit in one step of 8,192.
    requests = hashed(*[(min(index, 1), 10_000, 1, [1, 2 + index]) for index in range(21)], block_tokens=9984)
    steps = watch({"hardware.preset": "h100", "engine.preset": engine}, requests).steps
    assert new_tokens(steps) == [*([[8192], [1808]] if engine == "sglang" else [[10_000]]), [16] * 20]


def test_sglang_runs_48_requests_and_does_not_overlap_when_it_speculates():
    scenario = tiny({"hardware.preset": "h100", "engine.preset": "sglang"}, DRAFTS, closed(60, 8, 8))
    steps = watch({"hardware.preset": "h100", "engine.preset": "sglang"}, DRAFTS, closed(60, 8, 8)).steps
    assert (max(step.shape.decodes for step in steps), scenario.engine.scheduling) == (48, "synchronous")
    assert load_scenario(scenario, {"scheduler.max_batch_size": 64}).scheduler.max_batch_size == 64
    for off in ({"speculation": None}, {"speculation.draft_tokens": 0}, {"speculation.drafter": "none"}):
        assert load_scenario(scenario, off).scheduler.max_batch_size == 2048


def test_sglang_divides_its_chunk_among_ranks_and_routes_in_turn():
    ranks = {"hardware.preset": "h100", "engine.preset": "sglang", "parallel.tensor": 4, "parallel.attention": "data"}
    result, steps, _ = watch(ranks, closed(1, 5000, 1), model="moe")
    assert new_tokens(steps) == [[2048], [2048], [904]]
    scenario = result.scenario
    assert (scenario.parallel.routing, scenario.scheduler.reserve_first_share) == ("round-robin", approx(0.7 * 0.3))


# Graphs


@BOTH
@pytest.mark.parametrize(
    ("rules", "batch", "is_eager"),
    [
        (DRAFTS, 2, False),
        (DRAFTS, 3, True),
        (DRAFTS | {"engine.bucket_unit": "requests"}, 8, False),
        (DRAFTS | {"engine.bucket_unit": "requests"}, 9, True),
        ({"engine.pads_to_bucket": False}, 8, False),
        ({"engine.pads_to_bucket": False}, 7, True),
    ],
)
def test_a_graph_holds_the_steps_that_fit_its_bucket(fidelity, rules, batch, is_eager):
    engine = {"engine.graphs": "decode", "engine.buckets": [1, 8]} | hw(host__eager_launch_us=1000)
    time_ms = one_step({"hardware.preset": "h100"}, engine, rules, fidelity, batch=batch).time_ms
    assert time_ms >= DESCRIPTORS - 1 if is_eager else time_ms < 2


@pytest.mark.parametrize(
    ("engine", "chip", "largest"),
    [
        ("sglang", "h100", 160),
        ("sglang", "h200", 256),
        ("sglang", "b200", 512),
        ("vllm", "h100", 512),
        ("vllm", "b200", 8192),
        ("trtllm", "b200", 128),
    ],
)
def test_the_largest_graph_depends_on_the_chip(engine, chip, largest):
    assert max(real(engine, chip).engine.buckets) == largest


def test_a_new_chip_gets_the_limits_of_its_memory(tmp_path):
    (chip := tmp_path / "chip.toml").write_text('preset = "h100"\nhbm.bank_capacity_gb = 57.6')
    sglang, vllm = real("sglang", chip), real("vllm", chip)
    assert (max(sglang.engine.buckets), sglang.engine.reserved_gib, vllm.scheduler.max_batch_tokens) == (512, 32, 16384)
    assert load_scenario(vllm, {"hardware.hbm.bank_capacity_gb": 8}).scheduler.max_batch_tokens == 2048


def test_trtllm_pads_33_requests_with_their_drafts_to_40():
    program = Deployment(real("trtllm", "b200", "deepseek-v3", 8, DRAFTS)).instances[0].programs[0]
    assert program.padding(33 * 4) == 7 * 4


def test_a_65th_client_with_drafts_still_has_a_graph_in_trtllm():
    few, more = (
        simulate(real("trtllm", "b200", "deepseek-v3", 8, DRAFTS, closed(clients, 16, 200))).tpot_ms.mean
        for clients in (64, 65)
    )
    assert few < more < few * 72 / 64  # 65 requests are padded to 72


def test_384_clients_still_have_a_graph_in_sglang_on_a_b200():
    scenario = real("sglang", "b200", "llama3.1-70b", 8, closed(384, 16, 200))
    always_captured = load_scenario(scenario, {"engine.graphs": "buckets", "engine.buckets": [384]})
    assert simulate(scenario).itl_ms.p50 == approx(simulate(always_captured).itl_ms.p50, rel=0.01)


@BOTH
def test_a_cold_start_delays_only_the_first_step(fidelity):
    warm, cold = (watch(fidelity, closed(2, 8, 4, 1), {"engine.cold_start_ms": ms}).rows for ms in (0, 50))
    assert [ours.e2e_ms - other.e2e_ms for ours, other in zip(cold, warm, strict=True)] == approx([50, 0], abs=0.01)


# KV memory

H100_BYTES = 81_559 * MIB


@pytest.mark.parametrize(
    ("engine", "changes", "left_for_kv"),
    [
        ("sglang", {}, lambda weights: H100_BYTES - (9.5 + 2 * 0.5) * GIB - weights),
        ("sglang", {"engine.memory_share": 0.95}, lambda weights: 0.95 * H100_BYTES - weights),
        ("trtllm", {}, lambda weights: 0.9 * (H100_BYTES - weights - 5e9)),
        ("vllm", {}, lambda weights: H100_BYTES - weights - 5e9),
    ],
)
def test_each_engine_sizes_the_kv_of_llama_70b_on_two_h100s_by_its_own_rule(engine, changes, left_for_kv):
    instance = Deployment(real(engine, "h100", "llama3.1-70b", 2, changes)).instances[0]
    assert sum(instance.pool_capacities) == approx(left_for_kv(70.554e9), abs=0.01e9)


@pytest.mark.parametrize(
    ("chip", "changes", "gib"),
    [
        ("h100", {"parallel.tensor": 2, "parallel.pipeline": 2}, 9.5 + 4 * 0.5),
        ("h200", DRAFTS, 12 + 0.5 + 2),
        ("b200", {"parallel.tensor": 8, "parallel.attention": "data"}, 32 + 4),
    ],
)
def test_sglangs_reserve_grows_with_chips_drafts_and_ranks(chip, changes, gib):
    scenario = tiny({"hardware.preset": chip, "engine.preset": "sglang"}, changes, model="moe")
    assert Deployment(scenario).instances[0].programs[0].reserved_bytes == gib * GIB


def test_a_reserve_that_leaves_no_room_is_named():
    with pytest.raises(InputError, match=r"reserve of 500 GiB a chip leaves 0.0 GB.*engine.reserved_gib"):
        run({"engine.reserved_gib": 500})


# Windows and states in the prefix cache

PROMPT_ENDS = {"engine.prefix_checkpoints": "prompt-ends"} | hw(kv__policy="paged")


def cached(*changes, model="half-windowed"):
    return [row.cached_tokens for row in watch(*changes, model=model).rows]


def test_a_shared_prefix_is_hit_once_prompts_were_seen_to_diverge_there():
    requests = hashed(*[(index, 128, 1, [1, 2 + index]) for index in range(3)], block_tokens=64)
    assert cached(requests, hw(kv__policy="paged")) == cached(requests, PROMPT_ENDS, model="dense") == [0, 64, 64]
    assert cached(requests, PROMPT_ENDS) == [0, 0, 64]


def test_the_next_turn_resumes_at_the_last_full_block_of_the_previous_prompt():
    session = closed(2, 100, 40, concurrency=1, turns=2) | {"scheduler.prefix_cache": True}
    assert (cached(session, PROMPT_ENDS), cached(session, hw(kv__policy="paged"))) == ([0, 96], [0, 128])


def test_a_longer_prompt_finds_the_checkpoint_of_one_whose_last_hash_covered_part_of_a_block():
    assert cached(hashed((0, 100, 1, [1, 2]), (1, 150, 1, [1, 3, 4]), block_tokens=64), PROMPT_ENDS) == [0, 64]


def twice(prompts, tokens):
    rows = [(10 * index, tokens, 1, [index % prompts]) for index in range(2 * prompts)]
    return hashed(*rows, block_tokens=tokens)


def test_a_checkpoint_is_hit_in_host_memory_too():
    tiers = {"kv_tiers": {"host_gb": 1}}
    assert cached(twice(4, 160), PROMPT_ENDS, kv_room(50), tiers) == [0] * 4 + [144] * 4
    assert cached(twice(4, 160), PROMPT_ENDS, kv_room(50)) == [0] * 8


def test_a_hit_of_a_recurrent_model_ends_at_a_saved_state(tmp_path):
    model = saved(tmp_path, CONFIGS["linear"])
    block = Deployment(tiny(model)).instances[0].programs[0].shard.snapshot_tokens
    block += -block % 16
    requests = hashed(*[(index, 4 * block, 1, [1, 2 + index]) for index in range(3)], block_tokens=2 * block)
    assert cached(model, requests, PROMPT_ENDS) == [0, 0, 2 * block]


@pytest.mark.parametrize(("checkpoints", "most_prompts"), [("prompt-ends", 8), ("every-block", 2)])
def test_vllm_caches_four_times_as_many_long_prompts_with_gemma_3s_layers(tmp_path, checkpoints, most_prompts):
    # 10 of 62 layers have full attention, and the others a window of 1,024. Counted in one layer's KV of 1,024 tokens,
    # a prompt of 8,192 takes 10 × 8 + 52 = 132 with one checkpoint, and 62 × 8 = 496 with every window.
    config = {
        "model_type": "gemma3_text",
        "num_hidden_layers": 62,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "head_dim": 64,
        "vocab_size": 64,
        "max_position_embeddings": 16_384,
        "sliding_window": 1024,
        "sliding_window_pattern": 6,
    }
    vllm = {"hardware.preset": "h100", "engine.preset": "vllm"} | saved(tmp_path, config)
    assert tiny(vllm).engine.prefix_checkpoints == "prompt-ends"
    room_bytes = 1160 * 1024 * 256  # 8 × 132, and 104 to spare
    share = room_bytes / sum(Deployment(tiny(vllm)).instances[0].pool_capacities)
    rules = vllm | {"engine.kv_share": share, "engine.prefix_checkpoints": checkpoints}
    assert cached(rules, twice(most_prompts, 8192))[most_prompts:] == [8128] * most_prompts
    assert sum(cached(rules, twice(most_prompts + 1, 8192))) < 8128 * (most_prompts + 1)


# The speed-ups


@seeded(25)
@given(
    rules=st.sampled_from(ENGINE_RULES[2:]),
    policy=st.sampled_from(["chunked", "prefill-first", "disaggregated"]),
    kv=st.sampled_from([{}, hw(kv__policy="paged", kv__block_tokens=1), hw(kv__policy="paged", kv__block_tokens=4)]),
    model=st.sampled_from(["dense", "half-windowed"]),
    seed=st.integers(0, 999),
)
def test_speedups_make_the_same_batches_when_memory_is_short(rules, policy, kv, model, seed):
    load = closed(16, between(1, 16), between(20, 100), 8, turns=between(1, 2), prefix={"groups": 2, "tokens": 8})
    changes = {"scheduler.policy": policy, "scheduler.prefix_cache": True, "seed": seed}
    scenario = tiny(load, changes, rules, kv, kv_room(70), model=model)

    def batches(speedups):
        steps = []
        play(scenario, Hooks(on_step=steps.append), speedups)
        return [(step.shape, step.kv_bytes) for step in sorted(steps, key=lambda step: (step.group, step.start_ps))]

    assert batches(Speedups()) == batches(Speedups(lockstep=False, block_counts=False, fast_forward=False))
