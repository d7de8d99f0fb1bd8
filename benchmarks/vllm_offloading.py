"""Compare `simulate`'s two tiers with vLLM's own scheduler, offloading connector and CPU manager.

    pip install vllm==0.24.0    # beside perfdb, in an environment of their own
    python -m benchmarks.vllm_offloading

It needs no GPU, no weights and no network. vLLM's parts run in its engine's loop, on a clock that perfdb's
times of steps and copies advance. So it checks what is stored, evicted and loaded, and the steps that a load
waits, but not those times. It exits with 1 if a hit rate is a point off, or the median TTFT 5%.
"""

import heapq
import json
import os
import sys
import tempfile
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np

import perfdb
from benchmarks.vllm_scheduler import MODEL_CONFIG, OFFLINE
from perfdb.connections.local import Database
from perfdb.service.capacity.deployments import deployment_of
from perfdb.service.capacity.fields import SimulateFields
from perfdb.service.capacity.workloads import workload_of
from perfdb.serving.cost.step_model import StepTime
from perfdb.serving.deployment import Deployment, ReplicaGroup
from perfdb.serving.engines.scheduling.request import Batch
from perfdb.serving.simulator.offloading import EMPTY_STEP_MS, LINK_EFFICIENCY
from perfdb.serving.workloads.workload import Workload

SERVER = {"model": "Qwen3-8B", "device": "H100", "framework": "vllm", "kv_cache_tokens": 64_000}
AGENTS = {"isl": 3000, "prefix_len": 1000, "turn_isl": 600, "osl": 60, "turns": 6, "delay_s": 2}
LOAD = AGENTS | {"range_ratio": 0.5, "num_requests": 600}
CASES: dict[str, dict[str, Any]] = {
    "no host cache": {"sessions_per_s": 1.5},
    "ample": {"sessions_per_s": 1.5, "host_cache_gib": 32},
    "ample, busy": {"sessions_per_s": 3, "host_cache_gib": 64},
    "tight": {"concurrency": 32, "host_cache_gib": 16},
    "preempting": {"concurrency": 24, "host_cache_gib": 32, "osl": 400, "kv_cache_tokens": 32_000},
    "slow link": {"concurrency": 24, "host_cache_gib": 32, "host_copy_gbps": 6},
    "long pauses": {"concurrency": 24, "host_cache_gib": 32, "delay_s": 30},
    "no overlap": {"concurrency": 24, "host_cache_gib": 32, "overlap_scheduling": False},
}
MOST_POINTS, MOST_TTFT_ERROR = 0.01, 0.05
SLEEP_MS = 1  # of vLLM's loop, after a step with no tokens


def vllm_scheduler(model: Any, group: ReplicaGroup) -> Any:
    import torch
    from vllm.config import CacheConfig, DeviceConfig, SchedulerConfig, VllmConfig
    from vllm.v1.kv_cache_interface import FullAttentionSpec, KVCacheConfig, KVCacheGroupSpec, KVCacheTensor
    from vllm.v1.structured_output import StructuredOutputManager

    settings, size = group.settings, group.settings.block_size
    config = VllmConfig(
        model_config=model,
        device_config=DeviceConfig("cpu"),
        cache_config=CacheConfig(block_size=size, kv_offloading_size=settings.host_cache_gib),
        scheduler_config=SchedulerConfig(
            max_num_batched_tokens=settings.max_num_batched_tokens,
            max_num_seqs=settings.max_num_seqs,
            max_model_len=model.max_model_len,
            is_encoder_decoder=False,
        ),
    )
    config.scheduler_config.async_scheduling = settings.overlap_scheduling  # its CPU platform turns that off
    blocks = config.cache_config.num_gpu_blocks = group.cache.blocks + 1
    spec = FullAttentionSpec(block_size=size, num_kv_heads=1, head_size=1, dtype=torch.bfloat16)
    tensor = KVCacheTensor(blocks * round(group.cache.block_bytes), ["0"])
    cache = KVCacheConfig(blocks, [tensor], [KVCacheGroupSpec(["0"], spec)])
    kind = config.scheduler_config.get_scheduler_cls()
    return kind(config, cache, StructuredOutputManager(config), block_size=size, log_stats=True)


