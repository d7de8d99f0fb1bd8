"""Learn how rough each op is between powers of two, and score that on series that took no part.

    python -m benchmarks.fit_roughness URL [--write]

The series are the bundled ones and a sample of the database's. Each is thinned to its powers of two, fitted,
and asked for the shapes that were taken out. The margins are the least that hold 90% of those.
`--write` ships them as perfdb/model/latency/roughness.toml; the database then was AIConfigurator 0.12.0's
wheel, which has few odd sizes.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfdb.connections.local import Database
from perfdb.core.op import Op
from perfdb.core.ragged import is_ragged
from perfdb.core.records import Series
from perfdb.model.arrays import Floats, Mask
from perfdb.model.latency.coordinates import take
from perfdb.model.latency.fit import fit
from perfdb.model.latency.model import INTERPOLATED, LatencyModel
from perfdb.model.latency.repeats import DistinctShapes, combine_repeats
from perfdb.model.latency.roughness import (
    FIGURES,
    MIN_OFF_GRID_SHAPES,
    ODD,
    ON_GRID,
    ROUND,
    Margins,
    OpRoughness,
    kinds_of_sizes,
    margins_needed,
    off_grid,
)
from perfdb.ops import op_of
from perfdb.service.data.importing import bundled_files, import_paths

KINDS = {"round": ROUND, "odd": ODD}
SERIES_AN_OP = 16  # of the database's
MAX_ROWS = 40_000  # of a series; larger ones are slow to fit, and show no more
MIN_POWERS, MIN_POWERS_SHARE = 6, 0.2  # of a swept axis: its distinct powers of two, and the shapes at them
MIN_GRID_SHAPES = 30  # that thinning must leave; with fewer, errors come from the lack of rows
MIN_SERIES = 2  # for an op to have figures of its own; one series may be unlike the next
HEADER = "# Written by `python -m benchmarks.fit_roughness URL --write`, which says from which rows."


class Sample(NamedTuple):
    """What a thinned series, with no margins, made of the shapes of one kind that were taken out."""

    series: Series
    kind: str
    errors: Floats  # from the middle of the interval
    half_widths: Floats
    scale: float

    @property
    def op_name(self) -> str:
        return self.series.key.op_name

    def coverage(self, margins: Margins) -> float:
        margin = self.scale * np.where(self.errors < 0, margins.below, margins.above)
        return float(np.mean(np.abs(self.errors) <= np.hypot(self.half_widths, margin)))


def on_thinned_grid(op: Op, shapes: DistinctShapes) -> Mask:
    """An axis that was not swept, such as a model's hidden size, keeps its values."""
    kept = ~off_grid(op, shapes)
    for axis in shapes.coordinates.T:
        is_power = kinds_of_sizes(axis) == ON_GRID
        if len(np.unique(axis[is_power])) >= MIN_POWERS and is_power.mean() >= MIN_POWERS_SHARE:
            kept &= is_power
    return kept


def samples_of(db: Database, series: Series) -> Iterator[Sample]:
    op, (columns, latency_ms) = op_of(series), db.models.rows_of(series)
    equal = np.flatnonzero(~np.broadcast_to(is_ragged(columns) | op.is_shared(columns), len(latency_ms)))
    shapes = combine_repeats(op, take(columns, equal), latency_ms[equal])
    is_kept = on_thinned_grid(op, shapes)
    kept, asked = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
    if len(kept) < MIN_GRID_SHAPES or len(asked) < MIN_OFF_GRID_SHAPES:
        return
    fitted = fit(op, take(shapes.columns, kept), shapes.latency_ms[kept])
    smooth = replace(fitted.roughness, margins=np.zeros_like(fitted.roughness.margins))
    model = LatencyModel(op, replace(fitted, roughness=smooth))
    found = model.predict(take(shapes.columns, asked), len(asked))
    low, high = np.log(found.low_ms), np.log(found.high_ms)
    errors, half_widths = np.log(shapes.latency_ms[asked]) - (low + high) / 2, (high - low) / 2
    for name, kind in KINDS.items():
        rows = (smooth.kinds(shapes.coordinates[asked]) == kind) & (found.source == INTERPOLATED)
        if rows.sum() >= MIN_OFF_GRID_SHAPES:
            yield Sample(series, name, errors[rows], half_widths[rows], smooth.scale)


