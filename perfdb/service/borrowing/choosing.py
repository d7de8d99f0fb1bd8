"""A query with `borrow` is answered by the device's own series, if it has any, and by its lenders'."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from perfdb.core.devices import Device
from perfdb.core.errors import PerfDBError, shown
from perfdb.core.fields import parse_text
from perfdb.core.names import BORROW, BORROW_HINT, TIMINGS, standard
from perfdb.core.records import Series
from perfdb.core.values import parse_switch
from perfdb.formats.files import parse_json
from perfdb.ops import op_of
from perfdb.service.borrowing.lenders import (
    SOFTWARE_FIELDS,
    Transfer,
    by_device,
    choice_of,
    lendable,
    nearest_lenders,
)
from perfdb.service.query.caching import cached_with_owner
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.devices import described_device, device_of
from perfdb.service.query.outliers import small_series_warning, without_outliers
from perfdb.service.query.resolve import (
    Choice,
    matching,
    narrow,
    series_of_op,
    values_of,
    with_defaults,
)

CACHED_TRANSFERS = 256
Fields = tuple[tuple[str, str], ...]


def choice_for(snapshot: Snapshot, given: Mapping[str, Any]) -> Choice:
    """Choose the series of a query. Without `borrow`, a refusal mentions it if it would help."""
    if parse_switch(BORROW, given.get(BORROW, False)):
        return _borrowing_choice(snapshot, given)
    if isinstance(given.get("device"), Mapping):
        raise PerfDBError("device is a description, which a prediction takes only with borrow=True")
    try:
        return snapshot.choice(given)
    except PerfDBError as error:
        if error.code == "not_found" and _could_borrow(snapshot, given):
            raise PerfDBError(f"{error}; {BORROW_HINT}", error.code) from None
        raise


def _borrowing_choice(snapshot: Snapshot, given: Mapping[str, Any]) -> Choice:
    """Return a `Transfer`, unless the device has rows and nobody to borrow from."""
    if "device" not in given:
        return snapshot.choice(given)
    names = snapshot.series_fields - {"device"}
    fields = tuple((name, parse_text(name, value)) for name, value in given.items() if name in names)
    return _choose(snapshot, _device(given["device"], snapshot), fields)


def _could_borrow(snapshot: Snapshot, given: Mapping[str, Any]) -> bool:
    """Tell if `borrow` would get a refused query any further."""
    try:
        _borrowing_choice(snapshot, given)
    except PerfDBError as error:
        return error.code == "ambiguous" or isinstance(error, UndescribedError)
    return True


class UndescribedError(PerfDBError):
    """The device has neither rows nor figures."""


def _device(given: object, snapshot: Snapshot) -> Device:
    if isinstance(given, str) and given.lstrip().startswith("{"):
        given = parse_json(given.encode(errors="replace"), "device")
    if isinstance(given, Mapping):
        return device_of(given, snapshot)
    return described_device(parse_text("device", given), snapshot)


@cached_with_owner(CACHED_TRANSFERS)
def _choose(snapshot: Snapshot, device: Device, fields: Fields) -> Choice:
    given = dict(fields) | {"device": device.name}
    of_op = _series_of_op(snapshot, given)
    try:
        own = snapshot.choice(given)
    except PerfDBError as error:
        if error.code != "not_found" or not of_op:
            raise
        return _without_rows(snapshot, device, of_op, given, error)
    main = max(own.versions[0], key=lambda series: series.rows)
    wanted = {name: main.key.fields[name] for name in SOFTWARE_FIELDS}
    if transfer := _transfer_for(snapshot, device, main, wanted, own):
        return transfer
    unknown = "" if device.kind else ", as its kind is not known; describe it as docs/devices.md says"
    return replace(own, warnings=(*own.warnings, f"no other device can lend to {device.name}{unknown}"))


def _transfer_for(
    snapshot: Snapshot, device: Device, like: Series, wanted: Mapping[str, str], own: Choice | None = None
) -> Transfer | None:
    """Borrow the series with the op, framework and labels of `like`. `wanted` must name a timing."""
    op = own.op if own else op_of(like)
    alike = [
        series
        for series in matching(snapshot.with_labels_of(like), "framework", like.key.framework)
        if _is_timed_alike(series, wanted["timing"]) and op_of(series).sizes == op.sizes
    ]
    choices = [choice_of(op, series, wanted) for series in by_device(lendable(snapshot, device, alike))]
    lenders = nearest_lenders(snapshot, device, choices, wanted)
    return Transfer.of(device, lenders, wanted, own) if lenders else None


def _without_rows(
    snapshot: Snapshot, device: Device, of_op: Sequence[Series], given: Mapping[str, str], lack: PerfDBError
) -> Transfer:
    if not device.bandwidth_gbps:
        raise UndescribedError(
            f"{lack}; to borrow for {shown(device.name)}, describe it, as in "
            '{"name": "...", "memory_gib": 94, "bandwidth_gbps": 3900, "bf16_tflops": 835}',
            "not_found",
        )
    others = lendable(snapshot, device, of_op)
    if not others:
        kind = str(device.kind).upper()
        raise PerfDBError(f"{lack}; no other {kind} with known figures has rows to lend", "not_found")
    required = {name: value for name, value in given.items() if name not in ("device", *SOFTWARE_FIELDS)}
    wanted = {name: standard(name, given[name]) for name in SOFTWARE_FIELDS if name in given}
    fitting = narrow(others, required)
    if "timing" in wanted:
        fitting = [s for s in fitting if _is_timed_alike(s, wanted["timing"])] or narrow(fitting, wanted)
    chosen, warnings = with_defaults(without_outliers(fitting))
    unmet = [name for name in wanted if not matching(fitting, name, wanted[name])]
    if unmet and _has_rows(of_op, required | {"device": device.name}):
        raise lack  # more likely a slip than a wish for rows that nobody has
    wanted.setdefault("timing", min(values_of(chosen, "timing"), key=TIMINGS.index))
    largest = max(chosen, key=lambda series: series.rows)
    transfer = _transfer_for(snapshot, device, largest, wanted)
    assert transfer  # `largest` lends, if no other does
    main = max((each.main for each in transfer.lenders), key=lambda series: series.rows)
    if warning := small_series_warning(main, fitting):
        warnings += (warning,)
    return replace(transfer, warnings=warnings)


def _has_rows(series: Sequence[Series], fields: Mapping[str, str]) -> bool:
    with suppress(PerfDBError):
        return bool(narrow(series, fields))
    return False


def _series_of_op(snapshot: Snapshot, given: Mapping[str, str]) -> list[Series]:
    usable = [series for series in snapshot.series if series.rows]
    return series_of_op(usable, given["op_name"], given) if "op_name" in given else usable


def _is_timed_alike(series: Series, timing: str) -> bool:
    """An eager timing is meant to include the host's time."""
    return (series.key.timing == "eager") == (timing == "eager")
