"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(kind: type[sa.types.TypeEngine], *names: str) -> list[sa.Column[object]]:  # type: ignore[type-arg]
    return [sa.Column(name, kind, nullable=False) for name in names]


def upgrade() -> None:
    state = op.create_table(
        "state",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        *_required(sa.BigInteger, "revision"),
        sa.Column("bundle_digest", sa.Text),
    )
    op.bulk_insert(state, [{"id": 1, "revision": 0}])
    op.create_table(
        "runs",
        sa.Column("id", sa.Text, primary_key=True),
        *_required(sa.Text, "stored_at", "provenance"),
        *_required(sa.Boolean, "retracted"),
    )
    op.create_table(
        "series",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("identity_sha256", sa.Text, nullable=False, unique=True),
        *_required(sa.Text, "fields"),
        *_required(sa.BigInteger, "revision"),
    )
    op.create_table(
        "parts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("series_id", sa.Integer, sa.ForeignKey("series.id"), nullable=False, index=True),
        *_required(sa.Text, "size_names", "spelling", "header"),
        *_required(sa.BigInteger, "rows", "trials", "unusable"),
    )
    op.create_table(
        "measurements",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("part_id", sa.Integer, nullable=False, index=True),
        *_required(sa.Text, "shape"),
        sa.Column("latency_ms", sa.Double),
        *_required(sa.Text, "status"),
        *_required(sa.Boolean, "is_trial"),
        *(sa.Column(name, sa.Text) for name in ("config", "record_id", "details")),
    )
    has_id = sa.text("record_id IS NOT NULL")
    op.create_index(
        "ix_measurements_record_id",
        "measurements",
        ["record_id"],
        unique=True,
        sqlite_where=has_id,
        postgresql_where=has_id,
    )
    op.create_table(
        "tuned_tables",
        sa.Column("id", sa.Integer, primary_key=True),
        *_required(sa.Text, "op_name", "device", "entries"),
    )
    op.create_table(
        "models",
        sa.Column("series_id", sa.Integer, sa.ForeignKey("series.id"), primary_key=True),
        sa.Column("method", sa.Text, primary_key=True),
        *_required(sa.BigInteger, "revision"),
        *_required(sa.LargeBinary, "arrays"),
    )
