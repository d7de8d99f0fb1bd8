"""The mean latencies of a benchmark whose clients each send ten requests, one after another."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from perfdb.core.errors import PerfDBError
from perfdb.core.limits import MAX_CLOSED_LOOP_REQUESTS
from perfdb.model.arrays import Floats
from perfdb.serving.deployment import Deployment
from perfdb.serving.simulator.loop import Outcome, run
from perfdb.serving.workloads.synthetic import REQUESTS_PER_CLIENT, synthetic

# Past these, part of the benchmark is simulated and stands for the rest.
SIMULATED_REQUESTS = 768  # but each client sends at least two, or three if lengths vary
SIMULATED_CLIENTS = 1.5  # for each request that can run; further ones only lengthen the queue
SIMULATED_RANKS = 16  # waiting for the slowest of more hardly takes longer
TYPICAL_ROUND = 5  # where lengths vary, TPOT rises from round to round, and this one's stands for the rest
WIDEST_OPENING = 0.5  # as a range_ratio; shorter outputs would have a TPOT unlike the others'


class ClosedLoop(NamedTuple):
    ttft_ms: float
    tpot_ms: float  # NaN if outputs have one token
    clients: int  # of all the replica's attention ranks
    running: int  # the requests that one attention rank has room for, if it has as many clients
    mean_osl: float
    outcome: Outcome

    @property
    def e2e_ms(self) -> float:
        return self.ttft_ms + (0 if math.isnan(self.tpot_ms) else (self.mean_osl - 1) * self.tpot_ms)

    @property
    def requests_per_s(self) -> float:
        return 1000 * self.clients / self.e2e_ms


def running_capacity(deployment: Deployment, isl: int, osl: int, range_ratio: float) -> int:
    """An output that is not reserved in advance is half there, on average."""
    group = deployment.main
    reserves = group.engine.scheduler.RESERVES_OUTPUTS
    length = round((1 + range_ratio) / 2 * (isl + (osl if reserves else osl / 2)))
    return max(1, group.capacity(max(1, length)))


def closed_loop(
    deployment: Deployment, isl: int, osl: int, batch_size: int, range_ratio: float
) -> ClosedLoop:
    """Simulates one replica with `batch_size` clients for each attention rank."""
    group = deployment.main
    running = min(
        batch_size, group.settings.max_num_seqs, running_capacity(deployment, isl, osl, range_ratio)
    )
    ranks = group.replica.parallelism.attention_dp_size if group.replica.architecture.experts else 1
    ranks = min(ranks, SIMULATED_RANKS)
    clients = min(
        batch_size, max(int(SIMULATED_CLIENTS * running) + 1, SIMULATED_REQUESTS // REQUESTS_PER_CLIENT)
    )
    concurrency = clients * ranks
    affordable = int(SIMULATED_REQUESTS / math.sqrt(ranks))  # every rank has work to do in each event
    rounds = min(max(affordable // concurrency, 2 if range_ratio == 1 else 3), REQUESTS_PER_CLIENT)
    if rounds * concurrency > MAX_CLOSED_LOOP_REQUESTS:
        raise PerfDBError(
            f"with {running:,} requests running on each attention rank, a closed loop takes over "
            f"{MAX_CLOSED_LOOP_REQUESTS:,} requests to simulate; lower batch_size or max_num_seqs",
            "too_large",
        )
    workload = synthetic(isl, osl, rounds * concurrency, concurrency=concurrency, range_ratio=range_ratio)
    opening = synthetic(isl, osl, concurrency, range_ratio=_opening_range_ratio(range_ratio, rounds))
    drifted = replace(workload, osl=np.append(opening.osl, workload.osl[concurrency:]))
    outcome = run(replace(deployment, main=replace(group, simulated_ranks=ranks)), drifted)

    # The rounds left out are like the last. No prompts follow that, so its TPOT is not theirs.
    ttft_ms = _mean(outcome.ttft_ms.reshape(rounds, -1), repeated=-1)
    tpot_ms = _mean(outcome.tpot_ms.reshape(rounds, -1), repeated=-2)
    if batch_size > clients:  # Little's law: a request waits for the service of each further client's
        service_ms = float(np.max(outcome.sent_ms + outcome.e2e_ms)) / (rounds * clients)
        ttft_ms += (batch_size - clients) * service_ms * (1 - 0.5 / REQUESTS_PER_CLIENT)
    all_clients = batch_size * group.replica.parallelism.attention_dp_size
    return ClosedLoop(ttft_ms, tpot_ms, all_clients, running, float(workload.osl.mean()), outcome)


def _opening_range_ratio(range_ratio: float, rounds: int) -> float:
    """Spreads the first outputs, so that the last round but one finds the clients as far apart as is usual.

    Clients that have drifted apart put their prompts in different steps, each of which slows all the others.
    """
    rounds_of_drift = max(1, TYPICAL_ROUND - (rounds - 2))
    widened = 1 - (1 - range_ratio) * math.sqrt(rounds_of_drift)
    return min(range_ratio, max(widened, WIDEST_OPENING))


def _mean(by_round: Floats, repeated: int) -> float:
    """Averages over all ten rounds the requests that have this latency."""
    left_out = np.tile(by_round[repeated], REQUESTS_PER_CLIENT - len(by_round))
    values = np.append(by_round, left_out)
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else math.nan
