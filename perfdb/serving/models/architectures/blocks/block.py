"""What every kind of block tells: its weights, its state for a length, and its calls for a batch."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

from perfdb.core.devices import Device
from perfdb.model.arrays import Floats
from perfdb.serving.models.kernel_calls.calls import Call, Decodes, Formula, Phase, Prompts, Shape
from perfdb.serving.models.kernel_calls.collectives import all_reduce
from perfdb.serving.models.kernel_calls.site import Site
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.weights import Matrix

Calls = Iterator[Call | Formula]

STATE_DTYPE = "float32"  # of a recurrent state, whatever the weights' type, unless the config names another
NORM_STATISTICS = 4  # in 16-bit elements: the float32 variances of the queries and the keys


@dataclass(frozen=True, kw_only=True)
class Block(ABC):
    """A block is half of a usual layer: a norm, a transform, and adding its output to the residual.

    Every amount is that of one layer on one GPU.
    """

    hidden: int
    module: str  # its path within a layer, as checkpoints spell it
    norms: int = 1
    collectives: int = 1  # times that the GPUs which share it wait for each other

    mixes_tokens: ClassVar[bool] = False
    limits_block_size: ClassVar[bool] = False  # its kernels take only some sizes of the cache's blocks

    @property
    def kind(self) -> str:
        """It names the block in messages, and in the list of what real runs have checked."""
        return type(self).__name__

    @abstractmethod
    def matrices(self, split: Parallelism) -> list[Matrix]: ...

    def on_device(self, device: Device) -> Self:
        """Returns the block as this device's kernels hold it."""
        return self

    def state_bytes(self, split: Parallelism, kv_cache_dtype: str, length: float) -> float:
        """Returns the bytes that one request of this length keeps between steps."""
        return 0

    def draft_state_bytes(self, split: Parallelism) -> float:
        """Returns what each draft token adds to a recurrent state."""
        return 0

    def split_fault(self, split: Parallelism) -> str | None:
        """Says why no engine could split the block so, or returns None if one can."""
        return None

    def token_calls(self, site: Site, tokens: Floats, phase: Phase) -> Calls:
        """Yields the calls that depend on the number of tokens alone."""
        shape: Shape = {"num_tokens": tokens, "hidden_size": self.hidden}
        yield from [site.fused("norm", "add_rms_norm", shape, 4 * tokens * self.hidden)] * self.norms
        yield from self.transform_calls(site, tokens, phase)
        yield from self.exchange_calls(site, tokens, phase)

    def transform_calls(self, site: Site, tokens: Floats, phase: Phase) -> Calls:
        return (site.gemm(m, tokens) for m in self.matrices(site.parallelism) if m.is_applied_to_tokens)

    def exchange_calls(self, site: Site, tokens: Floats, phase: Phase) -> Calls:
        """Sums the GPUs' outputs. Any other collective sums a few numbers a token, for a norm."""
        for index in range(self.collectives):
            yield from all_reduce(site, tokens * (NORM_STATISTICS if index else self.hidden))

    def prompt_calls(self, site: Site, prompts: Prompts) -> Calls:
        yield from ()

    def decode_calls(self, site: Site, decodes: Decodes) -> Calls:
        yield from ()

    def dense(self, name: str, module: str, n: int, k: int) -> Matrix:
        return Matrix(name, "dense", f"{self.module}.{module}", n, k)


def uneven(count: int, what: str, split: Parallelism) -> str | None:
    if count % split.tp_size:
        return f"the model's {count} {what} do not divide evenly by tp_size {split.tp_size}"
    return None
