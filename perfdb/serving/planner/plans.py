"""From a problem to a plan: a search for each platform and mode, side by side, and their best in order."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from perfdb.core.errors import PerfDBError, listing
from perfdb.core.plans import Option, Plan
from perfdb.core.results import Progress, tell
from perfdb.serving.planner import wording
from perfdb.serving.planner.curves import within_limits
from perfdb.serving.planner.front import at_full_load, front_among
from perfdb.serving.planner.ledger import Steps
from perfdb.serving.planner.options import Offer
from perfdb.serving.planner.problem import Problem
from perfdb.serving.planner.search import Found, Search
from perfdb.serving.planner.space import Space, space_of
from perfdb.serving.planner.trials import Result, Trial, result_of
from perfdb.serving.planner.workers import Workers
from perfdb.serving.simulator.work import check_call

MAX_OPTIONS = 8
FORK_AFTER = 3000  # requests of the load and batches so far; a smaller plan is over before workers could pay
PERCENT, PERCENT_OF_FORMULAS = 100, 10


def plan(problem: Problem, progress: Progress | None = None) -> Plan:
    """`progress` is told the percentage that is done, and the best so far."""
    spaces = []
    for platform in problem.platforms:
        spaces.append(space_of(problem, platform))
        tell(progress, PERCENT_OF_FORMULAS * len(spaces) // len(problem.platforms), PERCENT)
    if spaces[0].refusal and all(space.refusal for space in spaces):
        raise spaces[0].refusal
    if problem.has_load:
        searches = [Search(problem, space, mode) for space in spaces for mode in problem.modes]
        tasks = [each.steps(searches) for each in searches]
        with_host_cache = [each.with_host_cache(searches) for each in searches]
        ended = _run([*tasks, *with_host_cache], problem, partial(_report, progress, problem, searches))
        found = {search: ended[task] for search, task in zip(searches, tasks, strict=True)}
        whole = _under_load(problem, spaces, found)
        whole = _with_saving(problem, whole, [ended[task] for task in with_host_cache if ended[task]])
    else:
        whole = _at_full_load(problem, spaces)
    tell(progress, PERCENT, PERCENT, wording.summary_of(whole.options[0]) if whole.options else "")
    return whole


def _run(tasks: Sequence[Steps[Any]], problem: Problem, report: Callable[[], None]) -> dict[Steps[Any], Any]:
    """Runs the trials that the tasks need, and on cores that are left those that they may need next."""
    wanted: dict[Steps[Any], list[Trial]] = {}
    results: dict[Trial, Result] = {}
    ended: dict[Steps[Any], Any] = {}
    work = 0.0
    with Workers(partial(result_of, problem), problem.after_fork) as workers:
        while len(ended) < len(tasks):
            for task in tasks:
                while task not in ended and (task not in wanted or wanted[task][0] in results):
                    result = results[wanted.pop(task)[0]] if task in wanted else None
                    check_call(work := work + (result.work if result else 0))
                    try:
                        if not (trials := task.send(result) if result else next(task)):
                            break
                        wanted[task] = trials
                    except StopIteration as end:
                        ended[task] = end.value
            if not (asked := [wanted[task] for task in tasks if task in wanted]):
                continue
            report()
            needed = [trials[0] for trials in asked]
            if workers.size == 1 or work + len(problem.workload) < FORK_AFTER:
                results[needed[0]] = result_of(problem, needed[0])
                continue
            for trial in needed + [each for trials in asked for each in trials[1:]]:
                if len(workers.busy) < workers.size and trial not in (*results, *workers.busy.values()):
                    workers.start(trial)
            trial, result = workers.next_done()
            results[trial] = result
    return ended


def _report(progress: Progress | None, problem: Problem, searches: Sequence[Search]) -> None:
    done = sum(each.share_done for each in searches) / len(searches)
    offers = [each.best.result.offer for each in searches if each.best and each.best.result.offer]
    best = wording.summary_of(_ranked(offers, problem)[0].option) if offers else ""
    tell(progress, PERCENT_OF_FORMULAS + int(done * (PERCENT - PERCENT_OF_FORMULAS)), PERCENT, best)


def _under_load(problem: Problem, spaces: Sequence[Space], found: dict[Search, Found]) -> Plan:
    """Each search's best is an option before any runner-up is."""
    winners = _ranked([offer for each in found.values() for offer in each.offers[:1]], problem)
    runners_up = _ranked([offer for each in found.values() for offer in each.offers[1:]], problem)
    offers = winners + runners_up
    smallest: dict[tuple[str, str], Option] = {}
    by_size = (offer.option for offer in _ranked(offers, problem))
    for each in sorted(by_size, key=problem.cost_of if problem.fills_fleet else lambda each: each.gpus):
        smallest.setdefault((each.device, each.mode), each)
    front = front_among(offers + [offer for each in found.values() for offer in each.for_front])

    misses = [each.nearest_miss[1] for each in found.values() if each.nearest_miss]
    if not offers and (refusal := next(filter(None, (each.refusal for each in misses)), None)):
        raise PerfDBError(*refusal)
    reasons, notes = [], []
    for space in spaces:
        own = {search.mode: each for search, each in found.items() if search.space is space}
        if outclassed := [mode for mode, each in own.items() if each.is_outclassed]:
            notes.append(wording.outclassed(problem, space, outclassed))
        failed = [mode for mode, each in own.items() if not (each.offers or each.is_outclassed)]
        if len(failed) == len(own):
            nearest = min(
                filter(None, (each.nearest_miss for each in own.values())),
                key=lambda miss: miss[1].distance,
                default=None,
            )
            reasons.append(wording.shortfall(problem, space, problem.mode, nearest))
        elif "aggregated" in failed:
            reasons.append(wording.shortfall(problem, space, "aggregated", own["aggregated"].nearest_miss))
    if not offers and not all(each.is_exhausted for each in found.values()):
        reasons[0] = f"the search reached its limit of work; of what it tried, {reasons[0]}"
    whole = _plan_of(problem, spaces, _ranked(offers[:MAX_OPTIONS], problem), front, reasons)
    return replace(whole, fewest_gpus=list(smallest.values()), warnings=whole.warnings + notes)


