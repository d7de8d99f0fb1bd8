"""Writing rows to a file, a frame at a time."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from perfdb.core.errors import PerfDBError
from perfdb.core.sharing import PREFIX_LEN, UNSHARED
from perfdb.formats.delimited import to_csv
from perfdb.ops import declared_ops


def json_rows(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Plain values, with None for those that are missing or that JSON cannot hold."""
    names, cells = list(map(str, frame)), np.empty(frame.shape, object)
    for place, (_, column) in enumerate(frame.items()):
        cells[:, place] = column.to_numpy(object)
        cells[column.isna().to_numpy(), place] = None
        if column.dtype == object or column.dtype.kind == "f":
            cells[column.isin([math.inf, -math.inf]).to_numpy(), place] = None
    return [dict(zip(names, row, strict=True)) for row in cells.tolist()]


def flat(frame: pd.DataFrame) -> pd.DataFrame:
    """Mappings as JSON text, for the formats that hold one value a cell."""
    nested = [name for name in ("config", "details") if name in frame and "is_trial" in frame]
    return frame.assign(**{name: frame[name].map(json.dumps, na_action="ignore") for name in nested})


def is_aiconfigurator_table(path: Path) -> bool:
    """Tell whether AIConfigurator would find the file by its name, as the table of an op that can share."""
    op = declared_ops().get(path.stem.removesuffix("_perf")) if path.stem.endswith("_perf") else None
    return bool(op and op.sharing) and path.suffix in (".parquet", ".txt")


def without_shared_rows(
    frames: Iterable[pd.DataFrame], warn: Callable[[str], None]
) -> Iterator[pd.DataFrame]:
    """AIConfigurator ignores the columns that it does not know, so it would take such rows for plain ones."""
    left_out = 0
    for frame in frames:
        if PREFIX_LEN.name in frame:
            is_shared = pd.to_numeric(frame[PREFIX_LEN.name], errors="coerce").fillna(0) > 0
            left_out += int(is_shared.sum())
            yield frame[~is_shared].drop(columns=list(UNSHARED), errors="ignore")
        else:
            yield frame
    if left_out:
        warn(
            f"{left_out} rows with shared prefixes are left out, as AIConfigurator reads a file of this name "
            "and would take them for plain ones; a file of any other name holds them"
        )


def write_frames(frames: Iterable[pd.DataFrame], ending: str, output: BinaryIO) -> int:
    """Write at least one frame, all with the same columns. Returns the number of rows."""
    if ending in (".jsonl", ".gz", ".xlsx", ".tsv"):
        raise PerfDBError(f"rows cannot be exported as {ending}; use .csv, .parquet or .json", "unsupported")
    if ending in (".parquet", ".json"):
        whole = pd.concat(frames, ignore_index=True)
        if ending == ".json":
            output.write(json.dumps(json_rows(whole), indent=2).encode() + b"\n")
        else:
            mixed = [name for name in whole if whole[name].dtype == object]
            flat(whole).astype(dict.fromkeys(mixed, "string")).to_parquet(output, index=False)
        return len(whole)
    count = 0
    for place, frame in enumerate(frames):
        output.write(to_csv(flat(frame), header=not place).encode())
        count += len(frame)
    return count
