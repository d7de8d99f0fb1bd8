"""Series are keyed afresh, and know their kernel's other versions. Runs can be too fast as a whole.

Fused-MoE tables are filed under an engine, and calibrations get curves.
After any migration, the store brings standings up to date.
"""

import json
import math

import sqlalchemy as sa
from alembic import op

from perfdb.core.records import SeriesKey, to_json
from perfdb.ops.experts.engine_files import engine_of
from perfdb.store.schema import digests_of

revision = "0004"
down_revision = "0003"

# The constants that a calibration took from its engine, where it had fitted none.
CONSTANTS = (
    *("request_ms", "tokenize_us", "step_ms", "sequence_us", "launch_ms", "expert_launch_ms", "gap_ms"),
    *("sync_us", "decode_scale", "attention_scale", "prefill_scale"),
)
UNFITTED = {
    "vllm": (5.38, 1.56, 0.791, 32.7, 0.719, 0.35, 0.657, 0.742, 0.948, 0.905, 1.22),
    "sglang": (9.39, 1.75, 1.22, 40.7, 0.567, 3.23, 1.49, 0.905, 0.948, 0.979, 1.09),
    "trtllm": (12.3, 1.36, 1.14, 27.5, 0.447, 0.26, 0.611, 0.782, 0.914, 0.966, 1.14),
    "typical": (8.88, 1.53, 1.14, 29.2, 0.519, 0.545, 0.589, 0.851, 1.0, 1.0, 1.0),
}
NEW_TERMS = {
    **dict.fromkeys(("accept_ms", "piecewise_launch_ms", "recurrent_launch_ms"), 0),
    "mixed_scale": 1,
    "shared_scale": 1,
    "launch_lead_ms": 1e6,
}
RIDGE_TOKENS = 300  # from about here, a step's time grows with its tokens


def upgrade() -> None:
    op.execute("UPDATE state SET revision = revision + 1")  # also waits for a writer of an earlier release
    op.add_column("runs", sa.Column("too_fast", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("series", sa.Column("kernel_sha256", sa.Text, nullable=False, server_default=""))
    _key_series_afresh()
    op.create_index("ix_series_kernel_sha256", "series", ["kernel_sha256"])
    _file_moe_tables_by_engine()
    _complete_calibrations()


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


def _complete_calibrations() -> None:
    """Each gets the values that leave its steps' times as they were: no term that it was not fitted with.

    `prefill_scale` applied only to what prompts added to a step of decodes, which a curve now expresses.
    """
    connection = op.get_bind()
    for name, text in connection.execute(sa.text("SELECT name, calibration FROM calibrations")).all():
        content = json.loads(text)
        deployment, fitted = content["deployment"], content["constants"]
        unfitted = UNFITTED.get(deployment["framework"], UNFITTED["typical"])
        for constants in (fitted, content["default_constants"]):
            constants |= dict(zip(CONSTANTS, unfitted, strict=True)) | constants | NEW_TERMS
            constants["send_us"] = constants["sequence_us"]
            constants["prompt_attention_scale"] = constants["prefill_scale"]
        if deployment["framework"] == "sglang" and deployment.get("version", "0").startswith("0"):
            # Its steps with prompts were fitted as if no graph covered any of them.
            experts_ms = fitted["expert_launch_ms"] * ("moe_dtype" in deployment)
            fitted["piecewise_launch_ms"] = fitted["launch_ms"] + experts_ms
        sizes, ratio = [2**n for n in range(4, 16)], fitted["decode_scale"] / fitted["prefill_scale"]
        factors = [1 + (ratio - 1) / math.hypot(1, size / RIDGE_TOKENS) for size in sizes]
        content |= {
            "prior": "borrowed" if deployment.get("borrow") else "tables",
            "curves": {"prefill": {"sizes": sizes, "factors": factors, "measured": []}},
            "settings": {},
            "caveats": [each for each in content["warnings"] if each.startswith("the runs are unlike")],
        }
        connection.execute(
            sa.text("UPDATE calibrations SET calibration = :content WHERE name = :name"),
            {"content": to_json(content), "name": name},
        )
