"""The hashes of a prompt's blocks, and how many tokens each stands for."""

from collections.abc import Sized
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute
from numpy.typing import NDArray
from pydantic import TypeAdapter

from perfdb.core import limits
from perfdb.core.errors import PerfDBError, shown
from perfdb.core.fields import Size
from perfdb.formats.cells import Source, is_blank, sizes
from perfdb.formats.dialects import BAILIAN, Dialect

MOONCAKE_BLOCK_TOKENS = 512
BAILIAN_BLOCK_TOKENS = 16
FITTING_SHARE = 0.9  # of the prompts, whose counts of hashes must agree with a block size
IDS_A_BATCH = 2**21
SEPARATORS = ",;[]()"  # besides spaces, in the text of a list
ID_LISTS = pyarrow.large_list(pyarrow.int64())

_SPACES = str.maketrans(dict.fromkeys(SEPARATORS, " "))
_IDS = TypeAdapter(list[int])

Ints = NDArray[np.int64]


def read_hashes(
    frame: pd.DataFrame,
    isl: Ints,
    dialect: Dialect,
    scopes: Ints | None,
    source: Source,
) -> dict[str, Any]:
    """Returns the column hash_ids, with hash_block_size if the log or its format tells it."""
    hash_ids = _id_tuples(frame["hash_ids"], source, scopes)
    counts = hash_ids.map(len).to_numpy(np.int64)
    if not counts.any():
        return {}
    if stated := next((name for name in ("hash_block_size", "block_size") if name in frame), None):
        return {
            "hash_ids": hash_ids,
            "hash_block_size": sizes(frame[stated], Size(stated, default=0, minimum=0), source),
        }
    if dialect == BAILIAN and _fits(BAILIAN_BLOCK_TOKENS, counts[counts > 0], isl[counts > 0]):
        return {"hash_ids": hash_ids, "hash_block_size": BAILIAN_BLOCK_TOKENS}
    return {"hash_ids": hash_ids}


