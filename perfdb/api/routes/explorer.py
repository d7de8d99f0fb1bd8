"""The explorer's page, and what it loads. These routes serve that page alone, and are no part of the API."""

from importlib.resources import files
from pathlib import Path

import orjson
from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

from perfdb.api.explorer.answers import estimate_view, plan_view, simulation_view
from perfdb.api.explorer.capacity import (
    capacity_choices,
    run_json,
    trace_json,
    usual_spelling,
)
from perfdb.api.explorer.figures import example_shape, figure_of
from perfdb.api.explorer.menus import MenuQuery, Menus, menus_of
from perfdb.api.explorer.overview import overview
from perfdb.api.inputs import Body, Db, JsonObject, UrlFields
from perfdb.api.work.routing import Report, slow
from perfdb.core.errors import PerfDBError, shown
from perfdb.formats.load_files import read_results, read_trace
from perfdb.plot.caches import cache_figure

router = APIRouter(include_in_schema=False)

STATIC = Path(__file__).parents[1] / "static"
FILES = {path.relative_to(STATIC).as_posix(): path for path in sorted(STATIC.rglob("*.*"))}
FILES["plotly.js"] = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
# Nothing but this server's own files may run or load. Plotly sets styles, and saves images through blobs.
POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; base-uri 'none'"


def _json(content: object) -> Response:
    return Response(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")


@router.get("/")
def get_page() -> Response:
    return FileResponse(FILES["index.html"], headers={"Content-Security-Policy": POLICY})


@router.get("/explorer/panels")
def get_panels() -> list[str]:
    return [name for name in FILES if name.startswith("panels/")]


@router.get("/explorer/catalog")
def get_catalog(db: Db) -> Response:
    snapshot = db.catalog.now()
    return _json(overview(snapshot) | {"capacity": capacity_choices(snapshot, db.capacity.calibrations())})


@router.post("/explorer/menus")
def post_menus(db: Db, query: MenuQuery) -> Menus:
    return menus_of(db.catalog.now(), query)


@router.post("/explorer/spellings")
def post_spellings(given: dict[str, list[str]]) -> dict[str, list[str]]:
    return {field: [usual_spelling(field, value) for value in values] for field, values in given.items()}


@router.get("/explorer/figures/{kind}")
@slow
def get_figure(db: Db, kind: str, fields: UrlFields) -> Response:
    return _json(figure_of(db, kind, fields))


@router.get("/explorer/shape")
@slow
def get_shape(db: Db, fields: UrlFields) -> Response:
    return _json(example_shape(db, fields))


@router.post("/explorer/trace")
@slow
def post_trace(name: str, data: Body) -> Response:
    """Reads a file of requests for the page, and stores nothing."""
    return _json(trace_json(read_trace(data, name)))


@router.post("/explorer/results")
@slow
def post_results(name: str, data: Body) -> Response:
    """Reads a file of benchmark results for the page, and stores nothing. `name` is never opened."""
    return _json({"runs": list(map(run_json, read_results(data, name)))})


@router.post("/explorer/simulation")
@slow
def post_simulation(db: Db, query: JsonObject, progress: Report) -> Response:
    return _json(simulation_view(db.capacity.simulate(query, progress)))


@router.post("/explorer/cache")
@slow
def post_cache(db: Db, query: JsonObject, progress: Report) -> Response:
    return _json(cache_figure(lambda **fields: db.capacity.simulate(fields, progress), query))


@router.post("/explorer/plan")
@slow
def post_plan(db: Db, query: JsonObject, progress: Report) -> Response:
    return _json(plan_view(db.capacity.plan(query, progress)))


@router.post("/explorer/estimate")
@slow
def post_estimate(db: Db, query: JsonObject) -> Response:
    return _json(estimate_view(db.capacity.estimate(query)))


@router.get("/explorer/{name:path}")
def get_file(name: str) -> Response:
    if name not in FILES:
        raise PerfDBError(f"the explorer has no {shown(name)}", "not_found")
    keep_s = 3600 if name == "plotly.js" else 0
    return FileResponse(FILES[name], headers={"Cache-Control": f"max-age={keep_s}"})
