"""The settings that a plan searches: where it starts, and which changes a missed limit suggests.

A change has a penalty, which is 0 or less if the miss points at it, and grows as it gets less likely to help.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from perfdb.core.plans import Change
from perfdb.serving.deployment import Deployment, Router
from perfdb.serving.engines.cache import state_of
from perfdb.serving.engines.settings import TRIED_VALUES
from perfdb.serving.planner.problem import Fields, Platform
from perfdb.serving.planner.trials import Result
from perfdb.serving.simulator.verdict import FULL
from perfdb.serving.workloads.workload import Workload

BUDGET, SEQUENCES, GRAPHS = "max_num_batched_tokens", "max_num_seqs", "max_graph_tokens"
PREFIXES, ROUTER = "prefix_caching", "router"
START_BUDGETS = (2048, 512)  # besides the engine's own: large graphs cover the first; the second saves memory
FRUGAL = ((2048, 128), (512, 32), (256, 8))  # budgets and sequences that leave ever more memory to the cache
LIKELY, POSSIBLE, UNLIKELY = 0.05, 0.15, 0.3
MORE_CACHE = 1.01  # a smaller gain in its size is no reason for a change
FEW_PREFIXES = 24  # different ones, which every replica can hold
TRADED = 0.7  # the share of its distance that a smaller budget is expected to take from a miss that can trade
LEAST_FACTOR, MOST_FACTOR = 1.5, 4  # by which a budget is changed at once; further for a worse miss
AN_OCTAVE = 0.12  # the penalty of a budget that is twice or half of that
SELDOM_FILLED = 0.3  # a budget of which a mean step with a prompt uses less than this


def starts(platform: Platform, layout: Fields, workload: Workload) -> list[Fields]:
    """Returns a few tunings from which a search may start, with the one that suits most loads first."""
    common: Fields = {ROUTER: _routers(workload)[0]} | ({PREFIXES: True} if workload.shares_tokens else {})
    usual, graphed = (platform.built(layout | _open(platform, each)) for each in ({}, _largest_graphs()))
    graphs = _largest_graphs() if usual and graphed and _prompt_graph(graphed) > _prompt_graph(usual) else {}
    budgets = [{BUDGET: budget} | graphs for budget in START_BUDGETS] if usual and _mixes(usual) else []
    return [_open(platform, common | each) for each in (*budgets, {})]


def frugal(platform: Platform, start: Fields) -> list[Fields]:
    """Returns the starts for a layout that does not fit in memory under the engine's defaults."""
    least = {GRAPHS: min(TRIED_VALUES[GRAPHS])}
    return [start | _open(platform, least | {BUDGET: budget, SEQUENCES: most}) for budget, most in FRUGAL]


def stated(platform: Platform, layout: Fields, tuning: Fields) -> Fields | None:
    """Returns the settings as the engine takes them, less those that change nothing, or None if it cannot."""
    if not (deployment := platform.built(layout | tuning)):
        return None
    kept = dict(tuning)
    for name in tuning.keys() & TRIED_VALUES:
        if len(values := {getattr(group.settings, name) for group in deployment.groups}) == 1:
            kept[name] = values.pop()
    for name in TRIED_VALUES:
        without = name in kept and platform.built(layout | dropped(kept, name))
        if without and _tried_settings(without) == _tried_settings(deployment):
            del kept[name]
    return dropped(kept, ROUTER) if kept.get(ROUTER) == "round_robin" else kept


def dropped(tuning: Fields, name: str) -> Fields:
    return {each: value for each, value in tuning.items() if each != name}


def changes_of(platform: Platform, layout: Fields, tuning: Fields) -> list[Change]:
    """Puts each setting of a stated tuning beside its default, which is that of the last pool."""
    usual = platform.deploy(layout)
    return [
        Change(name, tuning[name], usual.router if name == ROUTER else getattr(usual.main.settings, name))
        for name in (*TRIED_VALUES, ROUTER)
        if name in tuning
    ]


def moves(
    platform: Platform, layout: Fields, tuning: Fields, miss: Result, workload: Workload
) -> Iterator[tuple[float, Fields]]:
    """Yields the tunings that differ from this one in one open setting, each with its penalty."""
    if not (deployment := platform.built(layout | tuning)):
        return

    def frees_cache(name: str, value: int | None) -> bool:
        other = miss.is_cache_full and platform.built(layout | _changed(tuning, name, value))
        return bool(other and other.main.cache.tokens > MORE_CACHE * deployment.main.cache.tokens)

    by_name = {
        BUDGET: _budgets(deployment, miss),
        SEQUENCES: _sequences(deployment, miss, partial(frees_cache, SEQUENCES)),
        GRAPHS: _graphs(deployment, miss, partial(frees_cache, GRAPHS)),
        PREFIXES: _prefix_switches(deployment, workload.shares_tokens),
        ROUTER: [
            (POSSIBLE if place < 2 else UNLIKELY, each) for place, each in enumerate(_routers(workload))
        ],
    }
    for name, values in _open(platform, by_name).items():
        for penalty, value in values:
            yield penalty, _changed(tuning, name, value)


