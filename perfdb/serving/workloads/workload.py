"""Requests as arrays, with an entry a request."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from perfdb.model.arrays import Floats, Mask

Ints = NDArray[np.int64]


class Prefix(NamedTuple):
    """The start of a prompt that others may share, as segments.

    Token `t`, for `t < tokens`, lies in segment `segment_ids[t // segment_tokens]`. Two prompts are equal
    for as long as both have a prefix and their segments' ids are equal.
    """

    segment_ids: tuple[int, ...]
    segment_tokens: int
    tokens: int  # at most the prompt's length
    is_hashed: bool = True  # the ids describe a logged prompt, and do not name one that is in lasting use
    copy: int = 0  # of a repeated load; equal ids in different copies stand for different tokens

    def common_tokens(self, other: "Prefix") -> int:
        """Returns the tokens that both start with. It bisects, since slices compare far faster than ids."""
        if self.copy != other.copy:
            return 0
        ours, theirs = self.segment_ids, other.segment_ids
        low, high = 0, min(len(ours), len(theirs))
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if ours[low:middle] == theirs[low:middle] else (low, middle - 1)
        return min(low * min(self.segment_tokens, other.segment_tokens), self.tokens, other.tokens)


def shared_start(prefix_id: int, tokens: int) -> Prefix:
    return Prefix((prefix_id,), tokens, tokens, is_hashed=False)


@dataclass(frozen=True, eq=False)
class Sessions:
    """Which requests are turns of one conversation. A session's turns are in the order of their rows."""

    number: Ints  # of each request's session; a request that is in none has a number of its own
    delay_s: Floats  # for which a later turn waits after the answer before it
    labels: NDArray[np.object_] | None = None  # each request's session_id, where a trace names them

    @cached_property
    def previous(self) -> Ints:
        """It has the row of the turn before each, or -1."""
        order = np.argsort(self.number, kind="stable")
        previous = np.full(len(order), -1)
        previous[order[1:]] = np.where(np.diff(self.number[order]) == 0, order[:-1], -1)
        return previous

    @cached_property
    def first(self) -> Ints:
        """It has the row of the first turn of each request's session."""
        _, rows, places = np.unique(self.number, return_index=True, return_inverse=True)
        return rows[places]

    def take(self, rows: Ints) -> "Sessions":
        return Sessions(
            self.number[rows], self.delay_s[rows], None if self.labels is None else self.labels[rows]
        )


