"""Blocks that mix a token's residual streams, on every GPU alike."""

from dataclasses import dataclass

from perfdb.model.arrays import Floats
from perfdb.serving.models.architectures.blocks.block import Block, Calls
from perfdb.serving.models.kernel_calls.calls import Call, Phase, Shape, Table
from perfdb.serving.models.kernel_calls.site import Site
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.weights import Matrix

SITES = 2  # a layer mixes around its attention and around its feed-forward block


@dataclass(frozen=True, kw_only=True)
class HyperConnections(Block):
    """DeepSeek-V4 keeps several residual streams, and mixes them before and after each block."""

    module: str = "hc"
    norms: int = 0
    streams: int
    iterations: int  # of Sinkhorn's normalisation of the mixing matrix
    collectives: int = 0

    def matrices(self, split: Parallelism) -> list[Matrix]:
        n, k = SITES * (2 + self.streams) * self.streams, self.streams * self.hidden
        return [Matrix("hyper_connections", "plain", self.module, n, k)]

    def token_calls(self, site: Site, tokens: Floats, phase: Phase) -> Calls:
        sizes = {"num_sites": SITES, "hc_mult": self.streams, "hidden_size": self.hidden}
        for op_name in ("pre", "post"):
            table = Table(op_name, dimensions=tuple(sizes.items()))
            if site.tables.has(table):
                shape: Shape = {"num_tokens": tokens, "sinkhorn_iters": self.iterations, **sizes}
                yield Call(f"hyper_connections_{op_name}", table, shape)
            else:
                moved = SITES * 4 * tokens * self.streams * self.hidden
                yield site.guess(f"hyper_connections_{op_name}", 0, moved, "the hyper-connections")


@dataclass(frozen=True, kw_only=True)
class AttentionResiduals(Block):
    """Kimi-K3 gives each block a weighted sum of earlier layers' outputs, of which it keeps a few."""

    module: str = "res_proj"
    norms: int = 0
    mean_outputs: float
    collectives: int = 0

    def matrices(self, split: Parallelism) -> list[Matrix]:
        return [Matrix("attention_residuals", "plain", self.module, SITES, self.hidden)]

    def token_calls(self, site: Site, tokens: Floats, phase: Phase) -> Calls:
        yield site.elementwise(SITES * tokens * self.mean_outputs * self.hidden, kernels=SITES)
