"""The loads of a profile: closed loops that take a server through the sizes of a step.

Each is cut off at its share of the time, so none needs to know how quick the server is.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from perfdb.serving.workloads.workload import Ints, Workload, shared_start

SHORTEST_PROMPT, LONGEST_PROMPT = 16, 32_000
WARM_UP_PROMPT, WARM_UP_PROMPTS, WARM_UP_GAP_S = 9000, 28, 0.1
PROMPTS_AN_OCTAVE = 3
OPENING_GAP_S = 0.005  # between the clients' first requests; a burst would time only the front end's queue
CACHE_SHARE = 0.7  # that a load fills at most, so that its steps do not depend on the cache's exact size
DECODE_BATCHES = (2, 4, 8, 16, 32, 64, 128, 256)
# Clients, their median tokens, and the spread of those. A kernel splits a few contexts among all its cores,
# but in a large batch it waits for the longest, so that one is as ragged as real traffic is.
LONG_CONTEXTS = ((4, 16_000, 0), (16, 8000, 0), (96, 1800, 0.8))
MIXED_CLIENTS = (6, 20, 48, 96)
PREFIX_TOKENS, PREFIXES, PREFIX_CLIENTS = 3000, 3, 24
RELOADS, RELOADED_TOKENS = 4, 4000


class Limits(NamedTuple):
    max_model_len: int
    kv_cache_tokens: int
    max_num_seqs: int


class Load(NamedTuple):
    name: str
    workload: Workload
    time_share: float  # they add up to 1


def profile_loads(limits: Limits) -> list[Load]:
    """The first only warms the server up."""
    return [_warm_up(limits), *_measured(limits)]


def _warm_up(limits: Limits) -> Load:
    """Engines compile kernels for each class of sizes, alone or beside decodes, when they first meet it."""
    ladder = np.geomspace(SHORTEST_PROMPT, WARM_UP_PROMPT, WARM_UP_PROMPTS).astype(int)
    isl = np.append(ladder, np.full(min(DECODE_BATCHES[-1], limits.max_num_seqs), SHORTEST_PROMPT))
    arrival_s = WARM_UP_GAP_S * np.minimum(np.arange(len(isl)), len(ladder))
    workload = _closed_loop(limits, len(isl), isl, 4 + np.arange(len(isl)) % 61)
    return Load("warm-up", Workload(arrival_s, workload.isl, workload.osl), 0.1)


def _measured(limits: Limits) -> Iterator[Load]:
    random = np.random.default_rng(0)

    def around(median: float, spread: float, count: int, most: int) -> Ints:
        return np.clip(median * random.lognormal(0, spread, count), 8, most).astype(int)

    # One prompt at a time gives TTFT by length. The longest come last, in case there is no time for them.
    longest = min(LONGEST_PROMPT, limits.max_model_len)
    octaves = np.log2(longest / SHORTEST_PROMPT)
    ladder = np.geomspace(SHORTEST_PROMPT, longest, max(2, int(PROMPTS_AN_OCTAVE * octaves))).astype(int)
    short, long = ladder[ladder <= longest // 3], ladder[ladder > longest // 3]
    isl = np.concatenate([random.permutation(short), random.permutation(short + short // 9), long])
    yield Load("alone", _closed_loop(limits, 1, isl, np.full(len(isl), 6)), 0.14)

    # Many decodes give the time between tokens by batch, and by context.
    for clients in DECODE_BATCHES:
        if clients < 2 * limits.max_num_seqs:
            workload = _closed_loop(
                limits, clients, np.full(clients, 32), np.full(clients, 64 + clients // 2)
            )
            yield Load(f"{workload.concurrency} decodes", workload, 0.02)
    for clients, tokens, spread in LONG_CONTEXTS:
        isl = around(tokens, spread, clients, LONGEST_PROMPT)
        workload = _closed_loop(limits, clients, isl, np.full(clients, 96))
        workload = workload.take(np.arange(workload.concurrency or 1))
        yield Load(f"{len(workload)} contexts of {np.median(workload.isl):.0f}", workload, 0.05)

    # Prompts among decodes give the steps of real traffic.
    for clients in MIXED_CLIENTS:
        count = 60 + 4 * clients
        isl, osl = around(800, 1.1, count, 8000), around(90, 0.6, count, 400)
        yield Load(f"mixed, {clients} clients", _closed_loop(limits, clients, isl, osl), 0.09)
    count, prefix = 6 * PREFIX_CLIENTS, min(PREFIX_TOKENS, limits.max_model_len // 2)
    isl, osl = prefix + around(150, 0.9, count, 1000), around(70, 0.5, count, 200)
    workload = _closed_loop(limits, PREFIX_CLIENTS, isl, osl)
    prefixes = tuple(
        shared_start(n % PREFIXES, min(prefix, each)) for n, each in enumerate(workload.isl.tolist())
    )
    yield Load("shared prefixes", replace(workload, prefixes=prefixes), 0.09)


def reloads(limits: Limits) -> Workload:
    """Prompts that push the first of them out of the GPU's cache, and then those again, one at a time."""
    tokens = max(2, min(RELOADED_TOKENS, limits.max_model_len - 2, limits.kv_cache_tokens // 2))
    ids = [*range(RELOADS + limits.kv_cache_tokens // tokens + 1), *range(RELOADS)]
    workload = _closed_loop(limits, 1, np.full(len(ids), tokens), np.ones(len(ids), int))
    return replace(workload, prefixes=tuple(shared_start(each, int(workload.isl[0])) for each in ids))


def _closed_loop(limits: Limits, clients: int, isl: Ints, osl: Ints) -> Workload:
    """Shortens the requests, and sends fewer at once, where the server would not hold them."""
    room = int(CACHE_SHARE * limits.kv_cache_tokens)
    longest = max(4, min(limits.max_model_len - 1, room))
    osl = np.minimum(osl, longest // 2)
    isl = np.minimum(isl, longest - osl)
    clients = max(1, min(clients, limits.max_num_seqs, int(room / np.mean(isl + osl))))
    arrival_s = OPENING_GAP_S * np.minimum(np.arange(len(isl)), clients - 1)
    return Workload(arrival_s, isl, osl, concurrency=clients, is_benchmark=True)
