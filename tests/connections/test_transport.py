"""What the client makes of servers and proxies that refuse it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

import perfdb
from perfdb.connections import transport
from perfdb.connections.transport import HttpClients, Transport
from perfdb.formats.wire import JSON_LINES


def refusal(code):
    return json.dumps({"error": {"code": code, "message": "no"}})


@pytest.fixture
def answering():
    """A transport to a server that gives these answers in turn, and then the last again."""
    answers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answers.pop(0) if len(answers) > 1 else answers[0]
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        client = Transport(f"http://127.0.0.1:{server.server_port}", None)
        yield lambda *given: answers.extend(given) or client
        client.close()
        server.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(transport, "time", SimpleNamespace(sleep=taken.append, monotonic=lambda: sum(taken)))
    return taken


@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (500, refusal("internal"), "internal"),
        (503, refusal("unavailable"), "unavailable"),
        (502, "<h1>Bad Gateway</h1>", "unavailable"),
        (413, "<h1>Too Large</h1>", "too_large"),
        (200, "<h1>Sign in</h1>", "unavailable"),
    ],
)
def test_a_fault_is_told_from_an_outage(answering, pauses, status, body, code):
    with pytest.raises(perfdb.PerfDBError) as refused:
        answering((status, {}, body)).call("GET", "/")
    assert (refused.value.code, pauses) == (code, [])


def test_a_server_s_own_fault_is_internal(server, monkeypatch):
    monkeypatch.setattr("perfdb.service.query.listing.list_series", lambda *given: 1 / 0)
    monkeypatch.setattr("perfdb.api.routes.quality.audit", lambda *given: 1 / 0)
    client = Transport(server, None)
    for route, progress in (("/v1/series", None), ("/v1/audit", None), ("/v1/audit", print)):
        with pytest.raises(perfdb.PerfDBError, match="its log says why") as refused:
            client.call("GET", route, progress)
        assert refused.value.code == "internal"


def test_it_waits_as_long_as_it_is_told(answering, pauses):
    busy = [(status, {"Retry-After": "2"}, refusal("unavailable")) for status in (429, 503)]
    assert answering(*busy, (200, {}, "[1]")).call("GET", "/") == [1]
    assert len(pauses) == 2 and all(2 <= pause <= 3 for pause in pauses)


@pytest.mark.parametrize(("asked", "least_s"), [("20", 20), ("3600", 0), ("soon", 0), ("-1", 0)])
def test_it_waits_a_minute_at_most(answering, pauses, asked, least_s):
    with pytest.raises(perfdb.PerfDBError) as refused:
        answering((429, {"Retry-After": asked}, refusal("unavailable"))).call("GET", "/")
    assert refused.value.code == "unavailable"
    assert least_s <= sum(pauses) <= 3 * least_s


def test_progress_is_optional_for_the_server_but_a_result_is_not(answering):
    lines, counts = {"Content-Type": JSON_LINES}, []
    started = '{"progress": {"state": "running", "done": 1, "total": 2}}\n' * 2
    client = answering(
        (200, {}, "[1]"), (200, lines, started + '{"result": "a\u2028b"}\n'), (200, lines, started)
    )
    assert client.call("GET", "/", print) == [1]
    assert client.call("GET", "/", lambda *count: counts.append(count)) == "a\u2028b"
    assert counts == [(1, 2)]
    with pytest.raises(perfdb.PerfDBError, match="stopped before"):
        client.call("GET", "/", print)


def test_an_unreadable_proxy_is_refused_without_its_password(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://user:secret/@127.0.0.1")
    with pytest.raises(perfdb.PerfDBError) as refused:
        Transport("http://127.0.0.1:1", None)
    assert "secret" not in str(refused.value)


def test_a_client_is_lent_to_one_request_at_a_time_and_then_again(server):
    clients = HttpClients(server, {b"Authorization": b"Bearer x"})
    with clients.lent() as first, clients.lent() as second:
        assert first is not second
        connection = first.get("/healthz").extensions["network_stream"]
        assert second.get("/healthz").request.headers["authorization"] == "Bearer x"
    with clients.lent() as third:
        assert third is first
        assert third.get("/healthz").extensions["network_stream"] is connection
    clients.close()
    assert first.is_closed and second.is_closed
