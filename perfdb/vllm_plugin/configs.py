"""The configs that a database recommends for an engine's decodes. They are read once, as it starts."""

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from perfdb.kernels.gpu import Gpu
from perfdb.kernels.mla.latent_config import LatentConfig, Problem, default_config, launches, revision

if TYPE_CHECKING:
    from perfdb.service.connection import Connection

# Half an octave apart. A batch takes the config of the one at or below it.
BATCH_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
# A graph keeps its config at every length, so it gets that of long contexts, where attention takes longest.
# The tuning sweep ends here.
TUNED_KV_LEN = 32768
TRIED = ("measured", "interpolated")


class Decodes(NamedTuple):
    """What is fixed about the decodes of a group of layers. Names and values are those of a query."""

    device: str
    gpu: Gpu
    num_heads: int
    page_size: int
    mla_dtype: str
    kv_cache_dtype: str
    max_model_len: int
    max_query_len: int  # a token and its drafts


class Configs(NamedTuple):
    by_step: dict[tuple[int, int], LatentConfig]  # by batch size and query length
    origin: str  # in words, for the engine's log

    def at(self, batch: int, query_len: int) -> LatentConfig | None:
        """Returns None where the kernel's default serves."""
        below = max((size for size in BATCH_SIZES if size <= batch), default=0)
        return self.by_step.get((below, query_len))


@cache
def recommended(decodes: Decodes) -> Configs:
    """Asks what `perfdb.connect()` would open, if that is there. A server must start without it too."""
    try:
        from perfdb.connections.opening import open_connection

        with open_connection(None, read_only=True) as db:
            by_step = dict(_ask(db, decodes))
    except Exception as error:  # this runs among vLLM's packages, which may lack or break what a query needs
        return Configs({}, f"default configs: {error}")
    if not by_step:
        return Configs({}, f"default configs: {db} has no trials of this kernel that show better ones")
    return Configs(by_step, f"configs from {db} for {len(by_step)} sizes of step")


def _ask(db: "Connection", decodes: Decodes) -> Iterator[tuple[tuple[int, int], LatentConfig]]:
    kv_len, kv_bytes = min(decodes.max_model_len, TUNED_KV_LEN), 1 if decodes.kv_cache_dtype == "fp8" else 2
    for query_len in sorted({1, decodes.max_query_len}):
        for batch in BATCH_SIZES:
            found = db.recommend(
                op_name="generation_mla",
                framework="perfdb",
                kernel_source="triton",
                version=revision(),
                device=decodes.device,
                mla_dtype=decodes.mla_dtype,
                kv_cache_dtype=decodes.kv_cache_dtype,
                num_heads=decodes.num_heads,
                page_size=decodes.page_size,
                batch_size=batch,
                query_len=query_len,
                isl=kv_len,
            )
            if found.source not in TRIED:
                continue
            config = LatentConfig(**found.config)
            default = default_config(
                Problem(batch, decodes.num_heads * query_len, kv_len, kv_bytes), decodes.gpu
            )
            # These trials share nothing. A narrower tile can win them, and lose far more on shared prefixes.
            if config != default and config.block_h >= default.block_h and launches(config, decodes.gpu):
                yield (batch, query_len), config
