import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdb import PerfDBError
from perfdb.serving.cost.steps import price_decodes, price_draft, price_prompts, price_tokens
from perfdb.serving.models.architectures.builtin import BUILT_IN, built_in_name
from perfdb.serving.models.architectures.reading import architecture_of
from tests.support.replicas import DEEPSEEK, LLAMA, SMALL, WorkTables, replica_of

EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
LATENT = {"kv_lora_rank": 256, "qk_nope_head_dim": 64, "qk_rope_head_dim": 32, "v_head_dim": 64}
KIMI_LINEAR = (
    SMALL
    | EXPERTS
    | LATENT
    | {
        "model_type": "kimi_linear",
        "linear_attn_config": {"num_heads": 8, "head_dim": 64, "kda_layers": [1, 2, 3]},
        "routed_expert_hidden_size": 512,
        "attn_res_block_size": 2,
    }
)
MIMO = (
    SMALL
    | EXPERTS
    | {
        "model_type": "mimo_v2_flash",
        "head_dim": 192,
        "v_head_dim": 128,
        "swa_num_key_value_heads": 4,
        "sliding_window": 128,
        "hybrid_layer_pattern": [0, 1, 1, 0],
        "moe_layer_freq": [0, 1, 1, 1],
    }
)
STEP = (
    SMALL
    | EXPERTS
    | {
        "model_type": "step3p5",
        "layer_types": ["full_attention", "sliding_attention"] * 3,
        "sliding_window": 512,
        "attention_other_setting": {"num_attention_heads": 12},
        "moe_layers_enum": "2,3",
    }
)
NAS = SMALL | {
    "model_type": "nemotron-nas",
    "block_configs": [
        {"attention": {"n_heads_in_group": 4}, "ffn": {"ffn_mult": 1.3125}},
        {"attention": {"no_op": True}, "ffn": {"ffn_mult": 3}},
    ]
    * 2,
}
CONFIGS = [*BUILT_IN.values(), KIMI_LINEAR, MIMO, STEP, NAS]
ONE_A_FAMILY = list({config["model_type"]: config for config in CONFIGS}.values())


def layers_of(config, kind):
    groups = architecture_of(config).groups
    return [layers for block, layers in groups if type(block).__name__ == kind]


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("Llama-3.1-8B", 8.03),
        ("Llama-3.1-70B", 70.55),
        ("Llama-3.1-405B", 405.9),
        ("Llama-4-Scout-17B-16E-Instruct", 109),
        ("Llama-4-Maverick-17B-128E-Instruct", 402),
        ("Mixtral-8x7B-v0.1", 46.7),
        ("Qwen3-32B", 32.76),
        ("Qwen3-235B-A22B", 235.1),
        ("Qwen3-Coder-480B-A35B-Instruct", 480),
        ("Qwen3.5-397B-A17B", 397),
        ("DeepSeek-V3", 671),
        ("DeepSeek-V4-Flash", 284),
        ("GLM-5", 744),
        ("Kimi-K2-Instruct", 1026),
        ("MiniMax-M2.5", 229),
        ("gpt-oss-120b", 116.8),
        ("gpt-oss-20b", 20.9),
        ("gemma-3-27b-it", 27.4),
        ("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", 31.6),
        ("NVIDIA-Nemotron-3-Super-120B-A12B-BF16", 120.6),
    ],
)
def test_parameters_match_the_published_totals(name, billions):
    assert architecture_of(BUILT_IN[built_in_name(name)]).parameters / 1e9 == pytest.approx(
        billions, rel=0.005
    )


@pytest.mark.parametrize("config", ONE_A_FAMILY, ids=lambda config: config["model_type"])
def test_every_family_prices_more_work_as_more_time(config):
    replica, tables = replica_of(config, 2, 1, 1, 2), WorkTables()
    for costs in (
        price_tokens(replica, tables, [0, 1, 4096], "decode"),
        price_tokens(replica, tables, [0, 1, 4096], "prefill"),
        price_prompts(replica, tables, [0, 1, 1], [1, 100, 20000], [0, 5000, 5000]),
        price_decodes(replica, tables, [0, 1, 64], [1, 100, 20000], query_tokens=2),
        price_draft(replica, tables, [0, 1, 64], 2000),
    ):
        nothing, little, much = costs.gpu_ms
        assert 0 == nothing < little < much < float("inf")


