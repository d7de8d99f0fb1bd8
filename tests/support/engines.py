"""One replica on an engine, with its settings, memory and command, but with no tables."""

import subprocess
from dataclasses import replace
from types import SimpleNamespace

from perfdb.core.devices import find_device
from perfdb.service.capacity.checkpoints import checkpoint_of
from perfdb.serving.commands import command_of
from perfdb.serving.deployment import Deployment, ReplicaGroup
from perfdb.serving.engines.registry import ENGINES
from perfdb.serving.engines.settings import Settings
from perfdb.serving.models.architectures.reading import architecture_of
from perfdb.serving.models.replica import Replica
from perfdb.serving.models.splits import default_parallelism
from perfdb.serving.workloads.synthetic import synthetic

ONE_REQUEST = synthetic(1, 1, 1)


def group_of(engine, model="Llama-3.1-8B", device="H100", role="both", tables=None, **fields):
    checkpoint = checkpoint_of(model, fields.pop("gemm_dtype", None))
    architecture, gpu = architecture_of(checkpoint.config), find_device(device)
    gpu = replace(gpu, memory_gib=fields.pop("memory_gib", gpu.memory_gib))
    sizes = [fields.pop(name, 1) for name in ("tp_size", "attention_dp_size", "pp_size")]
    split = default_parallelism(architecture, checkpoint.quantization, *sizes)
    dtype, has_drafts = (
        fields.pop("kv_cache_dtype", checkpoint.quantization.kv_cache_dtype or "bfloat16"),
        "speculative_tokens" in fields,
    )
    replica = Replica(architecture, checkpoint.quantization, dtype, gpu, split, has_drafts)
    settings = ENGINES[engine].settings(replica, None, Settings[None](**fields), ONE_REQUEST, role)
    memory = ENGINES[engine].memory(replica, settings).budget()
    return ReplicaGroup(replica, settings, memory, SimpleNamespace(tables=tables))


def command_for(engine, model="Llama-3.1-8B", path="model", **fields):
    deployment = Deployment(model, engine, None, group_of(engine, model, **fields), None, "round_robin")
    return command_of(deployment, path, None)


def arguments_of(command, folder):
    """What a real shell hands to the engine's program."""
    stubs = "".join(f"{name}() {{ printf '%s\\n' \"$@\"; }}\n" for name in ("vllm", "python", "srun"))
    script = stubs + "serve() { printf '%s\\n' \"$@\"; }\n" + command.replace("\ntrtllm-serve", "\nserve")
    environment = {"NODE_RANK": "1", "FIRST_HOST": "first"}
    done = subprocess.run(
        ["/bin/sh", "-euc", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()
