from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from perfdb.kernels.checking import worst_row_error
from perfdb.kernels.mla import entries, sparse_bench
from perfdb.kernels.mla.decode_bench import SM_SCALE, DecodeInputs, ragged_inputs, reference
from perfdb.kernels.mla.latent import mla_decode, sparse_mla
from perfdb.kernels.mla.latent_config import HOPPER, NARROW, WIDE, LatentConfig
from perfdb.kernels.mla.sparse_bench import SparseInputs, plain_sparse
from perfdb.kernels.tensors import gpu_at

TOLERANCE = 0.01


@pytest.fixture(
    params=[NARROW[0], pytest.param(HOPPER, marks=pytest.mark.hopper)], ids=lambda tile: tile.path
)
def tile(request):
    return request.param


def check(inputs, tile=None, splits=1):
    config = tile and tile._replace(num_kv_splits=splits)
    out = mla_decode(*inputs, sm_scale=SM_SCALE, config=config)
    assert worst_row_error(out, reference(inputs)) <= TOLERANCE
    return out


def test_reference_is_attention_written_out(device):
    inputs = ragged_inputs([5, 19], 3, device=device, dtype="float32", page_size=4, query_len=2)
    q, cache, table, lengths = inputs
    for seq in range(2):
        keys = cache[table[seq].long()].flatten(0, 1)
        for token in range(2):
            seen = keys[: lengths[seq] - 1 + token].double()
            expected = (q[seq, token].double() @ seen.T * SM_SCALE).softmax(-1) @ seen[:, :512]
            assert worst_row_error(reference(inputs)[seq, token], expected) < 1e-5


@pytest.mark.parametrize("heads", [1, 24, 100, 128])
def test_any_head_count_on_ragged_lengths(heads, device, dtype):
    check(ragged_inputs([1, 63, 64, 200], heads, device=device, dtype=dtype))


@pytest.mark.gpu
def test_a_thread_that_has_not_used_the_gpu(device):
    inputs = ragged_inputs([200], 16, device=device, dtype="bfloat16")
    expected = check(inputs)
    with ThreadPoolExecutor() as pool:
        assert torch.equal(pool.submit(mla_decode, *inputs, sm_scale=SM_SCALE).result(), expected)


def test_every_depth_of_the_pipeline(tile, device, dtype):
    check(ragged_inputs([1, 65, 190, 256, 257, 449], 7, device=device, dtype=dtype), tile)


@pytest.mark.parametrize("page_size", [1, 3, 16, 64, 256])
def test_any_page_size(page_size, tile, device):
    check(ragged_inputs([300, 7], 16, device=device, dtype="float16", page_size=page_size), tile, splits=2)


@pytest.mark.parametrize("splits", [1, 2, 13])
def test_empty_splits_and_empty_sequences(splits, tile, device, dtype):
    out = check(ragged_inputs([0, 2, 130], 16, device=device, dtype=dtype), tile, splits)
    assert (out[0] == 0).all()


@pytest.mark.parametrize(("query_len", "heads"), [(2, 16), (5, 14)])
def test_speculative_tokens_are_causal(query_len, heads, tile, device, dtype):
    check(
        ragged_inputs([1, 5, 65, 130], heads, device=device, dtype=dtype, query_len=query_len), tile, splits=3
    )


@pytest.mark.parametrize(("heads", "page_size"), [(16, 64), (72, 16)])
def test_an_fp8_cache_with_its_scale(heads, page_size, tile, device, dtype):
    q, cache, table, lengths = ragged_inputs(
        [3, 0, 150, 400], heads, device=device, dtype=dtype, kv_dtype="fp8", page_size=page_size
    )
    expected = reference(DecodeInputs(q, cache.float() * 0.5, table, lengths))
    out = mla_decode(q, cache, table, lengths, sm_scale=SM_SCALE, kv_scale=0.5, config=tile)
    assert worst_row_error(out, expected) <= TOLERANCE


