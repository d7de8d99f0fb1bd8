"""Compare every batch that `simulate` forms with those of vLLM's own `Scheduler`, on seeded loads.

    pip install vllm==0.24.0    # beside perfdb, in an environment of their own
    python -m benchmarks.vllm_scheduler

It needs no GPU, no weights and no network. Every request arrives at time 0, so the batches do not depend on
how long a step takes. The loads have chunked prompts, shared prefixes and caches that force preemptions.
Scheduling is synchronous. It exits with 1 if a batch or a count of preemptions differs.
"""

import argparse
import json
import os
import random
import sys
import tempfile
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import perfdb
from perfdb.service.connection import Connection

OFFLINE = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "VLLM_PLUGINS": ""}
BLOCK_SIZE = 16
PREFIX_LENS = (40, 64, 200, 512)  # some end within a block
MAX_ISL, MAX_OSL = 1500, 120
# The scheduler reads little but the context length of this.
MODEL_CONFIG = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "max_position_embeddings": 4096}


class Load(NamedTuple):
    requests: list[dict[str, int]]
    max_num_batched_tokens: int
    max_num_seqs: int
    kv_cache_tokens: int


class Schedule(NamedTuple):
    batches: list[tuple[int, int]]  # each step's tokens and requests
    preemptions: int


def seeded_load(seed: int) -> Load:
    draw = random.Random(seed)
    shared_share, requests = draw.choice([0, 0.5, 0.9]), []
    for _ in range(draw.randint(8, 30)):
        request = {"isl": round(MAX_ISL ** draw.uniform(0.4, 1)), "osl": draw.randint(1, MAX_OSL)}
        if draw.random() < shared_share:
            prefix_id = draw.randrange(len(PREFIX_LENS))
            prefix_len = PREFIX_LENS[prefix_id]
            request |= {"isl": prefix_len + request["isl"], "prefix_id": prefix_id, "prefix_len": prefix_len}
        requests.append(request)
    longest = max(request["isl"] + request["osl"] for request in requests)
    blocks = int(draw.choice([1, 1.3, 2, 10]) * longest) // BLOCK_SIZE + 1
    return Load(requests, draw.choice([128, 256, 1024, 2048]), draw.choice([4, 16, 64]), blocks * BLOCK_SIZE)


def simulated(db: Connection, version: str, load: Load) -> Schedule:
    """The bundled rows price the steps, which has no bearing on the batches."""
    run = db.simulate(
        model="Llama-3.1-8B",
        device="H100",
        framework="vllm",
        engine_version=version,
        requests=[{"arrival_s": 0} | request for request in load.requests],
        max_num_batched_tokens=load.max_num_batched_tokens,
        max_num_seqs=load.max_num_seqs,
        kv_cache_tokens=load.kv_cache_tokens,
        block_size=BLOCK_SIZE,
        overlap_scheduling=False,
        record_steps=True,
    )
    assert run.steps is not None
    return Schedule(list(zip(run.steps["tokens"], run.steps["requests"], strict=True)), run.preemptions)


def vllm_scheduler(model: Any, load: Load, block_size: int, state_groups: int) -> Any:
    """`state_groups` are groups of recurrent layers, beside the one of attention."""
    import torch
    from vllm.config import CacheConfig, DeviceConfig, SchedulerConfig, VllmConfig
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.kv_cache_interface import FullAttentionSpec, KVCacheConfig, KVCacheGroupSpec, MambaSpec
    from vllm.v1.structured_output import StructuredOutputManager

    mode = "align" if state_groups else "none"
    config = VllmConfig(
        model_config=model,
        device_config=DeviceConfig("cpu"),
        cache_config=CacheConfig(block_size=block_size, enable_prefix_caching=True, mamba_cache_mode=mode),
        scheduler_config=SchedulerConfig(
            max_num_batched_tokens=load.max_num_batched_tokens,
            max_num_seqs=load.max_num_seqs,
            max_model_len=model.max_model_len,
            is_encoder_decoder=False,
            async_scheduling=False,
        ),
    )
    blocks = load.kv_cache_tokens // block_size + 1  # vLLM keeps one as its null block
    config.cache_config.num_gpu_blocks = blocks
    spec = FullAttentionSpec(block_size=block_size, num_kv_heads=1, head_size=1, dtype=torch.bfloat16)
    state = MambaSpec(
        block_size, shapes=((2 * block_size,),), dtypes=(torch.bfloat16,), mamba_cache_mode=mode
    )
    groups = [KVCacheGroupSpec([str(n)], each) for n, each in enumerate([spec, *[state] * state_groups])]
    cache = KVCacheConfig(blocks, kv_cache_tensors=[], kv_cache_groups=groups)
    return Scheduler(config, cache, StructuredOutputManager(config), block_size=block_size)


