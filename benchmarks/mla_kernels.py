"""perfdb's MLA kernels at their default configs, beside the faster of their peers. Needs an H100 or H200.

Each result is checked before it is timed, as the replay of a CUDA graph with a cold L2. Peers that
are not installed are left out; `benchmarks.unpack_peers` gets them. A decode's plan is made outside the
timer, as the peers' schedules are. Its time, and that of the call with no plan, stand beside the others.
"""

import argparse
import math
import random
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from statistics import fmean, median
from typing import Any, NamedTuple

import torch

from benchmarks.mla_cases import Case, Decode, Prefill, Sparse, suites
from perfdb.collect.runtimes.cuda import CudaRuntime
from perfdb.kernels import dense, deployed
from perfdb.kernels.checking import sampled_error, worst_row_error
from perfdb.kernels.mla import decode_bench, sparse_bench
from perfdb.kernels.mla.decode_bench import SM_SCALE
from perfdb.kernels.mla.latent import mla_decode, plan_decode, sparse_mla
from perfdb.kernels.mla.prefill import mla_prefill
from perfdb.kernels.tensors import random_tensor, torch_dtype
from perfdb.ops.mla.generation import FP8_PRODUCT_TOLERANCE
from perfdb.ops.shared.benches import TOLERANCE

ROUNDS, SAMPLES = 7, 3  # the kernels take turns in random orders, so that the power cap slows all alike
FP8_PEER = "FlashMLA in fp8"
PEERS = ("FlashMLA", FP8_PEER, "FlashAttention-3", "with 32 splits", "fa3-fwd")  # the third is vLLM's build
COLUMNS = ("perfdb", "with no plan", "its plan", *PEERS)
CONFIGS = {"FlashAttention-3": {"num_splits": 0}, "with 32 splits": {"num_splits": 32}}
DECODE_PEERS = {"FlashMLA": "flashmla_decode"} | dict.fromkeys(CONFIGS, "vllm_fa3_decode")
PREFILL_PEERS = {"FlashAttention-3": "vllm_fa3_prefill", "fa3-fwd": "fa3"}


class Contest(NamedTuple):
    own: deployed.Call
    others: dict[str, deployed.Call]  # the peers, and perfdb's other calls
    error: Callable[[torch.Tensor], float]
    lengths: torch.Tensor | None = None  # to be changed while perfdb's graph is captured
    plan_again: Callable[[], object] | None = None


@cache
def is_installed(entry_point: str) -> bool:
    try:
        deployed.version(entry_point)
    except ImportError as error:
        print(error)
        return False
    return True


def peer_calls(inputs: Any, entry_points: dict[str, str]) -> dict[str, deployed.Call]:
    """Returns the calls of the peers that are installed and take such inputs."""
    calls = {}
    for peer, name in entry_points.items():
        with suppress(NotImplementedError):
            if is_installed(name):
                calls[peer] = getattr(deployed, name)(inputs, CONFIGS.get(peer, {}))
    return calls


def decode_contest(case: Decode) -> Contest:
    inputs = decode_bench.ragged_inputs(
        case.lengths,
        case.heads,
        device="cuda",
        dtype="bfloat16",
        kv_dtype=case.kv_dtype,
        query_len=case.query_len,
        max_len=case.max_len,
        page_size=case.page_size,
        shared=case.shared,
    )
    make_plan = partial(plan_decode, **decode_bench.plan_arguments(inputs))
    plan, attend = make_plan(), partial(mla_decode, *inputs, sm_scale=SM_SCALE)
    widened = inputs._replace(kv_cache=inputs.kv_cache.to(torch.bfloat16))
    peers = peer_calls(widened, DECODE_PEERS)
    if case.kv_dtype == "fp8":
        peers |= peer_calls(inputs, {FP8_PEER: "flashmla_decode"})
    return Contest(
        partial(attend, plan=plan),
        {"with no plan": attend} | peers,
        partial(worst_row_error, expected=decode_bench.reference(inputs)),
        inputs.seq_lens if case.is_replayed else None,
        partial(make_plan, out=plan),
    )


def sparse_contest(case: Sparse) -> Contest:
    new_lens = [case.new_tokens] * len(case.lengths)
    inputs = sparse_bench.ragged_inputs(
        new_lens, case.lengths, case.heads, topk=2048, device="cuda", kv_dtype=case.kv_dtype
    )
    inputs.kv_cache.nan_to_num_()  # FlashMLA may read slots that no list names
    flashmla = "flashmla_sparse" if inputs.kv_cache.is_floating_point() else "flashmla_sparse_decode"
    return Contest(
        partial(sparse_mla, *inputs, sm_scale=SM_SCALE),
        peer_calls(inputs, {"FlashMLA": flashmla, "FlashAttention-3": "vllm_fa3_sparse"}),
        partial(sampled_error, expected=sparse_bench.reference(inputs)),
    )


def prefill_contest(case: Prefill) -> Contest:
    kv_lens = [new + prefix for new, prefix in zip(case.lengths, case.prefixes, strict=True)]
    q, k, v = (
        random_tensor(sum(lengths), case.heads, width, dtype=torch_dtype("bfloat16"), device="cuda")
        for lengths, width in ((case.lengths, 192), (kv_lens, 192), (kv_lens, 128))
    )
    inputs = dense.Packed.of(q, k, v, case.lengths, kv_lens)
    return Contest(
        partial(mla_prefill, q, k, v, inputs.q_starts, inputs.k_starts, max(case.lengths), sm_scale=SM_SCALE),
        peer_calls(inputs, PREFILL_PEERS),
        partial(sampled_error, expected=dense.attention_reference(inputs)),
    )


