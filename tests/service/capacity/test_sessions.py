"""Sessions, in `simulate`, `bench` and `calibrate`."""

import runpy
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import perfdb
from perfdb import PerfDBError
from perfdb.cli.files import write_frame
from perfdb.collect.server.client import ServerClient
from perfdb.service.capacity.fields import CalibrateFields, SimulateFields
from perfdb.service.capacity.files import with_files_read
from perfdb.service.capacity.measured_runs import measured_runs
from perfdb.service.capacity.workloads import workload_of
from tests.support.inference_server import InferenceServer
from tests.support.servers import serving_in_thread

DEPLOYMENT = {"model": "Llama-3.1-8B", "device": "H200", "framework": "vllm", "block_size": 16}
MADE_UP = {"isl": 300, "prefix_len": 128, "turn_isl": 50, "osl": 40, "turns": 4, "delay_s": 2}
SHORT = MADE_UP | {"osl": 20, "turns": 3, "delay_s": 0.03, "range_ratio": 0.5, "num_requests": 12}


@pytest.fixture(scope="module")
def simulate(tables):
    return lambda **query: tables.simulate(**DEPLOYMENT | query)


def session(*turns, name="a", arrival_s=0):
    """Each turn is its isl and osl, and perhaps a mapping of more columns."""
    rows = [{"session_id": name, "isl": isl, "osl": osl, **dict(*more)} for isl, osl, *more in turns]
    return [
        rows[0] | {"arrival_s": arrival_s},
        *(row if "arrival_s" in row else {"delay_s": 1} | row for row in rows[1:]),
    ]


def load(**query):
    return workload_of(SimulateFields.parse(with_files_read(DEPLOYMENT | query)))


def pauses_s(requests):
    ended_s = (requests.arrival_s + requests.e2e_ms / 1000).groupby(requests.session_id).shift()
    return (requests.arrival_s - ended_s).dropna().to_numpy()


def test_a_turn_follows_its_delay_and_hits_the_prompt_and_output_before_it(simulate):
    run = simulate(requests=session((1000, 105), (1200, 50, {"delay_s": 3}), (1250, 1), arrival_s=7))
    requests, sessions = run.requests, run.sessions
    assert pauses_s(requests) == pytest.approx([3, 1])
    assert requests.cached_tokens.tolist() == [0, 1104, 1248]
    assert (requests.session_id.tolist(), requests.turn.tolist()) == (["a"] * 3, [1, 2, 3])
    assert (sessions.count, sessions.completed, sessions.mean_turns, sessions.max_turns) == (1, 1, 3, 3)
    assert sessions.duration.mean_ms == pytest.approx(4000 + requests.e2e_ms.sum())
    assert sessions.first_ttft.mean_ms == requests.ttft_ms[0]
    assert sessions.later_ttft.mean_ms == pytest.approx(requests.ttft_ms[1:].mean())
    assert simulate(isl=10, osl=2, concurrency=1).sessions is None


def test_a_turn_with_a_time_is_sent_then_but_not_before_the_last_answer_ends(simulate):
    requests = simulate(
        requests=session((100, 200), (400, 9, {"arrival_s": 0.001}), (500, 9, {"arrival_s": 60}))
    ).requests
    assert pauses_s(requests)[0] == pytest.approx(0) and requests.arrival_s[2] == 60


def test_a_turn_with_a_delay_too_keeps_to_that_with_a_warning():
    workload = load(requests=session((10, 5), (20, 5, {"arrival_s": 60, "delay_s": 0})))
    assert workload.arrival_s.tolist() == [0, 0] and "both a time and a delay" in workload.warnings[0]


def test_a_warning_counts_the_turns_that_slow_answers_kept_from_their_times(simulate):
    run = simulate(requests=session((100, 2000), (2200, 9, {"arrival_s": 0.5})))
    assert any("1 turns were sent up to" in warning for warning in run.warnings)


def test_a_prompt_too_short_for_its_conversation_keeps_the_last_prompt_or_only_the_system_prompt(simulate):
    run = simulate(requests=session((320, 100, {"prefix_id": "s", "prefix_len": 64}), (350, 10), (200, 10)))
    assert run.requests.cached_tokens.tolist() == [0, 320, 64]
    assert any("2 of 2 later turns have an isl below" in warning for warning in run.warnings)


def test_a_session_goes_on_after_a_rejected_turn_but_is_not_completed(simulate):
    trace = session((100, 10), (5000, 10), (80, 10)) + session((100, 10), name="b")
    run = simulate(requests=trace, max_model_len=1000)
    assert run.requests.rejected.tolist() == [False, True, False, False]
    assert run.requests.arrival_s[2] == pytest.approx(run.requests.arrival_s[1] + 1)
    assert (run.sessions.count, run.sessions.completed) == (2, 1)


def test_a_pool_that_only_prefills_has_the_earlier_prompts_but_not_the_outputs(simulate):
    run = simulate(requests=session((320, 100), (480, 100), (600, 10)), prefill_replicas=1)
    assert run.requests.cached_tokens.tolist() == [0, 320, 480]


