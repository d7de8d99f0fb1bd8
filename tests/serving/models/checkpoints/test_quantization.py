import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdb import PerfDBError
from perfdb.core.devices import find_device
from perfdb.serving.models.checkpoints import modules
from perfdb.serving.models.checkpoints.checkpoint import read_checkpoint

WEIGHTS = {
    "query": ("dense", "self_attn.q_proj", 3),
    "mlp": ("dense", "mlp.up_proj", 3),
    "experts": ("experts", "mlp.experts", 3),
    "logits": ("logits", "lm_head", None),
}
FLOAT8, FLOAT4 = {"num_bits": 8, "type": "float"}, {"num_bits": 4, "type": "float"}
INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128}
NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
BLOCK_FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}


def read(stated, **types):
    return read_checkpoint("test", {"quantization_config": stated}, **types).quantization


def dtypes(quantization):
    return " ".join(quantization.format_of(*weight).dtype for weight in WEIGHTS.values())


def compressed(weights, inputs=None, targets=("Linear",), **more):
    group = {"targets": list(targets), "weights": weights, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}} | more


@pytest.mark.parametrize(
    ("stated", "dtype", "bits_a_weight", "is_static"),
    [
        ({"quant_method": "fp8"}, "fp8", 8, False),
        ({"quant_method": "fp8", "activation_scheme": "static"}, "fp8", 8, True),
        ({"quant_method": "fbgemm_fp8"}, "fp8", 8 + 32 / 4096, False),
        (BLOCK_FP8, "fp8_block", 8 + 32 / 128**2, False),
        ({"quant_method": "mxfp8"}, "mxfp8", 8.25, False),
        ({"quant_algo": "fp8"}, "fp8", 8, True),
        ({"quantization": {"quant_algo": "FP8_PB_WO"}}, "fp8_block", 8 + 32 / 128**2, False),
        (NVFP4, "nvfp4", 4.5, False),
        (
            {"quant_algo": "W4A16_AWQ", "group_size": 64, "has_zero_point": True},
            "int4_wo",
            4 + 20 / 64,
            False,
        ),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, "int4_wo", 4 + 20 / 128, False),
        ({"w_bit": 4, "q_group_size": 32, "zero_point": False}, "int4_wo", 4.5, False),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, "int8_wo", 8 + 16 / 4096, False),
        ({"quant_method": "GPTQ", "bits": 3, "group_size": 32, "sym": False}, "int3_wo", 3 + 19 / 32, False),
        (compressed(FLOAT8, FLOAT8), "fp8", 8, True),
        (compressed(FLOAT8 | {"strategy": "channel"}, FLOAT8 | {"dynamic": True}), "fp8", 8 + 1 / 128, False),
        (compressed(FLOAT8 | {"block_structure": "64x64"}), "fp8_block", 8 + 32 / 64**2, False),
        (compressed(INT4), "int4_wo", 4.125, False),
        (compressed(INT4 | {"symmetric": False}), "int4_wo", 4 + 20 / 128, False),
        (compressed(INT4, FLOAT8 | {"dynamic": True}), "w4afp8", 4.125, False),
        (compressed({"strategy": "channel"}, {"dynamic": True}), "sq", 8 + 16 / 4096, False),
        (compressed(FLOAT4 | {"group_size": 16}, FLOAT4 | {"dynamic": "local"}), "nvfp4", 4.5, False),
        (compressed(FLOAT4 | {"group_size": 16}), "w4a16_nvfp4", 4.5, False),
        (compressed(FLOAT4 | {"group_size": 32}), "w4a16_mxfp4", 4.25, False),
    ],
)
def test_a_weight_costs_its_bits_and_its_share_of_the_scales(stated, dtype, bits_a_weight, is_static):
    found = read(stated).format_of(*WEIGHTS["mlp"])
    assert (found.dtype, found.static_scales) == (dtype, is_static)
    assert 8 * found.bytes(4096, 4096) / 4096**2 == pytest.approx(bits_a_weight, abs=1e-5)


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        (None, "bfloat16 bfloat16 bfloat16 bfloat16"),
        ({"quant_method": "mxfp4"}, "bfloat16 bfloat16 w4a16_mxfp4 bfloat16"),
        # `gate` is the router, and no part of `gate_up_proj`.
        (BLOCK_FP8 | {"modules_to_not_convert": ["gate"]}, "fp8_block fp8_block fp8_block bfloat16"),
        (BLOCK_FP8 | {"ignored_layers": ["self_attn.qkv_proj"]}, "bfloat16 fp8_block fp8_block bfloat16"),
        (NVFP4 | {"ignore": ["model.language_model.layers.3.self_attn*"]}, "bfloat16 nvfp4 nvfp4 bfloat16"),
        (NVFP4 | {"exclude_modules": ["model.layers.*.mlp"]}, "nvfp4 bfloat16 bfloat16 bfloat16"),
        (BLOCK_FP8 | {"moe_quant_algo": "NVFP4", "ignore": ["*attn*"]}, "fp8_block fp8_block nvfp4 bfloat16"),
        (NVFP4 | {"ignore": ["mtp.layers.3*", "model.layers.30*"]}, "nvfp4 nvfp4 nvfp4 bfloat16"),
        (
            {
                "quant_algo": "MIXED_PRECISION",
                "quantized_layers": {
                    "backbone.layers.3.self_attn.q_proj": {"quant_algo": "FP8"},
                    "backbone.layers.3.mlp.experts.0.up_proj": {"quant_algo": "NVFP4"},
                    "lm_head": {"quant_algo": "W4A16_NVFP4"},
                },
            },
            "fp8 bfloat16 nvfp4 w4a16_nvfp4",
        ),
        (
            compressed(INT4, ignore=["re:.*self_attn.*", r"re:.*mlp\.(gate|up)_proj"]),
            "bfloat16 bfloat16 int4_wo bfloat16",
        ),
        (compressed(INT4, ignore=["re:^(?!.*experts)"]), "bfloat16 bfloat16 int4_wo bfloat16"),
        (
            compressed(INT4, targets=[r"re:language_model\.model\.layers\.\d+\.mlp\.up_proj", "lm_head"]),
            "bfloat16 int4_wo bfloat16 int4_wo",
        ),
        ({"quant_method": "awq", "modules_to_not_convert": ["q_proj"]}, "bfloat16 int4_wo int4_wo bfloat16"),
        (
            {
                "quant_method": "gptq",
                "lm_head": True,
                "dynamic": {"-:.*attn": {}, "+:.*experts": {"bits": 8}},
            },
            "bfloat16 int4_wo int8_wo int4_wo",
        ),
        (
            {"quant_method": "gptq", "modules_in_block_to_quantize": [["self_attn.q_proj"]]},
            "int4_wo bfloat16 bfloat16 bfloat16",
        ),
    ],
)
def test_a_config_says_which_weights_are_quantised(stated, expected):
    assert dtypes(read(stated)) == expected


