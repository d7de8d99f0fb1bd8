"""Blocks of plain products: a dense feed-forward block, and the start of a draft layer."""

from dataclasses import dataclass

from perfdb.model.arrays import Floats
from perfdb.serving.models.architectures.blocks.block import Block, Calls
from perfdb.serving.models.kernel_calls.calls import Phase, Shape
from perfdb.serving.models.kernel_calls.site import Site
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.weights import Matrix


@dataclass(frozen=True, kw_only=True)
class Mlp(Block):
    module: str = "mlp"
    width: int
    is_gated: bool = True
    name: str = "mlp"

    def own_width(self, split: Parallelism) -> int:
        return -(-self.width // split.tp_size)

    def matrices(self, split: Parallelism) -> list[Matrix]:
        width = self.own_width(split)
        return [
            self.dense(f"{self.name}_up", "up_proj", (1 + self.is_gated) * width, self.hidden),
            self.dense(f"{self.name}_down", "down_proj", self.hidden, width),
        ]

    def transform_calls(self, site: Site, tokens: Floats, phase: Phase) -> Calls:
        yield from super().transform_calls(site, tokens, phase)
        width = self.own_width(site.parallelism)
        if self.is_gated:
            shape: Shape = {"num_tokens": tokens, "inter_size": width}
            yield site.fused("activation", "silu_and_mul", shape, 3 * tokens * width)
        else:
            yield site.elementwise(2 * tokens * width)


@dataclass(frozen=True, kw_only=True)
class DraftInput(Block):
    """Joins the model's last state with the next token's embedding."""

    module: str = "eh_proj"
    norms: int = 2
    collectives: int = 0

    def matrices(self, split: Parallelism) -> list[Matrix]:
        return [Matrix("input", "plain", self.module, self.hidden, 2 * self.hidden)]
