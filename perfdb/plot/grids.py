"""What `recommend` answers over a grid of two sizes."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from perfdb.core.errors import PerfDBError, listing
from perfdb.core.fields import Size
from perfdb.core.names import SERIES_FIELDS
from perfdb.core.op import Op
from perfdb.core.records import OK
from perfdb.core.results import Recommendation
from perfdb.plot import style
from perfdb.plot.heatmap import Cells, Grid, heatmap_figure
from perfdb.plot.rows import Rows, load_rows
from perfdb.plot.slices import where
from perfdb.plot.style import Json
from perfdb.service.connection import Connection
from perfdb.service.query.frames import stated

MAX_SIDE = 16
MAX_LAYER_SIDE = 24  # the engines tune a layer at 18 numbers of tokens


def configs_figure(db: Connection, query: Mapping[str, Any]) -> Json:
    query = stated(query)
    x, y, color = (query.pop(name, None) for name in ("x", "y", "color"))
    is_listed = any(isinstance(value, list | tuple | range) for value in query.values())
    if is_listed:
        grid = _listed_grid(query, x, y)
    else:
        rows = load_rows(db, query, trials=True)
        size = _lookup_size(rows.op)
        is_of_layer = size and y is None and x in (None, size)
        grid = _layer_grid(db, rows, size) if size and is_of_layer else _tuned_grid(rows, x, y)
    return heatmap_figure(grid, recommended(db, grid), color)


def _layer_grid(db: Connection, rows: Rows, x: str) -> Grid:
    """Trials speak only for their own layer, so a grid over a layer's sizes would be mostly defaults."""
    held = rows.held([x])
    near = where(rows.frame, held)
    tuned = (near if len(near) else rows.frame)[x].tolist()
    view = rows.view(held, x=x, layers=list(_tuned_layers(db, rows)))
    notes = [style.described(rows.key), rows.held_note(held)]
    values = {x: side_of(tuned, MAX_LAYER_SIDE)}
    return Grid(x, None, values, rows.filters | held, style.heading(rows.key), notes, view)


def _tuned_grid(rows: Rows, x_named: Any, y_named: Any) -> Grid:
    if len(rows.axes) < 2:
        raise PerfDBError(f"a heat map needs two sizes, and {rows.op.name} has fewer", "unsupported")
    x = rows.needed_axis("x", x_named, [y_named])
    y = rows.needed_axis("y", y_named, [x])
    # Cells lie at powers of two, so the other sizes are held where most of those were tuned.
    on_grid = rows.frame[(rows.frame[[x, y]] & (rows.frame[[x, y]] - 1) == 0).all(axis="columns")]
    held = rows.held([x, y], on_grid if len(where(on_grid, rows.fixed([x, y]))) else None)
    near = where(rows.frame, held)
    values = {name: side_of((near if len(near) else rows.frame)[name].tolist()) for name in (x, y)}
    notes = [style.described(rows.key), rows.held_note(held), rows.ragged_note("trials")]
    return Grid(x, y, values, rows.filters | held, style.heading(rows.key), notes, rows.view(held, x=x, y=y))


def side_of(tuned: list[int], most: int = MAX_SIDE) -> list[int]:
    """The sizes that were tuned; if they are too scattered for a grid, the powers of two among them."""
    if len(values := sorted(set(tuned))) <= most:
        return values
    zero = [0] * (values[0] == 0)
    powers = range(values[len(zero)].bit_length() - 1, values[-1].bit_length())
    stride = math.ceil(len(powers) / (most - len(zero)))
    return zero + sorted(2**power for power in powers[::-stride])


def _listed_grid(query: Mapping[str, Any], x: Any, y: Any) -> Grid:
    listed = {name: value for name, value in query.items() if isinstance(value, list | tuple | range)}
    if len(listed) != 2 or not all(0 < len(values) <= MAX_SIDE for values in listed.values()):
        raise PerfDBError(f"a grid needs two fields that each list 1 to {MAX_SIDE} values")
    if not {x, y} <= {None, *listed}:
        raise PerfDBError(f"x and y must be the fields that list values: {listing(listed)}")
    y, x = sorted(listed, key=lambda name: (name == x) - (name == y))
    values = {name: sorted(set(map(Size(name, minimum=0).parse, listed[name]))) for name in listed}
    fields = {name: value for name, value in query.items() if name not in listed}
    return Grid(x, y, values, fields, "", [style.settings(fields)], {})


def recommended(db: Connection, grid: Grid) -> Cells:
    """A shape that is refused leaves a gap, unless all are."""
    refusals = []

    def cell(sizes: Mapping[str, int]) -> Recommendation | None:
        try:
            return db.recommend(**grid.fields, **sizes)
        except PerfDBError as error:
            if error.code in ("unavailable", "internal"):
                raise
            refusals.append(error)
            return None

    lines = [{grid.y: y} for y in grid.values[grid.y]] if grid.y else [{}]
    cells = [[cell({grid.x: x} | line) for x in grid.values[grid.x]] for line in lines]
    if not any(map(any, cells)):
        raise refusals[0]
    return cells


def _lookup_size(op: Op) -> str | None:
    """The size that a layer's file is keyed by. All the op's other sizes name the layer."""
    files = op.rule and op.rule.table and op.rule.table.files
    return files.lookup_size if files else None


def _tuned_layers(db: Connection, rows: Rows) -> Iterator[Json]:
    """Each layer that this kernel was tuned for on this device, of any type, with its fields and in words."""
    stored = db.measurements(details=True, **{name: rows.key.fields[name] for name in SERIES_FIELDS})
    trials = stored[stored["is_trial"] & (stored["status"] == OK)]
    sizes = [size for size in rows.op.sizes if size.name != _lookup_size(rows.op)]
    labels = [name for name, _ in rows.key.labels]
    names = [*(size.name for size in sizes), *labels]
    for layer in trials[names].drop_duplicates().sort_values(names).to_dict("records"):
        stated = {size.name: layer[size.name] for size in sizes if layer[size.name] != size.default}
        words = style.label_words((name, layer[name]) for name in labels)
        yield {
            "fields": {name: str(value) for name, value in layer.items()},
            "text": ", ".join([style.settings(stated), *words]),
        }
