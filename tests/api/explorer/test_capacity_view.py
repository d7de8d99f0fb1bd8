"""The explorer's Capacity tab, in a real browser."""

import json
import math
import shlex
from dataclasses import replace

import httpx
import pytest
from playwright.sync_api import expect

from perfdb.api.explorer.answers import plan_view, simulation_view
from perfdb.core.schedules import Hour, Schedule
from perfdb.formats.wire import JSON_LINES
from perfdb.service.capacity.fields import SimulateFields
from perfdb.service.capacity.lists import variants_of
from perfdb.serving.models.architectures.builtin import BUILT_IN
from tests.support.browser import HOSTILE, PHONE

H100, H200 = "NVIDIA H100 80GB HBM3", "NVIDIA H200"
SERVER = {"model": "Qwen3-8B", "device": "H200", "framework": "vllm", "isl": 200, "osl": 8}
SEARCH = {"mode": "aggregated", "tp_size": 1, "max_gpus": 8, "num_requests": 60}
PLAN = SERVER | SEARCH | {"requests_per_s": 20, "max_ttft_p99_ms": 500}
SIMULATE = SERVER | {"view": "simulate", "load": "rate", "requests_per_s": 20, "num_requests": 40}
ESTIMATE = SERVER | {"view": "estimate", "batch_size": 2}
RECORD_TEXTS = """window.texts = "";
new MutationObserver((_, observer) => {
  texts += document.querySelector(".working")?.textContent;
  if (document.querySelector(".sentence")) observer.disconnect();
}).observe(document.querySelector("#answer"), { childList: true, subtree: true })"""


def text_of_download(page, button):
    with page.expect_download() as started:
        page.get_by_role("button", name=button, exact=True).first.click()
    return started.value.path().read_text()


@pytest.fixture
def without_extras(explorer):
    """Holds back the simulation that follows a plan's answer."""
    explorer.page.route("**/explorer/simulation", lambda route: None)


def test_typing_key_by_key_loses_nothing_while_the_server_is_slow(explorer, page, stored, without_extras):
    explorer.visit("capacity", **PLAN)
    explorer.delay("**/explorer/plan")
    explorer.control("requests_per_s").select_text()
    page.keyboard.type("1")
    expect(page.locator(".sentence")).to_have_count(0)
    explorer.wait_for_request()
    page.keyboard.type("2")
    explorer.release()  # the plan for 1 a second, which is no longer the question
    page.keyboard.type("5")
    page.keyboard.press("Tab")
    assert json.loads(shlex.split(explorer.copy())[-1])["requests_per_s"] == "125"
    assert (page.locator(".sentence").count(), explorer.link["requests_per_s"]) == (0, "125")
    explorer.wait_for_request()
    explorer.release()
    expect(page.locator(".sentence")).to_have_text(stored.plan(**PLAN | {"requests_per_s": 125}).answer)
    expect(explorer.control("requests_per_s")).to_have_value("125")


def test_a_plan_leads_with_its_answer_and_simulates_any_alternative(explorer, page, stored):
    query = PLAN | {"device": "h100,H200", "price_per_gpu_hour": "H100=2.5,H200=3.2", "target": "kubernetes"}
    plan = stored.plan(**query)
    explorer.visit("capacity", **query)
    first = page.locator(".card.first")
    for text in (plan.answer, "vllm 1.0", "bfloat16 weights", "2.50 an hour", "validated", "extrapolated"):
        expect(first).to_contain_text(text)
    assert first.locator("pre").first.bounding_box()["y"] < 600
    expect(first.locator(".glossary").last).to_contain_text("Time to first token")
    assert "Cost a month" in text_of_download(page, "Download the report")
    assert text_of_download(page, "Download") == plan.options[0].files["kubernetes.yaml"]
    expect(first.locator(".fold pre")).to_contain_text("--max-ttft-p99-ms 500")
    assert explorer.copy(".card.first").strip() == plan.options[0].command.strip()
    assert (explorer.link["model"], explorer.link["device"]) == ("Qwen/Qwen3-8B", f"{H100},{H200}")
    assert (explorer.link[f"price.{H200}"], explorer.link["max_tpot_p99_ms"]) == ("3.2", "")

    page.get_by_role("button", name=f"Inspect 1 × {H200}").first.click()  # noqa: RUF001
    detail = page.locator(".card", has_text="An alternative, simulated")
    expect(detail.locator(".headline")).to_contain_text(H200)
    p99_ms = float(detail.locator("tbody tr").first.locator("td").nth(3).inner_text())
    assert p99_ms == pytest.approx(stored.simulate(**plan.options[1].query).ttft.p99_ms, rel=0.01)
    for text in ("requests within it", "p99 limit", "waiting", "cache in use"):
        expect(detail.locator("svg").get_by_text(text).first).to_be_visible()
    serves = f"Serves20 requests / s{plan.options[1].tokens_per_s_per_gpu:.3g} output tokens"
    expect(detail.locator(".tiles > div", has_text="requests / s")).to_contain_text(serves)
    assert explorer.link["option"] == "2"
    page.set_viewport_size(PHONE)
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


