"""AIConfigurator's tree of tables, where a file's path says what it was measured on."""

import re
from pathlib import PurePath

import pandas as pd

from perfdb.core.devices import DEVICES, find_device
from perfdb.core.errors import listing

# SYSTEM/[FAMILY/]BACKEND/VERSION/KIND_perf.ending; older releases have no family.
_TABLE = re.compile(r"(?:^|/)([^/]+)/(?:[^/]+/)?([^/]+)/(\d[^/]*)/[^/]+_perf\.[^/]+$")
_DATA_FOLDER = re.compile(r"(?:^|/)systems/data/.*_perf\.[^/]+$")


def only_tables(names: list[str]) -> list[str]:
    """A package's other files, such as its models' configs, are not measurements."""
    return [name for name in names if _DATA_FOLDER.search(PurePath(name).as_posix())] or names


def fields_in_path(name: str) -> dict[str, str]:
    parts = PurePath(name).parts
    for depth in (4, 5):
        found = _TABLE.fullmatch("/".join(parts[-depth:]))
        if found and (device := find_device(found[1])) in DEVICES:
            return {"framework": found[2], "version": found[3], "device": device.name}
    return {}


def with_path_fields(frame: pd.DataFrame, name: str, warnings: list[str]) -> pd.DataFrame:
    """The path fills in what the columns lack. Where they disagree, the columns stand."""
    fields = fields_in_path(name)
    if fields and "device" in frame:
        named = {find_device(str(device)).name for device in frame["device"].unique()}
        if others := named - {fields["device"]}:
            warnings.append(
                f"{name}: filed under {fields['device']}, but its rows say {listing(sorted(others))}; "
                "stored as they say"
            )
    if missing := {field: value for field, value in fields.items() if field not in frame}:
        warnings.append(f"{name}: {listing(missing)} taken from the path: {listing(missing.values())}")
    return frame.assign(**missing)
