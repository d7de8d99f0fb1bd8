"""The collector's path, with the interpreter in a TPU's place."""

import json

import pytest

import perfdb
from tests.support.tpu.isolation import run_offline
from tests.support.tpu.shapes import HEADS, NAME, SMALL, blocks, flags, point

TINY = SMALL | {"num_kv_heads": 1, "max_num_tokens": 3, "num_decodes": 1, "pages_per_seq": 1}
# Written by hand from the profiler's schema. It shows what the parser looks for, not what a TPU writes.
SUPPOSED_TPU_TRACE = """
planes { name: "/host:CPU" lines { name: "XLA Modules" events { metadata_id: 1 duration_ps: 9 } }
         event_metadata { key: 1 value { id: 1 name: "jit_step(7)" } } }
planes { name: "/device:TPU:0"
         lines { id: 1 name: "XLA Ops" events { metadata_id: 2 duration_ps: 1000000 } }
         lines { id: 2 name: "XLA Modules" events { metadata_id: 1 duration_ps: 2000000000 }
                 events { metadata_id: 1 duration_ps: 3000000000 } }
         event_metadata { key: 1 value { id: 1 name: "jit_step(7)" } }
         event_metadata { key: 2 value { id: 2 name: "perfdb_rpa" } } }
"""


def test_off_a_tpu_measuring_is_refused(tmp_path):
    out = tmp_path / "run.jsonl"
    done = run_offline("collect", NAME, "--sweep", "smoke", "--out", out)
    assert done.returncode == 1
    assert "this host has no TPU" in done.stderr
    assert "--check-only" in done.stderr
    assert not out.exists() or not out.read_bytes()


def test_check_only_goes_on_past_an_oversized_config_and_stores_nothing(db, sqlite_url):
    configs = [f"--config={json.dumps(config)}" for config in (blocks(10**6, 8), blocks(1, 2))]
    ragged = flags(HEADS | {"num_kv_heads": 1, "seq_lens": "2,1", "prefix_lens": "3,17"})
    done = run_offline("--db", sqlite_url, "collect", NAME, "--check-only", "--json", *ragged, *configs)
    report = json.loads(done.stdout)
    assert (report["measured"], report["failed"]) == (2, {"out_of_memory": 1})
    assert report["series"]["device"] == "TPU interpreter"
    assert db.measurements(details=True).empty


def test_both_timers_run_a_kernel_that_donates_its_cache(offline):
    outcomes = offline("timed_on_the_cpu", point(**TINY), blocks(1, 4))
    assert list(outcomes) == ["graph_cold", "eager"]
    for outcome in outcomes.values():
        assert outcome.status == "ok", outcome.details
        assert outcome.latency_ms > 0
        assert outcome.details["samples"] >= 5


def test_the_parser_reads_a_real_trace(offline):
    found, elapsed_ms = offline("traced_sleeps", 0.02, 3)
    assert len(found) == 3
    assert min(found) >= 20
    assert sum(found) <= elapsed_ms


def test_the_parser_takes_whole_programs_from_a_tpus_plane(offline):
    assert offline("tpu_programs_in", SUPPOSED_TPU_TRACE) == [2, 3]


def test_with_no_tpu_event_only_the_host_clock_is_offered(offline):
    assert offline("timings_where_no_tpu_event_is_found") == ("eager",)


def test_with_no_rows_predict_says_how_to_collect_them(db):
    with pytest.raises(perfdb.PerfDBError, match=f"perfdb collect {NAME}"):
        db.predict(op_name=NAME, device="TPU v6e", **SMALL)
