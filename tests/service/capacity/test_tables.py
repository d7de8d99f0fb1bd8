import pandas as pd
import pytest

import perfdb
from perfdb import PerfDBError
from perfdb.core.devices import find_device
from perfdb.ops.shared.fields import grid
from perfdb.service.capacity.tables import device_tables
from perfdb.serving.cost.steps import price_decodes, price_tokens
from tests.support import made_up
from tests.support.replicas import DEEPSEEK, LLAMA, replica_of

NEMOTRON = "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"


@pytest.fixture
def db(tmp_path):
    with perfdb.connect(f"sqlite:///{tmp_path}/perf.db") as connection:
        connection.import_frame(made_up.rows("gemm"))
        yield connection


def experts(hidden, width, topk, count, dtype, latency, **series):
    sizes = {"hidden_size": hidden, "inter_size": width, "topk": topk, "num_experts": count}
    rows = made_up.rows("moe", **series).query("moe_tp_size == 1 and moe_ep_size == 1")
    return rows.assign(**sizes, moe_dtype=dtype, latency=latency)


def source_of(db, name, price, replica, *sizes):
    """The series that prices a part, and the step's warnings."""
    tables = device_tables(db.catalog.now(), db.models, find_device("H200"), "vllm", None)
    costs = price(replica, tables, *sizes)
    (part,) = (part for part in costs.parts if part.name == name)
    return tables.used[part.series_id[0]].key, costs.warnings


def experts_source(db, model):
    return source_of(db, "experts", price_tokens, replica_of(model), 16, "decode")[0]


def test_experts_with_a_gate_and_those_without_never_share_rows(db):
    db.import_frame(experts(7168, 2048, 8, 256, "fp8_block", 1, kernel_source="flow_nongated"))
    db.import_frame(experts(2048, 768, 8, 128, "bfloat16", 1, kernel_source="flow"))
    with pytest.raises(PerfDBError, match=r"no rows of moe \(fp8_block\).*flow_nongated"):
        price_tokens(
            replica_of(DEEPSEEK),
            device_tables(db.catalog.now(), db.models, find_device("H200"), "vllm", None),
            1,
            "decode",
        )
    with pytest.raises(PerfDBError, match=r"moe \(bfloat16, nongated\)"):
        experts_source(db, NEMOTRON)
    db.import_frame(experts(2688, 1856, 6, 128, "bfloat16", 1, kernel_source="fused"))
    assert experts_source(db, NEMOTRON).kernel_source == "fused"


def test_the_models_own_shape_beats_the_release_and_the_faster_kernel_wins(db):
    model = "Qwen/Qwen3-30B-A3B"
    db.import_frame(experts(4096, 1536, 8, 128, "bfloat16", 1))
    assert experts_source(db, model).version == "1.0"
    db.import_frame(experts(2048, 768, 8, 128, "bfloat16", 3, version="0.9", kernel_source="slow"))
    db.import_frame(experts(2048, 768, 8, 128, "bfloat16", 2, version="0.9", kernel_source="quick").head(3))
    assert experts_source(db, model).kernel_source == "quick"


@pytest.mark.parametrize(("width", "dtype"), [(128, "fp8"), (2048, "fp8_block")])
def test_a_table_of_only_tiny_matrices_gives_way_to_a_like_type(db, width, dtype):
    rows = made_up.rows("gemm", version="2.0").query("gemm_dtype == 'fp8_block'")
    db.import_frame(rows.assign(gemm_dtype="fp8"))
    db.import_frame(made_up.rows("gemm", version="2.0").query("gemm_dtype == 'bfloat16'"))
    db.import_frame(rows.query("n == 256 and k == 256").assign(n=width, k=width))
    replica = replica_of(LLAMA, quantization_config={"quant_method": "fp8", "weight_block_size": [128, 128]})
    key, warnings = source_of(db, "qkv", price_tokens, replica, 1, "decode")
    assert key.fields["gemm_dtype"] == dtype
    assert any("only far smaller rows of fp8_block" in each for each in warnings) == (dtype == "fp8")


@pytest.mark.parametrize(("latency", "dtype"), [(1.3, "fp8"), (2.2, "fp8_block")])
def test_fp8_experts_far_slower_than_16_bit_ones_give_way(db, latency, dtype):
    db.import_frame(made_up.rows("gemm").query("gemm_dtype == 'fp8_block'").assign(gemm_dtype="fp8"))
    for stored, each_ms in (("bfloat16", 1), ("fp8", latency)):
        db.import_frame(experts(2048, 768, 8, 128, stored, each_ms))
    replica = replica_of("Qwen/Qwen3-30B-A3B", quantization_config={"quant_method": "fp8"})
    alone, warnings = source_of(db, "experts", price_tokens, replica, 16, "decode")
    assert alone.fields["moe_dtype"] == "fp8"
    assert any("suspect" in each for each in warnings) == (dtype != "fp8")
    db.import_frame(experts(2048, 768, 8, 128, "fp8_block", 0.6))
    assert source_of(db, "experts", price_tokens, replica, 16, "decode")[0].fields["moe_dtype"] == dtype


