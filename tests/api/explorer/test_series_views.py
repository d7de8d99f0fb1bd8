"""The explorer's tabs of series, in a real browser."""

import shlex

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import HOSTILE, PHONE

H100, H200 = "NVIDIA H100 80GB HBM3", "NVIDIA H200"
GEMM = {"op_name": "gemm", "device": "H200", "framework": "vllm"}
SHAPE = {"m": 16, "n": 256, "k": 256}
PREFILL = {"op_name": "context_mla", "device": "L40S"}


def latency_shown(page):
    return float(page.inner_text(".headline b").split()[0].replace(",", ""))


def other_tabs(page):
    return page.locator("nav a:not([aria-current])").all()


def test_typing_key_by_key_loses_nothing_while_the_server_is_slow(explorer, page, stored):
    explorer.visit("predict", **GEMM, **SHAPE)
    explorer.delay("**/v1/predict*")
    explorer.control("m").select_text()
    for key in ("1", "2", "5", "Tab", "5", "1", "2"):
        page.keyboard.press(key)
        expect(page.locator(".headline")).to_have_count(0)
        if key in "1":  # the form has been drawn again, and an answer is on its way
            explorer.release()
            explorer.wait_for_request()
    _, url = shlex.split(explorer.copy())
    assert "m=125&n=512&k=256" in url
    explorer.resume()
    explorer.wait()
    expected = stored.predict(**GEMM, m=125, n=512, k=256).latency_ms
    assert [latency_shown(page), httpx.get(url).json()["latency_ms"]] == pytest.approx([expected] * 2, 1e-3)


def test_a_link_s_aliases_resolve_and_its_defaults_are_filled_in(explorer, page):
    explorer.visit("curve", op_name="GEMM", device="h100", gemm_dtype="bf16", x="m")
    expect(page.locator("#answer h2")).to_have_text([f"gemm on {H100}"])
    chosen = {
        "op_name": "gemm",
        "device": H100,
        "framework": "vllm",
        "gemm_dtype": "bfloat16",
        "version": "1.0",
    }
    assert chosen.items() <= explorer.link.items() and {"by", "lines", "n"} <= explorer.link.keys()
    explorer.visit("curve", op_name="gemm", device="H900")
    expect(page.get_by_role("alert")).to_contain_text("no rows of gemm with device 'H900'")
    assert explorer.control("device").input_value() == "H900" and not page.locator(".chart").count()
    page.get_by_role("button", name=H200).click()
    expect(page.locator("#answer h2")).to_have_text([f"gemm on {H200}"])
    page.go_back()
    expect(page.get_by_role("alert")).to_contain_text("H900")


def test_another_tab_or_engine_keeps_the_choice_or_says_why_not(explorer, page):
    explorer.visit("predict", **GEMM | {"framework": "trtllm"}, gemm_dtype="fp8", **SHAPE)
    explorer.choose("framework", "vllm")
    expect(page.locator("#notes")).to_contain_text("version from 2.0 to 0.9")
    for tab in ("Compare", "Best configs", "Rank GPUs", "Predict"):
        explorer.tab(tab)
        assert (explorer.link["op_name"], explorer.link["gemm_dtype"]) == ("gemm", "fp8")
        if tab == "Best configs":
            expect(page.get_by_role("alert")).to_contain_text("no tuning trials or published configs")
    assert (explorer.link["device"], explorer.link["m"]) == (H200, "16")
    explorer.choose("gemm_dtype", "int8")
    expect(page.get_by_role("alert")).to_contain_text("vllm with gemm_dtype 'int8'")
    explorer.choose("framework", "TRTLLM")
    expect(explorer.answer).to_contain_text("gemm_dtype=int8")