def test_users_join_over_a_session_s_pauses_and_have_one_session_at_a_time(simulate):
    requests = simulate(**MADE_UP, concurrency=2, num_requests=24).requests
    by_session = requests.assign(end_s=requests.arrival_s + requests.e2e_ms / 1000).groupby("session_id")
    starts_s, ends_s = by_session.arrival_s.min().to_numpy(), np.sort(by_session.end_s.max())
    assert len(starts_s) == 6 and starts_s == pytest.approx([0, requests.delay_s.sum() / 6 / 2, *ends_s[:4]])


def test_a_trace_with_too_few_sessions_for_its_users_is_repeated_for_the_steady_rate(simulate):
    trace = [row for name in range(20) for row in session((20, 2), (30, 2, {"delay_s": 10}), name=name)]
    run = simulate(requests=trace, concurrency=50)
    assert run.settled and run.steady_requests_per_s == pytest.approx(50 * 2 / 10, rel=0.02)


@pytest.mark.parametrize(("sessions_per_s", "is_overloaded"), [(2, False), (200, True)])
def test_sessions_that_begin_faster_than_they_end_are_an_overload(simulate, sessions_per_s, is_overloaded):
    run = simulate(
        **MADE_UP | {"delay_s": 0.1}, sessions_per_s=sessions_per_s, num_requests=400, max_num_seqs=8
    )
    assert run.overloaded == is_overloaded


def test_a_plan_s_answer_meets_its_limit_when_simulated_and_a_replica_fewer_does_not(tables):
    query = MADE_UP | {"delay_s": 0.1, "sessions_per_s": 12, "num_requests": 400, "max_num_seqs": 4}
    option = tables.plan(**DEPLOYMENT, **query, max_ttft_p90_ms=300, tp_size=1, mode="aggregated").options[0]
    fewer = option.query | {"replicas": option.query["replicas"] - 1}
    verdicts = [tables.simulate(**each, max_ttft_p90_ms=300).meets_limits for each in (option.query, fewer)]
    assert verdicts == [True, False]


def test_only_a_router_that_keeps_sessions_hits_as_one_replica_does(simulate):
    query = MADE_UP | {"prefix_len": 0, "sessions_per_s": 5, "num_requests": 80}
    dealt, kept = (simulate(**query, replicas=4, router=name) for name in ("round_robin", "session_affinity"))
    assert dealt.cache_hit_rate < 0.6 * kept.cache_hit_rate == 0.6 * simulate(**query).cache_hit_rate
    assert kept.requests.groupby("session_id").replica.nunique().max() == 1 < kept.requests.replica.nunique()


def test_a_made_up_load_has_its_rate_lengths_and_mean_pause():
    workload = load(**MADE_UP, sessions_per_s=100)
    assert workload.isl[:5].tolist() == [300, 390, 480, 570, 300]
    assert (workload.sessions_per_s, workload.requests_per_s) == pytest.approx((100, 400))
    assert workload.sessions.delay_s[~workload.is_first_turn].mean() == pytest.approx(2, rel=0.03)
    same = load(**MADE_UP, requests_per_s=400)
    assert (same.arrival_s == workload.arrival_s).all() and (
        same.sessions.delay_s == workload.sessions.delay_s
    ).all()


def test_a_trace_is_sped_up_cut_and_repeated_by_its_sessions():
    trace = session((10, 5), (20, 5), name="b", arrival_s=4) + session((10, 5), (20, 5), (30, 5))
    faster = load(requests=trace, rate_multiplier=2)
    assert (faster.arrival_s.tolist(), faster.sessions.delay_s.tolist()) == ([2, 2, 0, 0, 0], [0, 1, 0, 1, 1])
    assert load(requests=trace, sessions_per_s=2).arrival_s[0] == 0.5
    assert load(requests=trace, num_requests=4).sessions.labels.tolist() == ["b", "a", "a", "a"]
    assert faster.share(1, 2).isl.tolist() == [10, 20, 30]
    twice = faster.repeated(2)
    assert twice.requests_per_s == pytest.approx(faster.requests_per_s) and twice.is_first_turn.sum() == 4


def test_sessions_that_all_start_at_once_are_given_starts_and_keep_their_gaps():
    trace = [row for name in "abc" for row in session((10, 5), (20, 5, {"arrival_s": 9}), name=name)]
    workload = load(requests=trace, requests_per_s=4)
    assert workload.sessions_per_s == pytest.approx(2) and workload.sessions.delay_s.tolist() == [0, 9] * 3


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (MADE_UP | {"requests_per_s": 1, "sessions_per_s": 1}, "not both"),
        ({"isl": 9, "osl": 9, "delay_s": 1, "concurrency": 1}, "delay_s is for sessions"),
        ({"requests": session((9, 9)), "turns": 2}, "turns is for a synthetic load"),
        (MADE_UP | {"turns": 10**5, "turn_isl": 10**6, "concurrency": 1}, "give fewer turns"),
        (
            {"requests": session((9, 9), *[(99, 9, {"delay_s": 6e9})] * 2)},
            "in seconds",
        ),
        ({"requests": session((9, 9)) + session((9, 9), name="b", arrival_s=None)}, "arrival_s"),
    ],
)
def test_a_load_that_makes_no_sense_is_refused(query, message):
    with pytest.raises(PerfDBError, match=message):
        load(**query)


