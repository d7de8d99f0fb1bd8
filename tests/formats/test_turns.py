"""Sessions in perfdb's columns, AIPerf's files, Bailian's logs and agents' recordings, and their hashes."""

import io
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

from perfdb import PerfDBError
from perfdb.core import limits
from perfdb.formats import load_files, wire
from perfdb.formats.load_files import open_trace, read_trace
from perfdb.formats.traces import as_trace, settled


def lines(objects):
    return "".join(json.dumps(each) + "\n" for each in objects).encode()


def columns(trace, **fields):
    """Returns what a server makes of the trace that a client has read."""
    return settled(as_trace(json.loads(wire.as_json(trace.to_json())), "requests"), **fields).to_json()


def read(objects, **fields):
    """Every carrier must give the same."""
    frame = pd.DataFrame(objects)
    found = columns(read_trace(lines(objects), "a.jsonl"), **fields)
    assert columns(as_trace(objects, "a"), **fields) == found
    assert columns(as_trace(frame, "a"), **fields) == found
    assert columns(read_trace(frame.to_parquet(), "a.parquet"), **fields) == found
    if "requests" not in frame:
        from_csv = columns(read_trace(frame.to_csv(index=False).encode(), "a.csv"), **fields)
        assert from_csv | {"session_id": 0} == found | {"session_id": 0}  # whose numbers are text there
    return found


def aiperf(session_id, new, out, hash_ids=(), **others):
    return {
        "session_id": session_id,
        "input_length": new,
        "output_length": out,
        "hash_ids": list(hash_ids),
    } | others


AIPERF = [
    aiperf("a", 2048, 100, range(4), timestamp=0.0),
    aiperf("b", 1000, 10, [0, 9], timestamp=1500.0),
    aiperf("a", 500, 50, [4], delay=3000.0),
    aiperf("b", 600, 20, [10, 11], timestamp=9000.0, delay=5.0),
    aiperf("a", 30, 5, [5]),
]


TURNS = pd.DataFrame(
    {"session_id": ["a", None, "a", None], "arrival_s": [0, 1, None, 2], "delay_s": [None, None, 3, None]}
).assign(isl=[10, 10, 30, 40], osl=5, prefix_id="p", prefix_len=[8, None, 8, 8])


@pytest.mark.parametrize("blank", ["NA", "NULL", "#N/A"])
def test_a_word_for_a_blank_is_no_session_and_no_time(blank):
    saved = TURNS.to_csv(index=False, na_rep=blank).encode()
    assert columns(read_trace(saved, "a.csv")) == columns(as_trace(TURNS, "a"))


@pytest.mark.parametrize("index", [["session_id"], ["session_id", "arrival_s"]])
def test_a_frame_s_index_may_hold_its_sessions(index):
    assert columns(as_trace(TURNS.set_index(index), "a")) == columns(as_trace(TURNS, "a"))


def test_a_warehouse_s_parquet_keeps_long_ids_apart_and_may_count_in_decimals():
    ids, saved = [2**60, None, 2**60 + 1], io.BytesIO()
    table = {"session_id": ids, "arrival_s": [0, 1, 2], "isl": [Decimal(10)] * 3, "osl": [5] * 3}
    pyarrow.parquet.write_table(pyarrow.table(table), saved)
    assert columns(read_trace(saved.getvalue(), "a.parquet")) == table | {"warnings": []}


def test_aiperf_s_turns_add_to_their_conversation_after_a_delay_in_ms():
    assert read(AIPERF) == {
        "isl": [2048, 1000, 2648, 1610, 2728],
        "osl": [100, 10, 50, 20, 5],
        "arrival_s": [0, 1.5, None, 9, None],
        "delay_s": [None, None, 3, None, 0],
        "session_id": list("ababa"),
        "hash_ids": [(0, 1, 2, 3), (0, 9), (), (), ()],
        "hash_block_size": [512] * 5,
        "warnings": [],
    }


@pytest.mark.parametrize(
    ("others", "second_hashes", "isl", "warning"),
    [
        ({"delay": 1, "context_mode": "message_array_with_responses"}, [], 1500, None),
        ({"delay": 1, "context_mode": "deltas_with_responses"}, [], 2500, None),
        ({"delay": 1}, [0, 1, 2], 1500, "whole prompt"),
        ({}, [], 2600, "what a turn adds"),
    ],
)
def test_aiperf_s_rows_may_show_that_they_hold_more(others, second_hashes, isl, warning):
    found = read([aiperf("a", 1000, 100, [0, 1], **others), aiperf("a", 1500, 9, second_hashes, **others)])
    assert found["isl"] == [1000, isl]
    assert [warning in each for each in found["warnings"]] == [True] * bool(warning)


def test_aiperf_s_times_are_ms_however_close_they_are():
    found = read(
        [aiperf("a", 9, 9, timestamp=0), aiperf("b", 9, 9, timestamp=2.5), aiperf("b", 9, 9, delay=1)]
    )
    assert found["arrival_s"] == [0, 0.0025, None]


