"""Workers take every tile once and about as many each, and their pieces merge back into the whole."""

from random import Random

import pytest
import torch
import triton
import triton.language as tl

from perfdb.kernels.checking import worst_row_error
from perfdb.kernels.gpu import cdiv
from perfdb.kernels.launching import Launcher
from perfdb.kernels.mla.combine import allocate_pieces, combine
from perfdb.kernels.mla.schedule import CHANGE_KEYS, SCAN_WIDTH, take_share

TILE = 64


@triton.jit
def shares_kernel(lens_ptr, resumed_ptr, shares_ptr, batch, TILE: tl.constexpr):
    worker, lanes = tl.program_id(0), tl.arange(0, SCAN_WIDTH)
    seq, first_tile, steps = take_share(lens_ptr, resumed_ptr, lanes, batch, worker, tl.num_programs(0), TILE)
    tl.store(shares_ptr + 3 * worker, seq)
    tl.store(shares_ptr + 3 * worker + 1, first_tile)
    tl.store(shares_ptr + 3 * worker + 2, steps)


def deal(lengths, workers, device):
    shares, resumed = torch.empty((2, workers, 3), dtype=torch.int32, device=device)
    lens = torch.tensor(lengths, dtype=torch.int32, device=device)
    shares_kernel[(workers,)](lens, resumed, shares, len(lengths), TILE)
    return shares.tolist(), resumed.tolist()


@pytest.mark.parametrize(("batch", "workers"), [(1, 9), (3, 16), (7, 7), (40, 6), (256, 5), (700, 11)])
@pytest.mark.parametrize("spread", [0, 2])
def test_every_tile_is_taken_once_and_the_work_is_even(batch, workers, spread, device):
    random = Random(batch)
    lengths = [round(random.lognormvariate(6, spread)) for _ in range(batch)]
    tiles = [(seq, tile) for seq, length in enumerate(lengths) for tile in range(max(1, cdiv(length, TILE)))]
    shares, resumed = deal(lengths, workers, device)

    taken = [tiles[tiles.index((seq, first)) :][:steps] if steps else [] for seq, first, steps in shares]
    assert [tile for share in taken for tile in share] == tiles
    assert (
        max(steps for *_, steps in shares)
        <= cdiv(len(tiles) + batch * CHANGE_KEYS.value // TILE, workers) + 2
    )
    for worker, (share, (seq, before, count)) in enumerate(zip(taken, resumed, strict=True)):
        if share and share[0][1] > 0:
            sharers = [other for other in range(workers) if any(s == seq for s, _ in taken[other])]
            assert (seq, sharers) == (share[0][0], list(range(worker - before, worker - before + count)))
        else:
            assert count == 0


def test_equal_lengths_that_nearly_fill_the_workers_are_not_split(device):
    shares, _ = deal([2048] * 31, 33, device)
    assert [(first, steps) for _, first, steps in shares] == [(0, 32)] * 31 + [(0, 0)] * 2


@pytest.mark.parametrize(("count", "rows"), [(2, 19), (3, 9), (9, 5), (33, 2), (129, 1)])
def test_any_number_of_pieces_merges(count, rows, device):
    pieces = allocate_pieces(torch.empty((1, rows, 512), dtype=torch.float16, device=device), count, rows)
    values = torch.randn((count, rows, 512), dtype=torch.float16, device=device)
    lse = 3 * torch.randn((count, rows), device=device)
    pieces.out[0], pieces.partial[1:] = values[0], values[1:]
    pieces.lse[0, 0], pieces.lse[1:, 1] = lse[0], lse[1:]
    pieces.resumed[:] = torch.tensor([(0, worker, count if worker else 0) for worker in range(count)])
    combine(Launcher(pieces.out), pieces, overlap=False)
    weights = lse.exp2() / lse.exp2().sum(0)
    assert worst_row_error(pieces.out[0], (values * weights[:, :, None]).sum(0)) < 1e-3
