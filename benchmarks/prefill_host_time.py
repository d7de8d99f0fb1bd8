"""The host's time for a call of `mla_prefill`, beside FlashAttention-3's. Needs an H100 or H200.

Engines call prefill attention outside their CUDA graphs, so they pay this in every layer. Calls are timed
in short bursts, with no wait for the GPU. Peers that are not installed are left out.
"""

import time
from statistics import median

import torch

from benchmarks.mla_cases import Prefill
from benchmarks.mla_kernels import PREFILL_PEERS, describe, prefill_contest
from perfdb.kernels import deployed
from perfdb.ops.shared.benches import TOLERANCE

ROUNDS = 30  # the kernels take turns, so that a busy host falls on all alike
BURST = 25  # calls; their launches must not fill the driver's queue, or the host would wait for the GPU
CASES = (  # perfdb launches two kernels, or four with long prefixes
    Prefill(16, [1024], [0]),
    Prefill(128, [700, 30, 200, 5], [0, 0, 0, 0]),
    Prefill(16, [200] * 8, [4000] * 8),
    Prefill(128, [512], [8000]),
)


def burst_microseconds(call: deployed.Call) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(BURST):
        call()
    return 1e6 * (time.perf_counter() - start) / BURST


def host_microseconds(case: Prefill) -> dict[str, float]:
    contest = prefill_contest(case)
    calls = {"perfdb": contest.own, **contest.others}
    for name, call in calls.items():
        # The first call compiles. The next is launched as the timed ones are, and reuses its memory.
        call().fill_(torch.nan)
        if not (error := contest.error(call())) <= TOLERANCE:
            raise ValueError(f"{name} has a relative error of {error:.3g}")
    rounds = [{name: burst_microseconds(call) for name, call in calls.items()} for _ in range(ROUNDS)]
    return {name: median(times[name] for times in rounds) for name in calls}


def main() -> None:
    names = ("perfdb", *PREFILL_PEERS)
    results = [host_microseconds(case) for case in CASES]
    print(f"Host time of a call on {torch.cuda.get_device_name()}, in microseconds")
    print("| heads | lengths |", " | ".join(names), "|")
    for case, times in zip(CASES, results, strict=True):
        cells = [f"{times[name]:.0f}" if name in times else "" for name in names]
        print(f"| {case.heads} | {describe(case)} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
