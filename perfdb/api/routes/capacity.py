"""Serving estimates, simulations, plans and calibrations.

These call `db.capacity`: the database's own methods would read the paths in a query from this host.
"""

from dataclasses import fields
from typing import Any

from fastapi import APIRouter, Depends, Response
from pydantic import create_model

from perfdb.api.inputs import Db, JsonObject, json_body, require_token
from perfdb.api.work.routing import Report, slow
from perfdb.core.capacity import Calibration, Estimate, Simulation
from perfdb.core.plans import Plan
from perfdb.formats.simulations import FRAMES, simulation_bytes
from perfdb.service.capacity.fields import (
    CalibrateFields,
    EstimateFields,
    Fields,
    LiveFields,
    PlanFields,
    SimulateFields,
)
from perfdb.serving.describing import Description
from perfdb.serving.models.architectures.builtin import BUILT_IN

router = APIRouter(prefix="/v1", tags=["capacity"])

SERVER = {"model": "Llama-3.1-8B", "device": "H100", "framework": "vllm"}
LENGTHS = SERVER | {"isl": 2000, "osl": 500}
RESULT = {"completed": 20, "total_input_tokens": 40_000, "total_output_tokens": 10_000, "max_concurrency": 2}
RESULT |= {"median_ttft_ms": 80, "mean_tpot_ms": 8}

_SIMULATION_KEYS: dict[str, Any] = {
    field.name: (list[dict[str, Any]] | None if field.name in FRAMES else field.type, ...)
    for field in fields(Simulation)
}


def _body(model: type[Fields], example: dict[str, Any]) -> dict[str, Any]:
    schema = model.model_json_schema()
    schema["properties"]["model"]["anyOf"][0]["examples"] = list(BUILT_IN)
    return json_body(schema | {"examples": [example]})


@router.post("/estimate", openapi_extra=_body(EstimateFields, LENGTHS | {"batch_size": 16}))
@slow
def post_estimate(db: Db, query: JsonObject) -> Estimate:
    return db.capacity.estimate(query)


@router.post(
    "/simulate",
    openapi_extra=_body(SimulateFields, LENGTHS | {"requests_per_s": 4, "num_requests": 100}),
    response_model=create_model("Simulation", **_SIMULATION_KEYS),
)
@slow
def post_simulate(db: Db, query: JsonObject, progress: Report) -> Response:
    """A latency that a request does not have is null."""
    return Response(simulation_bytes(db.capacity.simulate(query, progress)), media_type="application/json")


@router.post(
    "/plan", openapi_extra=_body(PlanFields, LENGTHS | {"requests_per_s": 4, "max_ttft_p99_ms": 500})
)
@slow
def post_plan(db: Db, query: JsonObject, progress: Report) -> Plan:
    """A limit may name any percentile, as max_ttft_p99_ms and max_e2e_p99_9_ms do."""
    return db.capacity.plan(query, progress)


@router.post(
    "/calibrations",
    openapi_extra=_body(CalibrateFields, SERVER | {"name": "example", "results": [RESULT]}),
    dependencies=[Depends(require_token)],
)
@slow
def post_calibrations(db: Db, query: JsonObject, progress: Report) -> Calibration:
    return db.capacity.calibrate(query, progress)


@router.post(
    "/calibrations/check",
    openapi_extra=_body(LiveFields, SERVER | {"name": "example"}),
    dependencies=[Depends(require_token)],
)
@slow
def post_calibrations_check(db: Db, query: JsonObject) -> Description:
    """Gives the deployment that a calibration would be of, before it is measured. Nothing is stored."""
    return db.capacity.describe(query)


@router.get("/calibrations")
def get_calibrations(db: Db) -> dict[str, list[dict[str, Any]]]:
    return {"calibrations": db.capacity.calibrations()}
