"""A request as a scheduler sees it, and the batches made of requests."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Span(NamedTuple):
    """Blocks `start` to `end` of every request that has this `content` there.

    A conversation is one span, which each turn fills further. So a request may leave its last span early.
    """

    content: int
    start: int
    end: int


@dataclass(slots=True, eq=False)
class Request:
    index: int  # its place in the workload
    isl: int
    osl: int
    shared: tuple[Span, ...] = ()  # the start of its tokens that other requests have too
    shared_end: int = 0  # in blocks; it lies in the output if the next turn continues that
    fixed_blocks: int = 0  # for state that stops growing: sliding windows and recurrent layers
    prefill_blocks: int = 0  # that must be free besides, to compute its prompt
    is_transferred: bool = False  # another replica prefilled it, and has sent its cache

    # While it decodes, `Decoding` counts these two for it.
    computed: int = 0  # tokens that are in the cache
    generated: int = 0

    cached_tokens: int | None = None  # of its prompt, those found in the cache when it was first admitted
    host_cached_tokens: int = 0  # of those, the ones that were loaded from the host cache
    preemptions: int = 0


@dataclass(slots=True)
class Batch:
    """What one attention rank computes in a step."""

    decodes: int = 0
    context_tokens: float = 0  # of all the decodes, the new tokens included
    chunks: list[tuple[int, int]] = field(default_factory=list)  # of prompts: new tokens, and tokens before
    prompt_tokens: int = 0
    starting: list[Request] = field(default_factory=list)  # this step ends their prefill
    has_preempted: bool = False
    shared_tokens: int = 0  # of context_tokens, those in blocks that an earlier request holds too
    prefix_tokens: int = 0  # the distinct ones among those

    @property
    def repeats(self) -> bool:
        """Tells whether the next batch is the same, unless a request arrives or ends, or the cache fills."""
        return not (self.chunks or self.starting or self.has_preempted)
