"""From a fit to a calibration, or to the reason why the runs are not of this deployment."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from perfdb.core.capacity import Calibration, Comparison, Curve
from perfdb.core.errors import PerfDBError
from perfdb.serving.accuracy import uncalibrated_accuracy
from perfdb.serving.calibration.evidence import TTFT, metrics_of, simulated_ms
from perfdb.serving.calibration.fit import Fit
from perfdb.serving.cost.correction import Correction
from perfdb.serving.cost.overheads import ErrorRange
from perfdb.serving.deployment import Deployment
from perfdb.serving.describing import calibrated_description
from perfdb.serving.engines.scheduling.request import Batch
from perfdb.serving.simulator.breakdown import mean_steps
from perfdb.serving.simulator.loop import Outcome, run
from perfdb.serving.workloads.workload import MeasuredRun, Metric

# The half-width in logarithms of a 90% interval for a run with another load, were the fit perfect.
LEAST_TTFT_MARGIN, LEAST_TPOT_MARGIN = 0.08, 0.04
ONE_RUN_FACTOR = 2  # on that margin: a single load can be fitted in many ways, which other loads tell apart
NORMAL_95TH = 1.645

POOR_FIT_PCT = 20  # the mean error that is left
WORST_TPOT_PCT = 35  # in any one run; TTFT can be as far off near saturation alone
OTHER_UNIT = 100  # the simulation of a queue can be far too slow, but is never this many times off throughout
# By how much a server's steps can be faster, and slower, than each prior's.
PLAUSIBLE_FACTORS = {"tables": (2.3, 2.3), "borrowed": (3, 4), "roofline": (2.3, 10)}
CHECK = "check its model, types, parallelism, limits, prefix caching and speculative decoding"

SPREAD_BATCH = 32  # decodes; so many reach most experts, if routing is anything like even
COLLAPSED = 0.65  # of the time that they should take, given that of a single one
COLLAPSED_EXPERTS = (
    "large batches decode too fast to have read most experts, as when random weights send all tokens to a "
    "few; a trained checkpoint will be slower, so measure that one"
)


def calibration_of(
    name: str,
    deployments: Sequence[Deployment],
    runs: Sequence[MeasuredRun],
    settings: Mapping[str, Any],
    is_live: bool,
    fitted: Fit,
) -> Calibration:
    """Runs of a live server are surely its own, so only a fit that fails is held against them."""
    pairs, first = list(zip(deployments, runs, strict=True)), deployments[0]
    before = [run(deployment, each.workload) for deployment, each in pairs]
    after = [run(deployment.corrected(fitted.correction), each.workload) for deployment, each in pairs]
    comparisons = _comparisons(runs, before, after)
    if (error_pct := _error_pct(comparisons, "after_ms")) > POOR_FIT_PCT:
        raise _unlike(f"no correction brings its mean error under {error_pct:.0f}%")
    later = [each for each in comparisons if not each.figure.startswith("ttft")]
    worst = max(later, key=lambda each: _error_pct([each], "after_ms"), default=None)
    if worst and not is_live and (worst_pct := _error_pct([worst], "after_ms")) > WORST_TPOT_PCT:
        raise _unlike(f"no correction that suits the others brings {worst.result} within {worst_pct:.0f}%")
    curves = _curves(fitted)
    caveats = [COLLAPSED_EXPERTS] if _has_collapsed(first, fitted.correction, curves["decode"]) else []
    if reason := next(_implausible(first, after, may_be_fast=bool(caveats)), None):
        if not is_live:
            raise _unlike(reason)
        caveats.append(f"the server may not be the deployment that was described, as {reason}; {CHECK}")
    firsts = [each for each in comparisons if each not in later]
    usual = uncalibrated_accuracy(first)
    return Calibration(
        name=name,
        constants=fitted.correction.overheads._asdict(),
        default_constants=first.overheads._asdict(),
        error_before_pct=_error_pct(comparisons, "before_ms"),
        error_after_pct=error_pct,
        ttft_range=list(_range(firsts, LEAST_TTFT_MARGIN) or usual.ttft),
        tpot_range=list(_range(later, LEAST_TPOT_MARGIN) or usual.tpot),
        comparisons=comparisons,
        deployment=calibrated_description(first),
        warnings=[*caveats, *_unfitted(bool(firsts), bool(later))],
        prior=first.prior,
        curves=curves,
        settings=dict(settings),
        caveats=caveats,
    )


def _comparisons(
    runs: Sequence[MeasuredRun], before: Sequence[Outcome], after: Sequence[Outcome]
) -> list[Comparison]:
    comparisons = [
        Comparison(each.name, _key(metric), value_ms, *(simulated_ms(metric, each, one) for one in outcomes))
        for each, *outcomes in zip(runs, before, after, strict=True)
        for metric, value_ms in metrics_of(each).items()
    ]
    if known := [each for each in comparisons if each.before_ms > 0]:
        return known
    raise PerfDBError("the results have only a tpot_ms, and no request of theirs has a second token")


def _key(metric: Metric) -> str:
    return metric.latency.replace("_", "_" if metric.percentile is None else f"_p{metric.percentile:g}_")


def _error_pct(comparisons: Sequence[Comparison], column: str) -> float:
    return float(np.mean([100 * abs(getattr(each, column) / each.measured_ms - 1) for each in comparisons]))


def _unlike(reason: str) -> PerfDBError:
    return PerfDBError(f"the runs are unlike this deployment, as {reason}; {CHECK}. Nothing was stored")


def check_units(deployments: Sequence[Deployment], runs: Sequence[MeasuredRun]) -> None:
    """Refuses latencies that no fit need be tried on."""
    before = [run(deployment, each.workload) for deployment, each in zip(deployments, runs, strict=True)]
    comparisons = _comparisons(runs, before, before)
    for result, latency in dict.fromkeys((each.result, each.figure[:4]) for each in comparisons):
        own = [each for each in comparisons if (each.result, each.figure[:4]) == (result, latency)]
        nearest = min(own, key=lambda each: abs(math.log(each.before_ms / each.measured_ms)))
        is_fast = nearest.before_ms > OTHER_UNIT * nearest.measured_ms and nearest.measured_ms < 1
        is_slow = nearest.measured_ms > OTHER_UNIT * nearest.before_ms and latency != TTFT[:4]
        if is_fast or is_slow:
            raise PerfDBError(
                f"{result} has a {nearest.figure} of {nearest.measured_ms:.3g}, where about "
                f"{nearest.before_ms:.3g} is expected; check that its latencies are in ms. Nothing was stored"
            )


def _implausible(deployment: Deployment, after: Sequence[Outcome], may_be_fast: bool) -> Iterator[str]:
    """Compares the runs' mean steps under the correction with the same steps under none."""
    faster, slower = PLAUSIBLE_FACTORS[deployment.prior]
    paces_ms = {"prefill": np.zeros(2), "decode": np.zeros(2)}
    for outcome in after:
        for step in mean_steps(outcome.pools):
            model = step.pool.group.step_model
            models = (model, model.corrected(Correction(deployment.overheads)))
            paces = [each.time([step.batch]).pace_ms(each.overlaps) for each in models]
            paces_ms[step.phase] += step.totals.steps * np.array(paces)
    for phase, (fitted_ms, prior_ms) in paces_ms.items():
        if fitted_ms > slower * prior_ms:
            yield f"its {phase} steps take {fitted_ms / prior_ms:.1f} times as long as they should"
        elif faster * fitted_ms < prior_ms and not may_be_fast:
            yield f"its {phase} steps are {prior_ms / fitted_ms:.1f} times as fast as they could be"