@pytest.mark.hopper
@pytest.mark.parametrize("page_size", [16, 64])
@pytest.mark.parametrize("gain", [0.001, 1, 30])  # flat scores, and ones whose peak keeps rising
@pytest.mark.parametrize(
    ("heads", "query_len"), [(1, 1), (16, 1), (17, 1), (16, 2), (11, 3), (64, 1), (27, 3)]
)
def test_every_width_of_product_over_an_fp8_cache(heads, query_len, gain, page_size, device, dtype):
    sizes = {"kv_dtype": "fp8", "page_size": page_size, "query_len": query_len}
    inputs = ragged_inputs([1, 65, 0, 190, 256, 257, 449, 3000], heads, device=device, dtype=dtype, **sizes)
    check(inputs._replace(q=inputs.q * gain), HOPPER)


@pytest.mark.gpu
def test_every_fp8_number_is_read_exactly(device, dtype):
    q, cache, table, lengths = ragged_inputs([1], 1, device=device, dtype=dtype, kv_dtype="fp8")
    key = cache[table[0, 0], 0]
    codes = torch.arange(512, device=device) % 256
    key.view(torch.uint8)[:512] = codes.masked_fill(codes % 128 == 127, 0)  # all but the two NaNs
    out = mla_decode(q * 0, cache, table, lengths, sm_scale=SM_SCALE)
    assert torch.equal(out.flatten().float(), key[:512].float())


@pytest.mark.parametrize("gain", [0.01, 30])
def test_flat_scores_and_ones_whose_peak_keeps_rising(gain, tile, device, dtype):
    inputs = ragged_inputs([400, 70], 16, device=device, dtype=dtype)
    check(inputs._replace(q=inputs.q * gain), tile)


@pytest.mark.gpu
@pytest.mark.parametrize("kv_dtype", ["bfloat16", "fp8"])
@pytest.mark.parametrize(("heads", "query_len"), [(16, 1), (128, 1), (40, 3)])
@pytest.mark.parametrize(
    "lengths", [[70_000], [30_000, *[100, 0, 700] * 200], [1500] * 140, [2500] * 5], ids=len
)
def test_batches_that_fill_the_gpu(lengths, heads, query_len, kv_dtype, device):
    check(
        ragged_inputs(lengths, heads, device=device, dtype="bfloat16", kv_dtype=kv_dtype, query_len=query_len)
    )


@pytest.mark.gpu
def test_one_graph_follows_the_lengths(tile, device):
    inputs = ragged_inputs([20_000] * 8, 16, device=device, dtype="float16", max_len=131_072)
    config, graph = tile._replace(num_kv_splits=64), torch.cuda.CUDAGraph()
    check(inputs, tile)
    with torch.cuda.graph(graph):
        out = mla_decode(*inputs, sm_scale=SM_SCALE, config=config)
    for lengths in ([1] * 8, [5, 20_000, 0, 64, 900, 3, 0, 129], [4000] * 8):
        inputs.seq_lens.copy_(torch.tensor(lengths))
        graph.replay()
        assert worst_row_error(out, reference(inputs)) <= TOLERANCE


@pytest.mark.parametrize(
    "stored",
    [
        {"num_kv_splits": 512, "block_h": 16, "block_n": 64, "num_warps": 4, "num_stages": 3},
        WIDE._asdict(),
        {"num_kv_splits": 3, "num_stages": 1},  # an entry of MetaX's table
    ],
)
def test_stored_configs(stored, device):
    config = LatentConfig(**stored)
    check(ragged_inputs([200, 9], 16, device=device, dtype="float16"), config, config.num_kv_splits)


def test_inputs_take_memory_by_their_tokens(device):
    inputs = ragged_inputs([1000, 1, 0, 65], 1, device=device, dtype="float16", max_len=4096)
    assert (len(inputs.kv_cache), inputs.page_table.shape) == (16 + 1 + 2 + 1, (4, 64))
    assert inputs.kv_cache[..., 0].isfinite().sum() == 1066


def test_a_cache_beyond_2_to_the_31_elements(tile, device):
    small = ragged_inputs([100], 16, device=device, dtype="float16")
    skipped = 2**31 // (64 * 576) + 1
    cache = torch.empty(skipped + len(small.kv_cache), 64, 576, dtype=torch.float16, device=device)
    cache[skipped:] = small.kv_cache  # on a CPU, the pages before are never touched and take no memory
    out = mla_decode(
        small.q, cache, small.page_table + skipped, small.seq_lens, sm_scale=SM_SCALE, config=tile
    )
    assert worst_row_error(out, reference(small)) <= TOLERANCE


