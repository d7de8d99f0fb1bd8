"""Series held against each other: two of them, all for one shape, and two versions of an engine."""

from typing import Annotated

from fastapi import APIRouter, Query

from perfdb.api.inputs import Db, UrlFilters
from perfdb.api.schemas import Table, example, filters_in_url, query_in_url
from perfdb.api.work.routing import Report, slow
from perfdb.service.quality.comparing import compare
from perfdb.service.quality.ranking import rank
from perfdb.service.quality.regressions import regressions

router = APIRouter(prefix="/v1", tags=["answers"])

SIDE = "The fields that set it apart, such as version=1.2,device=H100; or run=ID"
Threshold = Annotated[float | None, Query(description="The least change that counts; 0.03 by default")]


@router.get("/compare", openapi_extra=query_in_url(op_name="generation_mla", framework="perfdb", isl=8192))
@slow
def get_comparison(
    db: Db,
    query: UrlFilters,
    baseline: Annotated[str, Query(description=SIDE, openapi_examples=example("device=H100"))],
    candidate: Annotated[str, Query(description=SIDE, openapi_examples=example("device=H200"))],
    threshold: Threshold = None,
    gate: Annotated[bool, Query(description="Add the shapes that failed or are missing")] = False,
) -> Table:
    """Two series or two runs, shape by shape."""
    return Table.of(compare(db.store, db.catalog.now(), db.models, query))


@router.get("/rank", openapi_extra=query_in_url(op_name="context_mla", num_heads=16, batch_size=4, isl=3000))
@slow
def get_ranking(db: Db, query: UrlFilters, progress: Report) -> Table:
    """One shape on every device, engine and version, fastest first. Series fields take lists."""
    return Table.of(rank(db.catalog.now(), db.models, query, progress))


@router.get("/regressions", openapi_extra=filters_in_url(framework="vllm"))
@slow
def get_regressions(
    db: Db,
    query: UrlFilters,
    progress: Report,
    baseline: Annotated[str, Query(description="The older version", openapi_examples=example("0.12.0"))],
    candidate: Annotated[str, Query(description="The newer version", openapi_examples=example("0.35.0"))],
    threshold: Threshold = None,
) -> Table:
    """What became slower between two versions of an engine, over all ops and devices, worst first."""
    return Table.of(regressions(db.store, db.catalog.now(), db.models, query, progress))
