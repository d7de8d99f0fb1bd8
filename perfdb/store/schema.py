"""The tables as they are at the newest migration.

None depends on an op, so a new op needs no migration. A shape is stored in its row, which avoids a look-up
on import and a join on reading.
"""

import hashlib
from collections.abc import Collection

import sqlalchemy as sa

from perfdb.core.records import SeriesKey, to_json

REVISION = "0004"

metadata = sa.MetaData()
BigId = sa.BigInteger().with_variant(sa.Integer(), "sqlite")  # only INTEGER counts up in SQLite

state = sa.Table(
    "state",  # one row; every write locks it, so that writes commit in the order of their revisions
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("bundle_digest", sa.Text),
    sa.Column("indexed_id", sa.BigInteger, nullable=False, server_default="0"),  # the last that blocks cover
)

runs = sa.Table(
    "runs",  # one collection or imported file
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("stored_at", sa.Text, nullable=False),
    sa.Column("provenance", sa.Text, nullable=False),
    sa.Column("retracted", sa.Boolean, nullable=False),
    sa.Column("position", sa.BigInteger, nullable=False, server_default="0"),  # rises in the order of storing
    sa.Column("confirmed", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("supersedes", sa.Boolean, nullable=False, server_default=sa.false()),
    # Most rows of its file beat the roofline, over all their series.
    sa.Column("too_fast", sa.Boolean, nullable=False, server_default=sa.false()),
)

series = sa.Table(
    "series",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("identity_sha256", sa.Text, nullable=False, unique=True),
    sa.Column("fields", sa.Text, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),  # changes with its rows
    sa.Column("kernel_sha256", sa.Text, nullable=False, server_default="", index=True),
)

parts = sa.Table(
    "parts",  # rows of one series that came together, and have the same holders and standing
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), nullable=False, index=True),  # first holder
    sa.Column("series_id", sa.Integer, sa.ForeignKey("series.id"), nullable=False, index=True),
    sa.Column("size_names", sa.Text, nullable=False),
    sa.Column("spelling", sa.Text, nullable=False),
    sa.Column("header", sa.Text, nullable=False),
    sa.Column("rows", sa.BigInteger, nullable=False),
    sa.Column("trials", sa.BigInteger, nullable=False),
    sa.Column("unusable", sa.BigInteger, nullable=False),
    sa.Column("standing", sa.Text, nullable=False),
)

holdings = sa.Table(
    "holdings",  # which runs hold which parts
    metadata,
    sa.Column("part_id", sa.Integer, sa.ForeignKey("parts.id"), primary_key=True),
    sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), primary_key=True, index=True),
)

measurements = sa.Table(
    "measurements",  # never deleted
    metadata,
    sa.Column("id", BigId, primary_key=True),
    sa.Column("part_id", sa.Integer, nullable=False, index=True),
    sa.Column("shape", sa.Text, nullable=False),  # the part's sizes, joined by commas
    sa.Column("latency_ms", sa.Double),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("is_trial", sa.Boolean, nullable=False),
    sa.Column("config", sa.Text),
    sa.Column("record_id", sa.Text),
    sa.Column("details", sa.Text),
    sa.Index(
        "ix_measurements_record_id",
        "record_id",
        unique=True,
        sqlite_where=sa.text("record_id IS NOT NULL"),
        postgresql_where=sa.text("record_id IS NOT NULL"),
    ),
)

tuned_tables = sa.Table(
    "tuned_tables",  # other projects', whole; the newest unretracted for an op, device and key is used
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("op_name", sa.Text, nullable=False),
    sa.Column("device", sa.Text, nullable=False),
    sa.Column("entries", sa.Text, nullable=False),
    sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id", name="fk_tuned_tables_run_id"), nullable=False),
    sa.Column("key", sa.Text, nullable=False, server_default="{}"),  # JSON
)

blocks = sa.Table(
    "blocks",  # the row index, which row_index.py explains
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("first_id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

models = sa.Table(
    "models",  # a cache: any row can be fitted again
    metadata,
    sa.Column("series_id", sa.Integer, sa.ForeignKey("series.id"), primary_key=True),
    sa.Column("method", sa.Text, primary_key=True),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("arrays", sa.LargeBinary, nullable=False),
)

calibrations = sa.Table(
    "calibrations",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("stored_at", sa.Text, nullable=False),
    sa.Column("calibration", sa.Text, nullable=False),  # JSON
)


def digests_of(key: SeriesKey) -> dict[str, str]:
    """A series' two digests: its own, and the one that it shares with its other versions and timings.

    A change to how names match, such as a device's new alias, needs a migration that takes these again.
    """
    kernel = to_json(key.match_keys | {"version": "", "timing": ""})
    texts = {"identity_sha256": key.identity, "kernel_sha256": kernel}
    return {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}


def among(column: sa.ColumnElement[int], ids: Collection[int]) -> sa.ColumnElement[bool]:
    """The ids go in as text, since both databases limit the number of parameters."""
    listed = ",".join(f"{number:d}" for number in ids)
    return column.bool_op("IN")(sa.literal_column(f"({listed})")) if listed else column.in_([])
