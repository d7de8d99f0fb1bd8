"""A plan's answer in a sentence, and its warnings."""

from collections.abc import Iterable, Iterator, Sequence

from perfdb.core.errors import listing
from perfdb.core.plans import Option, engine_of, rounded
from perfdb.serving.models.checkpoints.checkpoint import CONFIG_FILE
from perfdb.serving.planner.curves import out_of_reach, within_limits
from perfdb.serving.planner.evaluation import Evaluation
from perfdb.serving.planner.problem import Problem
from perfdb.serving.planner.space import Space
from perfdb.serving.workloads.workload import Metric


def answer_of(problem: Problem, best: Option | None, reasons: Sequence[str]) -> str:
    if best is None:
        why = listing(reasons, 2, "; ") or "no deployment meets the limits"
        return f"{why[0].upper()}{why[1:]}."
    model = "the model" if problem.checkpoint.name == CONFIG_FILE else problem.checkpoint.name
    clients = f" to {problem.demand.concurrency} clients" if problem.demand.concurrency else ""
    latencies = _in_words(
        f"{each.name} {rounded(each.latency_ms)} ms"
        + (f" (limit {each.limit_ms:,g})" if each.limit_ms else "")
        for each in best.latencies
    )
    cost = ""
    if best.cost_per_hour and best.cost_per_million_tokens:
        per_million = rounded(best.cost_per_million_tokens)
        cost = (
            f", at a cost of {rounded(best.cost_per_hour)} an hour, or {per_million} a million output tokens"
        )
    lead = "Use" if problem.has_load else "For the cheapest tokens, use"
    longest = problem.platforms[0].query.get("max_model_len") or problem.checkpoint.context_length
    rejected = int((problem.workload.isl + problem.workload.osl > longest).sum()) if longest else 0
    if rejected:
        cost += f". It rejects the {rejected:,} of {len(problem.workload):,} requests beyond max_model_len"
    return (
        f"{lead} {best.gpus} x {best.device}, as {best.layout} on {engine_of(best)}: that serves "
        f"{model}{clients} at {rounded(best.requests_per_s)} requests a second "
        f"with {latencies}{cost}." + " Its kernels' latencies are borrowed from other GPUs." * best.borrowed
    )


def shortfalls(
    problem: Problem, space: Space, passed: Sequence[Evaluation], failed: Sequence[Evaluation]
) -> Iterator[str]:
    """Says why a platform has no deployment of some mode, unless its own warning does."""
    if not space.curves:
        return
    platform, max_gpus = space.platform, problem.max_gpus
    has_several_engines = len({each.framework for each in problem.platforms}) > 1
    where = platform.device.name + f" with {platform.framework}" * has_several_engines
    modes = {each.deployment.mode for each in passed if problem.platform_of(each.deployment) is platform}
    needs = {bounds.deployment.mode: bounds.gpus(bounds.guess) for bounds in reversed(space.shortlist)}
    too_large = [mode for mode in sorted(needs) if needs[mode] > max_gpus and mode not in modes]
    for mode in too_large:
        gpus = f"{needs[mode]:,.0f} GPUs of {where}"
        yield f"the load needs about {gpus} when {mode}, over max_gpus of {max_gpus}"

    failed = [each for each in failed if problem.platform_of(each.deployment) is platform]
    unmet = f"deployment on at most {max_gpus} GPUs of {where} meets the limits"
    # With no load, another platform may only have crowded this one off the front.
    is_outdone = not problem.has_load and passed and any(within_limits(space.curves, problem.demand))
    if not (modes or too_large or is_outdone):
        yield f"no {unmet}{_how_near(space, failed, problem)}"
    elif problem.has_load and not problem.mode and "aggregated" not in (*modes, *too_large):
        aggregated = [each for each in failed if not each.deployment.prefill]
        yield f"no aggregated {unmet}{_how_near(space, aggregated, problem)}"


def _how_near(space: Space, failed: Sequence[Evaluation], problem: Problem) -> str:
    if least := out_of_reach(space.curves, problem.demand):
        return f": even a nearly idle replica has about {_in_words(map(_metric, least, least.values()))}"
    if not failed:
        return ""
    nearest = min(failed, key=lambda each: each.worst_excess)
    missed = [_metric(m, nearest.latencies_ms[m]) for m, ratio in nearest.excess.items() if ratio > 1]
    fault = _in_words(missed) if missed else "a queue that only grows"
    return f": the nearest, on {nearest.deployment.gpus} GPUs, has {fault}"


def _metric(metric: Metric, latency_ms: float) -> str:
    return f"{metric.name} {rounded(latency_ms)} ms"


def borrowings(spaces: Sequence[Space]) -> Iterator[str]:
    """Says which tables each platform borrows, for its replica that borrows the most."""
    for space in spaces:
        if most := max((each.deployment.main.borrowed for each in space.curves), key=len, default=""):
            yield most


def caveats(problem: Problem, options: Sequence[Option], others: Sequence[Option]) -> Iterator[str]:
    if unchecked := [reason for each in (*options, *others) for reason in each.unchecked]:
        yield f"some figures are unvalidated, as no real run has checked {listing(unchecked, 4, '; ')}"
    if not options:
        return
    is_calibrated = "calibration" in options[0].query
    if "calibration" in problem.platforms[0].query and not is_calibrated:
        yield f"the answer is not calibrated, as the calibration is not of {options[0].framework}"
    if at_risk := [each for each in options[0].latencies if each.limit_ms and each.high_ms > each.limit_ms]:
        highs = _in_words(f"{each.name} {rounded(each.high_ms)} ms" for each in at_risk)
        cure = "" if is_calibrated else "; calibrate on a benchmark of it before you buy"
        yield f"a real run of the answer could miss a limit, as its intervals reach {highs}{cure}"
    if options[0].command is None:
        yield f"there is no launch command: the flags of {options[0].framework} cannot split a model so"


def _in_words(phrases: Iterable[str]) -> str:
    *others, last = phrases
    return f"{', '.join(others)} and {last}" if others else last
