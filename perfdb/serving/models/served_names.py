"""What the name under which a server offered its model says of that model."""

import re

from perfdb.serving.models.architectures.builtin import BUILT_IN, built_in_name
from perfdb.serving.models.architectures.reading import architecture_of
from perfdb.serving.models.checkpoints.checkpoint import Checkpoint, read_checkpoint

FAMILY = re.compile(
    "deepseek|gemma|glm|gpt-oss|granite|kimi|llama|minimax|mistral|mixtral|nemotron|phi-|qwen"
)
# The 30 of Qwen3-30B-A3B, but no count of active parameters, nor an expert's as in 8x7B and 17B-16E.
BILLIONS = re.compile(r"(?<![a-z\d.])(\d{1,4}(?:\.\d)?)b(?![a-z\d]|-\d+e)")
QUANTIZED = re.compile(r"(?<![a-z])(fp8|nvfp4|fp4|awq|gptq|int4|int8|w4a16|w8a8)(?![a-z\d]|-kv)")
SIZE_ERROR = 1.3  # names round a model's size, and some leave out its embeddings or its encoder


def is_alias(served: str) -> bool:
    """Says whether the name tells of no family and no size."""
    name = _last_part(served)
    return not (FAMILY.search(name) or BILLIONS.search(name))


def is_another_model(served: str, checkpoint: Checkpoint) -> bool:
    """A server may give its model any alias, so only a name that tells of another one counts."""
    name, own = _last_part(served), architecture_of(checkpoint.config)
    if QUANTIZED.search(name) and not checkpoint.quantization.rules:
        return True
    if known := built_in_name(name):
        named = architecture_of(read_checkpoint(known, BUILT_IN[known], None, None).config)
        is_alike = (named.layers, named.hidden) == (own.layers, own.hidden)
        return not (is_alike and _is_near(named.parameters, own.parameters))
    sizes = [1e9 * float(billions) for billions in BILLIONS.findall(name)]
    if sizes and not any(_is_near(size, own.parameters) for size in sizes):
        return True
    families = FAMILY.findall(name) if checkpoint.name in BUILT_IN else []
    return bool(families) and not any(family in checkpoint.name.casefold() for family in families)


def _last_part(served: str) -> str:
    return re.split(r"/|--", served.casefold().split("/snapshots/")[0].rstrip("/"))[-1]


def _is_near(parameters: float, other: float) -> bool:
    return parameters < SIZE_ERROR * other and other < SIZE_ERROR * parameters
