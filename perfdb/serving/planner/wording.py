"""A plan's answer in a sentence, and its warnings."""

from collections.abc import Iterable, Iterator, Sequence

from perfdb.core.errors import counted, listing
from perfdb.core.plan_words import margin_words
from perfdb.core.plans import Mode, Option, engine_of, rounded, setting_text
from perfdb.serving.models.checkpoints.checkpoint import CONFIG_FILE
from perfdb.serving.planner.curves import out_of_reach
from perfdb.serving.planner.options import Offer
from perfdb.serving.planner.problem import Platform, Problem
from perfdb.serving.planner.space import Space
from perfdb.serving.planner.trials import Result
from perfdb.serving.workloads.workload import Metric


def answer_of(problem: Problem, lead: Offer, options: Sequence[Option]) -> str:
    best, workload, checkpoint = lead.option, problem.workload, problem.platforms[lead.platform].checkpoint
    model = "the model" if checkpoint.name == CONFIG_FILE else checkpoint.name
    clients = f" to {workload.concurrency} clients" if workload.concurrency else ""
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
    opening = "Use" if problem.has_load else "For the cheapest tokens, use"
    chosen = f", with {_in_words(best.settings)}" if best.settings else ""
    sentences = [
        f"{opening} {summary_of(best)} on {engine_of(best)}{chosen}: that serves {model}{clients} at "
        f"{'up to ' * problem.fills_fleet}{rounded(best.requests_per_s)} requests a second "
        f"with {latencies}{cost}.",
        margin_words(problem.headroom, problem.spare_replicas),
        best.gain,
        *_savings(problem, options),
    ]
    if rejected := lead.rejected:
        sentences.append(f"It rejects the {rejected:,} of {len(workload):,} requests beyond max_model_len.")
    if best.borrowed:
        sentences.append("Its kernels' latencies are borrowed from other GPUs.")
    if guess := next((each for each in options if problem.cost_of(each) < problem.cost_of(best)), None):
        rate = f" at {rounded(guess.requests_per_s)} requests a second" * problem.fills_fleet
        sentences.append(
            f"{summary_of(guess)}{rate}, may do better, but rests on {guess.doubt}, and its error is larger "
            "than its saving."
        )
    return " ".join(filter(None, sentences))


def summary_of(option: Option) -> str:
    return f"{option.hardware}, as {option.layout}"


def gain_of(option: Option, usual: Result, fallback: Option | None, was_sought: bool) -> str:
    """Tells what the engine's defaults do at the option's size, and at which `fallback` they pass."""
    missed = [metric.name for metric, ratio in usual.excess.items() if ratio > 1]
    fault = (
        f"misses {_in_words(missed)}"
        if missed
        else "does not keep up"
        if usual.excess
        else "lacks the memory for the load"
    )
    instead = ", as it does at any size that is allowed" * was_sought
    if fallback and fallback.gpus != option.gpus:
        instead = f", and this layout then takes {fallback.gpus} GPUs in place of {option.gpus}"
    elif fallback:
        instead = f", and carries only {rounded(fallback.requests_per_s)} requests a second"
    defaults = "the calibration's defaults" if "calibration" in option.query else "the engine's defaults"
    return f"With {defaults} it {fault}{instead}."


def _savings(problem: Problem, options: Sequence[Option]) -> Iterator[str]:
    """Compares the answer's value of each listed field with the first value."""
    best = options[0]
    for name, value in best.listed.items():
        first = problem.platforms[0].listed[name]
        baseline = _baseline(problem, options, name)
        own, other = setting_text(name, value), setting_text(name, first)
        if value == first:
            yield f"No other {name} of those listed does better."
        elif not baseline:
            yield f"No option has {other}."
        elif problem.fills_fleet:
            yield f"With {other} it is {rounded(baseline.requests_per_s)} requests a second."
        elif (saved := baseline.gpus - best.gpus) > 0:
            yield f"Against {other}, {own} saves {counted(saved, 'GPU')}."


def _baseline(problem: Problem, options: Sequence[Option], name: str) -> Option | None:
    """Returns the option with a listed field's first value that the answer is compared with."""
    others = (each for each in options if each.listed[name] == problem.platforms[0].listed[name])
    return min(others, key=lambda each: each.doubt != options[0].doubt, default=None)


def baseline_warnings(problem: Problem, ranked: Sequence[Offer], options: Sequence[Option]) -> Iterator[str]:
    """A saving also rests on how the option that it is measured against was priced."""
    for name, first in problem.platforms[0].listed.items():
        baseline = _baseline(problem, options, name)
        warnings = next((offer.warnings for offer in ranked if offer.option is baseline), [])
        for warning in warnings:
            if warning not in ranked[0].warnings:
                yield f"with {setting_text(name, first)}, {warning}"