def test_whole_layers_of_the_release_beat_a_kernel_of_another(db):
    named = {"framework": "vllm", "version": "2", "device": "H200", "kernel_source": "made_up"}
    shapes = grid(op_name=["generation_mla"], isl=[16, 32768], **made_up.MLA)
    db.import_frame(pd.DataFrame(named | shape | {"latency": 1} for shape in shapes))
    for op_name in ("mla_context_module", "mla_generation_module"):
        db.import_frame(made_up.rows(op_name))
    key, _ = source_of(db, "decode_attention", price_decodes, replica_of(DEEPSEEK), 8, 4096)
    assert key.op_name == "mla_generation_module"


def test_an_estimate_takes_the_newest_release_that_has_all_its_tables(db):
    query = {"model": LLAMA, "device": "H200", "framework": "vllm", "isl": 10, "osl": 10, "batch_size": 1}
    for op_name in ("context_attention", "generation_attention"):
        db.import_frame(made_up.rows(op_name))
    before = db.estimate(**query)
    db.import_frame(made_up.rows("gemm", 2, version="2.0"))
    assert db.estimate(**query) == before
    db.import_frame(made_up.rows("custom_allreduce", version="0.9"))
    assert "vllm 1.0 has no rows of custom_allreduce for this model; those of 0.9 stand in" in (
        db.estimate(**query, tp_size=2).warnings
    )


def test_chained_timings_are_preferred(db):
    db.import_frame(made_up.rows("gemm", timing="graph_cold"))
    db.import_frame(made_up.rows("gemm", timing="graph_chained"))
    assert source_of(db, "qkv", price_tokens, replica_of(LLAMA), 1, "decode")[0].timing == "graph_chained"


def test_another_engines_mla_kernel_stands_in_for_whole_layers_of_other_widths(db):
    named = {"framework": "sglang", "version": "2", "device": "H200", "kernel_source": "made_up"}
    shapes = grid(op_name=["generation_mla"], isl=[16, 32768], **made_up.MLA)
    db.import_frame(
        pd.DataFrame(named | s | {"latency": made_up.latency_ms("generation_mla", s)} for s in shapes)
    )
    for op_name in ("mla_context_module", "mla_generation_module"):
        db.import_frame(made_up.rows(op_name))
    own, _ = source_of(db, "decode_attention", price_decodes, replica_of(DEEPSEEK), 8, 4096)
    other, warnings = source_of(
        db, "decode_attention", price_decodes, replica_of(DEEPSEEK, hidden_size=5120), 8, 4096
    )
    assert (own.op_name, other.op_name) == ("mla_generation_module", "generation_mla")
    assert "vllm has no rows of generation_mla (bfloat16); those of sglang 2 stand in" in warnings


@pytest.mark.parametrize(("framework", "cure"), [("sglang", "pip download"), ("vllm", "lack them")])
def test_the_wheel_is_advised_for_what_is_not_bundled(bundled, framework, cure):
    query = {"model": "Qwen3-8B", "device": "H100", "isl": 10, "osl": 10, "batch_size": 1}
    with pytest.raises(PerfDBError, match=cure):
        bundled.estimate(**query, framework=framework, version="9.9")


@pytest.mark.parametrize("device", ["TPU v6e", "MI300X"])
def test_another_maker_s_device_is_advised_a_profile_and_not_the_wheel(db, device):
    with pytest.raises(PerfDBError, match="perfdb profile URL") as refusal:
        db.estimate(model="Qwen3-8B", device=device, framework="vllm", isl=10, osl=10, batch_size=1)
    assert "pip download" not in str(refusal.value)


def test_bundled_rows_that_timed_the_host_have_their_witnesses(bundled):
    """vLLM's fp8_block GEMMs would else be priced about five times too long."""
    snapshot = bundled.catalog.now()
    [series] = [s for s in snapshot.series if s.key.kernel_source == "FlashInferFp8BlockScaledMMKernel"]
    assert bundled.models.contradictions.of(snapshot, series).is_plateau


def test_a_refusal_names_all_missing_tables_and_no_wheel_that_is_imported(db, tmp_path):
    query = {"model": LLAMA, "device": "H200", "framework": "vllm", "isl": 10, "osl": 10, "batch_size": 1}
    with pytest.raises(PerfDBError, match=r"context_attention.*generation_attention.*pip download"):
        db.estimate(**query)
    made_up.rows("gemm", framework="trtllm").to_parquet(tmp_path / "gemm_perf.parquet")
    db.import_file(tmp_path / "gemm_perf.parquet")
    with pytest.raises(PerfDBError, match="context_attention") as refusal:
        db.estimate(**query)
    assert "aiconfigurator" not in str(refusal.value)