def test_a_group_that_names_a_module_wins_over_one_that_names_its_class():
    stated = compressed(INT4)
    stated["config_groups"]["group_1"] = {"targets": ["re:.*q_proj"], "weights": FLOAT8}
    assert dtypes(read(stated)) == "fp8 int4_wo int4_wo bfloat16"


def test_layers_may_differ():
    quantization = read(NVFP4 | {"ignore": ["model.layers.0*", "model.layers.1.*"]})
    found = [quantization.format_of("experts", "mlp.experts", layer).dtype for layer in range(12)]
    assert found == 2 * ["bfloat16"] + 10 * ["nvfp4"]


@pytest.mark.parametrize("role", ["router", "embedding", "encoder", "plain"])
def test_only_the_layers_matrices_are_quantised_unless_named(role):
    assert read(compressed(INT4)).format_of(role, "anything").dtype == "bfloat16"


@pytest.mark.parametrize(
    ("stated", "cache"),
    [
        ({"quant_method": "fp8"}, None),
        ({"quant_algo": "FP8", "kv_cache_quant_algo": None}, None),
        ({"quant_algo": None, "kv_cache_quant_algo": "FP8"}, "fp8"),
        (NVFP4 | {"kv_cache_scheme": FLOAT4}, "nvfp4"),
        (compressed(INT4, kv_cache_scheme=FLOAT8), "fp8"),
        ({"quant_method": "fp8", "kv_cache_scheme": "static"}, "fp8"),
    ],
)
def test_the_cache_is_narrow_only_if_declared(stated, cache):
    assert read(stated).kv_cache_dtype == cache


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"hf_quant_config.json": {"quantization": {"quant_algo": "FP8"}}}, "fp8 fp8 fp8"),
        ({"config.json": {"a": 1}, "quant_config.json": {"w_bit": 4}}, "int4_wo int4_wo int4_wo"),
        ({"quantize_config.json": {"bits": 8}}, "int8_wo int8_wo int8_wo"),
        ({"text_config": {"quantization_config": NVFP4}}, "nvfp4 nvfp4 nvfp4"),
        ({"expert_dtype": "fp4", "quantization_config": BLOCK_FP8}, "fp8_block fp8_block w4a16_mxfp4"),
        (
            {
                "quantization_config": NVFP4,
                "hf_quant_config.json": {"quantization": {"quant_algo": "FP8", "exclude_modules": ["mlp"]}},
            },
            "nvfp4 bfloat16 bfloat16",
        ),
    ],
)
def test_types_stated_elsewhere(files, expected):
    assert dtypes(read_checkpoint("test", files).quantization) == f"{expected} bfloat16"


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        ({"gemm_dtype": "nvfp4"}, "bfloat16 nvfp4 nvfp4"),
        ({"gemm_dtype": "fp8"}, "fp8 fp8 fp8"),
        ({"gemm_dtype": "bfloat16"}, "bfloat16 bfloat16 bfloat16"),
        ({"moe_dtype": "fp8_block"}, "bfloat16 nvfp4 fp8_block"),
        ({"gemm_dtype": "fp8", "moe_dtype": "nvfp4"}, "fp8 fp8 nvfp4"),
        ({"gemm_dtype": "fp8", "moe_dtype": "mxfp4"}, "fp8 fp8 w4a16_mxfp4"),
    ],
)
def test_a_users_type_replaces_the_checkpoints_unless_it_restates_it(types, expected):
    assert dtypes(read(NVFP4 | {"ignore": ["self_attn"]}, **types)) == f"{expected} bfloat16"


