"""Replicas of small made-up models, and tables that answer every shape from its op's work."""

import numpy as np

from perfdb import PerfDBError
from perfdb.core.devices import find_device
from perfdb.ops import find_op
from perfdb.serving.models.architectures.builtin import BUILT_IN
from perfdb.serving.models.architectures.reading import architecture_of
from perfdb.serving.models.checkpoints.checkpoint import read_checkpoint
from perfdb.serving.models.kernel_calls.calls import Timings
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.replica import Replica
from tests.support import made_up

LLAMA, DEEPSEEK = "meta-llama/Llama-3.1-8B", "deepseek-ai/DeepSeek-V3"
SMALL = {
    "model_type": "llama",
    "num_hidden_layers": 4,
    "hidden_size": 1024,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "intermediate_size": 2048,
    "vocab_size": 1000,
}


def replica_of(model, *sizes, device="H200", cache="bfloat16", **changes):
    """`model` is a built-in name or a config, and `sizes` are those of Parallelism."""
    checkpoint = read_checkpoint("test", (BUILT_IN[model] if isinstance(model, str) else model) | changes)
    architecture = architecture_of(checkpoint.config)
    return Replica(architecture, checkpoint.quantization, cache, find_device(device), Parallelism(*sizes))


def parts(costs):
    return {part.name: part.latency_ms[0] for part in costs.parts}


def ops(costs):
    return {part.op_name for part in costs.parts}


class WorkTables:
    """Every op but those `lacking`, at every shape. `asked` has the last shapes of each."""

    def __init__(self, *lacking, has_prefixes=True, has_windows=True):
        self._lacking, self._has_prefixes, self._has_windows = lacking, has_prefixes, has_windows
        self.asked = {}

    def has(self, table):
        return not table.is_difference and table.op_name not in self._lacking

    def has_dimensions(self, table):
        wanted = dict(table.dimensions)
        is_absent = wanted.get("node_num", 1) > 1 or (wanted.get("window_size") and not self._has_windows)
        return self.has(table) and not is_absent

    def largest(self, table, size):
        return 2**20 * self._has_prefixes

    def require(self, tables):
        if missing := sorted({table.op_name for table in tables if not self.has(table)}):
            raise PerfDBError(f"no rows of {missing}", "not_found")

    def predict(self, table, shapes):
        self.asked[table.op_name] = shapes
        found = made_up.latency_ms(table.op_name, dict(table.labels) | shapes)
        return Timings(found, 0 * found, np.ones(len(found), int), np.zeros(len(found), int))

    def flops(self, table, shapes):
        op = find_op(table.op_name)
        defaults = {s.name: s.default for s in op.sizes} | {label.name: "bfloat16" for label in op.labels}
        return op.work(defaults | dict(table.labels) | shapes).flops

    def warnings(self, table):
        return ()