def test_a_plan_s_answer_carries_over_to_simulate_and_back(explorer, page, stored, without_extras):
    query = PLAN | {"model": "Qwen/Qwen3-8B", "device": f"{H100},{H200}", "max_gpus": 2}
    query |= {
        "price_per_gpu_hour": "H100=3,H200=2",
        "max_num_batched_tokens": "4096,2048",
        "spare_replicas": 1,
    }
    del query["tp_size"]
    best = stored.plan(**query).options[0]
    assert best.device == H200 and best.query["replicas"] == 2
    explorer.visit("capacity", **query)
    asked = explorer.link
    with page.expect_request(lambda request: '"isl":"200"' in (request.post_data or "")) as sent:
        page.get_by_role("button", name="Change it in Simulate").first.click()
    body = sent.value.post_data_json
    wanted = best.query | {"price_per_gpu_hour": {H200: 2}}
    assert SimulateFields.parse(body).model_dump(include=set(wanted)) == wanted
    assert body["max_ttft_p99_ms"] == "500"
    explorer.control("osl").fill("9")
    explorer.control("view").select_option("plan")
    explorer.control("osl").focus()
    explorer.control("osl").blur()
    assert explorer.link == {name: value for name, value in asked.items() if name != "option"} | {"osl": "9"}


def test_a_fleet_s_rate_is_searched_for_each_of_a_menu_s_listed_values(
    explorer, page, stored, without_extras
):
    explorer.visit(
        "capacity", **PLAN | {"router": "round_robin", "tp_size": "", "max_ttft_p99_ms": ""}, wait=False
    )
    page.get_by_label("Fleet, GPUs").fill("9")  # which is over max_gpus
    explorer.control("router").select_option(label="round_robin and least_loaded")
    assert explorer.control("requests_per_s").count() == 0
    body = json.loads(shlex.split(page.locator("#request pre").inner_text())[-1])
    fields = variants_of(body)[1].fields
    assert (fields.gpus, fields.router, fields.requests_per_s) == (9, "least_loaded", None)
    explorer.control("gpus").fill("")
    expect(explorer.control("requests_per_s")).to_have_value("20")
    explorer.visit()


def test_a_plan_shows_its_progress_gain_guess_front_and_schedule(explorer, page, stored, without_extras):
    plan = stored.plan(**PLAN)
    [sure] = plan.options
    guess = replace(sure, gpus=0.5, doubt="borrowed tables", tpot_ms=sure.tpot_ms / 2)
    hours = [Hour(n, 3600 * n, n, 1, None, 1, 2.5, n < 2, 0, 60) for n in range(3)]
    schedule = Schedule("It saves a quarter.", "By simulation.", hours, 300, 3, 4, 1, None, 12)
    answer = f"{plan.answer} With the defaults it takes 2 GPUs."
    plan = replace(plan, answer=answer, options=[sure, guess], front=[guess, sure], schedule=schedule)
    progress = {"state": "running", "done": 1, "total": 2, "best": "2 x H200"}
    body = "".join(f"{json.dumps(line)}\n" for line in ({"progress": progress}, {"result": plan_view(plan)}))
    page.route("**/explorer/plan", lambda route: route.fulfill(body=body, content_type=JSON_LINES))
    explorer.visit()
    page.evaluate(RECORD_TEXTS)
    explorer.visit("capacity", **PLAN, seed=1)
    assert "The best so far is 2 x H200." in page.evaluate("texts")
    expect(page.locator(".sentence span")).to_have_text("With the defaults it takes 2 GPUs.")
    expect(page.locator(".card", has_text="not sure enough to lead")).to_contain_text(
        "rests on borrowed tables"
    )
    for text in ("25% of 4 GPU-hours", "12 running requests", "with no scaling", "misses the limits"):
        expect(page.locator(".card", has_text="GPUs by the hour")).to_contain_text(text)
    expect(page.get_by_role("group", name="Speed against throughput")).to_contain_text("the answer")
    report = text_of_download(page, "Download the report")
    assert "It saves a quarter." in report and "missed the limits within 1 of" in report


