"""What a serving engine adds to its kernels. `python -m benchmarks.serving_accuracy` fits these numbers."""

from typing import Any, NamedTuple


class Constants(NamedTuple):
    """Each is a number, or an array with an entry a run."""

    kernel_us: Any  # the fixed cost of a kernel that has no table, such as a norm
    launch_ms: Any  # host time a layer in a step with a prompt, which no CUDA graph covers
    sequence_us: Any  # host time a step for each running request: scheduling and detokenising
    request_ms: Any  # host time before a first token: HTTP, tokenising and streaming
    steps_ahead: Any  # prompt steps that a request waits for when it arrives among others
    burst_share: Any  # of requests, those that arrive all at once, as at the start of a run


class Engine(NamedTuple):
    constants: Constants
    reserves_output: bool = True  # it admits a request only if the cache has room for its whole output
    fp8_cache_with: tuple[str, ...] = ("fp8",)  # the weight types under which the cache is usually fp8


ENGINES = {
    "trtllm": Engine(Constants(0.912, 0.832, 11.8, 54.3, 1.73, 0.0953), fp8_cache_with=("fp8", "fp8_block")),
    "vllm": Engine(Constants(1.16, 0.73, 9.8, 27.4, 1.41, 0.04), reserves_output=False),
    "sglang": Engine(Constants(0.94, 0.65, 15.5, 83.8, 3.76, 0.139), reserves_output=False),
}
TYPICAL = Engine(Constants(1.01, 0.73, 12.1, 49.5, 2.09, 0.0812))  # for tables of any other framework

# Measured over estimated latency on held-out runs: the 5th and 95th percentiles.
TTFT_RANGE = (0.69, 4.8)
TPOT_RANGE = (0.72, 1.23)
