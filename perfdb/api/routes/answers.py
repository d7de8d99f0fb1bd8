"""Predictions and recommendations."""

from typing import Annotated, Any

from fastapi import APIRouter, Body
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from perfdb.api.errors import Refusal, error_body
from perfdb.api.inputs import Db, UrlFields, field_schemas, fields_in_url
from perfdb.core.errors import PerfDBError
from perfdb.core.limits import MAX_BATCH
from perfdb.core.results import Prediction, Recommendation
from perfdb.service.predict import predict_many

router = APIRouter(prefix="/v1", tags=["answers"])

EXAMPLE = {
    "op_name": "generation_mla",
    "device": "H100",
    "framework": "perfdb",
    "num_heads": 16,
    "batch_size": 8,
    "isl": 4096,
}
Query = Annotated[dict[str, Any], Body(examples=[EXAMPLE], json_schema_extra={"properties": field_schemas()})]


class Batch(BaseModel):
    model_config = ConfigDict(extra="forbid")

    queries: list[dict[str, Any]] = Field(examples=[[EXAMPLE]])
    ignore_unknown: bool = Field(False, description="Pass over fields that a query's op lacks")


class Results(BaseModel):
    results: list[Prediction | Refusal]


@router.get("/predict", openapi_extra=fields_in_url())
def get_prediction(db: Db, query: UrlFields) -> Prediction:
    return db.predict(**query)


@router.post("/predict")
def post_prediction(db: Db, query: Query) -> Prediction:
    return db.predict(**query)


@router.post("/predict/batch", response_model=Results)
def post_batch(db: Db, batch: Batch) -> JSONResponse:
    if len(batch.queries) > MAX_BATCH:
        raise PerfDBError(
            f"a batch may have at most {MAX_BATCH} queries, not {len(batch.queries)}", "too_large"
        )
    results = predict_many(db.catalog.now(), db.models, batch.queries, batch.ignore_unknown)
    return JSONResponse(
        {"results": [error_body(r) if isinstance(r, PerfDBError) else vars(r) for r in results]}
    )


@router.get("/recommend", openapi_extra=fields_in_url())
def get_recommendation(db: Db, query: UrlFields) -> Recommendation:
    return db.recommend(**query)


@router.post("/recommend")
def post_recommendation(db: Db, query: Query) -> Recommendation:
    return db.recommend(**query)