@pytest.mark.parametrize(("heads", "topk", "splits"), [(16, 64, 1), (70, 100, 1), (3, 300, 3), (2, 2100, 2)])
def test_sparse_lists_with_gaps(heads, topk, splits, tile, device, dtype):
    point = {"batch_size": 1, "isl": 4, "step": 400, "topk": topk, "num_heads": heads}
    q, cache, indices = sparse_bench.make_inputs(
        point | {"mla_dtype": dtype, "kv_cache_dtype": dtype}, device
    )
    indices[0] = -1
    indices[1, : topk - 2] = -1
    indices[2, ::3] = len(cache)
    out = sparse_mla(q, cache, indices, sm_scale=SM_SCALE, config=tile._replace(num_kv_splits=splits))
    assert (out[0] == 0).all()
    assert worst_row_error(out, plain_sparse(SparseInputs(q, cache, indices))) <= TOLERANCE


def test_entries_of_656_bytes_are_laid_out_as_in_vllm():
    key = torch.randn(576) * torch.tensor([1, 30, 0.01, 4, 1]).repeat_interleave(128)[:576]
    entry = entries.to_entries(key)
    scales = entry[512:528].view(torch.float32)
    assert torch.allclose(scales, key[:512].view(4, 128).abs().amax(1) / 448)
    assert torch.equal(entry[128:256].view(torch.float8_e4m3fn).float().abs().max(), torch.tensor(448.0))
    assert torch.equal(entry[528:].view(torch.bfloat16), key[512:].bfloat16())
    assert worst_row_error(entries.widened(entry).view(9, 64), key.view(9, 64)) < 0.05


@pytest.mark.parametrize(
    ("gain", "heads"), [(1, 20), (8192, 80), (1 / 1024, 5)]
)  # keys of up to about 40,000
def test_sparse_attention_reads_entries_of_656_bytes(gain, heads, tile, device, dtype):
    q, cache, indices = sparse_bench.ragged_inputs(
        [1, 2], [30, 400], heads, topk=200, device=device, dtype=dtype
    )
    gains = 0.1 + torch.rand((len(cache), 9, 1), device=device)  # so that every block has its own scale
    keys = (cache.view(-1, 9, 64) * gains * gain).flatten(1)
    inputs = SparseInputs(q / gain, entries.to_entries(keys), indices)
    out = sparse_mla(*inputs, sm_scale=SM_SCALE, config=tile._replace(num_kv_splits=2))
    assert worst_row_error(out, plain_sparse(inputs)) <= TOLERANCE


def test_sparse_inputs_and_reference_agree_with_dense_attention_while_every_key_fits(device):
    point = {"batch_size": 2, "isl": 3, "step": 4, "topk": 16, "num_heads": 2}
    inputs = sparse_bench.make_inputs(point | {"mla_dtype": "float32", "kv_cache_dtype": "float32"}, device)
    table, lengths = torch.tensor([[0], [1]], device=device), torch.tensor([7, 7], device=device)
    dense = DecodeInputs(inputs.q.unflatten(0, (2, 3)), inputs.kv_cache.view(2, 7, 576), table, lengths)
    assert worst_row_error(plain_sparse(inputs), reference(dense)) < 1e-5


def test_a_wrong_layout_is_refused(device):
    q, cache, table, lengths = ragged_inputs([4], 2, device=device, dtype="float16")
    with pytest.raises(ValueError, match="576 wide"):
        mla_decode(q, cache[..., :512], table, lengths, sm_scale=1.0)
    with pytest.raises(ValueError, match="dtype"):
        mla_decode(q, cache.to(torch.float32), table, lengths, sm_scale=1.0)
    with pytest.raises(NotImplementedError, match="cannot run"):
        mla_decode(q, cache, table, lengths, sm_scale=1.0, config=HOPPER._replace(block_n=32))
    with pytest.raises(TypeError, match=r"LatentConfig\(\*\*config\)"):
        mla_decode(q, cache, table, lengths, sm_scale=1.0, config=WIDE._asdict())


def test_tensors_on_the_cpu_need_the_interpreter(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    with pytest.raises(ValueError, match="move them to a GPU"):
        gpu_at.__wrapped__(torch.device("cpu"))