def _changed(tuning: Fields, name: str, value: Any) -> Fields:
    """None stands for the engine's default."""
    return dropped(tuning, name) if value is None else tuning | {name: value}


def _budgets(deployment: Deployment, miss: Result) -> Iterator[tuple[float, int | None]]:
    """A smaller budget holds up decodes less, and leaves more cache. A larger one prefills faster."""
    budget = deployment.groups[0].settings.max_num_batched_tokens
    is_ample = miss.prompt_tokens < SELDOM_FILLED * budget
    if miss.is_slow_to_decode:
        smaller = -TRADED * miss.distance if miss.could_trade and _mixes(deployment) else 0
    else:
        smaller = LIKELY if miss.is_cache_full or is_ample else POSSIBLE
    larger = POSSIBLE if miss.is_slow_to_decode and _mixes(deployment) else 0
    if is_ample:
        larger = UNLIKELY + LIKELY
    factor = min(max(miss.worst_excess**2, LEAST_FACTOR), MOST_FACTOR)
    for value in TRIED_VALUES[BUDGET]:
        penalty, aim = (smaller, budget / factor) if value < budget else (larger, budget * min(factor, 2))
        yield penalty + AN_OCTAVE * abs(math.log2(value / aim)), value
    yield UNLIKELY, None


def _sequences(
    deployment: Deployment, miss: Result, frees_cache: Callable[[int], bool]
) -> Iterator[tuple[float, int | None]]:
    """A cap below the peak trades TPOT for a wait, which is no gain unless some limit sees that wait."""
    most, peak = deployment.main.settings.max_num_seqs, miss.peak_running
    values = TRIED_VALUES[SEQUENCES]
    if peak > FULL * most:
        yield from ((LIKELY * step, value) for step, value in enumerate([v for v in values if v > most][:2]))
    else:  # each sequence that is allowed takes some memory
        ample = [value for value in values if peak < FULL * value < FULL * most]
        yield from ((LIKELY, value) for value in filter(frees_cache, ample[:2]))
    if miss.is_slow_to_decode and any(metric.latency in ("ttft_ms", "e2e_ms") for metric in miss.excess):
        near = [value for value in reversed(values) if peak / 2 < value < min(most, peak)]
        yield from ((POSSIBLE, value) for value in near)


def _graphs(
    deployment: Deployment, miss: Result, frees_cache: Callable[[int | None], bool]
) -> Iterator[tuple[float, int | None]]:
    """Larger graphs spare the host its launches, and take memory from the cache."""
    settings = deployment.groups[0].settings
    largest = min(settings.max_num_batched_tokens, max(TRIED_VALUES[GRAPHS]))
    lacks_graphs = 0 < _prompt_graph(deployment) < largest or miss.peak_running > settings.max_graph_requests
    if lacks_graphs:
        yield LIKELY, max(TRIED_VALUES[GRAPHS])
    yield LIKELY if frees_cache(None) else UNLIKELY, None
    yield from ((POSSIBLE if frees_cache(value) else 2 * UNLIKELY, value) for value in TRIED_VALUES[GRAPHS])


def _prefix_switches(deployment: Deployment, shares_tokens: bool) -> Iterator[tuple[float, bool]]:
    """Only a recurrent model pays for caching prefixes, with the states that it saves."""
    is_on = deployment.groups[0].settings.prefix_caching
    if is_on and state_of(deployment.main.replica).recurrent_bytes:
        yield POSSIBLE if shares_tokens else 0, False
    elif shares_tokens and not is_on:
        yield LIKELY, True


def _routers(workload: Workload) -> list[Router]:
    """Lists those that differ under this load, the likeliest first."""
    prefixes = len({prefix.segment_ids for prefix in (workload.prefixes or ())[: 4 * FEW_PREFIXES] if prefix})
    routers: list[Router] = ["least_loaded", "round_robin"]
    if workload.sessions or prefixes > 1:
        routers.insert(0 if workload.sessions or prefixes > FEW_PREFIXES else 1, "cache_aware")
    return ["session_affinity", *routers] if workload.sessions else routers


def _open(platform: Platform, by_name: Mapping[str, Any]) -> Fields:
    """Leaves out the settings that the query gives."""
    return {name: value for name, value in by_name.items() if name not in platform.query}


def _mixes(deployment: Deployment) -> bool:
    """Tells whether decodes run in the steps of prompts. Only then does a smaller budget speed them up."""
    return deployment.main.settings.mixed_chunk and not deployment.prefill


def _largest_graphs() -> Fields:
    return {GRAPHS: max(TRIED_VALUES[GRAPHS])}


def _prompt_graph(deployment: Deployment) -> int:
    return deployment.groups[0].settings.max_graph_prompt_tokens


def _tried_settings(deployment: Deployment) -> list[Any]:
    return [getattr(group.settings, name) for group in deployment.groups for name in TRIED_VALUES]
