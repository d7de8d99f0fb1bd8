"""SGLang's server. The flags are those in the source of SGLang 0.5.14 and 1.0.1."""

from typing import Any

from perfdb.serving.engines.launch import NODE_RANK, Launch, Variable, above_one, shell
from perfdb.serving.models.parallelism import Parallelism

CACHE_DTYPES = {"fp8": "fp8_e4m3", "float16": "auto"}
RENDEZVOUS = Variable('"$FIRST_HOST:20000"')  # any free port will do


def can_run(parallelism: Parallelism) -> bool:
    return True


def command(launch: Launch) -> list[str]:
    """Its tp_size counts the GPUs of all attention ranks, and its limits are shared among the ranks."""
    replica, settings, split = launch.replica, launch.settings, launch.replica.parallelism
    ranks, is_old = split.attention_dp_size, not settings.is_since("1.0")
    flags: dict[str, Any] = {
        "--model-path": launch.model_argument,
        "--tp-size": split.stage_gpus,
        "--pp-size": above_one(split.pp_size),
        "--dp-size" if is_old else "--attn-dp-size": above_one(ranks),
        "--enable-dp-attention": is_old and ranks > 1,
        "--ep-size": above_one(split.moe_ep_size),
        "--moe-a2a-backend": "deepep" if replica.uses_all_to_all else None,
        "--quantization": "fp8" if launch.requantized == "fp8" else None,
        "--kv-cache-dtype": CACHE_DTYPES.get(replica.kv_cache_dtype, replica.kv_cache_dtype),
        "--mem-fraction-static": launch.memory_share,
        "--max-total-tokens": settings.kv_cache_tokens,
        "--chunked-prefill-size": settings.max_num_batched_tokens * ranks if settings.chunked_prefill else -1,
        "--max-prefill-tokens": settings.max_num_batched_tokens,
        "--max-running-requests": settings.max_num_seqs * ranks,
        "--page-size": launch.block_size,
        "--enable-mixed-chunk": settings.mixed_chunk,
        "--disable-radix-cache": not settings.prefix_caching,
        "--disable-overlap-schedule": not settings.overlap_scheduling,
        "--disable-decode-cuda-graph": not settings.max_graph_tokens,
        "--cuda-graph-max-bs-decode": launch.graph_tokens,
        "--disaggregation-mode": None if launch.role == "both" else launch.role,
    }
    if drafts := settings.speculative_tokens:
        flags |= {
            "--speculative-algorithm": "EAGLE3" if launch.draft_model else "EAGLE",
            "--speculative-draft-model-path": launch.draft_model,
            "--speculative-num-steps": drafts,
            "--speculative-eagle-topk": 1,
            "--speculative-num-draft-tokens": drafts + 1,
        }
    notes = launch.notes(quantizes=("fp8",))
    if launch.hosts > 1:
        flags |= {"--nnodes": launch.hosts, "--node-rank": NODE_RANK, "--dist-init-addr": RENDEZVOUS}
        notes.append(f"# On each of {launch.hosts} hosts, with NODE_RANK from 0.")
    return [*notes, shell(["python", "-m", "sglang.launch_server"], flags)]
