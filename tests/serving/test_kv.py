"""The KV cache: growth, bank choice, alignment, garbage collection, mirroring, pages and windows."""

import pytest
from pytest import approx
from support import KV_BYTES, WINDOW, between, closed, hw, kv_room, run, run_events, tiny, watch

from v7xsim import simulate

NO_REFRESH = hw(hbm__refresh="off")


@pytest.mark.parametrize(
    ("output", "factor", "outgrown"), [(2, 2, []), (9, 2, [1, 2, 4]), (10, 2, [1, 2, 4, 8]), (10, 4, [1, 4])]
)
@pytest.mark.parametrize("runner", [run, run_events])
def test_the_decode_buffer_grows_by_copying(runner, output, factor, outgrown):
    # The last token is never fed back, so it has no KV.
    result = runner(closed(1, 1, output), hw(kv__growth_factor=factor))
    assert result.counters["kv_resizes"] == result.counters["health_checks"] == len(outgrown)
    assert result.counters["kv_copy_bytes"] == approx(2 * sum(outgrown) * KV_BYTES)


def test_both_buffers_exist_while_one_is_copied():
    assert run(closed(1, 64, 100)).memory.kv_peak_gb * 1e9 == approx((64 + 64 + 128) * KV_BYTES)


@pytest.mark.parametrize(("balance", "rate_gb_s"), [(True, 212), (False, 128)])
def test_a_resize_inside_the_step_stalls_it_and_one_ahead_does_not(balance, rate_gb_s):
    scenario = closed(1, 1, 200) | NO_REFRESH | hw(kv__balance_banks=balance)
    ahead, inside = run(scenario), run(scenario, hw(kv__resize_ahead=False))
    # Between two banks the copy engine is the limit; within one, the bank is.
    assert ahead.time_s["kv_copies"] == 0
    assert inside.time_s["kv_copies"] == approx(2 * 255 * KV_BYTES / (rate_gb_s * 1e9))
    assert inside.duration_s - ahead.duration_s == approx(inside.time_s["kv_copies"], rel=0.01)
    # The slowest gap has the last copy, of 128 tokens, and reads 129 tokens where the median one reads 100.
    assert inside.itl_ms.max - ahead.itl_ms.p50 == approx((2 * 128 / rate_gb_s + 29 / 128) * KV_BYTES / 1e6, rel=0.1)


def decode_bank_reads(result):
    return [result.bank_bytes[bank].get("kv_reads", 0) for bank in (2, 3)]


KV_HEAVY = closed(256, 1, between(600, 1000)) | NO_REFRESH | hw(hbm__placement="striped", tensorcore__arrays=64)


def test_taking_the_less_used_bank_halves_the_time_of_kv_reads():
    balanced, lopsided = run(KV_HEAVY), run(KV_HEAVY, hw(kv__balance_banks=False, kv__migration=False))
    first, second = decode_bank_reads(balanced)
    assert first / second == approx(1, abs=0.05)
    assert lopsided.time_s["kv_reads"] == approx((first + second) / 128e9, rel=0.02)
    assert balanced.time_s["kv_reads"] == approx((first + second) / 256e9, rel=0.05)


def test_the_car_moves_new_buffers_only_off_a_bank_that_is_over_85_percent_busy():
    careless = KV_HEAVY | hw(kv__balance_banks=False)
    light, heavy = run(careless, {"workload.output_tokens": 60}), run(careless)
    assert light.counters["kv_migrations"] == 0
    assert heavy.counters["kv_migrations"] > 0
    # Buffers move until bank 2 is back at the limit, and no further. The last resize comes at the 512th token.
    decodes = [step for step in watch(careless).steps if step.shape.decodes]
    before, after = decodes[510:512]
    assert after.shape.kv_tokens[0][1] * KV_BYTES / 128e-3 / before.time_ps == approx(0.85, abs=0.005)


