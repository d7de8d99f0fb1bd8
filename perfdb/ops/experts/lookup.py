"""Configs from the engines' files: the entry that they would take, and others worth trying."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from perfdb.core.bench import Config, Point
from perfdb.core.devices import Device, bare_name
from perfdb.core.errors import PerfDBError, shown
from perfdb.core.fields import Size, parse_text
from perfdb.core.names import DEFAULT_DTYPE, match_key, standard
from perfdb.core.results import Recommendation
from perfdb.core.rules import Entry, Rule, TableFormat
from perfdb.kernels.moe.config import SETTINGS, fits, layer_of
from perfdb.ops.experts.engine_files import (
    FILES,
    TOKENS,
    as_launched,
    config_of,
    file_name,
    key_of,
    tables_for,
)
from perfdb.ops.shared.fields import gpu_of

SEEDS = 6  # of a point; each that the usual configs lack costs a compilation
LOOKUP_SIZES = (
    Size(TOKENS),
    Size("num_experts"),
    Size("inter_size"),
    Size("moe_tp_size", default=1),
    Size("moe_ep_size", default=1),
)


def nearest_entry(query: Mapping[str, Any], entries: Sequence[Entry]) -> Recommendation | None:
    """The engines' lookup: the file of this very shape and type, and in it the nearest count of tokens."""
    if not entries:
        return None
    point = _point_of(query)
    key = key_of(point, standard("device", parse_text("device", query["device"])))
    if "block_shape" in query:
        key["block_shape"] = _block_shape(query["block_shape"])
    if "framework" in query:
        key["framework"] = match_key("framework", parse_text("framework", query["framework"]))
    tables = {name: t for name, t in _tables_like(key, entries).items() if _sizes(t[0]) == _sizes(key)}
    if not tables:
        return None
    wanted = file_name(key)
    name = wanted if wanted in tables else next(iter(tables))
    entry = _nearest(tables[name], point[TOKENS])
    warnings = []
    if entry[TOKENS] != point[TOKENS]:
        warnings.append(f"the table's nearest entry is for {entry[TOKENS]} tokens")
    if bare_name(entry["device_name"]) != bare_name(key["device_name"]):
        warnings.append(f"the table is filed as {name}, and an engine may look for {wanted}")
    if "framework" in query and entry["framework"] != key["framework"]:
        warnings.append(f"{key['framework']} has no table of this name, so {entry['framework']}'s answers")
    return Recommendation(config_of(entry), "table", warnings, details={"entry": dict(entry), "file": name})


def seeds(point: Point, device: Device, entries: Sequence[Entry]) -> Iterator[Config]:
    """From the tables of the nearest shapes, each at the load that gives its experts as many tokens."""
    key, found = key_of(point, device.name), []
    experts, width = _sizes(key)

    def octaves_away(table: Sequence[Entry]) -> float:
        its_experts, its_width = _sizes(table[0])
        return abs(math.log2(its_experts / experts)) + abs(math.log2(its_width / width))

    for table in sorted(_tables_like(key, entries).values(), key=octaves_away):
        launched = as_launched(_nearest(table, point[TOKENS] * _sizes(table[0])[0] / experts))
        config = {name: launched[name] for name in SETTINGS if name in launched}
        if (
            len(config) == len(SETTINGS)
            and config not in found
            and fits(config, layer_of(point), gpu_of(device))
        ):
            found.append(config)
            yield config
        if len(found) == SEEDS:
            return


def _point_of(query: Mapping[str, Any]) -> Point:
    if missing := [size.name for size in LOOKUP_SIZES if size.default is None and size.name not in query]:
        raise PerfDBError(f"moe needs {', '.join(missing)}")
    sizes = {size.name: size.parse(query.get(size.name, size.default)) for size in LOOKUP_SIZES}
    return {"moe_dtype": query.get("moe_dtype", DEFAULT_DTYPE), **sizes}


def _block_shape(given: object) -> str:
    if len(sides := re.findall(r"\d+", str(given))) != 2:
        raise PerfDBError(f"block_shape is {shown(given)}; it must be two sizes, such as 128,128")
    return ",".join(sides)


def _tables_like(key: Entry, entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Those of the same types that serve the key's engine, by name."""
    types = ("dtype", "block_shape", "variant")
    return tables_for(key["framework"], (e for e in entries if all(e.get(n) == key.get(n) for n in types)))


def _sizes(key: Entry) -> tuple[int, int]:
    return int(key["E"]), int(key["N"])


def _nearest(table: Sequence[Entry], tokens: float) -> Entry:
    return min(table, key=lambda entry: abs(entry[TOKENS] - tokens))


COLUMN_DOCS = (("N", "Inner width of an expert on this device"), ("E", "Experts on this device"))
TABLE = TableFormat((TOKENS, "N", "E"), SETTINGS, files=FILES, column_docs=COLUMN_DOCS)
RULE = Rule(nearest_entry, TABLE, fields=("block_shape",))