def test_layers_get_the_blocks_that_their_config_lists():
    qwen = BUILT_IN["Qwen/Qwen3-235B-A22B"] | {"decoder_sparse_step": 2, "mlp_only_layers": [0, 1]}
    assert architecture_of(qwen).expert_layers == 46
    assert layers_of(BUILT_IN[DEEPSEEK], "Mlp") == [(0, 1, 2)]
    assert layers_of(KIMI_LINEAR, "LatentAttention") == [(3,)]
    assert layers_of(MIMO, "Attention") == [(0, 3), (1, 2)]
    assert layers_of(STEP, "Experts") == [(2, 3)]
    assert layers_of(NAS, "Attention") == [(0, 2)]
    assert layers_of(BUILT_IN["zai-org/GLM-5.2"], "IndexedAttention")[0][:5] == (0, 1, 2, 6, 10)
    assert layers_of(BUILT_IN["meta-llama/Llama-4-Maverick-17B-128E-Instruct"], "Attention")[1][:2] == (3, 7)


def test_a_multimodal_config_gives_its_text_model_and_counts_its_encoder():
    encoder = {"hidden_size": 100, "depth": 10, "intermediate_size": 300}
    wrapped = {
        "architectures": ["LlavaForConditionalGeneration"],
        "text_config": SMALL,
        "vision_config": encoder,
    }
    whole, text = architecture_of(wrapped), architecture_of(SMALL)
    assert whole.groups == text.groups
    assert whole.parameters - text.parameters == 10 * (4 * 100 * 100 + 2 * 100 * 300) + 400 * (400 + 1024)


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (DEEPSEEK, {"architectures": ["MambaForCausalLM"]}, "MambaForCausalLM' is not supported"),
        (LLAMA, {"architectures": ["LlamaForSequenceClassification"]}, "Classification' is not supported"),
        (DEEPSEEK, {"model_type": None}, "neither"),
        (DEEPSEEK, {"hidden_size": None}, "no hidden_size"),
        (DEEPSEEK, {"num_hidden_layers": 1.5}, "num_hidden_layers"),
        (DEEPSEEK, {"num_hidden_layers": 10**9}, "the most is 10000"),
        (DEEPSEEK, {"num_experts_per_tok": 300}, "only 256"),
        (DEEPSEEK, {"moe_layer_freq": [1, 1]}, "2 entries for 61 layers"),
        (LLAMA, {"num_key_value_heads": 5}, "5 KV heads"),
        (LLAMA, {"text_config": [1]}, "text_config must be a JSON object"),
        ("openai/gpt-oss-20b", {"layer_types": ["hyena"] * 24}, "kind 'hyena'"),
        ("nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", {"layers_block_type": ["moe"]}, "has attention"),
        ("google/gemma-4-31B-it", {"num_kv_shared_layers": 4}, "sharing a cache"),
        (
            "deepseek-ai/DeepSeek-V4-Pro",
            {"compress_ratios": list(range(61)), "num_hidden_layers": 62},
            "61 entries",
        ),
        (
            "deepseek-ai/DeepSeek-V4-Pro",
            {"compress_ratios": list(range(99)), "num_hidden_layers": 99},
            "different",
        ),
    ],
)
def test_a_config_that_cannot_be_modelled_is_refused_by_name(model, change, message):
    with pytest.raises(PerfDBError, match=message):
        architecture_of(BUILT_IN[model] | change)


ODD = [
    None,
    True,
    -1,
    0,
    1,
    3,
    2.5,
    10_000,
    2**31 - 1,
    2**70,
    float("nan"),
    "",
    "x",
    [],
    [[]],
    [{}] * 99,
    {"a": 1},
]


@settings(max_examples=400, deadline=None, derandomize=True)
@given(st.data())
def test_an_odd_field_gets_a_quick_answer_or_refusal(data):
    config = data.draw(st.sampled_from(ONE_A_FAMILY))
    change = {data.draw(st.sampled_from(sorted(config))): data.draw(st.sampled_from(ODD))}
    start = time.process_time()
    try:
        assert architecture_of(config | change).parameters > 0
    except PerfDBError as refusal:
        assert len(str(refusal)) < 2000
    assert time.process_time() - start < 2
