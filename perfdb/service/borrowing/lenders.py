"""The nearest other devices lend their rows, each from the series that is most like the one wanted."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

from perfdb.core.devices import Device
from perfdb.core.errors import listing
from perfdb.core.names import TIMINGS, match_key
from perfdb.core.op import Op
from perfdb.core.records import Series, SeriesKey
from perfdb.model.borrowing.scaling import PCIE_GBPS
from perfdb.model.borrowing.similarity import (
    NEAR_RELATIVE,
    OTHER_SOFTWARE,
    distance,
    maker_of,
    unknown_distance,
)
from perfdb.model.latency.roofline import arithmetic_of, has_hardware
from perfdb.ops import op_of
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.devices import described_device
from perfdb.service.query.outliers import without_outliers
from perfdb.service.query.resolve import Choice, by_version, matching, values_of

SOFTWARE_FIELDS = ("version", "kernel_source", "timing")  # a lender that differs in these still lends
MIN_LENDERS, MAX_LENDERS = 4, 6  # each one's model must be fitted
MAX_DISTANCE_RATIO = 3  # to the nearest lender's, for those past MIN_LENDERS
DISTANCE_OF_ONE_ROW = 20.0  # for ranking alone; it falls with the number of rows
MIN_MAIN_ROWS = 20  # a version with fewer does not stand for its device, if another has more
NOT_STORED = -1  # the id of a series that has no rows


class Lender(NamedTuple):
    device: Device
    choice: Choice
    main: Series  # the largest of the version that it prefers
    distance: float

    @property
    def name(self) -> str:
        return f"{self.device.name} ({self.main.key.framework} {self.main.key.version})"


def lendable(snapshot: Snapshot, device: Device, series: Sequence[Series]) -> list[Series]:
    """Return the series of other devices that are of its kind and whose figures are known."""
    others = {
        name: described_device(name, snapshot)
        for name in {each.key.device for each in series}
        if match_key("device", name) != match_key("device", device.name)
    }
    names = {name for name, other in others.items() if other.bandwidth_gbps and other.kind == device.kind}
    return [each for each in series if each.rows and each.key.device in names]


def by_device(series: Sequence[Series]) -> list[list[Series]]:
    groups = defaultdict(list)
    for each in series:
        groups[each.key.match_keys["device"]].append(each)
    return list(groups.values())


def choice_of(op: Op, series: Sequence[Series], wanted: Mapping[str, str]) -> Choice:
    """Choose among one device's series with the same labels, preferring the wanted software."""
    series = without_outliers(series)
    series = matching(series, "timing", wanted["timing"]) or series
    series = matching(series, "timing", min(values_of(series, "timing"), key=TIMINGS.index))
    if "kernel_source" in wanted:
        series = matching(series, "kernel_source", wanted["kernel_source"]) or series
    first = matching(series, "version", wanted["version"]) if "version" in wanted else []
    return Choice(op, (*by_version(first), *by_version([s for s in series if s not in first])), ())


def nearest_lenders(
    snapshot: Snapshot, device: Device, choices: Sequence[Choice], wanted: Mapping[str, str]
) -> tuple[Lender, ...]:
    """Return the nearest first. `choices` has one entry for each device."""
    ranked = sorted(
        (_lender(snapshot, device, choice, wanted) for choice in choices),
        key=lambda lender: (_rank(lender), lender.device.name),
    )
    near = [each for each in ranked[:MAX_LENDERS] if _rank(each) <= MAX_DISTANCE_RATIO * _rank(ranked[0])]
    return tuple(ranked[: max(MIN_LENDERS, len(near))])


def _rank(lender: Lender) -> float:
    return lender.distance + DISTANCE_OF_ONE_ROW / lender.main.rows


def _lender(snapshot: Snapshot, device: Device, choice: Choice, wanted: Mapping[str, str]) -> Lender:
    largest = [max(kernels, key=lambda series: series.rows) for kernels in choice.versions]
    main = next((series for series in largest if series.rows >= MIN_MAIN_ROWS), largest[0])
    op, other = op_of(main), described_device(main.key.device, snapshot)
    unlike = sum(not matching([main], name, wanted[name]) for name in SOFTWARE_FIELDS if name in wanted)
    of_hardware = distance(op, arithmetic_of(op, dict(main.key.labels)), device, other)
    return Lender(other, choice, main, of_hardware + OTHER_SOFTWARE * unlike)


@dataclass(frozen=True, eq=False, kw_only=True)
class Transfer(Choice):
    """This choice of series includes other devices'. `versions` are the device's own, and may be none."""

    borrows: ClassVar[bool] = True
    device: Device
    lenders: tuple[Lender, ...]  # the nearest first
    wanted: Mapping[str, str]  # the version, kernel and timing, as far as they are known

    @classmethod
    def of(
        cls, device: Device, lenders: tuple[Lender, ...], wanted: Mapping[str, str], own: Choice | None
    ) -> "Transfer":
        own = own or Choice(lenders[0].choice.op, (), ())
        return cls(**vars(own), device=device, lenders=lenders, wanted=wanted)

    @cached_property
    def series(self) -> Series:
        """Return the series that the device would have measured, taken to be like its nearest lender's."""
        nearest = self.lenders[0].main
        named = {name: value for name, value in self.wanted.items() if name != "timing"}
        key = SeriesKey.of(nearest.key.fields | named | {"device": self.device.name})
        return replace(nearest, id=NOT_STORED, key=key, rows=0)

    @cached_property
    def arithmetic(self) -> str:
        return arithmetic_of(self.op, dict(self.lenders[0].main.key.labels))

    def caveats(self, lenders: Sequence[Lender]) -> Iterator[str]:
        """Yield the reasons why these lenders may mislead at any shape."""
        device, arithmetic = self.device, self.arithmetic
        if not has_hardware(device, arithmetic):
            yield (
                f"by its figures {device.name} has no {arithmetic} hardware, so such rows are scaled to its "
                "16-bit rate; their kernel may not run there at all"
            )
        distances = (
            distance(self.op, arithmetic, device, each.device) + unknown_distance(device, each.device)
            for each in lenders
        )
        if maker_of(device) and all(maker_of(each.device) != maker_of(device) for each in lenders):
            yield f"no lender is of the maker of {device.name}, whose kernels may be far slower or faster"
        elif min(distances) > NEAR_RELATIVE:
            yield f"no lender is known to be a near relative of {device.name}, so the interval is wide"
        if self.op.peers and device.link_gbps <= PCIE_GBPS:
            yield f"{device.name} has only PCIe links, so its collectives may be several times slower"
        if unstated := [name for name in ("bandwidth_gbps", "bf16_tflops") if not getattr(device, name)]:
            yield f"{device.name} has no {listing(unstated)}; describe it with that for a better answer"
        series = [series for each in lenders for kernels in each.choice.versions for series in kernels]
        for name, value in self.wanted.items():
            if not matching(series, name, value):
                yield f"no lender has {series[0].key.op_name} rows of {name} {value}"
