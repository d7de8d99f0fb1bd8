import pytest

from perfdb.collect.server import about
from perfdb.service.capacity.fields import DeploymentFields

METRICS = b"""# TYPE vllm:request_success_total counter
vllm:request_success_total{engine="0",finished_reason="stop",model_name="m"} 2.0
vllm:request_success_total{engine="1",finished_reason="length",model_name="m"} 959.0
vllm:prompt_tokens_total{engine="0",model_name="m"} 1.283853e+06
vllm:prompt_tokens_by_source_total{engine="0",model_name="m",source="local_compute"} 990637.0
vllm:num_requests_waiting{engine="0",model_name="m"} 3.0
vllm:num_requests_waiting_by_reason{engine="0",model_name="m",reason="capacity"} 3.0
vllm:cache_config_info{block_size="784",cache_dtype="fp8_e4m3",enable_prefix_caching="False",\
kv_cache_size_tokens="300000",num_gpu_blocks="1500"} 1.0
"""


def told(settings):
    found = {name: value for name, value in settings.items() if value is not None}
    assert found.keys() <= DeploymentFields.model_fields.keys()
    return found


def test_counters_are_summed_over_engines_and_reasons():
    assert about.counters_of(METRICS) == about.Counters(961, 1_283_853, 0, 0, 0, 0, 3)


def test_vllm_tells_its_cache_and_in_development_mode_its_scheduler():
    cache = {"framework": "vllm", "block_size": 784, "prefix_caching": False, "kv_cache_dtype": "fp8"}
    assert told(about.vllm_settings(METRICS, {})) == cache | {"kv_cache_tokens": 300_000}
    config = {
        "scheduler_config": {"max_num_batched_tokens": 2048, "async_scheduling": True},
        "parallel_config": {"tensor_parallel_size": 2},
        "compilation_config": {"max_cudagraph_capture_size": 512},
        "speculative_config": None,
    }
    assert told(about.vllm_settings(None, {"vllm_config": config})) == {
        "framework": "vllm",
        "max_num_batched_tokens": 2048,
        "overlap_scheduling": True,
        "tp_size": 2,
        "max_graph_tokens": 512,
    }


def test_sglangs_sizes_become_those_of_one_attention_rank():
    info = {"tp_size": 8, "dp_size": 4, "ep_size": 8, "enable_dp_attention": True, "api_key": "secret"}
    found = told(about.sglang_settings(info | {"chunked_prefill_size": 2048, "max_running_requests": 256}))
    sizes = {"tp_size": 2, "attention_dp_size": 4, "moe_ep_size": 8, "max_num_seqs": 64}
    assert found.items() >= (sizes | {"max_num_batched_tokens": 2048}).items()
    assert "replicas" not in found and "secret" not in found.values()


@pytest.mark.parametrize(
    "page", [None, b"<html>", b"\xff", b"[1]", b"go_threads 7", b"vllm:prompt_tokens_total NaN"]
)
def test_a_page_of_something_else_tells_nothing(page):
    info = about.json_object(page)
    assert about.counters_of(page) is None
    assert about.vllm_settings(page, info) == about.sglang_settings(info) == {}


def test_a_host_caches_hits_are_those_of_a_requests_first_admission():
    page = b"""vllm:external_prefix_cache_hits_total{engine="0"} 900.0
vllm:prompt_tokens_cached_total{engine="0"} 700.0
vllm:prompt_tokens_by_source_total{engine="0",source="local_cache_hit"} 400.0
vllm:prompt_tokens_by_source_total{engine="0",source="external_kv_transfer"} 300.0
vllm:kv_offload_load_bytes_total{engine="0"} 2e+09
vllm:kv_offload_load_time_total{engine="0"} 0.05
"""
    counted = about.counters_of(page)
    assert (counted.cached_tokens, counted.host_cached_tokens, counted.host_copy_gbps) == (700, 300, 40)
    page = b"""sglang:cached_tokens_total{cache_source="device"} 400.0
sglang:cached_tokens_total{cache_source="host"} 300.0
"""
    counted = about.counters_of(page)
    assert (counted.cached_tokens, counted.host_cached_tokens, counted.host_copy_gbps) == (700, 300, None)


def test_a_host_cache_is_told_for_the_whole_replica():
    labels = 'block_size="16",enable_prefix_caching="True",num_gpu_blocks="9",kv_offloading_size="12.5"'
    page = "".join(f'vllm:cache_config_info{{engine="{rank}",{labels}}} 1.0\n' for rank in range(2))
    assert about.vllm_settings(page.encode(), {})["host_cache_gib"] == 25
    info = {"tp_size": 4, "chunked_prefill_size": 1, "enable_hierarchical_cache": True, "hicache_ratio": 2.0}
    info["internal_states"] = [{"memory_usage": {"kvcache": 50}}]
    sizes = [about.sglang_settings(info | {"hicache_size": gb})["host_cache_gib"] for gb in (0, 100)]
    assert sizes == pytest.approx([400, 372.53], abs=0.01)
