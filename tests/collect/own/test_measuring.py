"""Users' own code, from measuring to answers."""

import json

import numpy as np
import pandas as pd
import pytest

import perfdb
from perfdb import PerfDBError
from perfdb.collect.own.finding import op_to_measure
from perfdb.connections.opening import open_database
from perfdb.ops import op_of
from perfdb.service.measuring.checking import check
from tests.support.own_op import DECLARATION, KERNEL, write_own_op
from tests.support.samples import ROOT, TOKEN

EXAMPLE = ROOT / "examples/rms_norm.py"
SLOWER = KERNEL.replace("1000", "100")


def test_a_server_answers_for_code_that_it_never_sees(server, tmp_path, cli):
    file = write_own_op(tmp_path / "op")
    with perfdb.connect(server, token=TOKEN) as db:
        tuned = db.tune(file, jobs=1)
        assert tuned[["n", "config"]].to_numpy().tolist() == [[8, {"pause_ms": 1}], [32, {"pause_ms": 1}]]
        assert (
            db.collect(file, sweep=pd.DataFrame({"n": [8]}))["run"]
            .isin(db.measurements(details=True)["run"])
            .all()
        )
        file.unlink()
        query = {"op_name": "double", "device": tuned["device"][0]}
        assert db.predict(**query, n=16).latency_ms > 5
        assert perfdb.plot.roofline(db, **query).data[-1].x[0] == pytest.approx(1 / 8)  # FLOPs a byte
        at, near, far = (db.recommend(**query, n=n) for n in (8, 16, 5000))
        assert [(found.source, found.config["pause_ms"]) for found in (at, near, far)] == [
            ("measured", 1),
            ("interpolated", 1),
            ("default", 6),
        ]
        assert "this one ran at n=32, and may not suit" in far.warnings[1]
        with pytest.raises(PerfDBError, match="n is '0'"):
            db.predict(**query, n=0)
        with pytest.raises(PerfDBError, match="no rows of double have device 'H100'"):
            db.recommend(op_name="double", device="H100", n=8)
    assert perfdb.plot.curve(perfdb.connect(server), **query).data  # with no token
    _, output, _ = cli("--db", server, "export-configs", "--op-name", "double")
    assert json.loads(output) == [{"n": 8, "pause_ms": 1}, {"n": 32, "pause_ms": 1}]


def test_an_edit_never_pools_with_the_rows_before_it(db, tmp_path):
    file = write_own_op(tmp_path / "op")
    [old] = set(db.tune(file, jobs=1)["version"])
    write_own_op(file.parent, kernel=SLOWER)
    [new] = db.collect(file, n=8)["version"]
    assert db.series()["version"].tolist() == [old, new]
    beyond_the_new_rows = db.predict(op_name="double", n=32)
    assert (beyond_the_new_rows.series["version"], beyond_the_new_rows.source) == (new, "extrapolated")
    assert f"of version {old}, and the newest is {new}" in db.recommend(op_name="double", n=8).warnings[-1]


def test_labels_arrive_as_declared(db):
    op = perfdb.declare_op(
        "scaled",
        sizes={"n": 4},
        labels={"negate": [False, True], "factor": 0.5, "bits": 8},
        inputs=lambda n, negate, factor, bits: (np.ones(n) * factor * 2**bits, negate),
        reference=lambda x, negate: -x if negate else x,
    )

    @perfdb.implementation(op, configs=lambda negate: {"sign": [2 if negate else 1]})
    def only_right_unnegated(x, negate, sign):
        return sign * x

    rows = db.collect(only_right_unnegated)
    assert rows[["negate", "status"]].to_numpy().tolist() == [["False", "ok"], ["True", "wrong_result"]]
    assert db.predict(op_name="scaled", negate=False, factor=0.5, n=4).source == "measured"


def test_a_config_that_failed_at_a_shape_is_recommended_there_only_with_a_warning(db, tmp_path):
    db.collect(write_own_op(tmp_path / "op", kernel=KERNEL.replace("2 * x", "(2 + (len(x) > 8)) * x")))
    right, wrong = (db.recommend(op_name="double", n=n).warnings for n in (8, 32))
    assert wrong == ["this config failed at this shape when it was measured (wrong_result)", *right]


