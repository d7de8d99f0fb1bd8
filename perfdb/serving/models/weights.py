"""The weights of a model, as one GPU holds them."""

from typing import NamedTuple

from perfdb.serving.models.checkpoints.quantization import WeightRole


class Matrix(NamedTuple):
    """A layer has `copies` matrices of n outputs and k inputs. Those that engines fuse count as one."""

    name: str
    role: WeightRole
    module: str  # its path within the layer, or its whole path if it lies in none
    n: int
    k: int
    copies: int = 1
    is_applied_to_tokens: bool = True  # as one plain product, to each token of a step


class Weight(NamedTuple):
    """A weight is one matrix in each of `layers`."""

    role: WeightRole
    module: str
    layers: tuple[int, ...]
    n: int
    k: int
    copies: int = 1

    @classmethod
    def of(cls, matrix: Matrix, layers: tuple[int, ...]) -> "Weight":
        return cls(matrix.role, matrix.module, layers, matrix.n, matrix.k, matrix.copies)

    @property
    def matrices(self) -> int:
        return len(self.layers) * self.copies
