import pytest

from perfdb.core.devices import find_device
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.replica import GIB
from perfdb.serving.models.splits import default_parallelism, parallelism_fault, parallelisms
from tests.support.replicas import DEEPSEEK, LLAMA, SMALL, replica_of

QWEN_MOE, QWEN_3_5 = "Qwen/Qwen3-235B-A22B-FP8", "Qwen/Qwen3.5-397B-A17B"


@pytest.mark.parametrize(
    ("name", "tp_size", "token_bytes"),
    [
        (LLAMA, 1, 131072),
        (LLAMA, 4, 32768),
        (QWEN_MOE, 4, 48128),
        (QWEN_MOE, 8, 48128),
        (DEEPSEEK, 8, 70272),
        ("deepseek-ai/DeepSeek-V3.2", 8, 70272 + 61 * 132),
    ],
)
def test_a_cache_is_split_by_kv_heads_and_a_latent_is_not(name, tp_size, token_bytes):
    assert replica_of(name, tp_size, 1, 1, tp_size).state_bytes(1000) == 1000 * token_bytes


@pytest.mark.parametrize(("device", "entry_bytes"), [("H200", 656), ("RTX PRO 6000", 656), ("B200", 576)])
def test_sparse_mla_keeps_scales_in_its_fp8_cache_under_flashmla(device, entry_bytes):
    assert replica_of("deepseek-ai/DeepSeek-V3.2", device=device, cache="fp8").state_bytes(1) == 61 * (
        entry_bytes + 132
    )
    assert replica_of(DEEPSEEK, device=device, cache="fp8").state_bytes(1) == 61 * 576


@pytest.mark.parametrize(("stated", "element_bytes"), [(None, 4), ("float16", 2)])
def test_a_mamba_state_is_float32_unless_the_config_says_otherwise(stated, element_bytes):
    replica = replica_of("nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", mamba_ssm_cache_dtype=stated)
    assert replica.state_bytes(0) == 23 * (element_bytes * 64 * 64 * 128 + 2 * 3 * (4096 + 2 * 8 * 128))


def test_a_window_stops_growing():
    replica, layer_bytes = replica_of("openai/gpt-oss-120b"), 2 * 8 * 64 * 2
    assert replica.state_bytes(100) == 36 * 100 * layer_bytes
    assert replica.state_bytes(10_000) == 18 * (10_000 + 128) * layer_bytes


def test_recurrent_state_is_there_from_the_first_token_whatever_the_cache_type():
    replica = replica_of(QWEN_3_5, cache="fp8")
    state = 45 * (64 * 128 * 128 * 4 + 3 * (2 * 16 + 64) * 128 * 2)
    assert replica.state_bytes(1000) == state + 15 * 1000 * 2 * 2 * 256


def test_layers_that_a_checkpoint_leaves_unquantised_take_their_own_size():
    stated = {"quant_method": "fp8", "ignored_layers": ["model.layers.0.mlp"]}
    mixed = replica_of(SMALL, quantization_config=stated)
    plain = replica_of(SMALL, quantization_config={"quant_method": "fp8"})
    assert (mixed.weights_gib - plain.weights_gib) * GIB == pytest.approx(3 * 1024 * 2048, abs=16)


def test_a_pipeline_stage_holds_its_layers_and_one_end_of_the_model():
    whole, staged = replica_of(SMALL), replica_of(SMALL, 1, 1, 1, 1, 2)
    assert staged.weights_gib == whole.weights_gib / 2
    assert staged.state_bytes(10) == whole.state_bytes(10) / 2
    assert replica_of(SMALL, 1, 1, 1, 1, 3).state_bytes(10) == whole.state_bytes(10) / 2


def test_a_draft_layer_takes_memory_only_when_it_is_used():
    plain = replica_of(DEEPSEEK, 8, 1, 8, 1)
    drafting = type(plain)(
        plain.architecture, plain.quantization, "bfloat16", plain.device, plain.parallelism, True
    )
    assert drafting.state_bytes(61) == plain.state_bytes(62)
    assert drafting.weights_gib - plain.weights_gib == pytest.approx(1.5, abs=0.1)


def test_a_split_that_cuts_a_scale_block_is_named_and_never_chosen():
    cut = replica_of(QWEN_MOE, 8, 1, 8, 1)
    (warning,) = cut.warnings
    assert "moe_tp_size 8" in warning and "192 of 1536" in warning and "block of 128" in warning
    assert not replica_of(QWEN_MOE, 8, 1, 4, 2).warnings
    assert default_parallelism(cut.architecture, cut.quantization, 8, 1) == Parallelism(8, 1, 4, 2)
    searched = parallelisms(cut.architecture, cut.quantization, find_device("H200"), 16)
    assert {split.moe_tp_size for split in searched} == {1, 2, 4}


@pytest.mark.parametrize(
    ("name", "split", "message"),
    [
        (LLAMA, Parallelism(3), "32 heads"),
        (LLAMA, Parallelism(pp_size=33), "32 layers"),
        (DEEPSEEK, Parallelism(8, 1, 4, 4), "must equal"),
        (QWEN_3_5, Parallelism(32, 1, 1, 32), "16 linear-attention heads"),
        ("deepseek-ai/DeepSeek-V4-Flash", Parallelism(16, 1, 1, 16), "8 output groups"),
    ],
)
def test_an_impossible_split_is_named(name, split, message):
    assert message in parallelism_fault(replica_of(name).architecture, split)
