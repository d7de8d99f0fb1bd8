"""Ragged paged attention: one TPU call for a batch of decodes and prefills, over a paged cache."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from perfdb.core.bench import Point
from perfdb.core.fields import Label, Size, parse_text
from perfdb.core.names import match_key, standard
from perfdb.core.op import Columns, Constraint, Op, Work
from perfdb.core.ragged import MAX_KV_LEN
from perfdb.core.results import Recommendation
from perfdb.core.rules import Entry, Rule
from perfdb.kernels.rpa.workload import Workload
from perfdb.ops.rpa import bench, blocks
from perfdb.ops.rpa.lengths import MixedBatches
from perfdb.ops.shared.fields import grid, powers_of_two

FIELDS = (
    Label("q_dtype", "Type of the queries and the output", default="bfloat16"),
    Label("kv_dtype", "Type of the keys and values", default="bfloat16"),
    Size("num_q_heads", "Query heads on this device"),
    Size("num_kv_heads", "KV heads on this device"),
    Size("head_dim", "Size of a head"),
    Size("page_size", "Tokens in a page of the cache"),
    Size("max_num_tokens", "New tokens in the call, over all sequences"),
    Size("pages_per_seq", "Pages that a sequence has room for"),
    # 34 full-length decodes and a prefill are the batch that tpu-inference's tuner times.
    Size(
        "num_decodes", "Sequences that decode one token; the other tokens are prefill", default=34, minimum=0
    ),
    Size("kv_len", "Length of every sequence with its new tokens; 0 fills its pages", default=0, minimum=0),
    Size("sliding_window", "Keys that a query sees, its own among them; 0 for all", default=0, minimum=0),
    Size("soft_cap", "Cap on the logits; 0 for none", default=0, minimum=0),
)
SWEPT_TOKENS = 2**19  # 2 GiB of cache at 8 KV heads, which leaves a v5e room


def axes(shape: Columns) -> dict[str, Any]:
    """Servers keep a sequence's room the same when they change the page size, so it counts in tokens."""
    workload = Workload.of(shape)
    given = {field.name: shape[field.name] for field in FIELDS if isinstance(field, Size)}
    room = given.pop("pages_per_seq") * shape["page_size"]
    return given | {"num_decodes": workload.decodes, "kv_len": workload.kv_len, "max_model_len": room}


def work(shape: Columns) -> Work:
    workload = Workload.of(shape)
    seen, read = workload.pairs(shape["sliding_window"]), workload.keys_read(shape["sliding_window"])
    q_bytes, kv_bytes = (4 / blocks.packing(shape, name) for name in blocks.DTYPE_COLUMNS)
    kv_bytes_per_key = kv_bytes * 2 * shape["num_kv_heads"] * shape["head_dim"]
    new = shape["max_num_tokens"] * (
        q_bytes * 2 * shape["num_q_heads"] * shape["head_dim"] + kv_bytes_per_key
    )
    return Work(
        flops=4 * seen * shape["num_q_heads"] * shape["head_dim"],
        bytes=new + read * kv_bytes_per_key,
        footprint_bytes=new + 1.0 * workload.sequences * workload.kv_len * kv_bytes_per_key,
    )


def costs(shape: Columns) -> tuple[Any, ...]:
    """A kernel sets up each sequence, fetches each page by itself, and loops over KV heads for a decode."""
    workload = Workload.of(shape)
    pages = workload.keys_read(shape["sliding_window"]) / shape["page_size"]
    decode_keys = workload.decodes * workload.window(shape["sliding_window"])
    return workload.sequences, pages, decode_keys * shape["num_kv_heads"]


def default_sweep() -> Iterator[Point]:
    """Decodes alone, prefills alone and both, for the heads that common models leave on a chip."""
    batches = [(n, n) for n in (1, 8, 64, 256)] + [(n, decodes) for n in (512, 2048) for decodes in (0, 34)]
    for heads in ((8, 1), (8, 2), (16, 4), (32, 8)):
        for point in grid(pages_per_seq=powers_of_two(4, 64), head_dim=[128], page_size=[128]):
            for tokens, decodes in batches:
                if decodes * point["pages_per_seq"] * point["page_size"] <= SWEPT_TOKENS:
                    sizes = {"max_num_tokens": tokens, "num_decodes": decodes}
                    yield point | sizes | {"num_q_heads": heads[0], "num_kv_heads": heads[1]}


def smoke_sweep() -> Iterator[Point]:
    """Small enough for the interpreter."""
    cache = {"num_kv_heads": [2], "head_dim": [128], "page_size": [16], "pages_per_seq": [4]}
    return grid(num_q_heads=[16], **cache, max_num_tokens=[2, 24], num_decodes=[2])


def _point(query: Mapping[str, Any]) -> Point:
    return OPS[0].parse_point(query)


def from_table(query: Mapping[str, Any], table: Sequence[Entry]) -> Recommendation | None:
    if "device" not in query:
        return None
    device = standard("device", parse_text("device", query["device"]))
    answer = blocks.look_up(_point(query), device, table)
    tuned_for = bench.TPU_INFERENCE_LEGACY
    asked = {f: parse_text(f, query[f]) for f in ("framework", "kernel_source") if f in query}
    if any(match_key(field, value) != getattr(tuned_for, field) for field, value in asked.items()):
        answer.warnings.append(
            "these sizes are for tpu-inference's kernel before 0.18; `perfdb tune` finds others'"
        )
    return answer


def explain(query: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    return blocks.describe(_point(query), config)


OPS: tuple[Op, ...] = (
    Op(
        name="ragged_paged_attention",
        doc="Attention on a TPU over a paged cache, which it also writes, for decodes and prefills together",
        aliases=("rpa",),
        fields=FIELDS,
        constraints=(
            Constraint(
                lambda s: s["num_q_heads"] % s["num_kv_heads"] == 0,
                "num_q_heads must be a multiple of num_kv_heads",
            ),
            Constraint(
                lambda s: s["kv_len"] <= s["page_size"] * s["pages_per_seq"],
                "kv_len exceeds page_size times pages_per_seq",
            ),
            Constraint(
                lambda s: s[MAX_KV_LEN.name] <= s["page_size"] * s["pages_per_seq"],
                "the longest sequence exceeds page_size times pages_per_seq",
            ),
        ),
        ragged=MixedBatches(is_context=True, key_limit="sliding_window"),
        axes=axes,
        work=work,
        costs=costs,
        sweeps={"default": default_sweep, "smoke": smoke_sweep},
        bench=bench.BENCH,
        rule=Rule(from_table, blocks.TABLE, explain=explain),
    ),
)
