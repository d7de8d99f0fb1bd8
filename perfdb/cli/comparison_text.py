"""A comparison for people: a summary, and then the shapes, the gravest first."""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import geometric_mean

from perfdb.cli.output import cell
from perfdb.cli.tables import Row, print_wrapped, show_fitted, split_shared

RESULTS = ("baseline_ms", "candidate_ms", "speedup", "verdict", "status")
VERDICTS = ("failed", "missing", "slower", "unclear", "faster", "same", "fixed")
FAILING = VERDICTS[:3]
MOST_IN_MARKDOWN = 100  # rows of a table; a comment on a pull request holds 65,536 characters
_MARKUP = re.compile(r"[\\`*\[\]<>|~&@#$!]|(?<![^\W_])_|_(?![^\W_])")  # an underscore within a word is text


def gravest_first(rows: Sequence[Row]) -> list[Row]:
    """Failed shapes, missing ones, and then the others from the greatest slow-down; last the fixed."""
    return sorted(
        rows, key=lambda row: (row["verdict"] == "fixed", row["speedup"] or 0, VERDICTS.index(row["verdict"]))
    )


def fails(rows: Sequence[Row]) -> bool:
    return any(row["verdict"] in FAILING for row in rows)


def summary(rows: Sequence[Row]) -> str:
    counts, speedups = Counter(row["verdict"] for row in rows), [r["speedup"] for r in rows if r["speedup"]]
    verdicts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])
    kind = "metrics" if "metric" in rows[0] else "shapes"
    mean = f"; speed-up {geometric_mean(speedups):.3f} over {len(speedups)} {kind}" if speedups else ""
    return f"{'FAIL' if fails(rows) else 'PASS'}: {verdicts}{mean}"


def show_text(rows: Sequence[Row]) -> None:
    print(summary(rows))
    shared, rest = _split(rows)
    if shared:
        print_wrapped(shared)
    show_fitted(rest, may_cut=False)


def markdown(rows: Sequence[Row], warnings: Sequence[str]) -> str:
    """Shapes that changed are in the open, and the others folded away."""
    shared, rest = _split(rows)
    blocks = [f"**{summary(rows)}**", _escaped(shared), *(f"> {_escaped(cell(each))}" for each in warnings)]
    if changed := [row for row in rest if row["verdict"] not in ("same", "unclear")]:
        blocks.append(_table(changed))
    if others := [row for row in rest if row["verdict"] in ("same", "unclear")]:
        blocks += [
            f"<details><summary>{len(others)} with no clear change</summary>",
            _table(others),
            "</details>",
        ]
    return "\n\n".join(filter(None, blocks))


def _split(rows: Sequence[Row]) -> tuple[str, list[Row]]:
    """The series fields that all rows share, as text, and the rows without them. Each keeps its sizes."""
    fields = [name for name in rows[0] if name not in RESULTS and isinstance(rows[0][name], str)]
    shared, rest = split_shared(rows, fields)
    rounded = [{"speedup": row["speedup"] and float(f"{row['speedup']:.3g}")} for row in rows]
    return cell(shared), [row | each for row, each in zip(rest, rounded, strict=True)]


def _table(rows: Sequence[Row]) -> str:
    names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    header, *lines = (
        [_escaped(cell(value)) for value in line]
        for line in (names, *([row[name] for name in names] for row in rows[:MOST_IN_MARKDOWN]))
    )
    table = "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(names), *lines))
    return table + (f"\n\nand {len(rows) - len(lines)} more" if len(rows) > len(lines) else "")


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)
