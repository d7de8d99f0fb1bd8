import asyncio
import codecs
import importlib
import io
import socket
import threading

import httpx
import numpy as np
import pandas as pd
import pytest

from perfdb.api.app import create_app
from perfdb.core.provenance import L40S_WITHDRAWAL
from perfdb.formats.delimited import to_csv
from tests.support.samples import (
    CONTEXT_CSV,
    GENERATION_CSV,
    METAX_JSON,
    ROOT,
    TOKEN,
    read_table,
    sample_rows,
    serving,
    wait_until,
)
from tests.support.servers import AUTHORIZED, serving_in_thread

QUERY = {"op_name": "context_mla", "device": "L40S", "num_heads": 16, "batch_size": 4, "isl": 3000}


@pytest.fixture(scope="module")
def http(bundled):
    with serving("serve") as address, httpx.Client(base_url=address, timeout=60) as client:
        yield client


@pytest.fixture
def writable(db):
    with serving_in_thread(db) as address, httpx.Client(base_url=address, timeout=120) as client:
        yield client


def test_get_post_and_batch_agree_with_python(http, bundled):
    expected = vars(bundled.predict(**QUERY))
    assert http.get("/v1/predict", params=QUERY).json() == expected
    assert http.post("/v1/predict", json=QUERY).json() == expected
    results = http.post("/v1/predict/batch", json={"queries": [QUERY | {"oops": 1}, QUERY]}).json()["results"]
    assert "oops" in results[0]["error"]["message"]
    assert results[1] == expected


def test_an_answer_has_the_same_digits_alone_and_in_a_batch(http, bundled):
    """Requests that arrive together are batched. Equal lengths can differ only on a host with AVX-512."""
    random, series = np.random.default_rng(0), {"op_name": "generation_mla", "framework": "perfdb"}
    queries = [QUERY | {"isl": isl} for isl in random.integers(1, 9000, 200).tolist()]
    queries += [
        series | {"device": "H100", "num_heads": 16, "seq_lens": lengths}
        for lengths in random.integers(1, 9000, (20, 9)).tolist()
    ]
    results = http.post("/v1/predict/batch", json={"queries": queries}).json()["results"]
    assert results == [vars(bundled.predict(**query)) for query in queries]


def test_concurrent_requests_each_get_their_own_answer(db):
    for table in (CONTEXT_CSV, GENERATION_CSV):
        db.import_frame(read_table(table).head(40))
    ops = ("context_mla", "generation_mla")
    queries = [QUERY | {"op_name": ops[n % 2], "isl": 100 * (n % 7)} for n in range(42)]

    async def ask_all():
        transport = httpx.ASGITransport(create_app(db))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return await asyncio.gather(*(client.get("/v1/predict", params=query) for query in queries))

    for query, response in zip(queries, asyncio.run(ask_all()), strict=True):
        if query["isl"]:
            assert response.json() == vars(db.predict(**query))
        else:
            assert response.status_code == 422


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
        ("POST", "/v1/predict/batch", {"content": b'{"queries":[' + b"{}," * 2**22 + b"{}]}"}, 413),
        ("POST", "/v1/predict/batch", {"json": {"queries": {}}}, 422),
        ("POST", "/v1/predict/batch", {"json": {"queries": [], "more": 1}}, 422),
        ("POST", "/v1/predict", {"content": b"[" * 100_000}, 422),
        ("POST", "/v1/predict", {"content": b'{"device": "\\ud800"}'}, 422),
        ("POST", "/v1/predict", {"content": b"\xff"}, 422),
        ("GET", "/v1/predict", {"params": QUERY | {"isl": 2**31}}, 422),
        ("GET", "/explorer/%2e%2e/app.py", {}, 404),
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


@pytest.mark.parametrize(
    "extra", ["", "&", "&isl=3000", "&step=", "&framework=%76llm", "&kv_cache_dtype=+FP16"]
)
def test_every_spelling_of_a_url_gets_one_answer(http, bundled, extra):
    for _ in range(3):  # the first may have to load the model
        assert http.get(f"/v1/predict?{httpx.QueryParams(QUERY)}{extra}").json() == vars(
            bundled.predict(**QUERY)
        )


def test_a_second_value_is_refused_though_the_model_is_loaded(http):
    assert http.get("/v1/predict", params=QUERY).is_success
    assert http.get(f"/v1/predict?{httpx.QueryParams(QUERY)}&isl=1").status_code == 422


def test_a_batch_goes_on_past_what_is_no_query(http):
    results = http.post("/v1/predict/batch", json={"queries": [None, QUERY, [1], {}]}).json()["results"]
    assert ["error" in result for result in results] == [True, False, True, True]