def test_an_overloaded_or_short_run_is_never_green_and_no_warning_is_folded_away(explorer, page, stored):
    fields = {"range_ratio": 0.5, "max_model_len": 190, "speculative_tokens": 2, "requests_per_s": 5000}
    fields |= {"kv_cache_tokens": 400, "max_ttft_p99_ms": 1e6, "price_per_gpu_hour": 4}
    run = stored.simulate(**SERVER, **fields, num_requests=40)
    explorer.visit("capacity", **SIMULATE | fields)
    assert explorer.answer.locator(".notes li:visible").count() == len(run.warnings) > 3
    expect(page.locator(".headline b")).to_have_text("Overloaded: the queue only grows")
    expect(page.locator(".tiles > div", has_text="Cost")).to_contain_text("4.00 an hour")
    assert explorer.answer.locator(".good").count() == 0 and "100%" not in page.inner_text(".headline")

    short = simulation_view(replace(run, overloaded=False, settled=False, validated=True)) | {
        "distributions": {}
    }
    page.route("**/explorer/simulation", lambda route: route.fulfill(json=short))
    explorer.visit("capacity", **SIMULATE | fields, seed=1)
    expect(page.locator(".headline b")).to_have_text("Too short to tell")
    assert explorer.answer.locator(".good").count() == 0


def test_a_link_of_the_first_explorer_asks_what_it_asked_then(explorer, page, stored, without_extras):
    old = {"model": "Qwen/Qwen3-8B", "device": H200, "osl": 8, "mode": "aggregated", "max_gpus": 4}
    explorer.visit("capacity", **old, config="", gemm_dtype="")
    defaults = {
        "framework": "vllm",
        "isl": 2000,
        "max_ttft_ms": 1000,
        "max_tpot_ms": 30,
        "requests_per_s": 10,
    }
    expect(page.locator(".sentence")).to_have_text(stored.plan(**old, **defaults).answer)
    assert {name: str(value) for name, value in defaults.items()}.items() <= explorer.link.items()


@pytest.mark.parametrize("field", ["model", "device", "framework", "gemm_dtype"])
def test_an_unknown_value_stays_in_the_form_and_is_refused(explorer, page, field):
    explorer.visit("capacity", **ESTIMATE | {field: "mine"})
    expect(page.get_by_role("alert")).to_contain_text("mine")
    expect(explorer.control(field)).to_have_value("mine")


def test_a_pasted_config_is_what_the_model_menu_shows(explorer, page, stored):
    config = BUILT_IN["meta-llama/Llama-3.1-8B"] | {"num_hidden_layers": 4, "time_step_limit": [0, math.inf]}
    explorer.visit("capacity", **ESTIMATE, config=json.dumps(config))
    assert explorer.control("model").input_value() == "pasted" and "model" not in explorer.link
    tpot = page.locator(".tiles > div", has_text="TPOT").locator("b")
    asked = SERVER | {"batch_size": 2}
    assert float(tpot.inner_text()) == pytest.approx(
        stored.estimate(**asked | {"model": config}).tpot_ms, 0.01
    )
    explorer.choose("model", "Qwen/Qwen3-8B")
    assert "config" not in explorer.link and not explorer.control("config").count()
    assert float(tpot.inner_text()) == pytest.approx(stored.estimate(**asked).tpot_ms, 0.01)
    explorer.visit("capacity", **ESTIMATE, config=HOSTILE)
    expect(page.get_by_role("alert")).to_contain_text("not valid JSON")
    explorer.control("config").fill('"Qwen3-8B"')
    explorer.submit()
    expect(page.get_by_role("alert")).to_contain_text("must be a JSON object")


