"""What a kernel's config depends on in a GPU. Needs no torch, so that servers can choose configs."""

from typing import NamedTuple


class Gpu(NamedTuple):
    sm_version: int
    sm_count: int
    shared_memory_bytes: int


def cdiv(a: int, b: int) -> int:
    return -(-a // b)
