"""The work that the layers of a decode step share: finding common prefixes, and dealing out the keys."""

from typing import NamedTuple

import torch

from perfdb.kernels.launching import Launcher
from perfdb.kernels.mla.dealing import deal_kernel
from perfdb.kernels.mla.latent_config import (
    MAX_WORKERS,
    LatentConfig,
    Problem,
    bundle_size,
    checked_config,
    grid,
    own_rows,
)
from perfdb.kernels.mla.prefixes import link_kernel, sort_kernel
from perfdb.kernels.mla.shares import FIELDS
from perfdb.kernels.tensors import gpu_at, require

WIDTHS = (512, 2048)  # of `deal_kernel`, which is compiled for each. A batch must be smaller.


class StepShape(NamedTuple):
    batch: int
    query_len: int
    num_heads: int
    page_size: int


class PlanTables(NamedTuple):
    order: torch.Tensor  # [batch]: the sequences, sorted by their pages
    links: torch.Tensor  # [batch]: the keys that each has in common with the one before
    records: torch.Tensor  # [pieces, FIELDS], as `shares` reads them
    resumed: torch.Tensor  # [partial outputs, 3], as `combine` reads it


class DecodePlan(NamedTuple):
    shape: StepShape
    config: LatentConfig
    workers: int
    has_narrow_products: bool  # for a sequence alone; a bundle then takes wider ones
    tables: PlanTables | None  # None for an empty batch or a huge one, which are dealt out as with no plan


def plan_decode(
    page_table: torch.Tensor,
    seq_lens: torch.Tensor,
    *,
    page_size: int,
    num_heads: int,
    query_len: int = 1,
    kv_dtype: torch.dtype = torch.bfloat16,
    config: LatentConfig | None = None,
    out: DecodePlan | None = None,
) -> DecodePlan:
    """Plan the calls of `mla_decode` on this page table and these lengths, without synchronising.

    Sequences that begin with the same pages then attend to them together. Plan again whenever the table
    or the lengths change. With `out`, that plan is rewritten in place, so a graph that captured it follows.
    """
    require(page_table.dim() == 2, "page_table must be [batch, max_pages]")
    require(seq_lens.shape == page_table.shape[:1], "seq_lens must be [batch]")
    require(page_table.dtype == seq_lens.dtype == torch.int32, "page_table and seq_lens must be int32")
    require(min(page_size, num_heads, query_len) > 0, "page_size, num_heads and query_len must be positive")
    require(isinstance(kv_dtype, torch.dtype), "kv_dtype must be the cache's torch.dtype")
    batch, width = page_table.shape
    shape = StepShape(batch, query_len, num_heads, page_size)
    if out is None:
        problem = Problem(max(1, batch), num_heads * query_len, max(1, width * page_size), kv_dtype.itemsize)
        out = _allocate(shape, problem, config, seq_lens)
    check_plan(out, shape, config)
    if out.tables is None:
        return out

    table, lengths = page_table.contiguous(), seq_lens.contiguous()
    launcher, (order, links, *_) = Launcher(table, lengths), out.tables
    max_size = min(bundle_size(out.config, num_heads * query_len), batch)
    if max_size > 1:
        options = {"PAGE_SIZE": page_size, "num_warps": 8}
        launcher.launch(sort_kernel, (batch, 1, 1), (table, lengths, order, batch, width), **options)
        launcher.launch(
            link_kernel, (batch - 1, 1, 1), (table, lengths, order, links, width, query_len), **options
        )
    launcher.launch(
        deal_kernel,
        (out.workers, 1, 1),
        (lengths, *out.tables, batch, max_size),
        WIDTH=next(each for each in WIDTHS if batch < each),
        TILE=out.config.block_n,
        HAS_NARROW_PRODUCTS=out.has_narrow_products,
        num_warps=16,
    )
    return out


def check_plan(plan: DecodePlan, shape: StepShape, config: LatentConfig | None) -> None:
    if plan.shape != shape:
        raise ValueError(f"the plan was made for {plan.shape}, and the call has {shape}")
    if config and config != plan.config:
        raise ValueError(f"the plan was made for {plan.config}; give a config to plan_decode alone")


def _allocate(
    shape: StepShape, problem: Problem, config: LatentConfig | None, like: torch.Tensor
) -> DecodePlan:
    gpu = gpu_at(like.device)
    config = checked_config(config, problem, gpu)
    workers = min(grid(config, problem, gpu)[1], MAX_WORKERS - 1)
    has_narrow_products = own_rows(config, problem.rows, problem.kv_bytes) < config.block_h
    if not 0 < shape.batch < WIDTHS[-1]:
        return DecodePlan(shape, config, workers, has_narrow_products, None)
    # A worker has one chunk, and resumes one span. Every sequence and every bundle opens one.
    size = bundle_size(config, problem.rows)
    pieces = 2 * workers + 2 * shape.batch + 1
    partials = 2 * workers * size + shape.batch if size > 1 else workers
    sizes = (shape.batch,), (shape.batch,), (pieces, FIELDS.value), (partials, 3)
    return DecodePlan(shape, config, workers, has_narrow_products, PlanTables(*map(like.new_empty, sizes)))
