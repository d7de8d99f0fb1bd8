import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdb import PerfDBError
from perfdb.serving.models.architectures.builtin import BUILT_IN
from tests.support import made_up

SETTING = {"model": "Qwen/Qwen3-32B", "device": "H200", "framework": "vllm", "isl": 2000, "osl": 500}
QUERY = SETTING | {"batch_size": 16, "tp_size": 2}
DENSE_OPS = ("gemm", "context_attention", "generation_attention")


def test_a_small_model_on_the_bundled_data(bundled):
    found = bundled.estimate(
        model="Llama-3.1-8B", device="H100", framework="torch", isl=2000, osl=500, batch_size=1
    )
    # Bounds from the data sheet: a token reads 15 GB of weights, and a prompt takes 28 TFLOP.
    assert 15 / 3.35 < found.tpot_ms < 2 * 15 / 3.35
    assert 28 / 0.989 < found.ttft_ms < 150
    assert "typical engine" in found.warnings[0]


def test_an_estimate_adds_up(tables):
    found = tables.estimate(**QUERY | {"batch_size": 1})
    assert sum(p.latency_ms for p in found.breakdown if p.step == "decode") == pytest.approx(found.tpot_ms)
    assert found.ttft_low_ms < found.ttft_ms < found.ttft_high_ms
    assert found.tpot_low_ms < found.tpot_ms < found.tpot_high_ms
    assert found.tokens_per_s_per_gpu == pytest.approx(500_000 / (found.ttft_ms + 499 * found.tpot_ms) / 2)
    assert {p.op_name for p in found.breakdown if p.series} == {*DENSE_OPS, "custom_allreduce"}
    assert all(p.source == "formula" for p in found.breakdown if not p.series)
    assert found.warnings == []


def test_a_full_cache_queues_and_says_so(tables):
    found = tables.estimate(**QUERY | {"tp_size": 1, "batch_size": 500})
    assert found.running_batch_size < 200
    assert found.memory.total_gib <= found.memory.usable_gib
    assert found.ttft_ms > 500 * found.tpot_ms
    assert f"holds only {found.running_batch_size} of the 500" in found.warnings[0]


def test_shapes_beyond_the_tables_are_named(tables):
    found = tables.estimate(**QUERY | {"isl": 200_000, "max_model_len": 262_144, "batch_size": 1})
    assert any("beyond the measured shapes: prefill_attention" in warning for warning in found.warnings)
    assert any("context length" in warning for warning in found.warnings)


def test_mla_falls_back_on_whole_layers_and_experts_split_by_default(tables):
    query = QUERY | {"model": "deepseek-r1"}
    found = tables.estimate(**query | {"tp_size": 8})
    assert {"mla_generation_module", "moe"} < {part.op_name for part in found.breakdown}
    assert (found.deployment["moe_tp_size"], found.deployment["gemm_dtype"]) == (8, "fp8_block")
    ranks = tables.estimate(**query | {"tp_size": 2, "attention_dp_size": 8})
    assert (ranks.gpus, ranks.deployment["moe_ep_size"]) == (16, 16)
    assert "between hosts" in ranks.warnings[-1]


def test_a_config_answers_as_its_built_in_name_does(tables, tmp_path):
    config = BUILT_IN[QUERY["model"]]
    path = tmp_path / "config.json"
    path.write_text(json.dumps(config, indent=1), encoding="utf-8-sig", newline="\r\n")
    expected = tables.estimate(**QUERY).tpot_ms
    for model in (config, path, str(path), str(tmp_path), " qwen3-32b"):
        assert tables.estimate(**QUERY | {"model": model}).tpot_ms == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "someone/else"}, "not built in.*Qwen/Qwen3-32B"),
        ({"model": "absent.json"}, "cannot read absent.json"),
        ({"model": "x" * 5000}, "model is"),
        ({"model": {"architectures": ["T5ForConditionalGeneration"]}}, "T5ForConditionalGeneration"),
        ({"model": "DeepSeek-V3"}, "does not fit in memory"),
        ({"model": "DeepSeek-V3", "tp_size": 8, "moe_tp_size": 4, "moe_ep_size": 4}, "must equal"),
        ({"model": "DeepSeek-V3", "tp_size": 8, "moe_ep_size": 3}, "must equal"),
        ({"tp_size": 3}, "tp_size 3"),
        ({"batch_size": 1.5}, "batch_size"),
        ({"osl": 0}, "osl"),
        ({"osl": None}, "needs osl"),
        ({"tpsize": 2}, "no field 'tpsize' .is tp_size meant"),
        ({"device": "abacus"}, "abacus.*NVIDIA H200"),
        ({"kv_cache_dtype": "fp8"}, r"context_attention \(fp8\).*have kv_cache_dtype bfloat16"),
        ({"version": "0.9"}, r"for vllm 0\.9.*vllm 1\.0"),
        ({"framework": "sglang"}, "aiconfigurator-core==0.12.0 && perfdb import aiconfigurator_core"),
        ({"framework": "torch", "tp_size": 1}, "perfdb collect gemm --impl torch --gemm-dtype bfloat16 && "),
    ],
)
def test_refusals_name_their_cause(tables, change, message):
    with pytest.raises(PerfDBError, match=message):
        tables.estimate(**QUERY | change)


SIZE = st.sampled_from([1, 2, 7, 4096, 2**31 - 1])


@given(
    st.fixed_dictionaries({}, optional=dict.fromkeys(["isl", "osl", "batch_size"], SIZE)),
    st.fixed_dictionaries(
        {}, optional=dict.fromkeys(["hidden_size", "vocab_size", "num_hidden_layers", "head_dim"], SIZE)
    ),
)
def test_extreme_sizes_get_a_finite_answer_or_a_refusal(tables, sizes, dimensions):
    query = QUERY | sizes | {"model": BUILT_IN[QUERY["model"]] | dimensions}
    try:
        found = tables.estimate(**query)
    except PerfDBError as error:
        assert any(cause in str(error) for cause in ("does not fit", "layers", "max_model_len"))
    else:
        assert 0 < found.ttft_low_ms < found.ttft_ms < found.ttft_high_ms < float("inf")
        assert 0 < found.tpot_low_ms < found.tpot_ms < found.tpot_high_ms < float("inf")


def test_tables_come_from_one_release_and_rival_kernels_do_not_stop_an_estimate(db):
    for op_name in DENSE_OPS:
        db.import_frame(made_up.rows(op_name))
    query = QUERY | {"tp_size": 1}
    before = db.estimate(**query)
    db.import_frame(made_up.rows("generation_attention", scale=9, version="2.0").head(2))
    db.import_frame(made_up.rows("context_attention", scale=9, kernel_source="rival").head(2))
    assert db.estimate(**query) == before