def all_samples(db: Database) -> Iterator[Sample]:
    by_op = defaultdict(list)
    for series in db.catalog.now().series:
        if 2 * MIN_OFF_GRID_SHAPES <= series.rows <= MAX_ROWS:
            by_op[series.key.op_name].append(series)
    for of_op in by_op.values():
        of_op.sort(key=lambda series: list(series.key.fields.values()))
        for index in np.random.default_rng(0).permutation(len(of_op))[:SERIES_AN_OP]:
            yield from samples_of(db, of_op[index])


def learn(samples: Sequence[Sample]) -> Margins:
    """Each op weighs the same, and so does each of an op's series."""
    series_of_op = pd.Series([sample.op_name for sample in samples]).value_counts()
    counts = [len(sample.errors) for sample in samples]
    return margins_needed(
        np.concatenate([sample.errors for sample in samples]),
        np.concatenate([sample.half_widths for sample in samples]),
        scales=np.repeat([sample.scale for sample in samples], counts),
        weights=np.repeat([1 / len(each.errors) / series_of_op[each.op_name] for each in samples], counts),
    )


def figures_text(samples: Sequence[Sample]) -> str:
    def table(name: str, chosen: Sequence[Sample]) -> Iterator[str]:
        by_kind = {kind: [sample for sample in chosen if sample.kind == kind] for kind in KINDS}
        shown = {kind: each for kind, each in by_kind.items() if len(each) >= MIN_SERIES}
        yield from [f"\n[{name}]"] if shown else []
        for kind, each in shown.items():
            below, above = learn(each)
            yield f"{kind} = {{ below = {below:.2f}, above = {above:.2f} }}  # {len(each)} series"

    lines = [HEADER, *table("pooled", samples)]
    for name in sorted({sample.op_name for sample in samples}):
        lines += table(f"ops.{name}", [sample for sample in samples if sample.op_name == name])
    return "\n".join(lines) + "\n"


def scores(samples: Sequence[Sample]) -> Iterator[dict[str, object]]:
    """Coverage with no margins, with those that the other series give, and with those of the other ops."""

    @cache
    def of_other_ops(op_name: str, kind: str) -> Margins:
        return learn([each for each in samples if each.kind == kind and each.op_name != op_name])

    def of_other_series(series: Series, kind: str) -> Margins:
        of_op = [each for each in samples if each.op_name == series.key.op_name and each.kind == kind]
        others = [each for each in of_op if each.series.key != series.key]
        return learn(others) if len(others) >= MIN_SERIES else of_other_ops(series.key.op_name, kind)

    for sample in samples:
        key = sample.series.key
        own = OpRoughness.of(*(of_other_series(sample.series, kind) for kind in KINDS))
        pooled = OpRoughness.of(*(of_other_ops(key.op_name, kind) for kind in KINDS))
        yield {
            "kind": sample.kind,
            "op_name": key.op_name,
            "series": f"{key.framework} {key.device} {' '.join(dict(key.labels).values())}",
            "shapes": len(sample.errors),
            "no margins": sample.coverage(Margins(0, 0)),
            "series left out": sample.coverage(getattr(own, sample.kind)),
            "op left out": sample.coverage(getattr(pooled, sample.kind)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("url", help="of a database with AIConfigurator's tables, as SQLAlchemy spells it")
    parser.add_argument("--write", action="store_true", help=f"replace {FIGURES.name}")
    args, bundled = parser.parse_args(), Database("sqlite://")
    import_paths(bundled.store, bundled_files())
    ours = list(all_samples(bundled))
    keys = {sample.series.key for sample in ours}
    samples = ours + [each for each in all_samples(Database(args.url)) if each.series.key not in keys]
    table = pd.DataFrame(scores(samples))
    is_h100_gemm = (table["op_name"] == "gemm") & table["series"].str.contains("H100")
    by_op = table.drop(columns="series").groupby(["kind", "op_name"]).mean()
    for title, shown in {
        "The bundled series": table[: len(ours)].sort_values("kind", kind="stable"),
        "GEMMs on an H100": table[is_h100_gemm].sort_values("kind", kind="stable"),
        "Means over each op's series": by_op,
        "Means over the ops": by_op.groupby("kind").mean(),
    }.items():
        print(f"\n{title}\n{shown.round(2).to_string()}")
    if args.write:
        FIGURES.write_text(figures_text(samples), "utf-8")


if __name__ == "__main__":
    main()
