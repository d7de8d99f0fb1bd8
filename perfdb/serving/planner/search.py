"""From a problem to a plan: formulas shortlist deployments, and simulations size and rank them."""

from collections.abc import Sequence
from itertools import count

from perfdb.core.plans import Plan
from perfdb.serving.describing import pricing_warnings
from perfdb.serving.planner.evaluation import Evaluation
from perfdb.serving.planner.front import front_of, saturated
from perfdb.serving.planner.options import option_of
from perfdb.serving.planner.problem import MAX_SAMPLE, Problem, sample_size
from perfdb.serving.planner.sizing import Bounds, Sizer
from perfdb.serving.planner.space import SHORTLISTED, Space, space_of
from perfdb.serving.planner.wording import answer_of, borrowings, caveats, shortfalls
from perfdb.serving.simulator.breakdown import mean_steps
from perfdb.serving.simulator.loop import Progress
from perfdb.serving.validated import unchecked_replicas

MAX_OPTIONS = 8
RUNNER_UP = 2  # a deployment that needs over this many times the GPUs of the best is not worth a simulation


def plan(problem: Problem, progress: Progress | None = None) -> Plan:
    """`progress` is told of stages: each platform's formulas, its simulations, and last the answer's."""
    stages, done = 2 * len(problem.platforms) + 1, count(1)

    def advance() -> None:
        if progress:
            progress(next(done), stages)

    spaces = []
    for platform in problem.platforms:
        spaces.append(space_of(problem, platform))
        advance()
    if spaces[0].refusal and all(space.refusal for space in spaces):
        raise spaces[0].refusal

    problem = problem.lasting(_lifetime_s(spaces, problem))
    sized: dict[Evaluation, Sizer] = {}
    for space in spaces:
        for pools in (1, 2):
            sized |= _size([bounds for bounds in space.shortlist if len(bounds.curves) == pools], problem)
        advance()
    whole = _plan_of(_ranked(sized, problem), [each for each in sized if not each.passes], spaces, problem)
    advance()
    return whole


def _lifetime_s(spaces: Sequence[Space], problem: Problem) -> float:
    """Returns a request's life on the smallest deployment, which is the most heavily loaded."""
    possible = [each for space in spaces for each in space.shortlist if each.could_fit(problem.max_gpus)]
    smallest = min(possible, key=lambda bounds: bounds.gpus(bounds.guess), default=None)
    return smallest.lifetime_s if smallest else 0


def _size(shortlist: Sequence[Bounds], problem: Problem) -> dict[Evaluation, Sizer]:
    """Sizes the deployments of one platform and mode, for as long as they could be among the best.

    One that no count of replicas lets pass is given by its nearest miss.
    """
    sized: dict[Evaluation, Sizer] = {}
    for bounds in shortlist:
        most, wanted = problem.max_gpus, SHORTLISTED if len(bounds.curves) == 1 else 1
        if sizes := [each.deployment.gpus for each in sized if each.passes]:
            most = min(most, RUNNER_UP * min(sizes)) if len(sizes) < wanted else min(sizes) - 1
        if bounds.could_fit(most):
            sizer = Sizer(bounds, problem.workload, most)
            if found := sizer.smallest(sample_size(problem.demand.limits)) or sizer.nearest_miss:
                sized[found] = sizer
    return sized


def _ranked(sized: dict[Evaluation, Sizer], problem: Problem) -> list[Evaluation]:
    """Orders those that pass, once the first has been sized again with all its replicas simulated."""

    def rank(found: Evaluation) -> tuple[float, bool, bool, float]:
        """Puts the cheapest first. Of equals, it prefers one pool, a checked layout, and then headroom."""
        deployment = found.deployment
        return (
            problem.cost_of(deployment),
            bool(deployment.prefill),
            bool(unchecked_replicas(deployment)),
            found.worst_excess,
        )

    sample = MAX_SAMPLE if problem.workload.is_benchmark else len(problem.workload)
    unconfirmed = {found: sizer for found, sizer in sized.items() if found.passes}
    ranked = sorted(unconfirmed, key=rank)
    while ranked and ranked[0] in unconfirmed:
        first = ranked.pop(0)
        if confirmed := unconfirmed.pop(first).confirm(first, sample):
            ranked = sorted([*ranked, confirmed], key=rank)
    return ranked


def _plan_of(
    ranked: list[Evaluation], failed: list[Evaluation], spaces: Sequence[Space], problem: Problem
) -> Plan:
    on_front = front_of(spaces, problem, problem.front_lengths) if problem.front_lengths else []
    fewest = [option_of(each, problem) for each in _fewest_gpus(ranked, problem)]
    if not problem.has_load:
        ranked = sorted(on_front, key=lambda each: problem.cost_of(each.deployment) / each.requests_per_s)
    options = [option_of(each, problem) for each in ranked[:MAX_OPTIONS]]
    front = [option_of(each, problem) for each in on_front]

    warnings = [warning for space in spaces for warning in space.warnings]
    warnings += [warning for space in spaces for warning in shortfalls(problem, space, ranked, failed)]
    answer = answer_of(problem, options[0] if options else None, warnings)
    warnings += problem.workload.warnings
    for best in ranked[:1]:
        warnings += best.deployment.warnings
        warnings += pricing_warnings(best.deployment, mean_steps(best.outcome.pools))
    warnings += [*borrowings(spaces), *caveats(problem, options, front + fewest)]
    return Plan(answer, options, front, fewest, list(dict.fromkeys(warnings)))


def _fewest_gpus(ranked: Sequence[Evaluation], problem: Problem) -> list[Evaluation]:
    """Finds the smallest of each device and mode.

    Where `estimate` could be asked the same, an aggregated one is given at full load, with its figures.
    """
    smallest: dict[tuple[str, str], Evaluation] = {}
    for found in sorted(ranked, key=lambda each: each.deployment.gpus):
        deployment = found.deployment
        kind = deployment.main.replica.device.name, deployment.mode
        if kind in smallest and smallest[kind].deployment.gpus <= deployment.gpus:
            continue
        if problem.front_lengths and problem.demand.requests_per_s and not deployment.prefill:
            found = saturated(deployment, problem, problem.front_lengths) or found
        if kind not in smallest or found.deployment.gpus < smallest[kind].deployment.gpus:
            smallest[kind] = found
    return sorted(smallest.values(), key=lambda each: (each.deployment.gpus, each.deployment.mode))
