"""Which rows price latent attention, given the kernel that the engine chooses on the GPU."""

import pandas as pd
import pytest

from perfdb import PerfDBError
from perfdb.ops.shared.fields import grid
from tests.support import made_up

LITE = {
    "model_type": "deepseek_v2",
    "num_hidden_layers": 27,
    "hidden_size": 2048,
    "intermediate_size": 10944,
    "vocab_size": 102400,
    "max_position_embeddings": 163840,
    "num_attention_heads": 16,
    "kv_lora_rank": 512,
    "q_lora_rank": None,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 1408,
    "n_routed_experts": 64,
    "n_shared_experts": 2,
    "num_experts_per_tok": 6,
}
LONG = {"model": LITE, "device": "H100", "framework": "vllm", "isl": 30_000, "osl": 3000, "batch_size": 40}
DENSE = LITE | {"num_hidden_layers": 2, "first_k_dense_replace": 2}
SMALL = {"model": DENSE, "device": "H200", "framework": "vllm", "isl": 1000, "osl": 10, "batch_size": 4}


def add(db, op_name, framework, kernel_source, cache="bfloat16", device="H200", scale=1):
    named = {"framework": framework, "version": "1.0", "device": device, "kernel_source": kernel_source}
    shapes = grid(op_name=[op_name], isl=[16, 32768], **made_up.MLA | {"kv_cache_dtype": [cache]})
    db.import_frame(
        pd.DataFrame(named | each | {"latency": scale * made_up.latency_ms(op_name, each)} for each in shapes)
    )


def all_but_decode(db, framework="vllm", device="H200"):
    db.import_frame(made_up.rows("gemm", framework=framework, device=device))
    add(db, "context_mla", framework, "made_up", device=device)


def part(estimate, name):
    return next(each for each in estimate.breakdown if each.name == name)


def decode_rows(estimate):
    series = part(estimate, "decode_attention").series
    return series["framework"], series["kernel_source"]


def both_back_ends(db, **fields):
    return (db.estimate(**LONG | fields, attention_backend=name) for name in ("auto", "perfdb"))


@pytest.mark.parametrize("drafts", [0, 3])
def test_with_nothing_shared_perfdb_s_decode_gains_about_what_it_did_in_a_real_vllm(bundled, drafts):
    """That was 1.14 times."""
    usual, ours = both_back_ends(bundled, speculative_tokens=drafts)
    assert usual.tpot_ms / ours.tpot_ms == pytest.approx(1.14, abs=0.1)
    assert any("no rows of FlashAttention-3" in each and "those of fa3" in each for each in usual.warnings)


def test_over_an_fp8_cache_with_nothing_shared_perfdb_s_decode_gains_as_little_as_in_a_real_vllm(bundled):
    """That was 1.03 times by median gaps, and 1.06 for the kernels alone."""
    usual, ours = both_back_ends(bundled, kv_cache_dtype="fp8")
    usual_ms, our_ms = (part(each, "decode_attention").latency_ms for each in (usual, ours))
    assert usual_ms / our_ms == pytest.approx(1.06, abs=0.04) and ours.tpot_ms < usual.tpot_ms
    assert usual.tpot_ms / ours.tpot_ms == pytest.approx(1.03, abs=0.03)
    assert any("no rows of FlashMLA" in each and "those of flashmla" in each for each in usual.warnings)
    assert not any("FlashMLA" in each for each in ours.warnings)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_on_hopper_rows_that_are_more_like_the_engine_s_kernel_win_though_they_are_slower(db, engine):
    all_but_decode(db, engine)
    least_alike_first = [
        (engine, "triton_decode"),
        ("perfdb", "triton"),
        ("flashmla", "dense_decode"),
        ("fa3", "flash_attn_with_kvcache"),
        (engine, "fa3_paged"),
    ]
    for scale, (framework, kernel) in enumerate(least_alike_first, 1):
        add(db, "generation_mla", framework, kernel, scale=scale)
        found = db.estimate(**SMALL | {"framework": engine})
        assert decode_rows(found) == (framework, kernel)
        said = [each for each in found.warnings if "no rows of FlashAttention-3" in each]
        assert [f"({kernel}) stand in" in each for each in said] == [True] * (kernel != "fa3_paged")


def test_on_other_gpus_the_engine_s_triton_decode_is_its_own(db):
    all_but_decode(db, device="A100")
    add(db, "generation_mla", "vllm", "triton_decode", device="A100", scale=2)
    add(db, "generation_mla", "fa3", "flash_attn_with_kvcache", device="A100")
    found = db.estimate(**SMALL | {"device": "A100"})
    assert decode_rows(found) == ("vllm", "triton_decode")
    assert not any("generation_mla" in each for each in found.warnings)


def test_rows_of_a_kernel_that_does_not_run_do_not_displace_whole_layers(db):
    for op_name in made_up.GRIDS:
        db.import_frame(made_up.rows(op_name))
    query = SMALL | {"model": "DeepSeek-V3", "tp_size": 8}
    before = db.estimate(**query)
    add(db, "generation_mla", "vllm", "triton_decode")
    assert db.estimate(**query) == before


@pytest.mark.parametrize("rows", [("vllm", "FLASHMLA"), ("flashmla", "dense_decode")])
def test_over_an_fp8_cache_flashmla_s_rows_win_over_faster_ones(db, rows):
    all_but_decode(db)
    add(db, "generation_mla", "perfdb", "triton", "fp8")
    add(db, "generation_mla", *rows, "fp8", scale=2)
    usual, ours = both_back_ends(db, **SMALL, kv_cache_dtype="fp8")
    assert (decode_rows(usual), decode_rows(ours)) == (rows, ("perfdb", "triton"))


def test_a_plan_that_prefers_perfdb_s_decode_says_what_stood_in_for_the_engine_s(db):
    all_but_decode(db)
    add(db, "generation_mla", "perfdb", "triton")
    add(db, "generation_mla", "fa3", "flash_attn_with_kvcache", scale=10)
    load = {"model": DENSE, "device": "H200", "framework": "vllm", "isl": 8000, "osl": 500}
    plan = db.plan(**load, gpus=1, attention_backend=["auto", "perfdb"], mode="aggregated")
    assert "With attention_backend auto it is" in plan.answer
    told = "with attention_backend auto, vllm has no rows of FlashAttention-3"
    assert any(each.startswith(told) for each in plan.warnings)


def test_prefill_takes_rows_of_the_cache_s_type_or_else_16_bit_ones(db):
    all_but_decode(db)
    add(db, "generation_mla", "perfdb", "triton", "fp8")
    plain = part(db.estimate(**SMALL, kv_cache_dtype="fp8"), "prefill_attention")
    add(db, "context_mla", "vllm", "made_up", "fp8", scale=2)
    own = part(db.estimate(**SMALL, kv_cache_dtype="fp8"), "prefill_attention")
    assert own.latency_ms == pytest.approx(2 * plain.latency_ms, rel=0.05)


@pytest.mark.parametrize(("cache", "impl"), [("bfloat16", "vllm-fa3"), ("fp8", "flashmla")])
def test_a_refusal_names_commands_that_the_collector_takes(db, cache, impl):
    db.import_frame(made_up.rows("gemm"))
    with pytest.raises(PerfDBError) as refusal:
        db.estimate(**SMALL, kv_cache_dtype=cache)
    assert "collect context_mla --impl vllm-fa3 --kv-cache-dtype bfloat16" in str(refusal.value)
    assert f"collect generation_mla --impl {impl} --kv-cache-dtype {cache}" in str(refusal.value)
