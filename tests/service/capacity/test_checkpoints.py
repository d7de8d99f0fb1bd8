"""Checkpoints and memory as a user meets them. The figures are those of vLLM's start-up logs on H100s."""

import json

import httpx
import pytest

import perfdb
from perfdb import PerfDBError
from perfdb.service.capacity.files import with_model_path
from tests.support import made_up
from tests.support.servers import serving_in_thread


def decoder(family, layers, hidden, heads, mlp_width, vocabulary, **more):
    return {
        "model_type": family,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": 8,
        "intermediate_size": mlp_width,
        "vocab_size": vocabulary,
        "max_position_embeddings": 131072,
    } | more


LLAMA_8B = decoder("llama", 32, 4096, 32, 14336, 128256)
LLAMA_70B = decoder("llama", 80, 8192, 64, 28672, 128256)
QWEN_72B = decoder("qwen2", 80, 8192, 64, 29568, 152064)
QWEN_32B = decoder("qwen3", 64, 5120, 64, 25600, 151936, head_dim=128, max_position_embeddings=40960)
SETTING = {"device": "H100", "framework": "vllm", "isl": 500, "osl": 4}
QUERY = SETTING | {"batch_size": 1}
MODELOPT_FP8 = {"quantization": {"quant_algo": "FP8"}}


@pytest.fixture(scope="module")
def h100(tmp_path_factory):
    """Made-up tables of the three engines, in several types."""
    with perfdb.connect(f"sqlite:///{tmp_path_factory.mktemp('checkpoints')}/perf.db") as db:
        for op_name in made_up.GRIDS:
            rows = made_up.rows(op_name, device="H100", version="0.19.0")
            retyped = [rows.replace("fp8_block", dtype) for dtype in ("fp8", "nvfp4", "w4a16_mxfp4")]
            if "kv_cache_dtype" in rows:
                retyped.append(rows.assign(kv_cache_dtype="fp8"))
            for frame in (rows, *retyped, rows.assign(framework="sglang"), rows.assign(framework="trtllm")):
                db.import_frame(frame)
        yield db


