import pytest

from perfdb.core.devices import find_device
from perfdb.service.capacity.tables import device_tables
from tests.support import made_up
from tests.support.engines import command_for, group_of


def command_with(db, engine, kernels, **fields):
    """`kernels` has the type and the latency of each kernel of DeepSeek-V3's experts."""
    for name, (dtype, scale) in kernels.items():
        db.import_frame(
            made_up.rows("moe", scale, framework=engine, kernel_source=name).assign(moe_dtype=dtype)
        )
    tables = device_tables(db.catalog.now(), db.models, find_device("H200"), engine, None)
    return command_for(engine, "DeepSeek-V3", device="H200", tp_size=8, tables=tables, **fields)


@pytest.mark.parametrize(
    ("engine", "faster", "slower", "expected"),
    [
        ("trtllm", "moe_torch_flow_min_latency", "moe_torch_flow_cutlass", '{"backend": "TRTLLM"}'),
        ("trtllm", "moe_torch_flow_cutlass", "moe_torch_flow_min_latency", '{"backend": "CUTLASS"}'),
        ("sglang", "sglang_flashinfer_trtllm_moe", "sglang_fused_moe_triton", "-backend flashinfer_trtllm"),
    ],
)
def test_a_command_names_the_backend_that_was_priced(db, engine, faster, slower, expected):
    assert expected in command_with(db, engine, {faster: ("fp8_block", 1), slower: ("fp8_block", 2)})


def test_a_kernel_of_another_type_is_not_named(db):
    assert "moe_config" not in command_with(db, "trtllm", {"deepgemm": ("fp8_block", 1)}, gemm_dtype="mxfp8")


@pytest.mark.parametrize(("scale", "is_avoided"), [(1, False), (4, True)])
def test_vllm_avoids_a_backend_whose_rows_were_set_aside(db, scale, is_avoided):
    kernels = {"plain": ("bfloat16", 2), "flashinfer": ("fp8", scale), "triton": ("fp8_block", 1)}
    assert ("--moe-backend triton" in command_with(db, "vllm", kernels, gemm_dtype="fp8")) == is_avoided


@pytest.mark.parametrize(("release", "logged_gib"), [("0.5.14", 125.65), ("1.0.1", 101.9)])
def test_older_sglang_keeps_the_scales_that_marlin_repacked(release, logged_gib):
    """The first is from a public log. The second is the checkpoint's own size."""
    group = group_of("sglang", "DeepSeek-V4-Pro", "H200", tp_size=8, engine_version=release)
    assert group.memory.weights_gib == pytest.approx(logged_gib, rel=0.015)


def test_a_sorting_sampler_leaves_older_vllm_little_cache():
    """A public log of October 2025 has 1.71 GiB."""
    fields = {"memory_fraction": 0.95, "max_num_batched_tokens": 1024}
    rooms = [
        group_of("vllm", "gpt-oss-120b", engine_version=release, **fields).memory.cache_room_gib
        for release in ("0.11.0", "0.19.0")
    ]
    assert rooms[0] == pytest.approx(1.71, abs=0.7) and rooms[1] > 6