def _has_collapsed(deployment: Deployment, correction: Correction, decode: Curve) -> bool:
    if not (deployment.main.replica.architecture.experts and decode.measured):
        return False
    prior = deployment.main.step_model
    batches = (1, min(2 * SPREAD_BATCH, max(1, round(decode.measured[1]))))
    single, many = (
        prior.corrected(correction).time([Batch(n, n)]).gpu_ms / prior.time([Batch(n, n)]).gpu_ms
        for n in batches
    )
    return many < COLLAPSED * (single if deployment.prior == "roofline" else min(1, single))


def _curves(fitted: Fit) -> dict[str, Curve]:
    """A curve was measured between the least and the greatest size at which a step of the runs read it."""
    curves = {}
    for name, (sizes, factors) in fitted.correction.curves._asdict().items():
        read = np.concatenate([steps.sizes[name] for each in fitted.replays for steps in each.steps])
        is_fitted = read.any() and any(factor != 1 for factor in factors)
        measured = [round(read[read > 0].min()), round(read.max())] if is_fitted else []
        curves[name] = Curve(list(sizes), list(factors), measured)
    return curves


def _range(comparisons: Sequence[Comparison], least: float) -> ErrorRange | None:
    """Returns None if no run measured this latency."""
    if not comparisons:
        return None
    least *= ONE_RUN_FACTOR if len({each.result for each in comparisons}) == 1 else 1
    errors = np.log([each.after_ms / each.measured_ms for each in comparisons])
    margin = math.hypot(least, NORMAL_95TH * math.sqrt(np.mean(errors**2)))
    return ErrorRange(math.exp(-margin), math.exp(margin))


def _unfitted(has_first_tokens: bool, has_later_tokens: bool) -> Iterator[str]:
    if not has_first_tokens:
        yield "the results have no TTFT, so the time of prompts and of the front end is not fitted"
    if not has_later_tokens:
        yield "the results have no TPOT, so the time of decodes is not fitted"
