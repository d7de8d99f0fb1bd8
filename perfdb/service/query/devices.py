"""The figures of a GPU: as perfdb knows them, as it reported them, or as a query states them."""

import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfdb.core.devices import DEVICES, GPU, Device, find_device
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import parse_text
from perfdb.core.names import match_key
from perfdb.core.values import Checked, Count, Gpus, Positive, Word
from perfdb.formats.files import parse_json
from perfdb.formats.folders import read_object
from perfdb.service.query.frames import stated

if TYPE_CHECKING:  # `bench` reads devices on hosts that have no SQLAlchemy
    from perfdb.service.query.catalog import Snapshot

NEEDED = ("memory_gib", "bandwidth_gbps")
LISTED_ONLY = ("aliases", "rows")  # `list_devices` adds these, and its entries may be passed back


class Figures(Checked):
    """Those of a `Device` that a user may state."""

    memory_gib: Positive | None = None
    bandwidth_gbps: Positive | None = None
    bf16_tflops: Positive | None = None
    fp8_tflops: Positive | None = None
    fp4_tflops: Positive | None = None
    sm_version: Count | None = None
    sm_count: Count | None = None
    shared_memory_bytes: Count | None = None
    gpus_per_host: Gpus | None = None
    link_domain_gpus: Gpus | None = None
    link_gbps: Positive | None = None
    network_gbps: Positive | None = None
    host_link_gbps: Positive | None = None
    kind: Word | None = None


def device_of(given: str | Mapping[str, Any], snapshot: "Snapshot") -> Device:
    """`given` is a name, or a mapping of a name and figures. The name is that of the device's tables."""
    description = stated(given) if isinstance(given, Mapping) else {"name": given}
    known = ("name", "like", *Figures.model_fields)
    if unknown := [shown(field) for field in description if field not in (*known, *LISTED_ONLY)]:
        raise PerfDBError(f"a device has no field {listing(unknown)}; it takes {listing(known, 20)}")
    if "name" not in description:
        raise PerfDBError("a device's description needs the name that its tables have")
    device = described_device(parse_text("device", description["name"]), snapshot)
    if "like" in description:
        other = _complete(described_device(parse_text("like", description["like"]), snapshot))
        device = replace(other, name=device.name, aliases=device.aliases, kind=device.kind or other.kind)
    return _complete(_with_figures(device, description))


def described_device(name: str, snapshot: "Snapshot") -> Device:
    """One that perfdb does not know has the figures that it reported to a collector, if any."""
    device = find_device(name)
    if device.memory_gib:
        return device
    for reported in snapshot.reported_gpus:
        if match_key("device", str(reported.get("name"))) == match_key("device", name):
            with suppress(PerfDBError):  # an imported file may hold anything there
                return _with_figures(device, reported)
    return device


def list_devices(snapshot: "Snapshot") -> list[dict[str, Any]]:
    """Those that perfdb knows, and all others that have rows."""
    rows = Counter({device.name: 0 for device in DEVICES})
    for series in snapshot.series:
        rows[series.key.device] += series.rows
    devices = {described_device(name, snapshot): count for name, count in rows.items()}
    return [asdict(each) | {"aliases": list(each.aliases), "rows": count} for each, count in devices.items()]


def _with_figures(device: Device, description: Mapping[str, Any]) -> Device:
    figures = Figures.model_validate(description).model_dump(exclude_none=True)
    if "gpus_per_host" in figures and device.link_domain_gpus == device.gpus_per_host:
        figures.setdefault("link_domain_gpus", figures["gpus_per_host"])
    if device.kind and figures.get("kind", device.kind) != device.kind:
        raise PerfDBError(f"kind is {shown(figures['kind'])}, but {device.name} is a {device.kind}")
    figures.setdefault("kind", device.kind or GPU)
    return replace(device, **figures)


def _complete(device: Device) -> Device:
    if missing := [field for field in NEEDED if not getattr(device, field)]:
        known = listing((each.name for each in DEVICES if each.memory_gib), 40)
        raise PerfDBError(
            f"the memory of device {shown(device.name)} is not known ({listing(missing)}); describe it, "
            f'as in {{"name": "...", "memory_gib": 94, "bandwidth_gbps": 3900}}, or name one of {known}',
            "not_found",
        )
    return device


def device_read(device: object) -> object:
    """JSON, or the path of a JSON file, becomes the description in it. Only for the caller's machine."""
    if isinstance(device, list | tuple):
        return [device_read(each) for each in device]
    if isinstance(device, str) and device.lstrip().startswith(("{", "[")):
        return parse_json(device.encode(errors="replace"), "device")
    if isinstance(device, str) and "," in device and ".json" in device.casefold():
        return device_read([each.strip() for each in device.split(",")])
    is_file = isinstance(device, str) and device.isprintable() and device.casefold().endswith(".json")
    if is_file or isinstance(device, os.PathLike):
        return read_object(Path(os.path.expanduser(str(device))))  # noqa: PTH111
    return dict(device) if isinstance(device, Mapping) else device