def _with_saving(problem: Problem, whole: Plan, with_host_cache: Sequence[Offer]) -> Plan:
    """Names the best of these in the answer, if it beats that."""
    for offer in _ranked(with_host_cache, problem)[:1]:
        if all(problem.cost_of(offer.option) < problem.cost_of(each) for each in whole.options[:1]):
            return replace(whole, answer=f"{whole.answer} {wording.host_cache(problem, offer.option)}")
    return whole


def _at_full_load(problem: Problem, spaces: Sequence[Space]) -> Plan:
    assert problem.lengths is not None
    offers = at_full_load(spaces, problem, problem.lengths)
    front = front_among(offers)
    lead = [each for each in _ranked(offers, problem)[:1] if each not in front]  # as a guess may beat it
    # A platform that could meet the limits may only have been crowded off the front by another.
    hopeless = [each for each in spaces if not (front and any(within_limits(each.curves, each.demand)))]
    reasons = [wording.shortfall(problem, each, problem.mode, None) for each in hopeless]
    return _plan_of(problem, spaces, _ranked(front + lead, problem)[:MAX_OPTIONS], front, reasons)


def _ranked(offers: Sequence[Offer], problem: Problem) -> list[Offer]:
    """Puts the cheapest first, unless it is a guess whose saving over a surer one is within its error.

    Of equals it prefers the surer, a value listed earlier, a checked layout, the defaults, and then slack.
    """
    ranked = sorted(
        offers,
        key=lambda each: (
            problem.cost_of(each.option),
            each.doubts,
            each.option.mode,
            [platform.listed for platform in problem.platforms].index(each.option.listed),
            not each.has_checked_layout,
            bool(each.option.changes),
            each.option.worst_excess,
        ),
    )
    if not ranked:
        return []
    lead = ranked[0]
    for each in ranked:
        is_near = problem.cost_of(each.option) <= lead.error * problem.cost_of(lead.option)
        lead = each if each.doubts < lead.doubts and is_near else lead
    return [lead, *(each for each in ranked if each is not lead)]


def _plan_of(
    problem: Problem, spaces: Sequence[Space], ranked: list[Offer], front: list[Offer], reasons: list[str]
) -> Plan:
    """The warnings are in order of weight."""
    options, on_front = ([each.option for each in offers] for offers in (ranked, front))
    warnings = [*reasons, *(warning for space in spaces for warning in space.warnings)]
    if ranked:
        answer = wording.answer_of(problem, ranked[0], options)
        # A fleet's options are strictly in order of rate, so a guess that lost the lead has no place.
        if problem.fills_fleet:
            options = [each for each in options if each.requests_per_s <= options[0].requests_per_s]
        warnings += [*wording.risks(problem, options[0]), *problem.workload.warnings, *ranked[0].warnings]
        warnings += wording.baseline_warnings(problem, ranked, options)
    else:
        why = listing(reasons, 2, "; ") or "no deployment meets the limits"
        answer = f"{why[0].upper()}{why[1:]}."
        warnings += problem.workload.warnings
    warnings += [*wording.borrowings(spaces), *wording.unvalidated(options + on_front)]
    return Plan(answer, options, on_front, [], list(dict.fromkeys(warnings)))
