import json

import numpy as np
import pandas as pd
import pytest

import perfdb
from perfdb import PerfDBError
from perfdb.service.quality.comparing_results import compare_results


def result(seed, count=200, noise=0.1, **factors):
    """Runs of one load, in which neighbouring requests share their luck."""
    load, luck = np.random.default_rng(0), np.random.default_rng(seed)
    isl = load.integers(100, 2000, count)
    usual = {"ttft_ms": 20 + isl / 20, "tpot_ms": 10.0, "longest_gap_ms": 60.0}
    frame = pd.DataFrame({"arrival_s": np.arange(count) / 10, "isl": isl, "osl": 100})
    for name, value in usual.items():
        spell = np.convolve(luck.normal(0, noise, count + 4), np.ones(5) / 5**0.5, "valid")
        frame[name] = value * np.exp(spell) * factors.get(name, 1)
    return frame.assign(e2e_ms=frame["ttft_ms"] + 99 * frame["tpot_ms"])


def verdicts(baseline, candidate, **query):
    return compare_results([baseline, candidate], query).set_index("metric")["verdict"].to_dict()


def test_noise_alone_is_seldom_a_regression():
    found = [verdicts(result(seed, noise=0.3), result(seed + 50, noise=0.3)) for seed in range(1, 5)]
    assert {verdict for each in found for verdict in each.values()} == {"same", "unclear"}


def test_a_change_beyond_noise_shows_in_its_own_metrics():
    found = verdicts(result(1), result(2, tpot_ms=1.15, ttft_ms=0.7))
    assert (found["mean TPOT"], found["p50 TTFT"], found["p50 longest gap"]) == ("slower", "faster", "same")
    assert verdicts(result(1), result(2, tpot_ms=1.15), threshold=0.3)["mean TPOT"] == "same"


def test_one_slow_request_is_unclear_and_a_doubled_median_is_not():
    stalled = result(1, 50)
    stalled.loc[7, "ttft_ms"] *= 30
    assert verdicts(result(1, 50), stalled)["p99 TTFT"] == "unclear"
    assert verdicts(result(1, 3), result(2, 3, ttft_ms=3))["p50 TTFT"] == "slower"


def test_new_failures_fail_and_those_that_the_baseline_has_too_do_not():
    def failing(rows):
        frame = result(1)
        frame.loc[rows, ["ttft_ms", "tpot_ms"]], frame.loc[rows, "error"] = np.nan, "HTTP 500"
        return frame

    assert verdicts(result(1), failing([3]))["requests"] == "failed"
    assert "requests" not in verdicts(failing([1, 2, 3]), failing([4, 5, 6, 7]))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (result(1, 100), "they have 200 and 100 requests"),
        (result(1).assign(concurrency=8), "concurrency is none and 8"),
        (result(1).eval("arrival_s = 2 * arrival_s"), "arrive at other times"),
        (result(1).assign(osl=50), "differ in osl"),
        (result(1).assign(prefix_id=1, prefix_len=90), "differ in prefix_len"),
        (result(1)[["isl", "osl"]], "the candidate is not one run with each request's ttft_ms"),
    ],
)
def test_results_of_other_loads_are_refused(other, message):
    with pytest.raises(PerfDBError, match=message):
        verdicts(result(1), other)


def test_the_command_gates_on_files_of_any_format(cli, tmp_path):
    old, new = tmp_path / "old.parquet", tmp_path / "new.json"
    result(1).to_parquet(old)
    new.write_text(json.dumps({"requests": result(2, tpot_ms=1.3).to_dict("records")}), "utf-8-sig")
    status, output, _ = cli("compare", old, new, "--markdown")
    assert status == 3 and "FAIL: " in output and "| mean TPOT |" in output
    assert cli("compare", new, old)[0] == 0
    with pytest.raises(PerfDBError, match="compared whole; leave out 'device'"):
        perfdb.compare_files(old, new, device="H100")
