"""The turns that a workload makes up or reads."""

import json

import numpy as np
import pytest
from pytest import approx

from v7xsim.config.validation import validate
from v7xsim.config.workload import Workload
from v7xsim.errors import InputError
from v7xsim.units import MS, S
from v7xsim.workload.arrivals import length_sample, open_load

TURNS = {"kind": "uniform", "min": 1, "max": 7}


def load(**keys):
    return open_load(validate(Workload, keys, "workload."), 0, None)


def sessions(**keys):
    return [[first, *(first.session.turns if first.session else ())] for first in load(**keys).arrivals]


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "trace").write_text(text)
        return {"kind": "trace", "path": str(path)}

    return write


def test_requests_and_their_rate_count_turns():
    made = sessions(requests=20_000, rate_per_s=8, turns=TURNS, think_s=3, think_cv=0.5)
    assert sum(map(len, made)) == 20_000 and set(map(len, made)) == set(range(1, 8))
    assert made[-1][0].time_ps / S == approx(20_000 / 8, rel=0.05)
    thinking_s = np.array([turn.think_ps / S for turns in made for turn in turns[1:]])
    assert (thinking_s.mean(), thinking_s.std()) == approx((3, 1.5), rel=0.03)


def test_sessions_of_one_turn_are_the_plain_requests():
    keys = {"requests": 50, "prompt_tokens": TURNS, "output_tokens": TURNS}
    assert [turns[0][:3] for turns in sessions(turns=1, **keys)] == [each[:3] for each in load(**keys).arrivals]


def test_a_length_sample_has_the_prompts_of_all_turns():
    sample = length_sample(Workload(turns=4, prompt_tokens=100, turn_tokens=5, output_tokens=5), 0, 8)
    assert sorted(each.prompt_tokens for each in sample) == [100, 100, 110, 110, 120, 120, 130, 130]


def test_later_turns_may_draw_their_lengths_from_a_file(file):
    sampled = {"path": file("prompt_tokens,output_tokens\n10,1\n20,2\n")["path"]}
    made = sessions(requests=80, turns=2, turn_tokens=sampled, output_tokens=sampled)
    assert {(b.prompt_tokens - a.prompt_tokens - a.output_tokens, b.output_tokens) for a, b in made} == {
        (10, 1),
        (20, 2),
    }


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"think_s": 1}, "think_s is read only with turns"),
        ({"turns": 2, "think_cv": 1}, "think_cv is read only with think_s"),
        ({"turns": 1001}, "at most 1,000 turns"),
        ({"turns": {"path": "a"}}, "cannot be drawn from a file"),
        ({"kind": "trace", "path": "a", "turns": 2}, "turns is not read"),
    ],
)
def test_keys_that_make_no_session_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        load(**keys)


LOG = (
    "arrival_s,session_id,think_s,prompt_tokens,output_tokens\n0,a,,10,1\n4,b,,20,2\n,a,0.25,30,3\n6,,,40,4\n,b,,50,5\n"
)


def test_any_trace_may_have_sessions(file):
    assert [[(turn.prompt_tokens, turn.think_ps) for turn in turns] for turns in sessions(**file(LOG))] == [
        [(10, 0), (30, 250 * MS)],
        [(20, 0), (50, 0)],
        [(40, 0)],
    ]
    assert [turns[-1].prompt_tokens for turns in sessions(**file(LOG), turn_prompts="new")] == [41, 72, 40]


@pytest.mark.parametrize(
    ("keys", "turns"), [({"requests": 3}, [2, 1]), ({"start_s": 1}, [2, 1]), ({"duration_s": 4}, [2])]
)
def test_a_turn_without_a_time_is_selected_with_its_session(file, keys, turns):
    assert list(map(len, sessions(**file(LOG), **keys))) == turns


def test_a_session_outlives_a_skipped_first_turn(file):
    first, *_ = sessions(**file(LOG.replace("10,1", "10,0")))
    assert [turn[:2] for turn in first] == [(0, 30)]


@pytest.mark.parametrize(
    ("old", "new", "message"), [("4,b", ",b", "line 3: arrival_s is empty"), ("0.25", "-1", "line 4: .*negative")]
)
def test_a_turn_that_cannot_be_timed_is_refused(file, old, new, message):
    with pytest.raises(InputError, match=message):
        load(**file(LOG.replace(old, new)))


def test_an_id_alone_makes_no_session_of_rows_that_have_their_own_times(file):
    keys = file("timestamp,session_id,input_length,output_length\n0,a,10,1\n5,a,20,2\n")
    assert list(map(len, sessions(**keys))) == [1, 1] and "turn_prompts" in load(**keys).warnings[0]
    assert [turn[:2] for turn in sessions(**keys, turn_prompts="new")[0]] == [(0, 10), (5 * MS, 31)]


def test_aiperf_may_say_that_its_prompts_are_whole(file):
    text = "timestamp,delay,session_id,input_length,output_length,context_mode\n0,,a,10,1,{}\n,5,a,20,2,\n"
    for mode, tokens in ("message_array_with_responses", 20), ("", 31):
        assert sessions(**file(text.format(mode)))[0][1].prompt_tokens == tokens


def test_sessions_without_times_start_at_the_rate_of_their_turns(file):
    rows = "".join(f"{row // 4},10,1\n" for row in range(8000))
    made = sessions(**file("session_id,input_length,output_length\n" + rows), rate_per_s=8)
    assert len(made) == 2000 and made[-1][0].time_ps / S == approx(1000, rel=0.07)


def test_sessions_may_follow_a_request_that_is_in_none(file):
    lengths = {"input_length": 10, "output_length": 1}
    records = [{"timestamp": 0}, {"timestamp": 1, "session_id": 7}, {"session_id": 7, "delay": 2}]
    made = sessions(**file(json.dumps([record | lengths for record in records])))
    assert [[turn.prompt_tokens for turn in turns] for turns in made] == [[10], [10, 21]]


def test_each_record_of_calls_is_a_session_of_its_own(file):
    record = {"arrival_time_ns": 0, "sub_requests": [{"input_toks": 5, "output_toks": 1}] * 2}
    assert list(map(len, sessions(**file(json.dumps([record] * 3))))) == [2, 2, 2]
