"""The host's time for a call of `mla_prefill`, beside FlashAttention-3's. Needs an H100 or H200.

Engines call prefill attention outside their CUDA graphs, so they pay this in every layer. Calls are timed
in short bursts, with no wait for the GPU. Peers that are not installed are left out.
"""

import time
from functools import partial
from statistics import median

import torch

from benchmarks.mla_cases import Prefill
from benchmarks.mla_kernels import TOLERANCE, describe, peer_calls
from perfdb.kernels import dense, deployed
from perfdb.kernels.checking import poison_next_output, sampled_error
from perfdb.kernels.mla.decode_bench import SM_SCALE
from perfdb.kernels.mla.prefill import mla_prefill
from perfdb.kernels.tensors import random_tensor

ROUNDS = 30  # the kernels take turns, so that a busy host falls on all alike
BURST = 25  # calls; their launches must not fill the driver's queue, or the host would wait for the GPU
PEERS = {"vLLM's FlashAttention-3": "vllm_fa3_prefill", "fa3-fwd": "fa3"}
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
    kv_lens = [new + prefix for new, prefix in zip(case.lengths, case.prefixes, strict=True)]
    q, k, v = (
        random_tensor(sum(lengths), case.heads, width, dtype=torch.bfloat16, device="cuda")
        for lengths, width in ((case.lengths, 192), (kv_lens, 192), (kv_lens, 128))
    )
    inputs = dense.Packed.of(q, k, v, case.lengths, kv_lens)
    expected = dense.attention_reference(inputs)
    own = partial(
        mla_prefill, q, k, v, inputs.q_starts, inputs.k_starts, max(case.lengths), sm_scale=SM_SCALE
    )
    calls: dict[str, deployed.Call] = {"perfdb": own, **peer_calls(inputs, PEERS)}
    for name, call in calls.items():
        call()  # this one compiles, and the next is launched as the timed ones are
        poison_next_output(q, 128)
        if not (error := sampled_error(call(), expected)) <= TOLERANCE:
            raise ValueError(f"{name} has a relative error of {error:.3g}")
    rounds = [{name: burst_microseconds(call) for name, call in calls.items()} for _ in range(ROUNDS)]
    return {name: median(times[name] for times in rounds) for name in calls}


def main() -> None:
    names = ("perfdb", *PEERS)
    results = [host_microseconds(case) for case in CASES]
    print(f"Host time of a call on {torch.cuda.get_device_name()}, in microseconds")
    print("| heads | lengths |", " | ".join(names), "|")
    for case, times in zip(CASES, results, strict=True):
        cells = [f"{times[name]:.0f}" if name in times else "" for name in names]
        print(f"| {case.heads} | {describe(case)} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
