"""A plot says what the API says, and calls things what they are."""

from statistics import geometric_mean

import pytest

import perfdb

pytestmark = pytest.mark.filterwarnings("ignore::perfdb.PerfDBWarning")
DECODE = {"op_name": "generation_mla", "device": "H100", "kv_cache_dtype": "bfloat16"}
SPARSE = {"op_name": "block_sparse_attention"}
MOE = {"op_name": "moe", "kernel_source": "triton_fused_moe", "moe_dtype": "bfloat16"}
VLLM = "framework=vllm,kernel_source=triton_decode"


def caption(figure):
    return figure.layout.meta["caption"]


@pytest.mark.parametrize(
    ("fields", "slower", "faster"),
    [(SPARSE, "attn_dtype=float32", "attn_dtype=bfloat16"), (DECODE, VLLM, "framework=perfdb")],
)
def test_a_comparison_has_the_shapes_and_the_speed_ups_of_compare(bundled, fields, slower, faster):
    speedups = bundled.compare(baseline=slower, candidate=faster, **fields)["speedup"]
    for sides in ((slower, faster), (faster, slower)):
        figure = perfdb.plot.comparison(bundled, *sides, **fields)
        summary = caption(figure)["summary"]
        assert f" {len(speedups)} sha" in summary and f"to {speedups.max():.2f}x)" in summary
        [drawn] = [trace.y for trace in figure.data if trace.name == "speed-up, both measured"]
        assert f"is {geometric_mean(drawn):.2f}x as fast" in summary.partition(" here ")[0]
        assert min(drawn) > 2


def test_a_layer_s_heat_map_has_every_setting_at_every_tuned_size(bundled):
    figure = perfdb.plot.configs(bundled, **MOE, num_experts=128)
    [heat], layers = figure.data, figure.layout.meta["layers"]
    assert [layer["fields"]["num_experts"] for layer in layers] == ["128", "8", "256"]
    config = bundled.recommend(**MOE | layers[0]["fields"], device="H100", num_tokens=48).config
    column = {name: line[heat.x.index("48")] for name, line in zip(heat.y, heat.text, strict=True)}
    assert {name: f"<b>{value}</b>" for name, value in config.items()}.items() <= column.items()
    assert caption(figure)["title"].startswith("Best configs") and len(heat.x) == 18


@pytest.mark.parametrize(("topk", "kind"), [([4], "Default"), ([4, 8], "Tuned and default"), ([8], "Best")])
def test_only_what_trials_chose_is_called_the_best(bundled, topk, kind):
    layer = {"hidden_size": 2048, "inter_size": 768, "num_experts": 128, "device": "H100"}
    figure = perfdb.plot.configs(
        bundled, y="topk", color="num_warps", **MOE, **layer, topk=topk, num_tokens=[64]
    )
    assert caption(figure)["title"] == f"{kind} num_warps"
    assert ["untuned" in line[0] for line in figure.data[0].text] == [each == 4 for each in topk]