def test_a_label_holds_one_piece_of_code(cli, sqlite_url, tmp_path):
    file, out, other = write_own_op(tmp_path / "op"), tmp_path / "a.jsonl", tmp_path / "b.jsonl"
    collect = ["collect", file, "--n=8", "--version=main,1..2"]
    assert cli(*collect, "--out", out)[0] == cli("--db", sqlite_url, "import", out)[0] == 0
    write_own_op(file.parent, kernel=SLOWER)
    status, _, errors = cli("--db", sqlite_url, *collect, "--repeat")
    assert (status, "version 'main,1..2' already holds rows of other code" in errors) == (1, True)
    cli(*collect, "--out", other)
    with perfdb.connect(sqlite_url) as db:
        db.import_file(other)
        assert "pools rows of 2 different pieces of code" in db.predict(op_name="double", n=8).warnings[0]


def test_work_travels_as_data_and_a_formula_is_never_run(cli, sqlite_url, tmp_path):
    out, marker = tmp_path / "a.jsonl", tmp_path / "ran"
    cli("collect", write_own_op(tmp_path / "op"), "--n=8", "--out", out)
    forged = json.loads(out.read_text())
    forged["id"] = forged["run"]["id"] = forged["series"]["version"] = "forged"
    forged["run"]["declaration"]["op"]["bytes"] = f"open({str(marker)!r}, 'w')"
    with open_database(sqlite_url) as db:
        db.import_bytes(out.read_bytes() + json.dumps(forged).encode(), "a.jsonl")
        real, unreadable = map(op_of, db.catalog.now().series)
        assert real.work({"n": 10, "dtype": "float32"}).bytes == 80
        assert unreadable.work is None
        assert db.predict(op_name="double", version="forged", n=8).source == "measured"
    assert not marker.exists()


def test_a_local_function_may_write_to_its_inputs_and_its_failures_name_their_line(db):
    op = perfdb.declare_op(
        "bump", sizes={"n": 4}, inputs=lambda n: {"x": np.ones(n)}, reference=lambda x: x + 1
    )

    @perfdb.implementation(op, configs={"how": ["well", "again", "wrongly", "not"]})
    def bump(x, how):
        x += {"well": 1, "again": 1, "wrongly": 2}[how]
        return x

    rows = db.collect(bump, config=[{"how": how} for how in ("again", "wrongly", "not")], version="v1")
    assert rows["status"].tolist() == ["ok", "ok", "wrong_result", "error"]
    assert (
        rows["error"][3]
        == f"KeyError: 'not' (test_measuring.py, line {bump.function.__code__.co_firstlineno + 2})"
    )


def test_an_implementation_of_one_of_perfdbs_ops(db):
    @perfdb.implementation("gemm", platforms="cpu", configs={"parts": [1, 2]})
    def split(activations, weights, parts):
        pairs = zip(activations.chunk(parts, 1), weights.chunk(parts, 1), strict=True)
        return sum(a.float() @ w.float().T for a, w in pairs)

    [row] = db.tune(split, m=4, n=8, k=16, jobs=1).to_dict("records")
    assert (row["framework"], row["kernel_source"], row["configs_tried"]) == ("custom", "split", 2)
    query = {"op_name": "gemm", "device": row["device"]}
    assert db.recommend(**query, m=4, n=8, k=16).source == "measured"
    [entry] = db.export_configs(**query).entries
    assert list(entry) == ["m", "n", "k", "parts"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": "soon"}, "timeout is 'soon'"),
        ({"version": ""}, "version is ''"),
        ({"n": []}, "n has no values"),
        ({"m": 1}, "double has no field 'm'"),
        ({"budget": 5}, "go with --adaptive"),
        ({"impl": "other"}, "has no --impl 'other'; it has sleepy"),
    ],
)
def test_bad_options_are_refused(db, tmp_path, options, message):
    with pytest.raises(PerfDBError, match=message):
        db.collect(write_own_op(tmp_path), **options)


