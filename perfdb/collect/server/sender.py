"""A process that sends requests and times their tokens. It does nothing else, so its clock readings are true.

Its parent asks by sending a method's name and arguments down a pipe, and stops a run by sending None.
"""

import asyncio
import errno
import gc
import os
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import aiohttp
import numpy as np
import orjson
import uvloop
from numpy.typing import NDArray

from perfdb.collect.server import recording
from perfdb.collect.server.endpoint import Endpoint
from perfdb.collect.server.prompts import as_prompt
from perfdb.collect.server.recording import Answer
from perfdb.collect.server.senders import Load, Sent
from perfdb.collect.server.stream import RequestError, Stream, message_of

TICKET_BYTES = 8
SESSION_HEADERS = ("X-Session-ID", "X-SMG-Routing-Key")  # the usual name, and that of SGLang's router
KEEP_ALIVE_S = 2.0  # vLLM and SGLang close an idle connection after 5 s, and a request sent just then is lost
DRAIN_S = 0.1  # for the end of a response that has said it is done, so that its connection is used again
MAX_PAGE_BYTES = 2**24
MAX_OPEN_FILES = 2**16
TICK_S = 0.1  # between reports of progress, and checks that this process keeps up
LATE_TICK_S = 0.01
BUSY_SHARE = 0.9  # of a core


