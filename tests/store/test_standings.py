"""A row's standing is a function of the runs and their flags. All latencies are made up."""

import random
from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest

from perfdb import PerfDBError
from perfdb.store import row_index
from tests.service.data.test_correcting import LENGTHS, QUERY, add, collected, table
from tests.support.samples import GENERATION_CSV, read_table

FAR_APART = (16, 128, 1024)  # lengths, so that none is near another
TOO_FAST_MS = 1e-5
FLAGS = ("retract", "confirm", "supersede")


@dataclass
class Run:
    """It holds (version, isl, latency, n) if its file had that row more than n times."""

    rows: set
    retract: bool = False
    confirm: bool = False
    supersede: bool = False


def factors(rows, trusted):
    """By how much each row lies outside the trusted ones of its length, if there are any."""
    known = {row: [other[2] for other in trusted if other[1] == row[1]] for row in rows}
    return {row: max(min(ms) / row[2], row[2] / max(ms), 1) for row, ms in known.items() if ms}


def most(verdicts):
    return 2 * sum(verdicts) > len(verdicts)


def off_rows(rows, active, other_versions):
    if most([row[2] == TOO_FAST_MS for row in rows]):
        return rows
    if not active:
        found = next(filter(None, (factors(rows, trusted) for trusted in other_versions)), {})
        return rows if most([factor >= 100 for factor in found.values()]) else set()
    found = factors(rows, active)
    if most([factor >= 100 for factor in found.values()]):
        return {row for row in rows if found.get(row, np.inf) > 32}
    return {row for row in found if found[row] >= 100}


def is_free_of_doubt(run, others):
    return not off_rows(run.rows, set(), others)


def is_outvoted(run, every_run, is_sound):
    place = [each is run for each in every_run].index(True)
    earlier = [each for each in every_run[:place] if each.retract]
    later = [each for each in every_run[place + 1 :] if not each.retract]

    def is_a_unit_faster(other):
        same = [(row, [each[2] for each in other.rows if each[:2] == row[:2]]) for row in run.rows]
        return most([row[2] >= 100 * max(ms) for row, ms in same if ms]) and is_sound(other)

    return any(map(is_a_unit_faster, earlier)) and any(map(is_a_unit_faster, later))


def expected_standings(every_run):
    """The reference model, which reads like docs/corrections.md."""
    standing, trusted_by_version = {}, {}  # the version that last gained a trusted row is last
    runs = [run for run in every_run if not run.retract]
    confirmed = {row for run in runs if run.confirm for row in run.rows}
    for run in runs:
        [version] = {row[0] for row in run.rows}
        active = {row for row in standing if standing[row] == "active" and row[0] == version}
        others = [rows for other, rows in reversed(trusted_by_version.items()) if other != version]
        is_sound = partial(is_free_of_doubt, others=[] if active else others)
        is_lone = not factors(run.rows, active) and is_outvoted(run, every_run, is_sound)
        off = (run.rows if is_lone else off_rows(run.rows, active, others)) - confirmed
        brought = run.rows - standing.keys()
        standing |= {row: "unconfirmed" if row in off else "active" for row in brought}
        if brought - off:
            trusted_by_version[version] = trusted_by_version.pop(version, set()) | (brought - off)
        if run.supersede:
            own = {row for row in run.rows if standing[row] != "unconfirmed"}
            standing |= {row: "superseded" for row in active if row[1] in {each[1] for each in own}}
            standing |= dict.fromkeys(own, "active")
    return sorted((*row[:3], state == "active") for row, state in standing.items() if state != "superseded")


def change_at_random(db, runs, kernel, rng):
    if len(runs) < 2 or rng.random() < 0.3:
        version, unit = rng.choice("1123"), rng.choice([1, 1, 1000, 1000, 0])
        latencies = [unit or TOO_FAST_MS] * 3 + [2 * unit or TOO_FAST_MS, 1]
        given = [(rng.choice(FAR_APART), float(rng.choice(latencies))) for _ in range(rng.randint(1, 5))]
        isl, latency = zip(*given, strict=True)
        held = {(version, *row, n) for row, count in Counter(given).items() for n in range(count)}
        run = add(db, table(isl=isl).assign(latency=latency, version=version, kernel_source=kernel))
        assert runs.setdefault(run, Run(held)).rows == held
        return
    run, flag = rng.choice(list(runs)), rng.choice(FLAGS)
    was_set = getattr(runs[run], flag)
    if flag != "supersede" or was_set or not (runs[run].retract or unconfirmed(db, run)):
        getattr(db, flag)(run, undo=was_set)
        setattr(runs[run], flag, not was_set)


def unconfirmed(db, run):
    return db.runs().set_index("run")["unconfirmed"][run]


def test_any_history_gives_the_standings_of_the_reference_model(any_db, url, monkeypatch, seeds=range(2)):
    monkeypatch.setattr(row_index, "BLOCK_ROWS", 8)
    monkeypatch.setattr(row_index, "MAX_UNINDEXED_ROWS", 2)
    for kernel in (f"{url[:6]}-{seed}" for seed in seeds):
        rng, runs = random.Random(kernel), {}
        for _ in range(16):
            change_at_random(any_db, runs, kernel, rng)
            with any_db.select({"kernel_source": kernel}, details=True) as selection:
                rows = selection.all_rows().reindex(columns=["version", "isl", "latency", "status"])
            found = sorted((*row[:3], row[3] == "ok") for row in rows.itertuples(index=False))
            assert found == expected_standings(list(runs.values()))
        counted = [s.rows for s in any_db.catalog.now().series if s.key.kernel_source == kernel]
        assert sum(counted) == sum(row[3] for row in found)


