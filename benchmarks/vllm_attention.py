"""perfdb's MLA decode inside a running vLLM, beside vLLM's default back end. Needs an H100 and vLLM 0.24.0.

    python -m benchmarks.vllm_attention MODEL OUT [--tokenizer FOLDER] [--stages check default perfdb]

MODEL is a folder with DeepSeek-V2-Lite's config.json; the weights are random. The stages take about two
minutes each, and add to OUT/results.json as they go, so that one can be run again by itself.

    check    two servers at once, one with an FP8 cache and n-gram drafts, compare every layer's decode
    default  the TPOT of vLLM's own back end, measured by `bench`
    perfdb   the same with --attention-backend CUSTOM

perfdb need not be installed: the servers get this checkout on their PYTHONPATH, beside a dist-info folder
that holds the entry points of pyproject.toml. The client opens no database. A missed target exits with 1.
"""

import argparse
import json
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.vllm_servers import REQUEST_S, SERVED, Run, Server
from perfdb.core.capacity import BenchResult
from perfdb.ops.shared.benches import TOLERANCE
from perfdb.service.capacity import benching

STAGES = ("check", "default", "perfdb")
CUSTOM = "--attention-backend CUSTOM"
TIMED = f"--max-model-len 65536 --gpu-memory-utilization 0.5 --kv-cache-memory-bytes {30 * 2**30}"
CHECKED = (
    f"{CUSTOM} --max-model-len 8192 --max-num-seqs 32 --max-cudagraph-capture-size 128 "
    f"--gpu-memory-utilization 0.3 --kv-cache-memory-bytes {2 * 2**30}"
)
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 2, "prompt_lookup_max": 3}


class Check(NamedTuple):
    flags: str
    steps: tuple[str, ...]  # the kinds that must have been compared


# In vLLM 0.24.0 the first runs on the second model runner, and n-gram drafts need the first runner.
CHECKS = {
    "bfloat16": Check(CHECKED, ("graph, one token", "eager, one token", "eager, ragged")),
    "fp8-drafts": Check(
        f"{CHECKED} --kv-cache-dtype fp8 --speculative-config {shlex.quote(json.dumps(NGRAM))}",
        ("graph, drafts", "eager, one token", "eager, ragged", "FlashMLA"),
    ),
}
FLASHMLA_TOLERANCE = 0.1  # of the mean row, since it also rounds queries and weights to FP8's three bits
MIN_FROM_EQUAL_SCORES = 0.2  # the mean row's distance from what equal scores would give
FEW_TOKENS, MANY_TOKENS = range(1000, 1004), range(1000, 30_000)  # text of the first always has drafts
OWN_LENGTHS_BY_PREFIX = {
    7000: (40, 70, 130, 300, 400, 450, 450, 500, 900),
    1500: (33, 64, 200, 400, 400, 700),
    0: (30, 63, 500, 2000, 6000),
}

SHORT = {"isl": 256, "osl": 256, "range_ratio": 0.5}
SHORT_LOADS = {"short, 1 client": (1, 5), "short, 16 clients": (16, 48), "short, 128 clients": (128, 384)}
RAGGED, SHARED = "long and ragged", "64 share 30,000"
TARGETS = dict.fromkeys(SHORT_LOADS, 1 / 1.02) | {RAGGED: 1.05, SHARED: 1.2}  # the default's TPOT over ours
SHARED_TOKENS, OWN_TOKENS, LONG_OSL = 30_000, 64, 400
PREFILL_MARGIN = 1.3


def send_wave(server: Server, alphabets: Sequence[range], seed: int) -> None:
    """Sends two groups that each share a prefix, and requests that share none. They end unevenly."""
    random = np.random.default_rng(seed)
    prefixes = [random.choice(MANY_TOKENS, length).tolist() for length in OWN_LENGTHS_BY_PREFIX]

    def complete(prompt: list[int], max_tokens: int, alphabet: range = MANY_TOKENS) -> None:
        allowed = {"allowed_token_ids": [*alphabet]} if alphabet == FEW_TOKENS else {}
        server.post(
            "/v1/completions", model=SERVED, prompt=prompt, max_tokens=max_tokens, ignore_eos=True, **allowed
        )

    for prefix in filter(None, prefixes):
        complete(prefix, 1)
    parts = [(prefix, length) for prefix in prefixes for length in OWN_LENGTHS_BY_PREFIX[len(prefix)]]
    with ThreadPoolExecutor(len(parts)) as pool:
        sent = []
        for (prefix, length), alphabet in zip(parts, cycle(alphabets)):
            prompt = prefix + random.choice(alphabet, length).tolist()
            sent.append(pool.submit(complete, prompt, int(random.integers(30, 80)), alphabet))
        for _ in range(3):  # long prompts among the others' decodes, which then run outside graphs
            complete(random.choice(MANY_TOKENS, 1000).tolist(), 3)
        for each in sent:
            each.result()


