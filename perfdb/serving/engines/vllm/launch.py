"""`vllm serve`. `python -m benchmarks.vllm_commands` puts the commands to vLLM's own parser."""

from typing import Any

from perfdb.core.fields import MAX_SIZE
from perfdb.core.plans import Role
from perfdb.serving.engines.cache import sparse_block_size
from perfdb.serving.engines.launch import (
    FIRST_HOST,
    NODE_RANK,
    Command,
    Container,
    Flags,
    Launch,
    Variable,
    above_one,
)
from perfdb.serving.engines.vllm.defaults import has_coarse_graphs
from perfdb.serving.engines.vllm.memory import is_text_only
from perfdb.serving.models.architectures.blocks.compressed_attention import CompressedAttention
from perfdb.serving.models.kernel_calls.calls import DeepEpMode
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.replica import GIB

# One server runs one kind of DeepEP's kernels, for its prompts and its decodes alike.
DEEPEP_MODES: dict[Role, DeepEpMode] = {
    "both": "low_latency",
    "prefill": "high_throughput",
    "decode": "low_latency",
}
KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}
# Each attention rank listens on the port after the last one's, so the two pools' ports lie well apart.
SIDE_CHANNEL_PORTS = {"prefill": 5600, "decode": 5800}


def can_run(parallelism: Parallelism) -> bool:
    """Experts are split by width or by expert, never both ways."""
    return 1 in (parallelism.moe_tp_size, parallelism.moe_ep_size)


def command(launch: Launch) -> Command:
    replica, settings, split = launch.replica, launch.settings, launch.replica.parallelism
    saves_states = settings.prefix_caching and launch.cache.state.recurrent_bytes
    flags: dict[str, Any] = {
        "--trust-remote-code": launch.needs_remote_code,
        "--language-model-only": is_text_only(replica, settings),
        "--tensor-parallel-size": split.tp_size,
        "--pipeline-parallel-size": above_one(split.pp_size),
        "--data-parallel-size": above_one(split.attention_dp_size),
        "--enable-expert-parallel": split.moe_ep_size > 1,
        "--all2all-backend": f"deepep_{DEEPEP_MODES[settings.role]}" if replica.uses_all_to_all else None,
        "--attention-backend": "CUSTOM" if settings.runs_perfdb_decode else None,
        "--moe-backend": _moe_backend(launch),
        "--quantization": "fp8" if launch.requantized == "fp8" else None,
        "--kv-cache-dtype": _cache_dtype(launch),
        "--mamba-ssm-cache-dtype": replica.architecture.state_dtype,
        "--gpu-memory-utilization": launch.memory_share,
        **_cache_size(launch),
        **_connectors(launch),
        "--max-model-len": _longest_request(launch),
        "--max-num-batched-tokens": settings.max_num_batched_tokens,
        "--max-num-seqs": settings.max_num_seqs,
        "--block-size": _block_size(launch),
        **_switch("enable-prefix-caching", settings.prefix_caching),
        "--mamba-cache-mode": "align" if saves_states and not settings.is_since("0.36") else None,
        **_switch("enable-chunked-prefill", settings.chunked_prefill),
        **_switch("async-scheduling", settings.overlap_scheduling),
        **_graphs(launch),
    }
    if settings.speculative_tokens:
        draft = {"method": "eagle3", "model": launch.draft_model} if launch.draft_model else {"method": "mtp"}
        flags["--speculative-config"] = draft | {"num_speculative_tokens": settings.speculative_tokens}
    notes = launch.notes(quantizes=("fp8",))
    environment: dict[str, Any] = {"VLLM_ALLOW_LONG_MAX_MODEL_LEN": 1} if launch.extends_context else {}
    if is_text_only(replica, settings):
        notes.append("# Text only, as priced: without --language-model-only, the cache is smaller.")
    if settings.runs_perfdb_decode:
        notes.append("# perfdb must be installed beside vLLM: its plugin is the attention back end CUSTOM.")
    shell_notes, host_flags = [], {}
    if settings.role in KV_ROLES:
        environment["VLLM_NIXL_SIDE_CHANNEL_HOST"] = Variable('"${THIS_HOST:-$(uname -n)}"')
        environment["VLLM_NIXL_SIDE_CHANNEL_PORT"] = Variable(
            f'"${{NIXL_PORT:-{SIDE_CHANNEL_PORTS[settings.role]}}}"'
        )
        shell_notes.append(
            "# The other pool must reach THIS_HOST. Replicas on one host need a NIXL_PORT each."
        )
    if launch.hosts > 1:
        host_flags = {"--nnodes": launch.hosts, "--node-rank": NODE_RANK, "--master-addr": FIRST_HOST}
        shell_notes.append(
            f"# On each of {launch.hosts} hosts, with NODE_RANK from 0; add --headless on all but the first."
        )
    program = ["vllm", "serve", launch.model_argument]
    plugin = "perfdb" if settings.runs_perfdb_decode else ""
    worker_flags = {"--headless": True}
    return Command(program, flags, environment, notes, shell_notes, host_flags, worker_flags, plugin=plugin)


