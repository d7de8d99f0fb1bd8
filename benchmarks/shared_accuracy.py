"""Predictions of 150 decodes with shared prefixes that are in no sweep, on an H100, over each kind of cache.

It replays data/holdout, so it needs no GPU.
"""

import pandas as pd

from benchmarks.sweeps import print_scores, recorded

SERIES = ("generation_mla", "generation_mla_fp8")


def main() -> None:
    for name in SERIES:
        sweeps = pd.concat([recorded("measured", name), recorded("measured", f"{name}_shared")])
        sweeps = sweeps.fillna({"prefix_len": 0, "num_prefixes": 1}).reset_index(drop=True)
        fits = {"the sweeps": sweeps, "their unshared rows alone": sweeps[sweeps["prefix_len"] == 0]}
        print_scores(name, fits, recorded("holdout", f"{name}_shared"))


if __name__ == "__main__":
    main()
