"""Put the printed command of every built-in model to vLLM's own argument parser and config checks.

    pip install vllm==0.24.0    # or 0.36.0; beside perfdb, in an environment of their own
    python -m benchmarks.vllm_commands WHEEL

WHEEL is aiconfigurator-core 0.12.0's, for the checkpoints' published configs. It needs no GPU, no weights and
no network: vLLM is told that its host has eight of `--device`. A command passes if vLLM builds its config,
and that config has the settings which perfdb simulates. It exits with 1 if one does not.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.checkpoint_coverage import checkpoints
from benchmarks.vllm_scheduler import OFFLINE
from perfdb.core.devices import Device, find_device
from perfdb.core.errors import PerfDBError
from perfdb.serving.deployment import ReplicaGroup
from perfdb.serving.engines.launch import UNSUPPORTED_DRAFT_LAYERS
from perfdb.serving.models.architectures.builtin import BUILT_IN
from perfdb.serving.models.architectures.reading import architecture_of
from tests.support.engines import command_for, group_of

Fields = dict[str, Any]

LOOPBACK = dict.fromkeys(("VLLM_HOST_IP", "FIRST_HOST", "THIS_HOST"), "127.0.0.1") | {"NODE_RANK": "0"}
NOT_AS_PUBLISHED = ("MiniMaxAI/MiniMax-M3",)  # the wheel has a config of its own making for these
SPLITS: list[Fields] = [{"tp_size": size} for size in (1, 2, 4, 8)] + [{"tp_size": 8, "pp_size": 2}]
REQUEST_TOKENS = 20_000  # that a layout must have room for
VARIANTS: dict[str, Fields] = {
    "defaults": {},
    "small steps": {"max_num_batched_tokens": 512, "max_num_seqs": 48, "prefix_caching": False},
    "large graphs": {"max_graph_tokens": 4096, "prefix_caching": True, "max_model_len": 16384},
    "no graphs": {"max_graph_tokens": 0, "overlap_scheduling": False, "kv_cache_dtype": "fp8"},
    "decode pool": {"role": "decode"},
}
WITH_DRAFT_LAYER: dict[str, Fields] = {"drafts": {"speculative_tokens": 1}}
WIDE: Fields = {"tp_size": 1, "pp_size": 1, "attention_dp_size": 16}
WITH_EXPERTS: dict[str, Fields] = {"two hosts": WIDE, "two hosts that prefill": WIDE | {"role": "prefill"}}


def pretend_to_have(device: Device) -> None:
    """Gives vLLM its own CUDA platform, with this device's figures and without its compiled kernels."""
    for name in ("_C", "_C_stable_libtorch", "_qutlass_C", "_moe_C", "_moe_C_stable_libtorch"):
        sys.modules[f"vllm.{name}"] = mock.MagicMock()
    for name in ("_vllm_fa2_C", "_vllm_fa3_C"):
        sys.modules[f"vllm.vllm_flash_attn.{name}"] = mock.MagicMock()
    import torch

    torch.ops._C = torch.ops._moe_C = mock.MagicMock()  # type: ignore[attr-defined]
    torch.library.register_fake = lambda *_, **__: lambda function: function
    import vllm.platforms
    from vllm.platforms.cuda import NonNvmlCudaPlatform
    from vllm.platforms.interface import DeviceCapability

    figures = {
        "get_device_capability": DeviceCapability(*divmod(device.sm_version or 0, 10)),
        "get_device_name": device.name,
        "get_device_total_memory": int((device.memory_gib or 0) * 2**30),
        "device_count": device.gpus_per_host,
    }
    for name, value in figures.items():
        setattr(NonNvmlCudaPlatform, name, staticmethod(lambda *_, value=value, **__: value))
    vllm.platforms._current_platform = NonNvmlCudaPlatform()
    from vllm.model_executor.models import registry

    registry._run_in_subprocess = lambda inspect: inspect()  # a new process would find no GPU


def published_files(model: str, published: dict[str, Fields]) -> Fields:
    """Takes the files of a checkpoint with the same layers where the model's own are not at hand."""
    if model in published and model not in NOT_AS_PUBLISHED:
        return published[model]
    config = BUILT_IN[model]
    layers, is_quantized = architecture_of(config).groups, "quantization_config" in config
    others = [files for name, files in published.items() if name != model]
    alike = [files for files in others if architecture_of(files["config.json"]).groups == layers]
    for files in alike:
        if is_quantized and quantization_of(files) == quantization_of(config):
            return files
    for files in alike if not is_quantized else ():
        return {
            "config.json": {
                name: value for name, value in files["config.json"].items() if "quant" not in name
            }
        }
    return {"config.json": config}


def quantization_of(files: Fields) -> set[str]:
    """Returns the types of a checkpoint's dense weights and experts."""
    replica = group_of("vllm", files).replica
    return {replica.main_dtype("dense"), replica.main_dtype("experts")}


