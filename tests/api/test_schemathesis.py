"""Requests made up from the API's own reference get no server error."""

import httpx
import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error

from tests.support.samples import sample_rows
from tests.support.servers import AUTHORIZED, serving_in_thread

QUERY = {"op_name": "context_mla", "device": "L40S", "num_heads": 16, "batch_size": 4, "isl": 3000}
MAX_URL_BYTES = 2**16 - 1  # uvicorn itself refuses a longer one, in plain text
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    2**31 - 1,
    2**64,
    1e308,
    "",
    "\0",
    "none",
    "é" * 300,
    [],
    [1],
    {},
    {"a": {}},
]


@pytest.fixture
def address(db):
    db.import_frame(sample_rows(40))
    with serving_in_thread(db) as served:
        yield served


def assert_answered_or_refused(response):
    assert response.status_code < 500, response.text
    if len(str(response.request.url)) > MAX_URL_BYTES:
        return
    assert response.status_code < 400 or set(response.json()["error"]) == {"code", "message"}


@pytest.mark.parametrize("mode", schemathesis.GenerationMode, ids=lambda mode: mode.value)
def test_schemathesis_finds_no_server_error(address, mode):
    operations = [
        each.ok() for each in schemathesis.openapi.from_url(f"{address}/openapi.json").get_all_operations()
    ]

    @settings(max_examples=8)
    @given(data=st.data())
    def probe(cases, data):
        case = data.draw(cases)
        assert_answered_or_refused(
            case.call_and_validate(headers=AUTHORIZED, checks=[not_a_server_error], timeout=120)
        )

    with_input = [each for each in operations if len(each.query) or len(each.body)]
    assert len(with_input) > 8
    for operation in with_input:
        probe(operation.as_strategy(mode))


def test_one_odd_value_in_a_good_query_gets_no_server_error(address):
    """Made-up queries seldom name a series, and so seldom get far."""
    with httpx.Client(base_url=address, timeout=120) as client:
        for name in [*QUERY, "step", "timing", "total_heads", "options", "self"]:
            queries = [QUERY | {name: value} for value in ODD_VALUES]
            assert client.post("/v1/predict/batch", json={"queries": queries}).is_success
            for query in queries:
                assert_answered_or_refused(client.post("/v1/predict", json=query))
                assert_answered_or_refused(client.post("/v1/recommend", json=query))
                assert_answered_or_refused(client.get("/v1/predict", params=query))
