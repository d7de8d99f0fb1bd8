"""Importing this teaches jax's TPU interpreter to follow `ref.reshape` and `ref.bitcast`.

Only the deployed kernels need it. It wraps private parts of jax, and was checked on jax 0.10.2. A view is
resolved by passing an array of the buffer's byte offsets through it, and then gathering or scattering those.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax._src.pallas.mosaic.interpret import shared_memory, utils
from jax._src.state import indexing
from jax._src.state import types as transforms

_plain_range = utils.to_range


class View(tuple[()]):
    """Stands where the interpreter expects a tuple of slices."""

    chain: list[Any]

    def resolve(self, buffer: Any) -> tuple[Any, Any]:
        """The offsets of the view's bytes, as [*its shape, item size], and its dtype."""
        offsets, dtype = np.arange(buffer.nbytes).reshape(*buffer.shape, -1), buffer.dtype
        for step in self.chain:
            if isinstance(step, indexing.NDIndexer):
                offsets = offsets[_plain_range([step])]
            elif isinstance(step, transforms.ReshapeTransform):
                offsets = offsets.reshape(*step.shape, dtype.itemsize)
            elif isinstance(step, transforms.BitcastTransform):
                dtype = np.dtype(step.dtype)
                # A word holds neighbouring rows, the first in its low bytes.
                *outer, _, lanes, _ = offsets.shape
                offsets = offsets.swapaxes(-2, -3).reshape(*outer, lanes, -1, dtype.itemsize).swapaxes(-2, -3)
            elif type(step).__name__ != "AccessAssumptionTransform":  # a hint to the compiler
                raise NotImplementedError(f"the interpreter cannot follow a {type(step).__name__}")
        return offsets, dtype


def _to_range(chain: Any) -> Any:
    if all(isinstance(step, indexing.NDIndexer) for step in chain):
        return _plain_range(chain)
    view = View()
    view.chain = list(chain)
    return view


def _access(memory: Any, key: Any, view: View, value: Any = None, mask: Any = None) -> tuple[Any, Any, None]:
    """The view's contents, before `value` is stored where `mask` is true."""
    with memory.lock:
        buffer = memory.mem[key].content
        offsets, dtype = view.resolve(buffer)
        flat = buffer.reshape(-1).view(np.uint8)
        before = np.ascontiguousarray(flat[offsets]).view(dtype)[..., 0]
        if value is not None:
            stored = value if mask is None else np.where(mask, value, before)
            flat[offsets] = np.ascontiguousarray(stored).view(np.uint8).reshape(offsets.shape)
    return before, shared_memory.ShapeAndDtype(before.shape, dtype), None


def _wrap(method: str, through_view: Callable[..., Any]) -> None:
    plain = getattr(shared_memory.SharedMemory, method)

    def either(memory: Any, key: Any, where: Any, *rest: Any, **options: Any) -> Any:
        if isinstance(where, View):
            return through_view(memory, key, where, *rest)
        return plain(memory, key, where, *rest, **options)

    setattr(shared_memory.SharedMemory, method, either)


utils.to_range = _to_range
_wrap("get_buffer_content", lambda *given: _access(*given[:3]))
_wrap("store_buffer_content", lambda *given: (True, *_access(*given[:4])[1:]))
_wrap("swap_buffer_content", lambda *given: _access(*given[:5]))
