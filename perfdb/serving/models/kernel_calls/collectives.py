"""Traffic among a replica's GPUs. Tables time it within a host; beyond that, the links' speeds do."""

import math
from collections.abc import Iterator

from perfdb.core.devices import Device
from perfdb.core.names import DEFAULT_DTYPE
from perfdb.serving.models.kernel_calls.calls import Amount, Call, Formula, Table
from perfdb.serving.models.kernel_calls.site import ACTIVATION_BYTES, Site

LINK_LATENCY_MS = 0.003  # about what measured all-reduces gain with each doubling of their GPUs
NETWORK_LATENCY_MS = 0.01
# A step with a prompt is launched eagerly, but its host time is counted once, for all kernels.
ENGINE_ALL_REDUCE = Table(
    "custom_allreduce",
    preferred=(("allreduce_dtype", DEFAULT_DTYPE), ("backend", "vllm_graph"), ("backend", "sglang_graph")),
)


def library_table(op_name: str, warning: str = "") -> Table:
    return Table(op_name, preferred=(("nccl_dtype", "float16"),), owner="library", warning=warning)


def all_reduce(site: Site, elements: Amount) -> Iterator[Call | Formula]:
    """Yields the all-reduce among the GPUs of one attention rank."""
    if site.parallelism.tp_size > 1:
        library = library_table("all_reduce", "the engine's own all-reduce has no rows; NCCL's stand in")
        table = site.first_with_rows(ENGINE_ALL_REDUCE, library)
        yield from collective(site, "all_reduce", table, site.parallelism.tp_size, elements, passes=2)


def collective(
    site: Site, name: str, table: Table, gpus: int, elements: Amount, passes: int = 1
) -> Iterator[Call | Formula]:
    """Yields the step within a host, after which each GPU exchanges its share with its peers in others."""
    device = site.device
    in_host, in_domain = min(gpus, device.gpus_per_host), min(gpus, domain_gpus(device))
    if in_host > 1:
        yield Call(name, table, {"num_gpus": in_host, "message_size": elements})
    levels = (
        ("links", in_host, in_domain, device.link_gbps, LINK_LATENCY_MS),
        ("network", in_domain, gpus, device.network_gbps, NETWORK_LATENCY_MS),
    )
    for level, inner, outer, gbps, latency_ms in levels:
        if (peers := math.ceil(outer / inner)) > 1:
            sent_bytes = ACTIVATION_BYTES * elements / inner * (peers - 1) / peers
            each_ms = latency_ms * math.log2(peers) + sent_bytes / (gbps * 1e6)
            yield Formula(f"{name}_{level}", passes * each_ms)


def gather_logits(site: Site, elements: Amount) -> Iterator[Formula]:
    """Each GPU of a rank holds a share of the vocabulary."""
    if (gpus := site.parallelism.tp_size) > 1:
        yield Formula("gather_logits", _send_ms(site.device, gpus, elements * (gpus - 1) / gpus))


def pipeline_sends(site: Site, elements: Amount) -> Iterator[Formula]:
    """Yields the sends from each stage to the next. Every GPU of a rank sends a share."""
    split = site.parallelism
    if split.pp_size > 1:
        stages_a_domain = max(1, domain_gpus(site.device) // split.stage_gpus)
        over_network = math.ceil(split.pp_size / stages_a_domain) - 1
        near_ms = _send_ms(site.device, 1, elements / split.tp_size)
        far_ms = _send_ms(site.device, split.gpus, elements / split.tp_size)
        yield Formula("pipeline_send", (split.pp_size - 1 - over_network) * near_ms + over_network * far_ms)


def domain_gpus(device: Device) -> int:
    """Returns the number of GPUs that reach each other without the network."""
    return max(device.gpus_per_host, device.link_domain_gpus)


def _send_ms(device: Device, gpus: int, elements: Amount) -> Amount:
    gbps = device.link_gbps if gpus <= domain_gpus(device) else device.network_gbps
    return NETWORK_LATENCY_MS + ACTIVATION_BYTES * elements / (gbps * 1e6)
