"""Compare `simulate` with vLLM's own `Scheduler` for a recurrent model whose prefixes are cached.

    pip install vllm==0.24.0    # beside perfdb, in an environment of their own
    python -m benchmarks.vllm_recurrent_scheduler

It runs as `benchmarks.vllm_scheduler` does, with Qwen3.5-27B's blocks and groups of layers. The tokens that
are computed show the hits, and the steps show how prompts are cut. It exits with 1 if, with a cache that
evicts nothing, either is more than 1% off.
"""

import json
import os
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import perfdb
from benchmarks.vllm_scheduler import MODEL_CONFIG, OFFLINE, PREFIX_LENS, Load, scheduled_by_vllm

BLOCK_SIZE, STATE_GROUPS = 784, 3
CONTEXT = 262_144
LONG_PREFIX_LENS = (700, 1900, 3000, 7840)
LOADS, REQUESTS, TOLERANCE = 36, 24, 0.01
CACHE_TOKENS = {"ample": 300_000, "tight": 40_000}
SERVER: dict[str, Any] = {"model": "Qwen3.5-27B", "device": "H100", "framework": "vllm"}


def seeded_load(seed: int, kv_cache_tokens: int) -> Load:
    draw, requests = random.Random(seed), []
    for _ in range(REQUESTS):
        request = {"isl": draw.randint(10, 3000), "osl": draw.randint(1, 60)}
        if draw.random() < 0.8:
            prefix_id = draw.randrange(len(PREFIX_LENS))
            prefix_len = LONG_PREFIX_LENS[prefix_id]
            request |= {"isl": prefix_len + request["isl"], "prefix_id": prefix_id, "prefix_len": prefix_len}
        requests.append(request)
    return Load(requests, draw.choice([2048, 8192]), draw.choice([1, 4, 16]), kv_cache_tokens)


def main() -> None:
    os.environ |= OFFLINE | {"CUDA_VISIBLE_DEVICES": "", "VLLM_LOGGING_LEVEL": "ERROR"}
    import vllm
    from vllm.config import ModelConfig

    errors = {}
    with tempfile.TemporaryDirectory() as folder, perfdb.connect() as db:
        Path(folder, "config.json").write_text(
            json.dumps(MODEL_CONFIG | {"max_position_embeddings": CONTEXT})
        )
        model = ModelConfig(model=folder, skip_tokenizer_init=True, dtype="bfloat16", enforce_eager=True)
        for name, kv_cache_tokens in CACHE_TOKENS.items():
            ours: list[tuple[int, int]] = []
            theirs: list[tuple[int, int]] = []
            same = 0
            for seed in range(LOADS):
                load = seeded_load(seed, kv_cache_tokens)
                query: dict[str, Any] = SERVER | load._asdict()
                query["requests"] = [{"arrival_s": 0} | each for each in load.requests]
                run = db.simulate(
                    **query,
                    engine_version=vllm.__version__,
                    prefix_caching=True,
                    overlap_scheduling=False,
                    record_steps=True,
                )
                assert run.steps is not None
                batches = list(zip(run.steps["tokens"], run.steps["requests"], strict=True))
                # vLLM counts its cache in requests of the whole context, each with two blocks for a state.
                pooled = load._replace(
                    kv_cache_tokens=int(kv_cache_tokens * (1 + 2 * STATE_GROUPS * BLOCK_SIZE / CONTEXT))
                )
                real = scheduled_by_vllm(model, pooled, BLOCK_SIZE, STATE_GROUPS).batches
                ours, theirs, same = ours + batches, theirs + real, same + (batches == real)
            tokens = sum(count for count, _ in ours) / sum(count for count, _ in theirs) - 1
            steps = len(ours) / len(theirs) - 1
            errors[name] = tokens, steps
            print(f"{name} cache: tokens {tokens:+.1%}, steps {steps:+.1%}; {same} of {LOADS} loads match")
    sys.exit(max(map(abs, errors["ample"])) > TOLERANCE)


if __name__ == "__main__":
    main()
