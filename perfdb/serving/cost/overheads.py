"""What an engine adds to its kernels, and how far real runs lie from the simulation."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any, Literal, NamedTuple

TYPICAL = "typical"  # the constants for the tables of any other framework


class Overheads(NamedTuple):
    """The constants of an engine's front end, of its host, and of its kernels in a running server."""

    request_ms: float  # HTTP, and the hops between processes, on the way to a first token
    accept_ms: float  # to parse and check a request; the front end takes one at a time
    tokenize_us: float  # more of that for each token of its prompt
    send_us: float  # to detokenise and send a request's token; a step's requests take turns

    step_ms: float  # host time to schedule and prepare any step
    sequence_us: float  # more of it for each request in the step
    piecewise_launch_ms: float  # host time a layer where graphs cover all of a step but its attention
    launch_ms: float  # host time a layer in a step that no graph covers
    expert_launch_ms: float  # more of that for a layer with experts
    recurrent_launch_ms: float  # more for a recurrent layer with a prompt, which no graph covers
    launch_lead_ms: float  # the launching that CUDA's queue holds; a host further ahead waits for the GPU

    gap_ms: float  # GPU time a step outside the model: copying inputs in, and tokens out
    sync_us: float  # a collective's wait for the slowest GPU, for each doubling of the GPUs
    decode_scale: float  # the time of a decode's GEMMs and collectives in a server, over that in the tables
    attention_scale: float  # likewise, for a decode's attention
    prefill_scale: float  # likewise, for the GEMMs and collectives of a step with a prompt
    prompt_attention_scale: float  # likewise, for a prompt's attention
    mixed_scale: float  # a decode's attention in a step with a prompt, whose kernel suits it less, over alone
    # Reading a cached token that another request of the step reads too, over any other, if no rows tell.
    shared_scale: float


class ErrorRange(NamedTuple):
    """Measured over simulated latency: the 5th and 95th percentiles."""

    low: float
    high: float


class Accuracy(NamedTuple):
    ttft: ErrorRange
    tpot: ErrorRange

    def end_to_end(self, ttft_share: float) -> ErrorRange:
        """Of a request that spends this share of its time waiting for its first token."""
        pairs = zip(self.ttft, self.tpot, strict=True)
        return ErrorRange(*(ttft_share * first + (1 - ttft_share) * later for first, later in pairs))


def overheads_of(framework: str) -> Overheads:
    engines = _fitted()["overheads"]
    return Overheads(**engines.get(framework, engines[TYPICAL]))


def accuracy_on(runs: Literal["recorded", "published"]) -> Accuracy:
    """Recorded runs state every setting. Published ones state few, which is most of their error."""
    ranges = _fitted()["accuracy"][runs]
    return Accuracy(ErrorRange(*ranges["ttft"]), ErrorRange(*ranges["tpot"]))


@cache
def _fitted() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("overheads.toml").read_text(encoding="utf-8"))
