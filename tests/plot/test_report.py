"""A plan's report, as Python and the command line write it."""

import html
import re
from dataclasses import replace

import pytest

import perfdb
from perfdb.connections.opening import open_database
from tests.support import made_up
from tests.support.browser import HOSTILE

QUERY = {"model": "Qwen3-8B", "device": "H100,H200", "framework": "vllm", "isl": 200, "osl": 8}
QUERY |= {"requests_per_s": 20, "num_requests": 60, "max_ttft_p99_ms": 500}
QUERY |= {"mode": "aggregated", "tp_size": 1, "max_gpus": 4, "price_per_gpu_hour": "H100=2.5,H200=3.2"}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    address = f"sqlite:///{tmp_path_factory.mktemp('report')}/perf.db"
    with open_database(address) as db:
        for op_name in ("gemm", "context_attention", "generation_attention"):
            for device in ("H100", "H200"):
                db.import_frame(made_up.rows(op_name, device=device))
    return address


@pytest.fixture(scope="module")
def plan(url):
    with open_database(url) as db:
        return db.plan(**QUERY)


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<body>")[2])).split())


def test_it_has_the_answer_its_cost_the_alternatives_and_the_assumptions(plan):
    page = perfdb.plot.report(plan)
    for words in (
        "The cheapest deployment of Qwen/Qwen3-8B within your limits: 1 \N{MULTIPLICATION SIGN} NVIDIA H100",
        "Cost a month 1,825",
        "Time to first token for 99% of requests",
        "This deployment was simulated, not run",
        "NVIDIA H200 1 replica of 1 GPU 2,336 28% more",
        "a prompt of 200 tokens and an answer of 8. They arrive at random, 20 a second",
        "2.50 for H100, 3.20 for H200",
        "With more traffic than this, or with a GPU down, the limits may not hold",
        plan.answer,
        "replica One copy of the model",
    ):
        assert words in text_of(page)
    assert "preemption" not in page and page.isascii() and len(page) < 20_000
    assert not re.search(r"<script|<img|src=|url\(|@import|href=\"(?!data:)", page)


def test_an_answer_that_could_miss_a_limit_is_not_green_and_a_safer_one_is_named(plan):
    plan = replace(plan, warnings=[])
    best, other = plan.options[:2]
    sure = replace(best, validated=True, unchecked=[])
    risky = replace(sure, latencies=[replace(each, high_ms=501) for each in best.latencies])
    assert "verdict good" in perfdb.plot.report(replace(plan, options=[sure]))
    for doubtful in (risky, replace(sure, validated=False)):
        assert "verdict warning" in perfdb.plot.report(replace(plan, options=[doubtful]))
    warned = replace(plan, options=[sure], warnings=["6 of 100 requests are rejected"])
    assert "verdict warning" in perfdb.plot.report(warned)
    text = text_of(perfdb.plot.report(replace(plan, options=[risky, other])))
    assert "a real run could miss one" in text and "NVIDIA H200, at 2,336 a month" in text


def test_host_memory_is_part_of_the_order(plan):
    best = replace(plan.options[0], query={"host_cache_gib": 256})
    assert "also needs 256 GiB of host memory" in text_of(perfdb.plot.report(replace(plan, options=[best])))
    assert "host memory" not in perfdb.plot.report(plan)


def test_a_run_s_plot_names_each_pool_s_gpus_and_a_short_plan_has_no_schedule(url, plan):
    with open_database(url) as db:
        pools = {"device": "H200", "replicas": 2, "prefill_device": "H100", "prefill_replicas": 1}
        title = perfdb.plot.timeline(db.simulate(**plan.options[0].query | pools)).layout.title.text
    assert re.search(r"on 1 . NVIDIA H100 80GB HBM3 \+ 2 . NVIDIA H200$", title)
    with pytest.raises(perfdb.PerfDBError, match="no schedule"):
        perfdb.plot.schedule(plan)


def test_users_text_stays_text(plan):
    best = replace(plan.options[0], framework=HOSTILE, command=HOSTILE, unchecked=[HOSTILE], validated=False)
    warnings = [f"see `{HOSTILE}` and {HOSTILE}"]
    texts = {"aim": HOSTILE, "answer": HOSTILE, "assumptions": {HOSTILE: HOSTILE}, "warnings": warnings}
    for options in ([best, best], []):
        page = perfdb.plot.report(replace(plan, options=options, **texts))
        assert "<img" not in page and "<a " not in page and text_of(page).count(HOSTILE) >= 6


def test_the_command_writes_it_with_an_answer_or_without(url, plan, cli, tmp_path):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in QUERY.items()]
    out = tmp_path / "report.html"
    assert cli("--db", url, "plan", *flags, "--out", str(out))[0] == 0
    assert out.read_text() == perfdb.plot.report(plan)
    cli("--db", url, "plan", *flags, "--max-tpot-ms=0.01", "--out", str(out))
    assert "No deployment was found" in out.read_text() and "mean TPOT within 0.01 ms" in out.read_text()
    assert cli("--db", url, "plan", *flags, "--out", str(tmp_path / "report.pdf"))[0] != 0
