"""CUDA graphs are captured here, and timed between events: alone, or chained on a GPU that stays busy.

A chained call is one of many in a graph, which is how a model's step runs it. A lone call also pays for a
launch, and is over before the GPU has lowered its clock to stay under its power cap.
"""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from perfdb.collect.jobs import FatalError

KEPT_BYTES = 4 * 2**30  # freeing and allocating for every shape would take longer than timing it
HEAD_START_CYCLES = 150_000  # about 80 us: longer than the host takes to queue one sample
Call = Callable[[], Any]

L2_MULTIPLE = 2  # the inputs together are this many times L2, so that none is still there at its next turn
MAX_CALLS = 128  # so inputs under about 1 MB stay in L2, as a step's small tensors do
REPLAY_MS = 1.0  # beside this, the few microseconds between two replays do not count
BRIDGE_MS = 6.0  # about what the host takes between two uses of the GPU; an H100's clock recovers in 10 ms
# A chain first runs for a multiple of the time since the last one ran, up to what a cold H100 needs.
WARM_UP_MULTIPLE, MAX_WARM_UP_S = 2, 0.5


def head_start(samples: int = 1) -> None:
    """Keep the GPU waiting while the host queues so many samples."""
    torch.cuda._sleep(samples * HEAD_START_CYCLES)


def timed(run: Callable[[], Any], before: Callable[[], Any], count: int) -> list[float]:
    """The milliseconds of `count` runs, each after an untimed `before()`."""
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
    head_start(4)
    for start, end in events:
        before()
        start.record()
        run()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in events]


def captured(call: Callable[[], Any]) -> torch.cuda.CUDAGraph:
    """`torch.cuda.graph` would also collect garbage, which takes longer than a whole measurement."""
    if torch.cuda.memory_reserved() > KEPT_BYTES:  # earlier graphs' pools cannot be freed while capturing
        torch.cuda.empty_cache()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        try:
            call()
        finally:
            graph.capture_end()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        cause = error.__context__ or error  # ending a spoilt capture raises a second error
        raise FatalError(  # torch may be left as if it still captured
            "a CUDA graph cannot capture it, as when it waits for the GPU; --timing eager needs no graph. "
            + str(cause).partition("\n")[0]
        ).with_traceback(cause.__traceback__) from None
    return graph


class Chain(NamedTuple):
    graph: torch.cuda.CUDAGraph
    calls: list[Call]  # in the graph's order; they own its inputs
    replay_ms: float  # roughly


class SustainedLoad:
    """Times one chain after another. The last chain keeps the GPU busy while the host prepares the next."""

    def __init__(self) -> None:
        self._chain: Chain | None = None
        self._last_timed_at = -math.inf

    def timer(self, new_call: Callable[[], Call]) -> Callable[[int], list[float]]:
        paused_s = time.monotonic() - self._last_timed_at
        chain = self._chain = self._build(new_call)
        self._keep_busy(1e3 * min(WARM_UP_MULTIPLE * paused_s, MAX_WARM_UP_S))
        torch.cuda.synchronize()

        def draw(count: int) -> list[float]:
            replays_ms = timed(chain.graph.replay, lambda: None, count)
            self._keep_busy(BRIDGE_MS)
            self._last_timed_at = time.monotonic()
            return [replay_ms / len(chain.calls) for replay_ms in replays_ms]

        return draw

    def release(self) -> None:
        """Give up the last chain's memory."""
        self._chain = None

    def _keep_busy(self, duration_ms: float) -> None:
        """Queues replays, and returns at once."""
        if self._chain:
            for _ in range(math.ceil(duration_ms / self._chain.replay_ms)):
                self._chain.graph.replay()

    def _build(self, new_call: Callable[[], Call]) -> Chain:
        """A graph that goes round copies of a call, each with inputs of its own."""
        self._keep_busy(BRIDGE_MS)
        copies = _copies(new_call)
        (call_ms,) = timed(copies[0], head_start, 1)
        rounds = min(math.ceil(REPLAY_MS / (call_ms * len(copies))), MAX_CALLS // len(copies))
        calls = copies * rounds

        def run_all() -> None:
            for call in calls:
                call()

        self._keep_busy(BRIDGE_MS)
        return Chain(captured(run_all), calls, call_ms * len(calls))


def _copies(new_call: Callable[[], Call]) -> list[Call]:
    allocated = torch.cuda.memory_allocated()
    copies = [new_call()]
    input_bytes = max(1, torch.cuda.memory_allocated() - allocated)
    wanted = math.ceil(L2_MULTIPLE * torch.cuda.get_device_properties(0).L2_cache_size / input_bytes)
    copies += [new_call() for _ in range(min(wanted, MAX_CALLS) - 1)]
    for call in copies:
        call()  # a first call may set things up, which must stay out of the graph
    return copies
