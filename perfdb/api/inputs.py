"""What routes take from a request."""

import codecs
import secrets
from typing import Annotated, Any

import pydantic_core
from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from perfdb.connections.local import Database
from perfdb.core.errors import PerfDBError, shown
from perfdb.core.lengths import LISTS
from perfdb.core.limits import MAX_BATCH, MAX_BODY_BYTES

# An empty object takes 2 bytes of a body and 64 of memory, so a body's size alone is too loose a limit.
MAX_JSON_CONTAINERS = 10 * MAX_BATCH


class BodyLimit:
    """Refuses a body that is too large, before it is all read, and in JSON as Starlette's limit does not."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def counted() -> Message:
            nonlocal received
            _check_size(int(Headers(scope=scope).get("content-length", 0)))
            message = await receive()
            received += len(message.get("body", b""))
            _check_size(received)
            return message

        await self._app(scope, counted if scope["type"] == "http" else receive, send)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"a request body may be at most {MAX_BODY_BYTES // 2**20} MiB")


async def _database(request: Request) -> Database:
    database: Database = request.app.state.database
    return database


async def url_fields(request: Request) -> dict[str, str]:
    """A list of lengths may repeat its name, which is how most HTTP clients send a list."""
    fields: dict[str, str] = {}
    for name, value in request.query_params.multi_items():
        if name in LISTS and name in fields:
            fields[name] += f",{value}"
        elif fields.setdefault(name, value) != value:
            raise PerfDBError(f"{shown(name)} is given twice, with different values")
    return fields


async def _url_filters(request: Request) -> dict[str, Any]:
    """A name that is repeated gives a list."""
    given = request.query_params
    return {name: given.getlist(name) if len(given.getlist(name)) > 1 else given[name] for name in given}


async def _body(request: Request) -> bytes:
    return await request.body()


async def _json_object(request: Request) -> dict[str, Any]:
    """Whatever the Content-Type, which `curl -d` gets wrong."""
    return json_object(await request.body())


def json_object(data: bytes) -> dict[str, Any]:
    data = data.removeprefix(codecs.BOM_UTF8)
    if len(data) > 2 * MAX_JSON_CONTAINERS and data.count(b"{") + data.count(b"[") > MAX_JSON_CONTAINERS:
        raise PerfDBError(
            f"the body holds too much; a batch may have at most {MAX_BATCH} queries", "too_large"
        )
    try:
        body = pydantic_core.from_json(data)
    except ValueError as error:
        raise PerfDBError(f"the body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise PerfDBError("the body must be a JSON object")
    return body


async def require_token(
    request: Request,
    given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> None:
    token = request.app.state.token
    if not token:
        raise PerfDBError(
            "this server is read-only; start it with PERFDB_TOKEN set to allow writes", "read_only"
        )
    if given is None or not secrets.compare_digest(given.credentials.encode("latin-1"), token.encode()):
        raise PerfDBError(
            "this needs the header `Authorization: Bearer TOKEN`, with the server's token", "unauthorized"
        )


Db = Annotated[Database, Depends(_database)]
UrlFields = Annotated[dict[str, str], Depends(url_fields)]
UrlFilters = Annotated[dict[str, Any], Depends(_url_filters)]
Body = Annotated[bytes, Depends(_body)]
JsonObject = Annotated[dict[str, Any], Depends(_json_object)]


def json_body(schema: dict[str, Any]) -> dict[str, Any]:
    """The `openapi_extra` of a route that takes a `JsonObject`."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