@pytest.mark.parametrize(
    ("stated", "named"),
    [
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ({"quant_algo": "FP3"}, "FP3"),
        ({"quant_algo": "MIXED_PRECISION"}, "quantized_layers"),
        ({"quant_method": "compressed-tensors"}, "config_groups"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name_unless_the_user_gives_the_type(stated, named):
    with pytest.raises(PerfDBError, match=f"{named}.*give gemm_dtype"):
        read(stated)
    assert dtypes(read(stated, gemm_dtype="fp8")) == "fp8 fp8 fp8 bfloat16"


@pytest.mark.parametrize(
    ("ignored", "message"),
    [
        ([r"re:(.|(.)|(.)|(.))*\1\2\3\4\1\2\3\4[@!]"], "too long to match"),
        (["re:((a{999}){999}){999}"], "repeats too much"),
        (["re:(?R)"], "not valid"),
        (["re:(mlp"], "not valid"),
        ([f"*{number}" for number in range(20000)], "65536 in one list"),
        ("lm_head", "'ignore' is not valid"),
    ],
)
def test_bad_patterns_are_refused(monkeypatch, ignored, message):
    monkeypatch.setattr(modules, "MATCHING_SECONDS", 0.05)
    with pytest.raises(PerfDBError, match=message):
        dtypes(read(compressed(INT4, ignore=ignored)))


MLX = {"group_size": 64, "bits": 4}


@pytest.mark.parametrize(
    "config",
    [
        {"quantization": MLX},
        {"quantization": MLX, "quantization_config": MLX},
        {"quantization": MLX, "quantization_config": BLOCK_FP8},
        {"text_config": {"quantization": MLX}},
        {"quantization": "q4_k_m"},
    ],
)
def test_a_format_that_no_engine_loads_is_never_priced_as_16_bits(config):
    with pytest.raises(PerfDBError, match=r"MLX.*give gemm_dtype"):
        read_checkpoint("test", config)
    assert dtypes(read_checkpoint("test", config, "fp8").quantization) == "fp8 fp8 fp8 bfloat16"


def test_modelopts_section_is_read_under_its_own_name_too():
    found = read_checkpoint("test", {"quantization": {"quant_algo": "NVFP4"}}).quantization
    assert dtypes(found) == "nvfp4 nvfp4 nvfp4 bfloat16"


def test_equal_configs_share_a_cache_key():
    assert len({read(compressed(INT4, ignore=["re:.*attn"])) for _ in range(2)}) == 1


@pytest.mark.parametrize(
    ("stated", "device", "own", "last_stand_in"),
    [
        ({"quant_method": "mxfp4"}, "H100", ("w4a16_mxfp4",), ("bfloat16",)),
        ({"quant_method": "mxfp4"}, "B200", ("w4a8_mxfp4_mxfp8", "w4a16_mxfp4"), ("bfloat16",)),
        (NVFP4, "B200", ("nvfp4",), ()),
        (NVFP4, "H100", ("nvfp4",), ("bfloat16",)),
        (compressed(FLOAT8), "H100", (), ("bfloat16",)),
    ],
)
def test_a_formats_kernel_depends_on_the_gpu(stated, device, own, last_stand_in):
    stored = read(stated).format_of(*WEIGHTS["experts"])
    assert stored.table_dtypes(find_device(device)) == own
    assert stored.stand_in_dtypes(find_device(device))[-1:] == last_stand_in


FIELDS = st.sampled_from(
    [
        "bits",
        "group_size",
        "ignore",
        "dynamic",
        "config_groups",
        "weights",
        "targets",
        "num_bits",
        "quant_algo",
        "quantized_layers",
        "kv_cache_scheme",
        "weight_block_size",
        "block_structure",
        "quantization",
        "modules_to_not_convert",
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "FP8", "re:[", "*", "[a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=3),
    max_leaves=6,
)


@given(
    st.sampled_from(["fp8", "modelopt", "awq", "gptq", "compressed-tensors"]),
    st.dictionaries(FIELDS, JSON, max_size=3),
)
def test_any_config_is_read_or_refused(method, stated):
    try:
        stored = read(stated | {"quant_method": method}).format_of(*WEIGHTS["mlp"])
    except PerfDBError:
        return
    assert 0 < stored.bytes(256, 256) <= 12 * 256**2
