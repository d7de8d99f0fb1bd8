import pytest

from perfdb.core.errors import PerfDBError
from perfdb.serving.engines.registry import ENGINES
from tests.support.engines import group_of

RECURRENT = "Qwen3.5-27B"
WIDE = {"model": "DeepSeek-V3", "device": "H200", "attention_dp_size": 16}


@pytest.mark.parametrize(
    ("engine", "release", "query", "expected"),
    [
        ("vllm", "0.19.0", {"device": "A100"}, {"max_num_batched_tokens": 2048, "max_num_seqs": 256}),
        ("vllm", "0.24.0", {"device": "B200"}, {"max_num_batched_tokens": 8192, "block_size": 16}),
        ("vllm", "0.36.0rc1", {"device": "B200"}, {"max_num_batched_tokens": 16384, "block_size": 64}),
        ("vllm", "0.24.0", {"model": RECURRENT}, {"prefix_caching": False, "block_size": 784}),
        ("vllm", "0.36.0", {"model": RECURRENT}, {"prefix_caching": True, "block_size": 832}),
        ("vllm", "0.24.0", {"model": RECURRENT, "kv_cache_dtype": "fp8"}, {"block_size": 1568}),
        ("vllm", "0.24.0", {"model": RECURRENT, "speculative_tokens": 1}, {"block_size": 800}),
        ("vllm", "0.24.0", {"max_num_seqs": 48}, {"max_graph_tokens": 96, "max_graph_prompt_tokens": 96}),
        ("vllm", "0.24.0", {"max_graph_tokens": 1000}, {"max_graph_prompt_tokens": 992}),
        (
            "vllm",
            "0.24.0",
            {"max_graph_tokens": 4096, "max_num_batched_tokens": 700},
            {"max_graph_tokens": 700},
        ),
        ("vllm", "0.24.0", {"max_num_batched_tokens": 512}, {"max_num_seqs": 512}),
        ("vllm", "0.24.0", {"chunked_prefill": False}, {"max_model_len": 8192}),
        ("vllm", "0.24.0", WIDE, {"max_num_batched_tokens": 256}),
        (
            "vllm",
            "0.24.0",
            WIDE | {"role": "prefill"},
            {"max_num_batched_tokens": 8192, "max_graph_tokens": 0},
        ),
        ("sglang", "0.5.14", {"device": "L40S"}, {"max_num_batched_tokens": 4096, "max_graph_tokens": 32}),
        ("sglang", "1.0.1", {"device": "L40S"}, {"max_graph_tokens": 128, "block_size": 1}),
        ("sglang", "1.0.1", {"device": "B200"}, {"block_size": 64}),
        ("sglang", "1.0.1", {"attention_dp_size": 8}, {"max_num_batched_tokens": 1024}),
        ("sglang", "1.0.1", {"speculative_tokens": 3}, {"max_num_seqs": 48}),
        (
            "sglang",
            "1.0.1",
            {"model": "DeepSeek-V4-Flash", "tp_size": 8},
            {"max_num_seqs": 256, "block_size": 256},
        ),
        ("sglang", "1.0.1", {"pp_size": 2}, {"overlap_scheduling": False, "max_graph_prompt_tokens": 0}),
        ("sglang", "0.5.14", {"role": "decode"}, {"prefix_caching": False}),
        (
            "sglang",
            "1.0.1",
            {"device": "B200", "max_num_batched_tokens": 1000},
            {"max_num_batched_tokens": 960},
        ),
        ("sglang", "0.5.9", {"model": RECURRENT}, {"overlap_scheduling": False}),
        ("trtllm", "1.3.0", {"device": "B200"}, {"max_num_seqs": 2048, "block_size": 32}),
        ("trtllm", "1.3.0", {"model": RECURRENT}, {"prefix_caching": False}),
    ],
)
def test_settings_follow_the_release_the_gpu_and_the_model(engine, release, query, expected):
    settings = group_of(engine, engine_version=release, **query).settings
    assert {name: getattr(settings, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("engine", "query", "named"),
    [
        ("vllm", {"model": RECURRENT, "prefix_caching": True, "max_num_batched_tokens": 512}, "784 tokens"),
        ("vllm", {"model": RECURRENT, "prefix_caching": True, "chunked_prefill": False}, "chunked_prefill"),
        ("vllm", {"pp_size": 2, "speculative_tokens": 2}, "pipeline"),
        ("vllm", {"mixed_chunk": False}, "mixed_chunk"),
        ("sglang", {"pp_size": 2, "speculative_tokens": 2}, "pipeline"),
        ("sglang", {"engine_version": "nightly"}, "engine_version"),
    ],
)
def test_what_the_engine_would_refuse_is_refused(engine, query, named):
    with pytest.raises(PerfDBError, match=named):
        group_of(engine, **query)


def test_graphs_pad_as_each_engine_does():
    padded = {name: [group_of(name).settings.padded(n) for n in (1, 3, 9, 250, 257)] for name in ENGINES}
    assert padded == {
        "vllm": [1, 4, 16, 256, 272],
        "sglang": [1, 4, 12, 256, 272],
        "trtllm": [1, 4, 16, 256, 320],
    }
    assert len(group_of("vllm").settings.graph_sizes(512)) == 51
