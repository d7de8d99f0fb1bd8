"""The start of a draft layer, which joins the model's last state with the next token's embedding."""

from dataclasses import dataclass

from perfdb.serving.models.architectures.blocks.block import Block
from perfdb.serving.models.architectures.weights import Matrix
from perfdb.serving.models.parallelism import Parallelism


@dataclass(frozen=True, kw_only=True)
class DraftInput(Block):
    module: str = "eh_proj"
    norms: int = 2
    collectives: int = 0

    def matrices(self, split: Parallelism) -> list[Matrix]:
        return [Matrix("input", "plain", self.module, self.hidden, 2 * self.hidden)]
