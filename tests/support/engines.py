"""Engines' settings for a built-in model, with no tables."""

from perfdb.core.devices import find_device
from perfdb.service.capacity.checkpoints import checkpoint_of
from perfdb.serving.engines.registry import ENGINES
from perfdb.serving.engines.settings import Settings
from perfdb.serving.models.architectures.reading import architecture_of
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.replica import Replica
from perfdb.serving.workloads.synthetic import synthetic


def defaults(engine, device="H100", version=None, model="Llama-3.1-8B", **sizes):
    checkpoint = checkpoint_of(model)
    architecture = architecture_of(checkpoint.config)
    replica = Replica(
        architecture, checkpoint.quantization, "bfloat16", find_device(device), Parallelism(**sizes)
    )
    return ENGINES[engine].settings(replica, version, Settings[None](), synthetic(1, 1, 1))