@pytest.mark.parametrize(("align_bytes", "read_back"), [(256, False), (1, False), (1, True)])
def test_alignment_prevents_phantom_writes_and_reading_back_catches_them(align_bytes, read_back):
    # Each request has one decode buffer, and one token that depends on it.
    result = run(
        closed(4000, 1, 2, concurrency=64),
        hw(kv__align_bytes=align_bytes, kv__read_back=read_back, kv__phantom_write_rate=0.1),
    )
    hit = result.counters["phantom_writes"]
    assert hit == (0 if align_bytes == 256 else approx(400, abs=3 * 19))
    assert result.counters["phantom_writes_caught"] == hit * read_back
    assert result.reliability.tokens_corrupted == hit * (not read_back)


def test_buffers_are_rounded_up_to_their_alignment():
    assert run_events(closed(1, 3, 1), hw(kv__align_bytes=5000)).memory.kv_peak_gb * 1e9 == approx(10_000 + 5000)


def test_a_fixed_max_seq_len_wastes_memory_and_refuses_longer_prompts():
    fixed = hw(kv__max_seq_len=100)
    assert run_events(closed(1, 3, 1), fixed).memory.kv_peak_gb * 1e9 == approx(101 * KV_BYTES)
    assert "max_seq_len" in next(iter(run_events(closed(1, 101, 1), fixed).requests.reasons))


@pytest.mark.parametrize(("collects", "completed"), [(True, 30), (False, 20)])
def test_without_garbage_collection_the_decode_banks_fill(collects, completed):
    # Each request leaves one token's buffer, and two banks hold ten each.
    result = run(closed(30, 1, 2, concurrency=1), kv_room(10), hw(kv__garbage_collection=collects))
    assert (result.requests.completed, result.requests.failed) == (completed, 30 - completed)
    assert result.counters["HBM3E_OOM"] == 30 - completed
    assert result.counters["kv_leaked_bytes"] == (0 if collects else 20 * KV_BYTES)


def test_a_closed_loop_ends_even_if_its_requests_fail_in_no_time():
    loop = {"workload": {"kind": "closed", "duration_s": 10, "prompt_tokens": 64, "output_tokens": 8}}

    def stop_a_spin(ended, _):
        assert ended < 20_000, "the clock has stopped"

    scenario = tiny(loop, kv_room(100), hw(kv__policy="paged", kv__garbage_collection=False))
    assert simulate(scenario, on_progress=stop_a_spin).requests.failed > 0


def test_mirroring_sends_every_tokens_kv_to_the_partner_and_doubles_its_memory():
    plain, mirrored = (run_events(closed(1, 64, 2), hw(kv__mirror=mirror)) for mirror in (False, True))
    assert {(link.source, link.target): link.bytes for link in mirrored.fabric.links if link.bytes} == {
        (0, 1): 65 * KV_BYTES
    }
    assert mirrored.memory.kv_peak_gb == approx(2 * plain.memory.kv_peak_gb)


def test_pages_hold_whole_blocks_and_are_never_copied():
    result = run(closed(1, 64, 100), hw(kv__policy="paged"))
    assert result.counters["kv_copy_bytes"] == 0
    assert result.memory.kv_peak_gb * 1e9 == approx(11 * 16 * KV_BYTES)  # for 64 + 99 tokens


@pytest.mark.parametrize("policy", ["two-buffer", "paged"])
@pytest.mark.parametrize("prompt", [10, WINDOW - 1, 100])
def test_a_sliding_window_caps_what_each_step_attends_to(policy, prompt):
    _, steps, _ = watch(closed(1, prompt, 80), hw(kv__policy=policy), model="half-windowed")
    attended = [sorted(map(sum, step.shape.kv_tokens)) for step in steps[1:]]
    assert attended == [[min(prompt + token, WINDOW), prompt + token] for token in range(1, 80)]


@pytest.mark.parametrize("policy", ["two-buffer", "paged"])
def test_a_window_lets_a_request_fit_that_otherwise_never_would(policy):
    scenario = closed(1, 500, 500) | kv_room(2 * WINDOW) | hw(kv__policy=policy)
    assert run(scenario, model="windowed").requests.completed == 1
    assert "can never fit" in next(iter(run(scenario).requests.reasons))