def shortfall(problem: Problem, space: Space, mode: Mode | None, nearest: tuple[int, Result] | None) -> str:
    """Says why a platform has no deployment of that mode, or of any. `nearest` is a miss, with its GPUs."""
    if not space.curves:
        return space.warnings[0]
    where, max_gpus, demand = _where(problem, space.platform), problem.max_gpus, space.demand
    kind, size = f"{mode} " if mode else "", counted(max_gpus, "GPU")
    unmet = f"no {kind}deployment on at most {size} of {where} meets the limits"
    curves = [each for each in space.curves if not mode or (each.role == "both") == (mode == "aggregated")]
    if least := out_of_reach(curves, demand):
        return (
            f"{unmet}: even a nearly idle replica has about {_in_words(map(_metric, least, least.values()))}"
        )
    layouts = [each for name, some in space.layouts.items() if mode in (None, name) for each in some]
    needs = [layout.gpus_for(problem.spare_replicas, problem.fills_fleet) for layout in layouts]
    causes = []
    if min(needs, default=0) > max_gpus:
        what = "the smallest, with any spares, has" if problem.fills_fleet else "the load needs about"
        causes.append(f"{what} {min(needs):,} GPUs" + ", over max_gpus" * (not problem.fills_fleet))
    if nearest and nearest[1].refusal:
        return f"{where} was not searched: {nearest[1].refusal[0]}"
    if nearest:
        gpus, miss = nearest
        missed = [_metric(m, ratio * problem.limits[m]) for m, ratio in miss.excess.items() if ratio > 1]
        faults = ["a queue that does not settle"] * (not miss.keeps_up) + missed
        causes.append(
            f"the nearest, on {counted(gpus, 'GPU')}, has {_in_words(faults or ['too small a cache'])}"
        )
    return f"{unmet}: {', and '.join(causes)}" if causes else unmet


def outclassed(problem: Problem, space: Space, modes: Sequence[Mode]) -> str:
    return (
        f"no {' or '.join(modes)} deployment on {_where(problem, space.platform)} was found that beats that "
        "GPU's best option; to size one anyway, plan for it alone"
    )


def host_cache(problem: Problem, option: Option) -> str:
    """Tells of an option that needs a host cache, which the query did not offer."""
    rate = f" at {rounded(option.requests_per_s)} requests a second" * problem.fills_fleet
    return (
        f"With {option.query['host_cache_gib']:,} GiB of host memory a replica as a cache, "
        f"{summary_of(option)}, would do{rate}; give host_cache_gib, or a list of sizes, to plan with it."
    )


def _where(problem: Problem, platform: Platform) -> str:
    has_several_engines = len({each.framework for each in problem.platforms}) > 1
    qualities = [platform.framework] * has_several_engines
    qualities += [setting_text(name, value) for name, value in platform.listed.items()]
    return platform.device.name + (f" with {_in_words(qualities)}" if qualities else "")


def borrowings(spaces: Sequence[Space]) -> Iterator[str]:
    """Says which tables each platform borrows, for its replica that borrows the most."""
    for space in spaces:
        if most := max((each.deployment.main.borrowed for each in space.curves), key=len, default=""):
            yield most


def risks(problem: Problem, best: Option) -> Iterator[str]:
    is_calibrated = "calibration" in best.query
    if at_risk := [each for each in best.latencies if each.is_at_risk]:
        highs = _in_words(f"{each.name} {rounded(each.high_ms)} ms" for each in at_risk)
        cure = "" if is_calibrated else "; calibrate on a benchmark of it before you buy"
        yield f"a real run of the answer could miss a limit, as its intervals reach {highs}{cure}"
    if "calibration" in problem.platforms[0].query and not is_calibrated:
        yield f"the answer is not calibrated, as the calibration is not of {best.framework}"
    if best.command is None:
        yield f"there is no launch command: the flags of {best.framework} cannot split a model so"


def unvalidated(options: Iterable[Option]) -> Iterator[str]:
    if unchecked := [reason for each in options for reason in each.unchecked]:
        yield f"some figures are unvalidated, as no real run has checked {listing(unchecked, 4, '; ')}"


def _metric(metric: Metric, latency_ms: float) -> str:
    return f"{metric.name} {rounded(latency_ms)} ms"


def _in_words(phrases: Iterable[str]) -> str:
    *others, last = phrases
    return f"{', '.join(others)} and {last}" if others else last
