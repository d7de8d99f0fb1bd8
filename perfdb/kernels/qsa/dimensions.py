"""The fixed sizes of a QSA layer of Qwen3.8-Flash-Next, and which routes can serve a step. Needs no torch."""

HEADS, KV_HEADS, HEAD_DIM = 24, 2, 256
GROUP = HEADS // KV_HEADS
INDEX_HEADS, INDEX_DIM = 4, 128
PROJECTED = (INDEX_HEADS + 1) * INDEX_DIM  # the indexer's queries, then its key
BLOCK, KEPT_BLOCKS = 4, 512
TOKEN_SLOTS = (KEPT_BLOCKS + 1) * BLOCK  # the kept blocks, then the tail
ROTARY_PAIRS = 32
NORM_EPS = 1e-6
TIE_OFFSET = 1e-12  # taken off a score for each block before it, so that low blocks win among zeros

ROUTES = ("update_only", "dense_mask", "row_tokens", "blocks", "prefill_blocks")


def revision() -> str:
    """Raise this whenever a route's speed changes."""
    return "1"


def routes_for(rows: int, cached: int) -> list[str]:
    """Those that give the right result. `blocks` and `prefill_blocks` share one kernel."""
    keeps_all = (cached + rows) // BLOCK <= KEPT_BLOCKS
    in_place = "blocks" if rows == 1 else "prefill_blocks"
    return [*(["update_only"] if keeps_all else []), "dense_mask", "row_tokens", in_place]