def scheduled_by_vllm(
    model: Any, load: Load, block_size: int = BLOCK_SIZE, state_groups: int = 0
) -> Schedule:
    """In place of a model, each request whose tokens are all computed is handed one more."""
    from vllm.sampling_params import SamplingParams
    from vllm.utils.hashing import sha256
    from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
    from vllm.v1.outputs import ModelRunnerOutput
    from vllm.v1.request import Request

    init_none_hash(sha256)
    scheduler, hasher = (
        vllm_scheduler(model, load, block_size, state_groups),
        get_request_block_hasher(block_size, sha256),
    )
    requests = {}
    for token, given in enumerate(load.requests, start=len(PREFIX_LENS)):  # a token that no other has
        shared = [given.get("prefix_id", 0)] * given.get("prefix_len", 0)
        prompt = shared + [token] * (given["isl"] - len(shared))
        sampling = SamplingParams(max_tokens=given["osl"], ignore_eos=True)
        requests[str(token)] = Request(str(token), prompt, sampling, None, block_hasher=hasher)
        scheduler.add_request(requests[str(token)])
    batches = []
    while scheduler.has_unfinished_requests():
        step = scheduler.schedule()
        ids = list(step.num_scheduled_tokens)
        batches.append((step.total_num_scheduled_tokens, len(ids)))
        sampled = [
            [int(id_)] * (requests[id_].num_computed_tokens >= requests[id_].num_tokens) for id_ in ids
        ]
        indices = {id_: index for index, id_ in enumerate(ids)}
        scheduler.update_from_output(step, ModelRunnerOutput(ids, indices, sampled_token_ids=sampled))
    return Schedule(batches, sum(request.num_preemptions for request in requests.values()))


def first_difference(ours: Schedule, theirs: Schedule) -> str:
    for step, (our, their) in enumerate(zip_longest(ours.batches, theirs.batches)):
        if our != their:
            return f"step {step} has (tokens, requests) of {our} in perfdb, and {their} in vLLM"
    return f"perfdb preempts {ours.preemptions} times, and vLLM {theirs.preemptions}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--loads", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0, help="of the first load")
    arguments = parser.parse_args()
    os.environ |= OFFLINE | {"CUDA_VISIBLE_DEVICES": "", "VLLM_LOGGING_LEVEL": "ERROR"}
    import vllm
    from vllm.config import ModelConfig

    differing, steps, preemptions = 0, 0, 0
    with tempfile.TemporaryDirectory() as folder, perfdb.connect() as db:
        Path(folder, "config.json").write_text(json.dumps(MODEL_CONFIG))
        model = ModelConfig(model=folder, skip_tokenizer_init=True, dtype="bfloat16", enforce_eager=True)
        for seed in range(arguments.seed, arguments.seed + arguments.loads):
            load = seeded_load(seed)
            theirs, ours = scheduled_by_vllm(model, load), simulated(db, vllm.__version__, load)
            steps, preemptions = steps + len(theirs.batches), preemptions + theirs.preemptions
            if ours != theirs:
                differing += 1
                print(f"seed {seed}: {first_difference(ours, theirs)}")
    print(f"{arguments.loads - differing} of {arguments.loads} loads match vLLM {vllm.__version__}")
    print(f"it took {steps:,} steps, with {preemptions} preemptions")
    sys.exit(differing > 0)


if __name__ == "__main__":
    main()
