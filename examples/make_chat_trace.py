"""Makes chat_trace.csv, a synthetic log of a chat service: `python examples/make_chat_trace.py > FILE`.

Three minutes of requests, whose rate doubles to a peak and falls again. Each prompt starts with one of four
system prompts.
"""

import sys

import numpy as np
import pandas as pd

SEED = 2026
DURATION_S = 180
QUIET_RATE, PEAK_RATE = 4, 8  # requests a second
SYSTEM_PROMPT_TOKENS = {"support": 640, "search": 1280, "coding": 384, "writing": 192}


def chat_trace() -> pd.DataFrame:
    random = np.random.RandomState(SEED)  # whose streams, unlike a Generator's, never change
    at_peak_rate = np.sort(random.uniform(0, DURATION_S, random.poisson(PEAK_RATE * DURATION_S)))
    rate = QUIET_RATE + (PEAK_RATE - QUIET_RATE) * np.sin(np.pi * at_peak_rate / DURATION_S) ** 2
    arrival_s = at_peak_rate[random.uniform(0, PEAK_RATE, len(rate)) < rate]

    def lengths(median: int, spread: float, longest: int) -> np.ndarray:
        return random.lognormal(np.log(median), spread, len(arrival_s)).clip(2, longest).astype(int)

    prefix_id = pd.Series(random.choice(list(SYSTEM_PROMPT_TOKENS), len(arrival_s)))
    prefix_len = prefix_id.map(SYSTEM_PROMPT_TOKENS)
    return pd.DataFrame(
        {
            "arrival_s": arrival_s.round(3),
            "isl": prefix_len + lengths(median=700, spread=0.9, longest=6000),
            "osl": lengths(median=200, spread=0.7, longest=1000),
            "prefix_id": prefix_id,
            "prefix_len": prefix_len,
        }
    )


if __name__ == "__main__":
    chat_trace().to_csv(sys.stdout, index=False, lineterminator="\n")
