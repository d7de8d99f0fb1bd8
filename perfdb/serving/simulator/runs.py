"""When the host and the GPU are done with a step, or with a run of like steps.

With overlap, the host forms the next batch as soon as it has launched this one and the GPU has ended the one
before. So a request that arrives during a step joins the step after next. Without, it waits for the GPU.
"""

import math

from perfdb.serving.cost.step_model import StepTime


class StepRun:
    """`steps` steps of one batch, formed at `formed_ms` for a GPU that is free from `free_ms`."""

    __slots__ = (
        "_lag",
        "_origin_ms",
        "_pace_growth_ms",
        "_pace_ms",
        "begin_ms",
        "launched_ms",
        "steps",
        "time",
    )

    def __init__(self, time: StepTime, formed_ms: float, free_ms: float, overlap: bool, steps: int) -> None:
        gpu_ms, host_ms, launch_ms, _, growth_ms, linear_steps, _ = self.time = time
        self.begin_ms = formed_ms if formed_ms > free_ms else free_ms
        launched_ms = self.launched_ms = formed_ms + host_ms + launch_ms
        # The pace is the time from one step to the next: that of the GPU or the host, whichever is slower.
        gpu_pace_ms = gpu_ms if overlap else host_ms + gpu_ms
        if gpu_pace_ms >= host_ms + launch_ms:
            self._pace_ms, self._pace_growth_ms = gpu_pace_ms, growth_ms
        else:
            self._pace_ms, self._pace_growth_ms = host_ms + launch_ms, 0
            if growth_ms:
                linear_steps = min(linear_steps, (self._pace_ms - gpu_pace_ms) // growth_ms + 1)
        self.steps = steps if steps < linear_steps else int(linear_steps)
        if overlap:
            self._lag, self._origin_ms = 1, free_ms if free_ms > launched_ms else launched_ms
        else:
            self._lag, self._origin_ms = 0, formed_ms

    def ready_ms(self, steps: int) -> float:
        """When the host forms the batch that follows so many steps."""
        paces = steps - self._lag
        return self._origin_ms + paces * (self._pace_ms + self._pace_growth_ms * (paces - 1) / 2)

    def end_ms(self, steps: int) -> float:
        """When the GPU ends so many steps."""
        return self.ready_ms(steps) + self._lag * (self.time.gpu_ms + (steps - 1) * self.time.growth_ms)

    def cut(self, arrival_ms: float, more_steps: int = 0) -> None:
        """End the run `more_steps` after the first step after which the host sees what arrives then."""
        if self.steps == 1 or arrival_ms >= self.ready_ms(self.steps):
            return
        # The root of ready_ms(paces + lag) = arrival_ms, in the form that holds when there is no growth.
        wait_ms, growth_ms = max(0, arrival_ms - self._origin_ms), self._pace_growth_ms
        linear_ms = self._pace_ms - growth_ms / 2
        paces = 2 * wait_ms / (linear_ms + math.sqrt(linear_ms**2 + 2 * growth_ms * wait_ms))
        self.steps = min(self.steps, max(1, math.ceil(paces) + self._lag) + more_steps)


class PromptStep(StepRun):
    """A step with a prompt. The GPU begins with the first kernel, and ends no sooner than the last launch."""

    __slots__ = ("_end_ms",)

    def __init__(self, time: StepTime, formed_ms: float, free_ms: float, overlap: bool) -> None:
        gpu_ms, host_ms, launch_ms, _, _, _, queued_ms = self.time = time
        self.steps, self.begin_ms = 1, formed_ms if formed_ms > free_ms else free_ms
        launched_ms = self.launched_ms = formed_ms + host_ms + launch_ms
        self._end_ms = max(free_ms + gpu_ms, formed_ms + host_ms + gpu_ms, launched_ms)
        if queued_ms < gpu_ms:  # the last kernel is launched once the queue has room for it
            self.launched_ms = max(launched_ms, self._end_ms - queued_ms)
        self._origin_ms = max(free_ms, self.launched_ms) if overlap else self._end_ms

    def ready_ms(self, steps: int) -> float:
        return self._origin_ms

    def end_ms(self, steps: int) -> float:
        return self._end_ms
