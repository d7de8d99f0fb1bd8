"""Score the simulator on real serving runs beside NVIDIA's tools, and fit the engines' overheads.

    python -m benchmarks.serving_accuracy --db URL --published RUNS.csv --wheel WHEEL --replays FOLDER
        --recordings FOLDER [--write]

The database must hold the aiconfigurator-core 0.12.0 wheel. docs/results.md says where the runs come from,
and their columns. Each group of runs is scored with constants that were fitted without it.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import perfdb.serving.cost
from benchmarks.serving_fit import slopes_at, solve
from benchmarks.serving_runs import Case, published_runs, recordings, replays
from perfdb.connections.opening import open_database
from perfdb.serving.cost.overheads import Overheads, overheads_of
from perfdb.serving.engines.registry import ENGINES

INPUTS = {
    "published": "a CSV of closed-loop runs of the wheel's checkpoints",
    "wheel": "the wheel, for those checkpoints' configs",
    "replays": "a folder of runs with each request's times",
    "recordings": "a folder of servers, each with its loads",
}
OVERHEADS_FILE = Path(perfdb.serving.cost.__file__).with_name("overheads.toml")


def scores(cases: Sequence[Case], overheads_for: Callable[[Case], Overheads]) -> pd.DataFrame:
    """Returns a row for each figure of each run, with ratios to the measured one."""
    rows = []
    for case in cases:
        ratios = np.array([case.simulate(overheads_for(case)), case.peer_ms]) / case.measured_ms
        rows += [(*case[:3], name, *each) for name, each in zip(case.figures, ratios.T, strict=True)]
    return pd.DataFrame(rows, columns=["source", "group", "engine", "figure", "perfdb", "peer"])


def print_scores(ratios: pd.DataFrame) -> None:
    sides = ["perfdb", "peer"]
    errors = ratios.assign(**{side: 100 * (ratios[side] - 1).abs() for side in sides})
    print("Absolute error in percent.")
    print(errors.groupby(["source", "figure"])[sides].agg(["mean", "median"]).round(1).to_string())
    by_group = errors.pivot_table(sides, ["source", "group"], "figure", "median")
    print(f"\nMedians\n{by_group.round(0).to_string(na_rep='')}")


def as_toml(overheads: Mapping[str, Overheads], ratios: pd.DataFrame) -> str:
    """Intervals are of measured over simulated latency, on the held-out runs."""
    lines = [
        "# Written by `python -m benchmarks.serving_accuracy --write`. overheads.py explains each constant."
    ]
    for engine, constants in overheads.items():
        lines += ["", f"[overheads.{engine}]"]
        lines += [f"{name} = {float(f'{value:.3g}')}" for name, value in constants._asdict().items()]
    is_published = ratios["source"] == "published"
    for runs, rows in (("recorded", ratios[~is_published]), ("published", ratios[is_published])):
        lines += ["", f"[accuracy.{runs}]"]
        for latency in ("ttft", "tpot"):
            low, high = (1 / rows.loc[rows["figure"].str.startswith(latency), "perfdb"]).quantile(
                [0.05, 0.95]
            )
            lines.append(f"{latency} = [{low:.2f}, {high:.2f}]")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--db", help="a SQLAlchemy URL; by default PERFDB_URL, else your own database")
    for name, text in INPUTS.items():
        parser.add_argument(f"--{name}", type=Path, required=True, help=text)
    parser.add_argument("--write", action="store_true", help="replace the shipped constants")
    arguments = parser.parse_args()
    with open_database(arguments.db) as db:
        cases = [
            *recordings(db, arguments.recordings),
            *published_runs(db, arguments.published, arguments.wheel),
            *replays(db, arguments.replays),
        ]
        near = slopes_at(cases, {engine: overheads_of(engine) for engine in ENGINES})
        held_out = {group: solve(near, group) for group in {case.group for case in cases}}
        ratios = scores(cases, lambda case: held_out[case.group][case.engine])
    print_scores(ratios)
    text = as_toml(solve(near), ratios)
    print(f"\n{text}")
    if arguments.write:
        OVERHEADS_FILE.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
