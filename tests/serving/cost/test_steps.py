from dataclasses import replace

import numpy as np
import pytest

from perfdb import PerfDBError
from perfdb.serving.cost.steps import price_decodes, price_draft, price_prompts, price_tokens
from perfdb.serving.models.kernel_calls.calls import Timings
from tests.support import made_up
from tests.support.replicas import DEEPSEEK, LLAMA, WorkTables, ops, parts, replica_of

TABLES = WorkTables()
WHOLE_LAYERS_ONLY = ("generation_mla", "context_mla")
NO_ALL_TO_ALL = ("alltoall_dispatch", "moe_a2a", "wideep_deepep_ll", "wideep_deepep_normal")


def decode_step(replica, tables=TABLES, tokens=8):
    return price_tokens(replica, tables, tokens, "decode") + price_decodes(replica, tables, tokens, 4096)


def test_a_prefill_does_two_flops_for_each_weight_and_token():
    found = parts(price_tokens(replica_of(LLAMA), TABLES, 4096, "prefill"))
    linear_ms = sum(found[name] for name in ("qkv", "attention_out", "mlp_up", "mlp_down"))
    flops_ms = 2 * 6.979e9 * 4096 / made_up.FLOPS_A_MS
    assert flops_ms < linear_ms < 1.1 * flops_ms


def test_elementwise_kernels_come_from_rows_where_there_are_some():
    measured = {"add_rms_norm", "rotary_cache_write", "silu_and_mul"}
    assert measured <= ops(decode_step(replica_of(LLAMA)))
    without = decode_step(replica_of(LLAMA), WorkTables(*measured))
    assert "elementwise" in parts(without) and not without.warnings


def test_a_chunk_is_priced_between_whole_prompts_if_no_row_has_a_prefix():
    replica, tables = replica_of(LLAMA), WorkTables(has_prefixes=False)
    chunks = price_prompts(replica, tables, 1, 8192, [0, 8192, 16384]).gpu_ms
    assert not tables.asked["context_attention"]["step"].any()
    assert chunks.sum() == pytest.approx(price_prompts(replica, TABLES, 1, 3 * 8192, 0).gpu_ms[0], rel=0.02)


@pytest.mark.parametrize("cached", [0, 30000])
def test_a_window_without_rows_costs_what_its_rows_would(cached):
    replica, tables = (
        replica_of(LLAMA, model_type="mistral", sliding_window=4096),
        WorkTables(has_windows=False),
    )
    with_rows, without = (price_prompts(replica, each, 1, 16384, cached).gpu_ms for each in (TABLES, tables))
    assert without == pytest.approx(with_rows, rel=0.02)
    assert not tables.asked["context_attention"]["window_size"].any()
    short, long = price_decodes(replica, tables, 8, [4096, 50000]).gpu_ms
    assert short == long


def test_a_chunked_layer_sees_only_its_own_chunk():
    replica = replica_of("meta-llama/Llama-4-Scout-17B-16E-Instruct", no_rope_layers=[1] * 48)
    first, second, both = price_prompts(replica, TABLES, 1, [8192, 8192, 16384], [0, 8192, 0]).gpu_ms
    assert first == second == pytest.approx(both / 2, rel=0.01)


def test_only_deepseeks_widths_are_priced_from_its_whole_layers():
    def step(tables, **change):
        return decode_step(replica_of(DEEPSEEK, 8, 1, 8, 1, **change), tables)

    whole = step(WorkTables(*WHOLE_LAYERS_ONLY), num_attention_heads=64)
    assert "mla_generation_module" in ops(whole) and "query_up" not in parts(whole)
    assert "mla_generation_module" not in ops(step(TABLES))
    with pytest.raises(PerfDBError, match="generation_mla"):
        step(WorkTables(*WHOLE_LAYERS_ONLY), hidden_size=5120)


def test_another_latent_width_is_a_guess_that_says_so():
    costs = price_decodes(replica_of(DEEPSEEK, 8, 1, 8, 1, kv_lora_rank=256), TABLES, 8, 4096)
    assert ops(costs) == {None} and costs.extrapolated_share == 1
    assert any("latent of 256" in warning for warning in costs.warnings)


