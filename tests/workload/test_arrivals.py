"""Synthetic load, replay options and the keys that choose them."""

import hashlib
import math
import tomllib
from itertools import islice

import numpy as np
import pytest
import tomli_w

from v7xsim.config.validation import validate
from v7xsim.config.workload import KEYS_OF_KIND, Workload
from v7xsim.errors import InputError
from v7xsim.units import S
from v7xsim.workload.arrivals import length_sample, open_load


def load(seed=0, capacity_per_s=lambda: pytest.fail("capacity was measured"), **keys):
    return open_load(validate(Workload, keys, "workload."), seed, capacity_per_s)


def column(opened, name):
    return np.array([getattr(arrival, name) for arrival in opened.arrivals], float)


def times_s(opened):
    return (column(opened, "time_ps") / S).tolist()


@pytest.fixture
def trace(tmp_path):
    """Five requests in 8 s: a mean gap of 2 s."""
    path = tmp_path / "trace.csv"
    path.write_text("arrival_s,prompt_tokens,output_tokens\n100,10,1\n101,20,2\n102,30,3\n104,40,4\n108,50,5\n")
    return {"kind": "trace", "path": str(path)}


def test_defaults():
    opened = load()
    arrivals = list(opened.arrivals)
    assert (opened.count, len(arrivals), opened.rate_per_s, opened.concurrency) == (1000, 1000, 1, None)
    assert arrivals[0][:3] == (0, 1024, 256)
    assert {type(value) for value in arrivals[-1][:3]} == {int}


def test_poisson_gaps_are_exponential_and_unclipped():
    gaps_s = np.diff(times_s(load(requests=50_000, rate_per_s=4)))
    assert gaps_s.min() >= 0
    assert gaps_s.mean() == pytest.approx(0.25, rel=0.02)
    assert (gaps_s > 0.25).mean() == pytest.approx(math.exp(-1), rel=0.02)
    assert (gaps_s > 1.25).mean() == pytest.approx(math.exp(-5), rel=0.2)


@pytest.mark.parametrize("cv", [0, 0.5, 3])
def test_gamma_gaps_have_the_rate_and_the_variation_asked_for(cv):
    gaps_s = np.diff(times_s(load(kind="gamma", cv=cv, requests=50_000, rate_per_s=4)))
    assert gaps_s.mean() == pytest.approx(0.25, rel=0.05)
    assert gaps_s.std() == pytest.approx(0.25 * cv, rel=0.07)


def test_a_new_rate_keeps_the_lengths_and_scales_the_gaps():
    uniform = {"kind": "uniform", "min": 1, "max": 999}
    keys = {"requests": 3000, "prompt_tokens": uniform, "output_tokens": uniform}
    slow, fast = (list(load(rate_per_s=rate, **keys).arrivals) for rate in (1, 8))
    assert [a[1:] for a in slow] == [a[1:] for a in fast]
    assert [a.time_ps / 8 for a in slow] == pytest.approx([a.time_ps for a in fast])
    assert abs(np.corrcoef([a.prompt_tokens for a in slow], [a.output_tokens for a in slow])[0, 1]) < 0.1
    assert list(load(**keys).arrivals) == slow != list(load(seed=1, **keys).arrivals)


def test_a_duration_ends_the_arrivals():
    opened = load(kind="gamma", cv=0, rate_per_s=2, duration_s=2)
    assert (opened.count, opened.expected_count, times_s(opened)) == (None, 4, [0, 0.5, 1, 1.5])


def test_load_is_a_share_of_capacity(trace):
    assert load(load=0.5, capacity_per_s=lambda: 12.0).rate_per_s == 6
    assert times_s(load(load=0.5, capacity_per_s=lambda: 4.0, **trace)) == [0, 0.25, 0.5, 1, 2]
    with pytest.raises(InputError, match="completes none"):
        load(load=0.5, capacity_per_s=lambda: 0.0)


def test_a_closed_loop_is_timed_by_its_caller():
    assert load(kind="closed").concurrency == 1
    assert times_s(load(kind="closed", concurrency=8, requests=3)) == [0, 0, 0]
    endless = load(kind="closed", concurrency=8, duration_s=1)
    assert (endless.count, endless.rate_per_s) == (None, None)
    assert len(list(islice(endless.arrivals, 5000))) == 5000


