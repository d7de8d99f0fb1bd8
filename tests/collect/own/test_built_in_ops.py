"""Users' implementations of perfdb's ops. Each has a right config, and then one that skips a write."""

import pytest
import torch

import perfdb
from perfdb.kernels.block_sparse.operands import Call
from perfdb.kernels.block_sparse.reference import Plain
from perfdb.kernels.elementwise.bench import Rotary
from perfdb.kernels.qsa import bench as qsa
from perfdb.kernels.qsa.state import Step
from perfdb.ops import declared_ops
from tests.support.own_op import statuses

WRITES = {"writes": [True, False]}


def rotary(qkv, cos_sin, positions, slots, k_cache, v_cache, writes):
    target = v_cache if writes else v_cache.clone()
    return Rotary(qkv, cos_sin, positions, slots, k_cache, target).plain()[0], k_cache, v_cache


def block_sparse(writes, **arguments):
    call = Call(**arguments)
    return Plain(call if writes else call.with_own_caches())().flatten(2)


def sparse_step(writes, **arguments):
    step = Step(**arguments)
    return qsa.prepare_plain(step if writes else qsa.with_own_cache(step), {})()[0]


@pytest.mark.parametrize(
    ("op_name", "function"),
    [
        ("rotary_cache_write", rotary),
        ("block_sparse_attention", block_sparse),
        ("qsa_attention", sparse_step),
    ],
)
def test_a_config_cannot_pass_on_the_cache_that_the_last_one_wrote(op_name, function):
    assert statuses(op_name, function, WRITES) == ["ok", "wrong_result"]


def test_a_norm_may_work_in_place():
    def in_place(x, residual, weight, attempt):
        residual += x
        return x.copy_(torch.rms_norm(residual, weight.shape, weight, eps=1e-5)), residual

    assert statuses("add_rms_norm", in_place, {"attempt": [1, 2]}) == ["ok", "ok"]


def test_every_op_that_runs_on_a_gpu_takes_them():
    benches = {op.name: op.bench for op in declared_ops().values() if op.bench}
    assert [name for name, bench in benches.items() if not bench.arguments] == ["ragged_paged_attention"]


def test_an_op_with_a_rule_recommends_the_user_s_own_configs(db):
    declared = perfdb.implementation("qsa_attention", platforms="cpu", configs=WRITES)(sparse_step)
    [row] = db.tune(declared, isl=2, step=6, jobs=1).to_dict("records")
    query = {"op_name": "qsa_attention", "device": row["device"], "framework": "custom"}
    assert db.recommend(**query, isl=2, step=6).config == {"writes": True}
    assert db.recommend(**query, isl=500, step=60_000).config == {"writes": True}
    assert db.export_configs(**query).entries == [{"isl": 2, "step": 6, "writes": True}]
