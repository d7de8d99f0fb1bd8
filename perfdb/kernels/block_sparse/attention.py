"""Launching block-sparse attention."""

import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from perfdb.kernels.block_sparse import config as configs
from perfdb.kernels.block_sparse.append import append
from perfdb.kernels.block_sparse.config import Problem, TileConfig
from perfdb.kernels.block_sparse.kernel import attention_kernel
from perfdb.kernels.block_sparse.layout import MASK_BITS, Layout
from perfdb.kernels.block_sparse.operands import Rotary, unpack
from perfdb.kernels.block_sparse.softmax import Splits
from perfdb.kernels.gpu import cdiv
from perfdb.kernels.tensors import LOG2_E, gpu_at, require

__all__ = ["Layout", "Rotary", "TileConfig", "block_sparse_attention"]


def block_sparse_attention(
    query: torch.Tensor,
    key: torch.Tensor | None,
    value: torch.Tensor | None,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    layout: Layout,
    lengths: torch.Tensor,
    total_length: int,
    rotary: Rotary | None = None,
    scale: float = 0.0,
    *,
    config: TileConfig | None = None,
) -> torch.Tensor:
    """Append the new keys and values to the caches in place, and attend to the keys that `layout` allows.

    query: [batch, new tokens, heads * head size]. key, value: [batch, new tokens, KV heads * head size],
        or None if query holds all three, in that order.
    k_cache, v_cache: [batch, KV heads, capacity, head size].
    lengths: int32 [batch], new tokens included. total_length bounds them; if it equals the new tokens,
        the call is a prompt, and shorter sequences are padded on the right.
    scale: 0 means head size ** -0.5. Returns [batch, new tokens, heads * head size].
    """
    operands = unpack(query, key, value, k_cache, v_cache, layout, lengths, total_length, rotary)
    require(scale >= 0, f"scale is {scale}; it must be positive, or 0 for the usual one")
    batch, new_tokens, heads, dim = operands.q.shape
    kv_heads, capacity = k_cache.shape[1:3]
    group = heads // kv_heads
    sizes = (batch, new_tokens, total_length, heads, kv_heads, dim, layout.block_size, len(layout.allowed))
    problem = Problem(*sizes, query.itemsize)
    gpu = gpu_at(query.device)
    config = config or configs.default_config(problem, gpu)
    _check_config(config, group, layout.block_size)

    # A prompt without rotary attends to its inputs as they are, so one launch can append as well.
    is_fused = new_tokens == total_length and rotary is None
    if not is_fused:
        operands = operands._replace(q=append(operands))
    sources = (operands.k.transpose(1, 2), operands.v.transpose(1, 2)) if is_fused else (k_cache, v_cache)
    block_d, token_tiles = configs.block_d(problem), configs.token_tiles(problem, config)
    offsets, entries = _tile_lists(layout, config, query.device)
    splits = Splits(query.new_empty(operands.q.shape), config.num_kv_splits)
    programs = heads // config.heads_per_tile * splits.count * token_tiles * batch
    attention_kernel[programs, cdiv(dim, block_d)](
        operands.q,
        *(_descriptor(source, config.block_n, block_d) for source in sources),
        *(operands.k, operands.v, k_cache, v_cache, operands.lengths, offsets, entries),
        *(splits.partial, splits.lse, (scale or dim**-0.5) * LOG2_E, new_tokens, total_length, capacity),
        *(operands.q_pitch, operands.kv_pitch, heads, group, token_tiles, splits.count, *offsets.shape),
        DIM=dim,
        BLOCK_SIZE=layout.block_size,
        HEADS=config.heads_per_tile,
        TOKENS=config.tokens,
        BLOCK_M=config.block_m,
        BLOCK_N=config.block_n,
        BLOCK_D=block_d,
        COPIED=is_fused * configs.power_of_two(cdiv(config.tokens, group // config.heads_per_tile)),
        num_warps=config.num_warps,
        num_stages=config.num_stages,
        maxnreg=configs.max_registers(problem, config, gpu),
    )
    return splits.merged().flatten(2)


def _check_config(config: TileConfig, group: int, block_size: int) -> None:
    heads = config.heads_per_tile
    require(min(config) >= 1, f"every part of {config} must be positive")
    require(group % heads == 0, f"heads_per_tile {heads} does not divide the {group} heads of a KV head")
    require(block_size % config.block_n == 0, f"block_n {config.block_n} does not divide the block size")
    require(
        heads <= config.block_m and heads * cdiv(config.tokens, block_size) <= MASK_BITS,
        f"a tile holds at most {MASK_BITS} blocks of queries, and a token for each head",
    )


def _descriptor(tensor: torch.Tensor, keys: int, dims: int) -> TensorDescriptor:
    _, _, tokens, dim = tensor.shape
    strides = [
        stride if size > 1 else tokens * dim
        for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    ]
    return TensorDescriptor(tensor, list(tensor.shape), strides, [1, 1, keys, dims])


def _tile_lists(layout: Layout, config: TileConfig, device: torch.device) -> list[torch.Tensor]:
    tile = (config.heads_per_tile, max(config.tokens, layout.block_size))
    if (tile, device) not in layout.derived:
        layout.derived[tile, device] = [torch.from_numpy(a).to(device) for a in layout.tile_lists(*tile)]
    lists: list[torch.Tensor] = layout.derived[tile, device]
    return lists
