"""Calibrations, against a server whose true costs are known: the simulator under another correction."""

import numpy as np
import pandas as pd
import pytest

from perfdb import PerfDBError
from perfdb.connections.opening import open_database
from perfdb.service.capacity.deployments import deployment_of
from perfdb.service.capacity.fields import SimulateFields
from perfdb.service.capacity.workloads import workload_of
from perfdb.serving.calibration.evidence import replay
from perfdb.serving.calibration.inference import token_budget
from perfdb.serving.calibration.loads import Limits, profile_loads
from perfdb.serving.calibration.parameters import CONSTANTS
from perfdb.serving.cost.correction import Correction, Curves, Factors
from perfdb.serving.simulator.loop import run
from perfdb.serving.workloads.workload import MeasuredRun

SERVER = {"model": "Llama-3.1-8B", "device": "MI300X", "framework": "vllm", "engine_version": "0.24.0"}
EXPERTS = SERVER | {"model": "Qwen3-30B-A3B"}
LIGHT = {"isl": 3000, "osl": 120, "range_ratio": 0.05, "requests_per_s": 2, "num_requests": 60}
HEAVY = LIGHT | {"requests_per_s": 10, "num_requests": 100, "seed": 1}
OTHER = {"isl": 2000, "osl": 200, "range_ratio": 0.3, "requests_per_s": 7, "num_requests": 100, "seed": 2}
SLOWER = {
    "request_ms": 15,
    "launch_ms": 0.8,
    "decode_scale": 1.5,
    "attention_scale": 1.7,
    "prefill_scale": 1.4,
}
BENT = Curves(decode=Factors((4, 64), (1, 1.3)), prefill=Factors((256, 4096), (1.25, 1)))


@pytest.fixture
def db():
    with open_database("sqlite://") as empty:
        yield empty


def measured(db, load, server=SERVER, constants=SLOWER, curves=BENT, workload=None):
    fields = SimulateFields.parse(server | load)
    workload = workload or workload_of(fields)
    deployment = deployment_of(db.catalog.now(), db.models, fields, workload, on_roofline=True)
    truth = Correction(deployment.overheads._replace(**constants), curves)
    outcome = run(deployment.corrected(truth), workload)
    frame = pd.DataFrame({"arrival_s": outcome.sent_ms / 1000, "isl": workload.isl, "osl": workload.osl})
    if workload.prefixes:
        frame = frame.assign(prefix_id=[p.segment_ids[0] for p in workload.prefixes])
        frame = frame.assign(prefix_len=[p.tokens for p in workload.prefixes])
    return frame.assign(ttft_ms=outcome.ttft_ms, tpot_ms=outcome.tpot_ms)


def figures(requests):
    return [requests.ttft_ms.median(), requests.ttft_ms.quantile(0.9), requests.tpot_ms.mean()]


def test_two_loads_predict_a_third_on_a_device_with_no_tables(db):
    with pytest.raises(PerfDBError, match="no rows"):
        db.simulate(**SERVER, **OTHER)
    fit = db.calibrate(name="amd", results=[measured(db, LIGHT), measured(db, HEAVY)], **SERVER)
    assert fit.prior == "roofline" and fit.error_after_pct < 3 < 20 < fit.error_before_pct
    truth, found = measured(db, OTHER), db.simulate(**SERVER, **OTHER, calibration="amd")
    assert figures(found.requests) == pytest.approx(figures(truth), rel=0.05)
    assert found.ttft.low_ms < truth.ttft_ms.mean() < found.ttft.high_ms < 1.3 * found.ttft.mean_ms
    assert not found.validated

    assert (
        db.estimate(**SERVER, isl=500, osl=50, batch_size=8, calibration="amd").breakdown[0].source
        == "formula"
    )
    plan = db.plan(
        **SERVER, **OTHER | {"requests_per_s": 20}, max_ttft_p90_ms=300, calibration="amd", max_gpus=4
    )
    assert db.simulate(**plan.options[0].query).ttft.p90_ms <= 300


def test_intervals_widen_with_what_was_not_measured(db):
    db.calibrate(name="light", results=[measured(db, LIGHT), measured(db, LIGHT | {"seed": 3})], **SERVER)

    def answer(load, **more):
        found = db.simulate(**SERVER | more, **load, calibration="light")
        return found.tpot.high_ms / found.tpot.mean_ms, " ".join(found.warnings)

    alike, said = answer(LIGHT)
    assert alike < 1.1 and "intervals" not in said
    wide, said = answer({"isl": 100, "osl": 200, "concurrency": 200, "num_requests": 400})
    assert wide > alike + 0.1 and "decodes, and the calibration's runs had 1 to" in said
    assert answer(LIGHT, max_graph_tokens=0)[0] > alike + 0.03
    wide, said = answer(LIGHT, tp_size=2)
    assert wide > 1.5 and "another tp_size" in said


