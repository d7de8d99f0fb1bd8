import json

import numpy as np
import pytest

import perfdb.plot
from perfdb import PerfDBError
from tests.support import made_up

SERVER = {"model": "Llama-3.1-8B", "device": "H200", "framework": "vllm", "kv_cache_tokens": 16_000}
QUERY = SERVER | {"isl": 2000, "osl": 8, "turn_isl": 200, "turns": 3, "delay_s": 9, "concurrency": 16}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('caches')}/perf.db"


@pytest.fixture(scope="module")
def tables(url):
    with perfdb.connect(url) as db:
        for op_name in ("gemm", "context_attention", "generation_attention"):
            db.import_frame(made_up.rows(op_name))
        yield db


def traces(figure):
    return {trace["name"]: list(trace["y"]) for trace in figure["data"]}


def test_each_size_is_drawn_as_simulate_gives_it(tables):
    figure = perfdb.plot.cache(tables, **QUERY, host_cache_gib=np.array([8, 0]))
    runs = [tables.simulate(**QUERY, host_cache_gib=gib) for gib in (0, 8)]
    drawn = traces(figure)
    assert drawn["from the host"] == [0, runs[1].host_cache_hit_rate]
    assert drawn["p50 TTFT"] == [each.ttft.p50_ms for each in runs]
    assert drawn["an endless cache"] == [runs[0].best_cache_hit_rate] * 2
    assert figure.layout.meta["caption"]["summary"].startswith("8 GiB of host cache take the hit rate")


def test_with_no_sizes_they_double_until_the_hits_level_off(tables):
    sizes = perfdb.plot.cache(tables, **QUERY).layout.meta["sizes"]
    assert list(sizes) == [0, 4, 8, 16, 32, 64]
    on_the_gpu = perfdb.plot.cache(tables, x="kv_cache_tokens", **QUERY)
    assert list(on_the_gpu.layout.meta["sizes"]) == [4000, 8000, 16_000]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"x": "isl"}, "host_cache_gib or kv_cache_tokens"),
        ({"host_cache_gib": [0, 8], "kv_cache_tokens": [9000, 16_000]}, "one value of kv_cache_tokens"),
        ({"host_cache_gib": [0, -8]}, "host_cache_gib is"),
        ({"prefix_caching": False}, "turn prefix_caching on"),
    ],
)
def test_what_cannot_be_drawn_is_refused(tables, fields, cause):
    with pytest.raises(PerfDBError, match=cause):
        perfdb.plot.cache(tables, **QUERY | fields)


def test_the_command_takes_the_flags_of_simulate(cli, url, tables, tmp_path):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in QUERY.items()]
    out = tmp_path / "cache.json"
    cli("--db", url, "plot", "cache", *flags, "--no-overlap-scheduling", "--host-cache-gib=0,8", "--out", out)
    expected = perfdb.plot.cache(tables, **QUERY, overlap_scheduling=False, host_cache_gib=[0, 8])
    assert traces(json.loads(out.read_text())) == traces(expected)
