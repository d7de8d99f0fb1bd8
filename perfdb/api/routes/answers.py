"""Predictions, recommendations, and tables of recommended configs."""

from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import orjson
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.routing import APIRoute
from pydantic import ValidationError

from perfdb.api.errors import error_body, invalid
from perfdb.api.inputs import Body, Db, JsonObject, UrlFields, json_body, json_object, url_fields
from perfdb.api.schemas import EXAMPLE, Queries, Query, Results, query_in_url
from perfdb.api.work.fitting import Unfitted, in_thread, with_fits
from perfdb.api.work.routing import slow
from perfdb.connections.local import Database
from perfdb.core.errors import PerfDBError
from perfdb.core.limits import MAX_BATCH
from perfdb.core.results import ConfigTable, Prediction, Recommendation
from perfdb.service.prediction.predict import predict_many
from perfdb.service.query.catalog import Snapshot

router = APIRouter(prefix="/v1", tags=["answers"])

QUERY_IN_BODY = json_body(Query.model_json_schema())
# A batch past either is slow work. These bytes hold about 20,000 queries, and each fit starts a batch afresh.
QUICK_BATCH_BYTES, QUICK_BATCH_FITS = 2 * 2**20, 8


class BareRoute(APIRoute):
    """Hands the request straight to its endpoint. FastAPI's own handler takes longer than a prediction."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


async def _prediction(request: Request, query: Mapping[str, Any]) -> Response:
    found = await with_fits(request, partial(request.app.state.batcher.predict, query))
    return Response(orjson.dumps(found), media_type="application/json")


async def get_prediction(request: Request) -> Response:
    return await _prediction(request, await url_fields(request))


def add_busiest_route(app: FastAPI) -> None:
    """To the app itself, as FastAPI is slower to find the route of an included router."""
    app.router.add_api_route(
        f"{router.prefix}/predict",
        get_prediction,
        response_model=Prediction,
        tags=router.tags,
        openapi_extra=query_in_url(**EXAMPLE),
        route_class_override=BareRoute,
    )


@router.post("/predict", response_model=Prediction, openapi_extra=QUERY_IN_BODY)
async def post_prediction(request: Request, query: JsonObject) -> Response:
    return await _prediction(request, query)


@router.post("/predict/batch", response_model=Results, openapi_extra=json_body(Queries.model_json_schema()))
async def post_batch(request: Request, db: Db, body: Body) -> Response:
    """Results are in order. A query that is refused does not stop the others."""
    if len(body) <= QUICK_BATCH_BYTES:
        with suppress(Unfitted):
            attempt = in_thread(partial(_batch, db, body), request.app.state.batches)
            return await with_fits(request, attempt, QUICK_BATCH_FITS)
    return await _slow_batch(request, body=body)


@slow
def _slow_batch(db: Db, body: bytes) -> Response:
    return _batch(db, body, db.catalog.now())


def _batch(db: Database, body: bytes, snapshot: Snapshot) -> Response:
    try:
        batch = Queries.model_validate(json_object(body))
    except ValidationError as error:
        if any(fault["type"] == "too_long" for fault in error.errors()):
            raise PerfDBError(f"a batch may have at most {MAX_BATCH} queries", "too_large") from None
        raise invalid(error.errors()) from None
    objects = [query for query in batch.queries if type(query) is dict]
    answers = iter(predict_many(snapshot, db.models, objects, batch.ignore_unknown))
    no_object = PerfDBError("a query must be a JSON object")
    results = [next(answers) if type(query) is dict else no_object for query in batch.queries]
    return Response(orjson.dumps({"results": results}, default=error_body), media_type="application/json")


@router.get("/recommend", openapi_extra=query_in_url(**EXAMPLE))
async def get_recommendation(request: Request, db: Db, query: UrlFields) -> Recommendation:
    return await _recommendation(request, db, query)


@router.post("/recommend", openapi_extra=QUERY_IN_BODY)
async def post_recommendation(request: Request, db: Db, query: JsonObject) -> Recommendation:
    return await _recommendation(request, db, query)


async def _recommendation(request: Request, db: Database, query: Mapping[str, Any]) -> Recommendation:
    recommend = partial(db.recommender.recommend, fields=query)
    return await with_fits(request, in_thread(recommend, request.app.state.answers))


@router.get(
    "/configs",
    openapi_extra=query_in_url(op_name="generation_mla", device="H100", framework="vllm", num_heads=16),
)
@slow
def get_config_table(db: Db, query: UrlFields) -> ConfigTable:
    """What `perfdb export-configs` writes."""
    return db.export_configs(**query)