def flat(latency_ms):
    return table(isl=[16, 32, 64]).assign(latency=latency_ms)


def answer(db):
    return db.predict(**QUERY | {"isl": 32}).latency_ms


def test_undoing_a_confirmation_undoes_all_that_followed_from_it(any_db):
    _, second, _ = (add(any_db, flat(latency_ms)) for latency_ms in (0.007, 7.0, 7.1))
    assert any_db.confirm(second).activated == 6
    assert answer(any_db) == pytest.approx(7.0)
    assert any_db.confirm(second, undo=True).deactivated == 6
    assert answer(any_db) == pytest.approx(0.007)


def test_restoring_a_run_undoes_its_retraction(any_db):
    first, second, _ = (add(any_db, flat(latency_ms)) for latency_ms in (0.007, 7.0, 0.0071))
    assert any_db.retract(first).activated == 0
    assert answer(any_db) == pytest.approx(0.0071)
    before = any_db.runs()
    any_db.retract(second)
    assert answer(any_db) == pytest.approx(0.0071)
    any_db.restore(second)
    pd.testing.assert_frame_equal(any_db.runs(), before)


@pytest.mark.parametrize(
    ("latencies_ms", "right_ms"),
    [
        ((0.007, 7.0, 7.1, 0.0071), 0.0071),
        ((7.0, 0.007, 7.1), 0.007),  # the first was retracted for its microseconds
        ((0.007, 7.0, 7.0e-6), 7.0),  # a run in seconds bears nothing out
        ((0.007, 7.0), 7.0),
    ],
)
def test_a_retracted_run_and_a_later_one_outvote_a_slower_run_between(db, latencies_ms, right_ms):
    first, *_ = [add(db, flat(latency_ms)) for latency_ms in latencies_ms]
    db.retract(first)
    assert answer(db) == pytest.approx(right_ms)


def test_an_import_that_outvotes_a_run_says_so(db):
    db.retract(add(db, flat(0.007)))
    add(db, flat(7.0))
    assert "3 rows of other runs left the models" in db.import_frame(flat(0.0071)).warnings[0]
    assert answer(db) == pytest.approx(0.0071)


def test_a_first_import_in_seconds_is_unconfirmed(any_db):
    rows = read_table(GENERATION_CSV)
    report = any_db.import_frame(rows.assign(latency=rows["latency"] / 1000))
    assert "most of them beat the device's roofline; is latency in milliseconds?" in report.warnings[-1]
    assert any_db.series()[["rows", "unusable"]].sum().tolist() == [0, len(rows)]
    with pytest.raises(PerfDBError, match="unconfirmed"):
        any_db.predict(**rows.drop(columns="latency").iloc[0])
    assert unconfirmed(any_db, add(any_db, rows)) == 0
    assert any_db.confirm(report.runs[0]).activated == len(rows)


def test_a_file_or_a_series_is_judged_by_most_of_its_rows(any_db):
    no_figures = table(1e-5, [256]).assign(device="Acme")
    cases = [
        (pd.concat([table(1e-5), no_figures]), 9),
        (pd.concat([table(), table(1e-5, [256]).assign(kernel_source="small")]), 1),
        (table(np.where(LENGTHS > 256, 1e-5, 1)), 0),
        (no_figures, 0),
    ]
    for number, (rows, count) in enumerate(cases):
        assert unconfirmed(any_db, add(any_db, rows.assign(framework=f"f{number}"))) == count


def test_a_new_version_in_another_unit_waits_on_the_last(any_db):
    first = add(any_db, table().assign(version="1"))
    add(any_db, table(isl=[2**20]).assign(version="2"))  # which has no shape near the others'
    report = any_db.import_frame(table(1000, LENGTHS + 5).assign(version="3"))
    assert "differs from version 1 by a unit-like factor, about 1,000 times slower" in report.warnings[0]
    assert any_db.predict(**QUERY).latency_ms == pytest.approx(2.56)
    assert any_db.retract(first).activated == 8
    assert any_db.restore(first).deactivated == 8
    assert not any_db.import_frame(table(8).assign(version="4")).warnings
    assert any_db.confirm(report.runs[0]).activated == 8


def test_the_versions_of_one_file_are_held_against_each_other(db):
    add(db, pd.concat([table().assign(version="1"), table(1000).assign(version="2")]))
    assert db.series()["rows"].tolist() == [8, 0]


def test_a_collected_version_may_differ_by_any_factor(db):
    db.import_bytes(b"".join(collected("old", 1000)), "old.jsonl")
    [version] = db.series()["version"]
    db.import_bytes(b"".join(collected("new", 1)).replace(f'"{version}"'.encode(), b'"new"'), "new.jsonl")
    assert db.series()["rows"].tolist() == [4, 4]


def test_no_bundled_row_is_unconfirmed(bundled):
    assert bundled.runs()["unconfirmed"].sum() == 0
