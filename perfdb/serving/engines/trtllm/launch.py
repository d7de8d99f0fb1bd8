"""`trtllm-serve`. The flags and options are those in TensorRT-LLM's source and reference for 1.3 and 1.4."""

import json
from typing import Any

from perfdb.serving.engines.launch import Command, Container, Flags, Launch, above_one
from perfdb.serving.models.parallelism import Parallelism

# Its AUTO is CUTLASS for most models. NVIDIA's MXFP4 rows name no backend, and are left to AUTO.
MOE_BACKENDS = {"min_latency": "TRTLLM", "trtllm_gen": "TRTLLM", "deepgemm": "DEEPGEMM", "cutlass": "CUTLASS"}
CACHE_DTYPES = {"bfloat16": "auto", "float16": "auto"}
DYNAMO_NAMES = {
    "--tp_size": "--tensor-parallel-size",
    "--pp_size": "--pipeline-parallel-size",
    "--ep_size": "--expert-parallel-size",
    "--extra_llm_api_options": "--extra-engine-args",
}


def can_run(parallelism: Parallelism) -> bool:
    """Under attention DP, every GPU is a rank."""
    return 1 in (parallelism.tp_size, parallelism.attention_dp_size)


def command(launch: Launch) -> Command:
    """What has no flag goes into a file of options, as JSON, which is YAML too."""
    settings, split = launch.settings, launch.replica.parallelism
    file = "trtllm.yaml" if settings.role == "both" else f"trtllm-{settings.role}.yaml"
    flags = {
        "--tp_size": split.stage_gpus,
        "--pp_size": above_one(split.pp_size),
        "--ep_size": above_one(split.moe_ep_size),
        "--trust_remote_code": launch.needs_remote_code,
        "--max_seq_len": settings.max_model_len,
        "--max_num_tokens": settings.max_num_batched_tokens,
        "--max_batch_size": settings.max_num_seqs,
        "--extra_llm_api_options": file,
    }
    launcher = []
    if launch.hosts > 1:  # one process a GPU, under Slurm
        tasks = [f"--nodes={launch.hosts}", f"--ntasks={split.gpus}", "--mpi=pmix"]
        launcher = ["srun", *tasks, "trtllm-llmapi-launch"]
    entries = ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in _options(launch).items())
    environment = {"TLLM_ALLOW_LONG_MAX_MODEL_LEN": 1} if launch.extends_context else {}
    program, files = ["trtllm-serve", launch.model_argument], {file: f"{{\n{entries}\n}}"}
    return Command(program, flags, environment, launch.notes(), launcher=launcher, files=files)


def _dynamo_flags(launch: Launch, own: Command) -> Flags:
    """Dynamo's worker spells the flags in its own way, and has none for a checkpoint's code."""
    flags = {DYNAMO_NAMES.get(flag, flag.replace("_", "-")): value for flag, value in own.flags.items()}
    if flags.pop("--trust-remote-code"):
        flags["--override-engine-args"] = {"trust_remote_code": True}
    return {"--model": launch.model_argument, **flags}


CONTAINER = Container(
    image="nvcr.io/nvidia/tensorrt-llm/release:{}",
    port=8000,
    dynamo_image="tensorrtllm-runtime",
    dynamo_releases={"1.3.0rc19": "1.3.1", "1.3.0rc22": "1.4.2", "1.3.0rc25": "1.5.1", "1.3.0rc29": "1.6.1"},
    dynamo_flags=_dynamo_flags,
    needs_entrypoint=True,
    takes_unknown_fields=False,
)


def _options(launch: Launch) -> dict[str, Any]:
    replica, settings = launch.replica, launch.settings
    cache = {
        "free_gpu_memory_fraction": launch.memory_share,
        "dtype": CACHE_DTYPES.get(replica.kv_cache_dtype, replica.kv_cache_dtype),
        "enable_block_reuse": settings.prefix_caching,
    }
    if launch.block_size:
        cache["tokens_per_block"] = launch.block_size
    if replica.architecture.state_dtype:
        cache["mamba_ssm_cache_dtype"] = replica.architecture.state_dtype
    if settings.kv_cache_tokens:
        cache["max_tokens"] = settings.kv_cache_tokens
    largest = min(settings.max_graph_requests, settings.max_num_seqs)
    graphs = {"batch_sizes": sorted({*settings.graph_sizes(largest), largest}), "enable_padding": True}
    options: dict[str, Any] = {
        "kv_cache_config": cache,
        "cuda_graph_config": graphs if largest else None,
        "enable_chunked_prefill": settings.chunked_prefill,
        "enable_attention_dp": replica.parallelism.attention_dp_size > 1,
        "disable_overlap_scheduler": not settings.overlap_scheduling,
    }
    if backend := launch.moe_backend(MOE_BACKENDS):
        options["moe_config"] = {"backend": backend}
    if launch.draft_model:
        options["speculative_config"] = {
            "decoding_type": "Eagle",
            "max_draft_len": settings.speculative_tokens,
            "speculative_model_dir": launch.draft_model,
        }
    elif settings.speculative_tokens:
        drafts = "max_draft_len" if settings.is_since("1.3") else "num_nextn_predict_layers"
        options["speculative_config"] = {"decoding_type": "MTP", drafts: settings.speculative_tokens}
    if settings.role != "both":
        options["cache_transceiver_config"] = {"backend": "DEFAULT"}
    return options
