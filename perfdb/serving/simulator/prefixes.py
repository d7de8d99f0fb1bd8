"""From the prefixes and sessions of a workload to the runs of cache blocks that its requests share.

The requests form a tree, which branches where their tokens part. Each edge would be a span, but a turn would
then have a span for every turn before it. So edges that one session passes one after another are joined.
"""

from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from perfdb.core.errors import PerfDBError
from perfdb.core.limits import MAX_SHARED_SPANS
from perfdb.serving.engines.scheduling.request import Span
from perfdb.serving.workloads.workload import Prefix, Workload

MANY = -1  # as the session of a node that several have


class Shared(NamedTuple):
    """The start of a request's tokens that other requests have too."""

    spans: tuple[Span, ...]
    end: int  # in blocks


NOTHING = Shared((), 0)


@dataclass(slots=True, eq=False)
class _Node:
    """The blocks from its parent's end to its own."""

    parent: "_Node | None"
    end: int
    session: int  # of the requests that have them
    first_row: int  # of those requests
    last_leaving: int = -1  # the last row that shares no more than this
    children: int = 0
    span_end: int = 0  # of the edges that are joined with it
    shared: Shared = NOTHING

    def note(self, session: int, row: int) -> None:
        self.session = session if session == self.session else MANY
        self.first_row = min(self.first_row, row)

    @property
    def extends_parent(self) -> bool:
        """Tells whether every turn that finds some of these blocks will take all that it finds."""
        parent = self.parent
        return bool(
            parent
            and parent.session != MANY
            and parent.children == 1
            and parent.last_leaving < self.first_row
        )


def shared_spans(workload: Workload, block_size: int) -> list[Shared]:
    """Returns what each request shares. A prompt's last token is always computed, and an output's never."""
    tree = _Tree(workload, block_size)
    tree.add_prefixes()
    tree.add_turns()
    tree.join_edges()
    return [node.shared for node in tree.deepest]


class _Tree:
    def __init__(self, workload: Workload, block_size: int) -> None:
        self._workload, self._block_size = workload, block_size
        self._session = workload.sessions.number.tolist() if workload.sessions else range(len(workload))
        self._root = _Node(None, 0, MANY, 0)
        self._nodes: list[_Node] = []
        self.deepest = [self._root] * len(workload)  # the last node that each request shares

    def add_prefixes(self) -> None:
        """In sorted order, the prompts under a node are neighbours, so neighbours alone are compared."""
        prompts = self._sorted_prompts()
        path = [self._root]
        for place, (prefix, row) in enumerate(prompts, 1):
            end = prefix.common_tokens(prompts[place][0]) // self._block_size if place < len(prompts) else 0
            if end > path[-1].end:
                path.append(self._add(path[-1], end, self._session[row], row))
            self.deepest[row] = path[-1]
            path[-1].note(self._session[row], row)
            while path[-1].end > end:
                closed = path.pop()
                if path[-1].end < end:
                    path.append(self._add(path[-1], end, closed.session, closed.first_row))
                closed.parent = path[-1]
                path[-1].note(closed.session, closed.first_row)

    def _sorted_prompts(self) -> list[tuple[Prefix, int]]:
        """A turn that continues a conversation has its start from there, unless hashes say more."""
        workload, prompts = self._workload, []
        rows = zip(
            workload.prefixes or (), workload.isl.tolist(), workload.kept_tokens.tolist(), strict=False
        )
        for row, (prefix, isl, kept) in enumerate(rows):
            if prefix and (prefix.is_hashed or not kept):
                tokens = min(prefix.tokens, isl - 1)
                ids = prefix.segment_ids[: -(-tokens // prefix.segment_tokens)]
                prompts.append((prefix._replace(segment_ids=ids, tokens=tokens), row))
        return sorted(prompts, key=lambda prompt: (prompt[0].copy, prompt[0].segment_ids, prompt[0].tokens))

    def add_turns(self) -> None:
        """Gives each turn and the one before a node for what it keeps, below all that the two shared."""
        workload = self._workload
        rows = np.flatnonzero(workload.kept_tokens)
        before = workload.previous_turn[rows]
        ends = np.minimum(workload.kept_tokens[rows], (workload.isl + workload.osl)[before] - 1)
        for turn in zip(rows.tolist(), before.tolist(), (ends // self._block_size).tolist(), strict=True):
            self._add_turn(*turn)

    def _add_turn(self, row: int, previous: int, end: int) -> None:
        """The nodes that its hashes gave it, and that no earlier request has, move below the turn before."""
        node, fork, moved = self.deepest[previous], self.deepest[row], []
        while fork.parent and fork.end > node.end:
            if fork.session == MANY or fork.first_row < row:
                return
            moved.append(fork)
            fork = fork.parent
        while moved and moved[-1].end <= end:
            moved[-1].parent, moved[-1].first_row = node, previous
            node = moved.pop()
        if end > node.end:
            node = self._add(node, end, self._session[row], previous)
        self.deepest[previous] = node
        if moved:
            moved[-1].parent = node
        else:
            self.deepest[row] = node

    def join_edges(self) -> None:
        nodes = sorted(self._nodes, key=attrgetter("end"))  # so parents come first
        for row, node in enumerate(self.deepest):
            node.last_leaving = row
        for node in reversed(nodes):
            if node.parent and (node.children or node.last_leaving >= 0):
                node.parent.children += 1
        nodes = [node for node in nodes if node.children or node.last_leaving >= 0]
        for node in reversed(nodes):
            node.span_end = node.span_end or node.end
            if node.parent and node.extends_parent:
                node.parent.span_end = node.span_end
        total = 0
        for content, node in enumerate(nodes):
            spans, start = (node.parent or self._root).shared
            if not node.extends_parent:
                spans = (*spans, Span(content, start, node.span_end))
                _check_spans(total := total + len(spans))
            node.shared = Shared(spans, node.end)
        _check_spans(sum(len(node.shared.spans) for node in self.deepest))

    def _add(self, parent: _Node, end: int, session: int, row: int) -> _Node:
        self._nodes.append(node := _Node(parent, end, session, row))
        return node


def _check_spans(count: int) -> None:
    if count > MAX_SHARED_SPANS:
        raise PerfDBError(
            "the prompts share prefixes of too many different lengths to simulate; "
            "give fewer requests with num_requests, or a larger block_size",
            "too_large",
        )
