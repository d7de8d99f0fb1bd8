"""The engines that perfdb knows. A new one is a package beside this file, and an entry in ENGINES."""

from collections.abc import Mapping
from typing import Any

from perfdb.serving.engines.engine import Engine
from perfdb.serving.engines.sglang import SGLANG
from perfdb.serving.engines.trtllm import TRTLLM
from perfdb.serving.engines.vllm import VLLM

ENGINES = {engine.name: engine for engine in (VLLM, SGLANG, TRTLLM)}


def engine_of(framework: str) -> Engine:
    """vLLM stands in where the tables are of a framework that is no engine, such as torch."""
    return ENGINES.get(framework, VLLM)


def release_of(deployment: Mapping[str, Any]) -> str | None:
    """Returns the release of a described deployment's framework. An engine's need not be its tables'."""
    return deployment.get("engine_version" if deployment["framework"] in ENGINES else "version")
