"""The configs of one layer, for an op whose engines keep a file for each layer, as for MoE."""

from collections.abc import Iterator

from perfdb.core.names import SERIES_FIELDS
from perfdb.core.op import Op
from perfdb.core.records import OK
from perfdb.plot import style
from perfdb.plot.rows import Rows
from perfdb.plot.style import Json
from perfdb.service.connection import Connection


def lookup_size(op: Op) -> str | None:
    """The size that a layer's file is keyed by. All the op's other sizes name the layer."""
    files = op.rule and op.rule.table and op.rule.table.files
    return files.lookup_size if files else None


def tuned_layers(db: Connection, rows: Rows) -> Iterator[Json]:
    """Each layer that this kernel was tuned for on this device, of any type, with its fields and in words."""
    stored = db.measurements(details=True, **{name: rows.key.fields[name] for name in SERIES_FIELDS})
    trials = stored[stored["is_trial"] & (stored["status"] == OK)]
    sizes = [size for size in rows.op.sizes if size.name != lookup_size(rows.op)]
    labels = [name for name, _ in rows.key.labels]
    names = [*(size.name for size in sizes), *labels]
    for layer in trials[names].drop_duplicates().sort_values(names).to_dict("records"):
        stated = {size.name: layer[size.name] for size in sizes if layer[size.name] != size.default}
        words = style.label_words((name, layer[name]) for name in labels)
        yield {
            "fields": {name: str(value) for name, value in layer.items()},
            "text": ", ".join([style.settings(stated), *words]),
        }
