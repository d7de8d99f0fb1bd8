"""The batch that a shape stands for. Needs no jax, and takes arrays of shapes as well as one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class Workload(NamedTuple):
    """Decodes, then whole prompts, then the last chunk of one more. Every sequence ends at `kv_len`."""

    decodes: Any
    prompts: Any
    chunk: Any  # tokens; with none, there is no such sequence
    kv_len: Any

    @classmethod
    def of(cls, shape: Mapping[str, Any]) -> "Workload":
        kv_len = shape["kv_len"] + (shape["kv_len"] == 0) * shape["page_size"] * shape["pages_per_seq"]
        decodes = np.minimum(shape["num_decodes"], shape["max_num_tokens"])
        prompts, chunk = divmod(shape["max_num_tokens"] - decodes, kv_len)
        return cls(decodes, prompts, chunk, kv_len)

    @property
    def sequences(self) -> Any:
        return self.decodes + self.prompts + (self.chunk > 0)

    def pairs(self, sliding_window: Any) -> Any:
        """The pairs of a query and a key that it sees. A window of 0 is none."""
        decodes, prompts, chunk, length = (1.0 * count for count in self)
        window = self.window(sliding_window)

        def among_first(tokens: Any) -> Any:
            growing = np.minimum(tokens, window)
            return growing * (growing + 1) / 2 + (tokens - growing) * window

        return decodes * window + (prompts + 1) * among_first(length) - among_first(length - chunk)

    def keys_read(self, sliding_window: Any) -> Any:
        decodes, prompts, chunk, length = (1.0 * count for count in self)
        window = self.window(sliding_window)
        return decodes * window + prompts * length + (chunk > 0) * np.minimum(length, chunk + window - 1)

    def window(self, sliding_window: Any) -> Any:
        """The keys that a sequence's last token sees."""
        return np.minimum(sliding_window + (sliding_window == 0) * self.kv_len, self.kv_len)

    def lengths(self) -> list[tuple[int, int]]:
        """(new tokens, KV length) of each sequence."""
        decodes, prompts, chunk, kv_len = map(int, self)
        return [(1, kv_len)] * decodes + [(kv_len, kv_len)] * prompts + [(chunk, kv_len)] * (chunk > 0)


def lengths_of(point: Mapping[str, Any]) -> list[tuple[int, int]]:
    """(new tokens, KV length) of each sequence of a point, which lists them if they are ragged."""
    if "seq_lens" not in point:
        return Workload.of(point).lengths()
    return [(new, new + cached) for new, cached in zip(point["seq_lens"], point["prefix_lens"], strict=True)]