class Worker:
    """Stands in for vLLM's worker: it submits copies and launches steps, and reports the finished copies."""

    def __init__(self, group: ReplicaGroup) -> None:
        self._model, layout = group.step_model, group.cache
        self._submit_ms = layout.submit_ms()[0]
        self._copy_ms = layout.block_bytes / (1e6 * LINK_EFFICIENCY * group.replica.device.host_link_gbps)
        if gbps := group.settings.host_copy_gbps:
            self._copy_ms = layout.block_bytes / (1e6 * gbps) - self._submit_ms
        self.gpu_free_ms = 0.0
        self._unsubmitted: dict[int, Any] = {}
        self._copies: dict[int, tuple[float, str | None]] = {}  # by job: its end, and a load's request
        self._link_free_ms = {"load": 0.0, "store": 0.0}

    def launch(self, step: Any, batch: Batch, now_ms: float) -> tuple[float, StepTime, Any]:
        """Returns when the step has been launched, its times, and what the connector then reports."""
        from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata
        from vllm.v1.outputs import KVConnectorOutput

        is_empty = not step.total_num_scheduled_tokens
        time = StepTime(0, EMPTY_STEP_MS - SLEEP_MS, 0, 0) if is_empty else self._model.time([batch])
        now_ms += time.host_ms
        if jobs := step.kv_connector_metadata:
            now_ms = self._submit("store", self._unsubmitted, now_ms)
            now_ms = max([now_ms, *(self._copies.get(job, (0,))[0] for job in jobs.jobs_to_flush)])
            now_ms = self._submit("load", jobs.load_jobs, now_ms)
            self._unsubmitted = jobs.store_jobs
        if not is_empty:
            self.gpu_free_ms = max(max(self.gpu_free_ms, now_ms) + time.gpu_ms, now_ms + time.launch_ms)
            now_ms = max(now_ms + time.launch_ms, self.gpu_free_ms - time.queued_ms)
        done = {job: self._copies.pop(job) for job, (end, _) in list(self._copies.items()) if end <= now_ms}
        report = KVConnectorOutput(finished_recving={request for _, request in done.values() if request})
        report.kv_connector_worker_meta = OffloadingWorkerMetadata(dict.fromkeys(done, 1))
        return now_ms, time, report if jobs else None

    def _submit(self, kind: str, jobs: dict[int, Any], now_ms: float) -> float:
        for number, job in jobs.items():
            blocks = len(job.transfer_spec[0].block_ids)
            now_ms += blocks * self._submit_ms
            begin_ms = max(now_ms, self._link_free_ms[kind], self.gpu_free_ms if kind == "store" else 0)
            self._link_free_ms[kind] = begin_ms + blocks * self._copy_ms
            self._copies[number] = self._link_free_ms[kind], job.req_id if kind == "load" else None
        return now_ms


class Clients:
    """They send each turn a pause after the last answer. All a session's own tokens are one token."""

    def __init__(self, deployment: Deployment, workload: Workload) -> None:
        assert workload.sessions
        self._workload, self._overheads = workload, deployment.overheads
        self._delay_ms, self.token = 1000 * workload.sessions.delay_s, 1 + workload.sessions.number
        self._next_turn, self._unsent = workload.next_turn, deque(workload.starts.tolist())
        self.sent_ms, self.ttft_ms = np.zeros(len(workload)), np.zeros(len(workload))
        self.arrivals: list[tuple[float, int]] = []
        for _ in range(workload.concurrency or len(self._unsent)):
            self._send(self._unsent.popleft(), 0)

    def prompt(self, row: int) -> list[int]:
        shared = LOAD["prefix_len"]
        return [0] * int(shared) + [int(self.token[row])] * int(self._workload.isl[row] - shared)

    def answered(self, row: int, now_ms: float) -> None:
        if (turn := self._next_turn[row]) >= 0:
            self._send(turn, now_ms + self._delay_ms[turn])
        elif self._unsent:
            self._send(self._unsent.popleft(), now_ms)

    def _send(self, row: int, earliest_ms: float) -> None:
        workload, overheads = self._workload, self._overheads
        self.sent_ms[row] = max(earliest_ms, 1000 * (workload.arrival_s[row] - workload.arrival_s.min()))
        front_ms = (
            overheads.request_ms + overheads.accept_ms + workload.isl[row] * overheads.tokenize_us / 1000
        )
        heapq.heappush(self.arrivals, (self.sent_ms[row] + front_ms, row))


def batch_of(step: Any, scheduler: Any) -> Batch:
    batch, cache = Batch(), scheduler.kv_cache_manager
    for name, tokens in step.num_scheduled_tokens.items():
        request = scheduler.requests[name]
        if tokens == 1 and request.num_computed_tokens > request.num_prompt_tokens:
            batch.decodes += 1
            batch.context_tokens += request.num_computed_tokens
        else:
            batch.chunks.append((tokens, request.num_computed_tokens - tokens))
            batch.prompt_tokens += tokens
    if batch.decodes:
        common = cache.get_num_common_prefix_blocks(next(iter(step.num_scheduled_tokens)))[0]
        batch.shared_tokens = (batch.decodes - 1) * common * scheduler.block_size
    return batch