class Sender:
    def __init__(self, pipe: Connection, tickets: int, endpoint: Endpoint) -> None:
        self._pipe, self._tickets, self._endpoint = pipe, tickets, endpoint
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_S),
            headers={"Content-Type": "application/json", "Accept-Encoding": "identity"}
            | ({"Authorization": endpoint.authorization} if endpoint.authorization else {}),
            cookie_jar=aiohttp.DummyCookieJar(),  # a balancer's cookie would tie all requests to one replica
            timeout=aiohttp.ClientTimeout(),
        )

    async def fetch(self, path: str, body: bytes | None, timeout_s: float) -> bytes | Answer:
        """Returns the page, or why there is none."""
        try:
            with _as_request_errors(timeout_s):
                # A server that lacks the page may leave the body unread, which spoils the connection.
                async with asyncio.timeout(timeout_s), self._open(path, body, Connection="close") as response:
                    await _check_status(response)
                    return await _start_of(response)
        except RequestError as error:
            return Answer(cause=error.cause, detail=self._endpoint.quoted(error.detail))

    async def prepare(self, load: Load) -> None:
        self._load, self._behind_s, self._is_stopped = load, 0.0, False
        self._answers: dict[int, Answer] = {}

    async def send(self, start_s: float) -> Sent:
        """`start_s` is on the monotonic clock, which all processes share."""
        self._start_s = start_s
        loop = asyncio.get_running_loop()
        sending, watching = loop.create_task(self._send_all()), loop.create_task(self._watch())

        def stop() -> None:  # at a message from the parent, or at its death
            loop.remove_reader(self._pipe.fileno())
            self._is_stopped = True
            sending.cancel()

        loop.add_reader(self._pipe.fileno(), stop)
        os.set_blocking(self._pipe.fileno(), True)  # uvloop has just turned that off
        with suppress(asyncio.CancelledError):
            await sending
        stop()
        watching.cancel()
        return Sent(self._answers, self._behind_s)

    async def _send_all(self) -> None:
        load, free_clients = self._load, asyncio.Semaphore(self._load.clients)
        async with asyncio.TaskGroup() as requests:
            # Processes share the file's position, so each ticket is read once.
            while await free_clients.acquire() and (ticket := os.read(self._tickets, TICKET_BYTES)):
                if self._now_s() > load.last_send_s:
                    break
                index = int.from_bytes(ticket, sys.byteorder)
                prompt = load.prompts.tokens(index)
                body = await self._body_when_due(index, prompt, load.due_s[index])
                session = requests.create_task(self._converse(index, prompt, body))
                session.add_done_callback(lambda _: free_clients.release())
                await asyncio.sleep(0)  # so that each request of a burst leaves before the last is made

    async def _converse(self, index: int, prompt: NDArray[Any], body: bytes) -> None:
        """Sends a request, and then its session's later turns. They go on after one that fails."""
        load = self._load
        if load.delay_s[index]:
            await asyncio.sleep(load.delay_s[index] - self._now_s())
        while True:
            output = await self._request(index, body)
            answer, index = self._answers[index], int(load.next_turn[index])
            if index < 0 or self._is_stopped:
                return
            if (due_s := max(load.due_s[index], answer.last_s + load.delay_s[index])) > load.last_send_s:
                return
            prompt = load.prompts.tokens(
                index, np.append(prompt, output) if prompt.dtype == output.dtype else None
            )
            body = await self._body_when_due(index, prompt, due_s)

    async def _body_when_due(self, index: int, prompt: NDArray[Any], due_s: float) -> bytes:
        load = self._load
        body = {**load.body, "prompt": as_prompt(prompt), "max_tokens": int(load.osl[index])}
        encoded = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
        while (early_s := due_s - self._now_s()) > 0:
            await asyncio.sleep(early_s)
        return encoded

    async def _request(self, index: int, body: bytes) -> NDArray[Any]:
        """Returns the tokens of its answer, where they are known."""
        keys, stream = self._load.session_keys, Stream(int(self._load.osl[index]))
        headers = {} if keys is None else dict.fromkeys(SESSION_HEADERS, str(keys[index]))
        sent_s, failure = self._now_s(), None
        try:
            with _as_request_errors(self._load.timeout_s):
                await self._post(body, headers, stream)
            stream.check_whole()
        except RequestError as error:
            failure = error
        except asyncio.CancelledError:
            failure = None if stream.is_done and len(stream.token_s()) else RequestError(recording.CUT_OFF)
        ended_s, token_s = self._now_s(), stream.token_s()
        output = self._load.prompts.vocabulary.of_answer(
            "".join(stream.texts), stream.output_ids, len(token_s)
        )
        self._answers[index] = Answer(
            sent_s,
            ended_s,
            token_s,
            stream.prompt_tokens,
            stream.cached_tokens,
            stream.is_counted,
            failure.cause if failure else None,
            self._endpoint.quoted(failure.detail) if failure else "",
            bool(len(output)),
        )
        return output

    async def _post(self, body: bytes, headers: dict[str, str], stream: Stream) -> None:
        async with (
            asyncio.timeout(self._load.timeout_s),
            self._open("/v1/completions", body, **headers) as response,
        ):
            await _check_status(response)
            while not stream.is_done and (data := await response.content.readany()):
                stream.feed(data, self._now_s())
            stream.feed(b"\n", self._now_s())  # the last line need not be ended
            if response.content_type == "application/json" and not len(stream.token_s()):
                raise RequestError(recording.BAD_STREAM, "the answer is JSON, and not a stream of events")
            with suppress(TimeoutError, aiohttp.ClientError):
                async with asyncio.timeout(DRAIN_S):
                    await response.content.wait_eof()

    def _open(
        self, path: str, body: bytes | None, **headers: str
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """Follows no redirect, which could take the credentials elsewhere."""
        method, url = "GET" if body is None else "POST", self._endpoint.url + path
        return self.session.request(method, url, data=body, headers=headers, allow_redirects=False)

    async def _watch(self) -> None:
        while True:
            began_s, used_s = time.monotonic(), time.process_time()
            await asyncio.sleep(TICK_S)
            took_s = time.monotonic() - began_s
            if took_s > TICK_S + LATE_TICK_S or time.process_time() - used_s > BUSY_SHARE * took_s:
                self._behind_s += took_s
            self._pipe.send(len(self._answers))

    def _now_s(self) -> float:
        return time.monotonic() - self._start_s


async def _check_status(response: aiohttp.ClientResponse) -> None:
    if response.status == 200:
        return
    page = await _start_of(response)
    message = page.decode(errors="replace")
    with suppress(ValueError):
        message = message_of(orjson.loads(page))
    if location := response.headers.get("Location"):
        message = f"it redirects to {location}, and no redirect is followed"
    raise RequestError(f"HTTP {response.status}", message)


async def _start_of(response: aiohttp.ClientResponse) -> bytes:
    try:
        return await response.content.readexactly(MAX_PAGE_BYTES)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


@contextmanager
def _as_request_errors(timeout_s: float) -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientConnectorError as error:
        is_ours = error.errno in (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL)
        cause = recording.OUT_OF_SOCKETS if is_ours else recording.NO_CONNECTION
        raise RequestError(cause, str(error.__cause__ or error)) from None
    except TimeoutError:
        raise RequestError(recording.TIMEOUT, f"not finished in {timeout_s:g} s") from None
    except (aiohttp.ClientResponseError, aiohttp.http.HttpProcessingError) as error:
        raise RequestError(recording.BAD_STREAM, error.message) from None
    except (aiohttp.InvalidURL, UnicodeError):
        raise RequestError(recording.NO_CONNECTION, "the host's name is not valid") from None
    except (aiohttp.ClientError, OSError):
        raise RequestError(recording.DISCONNECTED, "the server closed the connection") from None


async def _serve(pipe: Connection, tickets: int) -> None:
    sender = Sender(pipe, tickets, pipe.recv())
    gc.freeze()  # or a full collection would stop the streams while it walks all that was imported
    async with sender.session:
        while True:
            # The loop runs meanwhile, to close the connections of requests that were cut off.
            if call := await asyncio.to_thread(pipe.recv):
                method, *arguments = call
                pipe.send(await getattr(sender, method)(*arguments))


def main() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # each request in flight has a socket
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MAX_OPEN_FILES)), hard))
    with suppress(EOFError, ConnectionError):  # the parent has gone
        uvloop.run(_serve(Connection(int(sys.argv[1])), int(sys.argv[2])))