@dataclass(frozen=True, eq=False)
class Workload:
    """Requests in the user's order, which need not be that of arrival. The first need not arrive at 0.

    With a `concurrency` the loop is closed: so many clients each send the next request, in order, as soon
    as their last is answered, but never before its `arrival_s`. A client stays with a session to its end.

    A later turn is sent `delay_s` after the answer before it ends, but never before its `arrival_s`. One that
    has no time of its own has the `arrival_s` of the turn before.
    """

    arrival_s: Floats
    isl: Ints
    osl: Ints
    prefixes: tuple[Prefix | None, ...] | None = None  # None if no prompts share anything but as turns
    concurrency: int | None = None
    warnings: tuple[str, ...] = ()  # from reading it, for the answer to pass on
    is_benchmark: bool = False  # its requests ask for outputs of exactly their length
    sessions: Sessions | None = None

    def __len__(self) -> int:
        return len(self.isl)

    @property
    def previous_turn(self) -> Ints:
        """It has the row of the turn before each request, or -1."""
        return self.sessions.previous if self.sessions else np.full(len(self), -1)

    @property
    def next_turn(self) -> Ints:
        """It has the row of the turn after each request, or -1."""
        previous, following = self.previous_turn, np.full(len(self), -1)
        following[previous[previous >= 0]] = np.flatnonzero(previous >= 0)
        return following

    @property
    def is_first_turn(self) -> Mask:
        return self.previous_turn < 0

    @property
    def is_timed(self) -> Mask:
        """Tells which requests have a time of their own, and do not just follow an answer."""
        previous = self.previous_turn
        return (previous < 0) | (self.arrival_s > self.arrival_s[previous])

    @property
    def starts(self) -> Ints:
        """It has the rows of the first turns and lone requests, in the order in which they are sent."""
        rows = np.flatnonzero(self.is_first_turn)
        return rows if self.concurrency else rows[np.argsort(self.arrival_s[rows], kind="stable")]

    @property
    def users(self) -> int:
        """It counts the clients of a closed loop of sessions that keeps to no times, and is otherwise 0."""
        return self.concurrency if self.sessions and self.concurrency and not np.ptp(self.arrival_s) else 0

    @property
    def delays_s(self) -> Floats:
        """It has how long each request's client waits, once it is free, before it sends that.

        Users join one by one, over the pauses of a mean session. All at once, they would open with a burst
        of first turns and then stay in step, which no service sees.
        """
        if not self.sessions:
            return np.zeros(len(self))
        delays_s, starts = np.where(self.is_first_turn, 0, self.sessions.delay_s), self.starts
        if len(opening := starts[: self.users]):
            delays_s[opening] = np.linspace(0, delays_s.sum() / len(starts), len(opening), endpoint=False)
        return delays_s

    @property
    def shares_tokens(self) -> bool:
        """Tells whether a prefix cache can be of any use."""
        return self.prefixes is not None or bool(self.kept_tokens.any())

    @cached_property
    def kept_tokens(self) -> Ints:
        """It has the tokens at the start of each prompt that are the prompt and output of the turn before.

        A prompt that is too short for both keeps that prompt alone, as when reasoning is not sent back. One
        that is no longer than that prompt starts anew, and so does one whose hashes differ from its hashes.
        """
        previous = self.previous_turn
        prompt, conversation = self.isl[previous], (self.isl + self.osl)[previous]
        kept = np.where(self.isl >= conversation, conversation, prompt)
        kept[(previous < 0) | (self.isl <= prompt)] = 0
        if self.prefixes:
            for row in np.flatnonzero(kept).tolist():
                if _differ(self.prefixes[previous[row]], self.prefixes[row]):
                    kept[row] = 0
        return kept

    @cached_property
    def repeated_tokens(self) -> Ints:
        """It has `kept_tokens`, or for a turn that leaves its conversation, the tokens up to there."""
        repeated, previous = self.kept_tokens.copy(), self.previous_turn
        if prefixes := self.prefixes:
            for row in np.flatnonzero((previous >= 0) & (repeated == 0)).tolist():
                if (before := prefixes[previous[row]]) and (after := prefixes[row]):
                    repeated[row] = before.common_tokens(after)
        return repeated

    @property
    def requests_per_s(self) -> float | None:
        """It is the mean rate of an open loop whose requests do not all arrive at once.

        Turns that wait for answers count with the turn that set them off, as they do in the steady state.
        """
        return self._rate(self.is_timed, len(self))

    @property
    def sessions_per_s(self) -> float | None:
        """It is the mean rate at which sessions begin in an open loop."""
        return self._rate(self.is_first_turn, int(self.is_first_turn.sum()))

    def _rate(self, is_timed: Mask, count: int) -> float | None:
        span_s, timed = float(np.ptp(self.arrival_s[is_timed])), int(is_timed.sum())
        return (timed - 1) / span_s * (count / timed) if span_s and self.concurrency is None else None

    def faster(self, multiplier: float) -> Self:
        """The delays between turns stay as they are."""
        return replace(self, arrival_s=self.arrival_s / multiplier)

    def starting_at(self, start_s: Floats) -> Self:
        """Gives the first turns these times, in the order of their rows. Later turns' gaps become delays."""
        if not (sessions := self.sessions):
            return replace(self, arrival_s=start_s)
        is_first, arrival_s = self.is_first_turn, np.zeros(len(self))
        arrival_s[is_first] = start_s
        gap_s = np.where(is_first, 0, self.arrival_s - self.arrival_s[sessions.previous])
        sessions = replace(sessions, delay_s=sessions.delay_s + gap_s)
        return replace(self, arrival_s=arrival_s[sessions.first], sessions=sessions)

    def as_sent(self, sent_s: Floats) -> Self:
        """Sends each request when a run did, with a client of its own. A turn still waits for an answer."""
        sessions = self.sessions and replace(self.sessions, delay_s=np.zeros(len(self)))
        return replace(self, arrival_s=sent_s, concurrency=len(self), sessions=sessions)

    def take(self, rows: Ints) -> Self:
        """The rows of one session must stay in their order."""
        return replace(
            self,
            arrival_s=self.arrival_s[rows],
            isl=self.isl[rows],
            osl=self.osl[rows],
            prefixes=self.prefixes and tuple(self.prefixes[row] for row in rows.tolist()),
            sessions=self.sessions and self.sessions.take(rows),
        )

    def first(self, count: int) -> Self:
        """Keeps the requests that arrive first. Turns with a delay count as arriving with the one before."""
        return self.take(np.sort(np.argsort(self.arrival_s, kind="stable")[:count]))

    def heavier(self, factor: float) -> Self:
        """Returns so many times the traffic: a higher rate, or more clients with as many requests each."""
        if not self.concurrency:
            return self.faster(factor)
        more = self.repeated(math.ceil(factor)).stretch(0, math.ceil(factor * len(self.starts)))
        return replace(more.faster(factor), concurrency=math.ceil(round(factor * self.concurrency, 9)))

    def stretch(self, first: int, end: int) -> Self:
        """Keeps the sessions or lone requests from the `first` to start, up to but not the `end`."""
        return self._begun_by(self.starts[first:end])

    def busiest(self, count: int) -> Self:
        """Keeps the `count` sessions or lone requests in a row whose tokens arrive at the highest rate."""
        if len(starts := self.starts) <= count:
            return self
        tokens = np.cumsum((self.isl / self.isl.mean() + self.osl / self.osl.mean())[starts])
        spans_s = self.arrival_s[starts[count:]] - self.arrival_s[starts[:-count]]
        first = int(np.argmin(spans_s / (tokens[count:] - tokens[:-count])))
        return self.stretch(first, first + count)

    def share(self, kept: int, of: int) -> Self:
        """Keeps the first `kept` of every `of` sessions or lone requests, and that share of the clients."""
        starts = self.starts
        share = self._begun_by(starts[np.arange(len(starts)) % of < kept])
        return replace(share, concurrency=self.concurrency and math.ceil(self.concurrency * kept / of))

    def _begun_by(self, starts: Ints) -> Self:
        number = self.sessions.number if self.sessions else np.arange(len(self))
        return self.take(np.flatnonzero(np.isin(number, number[starts])))

    def repeated(self, times: int) -> Self:
        """Returns the load so many times in a row, at its own rate.

        Each copy has sessions and hashed prompts of its own, so that none finds an earlier copy in the cache.
        """
        rows, copy = np.tile(np.arange(len(self)), times), np.repeat(np.arange(times), len(self))
        rate = replace(self, concurrency=None).requests_per_s
        whole = self.take(rows)
        sessions = whole.sessions and Sessions(
            whole.sessions.number + copy * (whole.sessions.number.max() + 1), whole.sessions.delay_s
        )
        return replace(
            whole,
            arrival_s=whole.arrival_s + copy * (len(self) / rate if rate else 0),
            prefixes=whole.prefixes and tuple(map(_of_copy, whole.prefixes, copy.tolist(), repeat(times))),
            sessions=sessions,
        )