def test_a_large_config_and_the_file_of_its_types_outlast_a_reload(explorer, page, stored):
    unquantised = [
        f"vision.{layer}.{'/:' * 60}" for layer in range(6000)
    ]  # a link would take 2.2 MB for them
    config = BUILT_IN["meta-llama/Llama-3.1-8B"] | {"unquantised": unquantised}
    side = {"quantization": {"quant_algo": "NVFP4", "group_size": 16}}
    explorer.visit("capacity", **ESTIMATE, config=json.dumps(config | {"unquantised": []}))
    expect(page.locator(".summary")).to_contain_text("bfloat16 weights")
    explorer.paste("config", json.dumps(config, indent=1))
    page.get_by_label("Its hf_quant_config.json").fill(json.dumps(side))
    explorer.submit()
    page.wait_for_url("**config=gzip*")
    page.reload()
    expect(page.locator(".summary")).to_contain_text("nvfp4 weights")
    assert json.loads(explorer.control("config").input_value()) == config and len(page.url) < 100_000
    found = stored.estimate(**SERVER | {"model": config | {"hf_quant_config.json": side}}, batch_size=2)
    expect(explorer.answer).to_contain_text(f"weights {found.memory.weights_gib:.3g}")
    assert "--model=config.json" in explorer.copy()

    explorer.visit("capacity", **explorer.link | {"config": explorer.link["config"][:999]})
    expect(page.locator("#notes")).to_contain_text("This link was cut short")
    expect(page.get_by_role("alert")).to_contain_text("Paste the model's config.json")


def test_the_form_has_words_and_defaults_and_outlasts_a_change_of_tab(explorer, page, stored):
    explorer.visit("capacity", **ESTIMATE, colour="red")
    expect(page.locator("#notes")).to_contain_text("takes no colour")
    page.get_by_label("Prompt tokens isl").fill("321")
    explorer.tab("Overview")
    explorer.tab("Capacity")
    assert (explorer.control("isl").input_value(), explorer.link["view"]) == ("321", "estimate")
    blanks = [explorer.control(name).get_attribute("placeholder") for name in ("range_ratio", "block_size")]
    block_size = stored.estimate(**SERVER, batch_size=2).deployment["block_size"]
    assert blanks == ["1 (default)", f"{block_size} (auto)"]
    _, url, *_, body = shlex.split(explorer.copy())
    ttft_ms = float(page.locator(".tiles > div", has_text="TTFT").locator("b").inner_text())
    assert ttft_ms == pytest.approx(httpx.post(url, content=body).json()["ttft_ms"], rel=0.01)


def test_a_trace_is_uploaded_and_held_to_a_percentile(explorer, page, stored, cli, tmp_path, monkeypatch):
    path = tmp_path / "my log.csv"
    path.write_text("Timestamp;Request tokens;Response tokens\n" + "".join(f"{n};300;5\n" for n in range(30)))
    explorer.visit("capacity", **SIMULATE | {"load": "trace", "trace": "gone.csv", "max_ttft_p99_ms": 900})
    expect(page.get_by_role("alert")).to_contain_text("gone.csv, and a link holds no file")
    explorer.control("trace").set_input_files(path)
    explorer.control("statistic.max_ttft_p99_ms").select_option("p50")
    explorer.enter("max_ttft_p50_ms", "1")
    expect(page.locator(".headline")).to_contain_text("0% of requests meet")
    expect(page.locator("form")).to_contain_text("30 requests, 1 a second, with a mean of 300 prompt")
    monkeypatch.chdir(tmp_path)
    run = json.loads(cli(*shlex.split(explorer.copy())[1:], "--json")[1])
    assert (run["completed"], run["share_within_limits"]) == (30, 0)
    limit = page.locator(".tiles > div", has_text="p50 TTFT")
    assert float(limit.locator("b").inner_text()) == pytest.approx(run["ttft"]["p50_ms"], rel=0.01)
    expect(limit.locator(".badge")).to_have_text("missed")


def test_a_simulation_shows_gaps_the_cache_s_size_and_rejected_requests(explorer, page, stored):
    fields = {"range_ratio": 0.5, "max_model_len": 180, "max_itl_p99_ms": 1, "max_itl_p95_ms": 1}
    explorer.visit("capacity", **SIMULATE, **fields)
    run = stored.simulate(**SERVER, **fields, requests_per_s=20, num_requests=40)
    gaps = page.locator(".tiles > div", has_text="p99 ITL")
    assert float(gaps.locator("b").inner_text()) == pytest.approx(run.itl.p99_ms, rel=0.01)
    other = page.locator(".tiles > div", has_text="p95 ITL")
    [p95_ms] = (limit.measured_ms for limit in run.limits if limit.name == "p95 ITL")
    assert float(other.locator("b").inner_text()) == pytest.approx(p95_ms, rel=0.01)
    assert run.itl.p90_ms <= p95_ms <= run.itl.p99_ms
    expect(other.locator(".badge")).to_have_text("missed")
    expect(page.locator("tr", has_text="Gap between tokens")).to_contain_text(gaps.locator("b").inner_text())
    expect(page.locator(".headline")).to_contain_text(f"{run.rejected} rejected")
    expect(explorer.answer).to_contain_text(f"of {run.kv_cache_tokens:,} tokens")
    expect(explorer.control("engine_version")).to_be_visible()


