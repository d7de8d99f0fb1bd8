"""Launching block-sparse attention."""

import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from perfdb.kernels.block_sparse.append import append
from perfdb.kernels.block_sparse.config import (
    HOPPER_TILE,
    Problem,
    TileConfig,
    block_d,
    default_config,
    max_registers,
    power_of_two,
    suits_hopper,
    token_tiles,
)
from perfdb.kernels.block_sparse.kernel import attention_kernel
from perfdb.kernels.block_sparse.layout import MASK_BITS, Layout
from perfdb.kernels.block_sparse.operands import Call, Operands, Rotary, unpack
from perfdb.kernels.gpu import Gpu, cdiv
from perfdb.kernels.softmax import Splits
from perfdb.kernels.tensors import LOG2_E, enter_cuda_context, gpu_at, require

__all__ = ["Layout", "Rotary", "block_sparse_attention"]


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
    operands = unpack(Call(query, key, value, k_cache, v_cache, layout, lengths, total_length, rotary, scale))
    batch, new_tokens, heads, dim = operands.q.shape
    sizes = (batch, new_tokens, total_length, heads, k_cache.shape[1], dim, layout.block_size)
    problem, gpu = Problem(*sizes, len(layout.allowed), query.itemsize), gpu_at(query.device)
    config = config or default_config(problem, gpu)
    _check_config(config, problem, gpu)
    if not operands.is_plain_prompt:
        operands = operands._replace(q=append(operands))
    enter_cuda_context(query.device)
    launch = _launch_hopper if config.path == "hopper" else _launch_portable
    lists = _tile_lists(layout, config, query.device)
    return launch(operands, lists, float(scale or dim**-0.5) * LOG2_E, problem, config).flatten(2)


def _launch_portable(
    operands: Operands, lists: list[torch.Tensor], qk_scale: float, problem: Problem, config: TileConfig
) -> torch.Tensor:
    q, k, v, k_cache, v_cache, lengths, _, _ = operands
    sources = (k.transpose(1, 2), v.transpose(1, 2)) if operands.is_plain_prompt else (k_cache, v_cache)
    width, tiles_per_head = block_d(problem), token_tiles(problem, config)
    group, splits = problem.heads // problem.kv_heads, Splits(q.new_empty(q.shape), config.num_kv_splits)
    programs = problem.heads // config.heads_per_tile * splits.count * tiles_per_head * problem.batch
    copied = power_of_two(cdiv(config.tokens, group // config.heads_per_tile))
    gpu, tile = gpu_at(q.device), [1, 1, config.block_n, width]
    attention_kernel[programs, cdiv(problem.head_dim, width)](
        *(q, *(TensorDescriptor.from_tensor(s, tile) if gpu.sm_version >= 90 else None for s in sources)),
        *(k, v, k_cache, v_cache, lengths, *lists, splits.partial, splits.lse, qk_scale),
        *(problem.new_tokens, problem.kv_len, k_cache.shape[2], operands.q_pitch, operands.kv_pitch),
        *(problem.heads, group, tiles_per_head, splits.count, *lists[0].shape),
        DIM=problem.head_dim,
        BLOCK_SIZE=problem.block_size,
        HEADS=config.heads_per_tile,
        TOKENS=config.tokens,
        BLOCK_M=config.block_m,
        BLOCK_N=config.block_n,
        BLOCK_D=width,
        COPIED=copied if operands.is_plain_prompt else 0,
        num_warps=config.num_warps,
        num_stages=config.num_stages,
        maxnreg=max_registers(problem, config, gpu),
    )
    return splits.merged()


def _launch_hopper(
    operands: Operands, lists: list[torch.Tensor], qk_scale: float, problem: Problem, config: TileConfig
) -> torch.Tensor:
    from perfdb.kernels.block_sparse import hopper  # Triton's interpreter cannot load Gluon

    q, k, v, k_cache, v_cache, lengths, _, _ = operands
    is_fused, tiles_per_head = operands.is_plain_prompt, token_tiles(problem, config)
    out = q.new_empty(q.shape)
    sources = (k.flatten(2), v.flatten(2)) if is_fused else (k_cache.flatten(0, 1), v_cache.flatten(0, 1))
    tiles = problem.batch * problem.heads * tiles_per_head
    hopper.hopper_kernel[(min(tiles, gpu_at(q.device).sm_count),)](
        *map(hopper.descriptor, (q.flatten(2), *sources)),
        *(k, v, k_cache, v_cache, out, lengths, *lists, qk_scale),
        *(problem.new_tokens, problem.kv_len, k_cache.shape[2], operands.kv_pitch),
        *(problem.heads, problem.heads // problem.kv_heads, tiles_per_head, tiles, *lists[0].shape),
        STEPS=problem.block_size // config.block_n,
        STAGES=config.num_stages,
        FUSED=is_fused,
        num_warps=config.num_warps,
    )
    return out


def _check_config(config: TileConfig, problem: Problem, gpu: Gpu) -> None:
    heads, group, size = config.heads_per_tile, problem.heads // problem.kv_heads, problem.block_size
    require(min(config[:-1]) >= 1, f"every number in {config} must be positive")
    require(group % heads == 0, f"heads_per_tile {heads} does not divide the {group} heads of a KV head")
    require(size % config.block_n == 0, f"block_n {config.block_n} does not divide the block size")
    require(
        heads <= config.block_m and heads * cdiv(config.tokens, size) <= MASK_BITS,
        f"a tile holds at most {MASK_BITS} blocks of queries, and a token for each head",
    )
    is_hopper = config._replace(num_stages=HOPPER_TILE.num_stages) == HOPPER_TILE and config.num_stages > 1
    require(
        config.path == "portable" or (is_hopper and suits_hopper(problem, gpu)),
        f"path must be portable, unless it is {HOPPER_TILE} on Hopper, for 16-bit heads of 128",
    )


def _tile_lists(layout: Layout, config: TileConfig, device: torch.device) -> list[torch.Tensor]:
    tile = (config.heads_per_tile, max(config.tokens, layout.block_size))
    if (tile, device) not in layout.derived:
        layout.derived[tile, device] = [torch.from_numpy(a).to(device) for a in layout.tile_lists(*tile)]
    lists: list[torch.Tensor] = layout.derived[tile, device]
    return lists