def _differ(before: Prefix | None, after: Prefix | None) -> bool:
    """Only hashes can tell that a turn leaves its conversation. That of a partial block tells nothing."""
    if not (before and after and before.is_hashed and after.is_hashed):
        return False
    whole = min(before.tokens, after.tokens) // before.segment_tokens
    return before.segment_ids[:whole] != after.segment_ids[:whole]


def _of_copy(prefix: Prefix | None, copy: int, times: int) -> Prefix | None:
    return prefix._replace(copy=prefix.copy * times + copy) if prefix and prefix.is_hashed else prefix


class Metric(NamedTuple):
    """One statistic of a run's requests."""

    latency: str  # ttft_ms, tpot_ms, itl_ms or e2e_ms
    percentile: float | None  # None for the mean

    @property
    def name(self) -> str:
        """Names it in the form "p99 TTFT"."""
        statistic = "mean" if self.percentile is None else f"p{self.percentile:g}"
        return f"{statistic} {self.latency.removesuffix('_ms').upper()}"

    def of(self, values: Floats) -> float:
        """NaN marks a request that has no such latency."""
        known = values[~np.isnan(values)]
        if not len(known):
            return float("nan")
        return float(known.mean() if self.percentile is None else np.percentile(known, self.percentile))


@dataclass(frozen=True, eq=False)
class MeasuredRun:
    """What a real engine did with a workload.

    A run with each request's latencies has `ttft_ms` and `tpot_ms`, NaN where one is not known. A run that
    was saved as a summary has `summary` instead, and a synthetic workload like the one that it describes.
    Requests whose `warm_up` is true are to be replayed, but not fitted.
    """

    name: str
    workload: Workload
    warm_up: NDArray[np.bool_]
    ttft_ms: Floats | None = None
    tpot_ms: Floats | None = None
    summary: Mapping[Metric, float] = field(default_factory=dict)
    acceptance_length: float | None = None  # where the benchmark reports speculative decoding's
    sent_s: Floats | None = None  # when each request was really sent, if that is known
    token_ids: bool = False  # its prompts were sent as ids

    def measured(self, metric: Metric) -> float:
        """Returns the metric of the requests after the warm-up, or NaN if the run does not tell."""
        values = {"ttft_ms": self.ttft_ms, "tpot_ms": self.tpot_ms}.get(metric.latency)
        return self.summary.get(metric, float("nan")) if values is None else metric.of(values[~self.warm_up])