def test_a_refused_run_leaves_no_file(cli, tmp_path):
    file = write_own_op(tmp_path, DECLARATION.replace("[6, 1]", "[6, 1 // (n - 8)]"))
    status, _, errors = cli("collect", file, "--out", tmp_path / "a.jsonl")
    assert (status, "ZeroDivisionError" in errors, "(double.py, line 17)" in errors) == (1, True, True)
    assert not (tmp_path / "a.jsonl").exists()


def test_the_examples_kernel_is_right_and_compiles_from_a_script_and_is_never_timed_interpreted(
    db, monkeypatch
):
    script = {"__name__": "__main__"}
    exec(compile(EXAMPLE.read_text(), str(EXAMPLE), "exec"), script)
    fused, shape = script["fused"], {"num_tokens": 3, "hidden_size": 100}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    [checked] = db.collect(fused, **shape, check_only=True).to_dict("records")
    assert (checked["device"], checked["status"]) == ("Triton's interpreter", "ok")
    assert check(op_to_measure(fused), None, "H100", shape, {"num_warps": 8}, 300)["kernels"] == ["kernel"]
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    on_cpu = perfdb.implementation(script["op"], platforms="cpu", configs=fused.configs)(fused.function)
    with pytest.raises(PerfDBError, match="its time is no device's"):
        db.collect(on_cpu, **shape)
    assert db.measurements(details=True)["latency"].isna().tolist() == [True]


def test_the_example_goes_from_tune_to_a_failing_gate(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    main, fix, slowed = tmp_path / "main.jsonl", tmp_path / "fix.jsonl", tmp_path / "slowed.py"
    pause = "    __import__('time').sleep(0.05 * (len(x) == 2))\n    return torch.cat("
    slowed.write_text(EXAMPLE.read_text().replace("    return torch.cat(", pause))
    shapes = ["--impl=plain", "--num-tokens=1,2", "--hidden-size=64", "--json"]
    _, output, _ = cli("tune", EXAMPLE, *shapes, "--jobs=1", "--version=main", "--out", main)
    assert [shape["configs_tried"] for shape in json.loads(output)["shapes"]] == [3, 3]
    assert cli("collect", slowed, *shapes, "--version=fix", "--out", fix)[0] == 0
    assert cli("compare", main, fix)[0] == 3
    verdicts = perfdb.compare_files(main, fix).set_index("num_tokens")["verdict"]
    assert verdicts[2] == "slower"


def test_the_one_config_that_works_wins_over_a_default_that_fails(db, tmp_path):
    failing = KERNEL.replace("    return 2 * x", "    return (2 + (len(x) == 32 and pause_ms == 6)) * x")
    db.tune(write_own_op(tmp_path, kernel=failing), jobs=1)
    answer = db.recommend(op_name="double", n=32)
    assert (answer.config, answer.source, answer.speedup) == ({"pause_ms": 1}, "measured", None)
    assert [entry["n"] for entry in db.export_configs(op_name="double").entries] == [8, 32]
    assert db.recommend(op_name="double", n=40).config == {"pause_ms": 1}


def test_a_config_that_is_wrong_only_sometimes_never_wins(db, tmp_path):
    """The fast config is wrong in its second measurement; each gives it two copies of the inputs."""
    racing = DECLARATION.replace("[6, 1]", "[200, 100]").replace(
        "    return doubled(x, pause_ms)",
        "    copies[pause_ms].setdefault(id(x), x)\n"
        "    return doubled(x, pause_ms) + (pause_ms == 100 and len(copies[100]) == 3)\n"
        "copies = {200: {}, 100: {}}",
    )
    [row] = db.tune(
        write_own_op(tmp_path, racing, KERNEL.replace("1000", "10_000")), n=8, jobs=1
    ).itertuples()
    assert db.measurements(details=True)["status"].tolist() == ["ok", "ok", "wrong_result", "ok"]
    assert row.config == {"pause_ms": 200}
    assert [db.recommend(op_name="double", n=n).config for n in (8, 10)] == [row.config] * 2
