"""A plan finds the shared prefixes, covers every key once with even shares, and changes no result."""

from collections import defaultdict
from random import Random

import pytest
import torch

from perfdb.kernels.checking import worst_row_error
from perfdb.kernels.gpu import Gpu, cdiv
from perfdb.kernels.mla import plan as planning
from perfdb.kernels.mla import shares
from perfdb.kernels.mla.decode_bench import SM_SCALE, plan_arguments, ragged_inputs, reference
from perfdb.kernels.mla.latent import mla_decode, plan_decode
from perfdb.kernels.mla.latent_config import HOPPER, MAX_WORKERS, WIDE
from perfdb.kernels.mla.schedule import CHANGE_KEYS

TOLERANCE = 0.01
TILE = 64
GAP = CHANGE_KEYS.value // TILE


@pytest.fixture(params=[WIDE, pytest.param(HOPPER, marks=pytest.mark.hopper)], ids=lambda tile: tile.path)
def config(request):
    return request.param._replace(num_kv_splits=512)


def plan_for(inputs, **options):
    """As for a 16-bit cache, so that it bundles all that it can, whatever the cache holds."""
    return plan_decode(**plan_arguments(inputs) | {"kv_dtype": torch.bfloat16} | options)


def shares_of(plan):
    """Each worker's pieces, as (members, first tile, end tile)."""
    records, found = plan.tables.records.tolist(), []
    for worker in range(plan.workers):
        record, steps, pieces = records[worker], records[worker][shares.STEPS], []
        while steps > 0:
            first, end = record[shares.FIRST_TILE], max(1, cdiv(record[shares.END_KEY], TILE))
            assert first < end
            pieces.append((record[shares.MEMBERS.value :][: record[shares.SIZE]], first, end))
            record, steps = records[record[shares.NEXT]], steps - (end - first)
        assert steps == 0
        found.append(pieces)
    return found


def bundles_of(plan):
    """The tiles that each bundle attends to together."""
    tiles = defaultdict(int)
    for members, first, end in (piece for share in shares_of(plan) for piece in share):
        if len(members) > 1:
            tiles[tuple(sorted(members))] += end - first
    return tiles


def check(inputs, plan):
    out = mla_decode(*inputs, sm_scale=SM_SCALE, plan=plan)
    assert worst_row_error(out, reference(inputs)) <= TOLERANCE


def check_coverage(plan, table, lengths):
    seen = [[] for _ in lengths]
    for members, first, end in (piece for share in shares_of(plan) for piece in share):
        assert (table[members, :end] == table[members[0], :end]).all()
        for member in members:
            seen[member] += range(first, end)
    assert [sorted(tiles) for tiles in seen] == [list(range(max(1, cdiv(n, TILE)))) for n in lengths]