def _id_tuples(column: pd.Series, source: Source, scopes: Ints | None) -> pd.Series:
    """Returns a tuple for each request. Equal ids of a batch are one object, for a fifth of the memory.

    Requests of different `scopes` count their ids apart, and so share none.
    """
    lists = _id_lists(column, source)
    counts = pyarrow.compute.list_value_length(lists).fill_null(0).to_numpy()
    check_hash_ids(int(counts.sum()), source.name, limits.MAX_TRACE_HASH_IDS)
    place = f"{source.name}, {source.unit} {column.index[int(counts.argmax())]}"
    check_hash_ids(int(counts.max()), place, limits.MAX_PROMPT_HASH_IDS)
    tuples: list[tuple[int, ...]] = []
    starts = np.unique(np.cumsum(counts) // IDS_A_BATCH, return_index=True)[1].tolist()
    for start, end in pairwise([*starts, len(counts)]):
        codes, ids = pd.factorize(pyarrow.compute.list_flatten(lists[start:end]).to_numpy())
        if scopes is not None and np.ptp(scopes):
            codes, pairs = pd.factorize(codes + len(ids) * np.repeat(scopes[start:end], counts[start:end]))
            ids = ids[pairs % len(ids)] * (scopes.max() + 1) + pairs // len(ids)
        objects = ids.astype(object)
        bounds = pairwise([0, *np.cumsum(counts[start:end]).tolist()])
        tuples += [tuple(objects[codes[first:last]].tolist()) for first, last in bounds]
    return pd.Series(tuples, dtype=object)


def check_hash_ids(count: int, name: str, limit: int) -> None:
    if count > limit:
        raise PerfDBError(f"{name} has over {limit:,} hash_ids, which is too many; give fewer", "too_large")


def _id_lists(column: pd.Series, source: Source) -> pyarrow.ChunkedArray:
    """Arrow reads a column of lists, or of their texts as a CSV holds them. Any other is read by the cell."""
    with suppress(pyarrow.ArrowException, OverflowError):
        cells = pyarrow.chunked_array(pyarrow.array(column, from_pandas=True))
        if pd.api.types.infer_dtype(column) == "string":
            return pyarrow.chunked_array(list(map(_split, cells.chunks)), ID_LISTS)
        lists = cells.cast(ID_LISTS)
        if not pyarrow.compute.list_flatten(lists).null_count:
            return lists
    rows = [_cell_ids(cell, place, source) for place, cell in column.items()]
    with suppress(OverflowError):
        return pyarrow.chunked_array([rows], ID_LISTS)
    codes = {each: code for code, each in enumerate(dict.fromkeys(chain(*rows)))}  # some pass 64 bits
    return pyarrow.chunked_array([[[codes[each] for each in row] for row in rows]], ID_LISTS)


def _split(texts: pyarrow.Array) -> pyarrow.Array:
    texts = pyarrow.compute.ascii_trim(texts, SEPARATORS + " ")
    texts = pyarrow.compute.if_else(pyarrow.compute.equal(texts, ""), None, texts)
    words = pyarrow.compute.ascii_split_whitespace(pyarrow.compute.replace_substring(texts, ",", " "))
    return words.cast(ID_LISTS)


def _cell_ids(cell: Any, place: object, source: Source) -> list[int]:
    if is_blank(cell):
        return []
    ids = cell.translate(_SPACES).split(None, limits.MAX_PROMPT_HASH_IDS) if isinstance(cell, str) else cell
    if isinstance(ids, Sized):
        check_hash_ids(len(ids), f"{source.name}, {source.unit} {place}", limits.MAX_PROMPT_HASH_IDS)
    try:
        return _IDS.validate_python(ids.tolist() if isinstance(ids, np.ndarray) else ids)
    except ValueError:
        raise source.error(place, f"hash_ids is {shown(cell)}; it must be a list of whole numbers") from None


def block_sizes(table: pd.DataFrame, given: int | None, warnings: list[str]) -> Ints:
    """Returns the tokens of a hash in each request: as its log says, as given, or by the hashes' count."""
    counts, isl = table["hash_ids"].map(len).to_numpy(np.int64), table["isl"].to_numpy()
    stated = table["hash_block_size"].to_numpy() if "hash_block_size" in table else np.zeros_like(isl)
    if given and (others := stated[(counts > 0) & (stated > 0) & (stated != given)]).size:
        raise PerfDBError(f"hash_block_size is {given}, but the requests say {others[0]}; leave it out")
    is_hashed = counts > 0
    if not given and (is_open := is_hashed & (stated == 0)).any():
        given = _size_by_count(counts[is_open], isl[is_open], warnings)
    tokens = np.where(stated > 0, stated, given or MOONCAKE_BLOCK_TOKENS)
    is_overfull = counts > (isl + table["osl"].to_numpy()) // tokens + 1  # some logs hash the output too
    if is_overfull.sum() > is_hashed.sum() / 2:
        row = is_overfull.argmax()
        raise PerfDBError(
            f"a prompt of {isl[row]:,} tokens cannot hold its {counts[row]:,} hash_ids of {tokens[row]:,} "
            "tokens each; give the right hash_block_size"
        )
    return tokens


def _fits(block_size: int, counts: Ints, isl: Ints) -> bool:
    """Tells whether prompts have a hash for each block. A last, partial block may have one or not."""
    return bool(np.mean(abs(counts * block_size - isl) < block_size) >= FITTING_SHARE)


def _size_by_count(counts: Ints, isl: Ints, warnings: list[str]) -> int:
    if _fits(MOONCAKE_BLOCK_TOKENS, counts, isl):
        return MOONCAKE_BLOCK_TOKENS
    covering, filling = int(np.max(-(-isl // counts))), max(1, int(np.min(isl // counts)))
    powers = [2**power for power in range(covering.bit_length() + 1)]
    candidates = [*sorted(powers, key=lambda size: size < covering), covering, filling]
    if size := next((size for size in candidates if _fits(size, counts, isl)), None):
        warnings.append(
            f"by their count, hash_ids stand for {size:,} tokens each; if not, give hash_block_size"
        )
        return size
    if ((counts - 1) * MOONCAKE_BLOCK_TOKENS < isl).all():
        warnings.append(
            "hash_ids cover only the start of some prompts, so their count does not tell their size; each is "
            f"taken as Mooncake's {MOONCAKE_BLOCK_TOKENS} tokens, unless you give hash_block_size"
        )
        return MOONCAKE_BLOCK_TOKENS
    raise PerfDBError(
        "no size of block agrees with the prompts' lengths and their counts of hash_ids; "
        "give hash_block_size, the tokens that each stands for"
    )
