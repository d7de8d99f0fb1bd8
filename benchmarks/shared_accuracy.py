"""Predictions of 150 decodes with shared prefixes that are in no sweep.

    perfdb collect generation_mla --sweep shared --out shared.jsonl
    python -m benchmarks.shared_accuracy shared.jsonl --holdout shared_holdout.jsonl

If the held-out file does not exist, it is first measured, with the implementation of the other files.
Otherwise no GPU is needed.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import pandas as pd

import perfdb
from benchmarks.sweeps import print_scores
from perfdb.ops import find_op, implementations

OP = find_op("generation_mla")
SERIES = ["framework", "version", "device", "kernel_source", "timing", "mla_dtype", "kv_cache_dtype"]


def rows_in(*paths: Path) -> pd.DataFrame:
    with perfdb.connect("sqlite://") as db:
        for path in paths:
            db.import_file(path)
        return db.measurements(op_name=OP.name)


def measure_holdout(series: dict[str, str], path: Path) -> None:
    [impl] = implementations(OP, series)
    flags = [
        f"--{name.replace('_', '-')}={series[name]}" for name in ("timing", "mla_dtype", "kv_cache_dtype")
    ]
    command = ["collect", OP.name, "--sweep=shared-holdout", f"--impl={impl.name}", f"--out={path}", *flags]
    if status := subprocess.call([sys.executable, "-m", "perfdb", *command]):
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+", help="the rows to fit, of one series")
    parser.add_argument("--holdout", type=Path, required=True, help="a collector file")
    arguments = parser.parse_args()
    sweep = rows_in(*arguments.files)
    if "prefix_len" not in sweep or len(sweep.drop_duplicates(SERIES)) > 1:
        parser.error("the files must hold one series of generation_mla, with rows of --sweep shared")
    if not arguments.holdout.exists():
        measure_holdout({name: sweep[name][0] for name in SERIES}, arguments.holdout)
    fresh = rows_in(arguments.holdout)
    if len(pd.concat([sweep, fresh]).drop_duplicates(SERIES)) > 1:
        parser.error("the held-out rows are of another series")
    fits = {"the sweep": sweep, "its unshared rows alone": sweep[sweep["prefix_len"] == 0]}
    print_scores(OP.name, {name: rows for name, rows in fits.items() if len(rows)}, fresh)


if __name__ == "__main__":
    main()
