"""The search, on recorded H100 measurements."""

from dataclasses import replace

import numpy as np
import pytest

from perfdb.collect.collector import Collector, Setup
from perfdb.collect.tuner import Budget, precompile, search_result, tune_shape, untried_configs
from tests.support.recorded import VLLM, Replay, loss, recorded
from tests.support.tunable import TUNABLE


def test_a_search_tries_every_config_and_times_the_leaders_again():
    replay = Replay(recorded(VLLM))
    point = replay.points[0]
    records = list(tune_shape(Budget(), replay, point))
    found = search_result(records)
    assert [record.is_trial for record in records[:2]] == [False, True]
    assert found.configs_tried == 1 + len(untried_configs(replay, point))
    assert [record.config for record in records].count(found.config) == 3
    assert loss(replay, point, found.config) < 0.02
    assert found.speedup > 2


def test_a_search_keeps_to_its_budget_and_still_gains():
    replay = Replay(recorded(VLLM))
    losses = []
    for point in replay.points[:60]:
        records = list(tune_shape(Budget(replay.seconds + 10, clock=replay.clock), replay, point))
        assert len(records) <= 10
        losses.append([loss(replay, point, c) for c in (search_result(records).config, records[0].config)])
    tuned, default = np.mean(losses, axis=0)
    assert tuned < default / 3
    assert list(tune_shape(Budget(0, clock=replay.clock), replay, point)) == []


@pytest.mark.parametrize(("stations", "seconds"), [(1, [10, 20, 80]), (4, [40, 80, 80])])
def test_a_shape_gets_an_even_share_of_the_time_that_is_left_to_its_station(stations, seconds):
    points = [{"size": size} for size in range(8)]
    budget = replace(Budget.shared(100, points, stations), clock=lambda: 20)
    assert [budget.seconds_for(points[place]) for place in (0, 4, 7)] == seconds


def test_compiling_ahead_runs_every_config_in_other_processes():
    seen = []
    with Collector(Setup(TUNABLE)) as collector:
        precompile(collector, [{"size": 1}, {"size": 2}], 2, float("inf"), lambda *count: seen.append(count))
    assert sorted(seen) == [(done, 6) for done in range(1, 7)]
