"""Makes agent_sessions.csv, a synthetic log of agents: `python examples/make_agent_sessions.py > FILE`.

Sessions begin over ten minutes, each with one of two system prompts. Most turns bring a tool's result after a
second or two, and some a person's reply after half a minute.
"""

import sys

import numpy as np
import pandas as pd

SEED = 2026
SESSIONS, DURATION_S = 120, 600
MEAN_TURNS, MOST_TOKENS = 8, 30_000
PERSON_SHARE = 0.25  # of the later turns
SYSTEM_PROMPT_TOKENS = {"coder": 4096, "reviewer": 2048}


def agent_sessions() -> pd.DataFrame:
    random = np.random.RandomState(SEED)  # whose streams, unlike a Generator's, never change
    sessions = []
    for number, arrival_s in enumerate(np.sort(random.uniform(0, DURATION_S, SESSIONS)), 1):
        turns, prefix_id = random.geometric(1 / MEAN_TURNS), random.choice(list(SYSTEM_PROMPT_TOKENS))
        added = random.lognormal(np.log(600), 0.9, turns).clip(2, 6000).astype(int)
        osl = random.lognormal(np.log(150), 0.7, turns).clip(2, 1000).astype(int)
        delay_s = random.lognormal(np.log(np.where(random.rand(turns) < PERSON_SHARE, 30, 1.5)), 0.6)
        is_first = np.arange(turns) == 0
        session = pd.DataFrame(
            {
                "session_id": f"s{number}",
                "arrival_s": np.where(is_first, arrival_s.round(2), np.nan),
                "delay_s": np.where(is_first, np.nan, delay_s.round(2)),
                "isl": SYSTEM_PROMPT_TOKENS[prefix_id] + np.cumsum(added + osl) - osl,
                "osl": osl,
                "prefix_id": prefix_id,
                "prefix_len": SYSTEM_PROMPT_TOKENS[prefix_id],
            }
        )
        sessions.append(session[session.isl + session.osl <= MOST_TOKENS])
    return pd.concat(sessions, ignore_index=True)


if __name__ == "__main__":
    agent_sessions().to_csv(sys.stdout, index=False, lineterminator="\n")
