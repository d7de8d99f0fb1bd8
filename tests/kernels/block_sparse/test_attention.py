from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from perfdb.kernels.block_sparse import attention, bench
from perfdb.kernels.block_sparse.attention import Layout, block_sparse_attention
from perfdb.kernels.block_sparse.bench import random_call
from perfdb.kernels.block_sparse.config import HOPPER_TILE, TileConfig
from perfdb.kernels.gpu import Gpu

TOLERANCES = {torch.float32: 2e-5, torch.float16: 0.003, torch.bfloat16: 0.015}


def random_layout(length, block_size, layouts=2):
    """Some rows lack their diagonal block, and none is empty."""
    rows = -(-length // block_size)
    allowed = np.tril(np.random.default_rng(0).random((layouts, rows, rows)) < 0.5)
    allowed[:, :, 0] |= ~allowed.any(axis=2)
    return Layout(allowed, block_size)


def check(call, config=None):
    before = call.with_own_caches()
    expected = bench.reference(before)
    output = block_sparse_attention(*call, config=config)
    assert bench.error(output, expected._replace(call=call)) <= TOLERANCES[output.dtype]
    torch.testing.assert_close(call.v_cache, before.v_cache, rtol=0, atol=0, equal_nan=True)
    assert call.k_cache.isnan().equal(before.k_cache.isnan())


@pytest.mark.parametrize("block_size", [16, 32, 64, 128])
def test_prompts_with_padding_at_any_block_size(block_size, device, dtype):
    length = 2 * block_size + 5
    layout = random_layout(length, block_size)
    call = random_call([length, 7], length, (2, 1, 32), layout, device=device, dtype=dtype)
    call.key[1, 7:], call.value[1, 7:] = torch.nan, torch.nan
    output = block_sparse_attention(*call)
    assert output[1, :7].isfinite().all()
    call.key.nan_to_num_(), call.value.nan_to_num_()
    check(bench.poisoned(call))


@pytest.mark.parametrize(
    "config",
    [(128, 1, 16, 1, 8, 2), (128, 3, 16, 1, 8, 2), (64, 1, 16, 2, 4, 2), (16, 3, 16, 1, 4, 3)],
    ids=str,
)
@pytest.mark.parametrize("lengths", [[21], [140, 37]], ids=["prompt", "chunk"])
def test_any_tile_gives_the_same_result(config, lengths, device):
    call = random_call(lengths, 21, (3, 1, 32), random_layout(140, 16, 3), device=device, dtype="float16")
    check(call, TileConfig(*config))


@pytest.mark.parametrize(("splits", "heads"), [(1, (8, 2, 64)), (2, (8, 1, 32)), (9, (4, 1, 32))], ids=str)
def test_split_decode_on_ragged_lengths(splits, heads, device, dtype):
    call = random_call([1, 65, 300], 1, heads, random_layout(300, 64, 4), device=device, dtype=dtype)
    check(call, TileConfig(16, 4, 32, splits, 4, 3))


@pytest.mark.parametrize(
    ("head_dim", "new_tokens"), [(40, 3), (96, 40), (144, 3), (256, 40), (520, 3), (520, 40)]
)
def test_any_head_size(head_dim, new_tokens, device, dtype):
    layout = random_layout(40, 32)
    check(random_call([40], new_tokens, (2, 1, head_dim), layout, device=device, dtype=dtype))


@pytest.mark.parametrize("interleaved", [False, True])
def test_partial_rotary_on_packed_inputs(interleaved, device, dtype):
    call = random_call(
        [70, 21], 5, (4, 2, 64), random_layout(70, 32), device=device, dtype=dtype, rotary_dim=48
    )
    rotary = call.rotary._replace(interleaved=interleaved)
    check(call._replace(query=torch.cat(call[:3], dim=2), key=None, value=None, rotary=rotary, scale=0.3))


@pytest.mark.parametrize("new_tokens", [1, 40])
def test_packed_inputs_without_rotary(new_tokens, device):
    call = random_call(
        [new_tokens], new_tokens, (4, 2, 32), random_layout(40, 32), device=device, dtype="float32"
    )
    check(call._replace(query=torch.cat(call[:3], dim=2), key=None, value=None))


@pytest.mark.hopper
@pytest.mark.parametrize("block_size", [64, 128])
@pytest.mark.parametrize(
    ("lengths", "new_tokens"), [([1500, 1500, 37], 1500), ([90], 90), ([2000, 701, 333], 333), ([9, 300], 2)]
)
def test_the_hopper_path_on_prompts_and_chunks(lengths, new_tokens, block_size, device, dtype):
    layout = random_layout(2000, block_size, 3)
    call = random_call(lengths, new_tokens, (6, 2, 128), layout, device=device, dtype=dtype)
    check(call, HOPPER_TILE)
    check(bench.poisoned(call)._replace(query=torch.cat(call[:3], dim=2), key=None, value=None), HOPPER_TILE)


@pytest.mark.gpu
@pytest.mark.parametrize("new_tokens", [1, 200])
def test_the_path_of_older_gpus(new_tokens, device, monkeypatch):
    monkeypatch.setattr(attention, "gpu_at", lambda device: Gpu(89, 142, 101_376))
    check(
        random_call(
            [200, 30], new_tokens, (4, 2, 96), random_layout(200, 64), device=device, dtype="bfloat16"
        )
    )


@pytest.mark.gpu
def test_a_thread_that_has_not_used_the_gpu(device):
    call = random_call([200], 200, (4, 2, 128), random_layout(200, 64), device=device, dtype="bfloat16")
    expected = block_sparse_attention(*call)
    with ThreadPoolExecutor() as pool:
        assert torch.equal(pool.submit(block_sparse_attention, *call).result(), expected)


def test_wrong_lengths_write_nothing_outside_the_sequence(device):
    call = random_call([20, 20], 2, (2, 1, 32), random_layout(20, 16), device=device, dtype="float16")
    block_sparse_attention(*call._replace(lengths=call.lengths.new_tensor([9999, -5])))
    assert call.k_cache[:, :, 20:].isnan().all()


def test_the_check_fails_a_wrong_mask_and_a_missing_append(device):
    call = random_call([100], 30, (2, 1, 32), random_layout(100, 16), device=device, dtype="float32")
    expected = bench.reference(call)
    dense = call._replace(layout=Layout.strided(100, 16, 2, 1, 1))
    assert bench.error(bench.prepare_plain(call, {})(), expected) < 1e-5
    assert bench.error(bench.prepare_plain(dense, {})(), expected) > 0.1
    bench.poisoned(call)
    assert not bench.error(expected.output, expected) <= 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: {"value": None}, "key and value must both be"),
        (lambda c: {"key": None, "value": None}, "a packed query must be"),
        (lambda c: {"query": c.query.float()}, "must share float32"),
        (lambda c: {"v_cache": c.v_cache[:, :, 1:]}, "k_cache and v_cache must both be"),
        (lambda c: {"lengths": c.lengths.long()}, "lengths must be int32"),
        (lambda c: {"total_length": 1000}, "exceeds the cache's 48 rows"),
        (lambda c: {"total_length": 41}, "exceeds the rotary tables' 40 rows"),
        (lambda c: {"layout": random_layout(32, 16)}, "exceeds the layout's 32"),
        (lambda c: {"layout": random_layout(48, 16, 3)}, "3 layouts do not divide 2 heads"),
        (lambda c: {"layout": Layout.from_csr([[0, 1, 2, 2]], [[0, 1]], 16)}, "position 36 sees no key"),
        (lambda c: {"scale": -1.0}, "scale is -1.0"),
    ],
)
def test_inputs_that_do_not_fit_are_refused_by_name(change, message, device):
    call = random_call(
        [40], 4, (2, 1, 32), random_layout(40, 16), device=device, dtype="float16", rotary_dim=16
    )
    with pytest.raises(ValueError, match=message):
        block_sparse_attention(*call._replace(**change(call)))