@pytest.fixture
def dealt(monkeypatch, device):
    """Plans for a page table alone, in which a page is a tile and rows share as `groups` says."""

    def plan(lengths, groups, workers, heads=16, tile=WIDE, kv_dtype=torch.bfloat16):
        monkeypatch.setattr(planning, "gpu_at", lambda _: Gpu(90, workers, 166_912))
        width = max(1, cdiv(max(lengths), TILE))
        table = torch.randperm(len(lengths) * width, dtype=torch.int32).view(-1, width)
        for rows, tokens in groups:
            table[list(rows), : tokens // TILE] = table[rows[0], : tokens // TILE].clone()
        lens = torch.tensor(lengths, dtype=torch.int32, device=device)
        options = {"kv_dtype": kv_dtype, "config": tile._replace(num_kv_splits=512)}
        return table, plan_decode(table.to(device), lens, page_size=TILE, num_heads=heads, **options)

    return plan


@pytest.mark.parametrize("seed", range(4))
def test_every_key_is_attended_to_once_in_even_shares(seed, dealt):
    random = Random(seed)
    batch, workers = random.randint(2, 24), random.randint(1, 9)
    lengths = [round(random.lognormvariate(8, 1)) * (random.random() > 0.1) for _ in range(batch)]
    groups = [
        (random.sample(range(batch), random.randint(2, batch)), random.randint(200, 6000)) for _ in range(3)
    ]
    table, plan = dealt(lengths, groups, workers, heads=random.choice([8, 16, 20, 32]))
    check_coverage(plan, table, lengths)
    costs = [sum(end - first + GAP for _, first, end in share) for share in shares_of(plan)]
    assert max(costs) <= cdiv(sum(costs), workers) + 3 * GAP


def test_chunks_of_unequal_length_leave_room_for_the_last_keys(dealt):
    lengths = [1960, 1670, 1715, 1674]
    table, plan = dealt(lengths, [(range(4), 26 * TILE)], workers=7, heads=32)
    check_coverage(plan, table, lengths)


def test_groups_of_any_size_are_found_among_rows_that_share_little(dealt):
    everyone, five, pair, nested = range(12), (1, 3, 4, 8, 11), (0, 9), (2, 5, 7, 10)
    groups = [(everyone, 128), (five, 6400), (pair, 3200), (nested, 640), (nested[::2], 6400)]
    found = bundles_of(dealt([7000] * 12, groups, workers=4)[1])
    (four,) = [bundle for bundle in found if len(bundle) == 4]
    assert set(four) < set(five)
    assert found == {four: 100, pair: 50, nested[::2]: 100, nested[1::2]: 10}


def test_the_bundles_of_a_group_start_on_the_same_keys(dealt):
    _, plan = dealt([32_000] * 12, [(range(12), 28_800)], workers=10)
    openings = [share[0][1:] for share in shares_of(plan) if len(share[0][0]) == 4]
    assert openings == [(0, 150), (150, 300), (300, 450)] * 3


@pytest.mark.parametrize(
    ("length", "prefix", "tile", "kv_dtype", "is_bundled"),
    [
        (300, 256, HOPPER, torch.float8_e4m3fn, False),  # the saving is under a wide product's start
        (32_000, 2048, HOPPER, torch.float8_e4m3fn, False),  # and here, under what it slows the rest
        (8000, 7168, HOPPER, torch.float8_e4m3fn, True),
        (300, 256, HOPPER, torch.bfloat16, True),
        (300, 256, WIDE, torch.float8_e4m3fn, True),
    ],
)
def test_bundles_that_take_wider_products_form_only_where_that_pays(
    length, prefix, tile, kv_dtype, is_bundled, dealt
):
    table, plan = dealt([length] * 4, [(range(4), prefix)], workers=4, tile=tile, kv_dtype=kv_dtype)
    assert bundles_of(plan) == ({(0, 1, 2, 3): prefix // TILE} if is_bundled else {})
    check_coverage(plan, table, [length] * 4)


def test_with_nothing_shared_equal_lengths_are_not_split(dealt):
    _, plan = dealt([2048] * 15, [], workers=16)
    assert sorted(map(len, shares_of(plan))) == [0] + [1] * 15


@pytest.mark.parametrize(
    ("heads", "query_len", "page_size", "kv_dtype"),
    [(16, 1, 64, None), (10, 2, 3, None), (32, 1, 16, "fp8"), (100, 1, 128, None)],
)
def test_shared_prefixes_give_the_result_of_plain_attention(
    heads, query_len, page_size, kv_dtype, config, device, dtype
):
    lengths, shared = [450, 0, 385, 700, 384, 30, 330], [((0, 2, 3, 4), 384), ((5, 6), 300)]
    sizes = {"page_size": page_size, "query_len": query_len, "kv_dtype": kv_dtype, "shared": shared}
    inputs = ragged_inputs(lengths, heads, device=device, dtype=dtype, **sizes)
    plan = plan_for(inputs, config=config)
    assert bool(bundles_of(plan)) == (heads < 64)
    check(inputs, plan)


def test_rows_that_part_and_meet_again_share_only_their_start(config, device, dtype):
    inputs = ragged_inputs([900] * 2, 4, device=device, dtype=dtype, page_size=16, shared=[((0, 1), 896)])
    inputs.page_table[1, 21] = inputs.page_table[1, 0]
    plan = plan_for(inputs, config=config)
    assert bundles_of(plan) == {(0, 1): 21 * 16 // TILE}
    check(inputs, plan)


@pytest.mark.parametrize("has_plan", [False, True])
def test_a_query_in_two_parts_with_any_strides(has_plan, config, device, dtype):
    inputs = ragged_inputs([300, 290], 8, device=device, dtype=dtype, shared=[((0, 1), 256)])
    latent = inputs.q[:, 0, :, :512].transpose(0, 1).contiguous().transpose(0, 1)
    options = {"plan": plan_for(inputs, config=config)} if has_plan else {"config": config}
    out = mla_decode((latent, inputs.q[:, 0, :, 512:]), *inputs[1:], sm_scale=SM_SCALE, **options)
    assert worst_row_error(out, reference(inputs)) <= TOLERANCE


def test_a_plan_is_rewritten_in_place(device, dtype):
    inputs = ragged_inputs([300] * 3, 4, device=device, dtype=dtype, shared=[((0, 1), 256)])
    plan = plan_for(inputs)
    inputs.page_table[2, :4], inputs.seq_lens[1] = inputs.page_table[0, :4], 70
    assert plan_for(inputs, out=plan).tables.records is plan.tables.records
    check(inputs, plan)


@pytest.mark.parametrize("is_planned", [False, True])
def test_queries_at_any_address_over_an_fp8_cache(is_planned, config, device):
    inputs = ragged_inputs([70, 3], 4, device=device, dtype="float16", kv_dtype="fp8")
    q = inputs.q.new_empty(inputs.q.numel() + 1)[1:].view_as(inputs.q).copy_(inputs.q)
    plan = plan_for(inputs, config=config) if is_planned else None
    out = mla_decode(q, *inputs[1:], sm_scale=SM_SCALE, config=config, plan=plan)
    assert worst_row_error(out, reference(inputs)) <= TOLERANCE


def test_a_plan_for_another_step_is_refused(device):
    inputs = ragged_inputs([4], 2, device=device, dtype="float16")
    plan = plan_for(inputs)
    with pytest.raises(ValueError, match=r"made for .*num_heads=2.* the call has .*num_heads=1"):
        mla_decode(inputs.q[:, :, :1], *inputs[1:], sm_scale=1.0, plan=plan)
    with pytest.raises(ValueError, match="give a config to plan_decode alone"):
        mla_decode(*inputs, sm_scale=1.0, plan=plan, config=WIDE)
    with pytest.raises(ValueError, match="kv_dtype"):
        plan_for(inputs, kv_dtype="fp8")
    with pytest.raises(ValueError, match="512 and 64 wide"):
        mla_decode(inputs.q.chunk(2, -1), *inputs[1:], sm_scale=1.0, plan=plan)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("heads", "page_size", "kv_dtype"),
    [(16, 64, None), (32, 16, None), (8, 1, None), (128, 64, None), (16, 64, "fp8"), (8, 16, "fp8")],
)
@pytest.mark.parametrize(("batch", "groups", "length"), [(4, 1, 90_000), (256, 8, 4000), (700, 300, 600)])
def test_shared_batches_that_fill_the_gpu(batch, groups, length, heads, page_size, kv_dtype, config, device):
    shared = [(range(group, batch, groups), int(0.9 * length)) for group in range(groups)]
    lengths = [length + seq for seq in range(batch)]
    inputs = ragged_inputs(
        lengths, heads, device=device, dtype="bfloat16", kv_dtype=kv_dtype, page_size=page_size, shared=shared
    )
    plan = plan_for(inputs, config=config)
    check(inputs, plan)
    count = int(plan.tables.resumed[0, 0])
    assert count < len(plan.tables.resumed)
    assert (plan.tables.resumed[1 : count + 1, 2] <= MAX_WORKERS).all()


@pytest.mark.gpu
@pytest.mark.parametrize("plans_in_graph", [False, True])
def test_one_graph_follows_the_groups(plans_in_graph, config, device):
    inputs = ragged_inputs([6400] * 24, 16, device=device, dtype="bfloat16", max_len=131_072)
    own_pages, plan, graph = (
        inputs.page_table.clone(),
        plan_for(inputs, config=config),
        torch.cuda.CUDAGraph(),
    )
    check(inputs, plan)
    with torch.cuda.graph(graph):
        captured = plan_for(inputs, config=config) if plans_in_graph else plan
        out = mla_decode(*inputs, sm_scale=SM_SCALE, plan=captured)
    for groups, pages in ((1, 90), (5, 40), (24, 0), (2, 100)):
        inputs.page_table.copy_(own_pages)
        inputs.page_table[:, :pages] = own_pages[torch.arange(24) % groups, :pages]
        inputs.seq_lens.random_(3000, 6401)
        plan_for(inputs, out=plan)
        graph.replay()
        assert worst_row_error(out, reference(inputs)) <= TOLERANCE
