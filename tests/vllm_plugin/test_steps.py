"""Steps as vLLM packs them, against attention for each token by itself."""

import pytest
import torch

from perfdb.kernels.checking import worst_row_error
from perfdb.kernels.mla.decode_bench import SM_SCALE, DecodeInputs, ragged_inputs, reference
from perfdb.kernels.mla.latent_config import LatentConfig
from perfdb.kernels.tensors import gpu_at
from perfdb.vllm_plugin import steps
from perfdb.vllm_plugin.configs import Configs, Decodes
from perfdb.vllm_plugin.steps import Planner, Requests, in_parts

HEADS, PAGE_SIZE, MAX_QUERY_LEN = 4, 16, 2
CONFIG = LatentConfig(1)


@pytest.fixture
def planner(device):
    decodes = Decodes(
        "any", gpu_at(torch.device(device)), HEADS, PAGE_SIZE, "float16", "float16", 64, MAX_QUERY_LEN
    )
    return Planner(decodes, Configs({(3, 2): CONFIG}, "a test"))


@pytest.fixture
def inputs(device):
    return ragged_inputs([40, 17, 5], HEADS, device=device, dtype="float16", page_size=PAGE_SIZE, max_len=64)


def requests_of(inputs, query_lens, num_tokens=None):
    starts = torch.tensor([0, *query_lens]).cumsum(0).int()
    on_device = starts.to(inputs.q.device)
    return Requests(inputs.page_table, inputs.seq_lens, on_device, starts, num_tokens or sum(query_lens), 40)


def error_of(step, inputs, query_lens, num_tokens):
    q = torch.randn(num_tokens, HEADS, 576).to(inputs.q)
    out = step.attend(in_parts(q), inputs.kv_cache, SM_SCALE, 1.0)
    assert out.shape == (num_tokens, HEADS, 512) and out.isfinite().all()
    owners = [request for request, count in enumerate(query_lens) for _ in range(count)]
    later = torch.tensor([n for count in query_lens for n in reversed(range(count))]).to(inputs.seq_lens)
    live = q[: len(owners), None]
    expected = reference(
        DecodeInputs(live, inputs.kv_cache, inputs.page_table[owners], inputs.seq_lens[owners] - later)
    )
    return worst_row_error(out[: len(owners)], expected)


def test_a_captured_step_follows_a_later_one_with_padding(planner, inputs):
    inputs.seq_lens.fill_(2)
    captured = planner.for_graph(planner.plan(requests_of(inputs, [2, 2, 2])))
    inputs.seq_lens.copy_(torch.tensor([40, 17, 0]))
    assert planner.plan(requests_of(inputs, [2, 2, 0], num_tokens=6)).is_replayable
    assert captured.calls[0].plan.config == CONFIG
    assert error_of(captured, inputs, [2, 2, 0], 6) < 0.003


def test_ragged_tokens_are_rows_of_as_many_plans_as_they_need(planner, inputs, monkeypatch):
    monkeypatch.setattr(steps, "MAX_ROWS", 4)
    step = planner.plan(requests_of(inputs, [1, 4, 1], num_tokens=7))
    assert [len(call.seq_lens) for call in step.calls] == [4, 3]
    assert error_of(step, inputs, [1, 4, 1], 7) < 0.003


@pytest.mark.parametrize(
    ("query_lens", "num_tokens", "is_uniform"),
    [
        ([1, 1, 1], 3, True),
        ([1, 0, 0], 6, True),
        ([3, 1, 2], 6, False),
        ([2, 0, 2], 6, False),
        ([3, 3, 3], 9, False),
    ],
)
def test_only_steps_of_equal_drafts_can_be_captured(
    planner, inputs, monkeypatch, query_lens, num_tokens, is_uniform
):
    monkeypatch.setattr(steps, "plan_decode", lambda *_, **__: None)  # which is slow in the interpreter
    step = planner.plan(requests_of(inputs, query_lens, num_tokens))
    assert (step.is_replayable, planner.for_graph(step).is_replayable) == (False, is_uniform)


def test_the_parts_of_a_large_step_are_aligned_like_the_first(planner, inputs, monkeypatch):
    monkeypatch.setattr(steps, "plan_decode", lambda *_, **__: None)
    _, second = planner.plan(requests_of(inputs, [1000, 1000, 500])).calls
    assert (second.page_table.data_ptr() % 16, second.seq_lens.data_ptr() % 16) == (0, 0)
