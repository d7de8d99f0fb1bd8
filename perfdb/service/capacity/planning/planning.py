"""The search, from a query to a plan."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

from perfdb.core.capacity import Calibration
from perfdb.core.plans import Option, Plan
from perfdb.service.capacity.deployments import deployment_of
from perfdb.service.capacity.fields import PlanFields, Query
from perfdb.service.capacity.planning.brief import Brief, Platform, brief_of
from perfdb.service.capacity.planning.candidates import Screened, screened
from perfdb.service.capacity.planning.full_load import front_of, saturated
from perfdb.service.capacity.planning.options import Proposal, proposal_of, result_of
from perfdb.service.capacity.planning.wording import answer_of, borrowings, caveats, shortfalls
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.models import Models
from perfdb.serving.planner.demand import MOST_REQUESTS
from perfdb.serving.planner.search import finalists, is_within
from perfdb.serving.planner.sizing import Sizer
from perfdb.serving.planner.trials import Trial
from perfdb.serving.simulator.loop import Progress

MOST_OPTIONS = 8


class Finalist(NamedTuple):
    platform: Platform
    sizer: Sizer
    trial: Trial
    is_confirmed: bool = False

    @property
    def rank(self) -> tuple[float, bool, bool, float]:
        """The cheapest first. Of equals: one pool, then a validated kind, then the most headroom."""
        deployment = self.trial.deployment
        cost = deployment.gpus * (self.platform.price_per_gpu_hour or 1)
        return cost, bool(deployment.prefill), not deployment.validated, self.trial.worst_excess


def plan(
    snapshot: Snapshot,
    models: Models,
    query: Query,
    calibration: Calibration | None = None,
    progress: Progress | None = None,
) -> Plan:
    """`progress` is told of stages: each platform's formulas, its simulations, and last the answer's."""
    brief = brief_of(PlanFields.parse(query), snapshot)
    stages, done = 2 * len(brief.platforms) + 1, count(1)

    def advance() -> None:
        if progress:
            progress(next(done), stages)

    searches = []
    for platform in brief.platforms:
        fitted = _calibration_for(platform, brief, calibration)
        build = partial(deployment_of, snapshot, models, workload=brief.workload, calibration=fitted)
        searches.append(screened(brief, platform, build))
        advance()
    if searches[0].refusal and all(search.refusal for search in searches):
        raise searches[0].refusal

    brief = brief.lasting(_lifetime_s(searches, brief))
    found: list[Finalist] = []
    for search in searches:
        for pools in (1, 2):
            of_mode = [design for design in search.designs if len(design.pools) == pools]
            tried = finalists(of_mode, brief.workload, brief.fields.max_gpus)
            found += [Finalist(search.platform, sizer, trial) for sizer, trial in tried]
        advance()
    whole = _plan_of(found, searches, brief)
    advance()
    return whole


def _plan_of(tried: Sequence[Finalist], searches: Sequence[Screened], brief: Brief) -> Plan:
    found = _confirmed([each for each in tried if each.trial.passes], brief)
    sized = [proposal_of(result_of(each.trial, {}), brief, each.platform) for each in found]
    front = front_of(searches, brief) if brief.has_front else []
    ranked = sized if brief.has_load else sorted(front, key=_cost_of_a_token)
    options, fewest = [each.option for each in ranked], _fewest(found, sized, brief)
    points = [each.option for each in front]

    warnings = [warning for search in searches for warning in search.warnings]
    warnings += shortfalls(brief, searches, options, [each.trial for each in tried if not each.trial.passes])
    answer = answer_of(brief, options[0] if options else None, warnings)
    warnings += [*brief.workload.warnings, *(ranked[0].warnings if ranked else ())]
    warnings += borrowings(searches)
    warnings += caveats(brief, options[:MOST_OPTIONS], points + fewest)
    return Plan(points, fewest, list(dict.fromkeys(warnings)), answer=answer, options=options[:MOST_OPTIONS])


def _calibration_for(platform: Platform, brief: Brief, calibration: Calibration | None) -> Calibration | None:
    """It is for its own engine. If that is not searched at all, building a deployment refuses it."""
    own = calibration and calibration.deployment["framework"]
    is_for_another = own != platform.framework and any(each.framework == own for each in brief.platforms)
    return None if is_for_another else calibration


def _lifetime_s(searches: Sequence[Screened], brief: Brief) -> float:
    """Of a request on the smallest design, which is the most heavily loaded."""
    possible = [
        each for search in searches for each in search.designs if is_within(each, brief.fields.max_gpus)
    ]
    smallest = min(possible, key=lambda design: design.gpus(design.guess), default=None)
    return smallest.lifetime_s if smallest else 0


def _confirmed(found: list[Finalist], brief: Brief) -> list[Finalist]:
    """In order, once the first has been sized with all its replicas simulated."""
    enough = MOST_REQUESTS if brief.fields.requests is None else len(brief.workload)
    while (found := sorted(found, key=lambda each: each.rank)) and not found[0].is_confirmed:
        first, *found = found
        if trial := first.sizer.confirmed(first.trial, enough):
            found.append(first._replace(trial=trial, is_confirmed=True))
    return found


def _fewest(found: Sequence[Finalist], sized: Sequence[Proposal], brief: Brief) -> list[Option]:
    """Where `estimate` could be asked the same, an aggregated one is given at full load, with its figures."""
    by_kind: dict[tuple[str, str], Option] = {}
    for finalist, proposal in sorted(
        zip(found, sized, strict=True), key=lambda pair: pair[0].trial.deployment.gpus
    ):
        deployment, kind = finalist.trial.deployment, (proposal.option.device, proposal.option.mode)
        if kind in by_kind and by_kind[kind].gpus <= deployment.gpus:
            continue
        if brief.has_front and brief.fields.requests_per_s and not deployment.prefill:
            proposal = saturated(deployment, finalist.platform, brief) or proposal
        if kind not in by_kind or proposal.option.gpus < by_kind[kind].gpus:
            by_kind[kind] = proposal.option
    return sorted(by_kind.values(), key=lambda each: (each.gpus, each.mode))


def _cost_of_a_token(proposal: Proposal) -> float:
    return proposal.option.cost_per_million_tokens or 1 / proposal.option.tokens_per_s_per_gpu
