"""Each published layout, in small files of the same form."""

import gzip
import json

import pytest

from v7xsim.config.workload import Columns, Workload
from v7xsim.errors import InputError
from v7xsim.units import MS
from v7xsim.workload.arrivals import open_load
from v7xsim.workload.traces import describe_trace, read_trace

# All hold the same two requests: (100, 10), and (2000, 20) 1.25 s later.
FILES = [
    ("azure", "TIMESTAMP,ContextTokens,GeneratedTokens\r\n"
     "2023-11-16 18:59:59.5000001,100,10\r\n2023-11-16 19:00:00.7500001,2000,20"),
    ("azure", "TIMESTAMP,ContextTokens,GeneratedTokens\n"
     "2024-05-12 00:00:01+00:00,100,10\n2024-05-12 00:00:02.25+00:00,2000,20\n"),
    ("azure-2025", "TIMESTAMP,NumImages,ContextTokens,GeneratedTokens\n"
     "2024-10-15T23:59:59.000Z,0,100,10\n2024-10-16T00:00:00.250Z,3,2000,20\n"),
    ("burstgpt", "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
     "7,GPT-4,100,10,110,API log\n8.25,ChatGPT,2000,20,2020,API log\n"),
    ("burstgpt", "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens\n"
     "20000000.0,ab,4,GPT-4,100,10,110\n20000001.25,cd,9,GPT-4,2000,20,2020\n"),
    ("mooncake", '{"timestamp": 50, "input_length": 100, "output_length": 10, "hash_ids": [0]}\n'
     '{"timestamp": 1300, "input_length": 2000, "output_length": 20, "hash_ids": [0, 1, 2, 3]}\n'),
    ("bailian", '{"chat_id": 0, "timestamp": 0.5, "input_length": 100, "output_length": 10}\n'
     '{"chat_id": 1, "timestamp": 1.75, "input_length": 2000, "output_length": 20}\n'),
    ("vidur", "arrived_at,num_prefill_tokens,num_decode_tokens\n0.0,100,10\n1.2500000000000002,2000,20\n"),
    ("llmservingsim", '{"input_toks":100,"output_toks":10,"arrival_time_ns":5}\n'
     '{"input_toks":2000,"output_toks":20,"arrival_time_ns":1250000005}\n'),
    ("plain", "arrival_s,prompt_tokens,output_tokens\n3,100,10\n4.25,2000,20\n"),
    ("plain", "Arrival (ms),prompt_tokens,output_tokens\n3,100,10\n1253,2000,20\n"),
    ("custom", "timeUs,input_tokens,completion_tokens\n0,100,10\n1250000,2000,20\n"),
    ("custom", "id,created_at,tokens_in,tokens_out\na,2026-03-02T09:00:00,100,10\nb,2026-03-02T09:00:01.25,2000,20\n"),
    ("plain", "start_time,arrival_s,prompt_tokens,output_tokens\n5,3,100,10\n9,4.25,2000,20\n"),
]  # fmt: skip


def load(tmp_path, text, **keys):
    path = tmp_path / "trace"
    path.write_text(text, encoding="utf-8")
    return open_load(Workload(kind="trace", path=str(path), **keys), 0, lambda: 1.0)


def json_lines(*records):
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(("name", "text"), FILES)
def test_a_format_is_recognised_by_its_columns(tmp_path, name, text, pack):
    path = tmp_path / "trace"
    path.write_bytes(pack(text.encode()))
    assert describe_trace(read_trace(path)) == {
        "format": name,
        "requests": 2,
        "skipped": 0,
        "prompt_tokens": 2100,
        "output_tokens": 30,
        "span_s": 1.25,
    }
    replay = open_load(Workload(kind="trace", path=str(path)), 0, lambda: 1.0)
    assert [arrival[:3] for arrival in replay.arrivals] == [(0, 100, 10), (1250 * MS, 2000, 20)]
    assert replay.warnings == []


def test_lengths_alone_have_no_span(tmp_path):
    path = tmp_path / "trace.csv"
    path.write_text("num_prefill_tokens,num_decode_tokens,num_total_tokens,pd_ratio\n30,4,34,7.5\n")
    assert describe_trace(read_trace(path))["span_s"] is None