def test_sessions_show_each_tier_s_hits_and_what_other_sizes_would_give(explorer, page, stored):
    fields = {"turns": 3, "turn_isl": 50, "delay_s": 20, "sessions_per_s": 1, "num_requests": 45}
    fields |= {"replicas": 2, "router": "session_affinity", "kv_cache_tokens": 1000, "host_cache_gib": 1}
    run = stored.simulate(**SERVER, **fields)
    explorer.visit("capacity", view="simulate", **SERVER, **fields)
    assert explorer.link["load"] == "sessions" and not explorer.control("hash_block_size").count()
    expect(explorer.control("host_cache_gib")).to_be_visible()
    tiers = f"{run.gpu_cache_hit_rate:.0%} on the GPU, {run.host_cache_hit_rate:.0%} in host memory"
    for text in (tiers, "3 turns on average"):
        expect(explorer.answer).to_contain_text(text)
    later_ms = page.locator("tr", has_text="later turns").locator("td").nth(1).inner_text()
    assert float(later_ms) == pytest.approx(run.sessions.later_ttft.p50_ms, rel=0.01)
    page.get_by_role("button", name="Try sizes of host cache").click()
    expect(page.locator(".legendtext", has_text="from the host")).to_be_visible()


def test_a_refused_trace_can_be_mended_and_chosen_again(explorer, page, without_extras, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("arrival_s,isl,osl\n0,1,x\n")
    explorer.visit("capacity", **SIMULATE | {"load": "trace"})
    explorer.upload("trace", path)
    expect(page.get_by_role("alert")).to_contain_text("log.csv")
    path.unlink()
    explorer.enter("rate_multiplier", "2")
    expect(page.get_by_role("alert")).to_contain_text("log.csv has changed or moved")
    path.write_text(
        "Arrival s,Prompt tokens,Output tokens\r\n0,70,5\r\n1,90,5\r\n,,\r\n", encoding="utf-8-sig"
    )
    assert explorer.control("trace").input_value() == ""  # a browser reports only another choice than this
    explorer.upload("trace", path)
    expect(page.locator("form")).to_contain_text("log.csv: 2 requests")


def test_no_part_of_a_question_is_dropped_silently(explorer, page):
    repeated = "&device=H100&device=H200"
    page.goto(f"{explorer.address}/#capacity?load=rate&requests_per_s=&prefix_len=50&max_ttft_ms={repeated}")
    expect(page.get_by_role("alert")).to_contain_text('Fill in "Requests a second"')
    assert explorer.link["device"] == f"{H100},{H200}"
    for name, away, back in (("view", "estimate", "plan"), ("load", "full", "rate")):
        explorer.control(name).select_option(away)
        expect(explorer.control("prefix_len")).to_have_count(0)
        explorer.control(name).select_option(back)
        assert explorer.control("prefix_len").input_value() == "50"
    explorer.wait()


def test_only_none_is_0_percent_and_only_all_is_100(explorer, page):
    explorer.visit()
    shares = (
        "import('./explorer/lib/format.js').then(({ percent }) => [0, 0.004, 0.5, 0.996, 1].map(percent))"
    )
    assert page.evaluate(shares) == ["0%", "under 1%", "50%", "over 99%", "100%"]


def test_long_work_shows_progress_and_can_be_cancelled(explorer, page):
    explorer.visit("capacity", **SIMULATE | {"num_requests": 200_000}, wait=False)
    expect(page.locator("progress")).to_have_attribute("max", "200000")
    with page.expect_event("requestfailed"):
        page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("button", name="Run it again")).to_be_focused()


def test_a_busy_server_is_asked_again_and_a_lost_one_on_request(explorer, page):
    page.route("**/explorer/estimate", lambda route: route.abort(), times=1)
    page.route(
        "**/explorer/estimate", lambda route: route.fulfill(status=429, headers={"Retry-After": "1"}), times=1
    )
    explorer.visit("capacity", **ESTIMATE | {"isl": 99}, wait=False)
    expect(explorer.answer).to_contain_text("The server is busy")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.get_by_role("button", name="Try again").click()
    expect(explorer.answer).to_contain_text("Where a step's time goes")
