import json

import numpy as np
import pandas as pd
import pytest

import perfdb
from perfdb.core.records import Record, Run, SeriesKey
from perfdb.formats.records import dump_record

SIZES = [2**power for power in range(21)]
FIELDS = {"framework": "mine", "device": "H100", "op_name": "gemm", "kernel_source": "mm", "timing": "eager"}


def records(
    version, changes=(), sizes=SIZES, spread=None, started="2026-01-01T00:00:00+00:00", code=None, **fields
):
    """A collector's lines. `changes` maps a size to a factor on its latency, or to a failure."""
    series = SeriesKey.of(FIELDS | {"version": version, "gemm_dtype": "bfloat16"} | fields)
    run, lines = Run(f"run-{version}-{started[:10]}", {"started": started}), []
    for m in sizes:
        change = dict(changes).get(m, 1.0)
        status, latency_ms = (change, None) if isinstance(change, str) else ("ok", (0.01 + m * 1e-5) * change)
        shape, details = {"m": m, "n": 64, "k": 64}, {"spread": spread} if spread else {}
        details |= {"code": code} if code else {}
        record_id = f"{run.id}-{series.identity}-{m}"[-150:] + run.id
        lines.append(
            dump_record(Record(record_id, run, series, shape, {}, False, status, latency_ms, details))
        )
    return b"".join(lines)


@pytest.fixture(params=["files", "one file", "runs", "versions", "server"])
def gate(request, tmp_path, cli, sqlite_url):
    """Runs `perfdb compare` on versions main and fix, reached in one of the ways."""

    def run(baseline, candidate, *flags):
        paths = [tmp_path / "main.jsonl", tmp_path / "fix.jsonl"]
        sides = ["--baseline", "version=main", "--candidate", "version=fix"]
        paths[0].write_bytes(baseline + candidate * (request.param == "one file"))
        paths[1].write_bytes(candidate)
        if request.param in ("files", "one file"):
            operands = paths if request.param == "files" else [paths[0], *sides]
            return cli("--db", "nowhere://", "compare", *operands, *flags)
        url = request.getfixturevalue("server") if request.param == "server" else sqlite_url
        cli("--db", sqlite_url, "import", *paths)
        runs = [json.loads(lines.splitlines()[0])["run"]["id"] for lines in (baseline, candidate)]
        return cli("--db", url, "compare", *(sides if request.param == "versions" else runs), *flags)

    return run


@pytest.fixture
def compared(tmp_path):
    def run(baseline, candidate, **query):
        (tmp_path / "a.jsonl").write_bytes(baseline)
        (tmp_path / "b.jsonl").write_bytes(candidate)
        return perfdb.compare_files(tmp_path / "a.jsonl", tmp_path / "b.jsonl", **query)

    return run


def test_failed_missing_and_slower_shapes_lead_and_fail_the_gate(gate):
    changes = {4: 0.5, 8: "wrong_result", 64: 2.0, 512: 3.0}
    status, output, _ = gate(records("main"), records("fix", changes, SIZES[:-1]), "--json")
    rows = [(row["m"], row["verdict"], row["status"]) for row in json.loads(output)]
    assert rows[:2] == [(8, "failed", "wrong_result"), (2**20, "missing", None)]
    assert (status, rows[2:4], rows[-1]) == (
        3,
        [(512, "slower", None), (64, "slower", None)],
        (4, "faster", None),
    )


def test_a_candidate_that_mends_a_broken_baseline_passes(gate, request):
    broken = {8: "wrong_result", 16: "crash"}
    sizes = [8, 16, 32] if request.node.callspec.id == "versions" else [8, 16]  # a series needs a row
    status, output, _ = gate(records("main", broken, sizes), records("fix", sizes=sizes))
    assert (status, output.startswith("PASS: "), "2 fixed" in output) == (0, True, True)


def test_a_shape_that_the_baseline_got_wrong_only_once_is_compared(compared):
    again = records("main", {8: "wrong_result"}, [8], started="2026-01-02T00:00:00+00:00")
    rows = compared(records("main", sizes=[8]) + again, records("fix", sizes=[8]), gate=True)
    assert rows["verdict"].tolist() == ["same"]


def test_a_label_that_only_one_side_has_is_named(compared):
    with pytest.warns(perfdb.PerfDBWarning, match="only one side has the label layout"):
        compared(records("main", op_name="mine"), records("fix", op_name="mine", layout="rows"), gate=True)


def test_a_whole_number_that_is_a_label_on_one_side_only_is_refused(tmp_path, db):
    (tmp_path / "a.jsonl").write_bytes(records("main", op_name="mine", group="32"))
    db.import_file(tmp_path / "a.jsonl")
    db.measurements().to_csv(tmp_path / "b.csv", index=False)
    for names in (("a.jsonl", "b.csv"), ("b.csv", "a.jsonl")):
        with pytest.raises(perfdb.PerfDBError, match="group is a label on one side and a size on the other"):
            perfdb.compare_files(*(tmp_path / name for name in names), gate=True)