def test_predict_takes_no_optional_size_from_a_sample_or_another_tab(explorer, page, stored):
    explorer.visit("curve", op_name="context_mla", device="H200")
    assert explorer.link["step"] == "255"
    explorer.tab("Predict")
    assert explorer.control("step").input_value() == "0"
    query = PREFILL | {"num_heads": 4, "batch_size": 4, "isl": 3000}
    explorer.visit("predict", **query)
    assert latency_shown(page) == pytest.approx(stored.predict(**query).latency_ms, rel=1e-3)
    explorer.enter("seq_lens", "100, 4000")
    expect(explorer.answer).to_contain_text("no ragged rows")
    expect(explorer.control("isl")).to_be_disabled()
    explorer.control("seq_lens").fill("")
    explorer.enter("isl", "1.5")
    expect(page.get_by_role("alert")).to_contain_text("isl is '1.5'")


def test_predict_can_borrow(explorer, page):
    explorer.visit("predict", **GEMM | {"device": "B200"}, **SHAPE)
    expect(page.get_by_role("alert")).to_contain_text("B200")
    page.get_by_label("Borrow from other GPUs").check()
    expect(page.locator(".headline .badge")).to_have_text("borrowed")


def test_a_size_that_hides_every_row_can_be_changed(explorer, page):
    explorer.visit("roofline", op_name="context_mla", device="H200", isl=7)
    expect(page.get_by_role("alert")).to_contain_text("isl=7")
    explorer.choose("isl", "")
    expect(page.locator(".summary")).to_contain_text("% of the data sheet's 16-bit limit")
    explorer.visit("curve", **PREFILL, x="isl", by="batch_size", num_heads=128)
    expect(explorer.answer).to_contain_text("only modelled")
    assert explorer.control("num_heads").input_value() == "128"
    page.get_by_role("button", name="Go to sizes that have rows").click()
    expect(page.locator(".scatterlayer .point").first).to_be_attached()


def test_a_link_of_the_first_explorer_draws_the_lines_that_are_picked(explorer, page):
    series = {"op_name": "context_mla", "device": "NVIDIA L40S", "framework": "VLLM", "version": "0.12.0"}
    left_over = {"candidate.device": H200, "timing": "unknown", "step": ""}
    explorer.visit("curve", **series, **left_over, x="isl", by="batch_size", num_heads=2)
    assert page.inner_text("#notes") == ""
    expect(explorer.answer).to_contain_text("NVIDIA has withdrawn")
    expect(page.locator(".legendtext", has_text="spike")).to_be_visible()
    for value in explorer.link["lines"].split(","):
        page.locator(f'[name=lines][value="{value}"]').uncheck()
    expect(page.get_by_role("alert")).to_contain_text("Tick at least one line")
    for value in (1, 2):
        page.locator(f'[name=lines][value="{value}"]').check()
    expect(page.locator(".legendtext", has_text="batch_size")).to_have_text(["batch_size=1", "batch_size=2"])


def test_a_flat_curve_has_numbers_on_its_axes(explorer, page):
    explorer.visit("curve", **PREFILL, x="num_heads", by="none", batch_size=2, isl=32)
    assert min(page.locator(".xtick").count(), page.locator(".ytick").count()) >= 2


def test_compare_says_which_is_faster(explorer, page):
    explorer.visit("comparison", **GEMM, x="m")
    expect(page.locator(".summary")).to_contain_text(f"{H200} is 2.00x as fast as {H100}")
    expect(explorer.answer.locator(".hint").first).to_contain_text("vllm 1.0 · bfloat16")
    expect(page.locator(".y2title")).to_have_text("speed-up")
    expect(page.locator(".annotation")).to_have_text(f"Speed-up of {H200}")
    expect(page.locator(".legendtext", has_text="only modelled")).to_be_visible()
    page.get_by_role("button", name="Swap the two").click()
    explorer.wait()
    assert (explorer.link["device"], explorer.link["candidate.device"]) == (H100, H200)
    explorer.choose("device", H200)
    expect(page.get_by_role("alert")).to_contain_text("the same series")


def test_sizes_that_the_page_filled_in_stay_in_their_tab(explorer, page):
    explorer.visit("predict", **GEMM, n=256)
    example = explorer.link["m"]
    page.reload()
    explorer.wait()
    for _ in range(2):
        assert "n=256" in page.locator("nav").get_by_text("Curves").get_attribute("href")
        assert not any(
            f"&{name}=" in link.get_attribute("href") for name in "mk" for link in other_tabs(page)
        )
        explorer.tab("Curves")
        explorer.tab("Predict")
    explorer.enter("m", example)
    assert f"m={example}" in page.locator("nav").get_by_text("Compare").get_attribute("href")


