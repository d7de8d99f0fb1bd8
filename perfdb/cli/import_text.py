"""The summary of an import of many files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from perfdb.core.errors import listing
from perfdb.core.names import DENSE_OPS

if TYPE_CHECKING:
    import pandas as pd

MAX_MESSAGES_IN_FULL = 3  # of one kind
_PLACES = re.compile(r", (?:rows?|lines?|entry|entries) \d.*")
_NUMBER = re.compile(r"\b\d+(?:\.\d+)?\b")


def grouped(messages: Sequence[str]) -> Iterator[str]:
    """Yields one line for many messages that differ only in their file and their numbers.

    A message that names a run to confirm or retract is like no other, and so is always shown.
    """
    by_kind: defaultdict[str, list[str]] = defaultdict(list)
    for message in messages:
        by_kind[_NUMBER.sub("", message.partition(": ")[2]) or message].append(message)
    for alike in by_kind.values():
        if len(alike) <= MAX_MESSAGES_IN_FULL:
            yield from alike
        else:
            source, _, text = alike[0].partition(": ")
            yield f"{len(alike)} files, such as {_PLACES.sub('', source)}: {text}"


def plannable(series: "pd.DataFrame") -> list[dict[str, str]]:
    """Lists each device with the releases of engines that have the tables of a dense model on it."""
    dense = series[series["op_name"].isin(DENSE_OPS) & (series["rows"] > 0)]
    releases = dense["framework"].str.casefold() + " " + dense["version"]
    is_whole = dense["op_name"].groupby([dense["device"], releases]).transform("nunique") == len(DENSE_OPS)
    return [
        {"device": str(device), "framework and version": listing(sorted(each))}
        for device, each in releases[is_whole].groupby(dense["device"])
    ]
