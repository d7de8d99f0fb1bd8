"""Capturing CUDA graphs, and timing between CUDA events."""

from collections.abc import Callable
from typing import Any

import torch

from perfdb.collect.worker.jobs import FatalError

KEPT_BYTES = 4 * 2**30  # freeing and allocating for every shape would take longer than timing it
HEAD_START_CYCLES = 150_000  # about 80 us: longer than the host takes to queue one sample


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