def test_another_candidate_goes_to_sizes_that_both_measured(explorer, page):
    explorer.visit(
        "comparison", **GEMM, x="m", gemm_dtype="nvfp4", n=256, k=256, **{"candidate.framework": "TRTLLM"}
    )
    explorer.choose("candidate.framework", "wide")
    expect(page.locator("#notes")).to_contain_text("Nothing was measured at n=256, k=256")
    expect(page.locator(".summary")).to_contain_text("vllm 1.0 is 8.00x as fast as wide 1.0")
    expect(page.locator(".summary")).to_contain_text("here that both measured")
    low, high = page.locator(".chart").evaluate("chart => chart._fullLayout.yaxis2.range")
    assert 10**low < 1 and 8 < 10**high < 10


@pytest.mark.parametrize("title", ["Curves", "Compare", "Rank GPUs", "Best configs"])
def test_a_link_may_name_a_tab_by_its_title(explorer, page, title):
    explorer.visit(title.lower().replace(" ", "-"), op_name="nothing")
    expect(page.locator("nav [aria-current]")).to_have_text(title)
    assert page.inner_text("#notes") == ""


def test_the_tuned_layers_are_one_menu_and_a_tapped_config_is_on_a_phone_s_screen(explorer, page):
    explorer.visit("configs", op_name="moe")
    assert [menu.get_attribute("name") for menu in page.locator("form select").all()][3:] == ["layer"]
    explorer.control("layer").select_option(index=2)
    expect(explorer.answer.locator(".hint").first).to_contain_text("fp8_block")
    assert explorer.link["num_experts"] == "256" and explorer.control("layer").locator("option").count() == 3
    page.set_viewport_size(PHONE)
    explorer.visit("configs", device="MetaX")
    page.locator(".heatmap button").first.click()
    expect(page.locator(".cell-details")).to_be_in_viewport(ratio=1)


def test_best_configs_has_trials_tables_and_rules(explorer, page, stored):
    explorer.visit("configs", op_name="generation_mla", device="H100", x="isl", y="batch_size")
    expect(page.locator(".summary")).to_contain_text("over the default config of perfdb's triton kernel")
    page.locator(".heatmap button").first.focus()
    page.keyboard.press("ArrowDown")
    expect(page.locator(".cell-details")).to_contain_text("num_kv_splits=4")
    explorer.choose("device", "MetaX, model unknown")
    assert page.locator(".heatmap button").count() == 163  # two of its entries share a key
    explorer.visit("configs", op_name="rpa", device="TPU v7", kv_dtype="fp8")
    expect(explorer.answer).to_contain_text("a published table of 494 entries")
    explorer.visit("configs", op_name="qsa_attention")
    expect(page.locator(".heatmap")).to_contain_text("prefill_blocks")


def test_a_ranking_leads_with_the_fastest(explorer, page):
    explorer.visit("rank", op_name="gemm", **SHAPE)
    expect(page.locator(".headline b")).to_have_text(H200)
    expect(page.locator("tbody tr").last).to_contain_text("2.00x")
    page.get_by_role("link", name=H100).click()
    expect(page.locator(".eyebrow")).to_have_text(f"One call of gemm on {H100}, with m=16, n=256, k=256")


@pytest.mark.parametrize("tab", ["rank", "predict", "comparison"])
def test_users_text_stays_text_and_the_withdrawn_table_is_marked(explorer, page, tab):
    device = {} if tab == "rank" else {"device": HOSTILE if tab == "comparison" else "L40S"}
    explorer.visit(tab, op_name="context_mla", mla_dtype="float16", **device, **{HOSTILE: HOSTILE})
    expect(page.locator("#notes")).to_contain_text(HOSTILE)
    expect(explorer.answer).to_contain_text("withdrawn")
    assert (HOSTILE in explorer.answer.inner_text()) == (tab != "predict")
    assert page.locator("img, svg a").count() == 0
