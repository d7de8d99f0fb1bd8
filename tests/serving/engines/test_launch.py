import json
import shlex
import subprocess

import pytest

from perfdb.serving.engines.registry import ENGINES
from perfdb.serving.engines.settings import Settings
from tests.support.engines import arguments_of, command_for, group_of

WIDE = {"model": "DeepSeek-V3", "device": "H200", "attention_dp_size": 16}
LIMITS = {"max_num_batched_tokens": 4096, "max_num_seqs": 32}
OTHER_VALUES = {
    "engine_version": "9.9",
    "max_model_len": 4000,
    "max_num_batched_tokens": 3000,
    "max_num_seqs": 300,
    "block_size": 128,
    "memory_fraction": 0.5,
    "kv_cache_tokens": 50_000,
    "host_cache_gib": 200,
    "prefix_caching": False,
    "overlap_scheduling": False,
    "max_graph_tokens": 64,
    "speculative_tokens": 2,
}
WITHOUT_FLAGS = {"ignore_eos", "acceptance_length", "host_copy_gbps"}


@pytest.mark.parametrize("engine", list(ENGINES))
def test_every_setting_shows_in_the_command(engine):
    usual = group_of(engine).settings
    values = OTHER_VALUES | {name: not getattr(usual, name) for name in ("chunked_prefill", "mixed_chunk")}
    assert set(values) == set(Settings.model_fields) - WITHOUT_FLAGS - {"attention_backend"}  # it needs MLA
    if not ENGINES[engine].scheduler.SEPARATES_PROMPTS:
        del values["mixed_chunk"]
    if engine == "trtllm":
        del values["host_cache_gib"]
    for name, value in values.items():
        assert command_for(engine, **{name: value}) != command_for(engine), name


@pytest.mark.parametrize(
    ("engine", "query", "expected"),
    [
        (
            "vllm",
            WIDE,
            "--data-parallel-size 16 --enable-expert-parallel --all2all-backend deepep_low_latency",
        ),
        ("vllm", WIDE | {"attention_backend": "perfdb"}, "--attention-backend CUSTOM"),
        ("vllm", {"model": "Qwen3.5-27B"}, "--no-enable-prefix-caching"),
        (
            "vllm",
            {"model": "Qwen3.5-27B", "prefix_caching": True},
            "--enable-prefix-caching --mamba-cache-mode align",
        ),
        ("vllm", {"model": "DeepSeek-V4-Flash", "tp_size": 8}, "--kv-cache-dtype fp8"),
        ("vllm", {"model": "MiniMax-M3", "tp_size": 8, "device": "B200"}, "--block-size 128"),
        ("vllm", {"model": "gemma-4-31B-it"}, "--max-model-len auto"),
        ("vllm", {"model": "gemma-4-31B-it", "max_num_batched_tokens": 512}, "--language-model-only"),
        ("vllm", {"model": "Kimi-K2-Instruct", "tp_size": 8, "device": "B200"}, "--trust-remote-code"),
        ("vllm", {"max_graph_tokens": 4096}, "--max-cudagraph-capture-size 4096"),
        ("vllm", {"chunked_prefill": False}, "--max-model-len 8192"),
        ("vllm", {"kv_cache_tokens": 16_000, "block_size": 64}, "--num-gpu-blocks-override 251"),
        ("vllm", {"model": "Qwen3.5-27B"}, "--mamba-ssm-cache-dtype float32"),
        ("vllm", {"host_cache_gib": 100, "tp_size": 4}, "--kv-offloading-size 100"),
        ("vllm", WIDE | {"host_cache_gib": 1000}, "--kv-offloading-size 62.5"),
        ("vllm", {"host_cache_gib": 1, "role": "prefill"}, '{"cpu_bytes_to_use": 1073741824}'),
        ("sglang", {"host_cache_gib": 400, "tp_size": 4}, "--enable-hierarchical-cache --hicache-size 107"),
        ("sglang", {"host_cache_gib": 200, "model": "Qwen3.5-27B"}, "--hicache-ratio"),
        ("sglang", {"model": "Qwen3.5-27B"}, "--mamba-ssm-dtype float32"),
        ("sglang", {"model": "DeepSeek-V4-Flash", "tp_size": 8}, "--moe-runner-backend marlin"),
        ("sglang", WIDE, "--tp-size 16 --dp-size 16 --enable-dp-attention --ep-size 16"),
        ("sglang", WIDE | {"engine_version": "1.0.1"}, "--tp-size 16 --attn-dp-size 16 --ep-size 16"),
        (
            "sglang",
            WIDE | LIMITS,
            "--chunked-prefill-size 65536 --max-prefill-tokens 4096 --max-running-requests 512",
        ),
        ("sglang", WIDE, "--nnodes 2 --node-rank 1 --dist-init-addr first:20000"),
        ("sglang", {"engine_version": "1.0.1"}, "--cuda-graph-max-bs-decode 256"),
        ("sglang", {"speculative_tokens": 3}, "--cuda-graph-max-bs-decode 48"),
        (
            "trtllm",
            WIDE | LIMITS,
            "--ep_size 16 --max_seq_len 163840 --max_num_tokens 4096 --max_batch_size 32",
        ),
    ],
)
def test_a_shell_hands_the_engine_the_flags_that_it_needs(tmp_path, engine, query, expected):
    words = arguments_of(command_for(engine, path="-odd", **query), tmp_path)
    assert expected in shlex.join(words) and "./-odd" in words


