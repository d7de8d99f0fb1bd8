"""Compare plans with an exhaustive search of the same space, on seeded queries.

    python -m benchmarks.plan_search --db URL

The database must hold the aiconfigurator-core 0.12.0 wheel. The exhaustive search uses no formula. It tries
every layout under every combination of settings, with as many replicas as fit in fewer GPUs than the best so
far, until none passes. It exits with 1 unless the plan is as small in 28 of 30, and within one replica.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, get_args

import numpy as np

import perfdb
from perfdb.connections.local import Database
from perfdb.service.capacity.files import with_files_read
from perfdb.service.capacity.lists import variants_of
from perfdb.service.capacity.planning import problem_of
from perfdb.serving.deployment import Router
from perfdb.serving.engines.cache import state_of
from perfdb.serving.engines.settings import TRIED_VALUES
from perfdb.serving.planner import tuning
from perfdb.serving.planner.problem import Fields, Problem
from perfdb.serving.planner.space import PAIRED, fits, splits_of
from perfdb.serving.planner.trials import Result, Size, Trial, result_of

QUERIES, LEAST_SHARE = 30, 28 / 30
MODELS = ("Qwen3-8B", "Qwen3-30B-A3B", "Qwen3.5-27B", "Qwen3-32B", "Qwen3-8B")  # the last is disaggregated
ENGINES = ("vllm", "sglang", "trtllm")
TRACE = Path(__file__).parents[1] / "examples" / "chat_trace.csv"
REQUESTS, MAX_GPUS, MAX_GPUS_WITH_EXPERTS = 150, 10, 7  # experts multiply the layouts
PEAK_ERROR = 2  # of a rank's running requests, as the run's samples tell them


def query_of(db: Database, seed: int) -> dict[str, Any]:
    """Limits and rates are multiples of what an idle replica does, so that a few GPUs are needed."""
    random = np.random.default_rng(seed)
    query: dict[str, Any] = {"model": MODELS[seed % 5], "device": "H200", "framework": ENGINES[seed % 3]}
    isl, osl = int(random.choice([600, 1500, 4000])), int(random.choice([20, 40, 80]))
    load: dict[str, Any] = {"isl": isl, "osl": osl, "range_ratio": 0.3, "seed": seed}
    if seed % 2:
        rows = db.simulate(**query, requests=TRACE, num_requests=REQUESTS).requests
        rows = rows[["arrival_s", "isl"]].assign(osl=(rows.osl * osl / rows.osl.mean()).astype(int) + 2)
        load, isl = {"requests": rows}, int(rows.isl.mean())
    elif random.random() < 0.5:
        load |= {"prefix_len": isl * 3 // 4, "num_prefixes": int(random.choice([2, 30]))}
    idle = db.estimate(**query, isl=isl, osl=osl, batch_size=1)
    ttft, tpot = (str(random.choice(["", "_p90", "_p99"])) for _ in range(2))
    limits = {f"max_ttft{ttft}_ms": round(idle.ttft_ms * random.uniform(1.3, 2.5) * (2.5 if ttft else 1))}
    if random.random() < 0.25:
        limits["max_itl_p99_ms"] = round(idle.tpot_ms * random.uniform(3, 8))
    else:
        limits[f"max_tpot{tpot}_ms"] = round(idle.tpot_ms * random.uniform(1.4, 2.5) * (1.7 if tpot else 1))
    prefills = random.uniform(1, 2 if seed % 5 in (1, 4) else 3) * (2 if "prefix_len" in load else 1)
    rate = round(1000 * prefills / idle.ttft_ms, 1)
    mode = "disaggregated" if seed % 5 == 4 else "aggregated"
    search = {"mode": mode, "max_gpus": MAX_GPUS_WITH_EXPERTS if seed % 5 == 1 else MAX_GPUS}
    return query | load | limits | search | {"requests_per_s": rate, "num_requests": REQUESTS}


def passing_below(problem: Problem, gpus: int) -> tuple[int, int, Fields] | None:
    """Returns the GPUs, those of a replica, and the fields of any deployment on fewer GPUs that passes."""
    for layout, counts in _sizes(problem, gpus - 1):
        seen: set[frozenset[tuple[str, Any]]] = set()
        for settings in _tunings(problem, layout, counts):
            usual = None
            for sequences in (None, *TRIED_VALUES[tuning.SEQUENCES]):
                if usual and not _could_differ(problem, layout | settings, usual, sequences or 0):
                    continue
                chosen = settings | ({tuning.SEQUENCES: sequences} if sequences else {})
                if (fields := _fields(problem, layout, chosen)) is None or fields in seen:
                    continue
                seen.add(fields)
                result = result_of(problem, Trial(0, fields, Size(counts), is_sample=False))
                if offer := result.offer:
                    replica = max(pool.gpus // pool.workers for pool in offer.option.pools)
                    return offer.option.gpus, replica, dict(fields) | {"counts": counts}
                usual = usual if sequences else result
    return None


def _sizes(problem: Problem, gpus: int) -> Iterator[tuple[Fields, tuple[int, ...]]]:
    platform = problem.platforms[0]
    splits = [each for each in splits_of(problem, platform) if each["pp_size"] == 1]
    layouts = splits
    if problem.mode == "disaggregated":
        prefills = [{f"prefill_{name}": size for name, size in each.items()} | PAIRED for each in splits]
        layouts = [prefill | decode for prefill, decode in product(prefills, splits)]
    for layout in layouts:
        if _fields(problem, layout, {}) is not None:
            *prefill, decode = (group.gpus for group in platform.deploy(layout).groups)
            for count in range(1, gpus // prefill[0] + 1) if prefill else [0]:
                if decodes := (gpus - count * sum(prefill)) // decode:
                    yield layout, (count, decodes) if prefill else (decodes,)


def _tunings(problem: Problem, layout: Fields, counts: tuple[int, ...]) -> Iterator[Fields]:
    """Leaves out only what cannot matter: routers for one replica, and prefixes where there are none."""
    shares = problem.workload.shares_tokens
    has_states = state_of(problem.platforms[0].deploy(layout).main.replica).recurrent_bytes
    routers = [
        each for each in get_args(Router) if each != "session_affinity" and (shares or each != "cache_aware")
    ]
    values = {name: (None, *TRIED_VALUES[name]) for name in (tuning.BUDGET, tuning.GRAPHS)}
    values[tuning.PREFIXES] = TRIED_VALUES[tuning.PREFIXES] if has_states else (None,)
    values[tuning.ROUTER] = tuple(routers) if max(counts) > 1 else (None,)
    for chosen in product(*values.values()):
        yield {name: value for name, value in zip(values, chosen, strict=True) if value is not None}


def _could_differ(problem: Problem, fields: Fields, usual: Result, sequences: int) -> bool:
    """A cap changes nothing if neither it nor the default is reached, and the cache has room."""
    default = problem.platforms[0].deploy(fields).main.settings.max_num_seqs
    return usual.is_cache_full or min(sequences, default) < PEAK_ERROR * usual.peak_running


def _fields(problem: Problem, layout: Fields, settings: Fields) -> frozenset[tuple[str, Any]] | None:
    platform = problem.platforms[0]
    stated = tuning.stated(platform, layout, settings)
    deployment = None if stated is None else platform.built(layout | stated)
    if not (deployment and all(fits(group, problem.workload) for group in deployment.groups)):
        return None
    return frozenset((layout | (stated or {})).items())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--db", help="a SQLAlchemy URL; by default your own database")
    parser.add_argument("--first-seed", type=int, default=300)
    parser.add_argument("--queries", type=int, default=QUERIES)
    parser.add_argument(
        "--keep", type=Path, help="a JSON file that keeps the exhaustive answers between runs"
    )
    arguments = parser.parse_args()
    kept = json.loads(arguments.keep.read_text()) if arguments.keep and arguments.keep.exists() else {}
    excesses = []
    with perfdb.connect(arguments.db) as db:
        assert isinstance(db, Database)
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.queries):
            query, began = query_of(db, seed), time.perf_counter()
            options = db.plan(**query).options
            planned, plan_s = (
                options[0].gpus if options else query["max_gpus"] + 1,
                time.perf_counter() - began,
            )
            problem = problem_of(db.catalog.now(), db.models, variants_of(with_files_read(query)), None)
            best = kept.get(str(seed), (planned, 1, {}))
            while str(seed) not in kept and (smaller := passing_below(problem, best[0])):
                best = smaller
            kept[str(seed)] = best
            excesses.append((planned - best[0]) / best[1])
            print(
                f"{seed} {query['model']:14} {query['framework']:7} {query['mode']:13} plan {planned:2} GPUs",
                f"in {plan_s:4.1f} s; exhaustive {best[0]:2} in {time.perf_counter() - began - plan_s:.0f} s",
                best[2] or "",
                flush=True,
            )
            if arguments.keep:
                arguments.keep.write_text(json.dumps(kept))
    as_small = sum(excess <= 0 for excess in excesses)
    print(f"as small in {as_small} of {len(excesses)}; at worst {max(excesses):g} replicas larger")
    sys.exit(as_small < LEAST_SHARE * len(excesses) or max(excesses) > 1)


if __name__ == "__main__":
    main()