def check(run: Run) -> None:
    variables = {"PERFDB_COMPARE_ATTENTION": "1", "VLLM_SERVER_DEV_MODE": "1"}
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(run.starting(name, each.flags, **variables))
            for name, each in CHECKS.items()
        }
        for name, server in servers.items():
            with run.attempting(name):
                server.wait_until_up()
                run.say(name, "is up")
                server.call_worker("take_comparisons")  # those of vLLM's warm-up, on an empty cache
                send_wave(server, [FEW_TOKENS], seed=1)
                send_wave(server, [FEW_TOKENS, MANY_TOKENS], seed=2)
                run.save(name, "comparisons", found := server.call_worker("take_comparisons"))
                if "FlashMLA" in CHECKS[name].steps:
                    server.call_worker("compare_with_flashmla")
                    send_wave(server, [MANY_TOKENS], seed=3)
                    run.save(name, "comparisons", found + server.call_worker("take_comparisons"))


def bench(url: str, **load: Any) -> BenchResult:
    """As a connection's `bench`, which needs its database only to simulate."""
    result = benching.bench(
        {"url": url, "token_ids": True, "timeout": REQUEST_S} | load, simulate=_no_simulation
    )
    if result.failed:
        raise RuntimeError(f"requests failed: {result.failures}")
    return result


def _no_simulation(**query: Any) -> Any:
    raise NotImplementedError("no deployment is given")


def over_cached(contexts: Sequence[int], requests_each: int, prefill_tokens_per_s: float) -> pd.DataFrame:
    """One request puts each context in the cache. Those that count arrive together, when all should be in.

    Otherwise their TPOT would be mostly the prefill of one another's contexts, which is vLLM's on both sides.
    """
    first = pd.DataFrame({"prefix_len": contexts, "osl": 1, "arrival_s": 0.0}).reset_index(names="prefix_id")
    later = first.assign(osl=LONG_OSL, arrival_s=1 + PREFILL_MARGIN * sum(contexts) / prefill_tokens_per_s)
    requests = pd.concat([first, *[later] * requests_each], ignore_index=True)
    return requests.assign(isl=requests["prefix_len"] + OWN_TOKENS)


