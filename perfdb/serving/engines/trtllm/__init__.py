"""TensorRT-LLM."""

from perfdb.serving.engines.engine import Engine
from perfdb.serving.engines.trtllm.cache import TrtllmLayout
from perfdb.serving.engines.trtllm.defaults import adjusted, defaults
from perfdb.serving.engines.trtllm.launch import CONTAINER, can_run, command
from perfdb.serving.engines.trtllm.memory import TrtllmMemory
from perfdb.serving.engines.trtllm.scheduler import TrtllmScheduler

TRTLLM = Engine(
    name="trtllm",
    title="TensorRT-LLM",
    releases=("1.3.0",),
    defaults=defaults,
    adjusted=adjusted,
    scheduler=TrtllmScheduler,
    memory=TrtllmMemory,
    cache=TrtllmLayout,
    can_run=can_run,
    command=command,
    container=CONTAINER,
    fp8_dtype="fp8_static",  # ModelOpt converts the checkpoint, and stores the inputs' scales
)
