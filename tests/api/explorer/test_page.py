"""The explorer as a whole, in a real browser."""

from playwright.sync_api import expect

from perfdb.connections.opening import open_database
from tests.support import made_up
from tests.support.browser import HOSTILE, PHONE
from tests.support.servers import serving_in_thread


def test_it_opens_on_what_is_stored(explorer, page, stored):
    explorer.visit()
    expect(explorer.answer).to_contain_text(f"{stored.series()['rows'].sum():,} measurements of 7 operations")
    expect(page.locator("tr", has_text="NVIDIA L40S").locator(".badge")).to_have_text("withdrawn")
    page.get_by_role("link", name=HOSTILE).click()
    expect(page.locator("#answer h2")).to_have_text([f"context_mla on {HOSTILE}"])
    assert page.locator("img, svg a").count() == 0


def test_it_fits_a_phone_and_follows_dark_mode(explorer, page):
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    explorer.visit("curve", op_name="gemm")
    chart, legend, title = (page.locator(part).bounding_box() for part in (".chart", ".legend", ".xtitle"))
    assert chart["width"] > 0.9 * PHONE["width"] and legend["y"] > title["y"]
    colour = "(node, name) => getComputedStyle(node)[name].match(/\\d+/g).map(Number)[0]"
    assert page.locator(".main-svg").first.evaluate(colour, "backgroundColor") < 50
    assert page.locator(".xtick text").first.evaluate(colour, "fill") > 200
    page.get_by_role("button", name="Change the question").click()
    explorer.control("by").select_option("none")
    page.get_by_role("button", name="Show the answer").click()
    expect(page.locator("form")).to_be_hidden()
    explorer.visit("curve", op_name="generation_attention", x="num_key_value_heads", by="none")
    expect(page.locator(".xtitle tspan")).to_have_text(["KV heads on this device", "(num_key_value_heads)"])
    explorer.visit("configs", device="MetaX")
    assert page.locator(".heatmap b").first.bounding_box()["height"] >= 12
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_over_postgresql_from_empty_to_a_plan(explorer, page, postgres):
    with open_database(postgres.new_database()) as db, serving_in_thread(db) as address:
        for tab in ("overview", "capacity", "curve"):
            explorer.visit(tab, address)
            expect(page.get_by_role("alert")).to_contain_text("perfdb import")
        for op_name in ("gemm", "context_attention", "generation_attention"):
            db.import_frame(made_up.rows(op_name))
        explorer.visit("predict", address, op_name="gemm")
        expect(page.locator(".headline .badge")).to_have_text("measured")
        query = {
            "isl": 100,
            "osl": 4,
            "requests_per_s": 5,
            "num_requests": 20,
            "max_gpus": 1,
            "max_ttft_p90_ms": 500,
        }
        explorer.visit("capacity", address, **query)
        plan = db.plan(model="Llama-3.1-8B", device="H200", framework="vllm", **query)
        expect(page.locator(".sentence")).to_have_text(plan.answer)
        page.goto("about:blank")


def test_the_reference_needs_no_network(explorer, page):
    page.goto(f"{explorer.address}/docs")
    expect(page.get_by_text("/v1/predict/batch")).to_be_visible()