def test_a_turn_takes_the_time_of_a_first_turn_that_failed():
    found = read(
        [aiperf("a", 100, 0, timestamp=2000), aiperf("a", 50, 5, delay=7), aiperf("a", 9, 5, delay=8)]
    )
    assert (found["isl"], found["arrival_s"], found["delay_s"]) == ([150, 164], [2, None], [None, 0.008])


def test_own_turns_keep_their_prompts_and_a_log_that_runs_backwards_is_sorted():
    first, second = {"session_id": 7, "isl": 100, "osl": 5}, {"session_id": 7, "isl": 200, "osl": 5}
    found = read([first | {"arrival_s": 1}, {"arrival_s": 2, "isl": 9, "osl": 9}, second | {"delay_ms": 250}])
    assert (found["session_id"], found["isl"]) == ([7, None, 7], [100, 9, 200])
    assert (found["arrival_s"], found["delay_s"]) == ([1, 2, None], [None, None, 0.25])
    assert read([second | {"arrival_s": 9}, first | {"arrival_s": 1}])["isl"] == [100, 200]


def test_ids_of_mixed_kinds_or_past_64_bits_become_text():
    requests = [{"session_id": each, "isl": 5, "osl": 5} for each in (7, " a", 2**64, None, "7")]
    assert columns(as_trace(requests, "a"))["session_id"] == ["7", "a", str(2**64), None, "7"]


def test_bailian_s_times_are_seconds_and_its_chats_are_sessions():
    chats = [(5, -1), (6, -1), (7, 5), (8, 7), (9, 5), (10, 9), (11, 2)]  # 9 branches, and 2 is not logged
    row = {"input_length": 40, "output_length": 9, "type": "text", "turn": 1, "hash_ids": [1, 2, 3]}
    found = read(
        [row | {"chat_id": own, "parent_chat_id": parent, "timestamp": own} for own, parent in chats]
    )
    assert found["session_id"] == [5, 6, 5, 5, 9, 9, 11]
    assert found["arrival_s"] == list(range(5, 12))
    assert (set(found["isl"]), set(found["hash_block_size"]), found["warnings"]) == ({40}, {16}, [])


def call(t, blocks, **others):
    return {"t": t, "type": "n", "in": 64 * blocks, "out": 5, "hash_ids": list(range(blocks))} | others


def recording(name="main", inner_start=0, **others):
    inner = [call(inner_start + 1.0, 1), call(inner_start + 4.0, 2, think_time=0.5)]
    requests = [
        call(0.0, 2, think_time=0.0),
        call(9.0, 3, think_time=2.0),
        {"t": 20.0, "type": "subagent", "agent_id": "x", "requests": inner},
        call(40.0, 4, think_time=1.0),
        call(50.0, 5),
    ]
    return {"id": name, "block_size": 64, "requests": requests} | others


@pytest.mark.parametrize("inner_start", [0, 20], ids=["from the agent's start", "from the session's"])
def test_an_agent_s_turns_follow_their_think_time_and_its_subagents_are_sessions(inner_start):
    found = read([session := recording(inner_start=inner_start)])
    assert found["session_id"] == ["main", "main", "main/3", "main/3", "main", "main"]
    assert found["arrival_s"] == [0, None, 21, None, 40, 50]
    assert found["delay_s"] == [None, 2, None, 0.5, None, None]
    assert (found["isl"], set(found["hash_block_size"])) == ([128, 192, 64, 128, 256, 320], {64})
    assert columns(as_trace(session, "a")) == found
    assert columns(read_trace(json.dumps(session, indent=1).encode(), "a.json")) == found


@pytest.mark.parametrize(("scope", "distinct"), [("local", 10), ("global", 5)])
def test_recordings_share_hashes_only_if_their_scope_is_global(tmp_path, scope, distinct):
    sessions = [recording(hash_id_scope=scope)] * 2
    found = read(sessions)
    assert len(set().union(*found["hash_ids"])) == distinct
    assert len(set(found["session_id"])) == 4
    for number, session in enumerate(sessions):
        (tmp_path / f"{number}.json").write_text(json.dumps(session))
    assert columns(open_trace(tmp_path)) == found


def hashed(size, rounding=np.ceil):
    prompts = [3000, 1234, 777, 5001]
    return [{"isl": isl, "osl": 1, "hash_ids": list(range(int(rounding(isl / size))))} for isl in prompts]


@pytest.mark.parametrize("rounding", [np.ceil, np.floor])
@pytest.mark.parametrize("size", [1, 16, 48, 256, 512])
def test_the_count_of_hashes_tells_their_size(size, rounding):
    found = columns(as_trace(hashed(size, rounding), "a"))
    assert set(found["hash_block_size"]) == {size}
    assert [f"for {size} tokens" in warning for warning in found["warnings"]] == [True] * (size != 512)