def test_a_huge_run_opens_lazily_and_one_past_the_limit_is_refused():
    assert next(load(requests=100_000_000).arrivals).time_ps == 0
    with pytest.raises(InputError, match="100,000,000 requests"):
        load(rate_per_s=1e6, duration_s=101)


def test_uniform_lengths_include_both_ends():
    opened = load(prompt_tokens={"kind": "uniform", "min": 3, "max": 6})
    assert set(column(opened, "prompt_tokens")) == {3, 4, 5, 6}


@pytest.mark.parametrize("centre", [{"median": 500}, {"mean": 500 * math.exp(0.32)}])
def test_lognormal_lengths(centre):
    opened = load(requests=30_000, output_tokens={"kind": "lognormal", "sigma": 0.8} | centre)
    lengths = column(opened, "output_tokens")
    assert np.median(lengths) == pytest.approx(500, rel=0.02)
    assert np.log(lengths).std() == pytest.approx(0.8, rel=0.02)
    assert lengths.mean() == pytest.approx(500 * math.exp(0.32), rel=0.02)


def test_lognormal_lengths_are_held_within_their_bounds():
    opened = load(output_tokens={"kind": "lognormal", "median": 50, "sigma": 2, "min": 8, "max": 99})
    lengths = column(opened, "output_tokens")
    assert (lengths.min(), lengths.max()) == (8, 99)


def test_lengths_sampled_from_one_file_stay_paired(trace):
    sampled = {"path": trace["path"]}
    opened = load(requests=5000, prompt_tokens=sampled, output_tokens=sampled)
    assert {arrival[1:3] for arrival in opened.arrivals} == {(10 * n, n) for n in range(1, 6)}


def test_a_sampled_file_names_the_keys_of_its_own_table(tmp_path):
    (path := tmp_path / "lengths.csv").write_text("in,out\n4,5\n")
    with pytest.raises(InputError, match=r"workload\.output_tokens\.columns"):
        load(output_tokens={"path": str(path)})
    columns = {"prompt_tokens": "in", "output_tokens": "out"}
    assert next(load(output_tokens={"path": str(path), "columns": columns}).arrivals).output_tokens == 5


def test_a_length_sample_is_representative(trace):
    assert sorted(a[:3] for a in length_sample(Workload(**trace), 0, 10)) == sorted(
        [(0, 10 * n, n) for n in range(1, 6)] * 2
    )
    sample = length_sample(Workload(prompt_tokens={"kind": "uniform", "min": 1, "max": 999}), 0, 64)
    assert np.mean([arrival.prompt_tokens for arrival in sample]) == pytest.approx(500, rel=0.04)


@pytest.mark.parametrize(
    ("keys", "expected_s", "first_prompt", "rate_per_s"),
    [
        ({}, [0, 1, 2, 4, 8], 10, 0.5),
        ({"requests": 2}, [0, 1], 10, 1),
        ({"requests": 9}, [0, 1, 2, 4, 8], 10, 0.5),
        ({"start_s": 0.5, "end_s": 8}, [0, 1, 3], 20, 2 / 3),
        ({"start_s": 2, "requests": 2}, [0, 2], 30, 0.5),
        ({"rate_scale": 0.1}, [0, 10, 20, 40, 80], 10, 0.05),
        ({"rate_per_s": 2}, [0, 0.25, 0.5, 1, 2], 10, 2),
        ({"rate_scale": 2, "duration_s": 2}, [0, 0.5, 1], 10, 2),
    ],
)
def test_replay_options(trace, keys, expected_s, first_prompt, rate_per_s):
    opened = load(**trace, **keys)
    arrivals = list(opened.arrivals)
    assert [arrival.time_ps / S for arrival in arrivals] == expected_s
    assert (arrivals[0].prompt_tokens, opened.count) == (first_prompt, len(expected_s))
    assert opened.rate_per_s == pytest.approx(rate_per_s)


def test_replay_options_that_cannot_be_met(trace):
    with pytest.raises(InputError, match="spans 8 s"):
        load(**trace, start_s=9)
    with pytest.raises(InputError, match="no rate to change"):
        load(**trace, requests=1, rate_per_s=3)


