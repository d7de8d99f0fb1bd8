"""From a query's `model` to a checkpoint."""

import json
import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from perfdb.core.errors import PerfDBError
from perfdb.formats.folders import MAX_CONFIG_BYTES, read_object
from perfdb.serving.models.architectures.builtin import BUILT_IN, built_in_name, unknown_model
from perfdb.serving.models.checkpoints.checkpoint import CONFIG_FILE, SIDE_FILES, Checkpoint, read_checkpoint
from perfdb.serving.models.checkpoints.weight_formats import UNQUANTIZED
from perfdb.serving.models.replica import Replica

CACHED_CHECKPOINTS = 16  # a plan asks for its checkpoint once a layout


def checkpoint_of(
    model: str | Mapping[str, Any], gemm_dtype: str | None = None, moe_dtype: str | None = None
) -> Checkpoint:
    """`model` is a built-in name, or a checkpoint's files as mappings. It is never taken for a path."""
    if isinstance(model, Mapping):
        return _read(CONFIG_FILE, _as_json(model), gemm_dtype, moe_dtype)
    if name := built_in_name(model):
        return _read(name, _as_json(BUILT_IN[name]), gemm_dtype, moe_dtype)
    raise unknown_model(model)


@lru_cache(CACHED_CHECKPOINTS)
def _read(name: str, text: str, gemm_dtype: str | None, moe_dtype: str | None) -> Checkpoint:
    return read_checkpoint(name, json.loads(text), gemm_dtype, moe_dtype)


def _as_json(files: Mapping[str, Any]) -> str:
    """Transformers' `to_dict` may leave objects in a config, such as a torch dtype."""
    try:
        text = json.dumps(
            files, default=lambda value: dict(value) if isinstance(value, Mapping) else str(value)
        )
    except (TypeError, ValueError, RecursionError) as error:
        raise PerfDBError(f"model is not a config that JSON can hold: {error}") from None
    if len(text) > MAX_CONFIG_BYTES:
        raise PerfDBError(f"model is too large to be a config: over {MAX_CONFIG_BYTES} bytes", "too_large")
    return text


def checkpoint_warnings(checkpoint: Checkpoint, replica: Replica) -> Iterator[str]:
    yield from checkpoint.quantization.warnings
    is_plain = all(stored == UNQUANTIZED for _, stored in replica.weights())
    if is_plain and checkpoint.quantization.names_quantized_modules:
        yield (
            "none of the modules that the checkpoint says are quantised is one that perfdb knows, "
            "so all weights are counted in 16 bits; give gemm_dtype to say what they are"
        )


def model_read(model: object) -> object:
    """Replaces a path by the config there, with the side files as more keys. No server calls this."""
    if isinstance(model, Mapping):
        return dict(model)
    if not _is_path(model):
        return model
    # Path's own methods raise on an unknown user and on a name that is too long.
    path = Path(os.path.expanduser(str(model)))  # noqa: PTH111
    if os.path.isdir(path):  # noqa: PTH112
        path /= CONFIG_FILE
    # A file of another name may lie among other models' files.
    beside = [path.with_name(name) for name in SIDE_FILES] if path.name == CONFIG_FILE else []
    return read_object(path) | {file.name: read_object(file) for file in beside if os.path.lexists(file)}


def _is_path(model: object) -> bool:
    if isinstance(model, str) and model.strip() and model.isprintable() and not built_in_name(model):
        return model.casefold().endswith(".json") or os.path.exists(os.path.expanduser(model))  # noqa: PTH110, PTH111
    return isinstance(model, os.PathLike)
