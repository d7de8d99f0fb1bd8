"""What routes take from a request, and how the reference describes it."""

import secrets
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from perfdb.core.errors import PerfDBError, shown
from perfdb.core.fields import MAX_SIZE, Size
from perfdb.core.names import SERIES_FIELDS
from perfdb.core.op import TOTAL_HEADS
from perfdb.ops import declared_ops
from perfdb.service.database import Database


async def _database(request: Request) -> Database:
    database: Database = request.app.state.database
    return database


async def _url_fields(request: Request) -> dict[str, str]:
    fields: dict[str, str] = {}
    for name, value in request.query_params.multi_items():
        if fields.setdefault(name, value) != value:
            raise PerfDBError(f"{shown(name)} is given twice, with different values")
    return fields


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
            "writing needs the header `Authorization: Bearer TOKEN`, with the server's token", "unauthorized"
        )


Db = Annotated[Database, Depends(_database)]
UrlFields = Annotated[dict[str, str], Depends(_url_fields)]


def field_schemas() -> dict[str, dict[str, Any]]:
    """JSON schemas of the fields that declared ops take."""
    schemas: dict[str, dict[str, Any]] = {name: {"type": "string"} for name in SERIES_FIELDS}
    for field in [*(field for op in declared_ops().values() for field in op.fields), TOTAL_HEADS]:
        is_size = isinstance(field, Size)
        kind = {"type": "integer", "minimum": 0, "maximum": MAX_SIZE} if is_size else {"type": "string"}
        schemas.setdefault(field.name, {**kind, "description": field.doc})
    return schemas


def fields_in_url() -> dict[str, Any]:
    return {"parameters": [{"name": name, "in": "query", "schema": s} for name, s in field_schemas().items()]}