def test_the_example_is_what_its_script_makes():
    examples = Path(perfdb.__file__).parents[1] / "examples"
    made = runpy.run_path(str(examples / "make_agent_sessions.py"))["agent_sessions"]()
    pd.testing.assert_frame_equal(made, pd.read_csv(examples / "agent_sessions.csv"), check_dtype=False)
    assert load(requests=examples / "agent_sessions.csv").warnings == ()


def test_a_server_answers_as_a_database_does(tables, simulate):
    query = {"requests": session((100, 10), (200, 10)) + session((50, 5), name="b", arrival_s=1)}
    with serving_in_thread(tables) as address, perfdb.connect(address) as remote:
        there, here = remote.simulate(**DEPLOYMENT, **query), simulate(**query)
    assert there.sessions == here.sessions and asdict(here.sessions)["count"] == 2
    pd.testing.assert_frame_equal(there.requests, here.requests, check_dtype=False)


@pytest.fixture(scope="module", params=[((), 2), (("logit_bias",), 1)], ids=["text", "ids"])
def benched(tables, request):
    refuses, processes = request.param
    with InferenceServer(tokenizer=True, refuses=refuses) as server:
        query = SHORT | DEPLOYMENT | {"sessions_per_s": 40, "processes": processes}
        return tables.bench(url=server.url, **query), server


def test_bench_continues_each_conversation_so_the_server_hits_what_was_simulated(benched):
    run, server = benched
    later = run.requests.turn > 1
    assert run.requests.cached_tokens[later].tolist() == run.predicted.requests.cached_tokens[later].tolist()
    assert run.requests.isl.tolist() == run.predicted.requests.isl.tolist()
    assert (pauses_s(run.requests) >= run.requests.delay_s[later] - 1e-9).all()
    assert (run.sessions.completed, run.token_ids) == (4, bool(server.refuses))
    assert run.processes == (1 if server.refuses else 2)
    assert len({request.headers["X-Session-ID"] for request in server.requests[-12:]}) == 4


def test_calibrate_replays_a_saved_bench_of_sessions(benched, tmp_path):
    run, sent = benched[0], load(**SHORT, sessions_per_s=40)
    write_frame(run.requests, path := tmp_path / "run.csv")
    query = with_files_read(DEPLOYMENT | {"name": "chat", "results": [path]})
    (replayed,) = measured_runs(CalibrateFields.parse(query))
    order = np.argsort(run.requests.arrival_s.to_numpy())
    assert replayed.workload.kept_tokens.tolist() == sent.kept_tokens[order].tolist()
    assert replayed.workload.as_sent(replayed.sent_s).arrival_s == pytest.approx(
        run.requests.arrival_s[order]
    )


def test_bench_s_users_join_and_take_turns_as_simulated_ones_do(tables):
    trace = [row for name in "abc" for row in session((20, 2), (30, 2, {"delay_s": 0.1}), name=name)]
    with InferenceServer(engine=None) as server:
        requests = tables.bench(url=server.url, requests=trace, concurrency=2).requests
    ends_s = requests.arrival_s + requests.e2e_ms / 1000
    assert requests.arrival_s[2] >= 0.049 and requests.arrival_s[4] >= min(ends_s[1], ends_s[3])


def test_a_run_that_is_stopped_sends_no_further_turn():
    workload = load(
        requests=session((20, 2), (30, 2, {"delay_s": 60})) + session((20, 9999), (20, 2), name="b")
    )
    with InferenceServer(engine=None) as server, ServerClient(server.url) as client:
        answers = client.run(workload, limit_s=1).answers
    assert [answer.cause for answer in answers[1:]] == ["not sent", "cut off", "not sent"]


def test_without_its_answers_bench_repeats_the_prompts_and_goes_on_after_a_failure(tables):
    def fault(body):
        return 500 if body["max_tokens"] == 33 else None

    with InferenceServer(tokenizer=True, tells_ids=False, refuses=("logit_bias",), fault=fault) as server:
        trace = session((100, 20), (160, 33, {"delay_s": 0}), (200, 5, {"delay_s": 0}))
        run = tables.bench(url=server.url, requests=trace)
    first, second, third = (request.prompt for request in server.requests[-3:])
    assert (second[:100], third[:160], len(third)) == (first, second, 200)
    assert (run.completed, run.failed, run.sessions.completed, run.token_ids) == (2, 1, 0, False)
    assert any("did not tell the very tokens of 1 answers" in warning for warning in run.warnings)
