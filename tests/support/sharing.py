"""Made-up rows of MLA decode with shared prefixes. Nothing here was measured."""

import math

import numpy as np
import pandas as pd

from perfdb.ops import find_op

SERIES = {"framework": "made_up", "version": "1", "device": "H100", "op_name": "generation_mla"}
LABELS = {"kernel_source": "bundling", "mla_dtype": "bfloat16", "kv_cache_dtype": "bfloat16"}


def bundling_ms(point):
    """A kernel of 132 workers that puts requests in one tile over prefixes of 512 tokens or more."""
    batch, heads, groups = point["batch_size"], point["num_heads"], point["num_prefixes"]
    lengths = point.get("seq_lens") or [point["isl"] + point["step"]] * batch
    prefix = point["prefix_len"] // 64 * (point["prefix_len"] >= 512 and groups < batch)
    most = min(max(64 // heads, 1), 8)
    bundles = sum(math.ceil(len(range(first, batch, groups)) / most) for first in range(groups))
    own = sum(math.ceil(length / 64) - prefix for length in lengths)
    steps = math.ceil((own + bundles * prefix) * math.ceil(heads / 64) / 132)
    return 0.009 + 1e-6 * batch * heads + math.hypot(0.0018 * steps, 0.0029 * (own + groups * prefix) / 132)


def rows_of(sweep, seed=0, latency_ms=bundling_ms, **fields):
    op = find_op("generation_mla")
    points = [op.parse_point(point) for point in op.sweeps[sweep]()]
    noise = np.random.default_rng(seed).lognormal(0, 0.01, len(points))
    rows = pd.DataFrame(SERIES | point | LABELS | fields for point in points)
    return rows.assign(latency=[latency_ms(point) for point in points] * noise).drop(
        columns="seq_lens", errors="ignore"
    )
