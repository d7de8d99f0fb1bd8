import itertools

import pytest
import torch

from perfdb.kernels.checking import sampled_error, worst_row_error
from perfdb.kernels.dense import Attention, attention_reference
from perfdb.kernels.mla.prefill import mla_prefill
from perfdb.kernels.mla.prefill_config import HOPPER, PORTABLE
from perfdb.kernels.tensors import random_tensor, torch_dtype


def written_out(q, k, v):
    """One sequence, in float32."""
    scores = torch.einsum("shd,thd->hst", q.float(), k.float()) * q.shape[-1] ** -0.5
    seen = torch.ones(scores.shape[1:], dtype=torch.bool, device=q.device).tril(len(k) - len(q))
    return torch.einsum("hst,thd->shd", scores.masked_fill(~seen, -torch.inf).softmax(-1), v.float())


@pytest.mark.parametrize(
    "config", [PORTABLE[1], pytest.param(HOPPER, marks=pytest.mark.hopper)], ids=lambda c: c.path
)
@pytest.mark.parametrize(
    ("new", "cached", "heads"),
    [
        ([1], [0], 1),
        ([128, 0, 65, 3], [0, 0, 0, 0], 2),
        ([16, 200, 1], [300, 127, 128], 2),
        ([129, 170], [600, 513], 1),  # cut into equal blocks
        ([70, 5, 0], [2500, 100, 1500], 1),  # split by keys
        pytest.param([200, 1, 700], [9000, 30000, 0], 19, marks=pytest.mark.gpu),
        pytest.param(
            [1000, 0, 130, 513, 384], [0, 9, 1001, 64, 0], 37, marks=pytest.mark.gpu
        ),  # more tasks than SMs
    ],
)
def test_ragged_batches_with_a_cached_prefix(config, new, cached, heads, device, dtype):
    totals = [n + c for n, c in zip(new, cached, strict=True)]
    q, k, v = (
        random_tensor(sum(lengths), heads, width, dtype=torch_dtype(dtype), device=device)
        for lengths, width in [(new, 192), (totals, 192), (totals, 128)]
    )
    starts = [
        torch.tensor([0, *itertools.accumulate(n)], dtype=torch.int32, device=device) for n in (new, totals)
    ]
    out = mla_prefill(q, k, v, *starts, max(new), sm_scale=192**-0.5, config=config)
    expected = torch.cat(list(map(written_out, q.split(new), k.split(totals), v.split(totals))))
    assert worst_row_error(out, expected) <= 0.01


@pytest.mark.hopper
@pytest.mark.parametrize("gains", [(0.01, 0.01), (30, 0.1), (0.1, 30)], ids=["flat", "falling", "rising"])
def test_scores_whose_peak_moves_along_the_keys(gains, device, dtype):
    """Only every third query sees it move, so a warp rescales some of its rows and not others."""
    shapes = [(300, 192), (1500, 192), (1500, 128)]
    q, k, v = (random_tensor(n, 4, width, dtype=torch_dtype(dtype), device=device) for n, width in shapes)
    q[torch.arange(len(q)) % 3 > 0] *= 0.01
    k *= torch.linspace(*gains, len(k), device=device)[:, None, None]
    starts = torch.tensor([[0, len(q)], [0, len(k)]], dtype=torch.int32, device=device)
    out = mla_prefill(q, k, v, *starts, len(q), sm_scale=192**-0.5, config=HOPPER)
    assert worst_row_error(out, written_out(q, k, v)) <= 0.01


@pytest.mark.gpu
def test_a_captured_graph_follows_new_lengths(device):
    shapes = [(600, 192), (9000, 192), (9000, 128)]
    q, k, v = (random_tensor(n, 8, width, dtype=torch.bfloat16, device=device) for n, width in shapes)
    starts = torch.tensor([[0, 300, 600], [0, 4500, 9000]], dtype=torch.int32, device=device)
    mla_prefill(q, k, v, *starts, 600, sm_scale=192**-0.5)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = mla_prefill(q, k, v, *starts, 600, sm_scale=192**-0.5)
    for new, totals in [([599, 1], [599, 8401]), ([300, 300], [4500, 4500]), ([7, 593], [8000, 1000])]:
        starts[:, 1] = torch.tensor([new[0], totals[0]])
        graph.replay()
        expected = torch.cat(list(map(written_out, q.split(new), k.split(totals), v.split(totals))))
        assert worst_row_error(out, expected) <= 0.01


def test_the_sampled_reference_passes_the_right_answer_and_no_other(device):
    q, k, v = (torch.randn(1, n, heads, 8, device=device) for n, heads in [(150, 4), (170, 2), (170, 2)])
    expected = attention_reference(Attention(q, k, v))
    right = written_out(q[0], k[0].repeat_interleave(2, 1), v[0].repeat_interleave(2, 1))[None]
    assert sampled_error(right, expected) < 1e-4
    assert sampled_error(right.roll(1, 2), expected) > 0.5
    unsampled = next(row for row in range(150) if row not in expected.places)
    right[0, unsampled] = torch.nan
    assert not sampled_error(right, expected) <= 1


def test_a_config_that_is_still_a_dict_is_refused(device):
    q, k, v = (random_tensor(1, 1, width, dtype=torch.float16, device=device) for width in (192, 192, 128))
    starts = torch.tensor([0, 1], dtype=torch.int32, device=device)
    with pytest.raises(TypeError, match=r"PrefillConfig\(\*\*config\)"):
        mla_prefill(q, k, v, starts, starts, 1, sm_scale=1.0, config=PORTABLE[1]._asdict())
