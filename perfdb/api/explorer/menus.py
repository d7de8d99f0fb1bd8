"""The menus that pick a series. A choice is kept, or else the page is told why it cannot be shown."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel

from perfdb.api.explorer.published import PUBLISHED, published
from perfdb.core.devices import DEVICES, GPU
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.names import DEFAULT_DTYPE, SOURCE_FIELDS, TIMINGS, is_dtype, standard
from perfdb.core.records import Series
from perfdb.ops import op_of
from perfdb.ops.description import describe
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.frames import stated
from perfdb.service.query.resolve import ABSENT, matching, newest_first, series_of_op, values_of

FIRST = {"op_name": "Operation", "device": "GPU or TPU", "framework": "Engine or library"}
LAST = {"timing": "Timing", "version": "Version", "kernel_source": "Kernel"}
HELD = {"rows": "rows", "configs": "tuning trials or published configs"}


class MenuQuery(BaseModel):
    given: dict[str, str]
    changed: list[str] = []  # by the user, since the last reply
    of: Literal["rows", "configs"] = "rows"
    unlike: dict[str, str] = {}  # omitted fields lead to another series than this, as like it as may be
    automatic: list[str] = []  # these may stay omitted, for the API to choose by the shape
    skipped: list[str] = []  # these get no menu
    borrow: bool = False  # the device need not have rows


class Option(BaseModel):
    value: str
    fits: bool  # it has rows, with the choices above it
    is_withdrawn: bool


class Menu(BaseModel):
    name: str
    title: str
    options: list[Option]


class Menus(BaseModel):
    fields: dict[str, str] = {}  # as stored, with defaults; after a problem, the later ones as given
    menus: list[Menu] = []
    notes: list[str] = []  # on the fields that had to follow a change
    problem: str | None = None  # why the choice of the last menu cannot be shown
    series: dict[str, str] | None = None  # one that the fields leave
    sizes: list[dict[str, Any]] | None = None  # its own, as the tables of an undeclared op may differ
    rows: int = 0
    trials: int = 0


def menus_of(snapshot: Snapshot, query: MenuQuery) -> Menus:
    if query.of == "rows":
        left = [series for series in snapshot.series if series.rows]
    else:
        left = [series for series in snapshot.series if series.trials]
        left += [each.series for each in published(snapshot)]
    if not left:
        raise PerfDBError("there are no rows yet; add some with `perfdb import --bundled`", "not_found")
    picker = _Picker(query, left)
    picker.pick_all()
    return picker.result


class _Picker:
    """Narrows the series field by field, in the order of the menus."""

    def __init__(self, query: MenuQuery, everything: list[Series]) -> None:
        self.query, self.given, self.result = query, stated(query.given), Menus()
        self.left = self.of_op = everything
        self.followed: list[str] = []

    def pick_all(self) -> None:
        result = self.result
        self._pick("op_name", FIRST["op_name"], may_follow=False)
        self.of_op, above = self.left, ["op_name"]
        for name, title in self._titles().items():
            if not result.problem and name not in self.query.skipped:
                self._pick(name, title, _may_follow(name, {*above} & {*self.query.changed}))
            above.append(name)
        if self.followed:
            result.notes.append(f"These had nothing stored, and changed too: {'; '.join(self.followed)}.")
        if result.problem:
            result.fields = self.given | result.fields
            return
        lacking = [name for name in self.given if name not in above and self.given[name] != ABSENT]
        if lacking and not self.query.changed:
            result.notes.append(f"{result.fields['op_name']} has no {listing(lacking)}, so that is left out.")
        best = max(self.left, key=lambda series: series.rows)
        result.series, result.rows, result.trials = best.key.fields, best.rows, best.trials
        result.sizes = [dict(size) for size in describe(op_of(best))["sizes"]]

    def _titles(self) -> dict[str, str]:
        docs = {label.name: label.doc for label in op_of(self.left[0]).labels}
        labels = dict.fromkeys(name for series in self.left for name, _ in series.key.labels)
        titles = {name: docs.get(name, "") for name in sorted(labels, key=lambda name: not is_dtype(name))}
        return {name: FIRST[name] for name in ("device", "framework")} | titles | LAST

    def _pick(self, name: str, title: str, may_follow: bool) -> None:
        value, available = self.given.get(name), values_of(self.left, name)
        if name in LAST and all(series.key.framework == PUBLISHED for series in self.left):
            return
        if all(name in series.size_names for series in self.left):  # only other series have it as a label
            self.result.fields |= {name: value} if value and not may_follow else {}
            return
        if available == [ABSENT] and (value in (None, ABSENT) or may_follow or self.query.of == "configs"):
            return
        self.result.menus.append(Menu(name=name, title=title, options=self._options(name)))
        if name == "device" and value and self.query.borrow:
            self.result.fields[name] = standard(name, value)
            return
        if name in self.query.automatic and name not in (*LAST, *self.query.given):
            value = _common_value(self.left, name)
        found = _having(self.left, name, value) if value else []
        if value and not found and not may_follow:
            chosen = ", ".join(each for each in self.result.fields.values() if each not in ("", ABSENT))
            held = " of ".join(filter(None, [HELD[self.query.of], chosen]))
            self.result.problem = f"There are no {held} with {name} {shown(value)}."
            return
        if not found and name in self.query.automatic and (len(available) > 1 or self.query.borrow):
            self.result.fields[name] = ""
        else:
            self.left = matching(self.left, name, self._default(name, found or self.left))
            self.result.fields[name] = self._spelling(name)
        if value and not found:
            self.followed.append(f"{name} from {value} to {self.result.fields[name] or 'automatic'}")

    def _spelling(self, name: str) -> str:
        """That of the menu's options, where tables spell one value in several ways."""
        return values_of(matching(self.of_op, name, values_of(self.left, name)[0]), name)[0]

    def _options(self, name: str) -> list[Option]:
        """Of a device, an engine or a type, also those that the choices above leave no rows of."""
        offered = self.of_op if name in FIRST or is_dtype(name) else self.left
        spellings = {s.key.match_keys.get(name): s.key.fields.get(name, ABSENT) for s in self.of_op}

        def value_of(series: Series) -> str:
            return spellings[series.key.match_keys.get(name)]

        fitting = set(map(value_of, self.left))
        sound = {value_of(series) for series in self.left if not series.key.is_withdrawn}
        values = set(map(value_of, offered))
        if name == "device" and self.query.borrow:
            values |= {device.name for device in DEVICES if device.kind == GPU}
        ordered = sorted(values, key=str.casefold)
        if name == "version":
            ordered = [value_of(version[0]) for version in newest_first(offered)]
        return [Option(value=v, fits=v in fitting, is_withdrawn=v in fitting - sound) for v in ordered]

    def _default(self, name: str, pool: Sequence[Series]) -> str:
        """The API's own if it has one; else the value with the most rows, among those that suit the rest."""
        unlike = self.query.unlike
        pool = [series for series in pool if series.key.fields != unlike] or pool
        # What a fair comparison shares comes first: the labels and the timing.
        alike = sorted(unlike.items(), key=lambda item: item[0] in SOURCE_FIELDS)
        for field, value in (*self.given.items(), *alike):
            pool = _having(pool, field, value) or pool
        pool = [series for series in pool if not series.key.is_withdrawn] or pool
        if name == "version":
            return newest_first(pool)[0][0].key.version
        if name != "op_name":
            for field in filter(is_dtype, dict.fromkeys(f for series in pool for f, _ in series.key.labels)):
                pool = matching(pool, field, DEFAULT_DTYPE) or pool
            pool = matching(pool, "timing", min(values_of(pool, "timing"), key=TIMINGS.index))
        sizes: Counter[str] = Counter()
        for series in pool:
            sizes[series.key.fields.get(name, ABSENT)] += series.rows + series.trials
        return max(sizes, key=sizes.__getitem__)


def _having(pool: Sequence[Series], name: str, value: str) -> list[Series]:
    with suppress(PerfDBError):  # no series has a value that is not valid
        return series_of_op(pool, value) if name == "op_name" else matching(pool, name, value)
    return []


def _common_value(pool: Sequence[Series], name: str) -> str | None:
    """One that every GPU and engine has rows of, so that they are ranked at the same work."""

    def platforms(some: Sequence[Series]) -> set[tuple[str, str]]:
        return {(series.key.match_keys["device"], series.key.match_keys["framework"]) for series in some}

    having = {value: matching(pool, name, value) for value in sorted(values_of(pool, name))}
    common = [value for value, some in having.items() if platforms(some) == platforms(pool)]
    return max(common, key=lambda value: sum(series.rows for series in having[value]), default=None)


def _may_follow(name: str, changed_above: set[str]) -> bool:
    """Whether a field may change, with a note. The device never does, and a type only after another type."""
    if is_dtype(name):
        return any(map(is_dtype, changed_above))
    return name != "device" and bool(changed_above)
