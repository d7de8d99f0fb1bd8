"""How good the models are, and which rows look wrong."""

from typing import Annotated

from fastapi import APIRouter, Query

from perfdb.api.inputs import Db, UrlFilters
from perfdb.api.schemas import Table, filters_in_url
from perfdb.api.work.routing import Report, slow
from perfdb.service.quality.auditing import audit
from perfdb.service.quality.evaluating import evaluate

router = APIRouter(prefix="/v1", tags=["quality"])

MOST_FINDINGS = 100_000  # in one response


@router.get("/evaluate", openapi_extra=filters_in_url(op_name="context_mla", device="L40S"))
@slow
def get_evaluation(db: Db, filters: UrlFilters, progress: Report) -> Table:
    """Held-out error and interval coverage of the series that the fields pick."""
    return Table.of(evaluate(db.store, db.catalog.now(), filters, progress))


@router.get("/audit", openapi_extra=filters_in_url(op_name="context_mla", device="L40S"))
@slow
def get_audit(
    db: Db,
    filters: UrlFilters,
    progress: Report,
    reason: Annotated[
        str | None, Query(description="Only these checks: spike, repeats, faster or contradicted")
    ] = None,
    summary: Annotated[bool, Query(description="A row for each series and reason")] = False,
) -> Table:
    """Spikes, repeats that disagree, and rows that the roofline or sibling series contradict."""
    return Table.of(audit(db.store, db.catalog.now(), db.models, filters, progress, MOST_FINDINGS))
