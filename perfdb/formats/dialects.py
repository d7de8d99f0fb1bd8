"""The names of a log's columns: perfdb's own, and those of Mooncake, Azure, BurstGPT and other tools."""

from typing import NamedTuple

import pandas as pd

from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.formats.arrivals import ARRIVAL_NAMES
from perfdb.formats.cells import Source


class Dialect(NamedTuple):
    """The names of a log's lengths, and the unit of a time whose name has none."""

    isl: str
    osl: str
    time_unit_s: float | None = None


OWN = Dialect("isl", "osl")
MOONCAKE = Dialect("input_length", "output_length", 0.001)  # AIPerf's files too
BAILIAN = MOONCAKE._replace(time_unit_s=1)  # told from Mooncake's by its chats
AGENT = Dialect("in", "out", 1)
DIALECTS = (
    OWN,
    MOONCAKE,
    Dialect("contexttokens", "generatedtokens"),  # Azure
    Dialect("context_tokens", "generated_tokens"),
    Dialect("request_tokens", "response_tokens", 1),  # BurstGPT
    Dialect("prompt_tokens", "completion_tokens"),  # the usage in OpenAI-style responses
    Dialect("prompt_tokens", "output_tokens"),  # as the explorer labels them
    Dialect("input_tokens", "output_tokens"),
    Dialect("input_len", "output_len"),  # as the engines' benchmarks name them
    Dialect("prompt_len", "output_len"),
    Dialect("num_prefill_tokens", "num_decode_tokens"),  # Vidur
    AGENT,
)
MEASURED = ("ttft_ms", "tpot_ms")
LENGTHS = tuple(name for dialect in DIALECTS for name in (dialect.isl, dialect.osl))
COLUMNS = dict.fromkeys(["arrival_s", *LENGTHS, *ARRIVAL_NAMES])
# These tell of a run that was measured, and are no part of its load.
OF_A_RUN = (
    *MEASURED,
    "e2e_ms",
    "longest_gap_ms",
    "cached_tokens",
    "warm_up",
    "error",
    "concurrency",
    "paced",
    "token_ids",
)
OF_PREFIXES = ("prefix_id", "prefix_len", "hash_ids", "hash_block_size")
OF_SESSIONS = (
    "session_id",
    "delay_s",
    "delay_ms",
    "delay",
    "context_mode",
    "chat_id",
    "parent_chat_id",
    "turn",
)
OF_AGENTS = ("requests", "id", "block_size", "hash_id_scope", "t", "own_clock")
KNOWN = {*COLUMNS, *OF_A_RUN, *OF_PREFIXES, *OF_SESSIONS, *OF_AGENTS, "arrival_tick_s"}


def dialect_of(frame: pd.DataFrame, source: Source) -> Dialect:
    closest = max(DIALECTS, key=lambda dialect: (dialect.isl in frame) + (dialect.osl in frame))
    if missing := [name for name in (closest.isl, closest.osl) if name not in frame]:
        raise PerfDBError(
            f"{source.name} has no column {' or '.join(missing)}, only {listing(map(shown, frame.columns))}; "
            "a request needs arrival_s, isl and osl, or the columns of a Mooncake, Azure or BurstGPT trace"
        )
    has_chats = "chat_id" in frame and ("parent_chat_id" in frame or "turn" in frame)
    return BAILIAN if closest == MOONCAKE and has_chats else closest