def test_a_trace_may_pass_64_bits_of_picoseconds(tmp_path):
    (path := tmp_path / "long.csv").write_text("arrival_s,prompt_tokens,output_tokens\n0,1,1\n31536000.000000001,1,1")
    assert list(load(kind="trace", path=str(path)).arrivals)[1].time_ps == 31_536_000 * S + 1000


def test_lengths_alone_take_poisson_arrivals(tmp_path):
    (path := tmp_path / "lengths.csv").write_text("prompt_tokens,output_tokens\n5,6\n7,8\n9,1\n")
    keys = {"kind": "trace", "path": str(path)}
    assert times_s(load(**keys, rate_per_s=3)) == times_s(load(requests=3, rate_per_s=3))
    assert column(load(**keys), "prompt_tokens").tolist() == [5, 7, 9]
    assert "no column of times" in load(**keys).warnings[0]
    with pytest.raises(InputError, match="rate_scale needs times"):
        load(**keys, rate_scale=2)


def test_a_changed_trace_is_noticed(tmp_path, trace):
    path = tmp_path / "trace.csv"
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    assert load(**trace, sha256=digest).sha256 == digest
    path.write_text(path.read_text().replace(",50,", ",55,"))
    with pytest.raises(InputError, match=r"remove workload\.sha256"):
        load(**trace, sha256=digest)
    assert column(load(**trace), "prompt_tokens").mean() == 31


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"requests": 1, "duration_s": 1}, "requests or duration_s, not both"),
        ({"rate_per_s": 1, "load": 1}, "rate_per_s or load, not both"),
        ({"kind": "trace", "path": "a", "load": 1, "rate_scale": 2}, "load or rate_scale, not both"),
        ({"kind": "trace", "path": "a", "start_s": 2, "end_s": 2}, "start_s must be below"),
        ({"kind": "trace", "path": "a", "prompt_tokens": 5}, "prompt_tokens is not read"),
        ({"kind": "trace"}, "needs path"),
        ({"concurrency": 4}, 'concurrency is not read .* set kind to "closed"'),
        ({"duration_s": 5, "warmup_s": 5}, "warmup_s must be below"),
        ({"prompt_tokens": 0}, r"workload\.prompt_tokens is 0"),
        ({"prompt_tokens": {"kind": "uniform", "min": 5}}, r"workload\.prompt_tokens: .*needs min and max"),
        ({"prompt_tokens": {"kind": "uniform", "min": 5, "max": 4}}, "min must not exceed max"),
        ({"prompt_tokens": {"kind": "lognormal", "median": 5}}, "needs sigma"),
        ({"prompt_tokens": {"kind": "lognormal", "sigmaa": 5}}, r"mean workload\.prompt_tokens\.sigma\?"),
    ],
)
def test_keys_that_disagree_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        load(**keys)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"kind": "closed", "prompt_tokens": {"path": "a"}, "output_tokens": 7},
        {"kind": "trace", "path": "a", "columns": {"time": "t"}, "time_unit": "ms", "start_s": 0},
    ],
)
def test_a_workload_survives_saving(keys):
    workload = Workload(**keys)
    saved = tomli_w.dumps(workload.model_dump(mode="json", exclude_none=True))
    assert Workload(**tomllib.loads(saved)) == workload


def test_every_key_of_a_kind_exists_and_is_unset_by_default():
    assert {getattr(Workload(), key) for keys in KEYS_OF_KIND.values() for key in keys} == {None}


def test_a_trace_with_no_rate_is_refused_before_capacity_is_measured(tmp_path):
    (path := tmp_path / "burst.csv").write_text("arrival_s,prompt_tokens,output_tokens\n0,5,5\n0,5,5\n")
    with pytest.raises(InputError, match="all arrive at once"):
        load(kind="trace", path=str(path), load=0.5)


@pytest.mark.parametrize(("tokens", "warnings"), [(100, 0), (101, 1)])
def test_a_prefix_longer_than_every_prompt_is_pointed_out(tokens, warnings):
    assert len(load(prompt_tokens=100, prefix={"tokens": tokens}).warnings) == warnings
