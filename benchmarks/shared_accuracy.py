"""Predictions of 150 decodes with shared prefixes that are in no sweep, on an H100.

It replays data/holdout, so it needs no GPU.
"""

import pandas as pd

from benchmarks.sweeps import print_scores, recorded

OP_NAME = "generation_mla"


def main() -> None:
    sweeps = pd.concat([recorded("measured", OP_NAME), recorded("measured", f"{OP_NAME}_shared")])
    sweeps = sweeps.fillna({"prefix_len": 0, "num_prefixes": 1}).reset_index(drop=True)
    fits = {"the sweeps": sweeps, "their unshared rows alone": sweeps[sweeps["prefix_len"] == 0]}
    print_scores(OP_NAME, fits, recorded("holdout", f"{OP_NAME}_shared"))


if __name__ == "__main__":
    main()
