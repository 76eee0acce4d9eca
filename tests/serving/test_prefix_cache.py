"""Shared blocks: references, what can be hit when, and the order of eviction."""

import pytest
from pytest import approx
from support import KV_BYTES, closed, hashed, hw, kv_room, watch

from v7xsim import load_scenario, simulate

PAGED = hw(kv__policy="paged")


def cached(*changes):
    return [row.cached_tokens for row in watch(*changes).rows]


def test_running_requests_hold_one_copy_of_a_long_prefix():
    requests = hashed(
        *[(0.1 * index, 16_896, 2000, [*range(32), 100 + index]) for index in range(64)], block_tokens=512
    )
    h100 = {"hardware.preset": "h100", "model.preset": "llama3.1-8b", "parallel.tensor": 1}
    result = simulate(load_scenario(None, h100 | requests))
    # At 128 KiB a token: the prefix once, and 512 + 2,000 tokens for each, less what the first ones free early.
    assert 15 < result.memory.kv_peak_gb <= (16_384 + 64 * 2512) * 131_072 / 1e9 < 25
    assert not result.overloaded and result.ttft_ms.p99 < 2000


@pytest.mark.parametrize(("policy", "own"), [("paged", 16), ("two-buffer", 8 + 1)])
def test_blocks_can_be_hit_by_the_batch_that_computes_them(policy, own):
    _, steps, rows = watch(hashed((0, 72, 1, [1, 2, 3]), (0, 72, 1, [1, 2, 4]), block_tokens=32), hw(kv__policy=policy))
    assert [row.cached_tokens for row in rows] == [0, 64]
    assert [(step.shape.chunks, step.kv_bytes / KV_BYTES) for step in steps] == [(((72, 0), (8, 64)), 64 + 2 * own)]


@pytest.mark.parametrize(("policy", "hit"), [("paged", 48), ("two-buffer", 63)])
def test_the_last_token_is_always_computed_which_can_cost_a_block(policy, hit):
    assert cached(hashed((0, 64, 1, [1, 2]), (1, 64, 1, [1, 2]), block_tokens=32), hw(kv__policy=policy)) == [0, hit]


def test_a_block_is_keyed_by_its_whole_prefix():
    requests = hashed((0, 70, 1, [1, 2, 0]), (1, 70, 1, [3, 4, 0]), (2, 70, 1, [1, 4, 0]), block_tokens=32)
    assert cached(requests, PAGED) == [0, 0, 32]


def test_eviction_takes_the_blocks_freed_longest_ago_and_a_tail_first():
    # Ten blocks of room. A and B leave four each, and C's five take the two free ones and the last three of A.
    first = [(0, 64, 1, [1]), (1, 64, 1, [2]), (2, 80, 1, [3, 4])]
    for again, hit in (([1, 9], 16), ([2, 9], 64)):
        assert cached(hashed(*first, (3, 65, 1, again), block_tokens=64), PAGED, kv_room(40))[-1] == hit


def test_a_preempted_request_computes_only_what_is_no_longer_cached():
    # Both reach 6 of the 12 blocks. The first then takes one more, which was the last of the second.
    steps = watch(closed(2, 60, 40), kv_room(50), PAGED, {"scheduler.prefix_cache": True}).steps
    assert [step.shape.chunks for step in steps if step.shape.chunks][1] == ((97 - 80, 80),)


def test_a_prompt_takes_its_blocks_chunk_by_chunk():
    steps = watch(closed(1, 100, 1), PAGED, {"scheduler.max_batch_tokens": 40}).steps
    assert [step.kv_bytes / KV_BYTES for step in steps] == approx([48, 80, 112])