@pytest.mark.parametrize("other", [{"moe_dtype": "fp8"}, {"moe_ep_size": 2}], ids=str)
def test_other_kernels_of_the_experts_get_the_wide_intervals(db, other):
    server = EXPERTS | {"tp_size": 2}
    db.calibrate(name="moe", results=[measured(db, LIGHT, server)], **server)
    found = db.simulate(**server | other, **LIGHT, calibration="moe")
    assert found.tpot.high_ms > 1.5 * found.tpot.mean_ms
    assert any(f"another {next(iter(other))}" in each or "moe_tp_size" in each for each in found.warnings)


@pytest.mark.parametrize(
    ("lacking", "still", "curve"),
    [
        ("tpot_ms", ("decode_scale", "step_ms"), "decode"),
        ("ttft_ms", ("request_ms", "prefill_scale"), "prefill"),
    ],
)
def test_what_the_results_cannot_tell_does_not_move(db, lacking, still, curve):
    fit = db.calibrate(name="half", results=[measured(db, LIGHT).assign(**{lacking: np.nan})], **SERVER)
    assert [fit.constants[name] for name in still] == [fit.default_constants[name] for name in still]
    assert set(fit.curves[curve].factors) == {1} and fit.constants != fit.default_constants
    assert f"no {lacking[:4].upper()}" in " ".join(fit.warnings)


def in_seconds(frame):
    return frame.assign(ttft_ms=frame.ttft_ms / 1000, tpot_ms=frame.tpot_ms / 1000)


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        (lambda db: [in_seconds(measured(db, LIGHT))], "in ms"),
        (lambda db: [measured(db, LIGHT), in_seconds(measured(db, HEAVY))], "result 2 .* in ms"),
        (
            lambda db: [measured(db, LIGHT, SERVER | {"model": "Llama-3.1-70B"}, {"decode_scale": 2})],
            "unlike",
        ),
        (
            lambda db: [measured(db, LIGHT, constants=dict.fromkeys(("decode_scale", "step_ms"), 0.15))],
            "as fast",
        ),
        (
            lambda db: [measured(db, LIGHT), measured(db, LIGHT, constants={"decode_scale": 6})],
            "no correction",
        ),
    ],
    ids=["seconds", "one file in seconds", "a larger model", "too fast", "two servers"],
)
def test_a_fit_that_fails_replaces_nothing(db, results, cause):
    good = db.calibrate(name="prod", results=[measured(db, LIGHT)], **SERVER)
    with pytest.raises(PerfDBError, match=cause):
        db.calibrate(name="prod", results=results(db), **SERVER)
    assert db.calibrations()["constants"].tolist() == [good.constants]


def test_stalls_do_not_bend_the_fit(db):
    light, heavy = measured(db, LIGHT), measured(db, HEAVY)
    light.loc[10:13, "ttft_ms"] += 900
    light.loc[7:10, "tpot_ms"] += 8
    db.calibrate(name="stalled", results=[light, heavy], **SERVER)
    found = db.simulate(**SERVER, **OTHER, calibration="stalled")
    assert figures(found.requests) == pytest.approx(figures(measured(db, OTHER)), rel=0.06)


def profiled(db, server):
    kept = ("alone", "8 decodes", "64 decodes", "mixed, 96 clients", "shared prefixes")
    loads = [load for load in profile_loads(Limits(32768, 400_000, 64)) if load.name in kept]
    workloads = [load.workload.take(np.arange(min(len(load.workload), 70))) for load in loads]
    return [
        {
            "requests": measured(db, LIGHT, server, workload=each),
            "concurrency": each.concurrency,
            "paced": True,
        }
        for each in workloads
    ]


def test_a_live_servers_untold_settings_are_inferred_and_kept(db):
    hidden = {"prefix_caching": False, "max_num_seqs": 40}
    fit = db.calibrate(
        name="live", results=profiled(db, SERVER | hidden), is_live=True, block_size=32, **SERVER
    )
    assert fit.settings == hidden | {"block_size": 32, "engine_version": "0.24.0"}
    found = db.simulate(**SERVER, **OTHER, calibration="live")
    assert hidden.items() <= found.deployment.items()
    assert figures(found.requests) == pytest.approx(figures(measured(db, OTHER, SERVER | hidden)), rel=0.05)
    given = db.simulate(**SERVER, **OTHER, calibration="live", max_num_seqs=64)
    assert given.deployment["max_num_seqs"] == 64


