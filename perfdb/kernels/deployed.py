"""Calls into the kernels that engines deploy, imported from wherever they are installed."""

import importlib
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from importlib import metadata
from typing import Any, NamedTuple

import torch
from packaging.version import Version

from perfdb.kernels.dense import Attention, Packed
from perfdb.kernels.gpu import cdiv
from perfdb.kernels.mla.decode_bench import SM_SCALE, DecodeInputs
from perfdb.kernels.mla.latent_config import KEY_WIDTH, VALUE_WIDTH
from perfdb.kernels.mla.prefill_bench import packed
from perfdb.kernels.mla.sparse_bench import SparseInputs

Call = Callable[[], torch.Tensor]
SGLANG_MAX_SPLITS = 256  # its budget for a long-context model on a GPU of 129 to 256 SMs
FLASHMLA_PAGE_SIZE, FLASHMLA_HEADS = 64, 64  # its sparse kernels take a multiple of these heads,
FLASHMLA_FEWER_HEADS_FROM = Version("0.35.0")  # but in this vLLM the one for prefill also takes fewer
# vLLM hands FlashMLA's sparse decode all the tokens as one sequence below these heads. With more heads it
# makes each decode a sequence, of which a step has this many at most.
VLLM_SEPARATE_HEADS, VLLM_MAX_SEQS = 32, 1024


class EntryPoint(NamedTuple):
    """A function inside another package, where it may move or change in any release."""

    package: str
    known_release: str
    module: str
    function: str
    parameters: str  # those that perfdb passes, all by name

    def load(self) -> Callable[..., Any]:
        try:
            found: Callable[..., Any] = getattr(importlib.import_module(self.module), self.function)
            inspect.signature(found).bind(**dict.fromkeys(self.parameters.split()))
        except (ImportError, OSError, AttributeError, TypeError) as error:
            raise ImportError(
                f"it calls {self.module}.{self.function} as {self.package} {self.known_release} has it, "
                f"and that is missing or has changed ({error})"
            ) from None
        return found


_FLASHMLA = ("vllm", "0.35.0", "vllm.third_party.flashmla.flash_mla_interface")
_VLLM_FA3 = ("vllm", "0.24.0", "vllm.vllm_flash_attn", "flash_attn_varlen_func")
_VLLM_FA3_COMMON = "q k v cu_seqlens_q max_seqlen_q max_seqlen_k causal fa_version"
_VLLM_FA3_PAGED = f"{_VLLM_FA3_COMMON} q_v seqused_k block_table softmax_scale scheduler_metadata num_splits"
ENTRY_POINTS = {
    "vllm_decode": EntryPoint(
        *("vllm", "0.35.0", "vllm.v1.attention.ops.triton_decode_attention", "decode_attention_fwd"),
        "q k_buffer v_buffer o lse req_to_token b_seq_len attn_logits num_kv_splits sm_scale page_size "
        "k_scale v_scale is_mla",
    ),
    "sglang_decode": EntryPoint(
        *("sglang", "1.0.1", "sglang.kernels.ops.attention.decode_attention", "decode_attention_fwd"),
        "q k_buffer v_buffer o kv_indptr kv_indices attn_logits attn_lse num_kv_splits max_kv_splits "
        "sm_scale k_scale v_scale has_mla",
    ),
    "sglang_sparse": EntryPoint(
        *(
            "sglang",
            "1.0.1",
            "sglang.kernels.ops.attention.dsa.triton_sparse_mla_prefill",
            "sparse_mla_prefill",
        ),
        "q kv indices sm_scale topk_length",
    ),
    "vllm_moe": EntryPoint(
        *(
            "vllm",
            "0.35.0",
            "vllm.model_executor.layers.fused_moe.fused_moe",
            "invoke_fused_moe_triton_kernel",
        ),
        "A B C A_scale B_scale topk_weights sorted_token_ids expert_ids num_tokens_post_padded "
        "mul_routed_weight top_k config compute_type use_fp8_w8a8 use_int8_w8a8 use_int8_w8a16 "
        "use_int4_w4a16 per_channel_quant block_shape",
    ),
    "flashmla_decode": EntryPoint(
        *_FLASHMLA,
        "flash_mla_with_kvcache",
        "q k_cache block_table cache_seqlens head_dim_v tile_scheduler_metadata softmax_scale causal",
    ),
    "flashmla_fp8_decode": EntryPoint(
        *("vllm", "0.24.0", "vllm.v1.attention.ops.flashmla", "flash_mla_with_kvcache_fp8"),
        "q k_cache block_table cache_seqlens head_dim_v tile_scheduler_metadata num_splits softmax_scale "
        "causal descale_q descale_k",
    ),
    "flashmla_sparse": EntryPoint(*_FLASHMLA, "flash_mla_sparse_fwd", "q kv indices sm_scale"),
    "flashmla_sparse_decode": EntryPoint(
        *_FLASHMLA,
        "flash_mla_with_kvcache",
        "q k_cache block_table cache_seqlens head_dim_v tile_scheduler_metadata softmax_scale "
        "is_fp8_kvcache indices",
    ),
    "vllm_fa3_decode": EntryPoint(*_VLLM_FA3, _VLLM_FA3_PAGED),
    "vllm_fa3_sparse": EntryPoint(*_VLLM_FA3, _VLLM_FA3_PAGED),
    "vllm_fa3_prefill": EntryPoint(*_VLLM_FA3, f"{_VLLM_FA3_COMMON} cu_seqlens_k"),
    "fa3": EntryPoint("fa3-fwd", "0.0.3", "fa3_fwd_interface", "flash_attn_func", "q k v causal"),
    "fa3_decode": EntryPoint(
        *("fa3-fwd", "0.0.3", "fa3_fwd_interface", "flash_attn_with_kvcache"),
        "q k_cache v_cache qv cache_seqlens softmax_scale causal scheduler_metadata",
    ),
    "fa3_varlen": EntryPoint(
        *("fa3-fwd", "0.0.3", "fa3_fwd_interface", "flash_attn_varlen_func"),
        "q k v cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k causal",
    ),
}


