"""A decoder, as groups of layers that have a block in common."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from perfdb.core.errors import PerfDBError
from perfdb.serving.models.architectures.blocks.block import Block
from perfdb.serving.models.architectures.blocks.experts import Experts
from perfdb.serving.models.architectures.blocks.linear_attention import GatedDeltaNet
from perfdb.serving.models.architectures.blocks.mamba import Mamba
from perfdb.serving.models.architectures.blocks.mlp import DraftInput, Mlp
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.weights import Matrix, Weight

MAX_GROUPS = 64  # each is priced apart; the most varied of the published models has about a dozen


class Group(NamedTuple):
    block: Block
    layers: tuple[int, ...]


def grouped(layers: Iterable[Iterable[Block]], first: int = 0) -> tuple[Group, ...]:
    """Groups the layers by their blocks, given the blocks of each layer in order."""
    found: defaultdict[Block, list[int]] = defaultdict(list)
    for layer, blocks in enumerate(layers, first):
        for block in blocks:
            found[block].append(layer)
        if len(found) > MAX_GROUPS:
            raise PerfDBError(f"the config has more than {MAX_GROUPS} different blocks", "too_large")
    return tuple(Group(block, tuple(indices)) for block, indices in found.items())


@dataclass(frozen=True)
class Architecture:
    layers: int
    hidden: int
    vocabulary: int
    groups: tuple[Group, ...]
    tied_embeddings: bool = False
    draft_layers: int = 0  # that the checkpoint has for speculative decoding
    encoder_parameters: int = 0  # of images and sound; they take memory, but a text request runs none
    rotary_entries: int = 0  # in the table of cosines and sines that engines keep for every position
    model_type: str = ""  # of the text model, as Transformers names it; engines have rules by it
    context_length: int = 0  # in tokens; 0 if the config states none

    def has(self, kind: type[Block]) -> bool:
        return any(isinstance(block, kind) for block, _ in self.groups)

    @cached_property
    def experts(self) -> Experts | None:
        return next((block for block, _ in self.groups if isinstance(block, Experts)), None)

    @cached_property
    def expert_layers(self) -> int:
        return sum(len(layers) for block, layers in self.groups if isinstance(block, Experts))

    @cached_property
    def recurrent_layers(self) -> int:
        return sum(len(layers) for block, layers in self.groups if block.mixes_tokens and not _grows(block))

    @cached_property
    def state_dtype(self) -> str | None:
        """It is the type of the recurrent layers' state, or None if the model has no such layers."""
        recurrent = (block for block, _ in self.groups if isinstance(block, GatedDeltaNet | Mamba))
        return next((block.state_dtype for block in recurrent), None)

    @cached_property
    def mlp_width(self) -> int:
        """It is the width of the widest dense block, or 0 if there is none."""
        return max((block.width for block, _ in self.groups if isinstance(block, Mlp)), default=0)

    @property
    def parameters(self) -> int:
        """The count leaves out the draft layers, norms and biases."""
        whole = Parallelism()
        weights = (
            Weight.of(matrix, layers) for block, layers in self.groups for matrix in block.matrices(whole)
        )
        inner = sum(weight.matrices * weight.n * weight.k for weight in weights)
        return inner + self.vocabulary * self.hidden * (2 - self.tied_embeddings) + self.encoder_parameters

    def logits(self, split: Parallelism) -> Matrix:
        return Matrix("logits", "logits", "lm_head", -(-self.vocabulary // split.tp_size), self.hidden)

    def draft(self) -> Self:
        """Returns one more layer, of the last attention whose cache grows and the last MLP or experts."""
        in_order = [block for block, _ in sorted(self.groups, key=lambda group: group.layers[-1])]
        mixers = [block for block in in_order if block.mixes_tokens]
        chosen = [block for block in mixers if _grows(block)][-1:] or mixers[-1:]
        chosen += [block for block in in_order if isinstance(block, Mlp | Experts)][-1:]
        groups = grouped([[DraftInput(hidden=self.hidden), *chosen]], first=self.layers)
        return replace(self, layers=1, groups=groups)


def _grows(block: Block) -> bool:
    short, long = (block.state_bytes(Parallelism(), "bfloat16", length) for length in (1, 2))
    return long > short