@pytest.mark.parametrize("chunked", [False, True])
def test_too_large_a_body_is_refused_before_it_ends(http, chunked):
    length = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {2**40}"
    with socket.create_connection((http.base_url.host, http.base_url.port), timeout=60) as connection:
        connection.sendall(f"POST /v1/predict/batch HTTP/1.1\r\nHost: x\r\n{length}\r\n\r\n".encode())
        for _ in range(65 * chunked):
            connection.sendall(b"100000\r\n" + bytes(2**20) + b"\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    "header", [None, "Bearer", "Bearer wrong", f"Bearer {TOKEN}x", f"Basic {TOKEN}", b"Bearer \xe9"]
)
def test_a_write_needs_the_token(writable, db, header):
    headers = {"Authorization": header} if header else {}
    response = writable.post("/v1/measurements", content=CONTEXT_CSV.read_bytes(), headers=headers)
    assert (response.status_code, TOKEN in response.text, db.series().empty) == (401, False, True)


def test_a_tuned_table_can_be_uploaded(writable):
    sent = {"content": METAX_JSON.read_bytes(), "headers": AUTHORIZED | {"content-type": "application/json"}}
    assert writable.post("/v1/measurements", **sent).json()["added"] == 164


def test_collector_records_are_known_by_their_content(writable):
    records = codecs.BOM_UTF8 + (ROOT / "tests/frozen/records-1.jsonl").read_bytes()
    assert writable.post("/v1/measurements", content=records, headers=AUTHORIZED).json()["added"] == 4


def test_no_request_makes_the_server_read_a_file_or_fetch_a_url(writable, db, tmp_path):
    db.import_frame(sample_rows())
    config = tmp_path / "config.json"
    config.write_text('{"model_type": "a-private-word"}')
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for place in (
            str(config),
            str(tmp_path),
            str(CONTEXT_CSV),
            f"http://127.0.0.1:{listener.getsockname()[1]}/a.csv",
        ):
            deployment = {"model": place, "device": "L40S", "framework": "vllm", "isl": 8, "osl": 8}
            server = {"model": "Llama-3.1-8B", "device": "L40S", "framework": "vllm"}
            trace = server | {"requests": place}
            responses = [
                writable.post("/v1/measurements", content=place, headers=AUTHORIZED),
                writable.post("/v1/measurements", params={"name": place}, headers=AUTHORIZED),
                writable.post("/v1/estimate", json=deployment | {"batch_size": 1, "tp_size": 1}),
                writable.post("/v1/plan", json=deployment | {"max_tpot_ms": 100}),
                writable.post("/v1/simulate", json=trace),
                writable.post("/v1/plan", json=trace),
                writable.post(
                    "/v1/calibrations", json=server | {"name": "a", "results": [place]}, headers=AUTHORIZED
                ),
                writable.get(f"/explorer/{place}"),
            ]
            assert all(each.is_client_error and "private" not in each.text for each in responses)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert len(db.measurements()) == 12


def test_text_stays_text_in_sql_and_in_csv(writable):
    names = ["x'; DROP TABLE series; --", "=1+1", "%", "@SUM(A1)"]
    writable.post("/v1/measurements", content=to_csv(sample_rows(4, kernel_source=names)), headers=AUTHORIZED)
    for name in names:
        [row] = writable.get("/v1/measurements", params={"kernel_source": name}).json()["rows"]
        assert row["kernel_source"] == name
    exported = read_table(io.StringIO(writable.get("/v1/measurements?format=csv").text))
    assert exported["kernel_source"].tolist() == [names[0], "'=1+1", "%", "'@SUM(A1)"]


def test_the_last_model_answers_with_a_warning_while_the_next_is_fitted(writable, db, monkeypatch):
    query = sample_rows(1).drop(columns="latency").iloc[0].to_dict() | {"isl": 77}

    def predict():
        return writable.get("/v1/predict", params=query).json()

    db.import_frame(sample_rows())
    before, started, released = predict(), threading.Event(), threading.Event()
    fitting = importlib.import_module("perfdb.model.ragged.fit")
    fit = fitting.fit_series
    monkeypatch.setattr(
        fitting, "fit_series", lambda *given: (started.set(), released.wait(), fit(*given))[-1]
    )
    db.import_frame(sample_rows(1, isl=77))
    try:
        assert started.wait(60), "the refit should start without a query"
        meanwhile = predict()
    finally:
        released.set()
    assert meanwhile["latency_ms"] == before["latency_ms"]
    assert len(meanwhile["warnings"]) == len(before["warnings"]) + 1
    after = wait_until(lambda: (now := predict())["source"] == "measured" and now)
    assert after["warnings"] == [L40S_WITHDRAWAL]


def test_metrics_count_by_route_and_never_by_a_caller_s_text(http):
    def count():
        line = 'perfdb_request_duration_seconds_count{method="GET",route="/v1/predict",status="200"} '
        return float(http.get("/metrics").text.partition(line)[2].partition("\n")[0] or 0)

    before = count()
    for _ in range(5):
        http.get("/v1/predict", params=QUERY)
    assert count() == before + 5
    http.get("/made-up")
    text = http.get("/metrics").text
    assert ("made-up" in text, "perfdb_database_up 1" in text) == (False, True)
