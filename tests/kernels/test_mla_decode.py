import pytest
import torch

from perfdb.kernels.checking import worst_row_error
from perfdb.kernels.mla.decode import mla_decode
from perfdb.kernels.mla.decode_bench import SM_SCALE, ragged_inputs, reference
from perfdb.kernels.mla.decode_config import DecodeConfig

TOLERANCE = 0.01


def check(inputs, **options):
    assert worst_row_error(mla_decode(*inputs, sm_scale=SM_SCALE, **options), reference(inputs)) <= TOLERANCE


def test_reference_is_attention_written_out(device):
    inputs = ragged_inputs([5, 19], 3, device=device, dtype="float32", page_size=4, query_len=2)
    q, cache, table, lengths = inputs
    for seq in range(2):
        keys = cache[table[seq].long()].flatten(0, 1)
        for token in range(2):
            seen = keys[: lengths[seq] - 1 + token].double()
            expected = (q[seq, token].double() @ seen.T * SM_SCALE).softmax(-1) @ seen[:, :512]
            assert worst_row_error(reference(inputs)[seq, token], expected) < 1e-5


@pytest.mark.parametrize("heads", [1, 5, 16, 24, 64, 100, 128])
def test_any_head_count_on_ragged_lengths(heads, device, dtype):
    check(ragged_inputs([1, 63, 64, 200], heads, device=device, dtype=dtype))


@pytest.mark.parametrize("page_size", [1, 3, 16, 64, 128, 256])
def test_any_page_size(page_size, device, dtype):
    check(ragged_inputs([300, 7], 16, device=device, dtype=dtype, page_size=page_size))


@pytest.mark.parametrize("splits", [1, 2, 13])
def test_empty_splits_and_empty_sequences(splits, device, dtype):
    inputs = ragged_inputs([0, 2, 130], 16, device=device, dtype=dtype)
    out = mla_decode(*inputs, sm_scale=SM_SCALE, config=DecodeConfig(splits, 16, 32, 4, 2))
    assert (out[0] == 0).all()
    assert worst_row_error(out, reference(inputs)) <= TOLERANCE


def test_a_wrong_layout_is_refused(device):
    q, cache, table, lengths = ragged_inputs([4], 2, device=device, dtype="float16")
    with pytest.raises(ValueError, match="kv_cache must be"):
        mla_decode(q, cache[..., :512], table, lengths, sm_scale=1.0)
    with pytest.raises(ValueError, match="dtype"):
        mla_decode(q, cache.to(torch.float32), table, lengths, sm_scale=1.0)
