"""Series are keyed afresh, and know their kernel's other versions. Runs can be too fast as a whole.

Fused-MoE tables are filed under an engine. After any migration, the store brings standings up to date.
"""

import json

import sqlalchemy as sa
from alembic import op

from perfdb.core.records import SeriesKey, to_json
from perfdb.ops.experts.engine_files import engine_of
from perfdb.store.schema import digests_of

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.execute("UPDATE state SET revision = revision + 1")  # also waits for a writer of an earlier release
    op.add_column("runs", sa.Column("too_fast", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("series", sa.Column("kernel_sha256", sa.Text, nullable=False, server_default=""))
    _key_series_afresh()
    op.create_index("ix_series_kernel_sha256", "series", ["kernel_sha256"])
    _file_moe_tables_by_engine()


def _key_series_afresh() -> None:
    """Earlier releases did not normalize Unicode, or did not know a device by the alias that its rows gave.

    Series that turn out to be one are merged into the first.
    """
    connection = op.get_bind()
    firsts: dict[str, dict[str, object]] = {}
    for series_id, fields in connection.execute(sa.text("SELECT id, fields FROM series ORDER BY id")).all():
        digests = digests_of(SeriesKey.of(json.loads(fields)))
        first = firsts.setdefault(digests["identity_sha256"], {**digests, "id": series_id})
        if first["id"] == series_id:
            continue
        for statement in (
            "UPDATE parts SET series_id = :first WHERE series_id = :other",
            "DELETE FROM models WHERE series_id = :other",
            "DELETE FROM series WHERE id = :other",
            "UPDATE series SET revision = (SELECT revision FROM state) WHERE id = :first",
        ):
            connection.execute(sa.text(statement), {"first": first["id"], "other": series_id})
    rekey = (
        "UPDATE series SET identity_sha256 = :identity_sha256, kernel_sha256 = :kernel_sha256 WHERE id = :id"
    )
    if firsts:
        connection.execute(sa.text(rekey), list(firsts.values()))


def _file_moe_tables_by_engine() -> None:
    """Only a file's name was kept, and not its folder, so this may take some of SGLang's for vLLM's."""
    connection = op.get_bind()
    tables = 'SELECT t.id, t."key", provenance FROM tuned_tables t JOIN runs ON runs.id = t.run_id'
    for table_id, key, provenance in connection.execute(sa.text(f"{tables} WHERE op_name = 'moe'")).all():
        filed = json.loads(key) | {"framework": engine_of(json.loads(provenance).get("file", ""))}
        connection.execute(
            sa.text('UPDATE tuned_tables SET "key" = :key WHERE id = :id'),
            {"key": to_json(filed), "id": table_id},
        )