def version(name: str) -> str:
    """Of the package that holds the entry point. Raises ImportError if it cannot be called."""
    entry = ENTRY_POINTS[name]
    try:
        installed = metadata.version(entry.package)
    except metadata.PackageNotFoundError:
        raise ImportError(f"{entry.package} is not installed; release {entry.known_release} works") from None
    entry.load()
    return installed


def _one_token(inputs: DecodeInputs) -> torch.Tensor:
    if inputs.q.shape[1] != 1:
        raise NotImplementedError("this kernel takes one query token a sequence")
    return inputs.q[:, 0]


def vllm_decode(inputs: DecodeInputs, config: Mapping[str, Any]) -> Call:
    q, cache, splits = _one_token(inputs), inputs.kv_cache[:, :, None], config["num_kv_splits"]
    out, one = q.new_empty((*q.shape[:2], VALUE_WIDTH)), torch.ones((), device=q.device)
    return _filling(
        out,
        ENTRY_POINTS["vllm_decode"].load(),
        q=q,
        k_buffer=cache,
        v_buffer=cache[..., :VALUE_WIDTH],
        lse=one.new_empty(q.shape[:2]),
        req_to_token=inputs.page_table,
        b_seq_len=inputs.seq_lens,
        attn_logits=one.new_empty((*q.shape[:2], splits, VALUE_WIDTH + 1)),
        num_kv_splits=splits,
        page_size=cache.shape[1],
        k_scale=one,
        v_scale=one,
        is_mla=True,
    )