def test_a_candidate_with_no_good_shape_fails_by_name(gate):
    status, output, _ = gate(
        records("main", sizes=[8, 16]), records("fix", {8: "crash", 16: "timeout"}, [8, 16])
    )
    lines = output.splitlines()
    assert (status, lines[0]) == (3, "FAIL: 2 failed")
    assert [(line.split()[0], line.split()[-1]) for line in lines[-2:]] == [("8", "crash"), ("16", "timeout")]


@pytest.mark.parametrize("gate", ["files", "versions"], indirect=True)
def test_missing_shapes_may_be_allowed(gate):
    status, output, notes = gate(records("main"), records("fix", sizes=SIZES[2:]), "--allow-missing")
    assert (status, output.splitlines()[0]) == (0, "PASS: 19 same; speed-up 1.000 over 19 shapes")
    assert "lacks 2" in notes


@pytest.mark.parametrize("gate", ["files"], indirect=True)
def test_markdown_keeps_users_text_as_text(gate):
    odd = {"gemm_dtype": "a|b <img> *c* @all"}
    baseline = records("main") + records("main", **odd)
    status, output, _ = gate(baseline, records("fix") + records("fix", {8: 2.0}, **odd), "--markdown")
    changed, others = output.split("<details>")
    assert (status, changed.startswith("**FAIL: 1 slower, 41 same")) == (3, True)
    assert r"| a\|b \<img\> \*c\* \@all | 8 | 64 | 64 | 0.01008 | 0.02016 | 0.5 | slower |" in changed
    assert others.count("| same |") == 41


@pytest.mark.parametrize("spread", [None, 0.01, 2.0])
@pytest.mark.parametrize(("factor", "verdict"), [(2.0, "slower"), (1 / 3.4, "faster")])
def test_a_large_change_is_clear_whatever_the_noise(compared, spread, factor, verdict):
    scatter = dict(zip(SIZES, np.random.default_rng(0).lognormal(0, 0.4, len(SIZES)), strict=True))
    for others in ({}, scatter):
        shapes = compared(
            records("a", spread=spread), records("b", others | {64: factor}, spread=spread), m="..4096,8192.."
        )
        assert shapes.set_index("m")["verdict"][64] == verdict


def test_a_lone_change_of_rows_with_no_noise_counts_from_one_and_a_half_times(compared):
    shapes = compared(records("a"), records("b", {4: 1.2, 4096: 1.6})).set_index("m")
    assert shapes["verdict"][[4, 4096]].tolist() == ["unclear", "slower"]


def test_a_retry_makes_good_a_crash_but_not_a_wrong_result(compared):
    retried = records("b", {1: "crash", 2: "wrong_result"}) + records("b", sizes=[1, 2], started="2026-02-02")
    shapes = compared(records("a"), retried, gate=True).set_index("m")
    assert (shapes["verdict"][[1, 2]].tolist(), len(shapes)) == (["same", "failed"], 21)


def test_a_limit_that_the_baseline_had_too_is_no_failure(compared):
    failures = {1: "out_of_memory", 2: "wrong_result"}
    shapes = compared(records("a", failures), records("b", failures | {4: "out_of_memory"}), gate=True)
    assert shapes["m"][shapes["verdict"] == "failed"].tolist() == [2, 4]


def test_without_the_gate_only_shared_shapes_are_rows(compared):
    with pytest.warns(perfdb.PerfDBWarning) as caught:
        shapes = compared(records("a"), records("b", {1: "error"}, SIZES[:10]))
    assert (shapes["m"].tolist(), "status" in shapes) == (SIZES[1:10], False)
    assert [str(each.message)[:24] for each in caught] == [
        "1 shapes failed in the c",
        "the candidate lacks 11 o",
    ]


def test_a_whole_series_that_the_candidate_lacks_is_missing(compared):
    shapes = compared(records("a") + records("a", gemm_dtype="fp8"), records("b"), gate=True)
    assert shapes.groupby("gemm_dtype")["verdict"].agg(set).to_dict() == {
        "bfloat16": {"same"},
        "fp8": {"missing"},
    }


def test_an_earlier_version_in_the_file_cannot_stand_in(compared):
    candidate = records("a-new", sizes=SIZES[1:], started="2026-02-02") + records("z-old")
    with pytest.warns(perfdb.PerfDBWarning, match="a-new, measured last"):
        shapes = compared(records("main"), candidate, gate=True)
    assert shapes["m"][shapes["verdict"] == "missing"].tolist() == [1]


def test_another_device_is_warned_of(compared):
    with pytest.warns(perfdb.PerfDBWarning, match="differ in device: NVIDIA H100 80GB HBM3 and NVIDIA H200"):
        assert len(compared(records("a"), records("b", device="H200"))) == 21


