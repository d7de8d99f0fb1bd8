"""Predictions of 200 ragged batches that are in no sweep, for MLA decode and prefill on an H100.

It replays data/holdout, so it needs no GPU.
"""

from benchmarks.sweeps import print_scores, recorded


def main() -> None:
    for op_name in ("generation_mla", "context_mla"):
        sweep, fresh = recorded("measured", op_name), recorded("holdout", f"{op_name}_ragged")
        fits = {"the sweep": sweep, "its equal lengths alone": sweep[sweep["max_kv_len"] == 0]}
        print_scores(op_name, fits, fresh)


if __name__ == "__main__":
    main()
