"""Two series compared."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from perfdb.api.inputs import Db, UrlFields, fields_in_url
from perfdb.formats.writing import json_rows

router = APIRouter(prefix="/v1", tags=["answers"])

Side = Annotated[str, Query(description="The fields that set it apart", examples=["version=1.2,device=H100"])]


@router.get("/compare", openapi_extra=fields_in_url())
def get_comparison(
    db: Db,
    query: UrlFields,
    baseline: Side,
    candidate: Side,
    threshold: Annotated[
        float | None, Query(description="The least change that counts; 0.03 by default")
    ] = None,
) -> dict[str, Any]:
    shapes = db.compare(**query)
    return {"columns": list(shapes), "rows": json_rows(shapes)}
