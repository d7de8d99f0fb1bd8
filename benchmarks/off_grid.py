"""Error and coverage at the scattered shapes of the bundled sweeps, a third of them held out at a time.

python -m benchmarks.off_grid
"""

import numpy as np

from perfdb.connections.local import Database
from perfdb.core.ragged import is_ragged
from perfdb.model.evaluation import score
from perfdb.model.latency.coordinates import take
from perfdb.model.latency.repeats import combine_repeats
from perfdb.model.latency.roughness import off_grid
from perfdb.ops import op_of
from perfdb.service.data.importing import bundled_files, import_paths
from perfdb.service.query.models import usable_rows

FOLDS = 3


def main() -> None:
    db = Database("sqlite://")
    import_paths(db.store, bundled_files())
    for series in (series for series in db.catalog.now().series if series.rows):
        op, (columns, latency_ms) = op_of(series), usable_rows(db.store, series)
        equal = np.flatnonzero(~np.broadcast_to(is_ragged(columns) | op.is_shared(columns), len(latency_ms)))
        columns, latency_ms = take(columns, equal), latency_ms[equal]
        shapes = combine_repeats(op, columns, latency_ms)
        fold = np.where(off_grid(op, shapes)[shapes.of_row], shapes.of_row % FOLDS, -1)
        if fold.max() == FOLDS - 1:
            found = score("off grid", op, columns, latency_ms, [fold == n for n in range(FOLDS)])
            print(
                f"{op.name} ({' '.join(dict(series.key.labels).values())}), "
                f"{series.key.framework} on {series.key.device}, {series.key.timing}, "
                f"{found.rows} rows: median error {found.median_error_pct:.1f}%, "
                f"coverage {found.coverage:.0%}"
            )


if __name__ == "__main__":
    main()