def run_by_vllm(model: Any, deployment: Deployment, workload: Workload) -> tuple[float, float, float]:
    """Returns the hit rates of the GPU and the host, as vLLM's metrics count them, and the median TTFT."""
    from vllm.sampling_params import SamplingParams
    from vllm.utils.hashing import sha256
    from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
    from vllm.v1.outputs import ModelRunnerOutput
    from vllm.v1.request import Request

    init_none_hash(sha256)
    group = deployment.main
    scheduler, worker, clients = vllm_scheduler(model, group), Worker(group), Clients(deployment, workload)
    hasher = get_request_block_hasher(group.settings.block_size, sha256)
    now_ms, hits, in_flight = 0.0, np.zeros(2), deque[Any]()
    while clients.arrivals or scheduler.has_requests() or in_flight:
        if not (scheduler.has_requests() or in_flight):
            now_ms = max(now_ms, clients.arrivals[0][0])
        while clients.arrivals and clients.arrivals[0][0] <= now_ms:
            row = heapq.heappop(clients.arrivals)[1]
            sampling = SamplingParams(max_tokens=int(workload.osl[row]), ignore_eos=True)
            scheduler.add_request(Request(str(row), clients.prompt(row), sampling, None, block_hasher=hasher))
        has_tokens = False
        if scheduler.has_requests():
            step = scheduler.schedule()
            names, has_tokens = list(step.num_scheduled_tokens), step.total_num_scheduled_tokens > 0
            now_ms, time, report = worker.launch(step, batch_of(step, scheduler), now_ms)
            tokens = [
                [int(clients.token[int(n)])] * (not scheduler.requests[n].is_prefill_chunk) for n in names
            ]
            places = {name: place for place, name in enumerate(names)}
            output = ModelRunnerOutput(names, places, sampled_token_ids=tokens, kv_connector_output=report)
            in_flight.append((step, output, worker.gpu_free_ms * has_tokens, time.send_ms))
        if len(in_flight) > group.settings.overlap_scheduling or not scheduler.has_requests():
            step, output, end_ms, send_ms = in_flight.popleft()
            now_ms = max(now_ms, end_ms)
            for outputs in scheduler.update_from_output(step, output).values():
                for each in outputs.outputs:
                    row = int(each.request_id)
                    if stats := each.prefill_stats:
                        clients.ttft_ms[row] = now_ms + send_ms - clients.sent_ms[row]
                        hits += stats.num_local_cached_tokens, stats.num_external_cached_tokens
                    if each.finished:
                        clients.answered(row, now_ms + send_ms)
        now_ms += SLEEP_MS * (not has_tokens and scheduler.has_requests())
    on_gpu, on_host = hits / workload.isl.sum()
    return on_gpu, on_host, float(np.median(clients.ttft_ms))


def main() -> None:
    os.environ |= OFFLINE | {"CUDA_VISIBLE_DEVICES": "", "VLLM_LOGGING_LEVEL": "ERROR"}
    from vllm.config import ModelConfig

    failed = False
    print(f"{'perfdb and vLLM':16}{'GPU hits':>16}{'host hits':>16}{'median TTFT, ms':>24}")
    with tempfile.TemporaryDirectory() as folder, perfdb.connect() as db:
        assert isinstance(db, Database)
        Path(folder, "config.json").write_text(json.dumps(MODEL_CONFIG | {"max_position_embeddings": 32768}))
        model = ModelConfig(model=folder, skip_tokenizer_init=True, dtype="bfloat16", enforce_eager=True)
        for name in sys.argv[1:] or CASES:
            query: dict[str, Any] = SERVER | LOAD | CASES[name]
            ours, fields = db.simulate(**query), SimulateFields.parse(query)
            workload = workload_of(fields)
            deployment = deployment_of(db.catalog.now(), db.models, fields, workload)
            on_gpu, on_host, ttft_ms = run_by_vllm(model, deployment, workload)
            error = ours.ttft.p50_ms / ttft_ms - 1
            print(
                f"{name:16}{ours.gpu_cache_hit_rate:9.1%}{on_gpu:7.1%}{ours.host_cache_hit_rate:9.1%}"
                f"{on_host:7.1%}{ours.ttft.p50_ms:9.1f}{ttft_ms:8.1f}{error:+7.1%}",
                flush=True,
            )
            points = max(abs(ours.gpu_cache_hit_rate - on_gpu), abs(ours.host_cache_hit_rate - on_host))
            failed |= points > MOST_POINTS or abs(error) > MOST_TTFT_ERROR
    sys.exit(failed)


if __name__ == "__main__":
    main()
