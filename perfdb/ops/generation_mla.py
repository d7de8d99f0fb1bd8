"""MLA decode: all heads attend to one shared latent cache (keys 576 wide, values 512)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from perfdb.core.bench import Bench, Config, Implementation, Lazy, Point
from perfdb.core.devices import Device, find_device
from perfdb.core.fields import Size
from perfdb.core.op import Columns, Constraint, Op, Work
from perfdb.core.results import Recommendation
from perfdb.core.rules import Entry, Rule, TableFormat
from perfdb.kernels.mla import decode_config
from perfdb.ops.common import (
    BATCH_SIZE,
    ISL,
    MLA_FIELDS,
    STEP,
    element_bytes,
    gpu_of,
    grid,
    powers_of_two,
    torch_version,
)

PAGE_SIZE = Size("page_size", "Tokens a page of the cache", default=64, in_source=False)
QUERY_LEN = Size("query_len", "Query tokens a sequence; they end the KV length", default=1, in_source=False)
KEY_WIDTH, VALUE_WIDTH = 576, 512
METAX = find_device("MetaX").name


def kv_len(shape: Columns) -> Any:
    return shape["isl"] + shape["step"]


def axes(shape: Columns) -> dict[str, Any]:
    return {
        "num_heads": shape["num_heads"],
        "batch_size": shape["batch_size"],
        "kv_len": kv_len(shape),
        "page_size": shape["page_size"],
        "query_len": shape["query_len"],
    }


def work(shape: Columns) -> Work:
    rows = shape["batch_size"] * shape["num_heads"] * shape["query_len"]
    cache = KEY_WIDTH * shape["batch_size"] * kv_len(shape) * element_bytes(shape["kv_cache_dtype"])
    moved = cache + (KEY_WIDTH + VALUE_WIDTH) * rows * element_bytes(shape["mla_dtype"])
    return Work(
        flops=2 * (KEY_WIDTH + VALUE_WIDTH) * rows * kv_len(shape), bytes=moved, footprint_bytes=moved
    )


def nearest_entry(query: Mapping[str, Any], table: Sequence[Entry]) -> Recommendation | None:
    """MetaX's lookup: the nearest batch, then the nearest length; the earliest entry wins a tie."""
    if not table:
        return None
    batch = BATCH_SIZE.parse(query.get("batch_size"))
    length = ISL.parse(query.get("isl")) + STEP.parse(query.get("step", 0))
    entry = min(table, key=lambda e: (abs(e["BS"] - batch), abs(e["L"] - length)))
    warnings = []
    if (entry["BS"], entry["L"]) != (batch, length):
        warnings.append(f"the table's nearest entry is for batch {entry['BS']} and length {entry['L']}")
    config = {name: entry[name] for name in ("num_kv_splits", "num_stages")}
    return Recommendation(config, "table", warnings, details={"entry": dict(entry)})


def problem(point: Point) -> decode_config.Problem:
    return decode_config.Problem(
        batch=point["batch_size"],
        rows=point["num_heads"] * point["query_len"],
        kv_len=kv_len(point),
        page_size=point["page_size"],
        kv_bytes=int(element_bytes(point["kv_cache_dtype"])),
    )


def default_config(point: Point, device: Device) -> Config:
    return decode_config.default_config(problem(point), gpu_of(device))._asdict()


def configs(point: Point, device: Device) -> Iterator[Config]:
    return (config._asdict() for config in decode_config.candidates(problem(point), gpu_of(device)))


def default_sweep() -> Iterator[Point]:
    lengths = [1, 16, 64, *powers_of_two(128, 131072)]
    for point in grid(num_heads=powers_of_two(8, 128), batch_size=powers_of_two(1, 512), isl=lengths):
        if point["batch_size"] * point["isl"] <= 2**23:  # 9 GiB of cache
            yield point


def smoke_sweep() -> Iterator[Point]:
    return grid(num_heads=[16], batch_size=[1, 2, 4], isl=[64, 128, 256, 512])


TRITON = Implementation(
    name="triton",
    framework="perfdb",
    kernel_source="triton",
    platforms=("cuda",),
    version=decode_config.revision,
    prepare=Lazy("perfdb.kernels.mla.decode_bench:prepare_triton"),
    default_config=default_config,
    configs=configs,
    sources=("perfdb.kernels.mla.decode", "perfdb.kernels.mla.decode_config"),
)
TORCH = Implementation(
    name="torch",
    framework="torch",
    kernel_source="plain",
    platforms=("cuda", "cpu"),
    version=torch_version,
    prepare=Lazy("perfdb.kernels.mla.decode_bench:prepare_plain"),
    sources=("perfdb.kernels.mla.decode_bench",),
)

OPS = (
    Op(
        name="generation_mla",
        doc="MLA decode over a cache of isl + step tokens a sequence",
        aliases=("mla_generation",),
        fields=(*MLA_FIELDS, PAGE_SIZE, QUERY_LEN),
        constraints=(Constraint(lambda s: s["query_len"] <= kv_len(s), "query_len exceeds isl + step"),),
        axes=axes,
        work=work,
        sweeps={"default": default_sweep, "smoke": smoke_sweep},
        bench=Bench(
            make_inputs=Lazy("perfdb.kernels.mla.decode_bench:make_inputs"),
            reference=Lazy("perfdb.kernels.mla.decode_bench:reference"),
            error=Lazy("perfdb.kernels.checking:worst_row_error"),
            tolerance=0.02,  # rounding to bfloat16 alone gives about 0.003
            implementations=(TRITON, TORCH),
        ),
        rule=Rule(
            nearest_entry,
            TableFormat(
                ("BS", "L"), ("num_kv_splits", "num_stages"), device=METAX, bundled="mla_decode_tuned.json"
            ),
        ),
    ),
)
