"""A client's wait for a job: in silence, or with lines of progress."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import orjson
from fastapi import Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from perfdb.api.errors import error_body, fault
from perfdb.api.work.pool import Job
from perfdb.core.errors import PerfDBError
from perfdb.formats.wire import JSON_LINES

LOOK_EVERY_S = 0.1
LONGEST_SILENCE_S = 1.0
# The second keeps nginx from holding lines back.
STREAM_HEADERS = [(b"content-type", JSON_LINES.encode()), (b"x-accel-buffering", b"no")]

HasEnded = Callable[[float | None], Awaitable[bool]]


@contextmanager
def attending(job: Job, receive: Receive) -> Iterator[HasEnded]:
    """A function that waits at most so many seconds for the job. It raises if the client leaves."""
    ended: asyncio.Future[Any] = asyncio.wrap_future(job.outcome)
    left = asyncio.create_task(_departure(receive))

    async def has_ended(timeout_s: float | None) -> bool:
        await asyncio.wait([ended, left], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
        if left.done():
            left.result()
        return ended.done()

    try:
        yield has_ended
    finally:
        ended.cancel()  # which also keeps asyncio from logging an error that is read from the job instead
        left.cancel()


async def _departure(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    raise ClientDisconnect


class JobResponse(Response):
    """The response that a job returns. The job is joined only while this is being sent."""

    def __init__(self, joined: AbstractContextManager[Job], with_progress: bool) -> None:
        super().__init__()
        self._joined, self._with_progress = joined, with_progress

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._joined as job, attending(job, receive) as has_ended:
            if self._with_progress:
                await _stream(job, has_ended, send)
                return
            await has_ended(None)
        await job.outcome.result()(scope, receive, send)


async def _stream(job: Job, has_ended: HasEnded, send: Send) -> None:
    said, said_at = b"", 0.0

    async def say_progress() -> None:
        nonlocal said, said_at
        done, total, best = job.count or (0, None, "")
        state = "running" if job.has_started else "waiting"
        progress = {"state": state, "done": done, "total": total} | ({"best": best} if best else {})
        line = orjson.dumps({"progress": progress}) + b"\n"
        if line != said or time.monotonic() + LOOK_EVERY_S >= said_at + LONGEST_SILENCE_S:
            await send({"type": "http.response.body", "body": line, "more_body": True})
            said, said_at = line, time.monotonic()

    await send({"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS})
    await say_progress()
    is_over = False
    while not is_over:
        try:
            is_over = await has_ended(LOOK_EVERY_S)
        except ClientDisconnect:
            return
        await say_progress()
    await send({"type": "http.response.body", "body": _last_line(job) + b"\n"})


def _last_line(job: Job) -> bytes:
    try:
        response: Response = job.outcome.result()
    except PerfDBError as error:
        return orjson.dumps(error_body(error))
    except Exception:
        logging.getLogger(__name__).exception("%s failed", job.kind)
        return orjson.dumps(error_body(fault()))
    body = bytes(response.body)
    if response.media_type != "application/json":
        return orjson.dumps({"result": body.decode()})
    return b'{"result":%b}' % body.replace(b"\n", b"")
