"""Recommendations for many shapes, as the tuned table that an engine reads."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from perfdb.core.bench import Point, no_config
from perfdb.core.devices import find_device
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import parse_text
from perfdb.core.names import match_key, standard
from perfdb.core.op import Op
from perfdb.core.records import to_json
from perfdb.core.results import ConfigTable
from perfdb.core.rules import TableFiles
from perfdb.ops import implementations
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.frames import stated
from perfdb.service.query.resolve import matching, series_of_op
from perfdb.service.tuning.recommend import Recommender, asked_op, own_code_warnings
from perfdb.service.tuning.tuned import TunedSeries

REACH = 2  # a tuned entry stands for sizes within this factor of its own

Table = dict[int, dict[str, Any]]  # entries, by the size that an engine looks up


def config_table(recommender: Recommender, snapshot: Snapshot, fields: Mapping[str, Any]) -> ConfigTable:
    """An entry for each key that trials speak for, over those of the device's stored table, if it has one."""
    query = stated(fields)
    op = asked_op(snapshot, query)
    op.refuse_unknown(query)
    if own := recommender.own_series(snapshot, query):
        return _table_of_shapes(own, op.without_lists(query), own_code_warnings(snapshot, query, own))
    if not (op.rule and (table_format := op.rule.table) and (table_format.shapes or table_format.files)):
        raise PerfDBError(f"no engine reads a tuned table of {op.name}", "unsupported")
    if "device" not in query:
        raise PerfDBError("a tuned table needs a device")
    device = standard("device", parse_text("device", query["device"]))
    if table_format.files:
        return _table_of_files(recommender, snapshot, op, table_format.files, query | {"device": device})
    assert table_format.shapes
    tuned, stored = recommender.tuned_series(snapshot, query)[:1], snapshot.tuned_entries(op.name, device)
    entries: dict[tuple[Any, ...], dict[str, Any]] = {}
    for series in tuned:
        for key, shape in table_format.shapes(series.points):
            if found := series.recommend(op.parse_shape(shape | query)):
                config = dict(table_format.fixed) | found.config
                if missing := [name for name in table_format.config_columns if config.get(name) is None]:
                    raise PerfDBError(
                        f"{series.series.key.framework}'s config has no {listing(missing)}", "unsupported"
                    )
                entries[tuple(key[name] for name in table_format.key_columns)] = key | config

    def key_of(entry: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(entry[name] for name in table_format.key_columns)

    kept = [dict(entry) for entry in stored if key_of(entry) not in entries]
    if not (entries or kept):
        raise PerfDBError(
            f"{shown(device)} has no tuned table of {op.name}, nor trials near this shape", "not_found"
        )
    warnings = [warning for series in tuned for warning in series.warnings]
    return ConfigTable(op.name, device, sorted([*entries.values(), *kept], key=key_of), warnings)


def _table_of_shapes(tuned: TunedSeries, query: Mapping[str, Any], warnings: list[str]) -> ConfigTable:
    """For a user's own code, which no engine has a format for: the winner at each tuned shape."""
    key, op = tuned.series.key, tuned.op
    wanted = {size.name: size.parse(query[size.name]) for size in op.sizes if size.name in query}
    names = [s.name for s in op.sizes if s.in_source or any(p[s.name] != s.default for p in tuned.points)]
    entries = []
    for point in sorted(tuned.points, key=lambda point: [point[name] for name in names]):
        if wanted.items() <= point.items() and (found := tuned.winner(point)):
            entries.append({name: point[name] for name in names} | found.config)
    if not entries:
        raise PerfDBError(
            f"no such shape of {key.kernel_source} was tuned on {key.device}; `perfdb tune` does that",
            "not_found",
        )
    return ConfigTable(op.name, key.device, entries, warnings)


def _table_of_files(
    recommender: Recommender, snapshot: Snapshot, op: Op, files: TableFiles, query: Mapping[str, Any]
) -> ConfigTable:
    """Each entry holds its file's key. A name has each engine's table, or only that of the one asked for."""
    device, warnings = query["device"], []
    tables: dict[str, dict[str, Table]] = defaultdict(lambda: defaultdict(dict))  # by name, and by engine
    for entry in snapshot.tuned_entries(op.name, device):
        if files.fits(entry, query):
            tables[files.name_of(entry)][entry["framework"]].setdefault(entry[files.lookup_size], dict(entry))
    by_name: dict[str, dict[str, list[tuple[TunedSeries, Point]]]] = defaultdict(lambda: defaultdict(list))
    for series, point in _tuned_points(recommender, snapshot, op, query):
        rest = to_json({name: value for name, value in point.items() if name != files.lookup_size})
        by_name[files.name_of(files.key_of(point, series.series.key.device))][rest].append((series, point))
    for name, layers in by_name.items():
        *others, (taken, points) = layers.items()
        if others:
            warnings.append(f"several tuned shapes share {name}; it holds {taken}, unless you name another")
        own_engine = files.key_of(points[0][1], device)["framework"]
        for engine in list(tables[name]) or [own_engine]:
            warnings += _add_winners(tables[name][engine], engine, op, files, points)
            tables[name][engine] = dict(sorted(tables[name][engine].items()))
    asked = match_key("framework", str(query.get("framework", "")))
    kept = [[each[asked]] if asked in each else each.values() for _, each in sorted(tables.items())]
    entries = [entry for namesakes in kept for table in namesakes for entry in table.values()]
    if not entries:
        raise PerfDBError(f"{shown(device)} has no such tuned table of {op.name}, nor trials", "not_found")
    return ConfigTable(op.name, device, entries, list(dict.fromkeys(warnings)))


def _tuned_points(
    recommender: Recommender, snapshot: Snapshot, op: Op, query: Mapping[str, Any]
) -> Iterator[tuple[TunedSeries, Point]]:
    """Of the engine's kernel, under every set of labels. Of a shape tuned in several versions, the newest."""
    held = [series for series in series_of_op(snapshot.series, op.name) if series.trials]
    kernel = next(impl for impl in implementations(op, {}) if impl.default_config is not no_config)
    fields = {"framework": kernel.framework, "kernel_source": kernel.kernel_source, **query}
    sizes = {size.name: size.parse(fields.pop(size.name)) for size in op.sizes if size.name in fields}
    for name in fields.keys() - {"op_name"}:
        held = matching(held, name, fields[name])
    seen = set()
    for labels in dict.fromkeys(series.key.labels for series in held):
        for series in recommender.tuned_series(snapshot, fields | dict(labels)):
            for point in series.points:
                if sizes.items() <= point.items() and to_json(point) not in seen and series.winner(point):
                    seen.add(to_json(point))
                    yield series, point


def _add_winners(
    table: Table, engine: str, op: Op, files: TableFiles, points: Sequence[tuple[TunedSeries, Point]]
) -> list[str]:
    """An engine takes the nearest entry however far it is, so sizes that none is near get its default."""
    size, (first, layer), warnings = files.lookup_size, points[0], []
    device = first.series.key.device
    key = files.key_of(layer, device) | {"framework": engine}
    for series, point in points:
        if found := series.winner(point):
            table[point[size]] = key | {size: point[size]} | found.config
            warnings += series.warnings
    usual = (point[size] for point in op.sweeps["default"]())
    far = [
        count for count in usual if table and not any(1 / REACH <= count / held <= REACH for held in table)
    ]
    kernel = implementations(op, first.series.key.fields)[0]
    for count in far:
        table[count] = key | {size: count} | kernel.default_config(layer | {size: count}, find_device(device))
    if far:
        warnings.append(
            f"{files.name_of(key)} has the default config at {size} {listing(far, 20)}: not tuned"
        )
    return warnings