@pytest.mark.parametrize(
    ("engine", "query", "expected"),
    [
        (
            "vllm",
            {"role": "decode"},
            {"VLLM_NIXL_SIDE_CHANNEL_HOST=here", "VLLM_NIXL_SIDE_CHANNEL_PORT=5800"},
        ),
        ("vllm", {"model": "Qwen3-8B", "max_model_len": 65536}, {"VLLM_ALLOW_LONG_MAX_MODEL_LEN=1"}),
        (
            "sglang",
            WIDE | LIMITS | {"speculative_tokens": 2},
            {"SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK=96"},
        ),
    ],
)
def test_the_engine_gets_its_environment(engine, query, expected):
    script = "vllm() { env; }; python() { env; }\n" + command_for(engine, **query)
    environment = {"THIS_HOST": "here", "PATH": "/usr/bin:/bin"}
    done = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert expected <= set(done.stdout.splitlines())


def test_trtllm_gets_graphs_of_the_sizes_that_were_simulated(tmp_path):
    arguments_of(command_for("trtllm", max_num_seqs=20), tmp_path)
    graphs = json.loads((tmp_path / "trtllm.yaml").read_text())["cuda_graph_config"]
    assert graphs == {"batch_sizes": [1, 2, 4, 8, 16, 20], "enable_padding": True}


def test_vllm_is_given_no_more_sequences_than_it_has_blocks_for_states(tmp_path):
    words = arguments_of(command_for("vllm", "Qwen3.5-27B", gemm_dtype="fp8_block"), tmp_path)
    assert 150 < int(words[words.index("--max-num-seqs") + 1]) <= 856


@pytest.mark.parametrize("engine", list(ENGINES))
@pytest.mark.parametrize(
    ("model", "needs_a_head"), [("DeepSeek-V3", False), ("Qwen3-32B", True), ("MiniMax-M2.5", True)]
)
def test_a_model_with_no_draft_layer_is_launched_with_a_head(engine, model, needs_a_head):
    command = command_for(engine, model, device="H200", tp_size=4, speculative_tokens=2)
    assert "speculative" in command and command.count("PATH_TO_DRAFT") == 2 * needs_a_head


@pytest.mark.parametrize("model", ["DeepSeek-V3", "Qwen3.5-27B"])
@pytest.mark.parametrize(("engine", "flag"), [("vllm", "--block-size"), ("trtllm", "tokens_per_block")])
def test_a_command_forces_no_block_size_on_kernels_that_take_only_some(model, engine, flag):
    assert flag in command_for(engine)
    assert flag not in command_for(engine, model, device="H200", tp_size=8)
    assert flag in command_for(engine, model, device="H200", tp_size=8, block_size=128)
