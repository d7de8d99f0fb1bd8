"""A ragged point is measured with the lengths that it lists."""

import pytest

from perfdb.kernels.mla import decode_bench
from perfdb.kernels.mla.latent_config import LatentConfig
from perfdb.ops import find_op

NEW, CACHED = [70, 1, 9], [0, 40, 5]
DENSE = {"num_heads": 4, "num_key_value_heads": 2, "head_dim": 32}


def inputs_of(op_name, device, dtype, fields, **lists):
    op = find_op(op_name)
    labels = {label.name: dtype for label in op.labels}
    return op.bench, op.bench.make_inputs(
        op.parse_point(fields | labels | {"batch_size": 3, "isl": 1}) | lists, device
    )


@pytest.mark.parametrize(
    ("op_name", "fields", "lists", "new_tokens", "tokens"),
    [
        ("context_attention", DENSE, {"seq_lens": NEW, "prefix_lens": CACHED}, 80, 125),
        ("generation_attention", DENSE, {"seq_lens": NEW}, 3, 80),
        ("context_mla", {"num_heads": 2}, {"seq_lens": NEW, "prefix_lens": CACHED}, 80, 125),
    ],
)
def test_sdpa_takes_packed_sequences(op_name, fields, lists, new_tokens, tokens, device, dtype):
    bench, inputs = inputs_of(op_name, device, dtype, fields, **lists)
    assert (len(inputs.q), len(inputs.k)) == (new_tokens, tokens)
    (sdpa,) = (impl for impl in bench.implementations if impl.name == "torch")
    output, expected = sdpa.prepare(inputs, {})(), bench.reference(inputs)
    assert bench.error(output, expected) < 0.01
    assert bench.error(output.roll(1, 0), expected) > 0.5


def test_decode_gets_the_listed_lengths(device, dtype):
    _, inputs = inputs_of("generation_mla", device, dtype, {"num_heads": 2}, seq_lens=NEW)
    assert inputs.seq_lens.tolist() == NEW


@pytest.mark.parametrize(("page_size", "distinct_pages"), [(1, 148), (16, 13)])
def test_decodes_share_whole_pages(page_size, distinct_pages, device, dtype):
    lengths, shared = [20, 70, 90, 50, 32], [(range(3), 32), ([1, 2], 70), ([3, 4], 24)]
    inputs = decode_bench.ragged_inputs(
        lengths, 2, device=device, dtype=dtype, page_size=page_size, shared=shared
    )
    table = inputs.page_table
    for first, second, tokens in [(0, 1, 20), (1, 2, 70), (3, 4, 24), (2, 3, 0)]:
        in_use = -(-min(lengths[first], lengths[second]) // page_size)
        same = (table[first] == table[second])[:in_use].tolist()
        assert same == [page < tokens // page_size for page in range(in_use)]
    assert len(inputs.kv_cache) == distinct_pages + 1
    for pages, length in zip(table, lengths, strict=True):
        is_key = inputs.kv_cache[pages.long()].flatten(0, 1)[:, 0].isfinite()
        assert is_key[:length].all()
        assert not is_key[length:].any()
    assert decode_bench.reference(inputs).isfinite().all()


def test_a_point_s_sequences_are_dealt_among_its_prefixes(device, dtype):
    fields = {"num_heads": 2, "page_size": 4}
    sharing = {"seq_lens": [9, 20, 11], "prefix_len": 8, "num_prefixes": 2}
    table = inputs_of("generation_mla", device, dtype, fields, **sharing)[1].page_table
    assert (table[:, :3] == table[0, :3]).sum(dim=1).tolist() == [3, 0, 2]


def test_perfdb_s_timed_decode_is_right_on_shared_prefixes(device, dtype):
    sharing = {"seq_lens": [270, 257, 300], "prefix_len": 256}
    bench, inputs = inputs_of("generation_mla", device, dtype, {"num_heads": 4}, **sharing)
    config = LatentConfig(num_kv_splits=1, block_n=64)._asdict()
    assert bench.error(decode_bench.prepare_triton(inputs, config)(), bench.reference(inputs)) < 0.01


def test_a_sparse_query_lists_only_its_own_past(device, dtype):
    fields = {"num_heads": 2, "topk": 16}
    _, inputs = inputs_of("sparse_mla", device, dtype, fields, seq_lens=[2, 1, 2], prefix_lens=[0, 40, 5])
    pasts = [range(1), range(2), range(2, 43), range(43, 49), range(43, 50)]
    for listed, past in zip(inputs.indices.tolist(), pasts, strict=True):
        assert len(set(listed) & set(past)) == min(16, len(past)) == 16 - listed.count(-1)
