"""SGLang's server. The flags are those in the source of SGLang 0.5.14 and 1.0.1."""

from typing import Any

from perfdb.serving.engines.launch import NODE_RANK, Command, Container, Flags, Launch, Variable, above_one
from perfdb.serving.engines.settings import EngineSettings
from perfdb.serving.engines.sglang.cache import GB
from perfdb.serving.engines.sglang.memory import mxfp4_backend
from perfdb.serving.models.architectures.blocks.compressed_attention import CompressedAttention
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.replica import GIB

CACHE_DTYPES = {"fp8": "fp8_e4m3", "float16": "auto"}
MOE_BACKENDS = {name: name for name in ("flashinfer_trtllm", "flashinfer_cutlass", "triton")}
RENDEZVOUS = Variable('"$FIRST_HOST:20000"')  # any free port will do


def can_run(parallelism: Parallelism) -> bool:
    return True


def command(launch: Launch) -> Command:
    """Its tp_size counts the GPUs of all attention ranks, and its limits are shared among the ranks."""
    replica, settings, split = launch.replica, launch.settings, launch.replica.parallelism
    ranks, is_old = split.attention_dp_size, not settings.is_since("1.0")
    cache_dtype = "fp8" if replica.architecture.has(CompressedAttention) else replica.kv_cache_dtype
    # With no prefix cache, stating the limit would size the window pool for that many requests.
    states_limit = (
        settings.prefix_caching
        or "max_num_seqs" in settings.given
        or not launch.cache.state.window_token_bytes
    )
    flags: dict[str, Any] = {
        "--model-path": launch.model_argument,
        "--trust-remote-code": launch.needs_remote_code,
        "--tp-size": split.stage_gpus,
        "--pp-size": above_one(split.pp_size),
        "--dp-size" if is_old else "--attn-dp-size": above_one(ranks),
        "--enable-dp-attention": is_old and ranks > 1,
        "--ep-size": above_one(split.moe_ep_size),
        "--moe-a2a-backend": "deepep" if replica.uses_all_to_all else None,
        "--moe-runner-backend": _moe_backend(launch),
        "--quantization": "fp8" if launch.requantized == "fp8" else None,
        "--kv-cache-dtype": CACHE_DTYPES.get(cache_dtype, cache_dtype),
        "--mamba-ssm-dtype": replica.architecture.state_dtype,
        "--mem-fraction-static": launch.memory_share,
        "--max-total-tokens": settings.kv_cache_tokens,
        "--context-length": settings.max_model_len,
        "--chunked-prefill-size": settings.max_num_batched_tokens * ranks if settings.chunked_prefill else -1,
        "--max-prefill-tokens": settings.max_num_batched_tokens,
        "--max-running-requests": settings.max_num_seqs * ranks if states_limit else None,
        "--page-size": settings.block_size,
        "--enable-mixed-chunk": settings.mixed_chunk,
        "--disable-radix-cache": not settings.prefix_caching,
        **_host_cache(launch),
        "--disable-overlap-schedule": not settings.overlap_scheduling,
        **_graphs(settings),
        "--disaggregation-mode": None if settings.role == "both" else settings.role,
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
    environment = {"SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN": 1} if launch.extends_context else {}
    if replica.uses_all_to_all and settings.role == "prefill":
        flags["--deepep-mode"] = "normal"
    elif replica.uses_all_to_all:
        environment["SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK"] = settings.max_decode_tokens
    shell_notes, host_flags = [], {}
    if settings.role != "both":
        shell_notes.append(
            "# Add a --host that the other pool reaches, and on one host a bootstrap port for each."
        )
    if launch.hosts > 1:
        host_flags = {"--nnodes": launch.hosts, "--node-rank": NODE_RANK, "--dist-init-addr": RENDEZVOUS}
        shell_notes.append(f"# On each of {launch.hosts} hosts, with NODE_RANK from 0.")
    program = ["python", "-m", "sglang.launch_server"]
    return Command(program, flags, environment, notes, shell_notes, host_flags)


def _dynamo_flags(launch: Launch, own: Command) -> Flags:
    transfer = {"--disaggregation-transfer-backend": "nixl", "--host": "0.0.0.0"}
    return {**own.flags, **({} if launch.settings.role == "both" else transfer)}


CONTAINER = Container(
    image="lmsysorg/sglang:v{}",
    port=30000,
    dynamo_image="sglang-runtime",
    dynamo_releases={"0.5.14": "1.3.1", "0.5.16": "1.4.2", "0.5.18": "1.5.1", "0.5.21": "1.6.1"},
    dynamo_flags=_dynamo_flags,
)


def _host_cache(launch: Launch) -> dict[str, Any]:
    """Releases differ in how they share a size among several pools, and DeepSeek-V4's take none."""
    cache = launch.cache
    if not launch.settings.has_host_cache:
        return {}
    if cache.is_uniform:
        return {"--enable-hierarchical-cache": True, "--hicache-size": round(cache.host_bytes / GB)}
    ratio = cache.host_bytes / max(1, cache.size_gib * GIB)
    return {"--enable-hierarchical-cache": True, "--hicache-ratio": f"{ratio:.4g}"}


def _moe_backend(launch: Launch) -> str | None:
    """DeepEP brings its own kernels, and gpt-oss's MXFP4 experts get theirs by default."""
    replica = launch.replica
    if not replica.architecture.experts or replica.uses_all_to_all:
        return None
    if "mxfp4" in replica.main_dtype("experts"):
        return mxfp4_backend(replica)
    return launch.moe_backend(MOE_BACKENDS)


def _graphs(settings: EngineSettings) -> dict[str, Any]:
    """Unless their size is stated, recent releases capture graphs up to --max-running-requests."""
    requests, prompt_tokens = settings.max_graph_requests, settings.max_graph_prompt_tokens
    if not settings.is_since("0.5.14"):
        return {"--cuda-graph-max-bs": requests or None, "--disable-cuda-graph": not requests}
    return {
        "--cuda-graph-max-bs-decode": requests or None,
        "--disable-decode-cuda-graph": not requests,
        "--cuda-graph-max-bs-prefill": prompt_tokens or None,
        "--disable-prefill-cuda-graph": not prompt_tokens,
    }