@pytest.mark.parametrize(
    ("name", "op_name"),
    [
        ("zai-org/GLM-5", "dsa_generation_module"),
        ("deepseek-ai/DeepSeek-V4-Pro", "dsv4_csa_generation_module"),
        ("MiniMaxAI/MiniMax-M3", "msa_generation_module"),
    ],
)
def test_a_sparse_layer_takes_only_the_rows_of_its_own_widths(name, op_name):
    assert op_name in ops(decode_step(replica_of(name)))
    narrower = decode_step(replica_of(name, hidden_size=2048))
    assert op_name not in ops(narrower) and "attention_out" in parts(narrower)
    assert any("of these widths" in warning for warning in narrower.warnings)
    with pytest.raises(PerfDBError, match=op_name):
        decode_step(replica_of(name), WorkTables(op_name))


def test_layers_without_an_indexer_or_a_compressor_never_take_the_rows_of_those_with_one():
    def decode_ms(model, op_name, *lacking):
        costs = price_decodes(replica_of(model), WorkTables(*lacking), 8, 4096)
        return sum(part.latency_ms[0] for part in costs.parts if part.op_name == op_name), costs.warnings

    indexed_ms, warnings = decode_ms("zai-org/GLM-5.2", "dsa_generation_module")
    assert indexed_ms == pytest.approx(decode_ms("zai-org/GLM-5", "dsa_generation_module")[0] * 21 / 78)
    assert not warnings
    alone_ms, warnings = decode_ms(
        "zai-org/GLM-5.2", "dsa_generation_module", "dsa_generation_module_skip_indexer"
    )
    assert alone_ms == indexed_ms and "without an indexer" in warnings[-1]
    assert "window-only" in decode_ms("deepseek-ai/DeepSeek-V4-Flash", None)[1][0]


def test_a_shared_expert_is_never_free():
    replica = replica_of(DEEPSEEK, 8, 1, 8, 1)
    beside = parts(price_tokens(replica, TABLES, 8, "decode"))["shared_expert_overlapped"]
    assert beside == pytest.approx(58 * 3 * 256 * 7168 / (0.8 * 4.8e9), rel=0.01)
    assert parts(price_tokens(replica, TABLES, 512, "decode"))["shared_expert_up"] > beside


def test_attention_ranks_pool_their_tokens_for_the_experts():
    ranks = price_tokens(replica_of(DEEPSEEK, 1, 8, 1, 8), TABLES, 8, "decode")
    shared = parts(price_tokens(replica_of(DEEPSEEK, 8, 1, 1, 8), TABLES, 64, "decode"))
    assert parts(ranks)["experts"] == shared["experts"]
    assert set(parts(ranks)) ^ set(shared) == {"all_gather", "reduce_scatter", "all_reduce"}
    assert {part.name for part in ranks.parts if part.is_pooled} == {
        "experts",
        "all_gather",
        "reduce_scatter",
    }


def test_experts_across_hosts_take_the_best_all_to_all_that_has_rows():
    def exchange(phase, *lacking):
        costs = price_tokens(replica_of(DEEPSEEK, 1, 16, 1, 16), WorkTables(*lacking), 64, phase)
        return {part.op_name for part in costs.parts if part.is_pooled} - {
            "moe_context",
            "moe_generation",
            None,
        }, costs.warnings

    deepep, warnings = exchange("decode", *NO_ALL_TO_ALL[:1])
    assert deepep == {"moe_a2a"} and "no rows that span 2 hosts" in warnings[0]
    assert exchange("decode", *NO_ALL_TO_ALL[:2])[0] == {"wideep_deepep_ll"}
    assert exchange("prefill", *NO_ALL_TO_ALL[:2])[0] == {"wideep_deepep_normal"}
    library, warnings = exchange("decode", *NO_ALL_TO_ALL)
    assert library == {"alltoall"} and "NCCL" in warnings[0]
    gathered, warnings = exchange("decode", *NO_ALL_TO_ALL, "alltoall")
    assert gathered == {"all_gather", "reduce_scatter"} and "gathered" in warnings[0]


def test_a_server_with_only_low_latency_kernels_sends_its_prompts_through_them():
    replica = replace(replica_of(DEEPSEEK, 1, 16, 1, 16), deepep_mode="low_latency")
    found = ops(price_tokens(replica, WorkTables(*NO_ALL_TO_ALL[:2]), 256, "prefill"))
    assert found & set(NO_ALL_TO_ALL) == {"wideep_deepep_ll"}


