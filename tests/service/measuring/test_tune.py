import json

import perfdb
from tests.support.tunable import TUNABLE


def test_tune_stores_trials_and_failures_resumes_and_recommends(sqlite_url, cli, with_test_ops):
    arguments = ["--db", sqlite_url, "tune", TUNABLE.name, "--size", 1, "--jobs", 1, "--json"]
    first, second = (json.loads(cli(*arguments)[1]) for _ in range(2))
    assert first["shapes"][0]["config"] == second["shapes"][0]["config"] == {"pause_ms": 1}
    assert first["failed"] == {"wrong_result": 1}
    assert (second["measured"], second["already_stored"]) == (0, first["measured"] + 1)
    assert f"{second['already_stored']} stored measurements were used" in cli(*arguments)[2]
    db = perfdb.connect(sqlite_url)
    query = {"op_name": TUNABLE.name, "device": first["series"]["device"], "size": 1}
    assert db.recommend(**query).config == {"pause_ms": 1}
    assert db.recommend(**query | {"size": 2}).config == {"pause_ms": 1}  # and not the wrong, faster one
    assert db.predict(**query).latency_ms > 30  # trials do not train the latency model


def test_a_budget_too_short_to_start_in_says_so(cli, tmp_path, with_test_ops):
    errors = cli("tune", TUNABLE.name, "--size=1", "--budget=0.001", "--out", tmp_path / "a.jsonl")[2]
    assert "1 shapes untouched; starting up took all of it" in errors


def test_an_implementation_with_no_config_is_refused(cli, tmp_path, with_test_ops):
    status, _, errors = cli("tune", "steady", "--size=1", "--out", tmp_path / "a.jsonl")
    assert (status, "--impl host has no config to tune" in errors) == (1, True)


def test_a_spent_budget_leaves_shapes_for_the_next_run(cli, tmp_path, with_test_ops):
    arguments = ["tune", "tunable", "--size=1,2", "--budget=0", "--jobs=1", "--json"]
    status, output, errors = cli(*arguments, "--out", tmp_path / "a.jsonl")
    assert (status, json.loads(output)["shapes"]) == (0, [])
    assert "2 shapes untouched" in errors
