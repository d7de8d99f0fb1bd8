"""Requests to a server, whose every failure comes out as a PerfDBError."""

import json
import random
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.cookiejar import CookieJar
from queue import Empty, LifoQueue
from typing import Any

import httpx

from perfdb.core.errors import PerfDBError
from perfdb.core.results import Progress, tell
from perfdb.formats import wire

TIMEOUT = httpx.Timeout(600, connect=10)
# Well under the 5 s after which uvicorn closes an idle connection, so that no request crosses the closing.
LIMITS = httpx.Limits(keepalive_expiry=3)
BUSY_WAIT_S = 60.0  # in all, for a server that answers with Retry-After
BUSY_STATUSES = (httpx.codes.TOO_MANY_REQUESTS, httpx.codes.SERVICE_UNAVAILABLE)
SHORTEST_PAUSE_S = 0.1


class HttpClients:
    """HTTP clients for one server, each lent to one request at a time.

    Threads cannot share an httpx client: its pool may close a connection that another thread has begun to use
    (https://github.com/encode/httpcore/issues/1110).
    """

    def __init__(self, url: str, headers: dict[bytes, bytes]) -> None:
        self._new = partial(
            httpx.Client,
            base_url=url,
            headers=headers,
            cookies=CookieJar(),
            verify=_tls_context(url),
            timeout=TIMEOUT,
            limits=LIMITS,
        )
        self._all: list[httpx.Client] = []
        self._idle: LifoQueue[httpx.Client] = LifoQueue()

    @contextmanager
    def lent(self) -> Iterator[httpx.Client]:
        try:
            client = self._idle.get_nowait()
        except Empty:
            client = self._new()
            self._all.append(client)
        try:
            yield client
        finally:
            self._idle.put(client)

    def close(self) -> None:
        for client in self._all:
            client.close()


class Transport:
    def __init__(self, url: str, token: str | None) -> None:
        headers = {b"Authorization": b"Bearer " + token.strip().encode()} if token else {}
        self._clients = HttpClients(url, headers)
        try:
            with self._clients.lent() as http:
                self.name = str(http.base_url.copy_with(userinfo=b"", query=None, fragment=None))
        except httpx.InvalidURL:  # whose message can quote a password
            raise PerfDBError(
                "the server's URL cannot be read; it should look like http://host:8000"
            ) from None

    def close(self) -> None:
        self._clients.close()

    def send(self, method: str, route: str, **request: Any) -> httpx.Response:
        with self._opened(method, route, **request) as response:
            response.read()
            return response

    def call(self, method: str, route: str, progress: Progress | None = None, **request: Any) -> Any:
        """The answer's JSON. If `progress` raises, the connection closes, and that stops the work."""
        if progress:
            request["headers"] = request.get("headers", {}) | {"accept": wire.JSON_LINES}
        with self._opened(method, route, **request) as response:
            if progress and response.headers.get("content-type") == wire.JSON_LINES:
                return self._last_line(response, progress)
            return self._decoded(response.read())

    def _last_line(self, response: httpx.Response, progress: Progress) -> Any:
        reported = None
        for line in map(self._decoded, _lines(response)):
            if "result" in line:
                return line["result"]
            if "error" in line:
                raise PerfDBError(**line["error"])
            count = line["progress"]["done"], line["progress"]["total"], line["progress"].get("best", "")
            if count[1] and count != reported:
                tell(progress, *count)
                reported = count
        raise PerfDBError(f"{self.name} stopped before it had answered", "unavailable")

    @contextmanager
    def _opened(self, method: str, route: str, json: Any = None, **parts: Any) -> Iterator[httpx.Response]:
        if json is not None:
            headers = parts.get("headers", {}) | {"content-type": "application/json"}
            parts |= {"content": wire.as_json(json), "headers": headers}
        try:
            with self._clients.lent() as http:
                request = _built(http, method, route, parts)
                with closing(self._accepted(http, request)) as response:
                    yield response
        except httpx.HTTPError as error:
            raise PerfDBError(f"cannot reach {self.name}: {type(error).__name__}", "unavailable") from None

    def _accepted(self, http: httpx.Client, request: httpx.Request) -> httpx.Response:
        deadline = time.monotonic() + BUSY_WAIT_S
        while not (response := http.send(request, stream=True)).is_success:
            response.read()
            pause_s = _pause_s(response)
            if pause_s is None or time.monotonic() + pause_s > deadline:
                raise self._refusal(response)
            time.sleep(pause_s)
        return response

    def _refusal(self, response: httpx.Response) -> PerfDBError:
        status = response.status_code
        with suppress(ValueError, LookupError, TypeError):
            return PerfDBError(**response.json()["error"])
        if status == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
            return PerfDBError(f"a proxy before {self.name} refuses a body this large", "too_large")
        return PerfDBError(f"{self._no_perfdb} (HTTP {status})", "unavailable")

    def _decoded(self, body: bytes) -> Any:
        try:
            return json.loads(body)
        except ValueError:
            raise PerfDBError(self._no_perfdb, "unavailable") from None

    @property
    def _no_perfdb(self) -> str:
        return f"{self.name} did not answer as a perfdb server does"


def _tls_context(url: str) -> ssl.SSLContext:
    """Loading the certificates takes longer than a first request. Plain HTTP gets a context with none."""
    is_plain = url.casefold().startswith("http://")
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else httpx.create_ssl_context()


def _built(http: httpx.Client, method: str, route: str, parts: dict[str, Any]) -> httpx.Request:
    try:
        return http.build_request(method, route, **parts)
    except (httpx.InvalidURL, UnicodeEncodeError):
        raise PerfDBError("a field is too long for a URL, or is not valid text") from None


def _pause_s(response: httpx.Response) -> float | None:
    """A little longer than asked, so that clients that were refused together do not return together."""
    asked = response.headers.get("retry-after", "")
    if response.status_code not in BUSY_STATUSES or not asked.isdecimal():
        return None
    return max(float(asked), SHORTEST_PAUSE_S) * random.uniform(1, 1.5)


def _lines(response: httpx.Response) -> Iterator[bytes]:
    """httpx's own `iter_lines` also splits at Unicode's line separators, which JSON text may hold."""
    started: list[bytes] = []
    for chunk in response.iter_bytes():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*started, end])
            started = []
        started.append(rest)
