"""Inputs, the check and the timed calls of QSA."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from perfdb.kernels.checking import largest, sample_rows, worst_row_error
from perfdb.kernels.qsa import reference as plain
from perfdb.kernels.qsa.dimensions import (
    BLOCK,
    HEAD_DIM,
    HEADS,
    INDEX_DIM,
    KEPT_BLOCKS,
    KV_HEADS,
    PROJECTED,
    routes_for,
)
from perfdb.kernels.qsa.state import Cache, Step
from perfdb.kernels.tensors import random_tensor, torch_dtype

SCORES_AT_ONCE = 2**26
SPARE_SLOTS = 8

Result = tuple[torch.Tensor, torch.Tensor | None]  # as `qsa_attention` gives it


class Expected(NamedTuple):
    step: Step  # with a cache of its own, already updated
    rows: torch.Tensor  # a sample
    scores: torch.Tensor
    cache: Cache  # the one that the kernel must update


def random_step(rows: int, cached: int, *, device: str, dtype: str) -> Step:
    def random(*shape: int) -> torch.Tensor:
        return random_tensor(*shape, dtype=torch_dtype(dtype), device=device)

    cache = Cache.empty(cached + rows + SPARE_SLOTS, torch_dtype(dtype), device)
    for tensor in cache[:3]:
        tensor.normal_()
    q, k, v = (random(rows, heads, HEAD_DIM) for heads in (HEADS, KV_HEADS, KV_HEADS))
    step = Step(q, k, v, random(rows, PROJECTED), 1 + random(2, INDEX_DIM) / 8, cache, cached)
    plain.pool(step, 0, cached // BLOCK)
    return poisoned(step)


def poisoned(step: Step) -> Step:
    """Put NaN wherever the step must write before it reads, or must not read at all."""
    for tensor in step.cache[:3]:
        tensor[..., step.cached :, :] = torch.nan
    step.cache.pooled[step.cached // BLOCK :] = torch.nan
    return step


def with_own_cache(step: Step) -> Step:
    return step._replace(cache=Cache(*(tensor.clone() for tensor in step.cache)))


def make_inputs(point: Mapping[str, Any], device: str) -> Step:
    if torch_dtype(point["attn_dtype"]).itemsize != 2:
        raise NotImplementedError(f"this op has no {point['attn_dtype']} form")
    return random_step(point["isl"], point["step"], device=device, dtype=point["attn_dtype"])


def reference(step: Step) -> Expected:
    own, rows = with_own_cache(step), sample_rows(len(step.q), step.q.device)
    return Expected(own, rows, plain.score(own, plain.update(own)[rows]), step.cache)


def _appended(step: Step, cache: Cache) -> torch.Tensor:
    """All that the step adds to a cache, in rows of one width."""
    parts = [tensor[..., step.cached : step.total, :] for tensor in cache[:3]]
    parts.append(cache.pooled[step.cached // BLOCK : step.total // BLOCK])
    return torch.cat([part.reshape(-1, INDEX_DIM) for part in parts]).float()


def kept_by(ids: torch.Tensor, positions: torch.Tensor, blocks: int) -> torch.Tensor:
    """bool [rows, blocks] from lists of blocks."""
    places = torch.where(plain.choices(positions, KEPT_BLOCKS), ids, blocks).long()
    return ids.new_zeros((len(ids), blocks + 1), dtype=torch.bool).scatter_(1, places, True)[:, :blocks]


def error(result: Result | torch.Tensor, expected: Expected) -> float:
    """Rounding can swap blocks at the cut-off, so selection and attention are judged apart.

    The first by how far a kept block's score falls short of the best 512; the second on the blocks kept.
    """
    output, ids = (result, None) if isinstance(result, torch.Tensor) else result
    step, rows, scores, cache = expected
    best = plain.keep(scores, step.cached + rows)
    kept = best if ids is None else kept_by(ids[rows], step.cached + rows, scores.shape[1])
    is_allowed = plain.choices(step.cached + rows, scores.shape[1])
    if not (output.isfinite().all() and kept.sum(1).equal(best.sum(1)) and (kept <= is_allowed).all()):
        return torch.nan
    # Blocks swap in equal numbers, so a row has both an intruder and a block left out, or neither.
    intruders, left_out = (
        torch.nn.functional.pad(torch.where(places, scores, absent), (0, 1), value=absent)
        for places, absent in ((kept & ~best, torch.inf), (best & ~kept, 1e-6))
    )
    shortfall = float((1 - intruders.amin(1) / left_out.amax(1)).max())
    in_output = worst_row_error(output[rows], plain.attend(step, rows, kept))
    in_cache = worst_row_error(_appended(step, cache), _appended(step, step.cache))
    return largest(shortfall, in_output, in_cache)


def prepare_plain(step: Step, config: Mapping[str, Any]) -> Callable[[], Result]:
    parts = torch.arange(len(step.q), device=step.q.device).split(
        max(1, SCORES_AT_ONCE // (HEADS * step.total))
    )
    poisoned(step)

    def call() -> Result:
        queries = plain.update(step)
        kept = (plain.keep(plain.score(step, queries[rows]), step.cached + rows) for rows in parts)
        return torch.cat([plain.attend(step, *part) for part in zip(parts, kept, strict=True)]), None

    return call


def prepare_triton(step: Step, config: Mapping[str, Any]) -> Callable[[], Result]:
    from perfdb.kernels.qsa.attention import qsa_attention  # the plain path needs no Triton

    routes = routes_for(len(step.q), step.cached)
    if config["route"] not in routes:
        raise NotImplementedError(
            f"route {config['route']!r} cannot serve this shape; {', '.join(routes)} can"
        )
    poisoned(step)
    return lambda: qsa_attention(step, config["route"])
