"""What `benchmarks.vllm_attention` adds to vLLM's worker, which imports this module for `WorkerExtension`.

It registers `--load-format scaled`. With PERFDB_COMPARE_ATTENTION set, it also gives the CUSTOM back end a
form whose layers run vLLM's own decode on the same inputs. The differences add up on the GPU, so the replays
of CUDA graphs are compared too.
"""

import os
from dataclasses import dataclass, replace
from typing import Any

import torch
from vllm.model_executor.layers.attention.mla_attention import MLAAttention
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.base_loader import BaseModelLoader
from vllm.v1.attention.backends.mla.flashattn_mla import FlashAttnMLAImpl, FlashAttnMLAMetadataBuilder
from vllm.v1.attention.backends.mla.flashmla import FlashMLAImpl, FlashMLAMetadataBuilder
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

from perfdb.kernels.mla.latent_config import FASTEST_PAGE_SIZE
from perfdb.vllm_plugin.backend import (
    PerfdbMLABackend,
    PerfdbMLADecodeMetadata,
    PerfdbMLAImpl,
    PerfdbMLAMetadataBuilder,
)
from perfdb.vllm_plugin.refusals import FP8_CACHES

KV_SCALE = 2**-4  # not 1, so that leaving it out would show; and a power of two, so that widening is exact
# At full gain each layer would add the tokens' mean to all of them, until deep layers saw them as alike.
INTO_RESIDUAL, RESIDUAL_GAIN = ("o_proj", "down_proj", "w2_weight"), 0.1
SHARED_PAGE = 8  # requests that have the same page here share a prefix which a plan should find
STEPS = ("graph, one token", "graph, drafts", "eager, one token", "eager, drafts", "eager, ragged")
COMPARISONS = (*STEPS, "FlashMLA")  # the steps are compared with FlashAttention-3
SUMS = ("rows", "requests_sharing", "error", "from_equal_scores")


class ScaledLoader(BaseModelLoader):
    """Random weights that keep activations near 1. Those of `dummy` make all scores and routes alike."""

    def download_model(self, model_config: Any) -> None:
        pass

    @torch.no_grad()
    def load_weights(self, model: torch.nn.Module, model_config: Any) -> None:
        for seed, (name, weights) in enumerate(model.named_parameters()):
            if weights.dim() < 2:
                weights.fill_(float("norm" in name))
            else:
                spread = 1.0 if "embed_tokens" in name else weights.shape[-1] ** -0.5
                spread *= RESIDUAL_GAIN if any(part in name for part in INTO_RESIDUAL) else 1
                weights.normal_(0, spread, generator=torch.Generator(weights.device).manual_seed(seed))

    def load_model(self, *args: Any, **kwargs: Any) -> torch.nn.Module:
        model: torch.nn.Module = super().load_model(*args, **kwargs)
        for layer in _layers(model):
            if layer.kv_cache_dtype in FP8_CACHES:
                layer._k_scale.fill_(KV_SCALE)
                layer._k_scale_float = KV_SCALE
        return model


def _layers(model: torch.nn.Module) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, MLAAttention)]


@dataclass
class ComparedDecodeMetadata(PerfdbMLADecodeMetadata):
    fa3: Any
    flashmla: Any


class ComparedBuilder(PerfdbMLAMetadataBuilder):
    """vLLM's default is FlashAttention-3, and for an FP8 cache FlashMLA, which takes only uniform steps."""

    with_flashmla = False

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        rest = layer_names, vllm_config, device
        super().__init__(kv_cache_spec, *rest)
        self._fa3 = FlashAttnMLAMetadataBuilder(
            replace(kv_cache_spec, dtype=vllm_config.model_config.dtype), *rest
        )
        self._flashmla = FlashMLAMetadataBuilder(kv_cache_spec, *rest)

    def _build_decode(self, *args: Any, **kwargs: Any) -> ComparedDecodeMetadata:
        own = super()._build_decode(*args, **kwargs)
        with_flashmla = self.with_flashmla and own.step.is_uniform and not own.step.is_replayable
        return ComparedDecodeMetadata(
            **vars(own),
            fa3=self._fa3._build_decode(*args, **kwargs),
            flashmla=self._flashmla._build_decode(*args, **kwargs) if with_flashmla else None,
        )


