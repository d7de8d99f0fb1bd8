"""Calibrating in the explorer, in a real browser."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import HOSTILE
from tests.support.servers import TOKEN

SERVER = {"model": "Qwen3-8B", "device": "H200", "framework": "vllm"}
LOAD = {"isl": 300, "osl": 8, "num_requests": 24}


@pytest.fixture
def logs(stored, tmp_path):
    """An open loop and a closed one, of a server that is a fifth slower than predicted."""
    paths = [tmp_path / "open.csv", tmp_path / "closed, 4.csv"]
    for path, load in zip(paths, ({"requests_per_s": 2}, {"concurrency": 4}), strict=True):
        log = stored.simulate(**SERVER, **LOAD, **load).requests[
            ["arrival_s", "isl", "osl", "ttft_ms", "tpot_ms"]
        ]
        log.assign(ttft_ms=1.2 * log["ttft_ms"], tpot_ms=1.2 * log["tpot_ms"]).to_csv(path, index=False)
    return paths


def fit(page, token):
    page.get_by_label("The server's token").fill(token)
    page.get_by_role("button", name="Fit and store").click()


def test_uploaded_results_are_fitted_as_in_python_and_then_offered(explorer, page, stored, logs):
    explorer.visit("capacity", view="calibrate", name=HOSTILE, **SERVER)
    explorer.upload("results", logs)
    explorer.enter("clients.2", "4")
    fit(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("did not accept this token")
    assert HOSTILE not in stored.calibrations()["name"].tolist()

    fit(page, TOKEN)
    expect(page.locator(".headline")).to_have_text(f"Stored as {HOSTILE}")
    wanted = stored.calibrate(
        name="same", results=[logs[0], {"requests": logs[1], "concurrency": 4}], **SERVER
    )
    cells = page.locator(".even .figure:not(th)").all_inner_texts()
    figures = [ms for each in wanted.comparisons for ms in (each.measured_ms, each.before_ms, each.after_ms)]
    assert [float(cell.split()[0].replace(",", "")) for cell in cells] == pytest.approx(figures, rel=0.01)

    page.get_by_role("button", name="Estimate with it").click()
    explorer.wait()
    assert explorer.control("calibration").input_value() == HOSTILE and TOKEN not in page.url
    estimate = stored.estimate(**SERVER, isl=2000, osl=500, batch_size=16, calibration="same")
    tpot = page.locator(".tiles > div", has_text="TPOT").locator("b")
    assert float(tpot.inner_text()) == pytest.approx(estimate.tpot_ms, rel=0.01)


def test_a_refused_file_or_fit_says_why_and_stores_nothing(explorer, page, stored, logs):
    explorer.visit("capacity", view="calibrate", name="refused", results="gone.json", **SERVER)
    expect(page.get_by_role("alert")).to_contain_text("gone.json, and a link holds no file")
    logs[0].write_text('{"completed": ')
    explorer.upload("results", logs[0])
    expect(page.get_by_role("alert")).to_contain_text("open.csv is not valid JSON")
    logs[0].write_text("arrival_s,isl,osl\n0,70,5\n1,90,5\n")
    explorer.upload("results", logs[0])
    fit(page, TOKEN)
    expect(page.get_by_role("alert")).to_contain_text("open.csv has no ttft_ms")
    assert "refused" not in stored.calibrations()["name"].tolist()


def test_a_result_s_name_is_never_opened(explorer, logs):
    reply = httpx.post(f"{explorer.address}/explorer/results", params={"name": str(logs[0])})
    assert reply.status_code in (400, 422) and "runs" not in reply.json()
