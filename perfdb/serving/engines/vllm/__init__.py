"""vLLM."""

from perfdb.serving.engines.engine import Engine
from perfdb.serving.engines.vllm.defaults import defaults
from perfdb.serving.engines.vllm.launch import can_run, command
from perfdb.serving.engines.vllm.memory import VllmMemory
from perfdb.serving.engines.vllm.scheduler import VllmScheduler

VLLM = Engine(
    name="vllm",
    releases=("0.24.0", "0.36.0"),
    defaults=defaults,
    scheduler=VllmScheduler,
    memory=VllmMemory,
    can_run=can_run,
    command=command,
)