def test_regressions_tell_of_shapes_that_now_fail(db):
    db.import_bytes(records("1") + records("2", {1: "crash", 2: "wrong_result"}), "both.jsonl")
    with pytest.warns(perfdb.PerfDBWarning, match=r"2 shapes of gemm .* fail .*\(crash, wrong_result\)"):
        assert db.regressions(baseline=1, candidate=2).empty


def test_a_side_may_hold_a_comma(db, server):
    db.import_bytes(records("a,b=c") + records("d, e", {1: 2.0}), "both.jsonl")
    query = {"baseline": {"version": "a,b=c"}, "candidate": "version=d, e", "m": [1, 2]}
    with perfdb.connect(server) as remote:
        pd.testing.assert_frame_equal(remote.compare(**query), db.compare(**query))
    assert db.compare(**query)["verdict"].tolist() == ["slower", "same"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name two collector files"),
        (["a.jsonl"], "name two collector files"),
        (["a.jsonl", "absent.jsonl"], "cannot read absent.jsonl"),
        (["a.jsonl", "empty.jsonl"], "empty.jsonl has no rows"),
        (["a.jsonl", "a.jsonl", "--device", "B200"], "no series has device 'B200'"),
        (["a.jsonl", "a.jsonl", "--m", 3], "share no shapes"),
        (["a.jsonl", "--baseline", "run=x", "--candidate", "run=y"], "it has run-a-2026-01-01"),
        (["a.jsonl", "--baseline", "m=1", "--candidate", "m=2"], "m is a size"),
        (["x", "y"], "no run with rows has the id 'x'"),
    ],
)
def test_refusals(cli, tmp_path, monkeypatch, sqlite_url, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.jsonl").write_bytes(records("a"))
    (tmp_path / "empty.jsonl").touch()
    status, output, errors = cli("--db", sqlite_url, "compare", *arguments)
    assert (status, output, message in errors) == (1, "", True), errors


def test_the_newest_label_is_the_last_measured(db):
    def newest():
        return db.predict(m=8, n=64, k=64).series["version"]

    for version, day in (("main", 2), ("1234567", 1), ("a-fix", 3), ("zebra", 1)):
        db.import_bytes(records(version, sizes=[4, 8], started=f"2026-01-0{day}T00:00:00+00:00"), "run.jsonl")
    assert newest() == "a-fix"
    db.import_bytes(records("0.1", sizes=[4, 8]), "run.jsonl")
    assert newest() == "0.1"


@pytest.mark.parametrize(("code", "verdict"), [("mended", "same"), ("broken", "failed")])
def test_a_wrong_result_counts_only_against_the_code_that_gave_it(compared, code, verdict):
    broken = records("fix", {1: "wrong_result"}, [1], code="broken")
    later = records("fix", sizes=[1], started="2026-01-02T00:00:00+00:00", code=code)
    assert compared(records("main", sizes=[1]), broken + later, gate=True)["verdict"].tolist() == [verdict]


def test_a_threshold_that_looks_like_a_percentage_is_explained(compared):
    with pytest.warns(perfdb.PerfDBWarning, match="5 passes any change of under 500%"):
        compared(records("main"), records("fix"), threshold=5)


def test_a_size_that_would_filter_nothing_is_refused(bundled):
    query = {"op_name": "generation_mla", "framework": "perfdb", "candidate": "device=H200"}
    with pytest.raises(perfdb.PerfDBError, match="isl is a size, which filters both sides"):
        bundled.compare(**query, baseline="device=H100,isl=4096")
    with pytest.raises(perfdb.PerfDBError, match="cannot be filtered by total_heads"):
        bundled.compare(**query, baseline="device=H100", total_heads=16)


@pytest.fixture
def with_failure(db, tmp_path):
    """Versions main and fix, of which the second gives a wrong result at m=8."""
    (tmp_path / "a.jsonl").write_bytes(records("main") + records("fix", {8: "wrong_result"}))
    db.import_file(tmp_path / "a.jsonl")
    return db


def test_an_answer_for_a_shape_that_failed_says_so(with_failure):
    query = {"version": "fix", "n": 64, "k": 64}
    failed, other = (with_failure.predict(**query, m=m).warnings for m in (8, 9))
    assert (failed[0].startswith("the shape failed when it was measured (wrong_result)"), other) == (True, [])
    with pytest.warns(
        perfdb.PerfDBWarning, match="for 1 of the queries, the first at index 1, the shape failed"
    ):
        with_failure.predict_frame(pd.DataFrame({"m": [4, 8, 9]}).assign(**query))


def test_regressions_name_the_series_that_now_fails(with_failure):
    with pytest.warns(perfdb.PerfDBWarning) as caught:
        with_failure.regressions(baseline="main", candidate="fix", m="8,16")
    [warning] = (str(each.message) for each in caught)
    assert warning.startswith(
        "1 shapes of gemm bfloat16 by mm on NVIDIA H100 80GB HBM3 fail in the candidate"
    )