class ComparedImpl(PerfdbMLAImpl):
    def __init__(self, **layer: Any) -> None:
        super().__init__(**layer)
        self._fa3, self._flashmla = (
            FlashAttnMLAImpl(**layer | {"kv_cache_dtype": "auto"}),
            FlashMLAImpl(**layer),
        )
        self._fa3.dcp_world_size = 1  # a layer tells only its own implementation
        self.sums = torch.zeros((len(COMPARISONS), len(SUMS)), dtype=torch.float64)
        self.worst = torch.zeros(len(COMPARISONS), dtype=torch.float32)

    def forward_mqa(
        self, q: Any, kv_c_and_k_pe_cache: torch.Tensor, attn_metadata: Any, layer: Any
    ) -> tuple[torch.Tensor, None]:
        cache, decode = kv_c_and_k_pe_cache, attn_metadata.decode
        out, _ = super().forward_mqa(q, cache, attn_metadata, layer)
        wide = cache.to(out.dtype).mul_(KV_SCALE) if self.kv_cache_dtype in FP8_CACHES else cache
        for_fa3 = replace(attn_metadata, decode=decode.fa3)
        expected, _ = self._fa3.forward_mqa(q, wide, for_fa3, layer)
        equal, _ = self._fa3.forward_mqa(tuple(part * 0 for part in q), wide, for_fa3, layer)

        in_graph = out.is_cuda and torch.cuda.is_current_stream_capturing()
        tokens = "drafts" if decode.step.calls[0].query_len > 1 else "one token"
        step = f"{'graph' if in_graph else 'eager'}, {tokens if decode.step.is_uniform else 'ragged'}"
        self._add(step, attn_metadata, out, expected, equal)
        if decode.flashmla is not None:
            for_flashmla = replace(attn_metadata, decode=decode.flashmla)
            narrow = torch.cat(q, -1).to(cache.dtype)  # as the layer does, at a query's scale of 1
            expected, _ = self._flashmla.forward_mqa(narrow, cache, for_flashmla, layer)
            self._add("FlashMLA", attn_metadata, out, expected, equal)
        return out, None

    def _add(
        self, comparison: str, metadata: Any, out: torch.Tensor, expected: torch.Tensor, equal: torch.Tensor
    ) -> None:
        """A row is one head of one token. A graph's padding is left out."""
        is_live = torch.arange(len(out), device=out.device) < metadata.query_start_loc[metadata.num_decodes]

        def from_expected(other: torch.Tensor) -> torch.Tensor:
            distance = (other.float() - expected.float()).norm(dim=-1) / expected.float().norm(dim=-1)
            return torch.where(is_live[:, None], distance, 0.0)

        pages = metadata.decode.block_table[:, SHARED_PAGE]
        has_page = metadata.decode.seq_lens > (SHARED_PAGE + 1) * FASTEST_PAGE_SIZE
        is_sharing = has_page & (((pages[:, None] == pages) & has_page).sum(1) > 1)
        errors, place = from_expected(out), COMPARISONS.index(comparison)
        sums = is_live.sum() * self.num_heads, is_sharing.sum(), errors.sum(), from_expected(equal).sum()
        self.sums[place].add_(torch.stack([each.double() for each in sums]))
        self.worst[place].copy_(torch.maximum(self.worst[place], errors.nan_to_num(torch.inf).max()))


class ComparedBackend(PerfdbMLABackend):
    @staticmethod
    def get_builder_cls() -> type[ComparedBuilder]:
        return ComparedBuilder

    @staticmethod
    def get_impl_cls() -> type[ComparedImpl]:
        return ComparedImpl


@torch.inference_mode()
def take_comparisons(model: torch.nn.Module) -> list[dict[str, Any]]:
    """Returns a record for each layer and kind of step that ran since the last call. Errors are relative."""
    records = []
    for number, layer in enumerate(_layers(model)):
        for comparison, sums, worst in zip(
            COMPARISONS, layer.impl.sums.tolist(), layer.impl.worst.tolist(), strict=True
        ):
            if sums[0]:
                record = dict(zip(SUMS, sums, strict=True)) | {"worst": worst}
                # As text, since vLLM's JSON cannot hold the NaN of a broken layer.
                records.append({"layer": number, "step": comparison} | {k: str(v) for k, v in record.items()})
        layer.impl.sums.zero_()
        layer.impl.worst.zero_()
    return records


class WorkerExtension:
    """vLLM adds these methods to its worker, and POST /collective_rpc calls them."""

    def take_comparisons(self: Any) -> list[dict[str, Any]]:
        return take_comparisons(self.get_model())

    def compare_with_flashmla(self) -> None:
        ComparedBuilder.with_flashmla = True


register_model_loader("scaled")(ScaledLoader)
if os.environ.get("PERFDB_COMPARE_ATTENTION"):
    register_backend(AttentionBackendEnum.CUSTOM, f"{__name__}.ComparedBackend")
