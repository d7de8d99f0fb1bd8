import io

import httpx
import pandas as pd
import pytest

import perfdb
from tests.support import CONTEXT_CSV, METAX_JSON, TOKEN, read_table, serving

QUERY = {"op_name": "context_mla", "device": "L40S", "num_heads": 16, "batch_size": 4, "isl": 3000}


@pytest.fixture(scope="module")
def http(bundled):
    with serving("serve") as address, httpx.Client(base_url=address, timeout=60) as client:
        yield client


def test_get_post_and_batch_agree_with_python(http, bundled):
    expected = vars(bundled.predict(**QUERY))
    assert http.get("/v1/predict", params=QUERY).json() == expected
    assert http.post("/v1/predict", json=QUERY).json() == expected
    results = http.post("/v1/predict/batch", json={"queries": [QUERY | {"oops": 1}, QUERY]}).json()["results"]
    assert "oops" in results[0]["error"]["message"]
    assert results[1]["latency_ms"] == pytest.approx(expected["latency_ms"])


def test_recommend(http):
    query = {"op_name": "generation_mla", "device": "MetaX", "batch_size": 64, "isl": 2048}
    for response in (http.get("/v1/recommend", params=query), http.post("/v1/recommend", json=query)):
        assert response.json()["config"] == {"num_kv_splits": 3, "num_stages": 1}


@pytest.mark.parametrize(
    ("method", "route", "sent", "status"),
    [
        ("GET", "/v1/predict", {"params": QUERY | {"isl": "x"}}, 422),
        ("GET", "/v1/predict", {"params": QUERY | {"device": "B200"}}, 404),
        ("GET", "/v1/predict?isl=1&isl=2", {}, 422),
        ("POST", "/v1/predict", {"content": b"{", "headers": {"content-type": "application/json"}}, 422),
        ("POST", "/v1/predict", {"json": QUERY | {"self": 1}}, 422),
        ("POST", "/v1/predict/batch", {"json": {"queries": [{}] * 100_001}}, 413),
        ("POST", "/v1/predict/batch", {"content": bytes(64 * 2**20 + 1)}, 413),
        ("POST", "/v1/measurements", {"content": b"", "headers": {"authorization": "Bearer x"}}, 403),
        ("GET", "/v1/measurements?limit=0", {}, 422),
        ("GET", "/v1/nothing", {}, 404),
        ("PUT", "/v1/predict", {}, 405),
    ],
)
def test_every_refusal_has_a_code_and_a_message(http, method, route, sent, status):
    response = http.request(method, route, **sent)
    assert response.status_code == status
    assert set(response.json()["error"]) == {"code", "message"}


def test_lists_and_reference(http):
    assert "context_mla" in [op["op_name"] for op in http.get("/v1/ops").json()["ops"]]
    assert {d["name"]: d["rows"] for d in http.get("/v1/devices").json()["devices"]}["NVIDIA L40S"] == 2291
    assert len(http.get("/v1/series", params={"device": "L40S"}).json()["series"]) == 2
    assert "/v1/predict" in http.get("/openapi.json").json()["paths"]
    assert http.get("/docs").is_success


def test_pages_of_csv_make_up_the_table(http):
    pages, link = [], "?op_name=context_mla&device=L40S&limit=300&format=csv"
    while link:
        response = http.get(f"/v1/measurements{link}")
        pages.append(read_table(io.StringIO(response.text)))
        link = response.links.get("next", {}).get("url")
    pd.testing.assert_frame_equal(pd.concat(pages, ignore_index=True), read_table(CONTEXT_CSV))


def test_the_client_matches_the_database_behind_it(server, db):
    with pytest.raises(perfdb.PerfDBError, match="token"):
        perfdb.connect(server, token="wrong").import_file(CONTEXT_CSV)
    remote = perfdb.connect(server, token=TOKEN)
    assert remote.import_file(CONTEXT_CSV).added == 880
    assert remote.import_frame(read_table(CONTEXT_CSV)).added == 0
    assert remote.import_file(METAX_JSON).added == 164
    assert remote.predict(**QUERY) == db.predict(**QUERY)
    pd.testing.assert_frame_equal(remote.measurements(isl=16), db.measurements(isl=16))
    pd.testing.assert_frame_equal(remote.series(), db.series())
    queries = pd.DataFrame([QUERY, QUERY | {"isl": 0.5}]).assign(note="mine")
    pd.testing.assert_frame_equal(remote.predict_frame(queries), db.predict_frame(queries))
    assert remote.recommend(op_name="generation_mla", device="MetaX", batch_size=1, isl=3).source == "table"