def test_a_measured_cache_keeps_its_shortfall_and_a_plan_tells_what_the_server_rejects(db):
    live = {"kv_cache_tokens": 64_000, "max_num_seqs": 32, "max_model_len": 3100, "host_cache_gib": 20}
    results = [measured(db, LIGHT | {"isl": 2900}).assign(token_ids=True)]
    fit = db.calibrate(name="live", results=results, is_live=True, **SERVER, **live)
    assert fit.constants["tokenize_us"] == 0

    def cache_tokens(**fields):
        return db.simulate(
            **SERVER, isl=9, osl=2, concurrency=1, calibration="live", **fields
        ).kv_cache_tokens

    # With another memory_fraction, the cache is computed.
    usual, smaller = (cache_tokens(memory_fraction=0.5, max_num_batched_tokens=n) for n in (None, 32_768))
    assert cache_tokens(max_num_batched_tokens=32_768) == pytest.approx(64_000 - (usual - smaller), abs=16)
    assert smaller < usual - 1000 and cache_tokens(prefill_replicas=1, prefill_tp_size=2) > 1e6
    trace = pd.DataFrame({"arrival_s": [0, 1, 2], "isl": [10, 4000, 10], "osl": 2})
    plan = db.plan(**SERVER, calibration="live", requests=trace, max_gpus=1)
    assert "It rejects the 1 of 3 requests" in plan.answer


def test_a_slow_prefill_is_not_taken_for_a_slow_tokenizer(db):
    fit = db.calibrate(name="light", results=[measured(db, LIGHT).assign(tpot_ms=np.nan)], **SERVER)
    assert fit.constants["prefill_scale"] == pytest.approx(SLOWER["prefill_scale"], rel=0.15)
    assert fit.constants["tokenize_us"] < 2 * fit.default_constants["tokenize_us"]


def test_the_slopes_of_lone_requests_are_those_of_the_simulation(db):
    lone = {"concurrency": 1, "isl": 300, "osl": 30, "range_ratio": 0.05, "num_requests": 40}
    fields = SimulateFields.parse(SERVER | lone | {"model": "Qwen3-32B"})
    workload = workload_of(fields)
    deployment = deployment_of(db.catalog.now(), db.models, fields, workload, on_roofline=True)
    usual = run(deployment, workload)
    ones = np.ones(len(workload))
    errors = replay(deployment, MeasuredRun("run", workload, ones == 0, ones, ones)).errors
    for place, name in enumerate(CONSTANTS):
        slower = deployment.overheads._replace(**{name: 1.1 * getattr(deployment.overheads, name)})
        changed = run(deployment.corrected(Correction(slower)), workload)
        for latency, each in zip(("ttft_ms", "tpot_ms"), errors, strict=True):
            slope = np.nanmean(np.log(getattr(changed, latency) / getattr(usual, latency))) / np.log(1.1)
            assert each.slopes[:, place].mean() == pytest.approx(slope, abs=0.03), (name, latency)


def test_a_client_that_lagged_is_named_in_every_answer(db):
    db.calibrate(name="lagged", results=[measured(db, LIGHT)], client_limited=True, **SERVER)
    assert "client fell behind" in " ".join(db.simulate(**SERVER, **LIGHT, calibration="lagged").warnings)


def test_experts_that_random_weights_collapsed_are_noticed_in_every_answer(db):
    collapsed = Curves(decode=Factors((1, 4, 64), (1, 0.6, 0.3)))
    for name, curves in (("spread", Curves()), ("collapsed", collapsed)):
        db.calibrate(
            name=name, results=[measured(db, e, EXPERTS, {}, curves) for e in (LIGHT, HEAVY)], **EXPERTS
        )
        said = " ".join(db.simulate(**EXPERTS, **OTHER, calibration=name).warnings)
        assert ("random weights" in said) == (name == "collapsed")


@pytest.mark.parametrize("budget", [512, 2048, 8192, 6000])
def test_the_token_budget_is_counted_from_queued_prompts(db, budget):
    db.calibrate(name="amd", results=[measured(db, LIGHT)], **SERVER)
    requests = pd.DataFrame({"arrival_s": 0.005 * np.arange(24), "isl": 4000, "osl": 96})
    steps = db.simulate(
        **SERVER, calibration="amd", requests=requests, max_num_batched_tokens=budget, record_steps=True
    ).steps
    ended_s = (steps.start_s + steps.latency_ms / 1000).to_numpy()
    firsts = np.searchsorted(steps.prompt_tokens.cumsum(), requests.isl.cumsum())
    found = token_budget([(requests.isl.to_numpy(), [ended_s[first : first + 96] for first in firsts])])
    assert found == (None if budget == 6000 else budget)
