"""How routed experts are measured: with vLLM's Triton kernel, or in plain torch."""

from collections.abc import Iterator
from functools import partial

from perfdb.core.bench import Bench, Config, Implementation, Lazy, Point
from perfdb.core.devices import Device
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.kernels.moe import config as tiles
from perfdb.kernels.moe.routing import skew_of
from perfdb.ops.experts.engine_files import key_of
from perfdb.ops.experts.lookup import seeds
from perfdb.ops.shared.benches import plain_implementation
from perfdb.ops.shared.fields import gpu_of, grid

PACKAGE = "perfdb.kernels.moe"
TOLERANCE = 0.06  # of a token's relative error; rounding the activation to fp8 alone makes about 0.03
# Those of vLLM's own files, so that ours serve the same range.
TOKEN_COUNTS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
QWEN3_30B = {"hidden_size": 2048, "inter_size": 768, "topk": 8, "num_experts": 128}
SMALL = {"hidden_size": 256, "inter_size": 128, "topk": 2, "num_experts": 8}
SWEEPS = {
    "default": lambda: (QWEN3_30B | point for point in grid(num_tokens=TOKEN_COUNTS)),
    "smoke": lambda: (SMALL | point for point in grid(num_tokens=(1, 33))),
}


def checked(point: Point) -> Point:
    key_of(point, "")  # refuses a split that is uneven
    if point["topk"] > point["num_experts"]:
        raise PerfDBError(f"topk {point['topk']} is more than num_experts {point['num_experts']}")
    return point


def _layer(point: Point) -> tiles.Layer:
    if point["moe_dtype"] not in tiles.DTYPES:
        raise PerfDBError(
            f"moe_dtype is {shown(point['moe_dtype'])}; perfdb runs vLLM's kernel in {listing(tiles.DTYPES)}",
            "unsupported",
        )
    layer = tiles.layer_of(point)
    if layer.is_fp8 and (layer.width % tiles.SCALE_BLOCK or layer.hidden % tiles.SCALE_BLOCK):
        raise PerfDBError(
            f"a device's share of an expert is {layer.hidden} by {layer.width}, which cuts the blocks of "
            f"{tiles.SCALE_BLOCK} that share a scale; split the experts with moe_ep_size instead"
        )
    return layer


def default_config(point: Point, device: Device) -> Config:
    return tiles.vllm_default(_layer(point))


def configs(point: Point, device: Device) -> Iterator[Config]:
    try:
        skew_of(point["distribution"])
    except NotImplementedError as error:
        raise PerfDBError(str(error), "unsupported") from None
    return tiles.candidates(_layer(point), gpu_of(device))


def traits(point: Point, config: Config, device: Device) -> tuple[float, ...]:
    """How full an expert's tile is, the waves of each product, and the shared memory."""
    layer, sm_count = tiles.layer_of(point), gpu_of(device).sm_count
    fill = layer.tokens_per_expert / config["BLOCK_SIZE_M"]
    row_tiles = layer.experts * max(fill, min(1, layer.tokens_per_expert))
    waves = (row_tiles * n / config["BLOCK_SIZE_N"] / sm_count for n in (2 * layer.width, layer.hidden))
    return (fill, *waves, tiles.shared_memory_bytes(config, layer))


VLLM = Implementation(
    "vllm",
    "vllm",
    "triton_fused_moe",
    ("cuda",),
    partial(Lazy("perfdb.kernels.deployed:version"), "vllm_moe"),
    Lazy(f"{PACKAGE}.fused:prepare"),
    default_config,
    configs,
    sources=tuple(f"{PACKAGE}.{module}" for module in ("fused", "activation", "routing")),
    traits=traits,
    seeds=seeds,
)
BENCH = Bench(
    Lazy(f"{PACKAGE}.bench:make_inputs"),
    Lazy(f"{PACKAGE}.bench:reference"),
    Lazy("perfdb.kernels.checking:sampled_error"),
    TOLERANCE,
    (VLLM, plain_implementation(f"{PACKAGE}.bench")),
    arguments=(
        "x",
        "w_gate_up",
        "w_down",
        "topk_ids",
        "topk_weights",
        "x_scale",
        "w_gate_up_scale",
        "w_down_scale",
    ),
)