def cases(model: str, fields: Fields) -> Iterator[tuple[str, Fields]]:
    """Yields each variant on the fewest GPUs that hold it."""
    architecture = architecture_of(BUILT_IN[model])
    has_drafts = architecture.draft_layers and architecture.model_type not in UNSUPPORTED_DRAFT_LAYERS
    variants = VARIANTS | (WITH_DRAFT_LAYER if has_drafts else {})
    for name, variant in (variants | (WITH_EXPERTS if architecture.experts else {})).items():
        for split in SPLITS:
            try:
                if group_of("vllm", model, **fields | split | variant).capacity(REQUEST_TOKENS):
                    yield name, fields | split | variant
                    break
            except PerfDBError:
                continue


def serve_parser() -> Callable[[list[str]], argparse.Namespace]:
    """Returns what `vllm serve` does with its arguments before it builds a config."""
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser, serve = FlexibleArgumentParser(), ServeSubcommand()
    serve.subparser_init(parser.add_subparsers(dest="subparser"))

    def parse(words: list[str]) -> argparse.Namespace:
        arguments: argparse.Namespace = parser.parse_args(words)
        arguments.model = arguments.model_tag
        serve.validate(arguments)
        return arguments

    return parse


def started(command: str, parse: Callable[[list[str]], argparse.Namespace]) -> Any:
    """Returns the config that vLLM builds from what a real shell would hand to it."""
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext

    script = "vllm() { printf '%s\\n' \"$@\"; echo; env; }\n" + command
    shown = subprocess.run(["bash", "-euc", script], capture_output=True, text=True, check=True).stdout
    words, variables = (part.splitlines() for part in shown.split("\n\n", 1))
    with mock.patch.dict(os.environ, dict(line.split("=", 1) for line in variables if line[:5] == "VLLM_")):
        arguments = parse(words)
        return AsyncEngineArgs.from_cli_args(arguments).create_engine_config(UsageContext.OPENAI_API_SERVER)


def differences(group: ReplicaGroup, config: Any) -> list[str]:
    """Names the settings in which vLLM's config is not what perfdb simulates."""
    from vllm.platforms import current_platform
    from vllm.v1.attention.backends.flash_attn import FlashAttentionBackend

    scheduler = config.scheduler_config
    theirs = {
        "max_model_len": config.model_config.max_model_len,
        "max_num_batched_tokens": scheduler.max_num_batched_tokens,
        "max_num_seqs": scheduler.max_num_seqs,
        "prefix_caching": config.cache_config.enable_prefix_caching,
        "chunked_prefill": scheduler.enable_chunked_prefill,
        "overlap_scheduling": scheduler.async_scheduling,
        "max_graph_tokens": config.compilation_config.max_cudagraph_capture_size,
        "speculative_tokens": config.num_speculative_tokens,
    }
    if group.settings.has_host_cache:
        extra = config.kv_transfer_config.kv_connector_extra_config
        extra = extra["connectors"][-1]["kv_connector_extra_config"] if "connectors" in extra else extra
        theirs["host_cache_gib"] = (
            extra["cpu_bytes_to_use"] * config.parallel_config.data_parallel_size / 2**30
        )
    if config.model_config.is_hybrid:  # a worker does this, once it has its attention kernels
        with mock.patch.object(
            type(current_platform), "_find_non_ssm_backends", create=True, return_value=[]
        ):
            current_platform._align_hybrid_block_size(config, FlashAttentionBackend)
        config.validate_block_size()
        theirs["block_size"] = config.cache_config.block_size
    ours = group.settings
    return [
        f"{name} is {value}, not {getattr(ours, name)}"
        for name, value in theirs.items()
        if value != getattr(ours, name)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--device", default="H200")
    parser.add_argument("--models", nargs="+", default=list(BUILT_IN))
    parser.add_argument("--host-cache-gib", type=float, help="for every variant that caches prefixes")
    arguments = parser.parse_args()
    os.environ |= OFFLINE | LOOPBACK | {"CUDA_VISIBLE_DEVICES": ""}
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "CRITICAL")
    pretend_to_have(find_device(arguments.device))
    import vllm

    parse = serve_parser()
    published, passed, tried = dict(checkpoints(arguments.wheel)), Counter[str](), Counter[str]()
    given = {"device": arguments.device, "host_cache_gib": arguments.host_cache_gib}
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in published_files(model, published).items():
                Path(folder, name).write_text(json.dumps(content))
            for variant, fields in cases(model, given | {"engine_version": vllm.__version__}):
                try:
                    config = started(command_for("vllm", model, folder, **fields), parse)
                    faults = differences(group_of("vllm", model, **fields), config)
                except (Exception, SystemExit) as refusal:
                    faults = [f"{type(refusal).__name__}: {' '.join(str(refusal).split())[:300]}"]
                tried[model] += 1
                passed[model] += not faults
                for fault in faults:
                    print(f"{model}, {variant}: {fault}", flush=True)
    whole = sum(0 < tried[model] == passed[model] for model in arguments.models)
    print(f"{passed.total()} of {tried.total()} commands pass vLLM {vllm.__version__} on {arguments.device}")
    print(f"{whole} of {len(arguments.models)} models pass in every variant")
    sys.exit(whole < len(arguments.models))


if __name__ == "__main__":
    main()