def test_hashes_of_only_a_prompt_s_start_have_the_size_that_is_stated():
    starts = [request | {"hash_ids": [1, 2]} for request in hashed(16)]
    for found in (
        read(starts, hash_block_size=32),
        read([each | {"hash_block_size": 32} for each in starts]),
    ):
        assert (set(found["hash_block_size"]), found["warnings"]) == ({32}, [])
    assert "512 tokens, unless you give hash_block_size" in read(starts)["warnings"][0]


TURN = {"session_id": "a", "isl": 5, "osl": 5}


@pytest.mark.parametrize(
    ("objects", "fields", "message"),
    [
        ([TURN | {"arrival_s": 0}, TURN], {}, "line 2: arrival_s is blank"),
        ([TURN | {"delay_s": 1}, TURN | {"arrival_s": 0}], {}, "line 1: arrival_s is blank"),
        ([TURN | {"arrival_s": 0}, TURN | {"delay_s": -1}], {}, "line 2: delay_s is '-1'"),
        ([TURN | {"arrival_s": 0}, TURN | {"delay": 1}], {}, "delay_s if it is in seconds"),
        ([{"isl": 5, "osl": 5, "delay_s": 1}], {}, "no session_id"),
        ([TURN | {"session_id": ["a"]}], {}, "session_id must hold numbers or text"),
        ([recording(requests=[call(0, 1), call("soon", 1)])], {}, "request 2: t is 'soon'"),
        ([recording(), recording(requests=[call(0, 1, out=None)])], {}, "line 2, request 1: out is blank"),
        ([recording(requests=[7])], {}, "session 'main' must be a list of objects"),
        ([TURN] * 4 + [{"session_id": "Total", "isl": 20, "osl": 20}], {}, "line 5: .* it is a total"),
        ([recording(requests=[])], {}, "no requests"),
        ([recording()], {"hash_block_size": 16}, "is 16, but the requests say 64"),
        (hashed(16), {"hash_block_size": 512}, "3,000 tokens cannot hold its 188 hash_ids"),
        (hashed(16) + hashed(100), {}, "give hash_block_size"),
        ([TURN | {"hash_ids": [1.5]}], {}, "line 1: hash_ids"),
        ([TURN | {"hash_ids": [1, None]}], {}, "line 1: hash_ids"),
    ],
)
def test_bad_sessions_and_hashes_are_refused_with_their_cause(objects, fields, message):
    with pytest.raises(PerfDBError, match=message):
        settled(read_trace(lines(objects), "a.jsonl"), **fields)


LONG = [each | {"session_id": f"{each['session_id']}{n}"} for n in range(12) for each in AIPERF]
LONG_CSV = pd.DataFrame(LONG).assign(note="a, b").to_csv(index=False).encode()
LONG_FILES = {
    "plain.csv": LONG_CSV,
    "titled.csv": b"\xef\xbb\xbfMonday\r\n\r\n" + LONG_CSV.replace(b"\n", b"\r\n\r\n") + b",,,,,,\r\n",
    "joined.csv": LONG_CSV + b"\xef\xbb\xbf" + LONG_CSV.replace(b"\na", b"\nc").replace(b"\nb", b"\nd"),
    "reordered.csv": LONG_CSV + pd.DataFrame(AIPERF).iloc[:, ::-1].to_csv(index=False).encode(),
    "plain.jsonl": lines(LONG),
    "spaced.jsonl": b"\xef\xbb\xbf" + lines(LONG[:30]) + b"\n" + lines(LONG[30:]) + b"\n" * 999,
    "odd.jsonl": lines([*LONG, aiperf(7, 9, 9, [2**64], timestamp="5", error="timed out")]),
    "agents.jsonl": lines([recording()] * 4),
    "bad.csv": LONG_CSV + b"\nc,many,5,,0,,\n",
    "ragged.csv": LONG_CSV + b"c,5\n",
    "bad.jsonl": lines([*LONG, aiperf("c", -5, 5, timestamp=0)]),
    "cut.jsonl": lines(LONG)[:-9],
}


@pytest.mark.parametrize("name", LONG_FILES)
def test_a_long_log_is_read_or_refused_as_a_short_one_is(monkeypatch, name):
    def outcome():
        try:
            return columns(read_trace(LONG_FILES[name], name))
        except PerfDBError as error:
            return str(error)

    by_line = outcome()
    assert isinstance(by_line, str) == name.startswith(("bad", "ragged", "cut"))
    monkeypatch.setattr(load_files, "LONG_BYTES", 0)
    monkeypatch.setattr(load_files, "BLOCK_BYTES", 900)
    assert outcome() == by_line


def test_too_many_hash_ids_in_a_log_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TRACE_HASH_IDS", 8)
    with pytest.raises(PerfDBError, match="over 8 hash_ids"):
        read_trace(lines(AIPERF), "a.jsonl")