def _dynamo_flags(launch: Launch, own: Command) -> Flags:
    return {"--model": launch.model_argument, **own.flags}


CONTAINER = Container(
    image="vllm/vllm-openai:v{}",
    port=8000,
    dynamo_image="vllm-runtime",
    dynamo_releases={"0.23.0": "1.3.1", "0.26.0": "1.4.2", "0.28.0": "1.5.1", "0.31.0": "1.6.1"},
    dynamo_flags=_dynamo_flags,
)


def _switch(name: str, is_on: bool) -> dict[str, bool]:
    return {f"--{name}" if is_on else f"--no-{name}": True}


def _connectors(launch: Launch) -> dict[str, Any]:
    """Each attention rank has a host cache of its own. Its flag would replace a pool's connector."""
    settings = launch.settings
    rank_gib = (settings.host_cache_gib or 0) / launch.replica.parallelism.attention_dp_size
    if settings.role not in KV_ROLES:
        return {"--kv-offloading-size": f"{rank_gib:g}" if rank_gib else None}
    nixl = {"kv_connector": "NixlConnector", "kv_role": KV_ROLES[settings.role]}
    if not settings.has_host_cache:
        return {"--kv-transfer-config": nixl}
    offloading = {
        "kv_connector": "OffloadingConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {"cpu_bytes_to_use": round(rank_gib * GIB)},
    }
    both = {
        "kv_connector": "MultiConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {"connectors": [nixl, offloading]},
    }
    return {"--kv-transfer-config": both}


def _moe_backend(launch: Launch) -> str | None:
    """Its tables time the backend that it picks. Where those of FP8 were set aside, that one is avoided."""
    kernel = launch.experts_kernel
    is_set_aside = kernel and kernel.is_stand_in and launch.replica.main_dtype("experts") == "fp8"
    return "triton" if is_set_aside else None


def _graphs(launch: Launch) -> dict[str, Any]:
    settings, tokens = launch.settings, launch.settings.max_graph_tokens
    if not tokens:  # --enforce-eager would also do without the compiler, whose fused kernels are priced
        return {"--compilation-config": {"cudagraph_mode": "NONE"}}
    if not has_coarse_graphs(launch.replica, settings):
        return {"--max-cudagraph-capture-size": tokens}
    requests = max(1, min(settings.max_num_seqs, settings.max_graph_requests))
    sizes = {
        "max_prefill_cudagraph_capture_tokens": tokens,
        "max_decode_cudagraph_capture_requests": requests,
    }
    return {"--compilation-config": sizes}


def _block_size(launch: Launch) -> int | None:
    """The kernels of sparse attention take one size, which vLLM does not always find by itself."""
    return launch.settings.block_size if sparse_block_size(launch.replica) else launch.block_size


def _cache_size(launch: Launch) -> dict[str, int]:
    """A stated cache is given in blocks if they are all alike, or else in bytes. One is never used."""
    cache = launch.cache
    if not launch.settings.kv_cache_tokens:
        return {}
    if _block_size(launch) and cache.is_uniform:
        return {"--num-gpu-blocks-override": cache.blocks + 1}
    return {"--kv-cache-memory-bytes": round((cache.blocks + 1) * cache.block_bytes)}


def _longest_request(launch: Launch) -> int | str:
    """vLLM starts only if one such request fits in its cache. With `auto` it takes the most that do."""
    settings = launch.settings
    longest = launch.cache.longest_request(settings.max_model_len or MAX_SIZE)
    is_the_context = (settings.max_model_len or 0) == launch.replica.architecture.context_length
    surely_fits = longest == settings.max_model_len and not launch.cache.state.window_token_bytes
    return "auto" if is_the_context and settings.is_since("0.24") and not surely_fits else max(1, longest)


def _cache_dtype(launch: Launch) -> str:
    """`auto` is the model's own 16 bits, unless the checkpoint declares a type."""
    replica = launch.replica
    if replica.architecture.has(CompressedAttention):
        return "fp8"  # its kernels take no other
    is_default = replica.kv_cache_dtype in ("bfloat16", "float16") and not replica.quantization.kv_cache_dtype
    return "auto" if is_default else replica.kv_cache_dtype
