"""What exists, and uploads."""

import codecs
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import quote

import anyio
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse
from starlette.datastructures import URL

from perfdb.api.inputs import Db, UrlFilters, require_token
from perfdb.api.metrics import ROWS_UPLOADED
from perfdb.api.schemas import example, filters_in_url
from perfdb.api.work.fitting import catch_up
from perfdb.api.work.routing import slow
from perfdb.connections.local import Database
from perfdb.core.limits import MAX_PAGE
from perfdb.core.results import ImportReport
from perfdb.formats.delimited import to_csv
from perfdb.formats.records import FORMAT_KEY
from perfdb.formats.writing import flat, json_rows
from perfdb.service.data import importing
from perfdb.service.query import listing
from perfdb.service.query.devices import list_devices

router = APIRouter(prefix="/v1", tags=["rows"])

REFIT_WAIT_S = 5.0  # so that who uploads a table and then asks, mostly gets the new model
PAGING = ("limit", "offset", "cursor", "format", "details")
CURSOR = "A page's next_cursor, or 0 to start. Unlike an offset, it keeps its place when runs are retracted"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
UPLOAD_TYPES = {
    "text/csv": ".csv",
    "application/x-ndjson": ".jsonl",
    "application/json": ".json",
    XLSX: ".xlsx",
}
QUICK_ROWS = 10_000  # a page that has more is slow work
SOME_ROWS = filters_in_url(op_name="context_mla", device="L40S")
# One of the bundled rows, so that trying the example stores no made-up latency.
UPLOAD_EXAMPLE = (
    "framework,version,device,op_name,kernel_source,mla_dtype,kv_cache_dtype,num_heads,batch_size,isl,"
    "tp_size,step,latency\n"
    "VLLM,0.12.0,NVIDIA L40S,context_mla,vllm_triton_mla,float16,float16,32,1,1,4,0,0.5023519992828369\n"
)
FILE = {"schema": {"type": "string", "format": "binary"}}
UPLOAD_BODIES: dict[str, Any] = dict.fromkeys([*UPLOAD_TYPES, "application/octet-stream"], FILE) | {
    "text/csv": {"schema": {"type": "string"}, "examples": example(UPLOAD_EXAMPLE)},
}


class AskedPage(NamedTuple):
    filters: dict[str, Any]
    details: bool
    limit: int
    offset: int
    cursor: int | None
    as_csv: bool
    url_query: str


@router.get("/ops")
def get_ops(db: Db) -> dict[str, Sequence[Mapping[str, object]]]:
    return {"ops": listing.list_ops(db.catalog.now())}


@router.get("/devices")
def get_devices(db: Db) -> dict[str, list[dict[str, Any]]]:
    return {"devices": list_devices(db.catalog.now())}


@router.get("/series", openapi_extra=SOME_ROWS)
def get_series(db: Db, filters: UrlFilters) -> dict[str, list[Any]]:
    series, warnings = listing.list_series(db.catalog.now(), filters)
    return {"series": series, "warnings": warnings}


@router.get("/measurements", openapi_extra=SOME_ROWS, responses={200: {"content": {"text/csv": {}}}})
async def get_measurements(
    request: Request,
    db: Db,
    fields: UrlFilters,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 1000,
    offset: Annotated[int, Query(ge=0, lt=2**53)] = 0,
    cursor: Annotated[int | None, Query(ge=0, lt=2**53, description=CURSOR)] = None,
    format: Literal["json", "csv"] | None = None,
    details: bool = False,
) -> Response:
    """A page of rows. The `Link` header, and `next_cursor` or `next_offset` in JSON, lead to the next."""
    filters = {name: value for name, value in fields.items() if name not in PAGING}
    as_csv = format == "csv" or (format is None and "text/csv" in request.headers.get("accept", ""))
    asked = AskedPage(filters, details, limit, offset, cursor, as_csv, request.url.query)
    if limit > QUICK_ROWS and await anyio.to_thread.run_sync(_has_many_rows, db, asked):
        return await _slow_page(request, asked=asked)
    return await anyio.to_thread.run_sync(_page, db, asked)


def _has_many_rows(db: Database, asked: AskedPage) -> bool:
    with db.select(asked.filters, asked.details) as selection:
        beyond, _ = selection.page(1, asked.offset + QUICK_ROWS, asked.cursor or 0)
    return len(beyond) > 0


@slow
def _slow_page(db: Db, asked: AskedPage) -> Response:
    return _page(db, asked)


def _page(db: Database, asked: AskedPage) -> Response:
    limit, offset, cursor = asked.limit, asked.offset, asked.cursor
    with db.select(asked.filters, asked.details) as selection:
        page, next_cursor = selection.page(limit, offset, cursor or 0)
    following = {
        "next_offset": offset + limit if next_cursor else None,
        "next_cursor": str(next_cursor) if next_cursor else None,
    }
    headers = {}
    if next_cursor:
        start = {"offset": offset + limit} if cursor is None else {"cursor": next_cursor}
        url = URL(query=asked.url_query).remove_query_params("offset").include_query_params(**start)
        headers["Link"] = f'<?{url.query}>; rel="next"'
    if selection.warnings:  # a CSV has no other place for them
        headers["PerfDB-Warnings"] = json.dumps(selection.warnings)
    if asked.as_csv:
        return Response(to_csv(flat(page)), media_type="text/csv", headers=headers)
    body = {"columns": list(page), "rows": json_rows(page), **following}
    return JSONResponse(body | {"warnings": selection.warnings}, headers=headers)


@router.post(
    "/measurements",
    dependencies=[Depends(require_token)],
    response_model=ImportReport,
    openapi_extra={"requestBody": {"required": True, "content": UPLOAD_BODIES}},
)
async def post_measurements(
    request: Request,
    db: Db,
    name: Annotated[str | None, Query(description="The file's name, whose ending gives its format")] = None,
    device: Annotated[str | None, Query(description="Whose tuned table this is")] = None,
) -> Response:
    """All of the rows are stored, or none. Sending them again adds nothing."""
    data = await request.body()
    kind = request.headers.get("content-type", "").partition(";")[0].strip().casefold()
    start = data[:4096].removeprefix(codecs.BOM_UTF8).lstrip()
    is_records = start.startswith(b"{") and FORMAT_KEY.encode() in start
    file_name = name or "upload" + (".jsonl" if is_records else UPLOAD_TYPES.get(kind, ".csv"))

    def store() -> ImportReport:
        report = importing.import_bytes(db.store, data, file_name, device)
        ROWS_UPLOADED.inc(report.added)
        if report.added and not is_records:
            catch_up(db, REFIT_WAIT_S)
        return report

    body = asdict(await anyio.to_thread.run_sync(store, limiter=request.app.state.uploads))
    headers = {"PerfDB-Run": quote(body["runs"][0], safe="")} if len(body["runs"]) == 1 else {}
    return JSONResponse(body, headers=headers)