def sglang_decode(inputs: DecodeInputs, config: Mapping[str, Any]) -> Call:
    q, lengths, page_size = _one_token(inputs), inputs.seq_lens, inputs.kv_cache.shape[1]
    cache = inputs.kv_cache.flatten(0, 1)[:, None]
    slots = (
        inputs.page_table[:, :, None].long() * page_size + torch.arange(page_size, device=q.device)
    ).flatten(1)
    splits = -(-lengths.long() * config["num_kv_splits"] // lengths.max())  # in proportion, rounded up
    partial_shape = (*q.shape[:2], SGLANG_MAX_SPLITS)
    return _filling(
        q.new_empty((*q.shape[:2], VALUE_WIDTH)),
        ENTRY_POINTS["sglang_decode"].load(),
        q=q,
        k_buffer=cache,
        v_buffer=cache[..., :VALUE_WIDTH],
        kv_indptr=torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int(),
        kv_indices=slots[torch.arange(slots.shape[1], device=q.device) < lengths[:, None]],
        attn_logits=q.new_empty((*partial_shape, VALUE_WIDTH), dtype=torch.float32),
        attn_lse=q.new_empty(partial_shape, dtype=torch.float32),
        num_kv_splits=splits.int(),
        max_kv_splits=SGLANG_MAX_SPLITS,
        k_scale=1.0,
        v_scale=1.0,
        has_mla=True,
    )


def _filling(out: torch.Tensor, function: Callable[..., Any], **arguments: Any) -> Call:
    out.fill_(torch.nan)  # so that what an earlier config left in this memory cannot pass for a result

    def call() -> torch.Tensor:
        function(o=out, sm_scale=SM_SCALE, **arguments)
        return out

    return call


def _flashmla_schedule(entry: EntryPoint) -> Any:
    """The first call fills it in. Engines share it between layers, so it is not timed."""
    return importlib.import_module(entry.module).get_mla_metadata()[0]


def _paged_flashmla(entry: EntryPoint, inputs: DecodeInputs, schedule: Any, **more: Any) -> Call:
    attend = partial(
        entry.load(),
        q=inputs.q,
        k_cache=inputs.kv_cache[:, :, None],
        block_table=inputs.page_table,
        cache_seqlens=inputs.seq_lens,
        head_dim_v=VALUE_WIDTH,
        tile_scheduler_metadata=schedule,
        softmax_scale=SM_SCALE,
        **more,
    )
    return lambda: attend()[0]


def flashmla_decode(inputs: DecodeInputs, config: Mapping[str, Any]) -> Call:
    if inputs.kv_cache.shape[1] != FLASHMLA_PAGE_SIZE:
        raise NotImplementedError("FlashMLA's dense decode takes pages of 64 tokens")
    if inputs.kv_cache.dtype == torch.float8_e4m3fn:
        return _flashmla_fp8_decode(inputs)
    _require_unquantized(inputs, "FlashMLA's 16-bit decode")
    entry = ENTRY_POINTS["flashmla_decode"]
    return _paged_flashmla(entry, inputs, _flashmla_schedule(entry), causal=inputs.q.shape[1] > 1)


def _flashmla_fp8_decode(inputs: DecodeInputs) -> Call:
    """vLLM's default for an fp8 cache. It rounds weights to fp8 too, and queries, which here is not timed.

    It may multiply unused slots by zero, so it reads a copy of the cache that has no NaN.
    """
    q, cache, table, lengths = inputs
    entry, one = ENTRY_POINTS["flashmla_fp8_decode"], torch.ones(1, device=q.device)
    make_schedule = importlib.import_module(entry.module).get_mla_metadata_dense_fp8
    schedule, splits = make_schedule(lengths, q.shape[1] * q.shape[2], 1)
    rounded = DecodeInputs(q.to(cache.dtype), cache.to(q.dtype).nan_to_num_().to(cache.dtype), table, lengths)
    return _paged_flashmla(
        entry, rounded, schedule, num_splits=splits, causal=True, descale_q=one, descale_k=one
    )


def _without_pages(inputs: DecodeInputs) -> torch.Tensor:
    """The cache as [batch, longest, 1, 576], padded with zeros."""
    lengths, page_size = inputs.seq_lens.tolist(), inputs.kv_cache.shape[1]
    padded = inputs.kv_cache.new_zeros((len(lengths), max(lengths), 1, KEY_WIDTH))
    for row, pages, length in zip(padded, inputs.page_table, lengths, strict=True):
        row[:length, 0] = inputs.kv_cache[pages[: cdiv(length, page_size)]].flatten(0, 1)[:length]
    return padded


def _fa3_schedule(entry: EntryPoint, inputs: DecodeInputs, longest: int, **more: Any) -> Any:
    """Engines share it between layers, so it is not timed."""
    batch, query_len, heads, _ = inputs.q.shape
    return importlib.import_module(entry.module).get_scheduler_metadata(
        batch_size=batch,
        max_seqlen_q=query_len,
        max_seqlen_k=longest,
        num_heads_q=heads,
        num_heads_kv=1,
        headdim=KEY_WIDTH - VALUE_WIDTH,
        headdim_v=VALUE_WIDTH,
        cache_seqlens=inputs.seq_lens,
        **more,
    )


def fa3_decode(inputs: DecodeInputs, config: Mapping[str, Any]) -> Call:
    """The fa3-fwd build has no pages, so it reads a copy of the cache with a row for each sequence."""
    if not inputs.kv_cache.dtype == inputs.q.dtype == torch.bfloat16:
        raise NotImplementedError("fa3-fwd's MLA decode takes bfloat16 queries and a bfloat16 cache")
    entry, cache = ENTRY_POINTS["fa3_decode"], _without_pages(inputs)
    attend, causal = entry.load(), inputs.q.shape[1] > 1
    schedule = _fa3_schedule(entry, inputs, cache.shape[1], causal=causal)
    return partial(
        attend,
        q=inputs.q[..., VALUE_WIDTH:],
        qv=inputs.q[..., :VALUE_WIDTH],
        k_cache=cache[..., VALUE_WIDTH:],
        v_cache=cache[..., :VALUE_WIDTH],
        cache_seqlens=inputs.seq_lens,
        softmax_scale=SM_SCALE,
        causal=causal,
        scheduler_metadata=schedule,
    )


def _paged_fa3(
    entry: EntryPoint, inputs: DecodeInputs, longest: int, num_splits: int, schedule: torch.Tensor | None
) -> Call:
    """It may multiply unused slots by zero, so it reads a copy of the cache that has no NaN."""
    q, cache = inputs.q.flatten(0, 1), inputs.kv_cache.nan_to_num()[:, :, None]
    return partial(
        entry.load(),
        q=q[..., VALUE_WIDTH:],
        q_v=q[..., :VALUE_WIDTH],
        k=cache[..., VALUE_WIDTH:],
        v=cache[..., :VALUE_WIDTH],
        cu_seqlens_q=_query_starts(inputs),
        max_seqlen_q=inputs.q.shape[1],
        max_seqlen_k=longest,
        seqused_k=inputs.seq_lens,
        block_table=inputs.page_table,
        softmax_scale=SM_SCALE,
        causal=True,
        fa_version=3,
        scheduler_metadata=schedule,
        num_splits=num_splits,
    )


def _query_starts(inputs: DecodeInputs) -> torch.Tensor:
    batch, query_len = inputs.q.shape[:2]
    return query_len * torch.arange(batch + 1, dtype=torch.int32, device=inputs.q.device)


def _require_unquantized(inputs: DecodeInputs | SparseInputs, kernel: str) -> None:
    if inputs.kv_cache.dtype != inputs.q.dtype:
        raise NotImplementedError(f"{kernel} takes a cache of the queries' type")


def vllm_fa3_decode(inputs: DecodeInputs, config: Mapping[str, Any]) -> Call:
    """`num_splits` is a bound, and with 0 the kernel chooses one."""
    _require_unquantized(inputs, "FlashAttention-3")
    entry, longest = ENTRY_POINTS["vllm_fa3_decode"], int(inputs.seq_lens.max())
    schedule = _fa3_schedule(
        entry,
        inputs,
        longest,
        qkv_dtype=inputs.q.dtype,
        page_size=inputs.kv_cache.shape[1],
        cu_seqlens_q=_query_starts(inputs),
        causal=True,
        num_splits=config["num_splits"],
    )
    return _paged_fa3(entry, inputs, longest, config["num_splits"], schedule)


def vllm_fa3_sparse(inputs: SparseInputs, config: Mapping[str, Any]) -> Call:
    """As in vLLM 0.36.0, a list of keys is a row of one-token pages, and each call makes its own schedule."""
    _require_unquantized(inputs, "FlashAttention-3")
    q, cache, indices = inputs
    paged = DecodeInputs(q[:, None], cache[:, None], indices, (indices >= 0).sum(1).int())
    return _paged_fa3(ENTRY_POINTS["vllm_fa3_sparse"], paged, indices.shape[1], 0, None)


def _with_heads_padded(q: torch.Tensor) -> torch.Tensor:
    """vLLM pays for this copy in each call. Here it is not timed."""
    return torch.nn.functional.pad(q, (0, 0, 0, -q.shape[1] % FLASHMLA_HEADS))


def flashmla_sparse(inputs: SparseInputs, config: Mapping[str, Any]) -> Call:
    _require_unquantized(inputs, "FlashMLA's sparse prefill")
    attend, (q, cache, indices) = ENTRY_POINTS["flashmla_sparse"].load(), inputs
    heads = q.shape[1]
    if Version(version("flashmla_sparse")) < FLASHMLA_FEWER_HEADS_FROM:
        q = _with_heads_padded(q)
    return lambda: attend(q=q, kv=cache[:, None], indices=indices[:, None], sm_scale=SM_SCALE)[0][:, :heads]


def flashmla_sparse_decode(inputs: SparseInputs, config: Mapping[str, Any]) -> Call:
    """It may read slots that no list names, so it gets a copy of the cache with zeros for their NaN."""
    (q, cache, indices), entry = inputs, ENTRY_POINTS["flashmla_sparse_decode"]
    if cache.dtype != torch.uint8 or q.dtype != torch.bfloat16:
        raise NotImplementedError("FlashMLA's sparse decode takes bfloat16 queries and an fp8_ds_mla cache")
    attend, (tokens, heads, _) = entry.load(), q.shape
    cache = cache.masked_fill((cache == 0xFF).all(1, keepdim=True), 0)
    cache = torch.nn.functional.pad(cache, (0, 0, 0, -len(cache) % FLASHMLA_PAGE_SIZE))
    axis = 0 if heads < VLLM_SEPARATE_HEADS or tokens > VLLM_MAX_SEQS else 1
    call = partial(
        attend,
        q=_with_heads_padded(q).unsqueeze(axis),
        k_cache=cache.unflatten(0, (-1, FLASHMLA_PAGE_SIZE, 1)),
        block_table=None,
        cache_seqlens=None,
        head_dim_v=VALUE_WIDTH,
        tile_scheduler_metadata=_flashmla_schedule(entry),
        softmax_scale=SM_SCALE,
        is_fp8_kvcache=True,
        indices=indices.unsqueeze(axis),
    )
    return lambda: call()[0].squeeze(axis)[:, :heads]


def sglang_sparse(inputs: SparseInputs, config: Mapping[str, Any]) -> Call:
    attend, (q, cache, indices) = ENTRY_POINTS["sglang_sparse"].load(), inputs
    listed = (indices >= 0).sum(1).int()
    return lambda: attend(q=q, kv=cache, indices=indices, sm_scale=SM_SCALE, topk_length=listed)


def _packed_fa3(entry: EntryPoint, inputs: Packed, **more: Any) -> Call:
    return partial(
        entry.load(),
        q=inputs.q,
        k=inputs.k,
        v=inputs.v,
        cu_seqlens_q=inputs.q_starts,
        cu_seqlens_k=inputs.k_starts,
        max_seqlen_q=max(inputs.new_lens),
        max_seqlen_k=max(inputs.kv_lens),
        causal=True,
        **more,
    )


def fa3(inputs: Attention | Packed, config: Mapping[str, Any]) -> Call:
    if isinstance(inputs, Packed):
        return _packed_fa3(ENTRY_POINTS["fa3_varlen"], inputs)
    attend = ENTRY_POINTS["fa3"].load()
    return lambda: attend(q=inputs.q, k=inputs.k, v=inputs.v, causal=True)


def vllm_fa3_prefill(inputs: Attention | Packed, config: Mapping[str, Any]) -> Call:
    call = _packed_fa3(ENTRY_POINTS["vllm_fa3_prefill"], packed(inputs), fa_version=3)
    out_shape = (*inputs.q.shape[:-1], -1)
    return lambda: call().view(out_shape)
