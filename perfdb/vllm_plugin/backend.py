"""The three classes that vLLM asks of an attention back end, for its releases 0.24.0 to 0.36.0.

They inherit the cache, the prefill and the projections from vLLM's own MLA, and replace only its decode.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from vllm.config import VllmConfig, get_current_vllm_config
from vllm.logger import init_logger
from vllm.model_executor.layers.attention.mla_attention import (
    MLACommonBackend,
    MLACommonDecodeMetadata,
    MLACommonImpl,
    MLACommonMetadataBuilder,
    QueryLenSupport,
)
from vllm.platforms import current_platform
from vllm.v1.attention.backend import AttentionCGSupport, MultipleOf

from perfdb.core.errors import PerfDBError
from perfdb.kernels.mla.latent_config import FASTEST_PAGE_SIZE, VALUE_WIDTH, VLLM_PAGE_MULTIPLE
from perfdb.kernels.tensors import gpu_at
from perfdb.vllm_plugin.configs import Decodes, recommended
from perfdb.vllm_plugin.refusals import DTYPES, FP8_CACHES, Setup, refusals
from perfdb.vllm_plugin.steps import Planner, Queries, Requests, Step, in_parts

logger = init_logger(f"vllm.{__name__}")  # vLLM shows only the loggers below its own

# As in vLLM's default back end, a request with at most these new tokens is a decode. Its prefill would
# project the whole context up again.
MAX_DECODE_TOKENS = 512


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@dataclass
class PerfdbMLADecodeMetadata(MLACommonDecodeMetadata):
    step: Step


class PerfdbMLAMetadataBuilder(MLACommonMetadataBuilder):
    """Plans each step once, for all its layers."""

    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH
    query_len_support = QueryLenSupport.VARLEN
    reorder_batch_threshold: int = 1  # which vLLM raises to a token and its drafts

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: VllmConfig, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        layer = vllm_config.compilation_config.static_forward_context[layer_names[0]]
        dtype = _name_of(vllm_config.model_config.dtype)
        decodes = Decodes(
            device=current_platform.get_device_name(device.index or 0),
            gpu=gpu_at(device),
            num_heads=layer.num_heads,
            page_size=kv_cache_spec.block_size,
            mla_dtype=dtype,
            kv_cache_dtype="fp8" if layer.kv_cache_dtype in FP8_CACHES else dtype,
            max_model_len=vllm_config.model_config.max_model_len,
            max_query_len=self.reorder_batch_threshold,
        )
        self.reorder_batch_threshold = max(MAX_DECODE_TOKENS, decodes.max_query_len)
        configs = recommended(decodes)
        logger.info_once("Using perfdb's MLA decode, with %s.", configs.origin)
        self._planner = Planner(decodes, configs)
        self._planner.compile_kernels(vllm_config.scheduler_config.max_num_batched_tokens, device)

    def _build_decode(
        self,
        block_table_tensor: torch.Tensor,
        seq_lens_device: torch.Tensor,
        max_seq_len: int,
        query_start_loc_cpu: torch.Tensor,
        query_start_loc_device: torch.Tensor,
        num_decode_tokens: int,
        **_: Any,
    ) -> PerfdbMLADecodeMetadata:
        requests = Requests(
            page_table=block_table_tensor,
            seq_lens=seq_lens_device,
            query_starts=query_start_loc_device,
            query_starts_cpu=query_start_loc_cpu,
            num_tokens=num_decode_tokens,
            max_seq_len=max_seq_len,
        )
        return PerfdbMLADecodeMetadata(
            block_table=block_table_tensor,
            seq_lens=seq_lens_device,
            dcp_tot_seq_lens=None,
            step=self._planner.plan(requests),
        )

    def build_for_cudagraph_capture(self, common_attn_metadata: Any) -> Any:
        metadata = super().build_for_cudagraph_capture(common_attn_metadata)
        metadata.decode.step = self._planner.for_graph(metadata.decode.step)
        return metadata


class PerfdbMLAImpl(MLACommonImpl):
    supports_pcp = False

    def __init__(self, **layer: Any) -> None:
        super().__init__(**layer)
        if self.kv_lora_rank != VALUE_WIDTH:
            raise PerfDBError(
                f"perfdb's MLA decode needs kv_lora_rank {VALUE_WIDTH}, not {self.kv_lora_rank}",
                "unsupported",
            )
        for name in ("alibi_slopes", "sliding_window", "logits_soft_cap"):
            if layer[name]:
                raise PerfDBError(f"perfdb's MLA decode does not support {name}", "unsupported")
        self.supports_quant_query_input = False  # the kernel widens an FP8 cache, and keeps the queries whole

    def forward_mqa(
        self, q: torch.Tensor | Queries, kv_c_and_k_pe_cache: torch.Tensor, attn_metadata: Any, layer: Any
    ) -> tuple[torch.Tensor, None]:
        step: Step = attn_metadata.decode.step
        if (
            not step.is_replayable
            and kv_c_and_k_pe_cache.is_cuda
            and torch.cuda.is_current_stream_capturing()
        ):
            raise PerfDBError(
                "vLLM is capturing a step whose plan perfdb would not renew; use cudagraph_mode PIECEWISE",
                "unsupported",
            )
        kv_scale = layer._k_scale_float if self.kv_cache_dtype in FP8_CACHES else 1.0
        return step.attend(in_parts(q), kv_c_and_k_pe_cache, self.scale, kv_scale), None


class PerfdbMLABackend(MLACommonBackend):
    supported_kv_cache_dtypes: ClassVar[list[str]] = ["auto", *DTYPES, *FP8_CACHES]

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"

    @staticmethod
    def get_builder_cls() -> type[PerfdbMLAMetadataBuilder]:
        return PerfdbMLAMetadataBuilder

    @staticmethod
    def get_impl_cls() -> type[PerfdbMLAImpl]:
        return PerfdbMLAImpl

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[Any]:
        return [MultipleOf(VLLM_PAGE_MULTIPLE)]

    @classmethod
    def get_preferred_block_size(cls, default_block_size: int) -> int:
        return FASTEST_PAGE_SIZE

    @classmethod
    def supported_kv_cache_layouts(cls) -> tuple[Any, ...]:
        """A layer's pages must lie together. 0.24.0 does not ask, and its MLA lays them so."""
        from vllm.v1.kv_cache_interface import KVCacheLayout

        return KVCacheLayout.LBNHC, KVCacheLayout.LBHNC

    @classmethod
    def supports_device_cpu_query_lens_mismatch(cls) -> bool:
        return False  # the host's lengths say whether a step is uniform

    @classmethod
    def validate_configuration(cls, **asked: Any) -> list[str]:
        """Returns the reasons for which vLLM refuses to start."""
        config = get_current_vllm_config()
        setup = Setup(
            sm_version=asked["device_capability"].to_int() if current_platform.is_cuda() else None,
            head_size=asked["head_size"],
            dtype=_name_of(asked["dtype"]),
            kv_cache_dtype=asked["kv_cache_dtype"] or "auto",
            use_mla=asked["use_mla"],
            use_sparse=asked["use_sparse"],
            use_batch_invariant=asked["use_batch_invariant"],
            calculate_kv_scales=getattr(config.cache_config, "calculate_kv_scales", False),  # gone in 0.36.0
            decode_context_parallel_size=config.parallel_config.decode_context_parallel_size,
            prefill_context_parallel_size=config.parallel_config.prefill_context_parallel_size,
        )
        return refusals(setup) or list(super().validate_configuration(**asked))
