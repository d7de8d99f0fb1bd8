"""Seeded loads, made as benchmark clients make them."""

import math
from dataclasses import replace

import numpy as np

from perfdb.model.arrays import Floats
from perfdb.serving.workloads.workload import Ints, Sessions, Workload, shared_start

REQUESTS_PER_CLIENT = 10  # in a closed loop, so that the opening burst is a small part of the run
EVEN_BURSTINESS = 1e9  # gaps are as good as equal; the gamma distribution takes no infinite shape


def synthetic(
    isl: int,
    osl: int,
    num_requests: int,
    *,
    requests_per_s: float | None = None,
    concurrency: int | None = None,
    burstiness: float = 1.0,
    range_ratio: float = 1.0,
    prefix_len: int = 0,
    num_prefixes: int = 1,
    seed: int = 0,
) -> Workload:
    """With no rate, all requests are there at time 0. `prefix_len` is part of `isl`.

    Each quantity has a random stream of its own, so a change of rate leaves the lengths as they were.
    """
    prompts, outputs, groups = np.random.default_rng(seed).spawn(3)
    isls = _lengths(prompts, isl, range_ratio, num_requests)
    osls = _lengths(outputs, osl, range_ratio, num_requests)
    prefixes = None
    if prefix_len:
        prefix_ids = groups.integers(num_prefixes, size=num_requests)
        prefixes = tuple(map(shared_start, prefix_ids.tolist(), np.minimum(isls, prefix_len).tolist()))
    arrival_s = np.zeros(num_requests)
    if requests_per_s:
        arrival_s = arrivals(num_requests, requests_per_s, burstiness, seed)
    return Workload(arrival_s, isls, osls, prefixes, concurrency, is_benchmark=True)


def with_turns(
    first_turns: Workload,
    turns: int,
    turn_isl: int,
    osl: int,
    *,
    delay_s: float = 0.0,
    burstiness: float = 1.0,
    range_ratio: float = 1.0,
    seed: int = 0,
) -> Workload:
    """Makes a session of each request, whose later turns add `turn_isl` tokens to the conversation.

    The delays have the mean `delay_s`, and the distribution of the gaps in `arrivals`.
    """
    prompts, outputs, delays = np.random.default_rng([seed, turns]).spawn(3)
    number = np.repeat(np.arange(len(first_turns)), turns)
    workload, is_first = first_turns.take(number), np.arange(len(number)) % turns == 0
    added = np.where(is_first, workload.isl, _lengths(prompts, turn_isl, range_ratio, len(number)))
    osls = np.where(is_first, workload.osl, _lengths(outputs, osl, range_ratio, len(number)))
    isls = np.cumsum((added + osls).reshape(-1, turns), axis=1).ravel() - osls
    shape = min(burstiness, EVEN_BURSTINESS)
    sessions = Sessions(number, np.where(is_first, 0, delays.gamma(shape, delay_s / shape, len(number))))
    return replace(workload, isl=isls, osl=osls, sessions=sessions)


def arrivals(count: int, requests_per_s: float, burstiness: float = 1.0, seed: int = 0) -> Floats:
    """Gaps are gamma-distributed with shape `burstiness`: 1 is Poisson, and less is burstier.

    They are scaled to the exact rate, as `vllm bench serve` scales its own, so that a short load is
    neither lighter nor heavier than was asked.
    """
    gaps = np.random.default_rng(seed).gamma(min(burstiness, EVEN_BURSTINESS), size=count - 1)
    if not gaps.any():
        return np.zeros(count)
    return np.append(0, np.cumsum(gaps) / gaps.mean() / requests_per_s)


def ramped(arrival_s: Floats, growth: float, is_exponential: bool) -> Floats:
    """Makes the rate grow by this factor from the first request to the last, as vLLM's client does."""
    rates = (np.geomspace if is_exponential else np.linspace)(1, growth, len(arrival_s))
    return np.append(0, np.cumsum(np.diff(arrival_s) / rates[1:]))


def _lengths(random: np.random.Generator, longest: int, range_ratio: float, count: int) -> Ints:
    shortest = max(1, math.ceil(round(longest * range_ratio, 6)))
    return random.integers(shortest, longest, size=count, endpoint=True)
