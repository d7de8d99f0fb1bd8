"""The fields of a plan that are given as lists, and the queries that their values make."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from perfdb.core.errors import PerfDBError, listing
from perfdb.core.limits import MAX_PLATFORMS
from perfdb.core.values import MAX_LISTED
from perfdb.service.capacity.fields import LISTABLE, PlanFields, Query
from perfdb.service.query.frames import stated

DRAFTS, ACCEPTANCE = "speculative_tokens", "acceptance_length"
# Such text is one number, whose field then refuses or reads its comma.
_THOUSANDS, _DECIMAL = re.compile(r"[1-9]\d?,\d{3}"), re.compile(r"\d,\d+")
_HAVE_THOUSANDS = ("max_num_batched_tokens", "max_graph_tokens", "max_model_len", "kv_cache_tokens")
_HAVE_DECIMALS = ("memory_fraction",)
_OFF_BY_DEFAULT = ("host_cache_gib", DRAFTS)


class Variant(NamedTuple):
    listed: dict[str, Any]  # its value of each field that has several
    fields: PlanFields


def variants_of(query: Query) -> list[Variant]:
    """Returns a query for each combination of listed values. The smallest host cache comes first."""
    given = stated(query)
    lists = {name: _values(name, given[name]) for name in LISTABLE if name in given}
    if (
        count := math.prod(len(values) for name, values in lists.items() if name != ACCEPTANCE)
    ) > MAX_PLATFORMS:
        raise PerfDBError(
            f"the lists of {listing(name for name in lists if len(lists[name]) > 1)} make {count:,} "
            f"combinations, and a plan searches at most {MAX_PLATFORMS}",
            "too_large",
        )
    several = [name for name, values in lists.items() if len(values) > 1 and name != ACCEPTANCE]
    variants: dict[str, Variant] = {}
    for values in _combinations(lists):
        fields = PlanFields.parse(given | values)
        listed = {name: "auto" if (value := getattr(fields, name)) is None else value for name in several}
        variants.setdefault(repr(listed), Variant(listed, fields))
    return sorted(variants.values(), key=lambda each: each.fields.host_cache_gib or 0)


def as_listed(variants: Sequence[Variant]) -> PlanFields:
    """Returns the fields with each list in place of one of its values, to be shown."""
    lists = {
        name: list({repr(each.listed[name]): each.listed[name] for each in variants}.values())
        for name in variants[0].listed
    }
    return variants[0].fields.model_copy(update=lists)


def _values(name: str, value: Any) -> list[Any]:
    values: list[Any]
    if isinstance(value, str):
        number = _THOUSANDS if name in _HAVE_THOUSANDS else _DECIMAL if name in _HAVE_DECIMALS else None
        values = [value] if number and number.fullmatch(value.strip()) else value.split(",")
    else:
        values = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    if not 0 < len(values) <= MAX_LISTED:
        raise PerfDBError(f"{name} lists {len(values)} values; it must have 1 to {MAX_LISTED}")
    if name in _OFF_BY_DEFAULT and len(values) > 1:
        return [0 if each is None else each for each in values]
    return values


def _combinations(lists: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """An acceptance_length is a fact about so many drafts, so a list of those goes with theirs in order."""
    drafts, lengths = lists.get(DRAFTS, [None]), lists.get(ACCEPTANCE, [None])
    if len(lengths) not in (1, len(drafts)):
        raise PerfDBError(f"{ACCEPTANCE} lists {len(lengths)} values; give one, or one for each of {DRAFTS}")
    if len(lengths) < len(drafts):
        lengths = [None if str(count).strip() == "0" else lengths[0] for count in drafts]
    others = {name: values for name, values in lists.items() if name not in (DRAFTS, ACCEPTANCE)}
    for (count, length), *values in product(zip(drafts, lengths, strict=True), *others.values()):
        yield {DRAFTS: count, ACCEPTANCE: length, **dict(zip(others, values, strict=True))}