def folder(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    return tmp_path


def test_fp8_weights_leave_the_cache_in_16_bits(h100):
    model = LLAMA_8B | {"quantization_config": {"quant_method": "fp8"}}
    found = h100.estimate(model=model, memory_fraction=0.95, **QUERY)
    assert found.deployment["kv_cache_dtype"] == "bfloat16"
    assert int(found.memory.cache_room_gib) == 64  # a request of 8,192 tokens takes 1 GiB


def test_a_declared_cache_type_holds_unless_the_user_gives_another(h100):
    model = LLAMA_8B | {"quantization_config": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    narrow, wide = (h100.estimate(model=model, kv_cache_dtype=dtype, **QUERY) for dtype in (None, "bf16"))
    assert narrow.deployment["kv_cache_dtype"] == "fp8"
    assert wide.memory.kv_cache_gib == pytest.approx(2 * narrow.memory.kv_cache_gib, rel=0.01)


def test_a_folders_side_file_is_read_here_and_sent_to_a_server(h100, tmp_path):
    files = {"config.json": LLAMA_70B, "hf_quant_config.json": MODELOPT_FP8}
    path, query = folder(tmp_path, files), QUERY | {"tp_size": 2}
    found = h100.estimate(model=path, **query)
    assert found.memory.weights_gib == pytest.approx(33.9, abs=0.05)
    assert h100.estimate(model=str(path / "config.json"), **query).memory == found.memory
    with serving_in_thread(h100) as address, perfdb.connect(address) as remote:
        assert remote.estimate(model=path, **query).memory == found.memory
        answer = httpx.post(f"{address}/v1/estimate", json=query | {"model": files})
        assert answer.json()["memory"]["weights_gib"] == found.memory.weights_gib


def test_a_side_file_that_cannot_be_read_is_refused(h100, tmp_path):
    (folder(tmp_path, {"config.json": LLAMA_8B}) / "hf_quant_config.json").symlink_to("not-downloaded")
    with pytest.raises(PerfDBError, match=r"cannot read.*hf_quant_config\.json"):
        h100.estimate(model=tmp_path, **QUERY)


def compressed(weights, **more):
    return {"quant_method": "compressed-tensors", "config_groups": {"all": {"weights": weights, **more}}}


@pytest.mark.parametrize(
    ("stated", "weights_gib"),
    [
        (None, 14.99),
        (compressed({"type": "float"}, input_activations={"type": "float"}), 8.49),
        (compressed({"num_bits": 4, "group_size": 128}), 5.4),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, 5.4),
        ({"quant_method": "gptq", "bits": 4, "group_size": 128}, 5.4),
    ],
)
def test_each_format_gives_an_estimate_with_its_weights(h100, stated, weights_gib):
    found = h100.estimate(model=LLAMA_8B | {"quantization_config": stated}, **QUERY)
    assert found.memory.weights_gib == pytest.approx(weights_gib, abs=0.07)


def test_nvfp4_has_a_scale_for_every_16_weights(h100):
    large = {"name": "H100", "memory_gib": 180, "fp4_tflops": 9000}
    found = h100.estimate(model="DeepSeek-V3", gemm_dtype="nvfp4", tp_size=4, **QUERY | {"device": large})
    assert found.memory.weights_gib == pytest.approx(89, abs=0.5)


def test_activations_and_communication_leave_a_72b_model_no_room_on_two_gpus(h100):
    memory = h100.estimate(model=QWEN_72B, tp_size=2, memory_fraction=0.95, **QUERY).memory
    assert memory.weights_gib + memory.workspace_gib == pytest.approx(72.2, abs=0.2)
    # With fewer sequences, it would fit by 0.1 GiB, which is within the error. A smaller budget makes room.
    query = SETTING | {"model": QWEN_72B, "memory_fraction": 0.9, "requests_per_s": 0.1, "max_gpus": 4}
    assert h100.plan(**query, max_num_batched_tokens=8192).fewest_gpus[0].gpus > 2


@pytest.mark.parametrize(("moe_tp_size", "is_cut"), [(4, False), (8, True)])
def test_a_split_that_cuts_a_scale_block_gets_a_warning(h100, moe_tp_size, is_cut):
    found = h100.estimate(model="Qwen3-235B-A22B-FP8", tp_size=8, moe_tp_size=moe_tp_size, **QUERY)
    assert any("block of 128" in warning for warning in found.warnings) == is_cut


def test_a_config_whose_modules_match_nothing_gets_a_warning(h100):
    model = LLAMA_8B | {"quantization_config": compressed({"num_bits": 4}, targets=["OtherLinear"])}
    assert any("counted in 16 bits" in warning for warning in h100.estimate(model=model, **QUERY).warnings)


def test_mxfp4_experts_are_padded_to_whole_tiles(h100):
    memory = h100.estimate(model="gpt-oss-20b", tp_size=2, **QUERY).memory
    assert memory.weights_gib == pytest.approx(7.01, rel=0.01)


@pytest.mark.parametrize(("isl", "is_rejected"), [(100_000, False), (131_072, True)])
def test_yarn_extends_the_context(h100, isl, is_rejected):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    query = QUERY | {"model": QWEN_32B | {"rope_scaling": yarn}, "tp_size": 2, "isl": isl}
    if is_rejected:
        with pytest.raises(PerfDBError, match="context length, a max_model_len of 131072"):
            h100.estimate(**query)
    else:
        assert h100.estimate(**query).deployment["isl"] == isl


def test_each_engine_sizes_its_cache_in_its_own_way(h100):
    vllm, sglang, trtllm = (
        h100.estimate(model=LLAMA_8B, **QUERY | {"framework": name}).memory
        for name in ("vllm", "sglang", "trtllm")
    )
    assert vllm.cache_room_gib == pytest.approx(0.9 * 79.19 - 14.99 - 1.89 - 0.25, abs=0.05)
    # SGLang reserves 512 + 1.5 x 8,192 + 128 + 2 x 256 MiB, which makes its static fraction 0.834.
    assert sglang.cache_room_gib == pytest.approx(0.834 * 78.44 - 14.99, abs=0.05)
    assert trtllm.cache_room_gib == pytest.approx(0.9 * (78.69 - 14.99 - trtllm.workspace_gib), abs=0.05)


@pytest.mark.parametrize("framework", ["vllm", "sglang", "trtllm"])
def test_memory_fraction_means_the_same_for_all_engines(h100, framework):
    memory = h100.estimate(model=LLAMA_8B, memory_fraction=0.5, **QUERY | {"framework": framework}).memory
    assert memory.weights_gib + memory.workspace_gib + memory.cache_room_gib == pytest.approx(79.19 / 2)


@pytest.mark.parametrize(("version", "usable_gib"), [("0.24.0", 0.92 * 79.19), ("0.35.0rc1", 78.69)])
def test_later_releases_of_vllm_take_more_and_count_their_graphs(db, version, usable_gib):
    for op_name in ("gemm", "context_attention", "generation_attention"):
        db.import_frame(made_up.rows(op_name, device="H100", version=version))
    found = db.estimate(model="Llama-3.1-8B", **QUERY)
    assert found.memory.usable_gib == pytest.approx(usable_gib)
    assert db.estimate(**found.deployment).memory.cache_room_gib == pytest.approx(found.memory.cache_room_gib)


def test_only_a_config_of_the_usual_name_stands_for_its_folder(tmp_path):
    for name in ("config.json", "llama.json"):
        (tmp_path / name).write_text('{"model_type": "llama"}')
    launched = [
        with_model_path({"model": tmp_path / name}).get("model_path")
        for name in ("", "config.json", "llama.json")
    ]
    assert launched == [str(tmp_path), str(tmp_path), None]
