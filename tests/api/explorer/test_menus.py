"""The menus that pick a series, and the published configs among them."""

import json

import pandas as pd
import pytest

from perfdb.api.explorer.figures import example_shape, figure_of
from perfdb.api.explorer.menus import MenuQuery, menus_of
from perfdb.core.errors import PerfDBError
from perfdb.service.query.resolve import ABSENT

TRTLLM = {"op_name": "gemm", "device": "H200", "framework": "TRTLLM", "gemm_dtype": "int8", "version": "2.0"}


def menus(db, given, **options):
    return menus_of(db.catalog.now(), MenuQuery(given=given, **options))


def test_every_series_can_be_reached_and_stays_as_it_is(stored):
    for series in (series for series in stored.catalog.now().series if series.rows):
        found = menus(stored, series.key.fields)
        assert (found.series, found.problem, found.notes) == (series.key.fields, None, [])
        assert all(found.fields[menu.name] in [each.value for each in menu.options] for menu in found.menus)


@pytest.mark.parametrize("given", [{"device": "h100"}, {"device": "H200", "gemm_dtype": "fp8_block"}])
def test_omitted_fields_mean_what_they_mean_to_the_api(stored, given):
    query = {"op_name": "gemm"} | given
    assert menus(stored, query).series == stored.predict(**query, m=16, n=256, k=256).series


def test_the_withdrawn_table_is_no_default_though_it_has_the_most_rows(stored):
    found = menus(stored, {"op_name": "context_mla"})
    assert found.fields["device"] != "NVIDIA L40S"
    assert [each.value for each in found.menus[1].options if each.is_withdrawn] == ["NVIDIA L40S"]


@pytest.mark.parametrize(
    ("change", "changed", "stuck_at"),
    [
        ({"framework": "vllm"}, ["framework"], "gemm_dtype"),
        ({"device": "H100"}, ["device"], "gemm_dtype"),
        ({"version": "3"}, [], "version"),
        ({"timing": "soon"}, [], "timing"),
        ({"op_name": "nothing"}, [], "op_name"),
    ],
)
def test_a_type_or_a_link_s_value_is_never_swapped(stored, change, changed, stuck_at):
    found = menus(stored, TRTLLM | change, changed=changed)
    assert found.menus[-1].name == stuck_at and f"with {stuck_at} " in found.problem
    assert found.fields[stuck_at] == (TRTLLM | change)[stuck_at] and found.fields["gemm_dtype"] == "int8"


def test_an_engine_s_files_of_one_type_make_one_heat_map(db):
    def add(name, tile, folder=""):
        config = {"BLOCK_SIZE_M": tile, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1}
        db.import_bytes(json.dumps({"1": config, "64": config}).encode(), f"{folder}E=8,{name}.json")

    add("N=512,device_name=NVIDIA_H200", 16)
    add("N=1024,device_name=NVIDIA_H200", 32)
    add("N=512,device_name=NVIDIA_H200,dtype=fp8_w8a8", 128)
    add("N=512,device_name=NVIDIA_H200", 64, "sglang/configs/triton_3_4_0/")
    for dtype, engine, tiles in (
        (ABSENT, "vllm", [16, 32]),
        ("fp8_w8a8", "vllm", [128]),
        (ABSENT, "sglang", [64]),
    ):
        fields = menus(db, {"op_name": "moe", "dtype": dtype, "tuned_for": engine}, of="configs").fields
        cells = figure_of(db, "configs", fields | {"x": "num_tokens", "y": "N"})["layout"]["meta"]["cells"]
        assert [line[0]["config"]["BLOCK_SIZE_M"] for line in cells] == tiles


def store_rows(db, device, **columns):
    series = {"op_name": "mine", "device": device, "framework": "x", "version": "1", "kernel_source": "k"}
    db.import_frame(pd.DataFrame(series | {"tokens": [1, 2, 4], "latency": [1.0, 2.0, 4.0]} | columns))


def test_a_ranking_starts_at_a_label_that_every_gpu_has(db):
    for device, routing in (("H100", "even"), ("H100", "skewed"), ("H200", "skewed")):
        store_rows(db, device, routing=routing)
    ranking = {"skipped": ["device", "framework"], "automatic": ["routing"]}
    assert menus(db, {}, **ranking).fields["routing"] == "skewed"
    assert menus(db, {"routing": ""}, **ranking).fields["routing"] == ""
    store_rows(db, "B200", routing="even")
    assert menus(db, {}, **ranking).fields["routing"] == ""


def test_a_name_may_be_a_size_on_one_gpu_and_a_label_on_another(db):
    store_rows(db, "H100", scale=1)
    store_rows(db, "H200", scale=2.5)
    found = menus(db, {"device": "H100", "scale": "1"})
    assert (found.problem, found.fields["scale"]) == (None, "1")
    assert "scale" not in menus(db, {"device": "H100", "scale": "2.5"}, changed=["device"]).fields
    assert [size["name"] for size in found.sizes] == ["tokens", "scale"]
    curve = figure_of(db, "curve", {"device": "H100", "scale": "1"})
    assert curve["layout"]["meta"]["held"] == {"scale": 1} and len(curve["data"][1]["x"]) > 3
    with pytest.raises(PerfDBError, match=r"different sizes.* scale"):
        figure_of(db, "comparison", {"baseline.device": "H100", "candidate.device": "H200"})
    assert "scale=2.5" in figure_of(db, "curve", {"device": "H200"})["layout"]["meta"]["caption"]["notes"][0]


def test_a_form_starts_at_a_shape_that_is_middling_in_every_size(db):
    store_rows(db, "H100", tokens=[1, 1, 2, 2, 2, 4, 4, 4], width=[8, 16] + [8, 16, 32] * 2, latency=1.0)
    store_rows(db, "H100", tokens=[8] * 3, width=[8, 16, 32], latency=1.0)
    assert example_shape(db, {}) == {"tokens": 4, "width": 16}
    assert example_shape(db, {"width": "32"}) == {"tokens": 4, "width": 32}
