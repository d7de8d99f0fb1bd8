"""The turns of sessions in a log: under perfdb's names, in AIPerf's files and in Qwen-Bailian's."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfdb.core.errors import PerfDBError
from perfdb.core.fields import MAX_SIZE
from perfdb.formats.arrivals import read_durations
from perfdb.formats.cells import Source, is_filled, map_cells, refuse_first, texts
from perfdb.formats.dialects import BAILIAN, MOONCAKE, Dialect

Ints = NDArray[np.int64]


def read_session_ids(frame: pd.DataFrame, dialect: Dialect, source: Source) -> NDArray[np.object_] | None:
    if "session_id" in frame:
        ids = _labels(frame["session_id"], source)
        return ids if pd.notna(ids).any() else None
    if dialect == BAILIAN and "parent_chat_id" in frame:
        return _sessions_of_chats(frame, source)
    if "delay_s" in frame and is_filled(frame["delay_s"]).any():
        raise PerfDBError(f"{source.name} has delay_s but no session_id, to tell whose answer a turn follows")
    return None


def read_delays(
    frame: pd.DataFrame,
    dialect: Dialect,
    is_later: NDArray[np.bool_],
    has_time: NDArray[np.bool_],
    source: Source,
) -> NDArray[np.float64]:
    """AIPerf sends a turn at its time if it has one, and at once if it has no delay either.

    Any other log that has times must give each turn a time or a delay.
    """
    units_s = {"delay_s": 1, "delay_ms": 0.001} | ({"delay": 0.001} if dialect == MOONCAKE else {})
    name = next((name for name in units_s if name in frame), None)
    if not name and "delay" in frame and (is_later & ~has_time).any():
        raise PerfDBError(
            f"{source.name}: neither the name of delay nor the log's format tells its unit; name the column "
            "delay_s if it is in seconds, or delay_ms if it is in milliseconds"
        )
    is_at_once = is_later & ~has_time & (dialect == MOONCAKE or not has_time.any())
    delay_s = np.where(is_at_once, 0, np.nan)
    if name:
        is_delayed = is_later & is_filled(frame[name]) & ~(has_time & (name == "delay"))
        delay_s[is_delayed] = read_durations(frame[name][is_delayed], units_s[name], source)
    return delay_s


def _labels(column: pd.Series, source: Source) -> NDArray[np.object_]:
    """Returns ids that are all whole numbers or all texts, and None for a blank."""
    labels = map_cells(column, _label, source, object)
    labels[~is_filled(column)] = None
    if pd.api.types.infer_dtype(labels) == "mixed-integer":
        return np.array([None if label is None else str(label) for label in labels], object)
    return labels


def _label(cell: Any) -> int | str | None:
    is_number = isinstance(cell, int | float | np.number)
    if is_number and abs(cell) < 2**63 and cell % 1 == 0:  # pandas makes floats of a column with blanks
        return int(cell)
    return None if cell is None else str(cell).strip()


def previous_turns(session_ids: NDArray[np.object_]) -> Ints:
    """Returns the row of the turn before each request, or -1 if there is none."""
    codes = pd.factorize(session_ids)[0]
    order = np.argsort(codes, kind="stable")
    follows = (np.diff(codes[order]) == 0) & (codes[order[1:]] >= 0)
    previous = np.full(len(codes), -1)
    previous[order[1:][follows]] = order[:-1][follows]
    return previous


def _sessions_of_chats(frame: pd.DataFrame, source: Source) -> NDArray[np.object_]:
    """In Bailian's logs, each request has a `chat_id`, and a later turn names the one before as its parent.

    A session takes the id of its first turn. A parent's second child branches off as a session of its own.
    """
    both = _labels(
        pd.concat(frame[name].astype(object) for name in ("chat_id", "parent_chat_id")).rename("chat_id"),
        source,
    )
    ids, parent_ids, rows = both[: len(frame)], both[len(frame) :], np.arange(len(frame))
    row_of_id = pd.Series(rows, ids)[lambda found: ~found.index.duplicated() & found.index.notna()]
    parents = row_of_id.reindex(parent_ids)
    starts = np.where(parents.isna() | parents.duplicated(), rows, parents).astype(np.int64)
    for _ in range(len(rows).bit_length()):  # each pass doubles how far back a turn points
        starts = starts[starts]
    return ids[starts]


def with_whole_prompts(
    table: pd.DataFrame, frame: pd.DataFrame, source: Source, warnings: list[str]
) -> pd.DataFrame:
    """In AIPerf's files, a turn's `input_length` and `hash_ids` are only what it adds to the conversation.

    `table` has the checked columns of `frame`. Its later turns lose their hashes, and so continue the turn
    before. A `context_mode` may say that rows are whole prompts, or that they include the last answer.
    """
    previous = previous_turns(table["session_id"].to_numpy())
    modes = texts(frame["context_mode"], source, required=False) if "context_mode" in frame else ""
    mode = pd.Series(modes, table.index, dtype=str)
    adds = (previous >= 0) & ~mode.str.startswith("message_array").to_numpy()
    if not adds.any():
        return table
    if "hash_ids" in table and _restate_prompts(table["hash_ids"].to_numpy(), previous, adds):
        warnings.append(
            "input_length is read as a turn's whole prompt, since its hash_ids start as the last did"
        )
        return table
    if "delay" not in frame:
        warnings.append(
            "input_length is read as what a turn adds to its session, as AIPerf does; "
            "if it is the whole prompt, name the lengths isl and osl"
        )
    answers = table["osl"].where(mode != "deltas_with_responses", 0)
    totals = (table["isl"] + answers).groupby(table["session_id"], sort=False).cumsum()
    isl = np.where(adds, totals - answers, table["isl"]).astype(np.int64)
    refuse_first(frame["input_length"], isl > MAX_SIZE, f"part of a prompt of at most {MAX_SIZE:,}", source)
    if "hash_ids" in table:
        kept = [
            () if is_added else ids for ids, is_added in zip(table["hash_ids"], adds.tolist(), strict=True)
        ]
        table = table.assign(hash_ids=pd.Series(kept, dtype=object))
    return table.assign(isl=isl)


def _restate_prompts(hash_ids: NDArray[np.object_], previous: Ints, is_later: NDArray[np.bool_]) -> bool:
    pairs = zip(hash_ids[is_later], hash_ids[previous[is_later]], strict=True)
    start_alike = [ids[0] == before[0] for ids, before in pairs if ids and before]
    return sum(start_alike) > len(start_alike) / 2


def in_order_of_turns(table: pd.DataFrame, warnings: list[str]) -> pd.DataFrame:
    """A log that times every request may list them in any order, such as the newest first."""
    if "arrival_s" not in table or "delay_s" in table:
        return table
    previous, arrival_s = previous_turns(table["session_id"].to_numpy()), table["arrival_s"].to_numpy()
    if not ((previous >= 0) & (arrival_s < arrival_s[previous])).any():
        return table
    warnings.append("some turns are listed before earlier ones of their session, so the requests are sorted")
    return table.sort_values("arrival_s", kind="stable", ignore_index=True)


def without_turns(table: pd.DataFrame, is_left_out: pd.Series) -> pd.DataFrame:
    """Where a session's first turn is left out, the next takes its time."""
    kept = table[~is_left_out]
    if "delay_s" not in table:
        return kept
    is_first = previous_turns(kept["session_id"].to_numpy()) < 0
    if "arrival_s" in table:
        last_time_s = table["arrival_s"].groupby(table["session_id"], sort=False).ffill()
        kept = kept.assign(arrival_s=kept["arrival_s"].fillna(last_time_s[~is_left_out].where(is_first)))
    return kept.assign(delay_s=kept["delay_s"].mask(is_first))