def loads(url: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each comes after requests that compile vLLM's kernels for it."""
    for name, (clients, count) in SHORT_LOADS.items():
        load = SHORT | {"concurrency": clients, "num_requests": count, "seed": 1}
        bench(url, **load | {"osl": 16})
        yield name, load
    for _ in range(2):
        long_prompt = bench(url, isl=SHARED_TOKENS, osl=2, concurrency=1, num_requests=1)
    rate = 1000 * SHARED_TOKENS / long_prompt.ttft.mean_ms
    yield SHARED, {"requests": over_cached([SHARED_TOKENS], 64, rate)}
    contexts = np.random.default_rng(1).lognormal(np.log(16_000), 0.7, 40).clip(2000, 60_000).astype(int)
    yield RAGGED, {"requests": over_cached(contexts.tolist(), 1, rate)}


def measure(run: Run, name: str, kv_cache_dtype: str) -> None:
    flags = f"{TIMED} --kv-cache-dtype {kv_cache_dtype}"
    with (
        run.attempting(name),
        run.starting(name, f"{flags} {CUSTOM}" if name == "perfdb" else flags) as server,
    ):
        server.wait_until_up()
        run.say(name, "is up")
        for load_name, load in loads(server.url):
            result = bench(server.url, **load)
            assert result.tpot and result.itl
            counted = result.requests[result.requests["osl"] > 1]
            first_ttft_ms = result.requests["ttft_ms"].drop(counted.index)
            is_late = (first_ttft_ms > 1000 * counted["arrival_s"].min()).any()
            figures = {
                "tpot_ms": result.tpot.mean_ms,
                "gap_p50_ms": result.itl.p50_ms,
                "gap_p99_ms": result.itl.p99_ms,
                "ttft_p50_ms": float(counted["ttft_ms"].median()),
                "mean_isl": float(counted["isl"].mean()),
                "cache_hit_rate": result.cache_hit_rate,
                "preemptions": result.preemptions,
                "warnings": result.warnings
                + (["the contexts were not all cached in time"] if is_late else []),
            }
            run.save(name, load_name, figures)
            run.say(name, load_name, figures)


def comparisons_pass(name: str, records: list[dict[str, Any]]) -> bool:
    """Prints, for each kind of step, the worst that any layer did."""
    figures = ["rows", "requests_sharing", "error", "from_equal_scores", "worst"]
    frame = pd.DataFrame(records).astype(dict.fromkeys(figures, float)).fillna(np.inf)
    layers = frame.groupby(["step", "layer"]).agg(dict.fromkeys(figures, "sum") | {"worst": "max"})
    layers[["error", "from_equal_scores"]] = layers[["error", "from_equal_scores"]].div(
        layers["rows"], axis=0
    )
    table = layers.groupby("step").agg(
        layers=("rows", "size"),
        rows=("rows", "min"),
        requests_sharing=("requests_sharing", "min"),
        mean_error=("error", "max"),
        worst_error=("worst", "max"),
        from_equal_scores=("from_equal_scores", "min"),
    )
    is_close = np.where(
        table.index == "FlashMLA",
        table["mean_error"] <= FLASHMLA_TOLERANCE,
        table["worst_error"] <= TOLERANCE,
    )
    table["passes"] = is_close & table["from_equal_scores"].between(MIN_FROM_EQUAL_SCORES, np.inf, "left")
    print(f"\n{name}: against FlashAttention-3, but for the row FlashMLA\n{table.round(4).to_string()}")
    missing = [step for step in CHECKS[name].steps if not table["requests_sharing"].get(step)]
    if missing:
        print("never ran with a shared prefix:", "; ".join(missing))
    return bool(table["passes"].all()) and not missing


def report(results: dict[str, Any]) -> bool:
    """Returns whether everything ran, and met its target."""
    passes = []
    for name in CHECKS:
        records = results.get(name, {}).get("comparisons")
        passes.append(bool(records) and comparisons_pass(name, records))
    print("\n| load | TPOT, default | perfdb | ratio | target | median gap, default | perfdb |")
    for name, target in TARGETS.items():
        theirs, ours = (results.get(server, {}).get(name) for server in ("default", "perfdb"))
        if not (theirs and ours):
            print(f"| {name} | not measured on both |")
            passes.append(False)
            continue
        ratio = theirs["tpot_ms"] / ours["tpot_ms"]
        passes.append(ratio >= target)
        times = f"{theirs['tpot_ms']:.2f} | {ours['tpot_ms']:.2f}"
        verdict = f"{target:.2f}" + ("" if passes[-1] else ", missed")
        gaps = f"{theirs['gap_p50_ms']:.2f} | {ours['gap_p50_ms']:.2f}"
        print(f"| {name} | {times} | {ratio:.3f} | {verdict} | {gaps} |")
    return all(passes)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tokenizer", type=Path, help="any model's; by default it is in MODEL")
    parser.add_argument(
        "--stages", nargs="*", choices=STAGES, default=STAGES, help="with none, it only reports"
    )
    parser.add_argument(
        "--kv-cache-dtype", choices=("auto", "fp8"), default="auto", help="of the timed servers"
    )
    parser.add_argument(
        "--vllm", default=f"{sys.executable} -m vllm.entrypoints.cli.main", help="its command"
    )
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a time limit stops the servers too
    run = Run(arguments)
    for stage in arguments.stages:
        if stage == "check":
            check(run)
        else:
            measure(run, stage, arguments.kv_cache_dtype)
    sys.exit(not report(run.results))


if __name__ == "__main__":
    main()