def test_tensorrt_llm_takes_deepep_only_beyond_a_link_domain():
    class OfTensorRt(WorkTables):
        def has(self, table):
            return super().has(table) and dict(table.labels).get("comm_backend", "trtllm").startswith(
                "trtllm"
            )

    tables = OfTensorRt("alltoall_dispatch", "wideep_deepep_ll")
    hosts, rack = (
        decode_step(replica_of(DEEPSEEK, 1, 32, 1, 32, device=gpu), tables) for gpu in ("B300", "GB300")
    )
    assert "moe_a2a" in ops(hosts) and "alltoall" in ops(rack)


def test_experts_after_an_all_to_all_take_its_own_kernels_if_they_have_rows():
    within, across = replica_of(DEEPSEEK, 1, 8, 1, 8), replica_of(DEEPSEEK, 1, 16, 1, 16)
    assert "moe" in ops(decode_step(within)) & ops(decode_step(across, WorkTables("moe_generation")))
    assert "moe_generation" in ops(decode_step(across))
    assert "moe_context" in ops(price_tokens(across, TABLES, 4096, "prefill"))


@pytest.mark.parametrize(("sizes", "name"), [((16, 1, 1, 16), "all_reduce"), ((1, 32, 1, 32), "experts")])
def test_only_gpus_beyond_the_link_domain_pay_for_the_network(sizes, name):
    hosts, rack = (parts(decode_step(replica_of(DEEPSEEK, *sizes, device=gpu))) for gpu in ("B200", "GB200"))
    assert f"{name}_network" in hosts and f"{name}_network" not in rack


def test_a_pipeline_adds_its_sends_to_the_whole_models_time():
    def send_ms(tp_size):
        whole = price_tokens(replica_of(LLAMA, tp_size), TABLES, 4096, "prefill")
        staged = price_tokens(replica_of(LLAMA, tp_size, 1, 1, 1, 2), TABLES, 4096, "prefill")
        assert staged.gpu_ms - whole.gpu_ms == pytest.approx(parts(staged)["pipeline_send"])
        return parts(staged)["pipeline_send"]

    sent_bytes = 2 * 2 * 4096 * 4096
    assert send_ms(1) == pytest.approx(0.01 + sent_bytes / 450e6)
    assert send_ms(8) == pytest.approx(0.01 + sent_bytes / 8 / 50e6)


def test_a_draft_pass_is_one_layer_and_warns_if_the_checkpoint_has_none():
    replica = replica_of(DEEPSEEK, 8, 1, 8, 1)
    draft = price_draft(replica, TABLES, 8, 4096)
    assert parts(draft)["experts"] == pytest.approx(parts(decode_step(replica))["experts"] / 58)
    assert not draft.warnings
    assert "no draft layer" in price_draft(replica_of(LLAMA), TABLES, 8, 4096).warnings[0]


def test_weights_without_rows_of_their_type_say_what_stands_in():
    class NoIntegers(WorkTables):
        def has(self, table):
            return dict(table.labels).get("gemm_dtype", "bfloat16") == "bfloat16"

    awq = replica_of(LLAMA, quantization_config={"quant_method": "awq", "bits": 4})
    narrow, wide = (
        price_tokens(each, NoIntegers(), [1, 4096], "prefill") for each in (awq, replica_of(LLAMA))
    )
    (warning,) = narrow.warnings
    assert "int4_wo" in warning and "bfloat16" in warning
    few, many = narrow.gpu_ms / wide.gpu_ms
    assert 0.26 < few < 0.45 and many == 1


@pytest.mark.parametrize(("scheme", "saved_ms"), [("static", 32 * 0.001), ("dynamic", 0)])
def test_stored_scales_save_the_time_of_finding_them(scheme, saved_ms):
    class WithScales(WorkTables):
        def has(self, table):
            return True

        def predict(self, table, shapes):
            if table.is_difference:
                return Timings(np.full(len(shapes["m"]), 0.001), None, None, None)
            return super().predict(table, shapes)

    replica = replica_of(LLAMA, quantization_config={"quant_method": "fp8", "activation_scheme": scheme})
    found, stored = (parts(decode_step(replica, tables))["qkv"] for tables in (TABLES, WithScales()))
    assert found - stored == pytest.approx(saved_ms)
