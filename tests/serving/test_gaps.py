"""The gaps between tokens, against those that follow from every recorded step."""

import numpy as np
import pytest

SERVER = {"model": "Llama-3.1-8B", "device": "H100", "framework": "torch"}
LOAD = {"isl": 3000, "osl": 60, "range_ratio": 0.2, "requests_per_s": 6, "num_requests": 60}


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"overlap_scheduling": False},
        {"kv_cache_tokens": 4000, "isl": 400, "osl": 900},
        {"speculative_tokens": 3, "acceptance_length": 2.5},
        {"replicas": 2, "prefill_replicas": 1},
    ],
    ids=str,
)
def test_gaps_add_up_to_the_time_spent_decoding(bundled, more):
    run = bundled.simulate(**SERVER, **LOAD | more)
    requests = run.requests
    assert run.itl.mean_ms == pytest.approx(np.average(requests.tpot_ms, weights=requests.osl - 1), rel=0.01)
    assert (run.preemptions > 0) == ("kv_cache_tokens" in more)


def test_percentiles_are_those_of_the_steps_that_requests_decoded_in(bundled):
    run = bundled.simulate(**SERVER, **LOAD, overlap_scheduling=False, record_steps=True)
    gaps_ms = np.repeat(run.steps.latency_ms, run.steps.decodes)
    found = [run.itl.p50_ms, run.itl.p90_ms, run.itl.p99_ms]
    assert found == pytest.approx(np.percentile(gaps_ms, [50, 90, 99]), rel=0.03)
    assert run.itl.p99_ms > 2 * run.tpot.p99_ms


def test_a_limit_on_gaps_fails_the_requests_that_a_prompt_stalls(bundled):
    requests = [
        {"arrival_s": 0, "isl": 100, "osl": 50},
        {"arrival_s": 0.1, "isl": 8000, "osl": 20},
        {"arrival_s": 5, "isl": 100, "osl": 50},
    ]

    def share(**limit):
        return bundled.simulate(**SERVER, requests=requests, **limit).share_within_limits

    assert (share(max_itl_p99_ms=100), share(max_itl_p90_ms=100), share(max_itl_ms=100)) == (2 / 3, 1, 1)


def test_a_run_gives_its_verdict_on_any_percentile(bundled, cli):
    run = bundled.simulate(**SERVER, **LOAD, max_ttft_ms=60_000, max_itl_p99_ms=1, max_itl_p95_ms=1)
    limits = {limit.name: (limit.measured_ms, limit.is_met) for limit in run.limits}
    assert limits["mean TTFT"] == (run.ttft.mean_ms, True)
    assert limits["p99 ITL"] == (run.itl.p99_ms, False)
    assert run.itl.p90_ms <= limits["p95 ITL"][0] <= run.itl.p99_ms
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (SERVER | LOAD).items()]
    assert "MISSES 1 ms" in cli("simulate", *flags, "--max-itl-p95-ms=1")[1]


def test_single_tokens_have_no_gaps(bundled):
    assert bundled.simulate(**SERVER, **LOAD | {"osl": 1}, max_itl_p99_ms=1).itl is None
