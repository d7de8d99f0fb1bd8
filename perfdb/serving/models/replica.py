"""One copy of a model on its GPUs: what each of them holds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from perfdb.core.devices import Device
from perfdb.serving.models.architectures.architecture import Architecture, Group
from perfdb.serving.models.architectures.blocks.block import Block
from perfdb.serving.models.checkpoints.quantization import Quantization, WeightRole
from perfdb.serving.models.checkpoints.weight_formats import UNQUANTIZED, WeightFormat
from perfdb.serving.models.kernel_calls.calls import DeepEpMode
from perfdb.serving.models.kernel_calls.decode_kernels import DecodeKernel
from perfdb.serving.models.kernel_calls.dispatch import uses_all_to_all
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.weights import Weight

GIB = 2**30
Held = list[tuple[Weight, WeightFormat]]


class Shard(NamedTuple):
    """A shard is those layers of a group that the checkpoint stores alike."""

    block: Block
    layers: tuple[int, ...]
    formats: Mapping[str, WeightFormat]  # of the block's matrices, by their names


@dataclass(frozen=True)
class Replica:
    architecture: Architecture
    quantization: Quantization
    kv_cache_dtype: str
    device: Device
    parallelism: Parallelism
    holds_draft: bool = False  # for speculative decoding: the draft layer's weights and cache then count
    deepep_mode: DeepEpMode = "auto"  # which kernels take tokens to their experts, if it `uses_all_to_all`
    runs_perfdb_decode: bool = False  # in its latent attention, in place of the engine's kernel
    mla_decode: DecodeKernel | None = None  # that kernel; with None, any rows of the engine price it

    @property
    def layers(self) -> int:
        return self.architecture.layers

    @property
    def expert_layers(self) -> int:
        return self.architecture.expert_layers

    @property
    def joined_gpus(self) -> int:
        """So many GPUs wait for each other in a step. Without experts, attention ranks are independent."""
        return self.parallelism.stage_gpus if self.architecture.experts else self.parallelism.tp_size

    @cached_property
    def collectives_per_step(self) -> int:
        waits = sum(block.collectives * len(layers) for block, layers in self.architecture.groups)
        return waits if self.joined_gpus > 1 else 0

    @property
    def uses_all_to_all(self) -> bool:
        """It is true if tokens reach their experts by all-to-all, and not by gathering them everywhere."""
        return bool(self.architecture.experts) and uses_all_to_all(self.device, self.parallelism)

    @cached_property
    def shards(self) -> list[Shard]:
        return [shard for group in self.architecture.groups for shard in self._shards_of(group)]

    @cached_property
    def draft(self) -> "Replica":
        """It is a replica of the draft layer alone, which lies on the last pipeline stage."""
        split = self.parallelism._replace(pp_size=1)
        return replace(self, architecture=self.architecture.draft(), parallelism=split, holds_draft=False)

    @cached_property
    def logits_format(self) -> WeightFormat:
        return self.quantization.format_of("logits", "lm_head")

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._cut_blocks()))

    def weights(self) -> Held:
        """Returns the weights on a GPU of the fullest pipeline stage, each with its format."""
        return self._fullest_weights

    @cached_property
    def weights_gib(self) -> float:
        return _gib(self.weights())

    def main_dtype(self, role: WeightRole) -> str:
        """Returns the type that most of the role's weights have."""
        counts: Counter[str] = Counter()
        for block, layers, formats in self.shards:
            for matrix in block.matrices(self.parallelism):
                counts[formats[matrix.name].dtype] += (
                    (matrix.role == role) * len(layers) * matrix.n * matrix.k
                )
        return counts.most_common(1)[0][0]

    def state_bytes(self, length: float) -> float:
        """Returns the cache and recurrent state of a request of this length, on the fullest GPU."""
        split, dtype = self.parallelism, self.kv_cache_dtype
        return max(
            sum(len(shard.layers) * shard.block.state_bytes(split, dtype, length) for shard in stage)
            for stage in self._stages
        )

    @cached_property
    def cached_shards(self) -> list[Shard]:
        """Returns the shards of the pipeline stage that keeps the most for a request."""
        split, dtype, length = self.parallelism, self.kv_cache_dtype, self.architecture.context_length or 1
        return max(
            self._stages,
            key=lambda stage: sum(
                len(each.layers) * each.block.state_bytes(split, dtype, length) for each in stage
            ),
        )

    @cached_property
    def _stages(self) -> list[list[Shard]]:
        """Layers are dealt out in runs as even as can be."""
        stages: list[list[Shard]] = [[] for _ in range(self.parallelism.pp_size)]
        for shard in self.shards:
            by_stage = defaultdict(list)
            for layer in shard.layers:
                by_stage[min(layer * len(stages) // self.layers, len(stages) - 1)].append(layer)
            for stage, layers in by_stage.items():
                stages[stage].append(shard._replace(layers=tuple(layers)))
        stages[-1] += self.draft.shards if self.holds_draft else []
        return stages

    @cached_property
    def _fullest_weights(self) -> Held:
        return max((list(self._weights_of(stage)) for stage in range(len(self._stages))), key=_gib)

    def _weights_of(self, stage: int) -> Iterator[tuple[Weight, WeightFormat]]:
        model, split = self.architecture, self.parallelism
        for block, layers, formats in self._stages[stage]:
            yield from ((Weight.of(m, layers), formats[m.name]) for m in block.matrices(split))
        yield Weight("plain", "rotary_emb", (0,), model.rotary_entries, 1), UNQUANTIZED
        logits = Weight.of(model.logits(split), (0,))
        if stage == 0:
            embedding = logits._replace(role="embedding", module="model.embed_tokens")
            yield embedding, self.quantization.format_of(embedding.role, embedding.module)
            encoder = Weight("encoder", "encoder", (0,), model.encoder_parameters // split.tp_size, 1)
            yield encoder, UNQUANTIZED
        if stage == split.pp_size - 1 and (stage > 0 or not model.tied_embeddings):
            yield logits, self.logits_format

    def _shards_of(self, group: Group) -> Iterator[Shard]:
        matrices = group.block.matrices(self.parallelism)
        by_formats = defaultdict(list)
        for layer in group.layers:
            by_formats[tuple(self.quantization.format_of(m.role, m.module, layer) for m in matrices)].append(
                layer
            )
        for formats, layers in by_formats.items():
            named = {matrix.name: each for matrix, each in zip(matrices, formats, strict=True)}
            yield Shard(group.block.on_device(self.device), tuple(layers), named)

    def _cut_blocks(self) -> Iterator[str]:
        for block, _, formats in self.shards:
            for own, whole in zip(
                block.matrices(self.parallelism), block.matrices(Parallelism()), strict=True
            ):
                weights = formats[own.name]
                if own.k < whole.k and own.k % weights.scale_block:
                    field = "moe_tp_size" if own.role == "experts" else "tp_size"
                    yield (
                        f"{field} {getattr(self.parallelism, field)} cuts a scale block of {own.module}: "
                        f"{own.k} of {whole.k} is no multiple of {weights.dtype}'s block of "
                        f"{weights.scale_block}, so an engine must pad it or refuse"
                    )


def _gib(held: Held) -> float:
    return sum(weight.matrices * stored.bytes(weight.n, weight.k) for weight, stored in held) / GIB
