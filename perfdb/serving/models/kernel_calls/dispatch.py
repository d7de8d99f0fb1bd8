"""Under attention DP: taking each rank's tokens to their experts, and the results back."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from perfdb.core.devices import Device
from perfdb.core.names import DEFAULT_DTYPE
from perfdb.model.arrays import Floats
from perfdb.serving.models.kernel_calls.calls import Call, Formula, Phase, Shape, Table
from perfdb.serving.models.kernel_calls.collectives import (
    NETWORK_LATENCY_MS,
    collective,
    domain_gpus,
    library_table,
)
from perfdb.serving.models.kernel_calls.site import ACTIVATION_BYTES, Site
from perfdb.serving.models.parallelism import Parallelism

DEEPEP_SMS = 20  # the multiprocessors that engines give DeepEP's high-throughput kernels
NO_OWN_ROWS = "the engine has no all-to-all rows for its experts; NCCL's stand in"
NO_ROWS = "there are no all-to-all rows, so tokens are gathered on every GPU for the experts, which is slower"


class Routing(NamedTuple):
    """A token of `width` elements goes to `topk` of `experts`, whose weights have the type `dtype`."""

    width: int
    topk: int
    experts: int
    dtype: str


class Exchange(NamedTuple):
    """An exchange is one way to send the tokens. Its rows were measured across `gpus` GPUs."""

    calls: list[Call]
    gpus: int


def uses_all_to_all(device: Device, split: Parallelism) -> bool:
    """Within a host, engines gather every token everywhere. Across hosts that sends too much."""
    return split.attention_dp_size > 1 and split.moe_tp_size == 1 and split.stage_gpus > device.gpus_per_host


def dispatch(site: Site, routing: Routing, tokens: Floats, phase: Phase) -> Iterator[Call | Formula]:
    split = site.parallelism
    if not uses_all_to_all(site.device, split):
        yield from _gathered(site, routing, tokens)
        return
    own = np.maximum(1, tokens / split.tp_size)  # a rank's GPUs each send a share of its tokens
    is_low_latency = phase == "decode" if site.deepep_mode == "auto" else site.deepep_mode == "low_latency"
    for way in (_nvlink, _engine_deepep, _benchmarked_deepep, _library):
        exchange = way(site, routing, own, is_low_latency)
        if all(site.tables.has(call.table) for call in exchange.calls):
            yield from exchange.calls
            if split.stage_gpus > max(exchange.gpus, domain_gpus(site.device)):
                yield _network(site, routing, own, is_low_latency)
            return
    yield from _gathered(site, routing, tokens, NO_ROWS)


def _gathered(site: Site, routing: Routing, tokens: Floats, warning: str = "") -> Iterator[Call | Formula]:
    elements = tokens * site.parallelism.attention_dp_size * routing.width
    for name in ("all_gather", "reduce_scatter"):
        yield from collective(site, name, library_table(name, warning), site.parallelism.stage_gpus, elements)


def _nvlink(site: Site, routing: Routing, tokens: Floats, is_low_latency: bool) -> Exchange:
    """These rows time TensorRT-LLM's own kernels, which work within a link domain."""
    gpus = min(site.parallelism.stage_gpus, domain_gpus(site.device))
    sizes = {"hidden_size": routing.width, "topk": routing.topk, "num_experts": routing.experts}
    shape: Shape = {"num_tokens": tokens, "moe_ep_size": gpus, **sizes}
    dtypes = (("moe_dtype", routing.dtype.removesuffix("_block")), ("moe_dtype", DEFAULT_DTYPE))
    calls = [
        Call(f"experts_{part}", Table(f"alltoall_{part}", preferred=dtypes, kernel="twosided"), shape)
        for part in ("prepare", "dispatch", "combine")
    ]
    return Exchange(calls, gpus)