def test_token_totals_pass_32_bits(tmp_path):
    path = tmp_path / "trace.csv"
    path.write_text("prompt_tokens,output_tokens\n" + "10000000,1\n" * 500)
    assert describe_trace(read_trace(path))["prompt_tokens"] == 5_000_000_000


def test_other_names_and_units_can_be_mapped(tmp_path):
    columns = Columns(time="When", prompt_tokens="in", output_tokens="out", tenant="Team")
    replay = load(tmp_path, "when,in,out,team\n1,5,6,a\n1.5,7,8,b\n", columns=columns, time_unit="min")
    assert [arrival[:5] for arrival in replay.arrivals] == [(0, 5, 6, 0, "a"), (30_000 * MS, 7, 8, 0, "b")]


@pytest.mark.parametrize("text", [FILES[0][1], FILES[5][1]])
def test_a_mapped_column_must_exist(tmp_path, text):
    with pytest.raises(InputError, match=r"columns\.tenant is 'team', but the columns are"):
        load(tmp_path, text, columns=Columns(tenant="team"))


def test_unknown_columns_are_listed_with_the_remedy(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .*'when', 'in', 'out'.*workload\.columns"):
        load(tmp_path, "My trace\nwhen,in,out\n1,2,3\n")


def test_a_time_without_a_unit_is_seconds_with_a_warning(tmp_path):
    replay = load(tmp_path, "timestamp,prompt_tokens,output_tokens\n0,1,1\n2,1,1\n")
    assert list(replay.arrivals)[1].time_ps == 2000 * MS
    assert "read as seconds" in replay.warnings[0]


def test_rows_without_tokens_are_skipped_and_reported(tmp_path):
    replay = load(tmp_path, "arrival_s,prompt_tokens,output_tokens\n0,9,0\n1,5,6\n2,0,0\n3,0,4\n4,7,8\n")
    assert [arrival[:3] for arrival in replay.arrivals] == [(0, 5, 6), (3000 * MS, 7, 8)]
    assert replay.skipped == 3
    assert "2 of 5 rows for having no output" in replay.warnings[0]
    assert "1 of 5 rows for having no prompt" in replay.warnings[1]


def test_priorities_and_tenants_follow_their_rows_when_sorted(tmp_path):
    text = "arrival_s,prompt_tokens,output_tokens,priority,tenant\n2,1,1,Low,b\n0,1,1,7,a\n1,1,1,high,b\n3,1,1"
    labels = [(arrival.priority, arrival.tenant) for arrival in load(tmp_path, text).arrivals]
    assert labels == [(7, "a"), (-1, "b"), (1, "b"), (0, "")]


def test_hashes_follow_their_rows_past_skipping_and_sorting(tmp_path):
    text = json_lines(
        {"timestamp": 9, "input_length": 1100, "output_length": 1, "hash_ids": [1, 2, 3]},
        {"timestamp": 5, "input_length": 600, "output_length": 0, "hash_ids": [4, 5]},
        {"timestamp": 3, "input_length": 600, "output_length": 1},
        {"timestamp": 1, "input_length": 600, "output_length": 1, "hash_ids": [1, 6]},
    )
    assert [arrival[5:7] for arrival in load(tmp_path, text).arrivals] == [
        ((1, 6), 512),
        ((), 512),
        ((1, 2, 3), 512),
    ]


def test_block_size_comes_from_the_format_or_the_scenario(tmp_path):
    record = {"timestamp": 0, "input_length": 40, "output_length": 1, "hash_ids": [7, 8, 9]}
    assert next(load(tmp_path, json_lines(record | {"chat_id": 1})).arrivals)[5:7] == ((7, 8, 9), 16)
    assert next(load(tmp_path, json_lines(record), block_tokens=16).arrivals)[5:7] == ((7, 8, 9), 16)
    mismatched = load(tmp_path, json_lines(record))
    assert next(mismatched.arrivals)[5:7] == ((7,), 512)
    assert "workload.block_tokens" in mismatched.warnings[0]


def test_hashes_may_be_text_or_wider_than_64_bits(tmp_path):
    text = f'prompt_tokens,output_tokens,hash_ids\n2000,1,"[3, ab, {2**70}]"\n2000,1,3 ab {2**70 + 1}\n'
    first, second = (arrival.block_hashes for arrival in load(tmp_path, text).arrivals)
    assert first[0] == 3
    assert first[:2] == second[:2]
    assert first[2] != second[2]
