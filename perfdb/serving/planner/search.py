"""From the replicas that fit to the deployments that are worth simulating, and on to those that pass."""

from collections.abc import Sequence

from perfdb.serving.planner.demand import Demand, enough_requests
from perfdb.serving.planner.pruning import within_limits
from perfdb.serving.planner.screening import Candidate
from perfdb.serving.planner.sizing import Design, Sizer
from perfdb.serving.planner.trials import Trial
from perfdb.serving.workloads.workload import Workload

FINALISTS = 3  # of the replicas for each role, with attention DP and as many without
PAIRS = 4  # of a replica that prefills and one that decodes
DOUBT = 1.25  # a design that needs up to this many times the GPUs allowed, by formula, is still simulated
RUNNER_UP = 2  # a design that needs over this many times the GPUs of the best is not worth a simulation


def designs(candidates: Sequence[Candidate], demand: Demand) -> list[Design]:
    """Of one device and engine, the smallest by formula first.

    The formulas are roughest for attention ranks, so replicas with and without them are ranked apart.
    """
    candidates = list(within_limits(candidates, demand))

    def best(role: str) -> list[Candidate]:
        found: list[Candidate] = []
        for has_ranks in (False, True):
            kind = [each for each in candidates if each.role == role and (each.ranks > 1) == has_ranks]
            kind.sort(key=lambda each: _size(Design((each,), demand)))
            by_shape = {(each.gpus, each.ranks): each for each in reversed(kind)}  # its best split of experts
            found += [each for each in kind if by_shape[each.gpus, each.ranks] is each][:FINALISTS]
        return found

    found = [Design((each,), demand) for each in best("both")]
    pairs = [Design((prefill, decode), demand) for prefill in best("prefill") for decode in best("decode")]
    found += sorted(pairs, key=_size)[:PAIRS]
    return sorted(found, key=_size)


def finalists(of_mode: Sequence[Design], workload: Workload, max_gpus: int) -> list[tuple[Sizer, Trial]]:
    """Each of the designs of one mode at its smallest, for as long as they could be among the best.

    One that no count of replicas lets pass has its nearest trial instead.
    """
    found: list[tuple[Sizer, Trial]] = []
    for design in of_mode:
        most, wanted = max_gpus, FINALISTS if len(design.pools) == 1 else 1
        if sizes := [trial.deployment.gpus for _, trial in found if trial.passes]:
            most = min(max_gpus, RUNNER_UP * min(sizes)) if len(sizes) < wanted else min(sizes) - 1
        sizer = Sizer(design, workload, most)
        if is_within(design, most) and (
            trial := sizer.smallest(enough_requests(design.demand.limits)) or sizer.nearest
        ):
            found.append((sizer, trial))
    return found


def is_within(design: Design, max_gpus: int) -> bool:
    return design.gpus(design.least_counts) <= max_gpus and design.gpus(design.needs) <= DOUBT * max_gpus


def _size(design: Design) -> tuple[float, float]:
    """In whole replicas, and to break ties, in parts of them."""
    return design.gpus(design.guess), design.gpus(design.needs)
