"""Choosing the points that a run measures."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from perfdb.collect.collector import bench_of
from perfdb.core.bench import CASE, Point
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.lengths import LISTS, PREFIX_LENS, SEQ_LENS
from perfdb.core.names import SERIES_FIELDS
from perfdb.core.op import Op
from perfdb.core.ragged import SPREAD_NAMES
from perfdb.core.records import to_json
from perfdb.formats.queries import read_sweep
from perfdb.ops.shared.fields import grid

Sweep = str | list[Point] | None  # a name, a file, or the shapes themselves


def choose_points(
    op: Op, sweep: Sweep, fields: Mapping[str, Sequence[Any]], preset: str | None, shard: str | None
) -> list[Point]:
    bench_of(op)  # an op that cannot be measured is refused as such, and not for its lack of sweeps
    if "model" in fields and "model" not in op.field_names:
        from perfdb.service.measuring.model_shapes import model_fields  # loads every model family

        every = (point for layer in model_fields(op, fields) for point in sweep_points(op, sweep, layer))
        points = list({to_json(point): point for point in every}.values())
    elif "tp_size" in fields and "moe_tp_size" in op.field_names:
        raise PerfDBError(f"tp_size goes with model; without one, {op.name} takes moe_tp_size")
    else:
        points = sweep_points(op, sweep, fields)
    if preset is not None:
        points = of_preset(points, preset)
    return points if shard is None else take_shard(points, shard)


def sweep_points(op: Op, sweep: Sweep, fields: Mapping[str, Sequence[Any]]) -> list[Point]:
    """The points of a named sweep or a file, with `fields` set to each of the values given.

    With no sweep named, fields that make whole shapes are the sweep.
    """
    op.refuse_unknown(fields)
    if fixed := [name for name in fields if name in SERIES_FIELDS]:
        raise PerfDBError(f"{listing(fixed)} cannot be set: it comes from the host and from --impl")
    if spread := [name for name in fields if name in SPREAD_NAMES]:
        raise PerfDBError(f"{listing(spread)} cannot be set: it follows from seq_lens")
    given = {replaced for name in fields for replaced in (name, *op.stand_ins.get(name, ()))}
    base: Iterable[Point]
    if isinstance(sweep, list):
        if not (base := sweep):
            raise PerfDBError("the sweep has no shapes")
    elif sweep is None and all(size.name in given for size in op.sizes if size.default is None):
        base = [{}]
    elif (sweep or "default") in op.sweeps:
        base = op.sweeps[sweep or "default"]()
    elif sweep and Path(sweep).is_file():
        base = read_sweep(Path(sweep), op)
    else:
        raise PerfDBError(f"{shown(sweep)} is neither a file nor a sweep of {op.name} ({listing(op.sweeps)})")
    if SEQ_LENS.name in given:
        given |= {PREFIX_LENS.name, *SPREAD_NAMES}  # a sweep's own are those of other sequences
    elif any(
        given.intersection(op.stand_ins[each.name]) for each in op.lists
    ):  # a listed batch has no one size to replace
        base = (point for point in base if not point.keys() & LISTS.keys())
    kept = ({name: value for name, value in point.items() if name not in given} for point in base)
    points = (op.parse_point(point | chosen) for point in kept for chosen in grid(**fields))
    if distinct := {to_json(point): point for point in points}:
        return list(distinct.values())
    raise PerfDBError(f"every shape of {shown(sweep)} lists its own lengths, which flags cannot change")


def of_preset(points: Sequence[Point], preset: str) -> list[Point]:
    if chosen := [point for point in points if CASE in point and point[CASE].preset == preset]:
        return chosen
    presets = listing(point[CASE].preset for point in points if CASE in point)
    if not presets:
        raise PerfDBError("--preset needs --sweep to name a file of cases")
    raise PerfDBError(f"--preset is {shown(preset)}; the sweep has {presets}")


def take_shard(points: Sequence[Point], shard: str) -> list[Point]:
    """Every nth point, so that shards get equal shares of the large ones. Shard n is shard 0."""
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", shard, re.ASCII)
    index, count = map(int, found.groups()) if found else (0, 0)
    if not count or index > count:
        raise PerfDBError(f"--shard is {shown(shard)}; it must be i/n, such as 0/4, with i from 0 to n")
    return list(points[index % count :: count])
