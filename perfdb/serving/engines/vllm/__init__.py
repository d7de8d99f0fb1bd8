"""vLLM."""

from perfdb.serving.engines.engine import Engine
from perfdb.serving.engines.vllm.cache import VllmLayout
from perfdb.serving.engines.vllm.defaults import adjusted, defaults
from perfdb.serving.engines.vllm.kernels import mla_decode
from perfdb.serving.engines.vllm.launch import CONTAINER, DEEPEP_MODES, can_run, command
from perfdb.serving.engines.vllm.memory import VllmMemory
from perfdb.serving.engines.vllm.scheduler import VllmScheduler

VLLM = Engine(
    name="vllm",
    title="vLLM",
    releases=("0.24.0", "0.36.0"),
    defaults=defaults,
    adjusted=adjusted,
    scheduler=VllmScheduler,
    memory=VllmMemory,
    cache=VllmLayout,
    can_run=can_run,
    command=command,
    container=CONTAINER,
    deepep_modes=DEEPEP_MODES,
    mla_decode=mla_decode,
    takes_perfdb_decode=True,
)
