"""Listing and correcting runs. All of it needs the token."""

from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, Path, Query, Request

from perfdb.api.inputs import Db, require_token
from perfdb.api.routes.rows import REFIT_WAIT_S
from perfdb.api.schemas import example
from perfdb.api.work.fitting import catch_up
from perfdb.connections.local import Database
from perfdb.core.results import RunReport
from perfdb.service.data import correcting

router = APIRouter(prefix="/v1/runs", tags=["runs"], dependencies=[Depends(require_token)])

SMALL_BUNDLED_RUN = "7ef705b907264cf6b2dadb532ea3b418"
RunId = Annotated[str, Path(description="From `GET /v1/runs`", openapi_examples=example(SMALL_BUNDLED_RUN))]
Undo = Annotated[bool, Query(description="Take it back")]


@router.get("")
def get_runs(db: Db) -> dict[str, list[dict[str, Any]]]:
    """Every import and collection, in the order of storing."""
    return {"runs": correcting.list_runs(db.store)}


@router.post("/{run:path}/confirm")
async def post_confirm(request: Request, db: Db, run: RunId, undo: Undo = False) -> RunReport:
    """Let a run's rows into models, though they contradict earlier ones by a unit-like factor."""
    return await _correct(request, db, run, "confirm", undo)


@router.post("/{run:path}/supersede")
async def post_supersede(request: Request, db: Db, run: RunId, undo: Undo = False) -> RunReport:
    """Let a run replace the earlier rows at the shapes that it measured."""
    return await _correct(request, db, run, "supersede", undo)


@router.post("/{run:path}/retract")
async def post_retract(request: Request, db: Db, run: RunId, undo: Undo = False) -> RunReport:
    """Leave a run out of all answers and exports. Rows that another run holds stay."""
    return await _correct(request, db, run, "retract", undo)


@router.post("/{run:path}/restore")
async def post_restore(request: Request, db: Db, run: RunId) -> RunReport:
    """Bring a retracted run back."""
    return await _correct(request, db, run, "retract", undo=True)


async def _correct(request: Request, db: Database, run: str, action: str, undo: bool) -> RunReport:
    def store() -> RunReport:
        report = correcting.correct(db.store, run, action, undo)
        if report.activated or report.deactivated:
            catch_up(db, REFIT_WAIT_S)
        return report

    return await anyio.to_thread.run_sync(store, limiter=request.app.state.uploads)
