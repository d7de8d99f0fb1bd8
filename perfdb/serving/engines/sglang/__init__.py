"""SGLang."""

from perfdb.serving.engines.engine import Engine
from perfdb.serving.engines.sglang.cache import SglangLayout
from perfdb.serving.engines.sglang.defaults import adjusted, defaults, mla_decode
from perfdb.serving.engines.sglang.launch import CONTAINER, can_run, command
from perfdb.serving.engines.sglang.memory import SglangMemory
from perfdb.serving.engines.sglang.scheduler import SglangScheduler

SGLANG = Engine(
    name="sglang",
    title="SGLang",
    releases=("0.5.14", "1.0.1"),
    defaults=defaults,
    adjusted=adjusted,
    scheduler=SglangScheduler,
    memory=SglangMemory,
    cache=SglangLayout,
    can_run=can_run,
    command=command,
    container=CONTAINER,
    mla_decode=mla_decode,
)
