"""A time's unit is known or the log is refused, and a coarse clock is told from a burst."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdb import PerfDBError
from perfdb.formats import wire
from perfdb.formats.load_files import read_trace
from perfdb.formats.traces import as_trace, settled

START = pd.Timestamp("2023-11-16 18:15:46")
UNIX_S = START.timestamp()
MOONCAKE, BURSTGPT = ("input_length", "output_length"), ("Request tokens", "Response tokens")
OWN, AZURE = ("isl", "osl"), ("ContextTokens", "GeneratedTokens")


def poisson(seed=0, count=600, requests_per_s=4):
    """Returns times in whole ms, as seconds from 0."""
    return (
        np.append(0, np.random.default_rng(seed).exponential(1 / requests_per_s, count - 1)).cumsum().round(3)
    )


def dates(seconds):
    return START + pd.to_timedelta(np.round(1000 * seconds), unit="ms")


def log(times, name="timestamp", lengths=OWN):
    return pd.DataFrame({name: times, lengths[0]: 100 + np.arange(len(times)), lengths[1]: 10})


def as_sent(trace):
    return as_trace(json.loads(wire.as_json(trace.to_json())), "requests")


def read(frame, **fields):
    return settled(as_sent(as_trace(frame, "requests")), **fields)


TRUE_S = poisson()
# Each way to save times, with the tick that it leaves, or else the cause for which it is refused.
CLOCKS = {
    "seconds": (lambda s: log(s, "arrival_s"), 0),
    "ms": (lambda s: log(1000 * s, "arrival_ms"), 0),
    "Mooncake": (lambda s: log(np.round(1000 * s).astype(int), lengths=MOONCAKE), 0),
    "BurstGPT": (lambda s: log(s, lengths=BURSTGPT), 0),
    "dates": (lambda s: log(dates(s).strftime("%Y-%m-%d %H:%M:%S.%f"), lengths=AZURE), 0),
    "zoned dates": (lambda s: log(dates(s).strftime("%Y-%m-%dT%H:%M:%S.%f+09:00")), 0),
    "Unix seconds": (lambda s: log(UNIX_S + s, lengths=MOONCAKE), 0),
    "Unix ns": (lambda s: log(dates(s).as_unit("ns").astype(int)), 0),
    "to the second": (lambda s: log(dates(s).strftime("%Y-%m-%d %H:%M:%S")), 1),
    "whole Unix seconds": (lambda s: log((UNIX_S + s).astype(int)), 1),
    "whole seconds": (lambda s: log(s.astype(int), "arrival_s"), 1),
    "Mooncake's ticks": (lambda s: log(3000 * (s // 3) + s // 3 % 3, lengths=MOONCAKE), 3),
    "to the minute": (lambda s: log(dates(s).strftime("%m/%d/%Y %H:%M"), lengths=AZURE), 60),
    "seconds as Mooncake's": (lambda s: log(s, lengths=MOONCAKE), "more like seconds.*arrival_s"),
    "whole seconds as Mooncake's": (lambda s: log(s.astype(int), lengths=MOONCAKE), "more like seconds"),
    "no unit": (lambda s: log(1000 * s, "arrival_time"), "tells its unit.*arrival_s.*arrival_ms"),
    "cut to six digits": (lambda s: log([f"{1000 * (UNIX_S + t):.5E}" for t in s]), "one round time"),
    "to the day": (lambda s: log(dates(s).strftime("%Y-%m-%d")), "one round time.*arrival_tick_s"),
    "a 0 among Unix times": (lambda s: log(np.where(s == s[7], 0, UNIX_S + s)), "is '0.*53.9 years"),
    "a 0 under arrival_s": (lambda s: log(np.where(s == s[7], 0, UNIX_S + s), "arrival_s"), "53.9 years"),
    "a date in 1970": (lambda s: log(dates(np.where(s == s[7], -UNIX_S, s)).astype(str)), "1970.*53.9 years"),
    "days": (lambda s: log(45246.76 + s / 86400, lengths=AZURE), "spreadsheet's days"),
    "days as BurstGPT's": (lambda s: log(45246.76 + s / 86400, lengths=BURSTGPT), "spreadsheet's days"),
    "days as arrival_s": (lambda s: log(45246.76 + s / 86400, "arrival_s"), "spreadsheet's days"),
    "Unix seconds as arrival_ms": (lambda s: log(UNIX_S + s, "arrival_ms"), "Unix times in seconds"),
    "rounded days": (lambda s: log(0 * s + 45246.76, lengths=MOONCAKE), "spreadsheet's days"),
}
CARRIERS = {
    "frame": lambda frame: as_trace(frame, "requests"),
    "records": lambda frame: as_trace(frame.to_dict("records"), "requests"),
    "columns": lambda frame: as_trace(frame.to_dict("list"), "requests"),
    "csv": lambda frame: read_trace(frame.to_csv(index=False).encode(), "a.csv"),
    "csv.gz": lambda frame: read_trace(gzip.compress(frame.to_csv(sep=";").encode()), "a.csv.gz"),
    "jsonl": lambda frame: read_trace(
        "\n".join(map(json.dumps, frame.to_dict("records"))).encode(), "a.jsonl"
    ),
    "parquet": lambda frame: read_trace(frame.to_parquet(), "a.parquet"),
}


def check(clock, carrier, true_s):
    save, tick_s = CLOCKS[clock]
    if isinstance(tick_s, str):
        with pytest.raises(PerfDBError, match=tick_s):
            settled(as_sent(CARRIERS[carrier](save(true_s))))
        return
    trace = settled(as_sent(CARRIERS[carrier](save(true_s))))
    arrival_s = trace.requests["arrival_s"].to_numpy()
    assert trace.requests["isl"].tolist() == list(range(100, 100 + len(true_s)))
    assert arrival_s - (46 if tick_s == 60 else 0) == pytest.approx(true_s, abs=1.001 * tick_s + 1e-6)
    assert [f"ticks every {tick_s} s" in warning for warning in trace.warnings] == [True] * bool(tick_s)
    if tick_s:
        assert np.diff(arrival_s).min() > 0
        assert np.median(np.diff(arrival_s)) == pytest.approx(np.median(np.diff(true_s)), rel=0.35)


@pytest.mark.parametrize("clock", CLOCKS)
def test_each_clock_gives_the_true_load_or_a_refusal_with_its_cause(clock):
    check(clock, "csv", TRUE_S)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(list(CLOCKS)), st.sampled_from(list(CARRIERS)), st.integers(0, 999), st.integers(2, 5))
def test_the_same_requests_saved_in_any_way_give_the_same_load_or_a_refusal(clock, carrier, seed, rate):
    check(clock, carrier, poisson(seed, requests_per_s=rate))


BURSTS = {
    "all at once": np.zeros(200),
    "equal waves": np.repeat([0, 10, 20, 30, 40], [50, 50, 50, 50, 20]),
    "growing waves": np.repeat([0, 30, 60, 90], [8, 16, 32, 64]),
    "shrinking waves": np.repeat([0, 30, 60, 90], [64, 32, 16, 8]),
    "a few bursts at even times": np.repeat([0, 300, 600], [50, 20, 40]),
    "uneven bursts": np.repeat([0, 7, 8, 30, 55.5, 91], [40, 9, 25, 70, 12, 31]),
    "a burst in a trickle": np.append(np.zeros(200), np.arange(1, 50)),
    "pairs at exact times": np.repeat(TRUE_S, 2),
    "a few by hand": np.array([0, 0, 0, 1, 1, 2, 2, 2, 3, 3]),
}


@pytest.mark.parametrize("name", BURSTS)
def test_a_real_burst_is_not_spread(name):
    sent_s = BURSTS[name]
    for frame in (log(sent_s, "arrival_s"), log(1000 * sent_s, lengths=MOONCAKE), log(dates(sent_s + 0.68))):
        trace = read(frame)
        assert (trace.requests["arrival_s"].tolist(), trace.warnings) == (pytest.approx(sent_s.tolist()), [])


def test_a_few_unequal_ticks_of_a_usual_clock_are_spread():
    trace = read(log(np.repeat([0, 3000, 6000, 9000], [10, 16, 3, 9]), lengths=MOONCAKE))
    assert "ticks every 3 s" in trace.warnings[0]


def test_a_stated_tick_settles_the_clock():
    coarse = log(TRUE_S.astype(int), "arrival_s")
    for trace in (read(coarse, arrival_tick_s=0), read(coarse.assign(arrival_tick_s=0))):
        assert trace.requests["arrival_s"].tolist() == coarse["arrival_s"].tolist()
    hourly = log(dates(TRUE_S * 24).floor("h"))
    with pytest.raises(PerfDBError, match="only 2 times, 3,600 s apart"):
        read(hourly)
    assert read(hourly, arrival_tick_s=3600).requests["arrival_s"].max() == pytest.approx(7200, rel=0.02)


def test_seconds_since_midnight_and_ms_since_boot_are_not_taken_for_dates():
    for frame in (log(45246.76 + TRUE_S / 50, "arrival_s"), log(UNIX_S + 20 * TRUE_S, "arrival_ms")):
        assert np.ptp(read(frame).requests["arrival_s"]) == pytest.approx(TRUE_S[-1] / 50)


def test_fractions_of_a_ms_and_a_month_in_ms_are_mooncake_s():
    for time_ms in (1000 * TRUE_S + 0.25, np.round(2e7 * TRUE_S)):
        assert read(log(time_ms, lengths=MOONCAKE)).requests["arrival_s"].tolist() == list(time_ms / 1000)
