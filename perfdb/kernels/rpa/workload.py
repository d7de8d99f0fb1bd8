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

    def lengths(self) -> list[tuple[int, int]]:
        """(new tokens, KV length) of each sequence."""
        decodes, prompts, chunk, kv_len = map(int, self)
        return [(1, kv_len)] * decodes + [(kv_len, kv_len)] * prompts + [(chunk, kv_len)] * (chunk > 0)