def _engine_deepep(site: Site, routing: Routing, tokens: Floats, is_low_latency: bool) -> Exchange:
    """These rows time DeepEP as vLLM and TensorRT-LLM call it."""
    mode = "deepep_ll" if is_low_latency else "deepep_ht"
    sizes = {"hidden_size": routing.width, "topk": routing.topk, "num_experts": routing.experts}
    # Within a link domain TensorRT-LLM runs its own kernels instead, which are several times faster.
    is_linked = site.parallelism.stage_gpus <= domain_gpus(site.device)
    backends = (mode,) if is_linked else (mode, f"trtllm_{mode}")
    calls, hosts = [], 1
    for part in ("dispatch", "combine"):
        dtype = routing.dtype.removesuffix("_block") if part == "dispatch" else DEFAULT_DTYPE
        preferred = (("comm_dtype", dtype), ("comm_dtype", DEFAULT_DTYPE))
        table = site.first_with_rows(
            *(Table("moe_a2a", (("phase", part), ("comm_backend", b)), preferred) for b in backends)
        )
        table, hosts = _over_hosts(site, table)
        spread = {"node_num": hosts, "ep_size": hosts * site.device.gpus_per_host}
        shape: Shape = {"num_tokens": tokens, "sms": site.tables.largest(table, "sms"), **sizes, **spread}
        calls.append(Call(f"experts_{part}", table, shape))
    return Exchange(calls, hosts * site.device.gpus_per_host)


def _benchmarked_deepep(site: Site, routing: Routing, tokens: Floats, is_low_latency: bool) -> Exchange:
    """SGLang's tables have these rows of DeepEP's own benchmark. A row times both directions."""
    table, hosts = _over_hosts(site, Table("wideep_deepep_ll" if is_low_latency else "wideep_deepep_normal"))
    sizes = {"hidden_size": routing.width, "num_topk": routing.topk, "num_experts": routing.experts}
    sizes |= {} if is_low_latency else {"dispatch_sms": DEEPEP_SMS, "combine_sms": DEEPEP_SMS}
    shape: Shape = {"num_token": tokens, "node_num": hosts, **sizes}
    return Exchange([Call("experts_dispatch_and_combine", table, shape)], hosts * site.device.gpus_per_host)


def _over_hosts(site: Site, table: Table) -> tuple[Table, int]:
    """Returns rows that span as many hosts as the replica, or else one host, and that number of hosts."""
    hosts = -(-site.parallelism.stage_gpus // site.device.gpus_per_host)
    spanning = table._replace(dimensions=(("node_num", hosts),))
    if site.tables.has_dimensions(spanning):
        return spanning, hosts
    warning = f"{table.op_name} has no rows that span {hosts} hosts; those of one host stand in"
    return table._replace(dimensions=(("node_num", 1),), warning=warning), 1


def _library(site: Site, routing: Routing, tokens: Floats, is_low_latency: bool) -> Exchange:
    gpus = site.device.gpus_per_host
    shape: Shape = {"num_gpus": gpus, "message_size": tokens * routing.topk * routing.width}
    return Exchange(
        [Call("experts_dispatch_and_combine", library_table("alltoall", NO_OWN_ROWS), shape, 2)], gpus
    )


def _network(site: Site, routing: Routing, tokens: Floats, is_low_latency: bool) -> Formula:
    """Low-latency kernels send a token once to each expert, and the others once to each domain it needs."""
    domains = site.parallelism.stage_gpus / domain_gpus(site.device)
    copies = routing.topk * (1 - 1 / domains)
    if not is_low_latency:
        copies = (domains - 1) * (1 - (1 - 1 / domains) ** routing.topk)
    out_bytes = ACTIVATION_BYTES if routing.dtype == DEFAULT_DTYPE else 1
    sent_bytes = tokens * copies * routing.width * (out_bytes + ACTIVATION_BYTES)
    return Formula("experts_network", 2 * NETWORK_LATENCY_MS + sent_bytes / (site.device.network_gbps * 1e6))