def contest_of(case: Case) -> Contest:
    if isinstance(case, Decode):
        return decode_contest(case)
    return sparse_contest(case) if isinstance(case, Sparse) else prefill_contest(case)


@contextmanager
def with_other_lengths(contest: Contest) -> Iterator[None]:
    if contest.lengths is None or not contest.plan_again:
        yield
        return
    real_lengths = contest.lengths.clone()
    contest.lengths.fill_(1)
    contest.plan_again()
    yield
    contest.lengths.copy_(real_lengths)
    contest.plan_again()


def checked_timer(
    runtime: CudaRuntime, call: deployed.Call, contest: Contest, tolerance: float
) -> Callable[[int], list[float]]:
    """A timer of a graph whose replay is right."""
    outputs = []
    with with_other_lengths(contest) if call is contest.own else nullcontext():
        call()
        timer = runtime.timer(lambda: outputs.append(call()), "graph_cold")
    outputs[0].fill_(torch.nan)
    timer(1)
    if not (error := contest.error(outputs[0])) <= tolerance:
        raise ValueError(f"a relative error of {error:.3g}")
    return timer


def microseconds(runtime: CudaRuntime, contest: Contest) -> dict[str, float]:
    timers = {}
    for name, call in {"perfdb": contest.own, **contest.others}.items():
        try:
            timers[name] = checked_timer(
                runtime, call, contest, FP8_PRODUCT_TOLERANCE if name == FP8_PEER else TOLERANCE
            )
        except ValueError as error:
            print(f"{name} FAILED in the next row: {error}")
    if contest.plan_again:
        timers["its plan"] = runtime.timer(contest.plan_again, "graph_cold")
    orders = (random.sample(list(timers), len(timers)) for _ in range(ROUNDS))
    rounds = [{name: median(timers[name](SAMPLES)) for name in order} for order in orders]
    return {name: 1e3 * median(times[name] for times in rounds) for name in timers}


def describe(case: Case) -> str:
    batch, mean, longest = len(case.lengths), round(sum(case.lengths) / len(case.lengths)), max(case.lengths)
    text = f"{batch} x {mean}" + (f", longest {longest}" if longest > mean else "")
    if isinstance(case, Decode) and case.query_len > 1:
        text += f", {case.query_len} query tokens"
    if isinstance(case, Decode) and case.shared:
        text += f", in {len(case.shared)} groups"
    if isinstance(case, Prefill) and any(case.prefixes):
        text += f", after {sum(case.prefixes) // batch}"
    return text


def run_suite(runtime: CudaRuntime, cases: list[Case]) -> list[float]:
    """Print a row for each case. Returns perfdb's speeds over the faster peer."""
    print("| heads | lengths |", " | ".join(COLUMNS), "| speed |")
    speeds = []
    for case in cases:
        times = microseconds(runtime, contest_of(case))
        cells = [f"{times[name]:.1f}" if name in times else "" for name in COLUMNS]
        if peer_times := [times[peer] for peer in PEERS if peer in times]:
            speeds.append(min(peer_times) / times.get("perfdb", math.nan))
            cells.append(f"{speeds[-1]:.2f}")
        print(f"| {case.heads} | {describe(case)} |", " | ".join(cells), "|", flush=True)
    return speeds


def compile_kernels(chosen: dict[str, list[Case]]) -> None:
    """Run a small case of each kind side by side, since Triton's compiler mostly releases the GIL."""
    small: dict[str, Case] = {}
    for case in (case for cases in chosen.values() for case in cases):
        shrunk = case._replace(lengths=[4096])
        shrunk = shrunk._replace(prefixes=[0]) if isinstance(shrunk, Prefill) else shrunk
        shrunk = shrunk._replace(shared=()) if isinstance(shrunk, Decode) else shrunk
        small[repr(shrunk)] = shrunk
    contests = [contest_of(case) for case in small.values()]
    calls = [each.own for each in contests]
    calls += [each.others["with no plan"] for each in contests if each.plan_again]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda call: call(), calls))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", action="append", choices=suites(0), help="all of them by default")
    parser.add_argument("--seed", type=int, default=0, help="draws the lengths and the values")
    arguments = parser.parse_args()
    every = suites(arguments.seed)
    chosen = {name: every[name] for name in arguments.suite or every}
    torch.manual_seed(arguments.seed)
    compile_kernels(chosen)
    torch.cuda.synchronize()
    runtime, speeds = CudaRuntime(), {}
    for name, cases in chosen.items():
        print(f"\n{name} on {runtime.device.name}, in microseconds")
        speeds[name] = run_suite(runtime, cases)
    print("\nperfdb's speed over the faster peer\n| suite | geometric mean | worst |")
    for name, ratios in speeds.items():
        if ratios:
            print(f"| {name} | {math.exp(fmean(map(math.log, ratios))):.2f} | {min(ratios):.2f} |")
    sys.exit(any(math.isnan(ratio) for ratios in speeds.values() for ratio in ratios))


if __name__ == "__main__":
    main()
