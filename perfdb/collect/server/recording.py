"""What a client saw of a run."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from perfdb.model.arrays import Floats
from perfdb.serving.workloads.gaps import Gaps
from perfdb.serving.workloads.latencies import Latencies
from perfdb.serving.workloads.workload import Ints, Workload

# The causes of failure. A status other than 200 is one too, as in "HTTP 503".
TIMEOUT = "timeout"
NO_CONNECTION = "no connection"
DISCONNECTED = "disconnected"
STREAM_ERROR = "error in the stream"
BAD_STREAM = "malformed stream"
NO_TOKENS = "no tokens"
OUT_OF_SOCKETS = "client out of sockets"
# These two are of a run that was stopped, and are no fault of the server.
CUT_OFF = "cut off"
NOT_SENT = "not sent"


@dataclass(frozen=True, eq=False, slots=True)
class Answer:
    """What came of one request. Times are in seconds from the start of the run."""

    sent_s: float = math.nan
    ended_s: float = math.nan
    token_s: Floats = field(default_factory=lambda: np.empty(0))  # one a token; a chunk's have the same
    prompt_tokens: int | None = None  # as the server counted them
    cached_tokens: int | None = None
    is_counted: bool = False  # the number of its tokens is the server's word, and not that of its chunks
    cause: str | None = None  # of its failure; it keeps the tokens that came before
    detail: str = ""
    is_repeatable: bool = False  # its very tokens are known, so that a next turn can hold them

    @property
    def last_s(self) -> float:
        """The time of its last token, or of its failure. A delay before the next turn counts from then."""
        return self.ended_s if self.cause else float(self.token_s[-1])

    @property
    def error(self) -> str | None:
        return f"{self.cause}: {self.detail}" if self.detail else self.cause


@dataclass(eq=False)
class Recording(Latencies):
    """An answer for each request of the workload, in its order. One that failed has no latencies."""

    workload: Workload
    answers: list[Answer]
    processes: int
    behind_s: float  # how long the busiest of them could not keep up with its streams
    interrupted: bool  # by Ctrl-C

    def __post_init__(self) -> None:
        whole = [np.full(1, np.nan) if answer.cause else answer.token_s for answer in self.answers]
        first_ms, last_ms = (1000 * np.array([times[end] for times in whole]) for end in (0, -1))
        self.osl = np.where(np.isnan(first_ms), self.workload.osl, [len(times) for times in whole])
        self.sent_ms = 1000 * np.array([answer.sent_s for answer in self.answers])
        self.ttft_ms, self.e2e_ms = first_ms - self.sent_ms, last_ms - self.sent_ms
        self.tpot_ms = (last_ms - first_ms) / np.where(self.osl > 1, self.osl - 1, np.nan)

    @property
    def isl(self) -> Ints:
        """The server's count of each prompt, where it gave one."""
        counted = np.array([answer.prompt_tokens or 0 for answer in self.answers])
        return np.where(counted > 0, counted, self.workload.isl)

    @property
    def late_ms(self) -> Floats:
        """How long after it was due each request was sent, in an open loop."""
        workload = self.workload
        due_s = workload.arrival_s - workload.arrival_s.min()
        if sessions := workload.sessions:
            ended_s = np.array([answer.last_s for answer in self.answers])[sessions.previous]
            due_s = np.where(workload.is_first_turn, due_s, np.maximum(due_s, ended_s + sessions.delay_s))
        return np.asarray(self.sent_ms - 1000 * due_s)

    @property
    def failures(self) -> dict[str, int]:
        """The number of requests for each cause, the commonest first. Stopping a run fails none."""
        causes = Counter(answer.cause for answer in self.answers if answer.cause)
        return {cause: count for cause, count in causes.most_common() if cause not in (CUT_OFF, NOT_SENT)}

    @cached_property
    def gaps(self) -> Gaps:
        values_ms = np.concatenate(self.gaps_ms)
        return Gaps(values_ms, np.ones(len(values_ms)))

    def long_gaps(self, limit_ms: float) -> Floats:
        return np.array([np.count_nonzero(gaps_ms > limit_ms) for gaps_ms in self.gaps_ms], float)

    @cached_property
    def gaps_ms(self) -> list[Floats]:
        """Each request's own gaps."""
        return [np.empty(0) if answer.cause else 1000 * np.diff(answer.token_s) for answer in self.answers]
