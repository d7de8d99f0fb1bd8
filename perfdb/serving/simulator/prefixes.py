"""From the prefixes that a workload names to the runs of cache blocks that its prompts share."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from perfdb.core.errors import PerfDBError
from perfdb.core.limits import MAX_SHARED_SPANS
from perfdb.serving.engines.scheduling.request import Span
from perfdb.serving.workloads.workload import Prefix, Workload


def shared_spans(workload: Workload, block_size: int) -> list[tuple[Span, ...]]:
    """Returns each request's first blocks that another prompt has too. A last token is always computed."""
    if workload.prefixes is None:
        return [()] * len(workload)
    contents: dict[tuple[int, int], int] = {}  # a number for each segment after all that comes before it
    first: dict[int, Span] = {}  # of each content, as the first prompt with it has it
    shared: set[int] = set()
    cuts: defaultdict[int, set[int]] = defaultdict(set)
    paths: list[list[Span]] = []
    for prefix, isl in zip(workload.prefixes, workload.isl.tolist(), strict=True):
        path = []
        for span in _spans_of(prefix, isl, block_size, contents) if prefix else ():
            if (known := first.setdefault(span.content, span)) is not span:
                shared.add(span.content)
            if known != span:  # prompts share a segment to different lengths, so it is cut where each leaves
                cuts[span.content] |= {known.start, known.end, span.start, span.end}
            path.append(known if known == span else span)
        paths.append(path)

    pieces = {
        content: [Span(content, start, end) for start, end in pairwise(sorted(blocks))]
        for content, blocks in cuts.items()
    }
    found, total = [], 0
    for path in paths:
        found.append(_pieces_of(path, shared, pieces))
        if (total := total + len(found[-1])) > MAX_SHARED_SPANS:
            raise PerfDBError(
                "the prompts share prefixes of too many different lengths to simulate; "
                "give fewer requests with num_requests, or a larger block_size",
                "too_large",
            )
    return found


def _spans_of(
    prefix: Prefix, isl: int, block_size: int, contents: dict[tuple[int, int], int]
) -> Iterator[Span]:
    content, start, shareable = -1, 0, min(prefix.tokens, isl - 1)
    for count, segment_id in enumerate(prefix.segment_ids, 1):
        content = contents.setdefault((content, segment_id), len(contents))
        end = min(count * prefix.segment_tokens, shareable) // block_size
        if end > start:
            yield Span(content, start, end)
            start = end


def _pieces_of(path: list[Span], shared: set[int], pieces: dict[int, list[Span]]) -> tuple[Span, ...]:
    found: list[Span] = []
    for span in path:
        if span.content not in shared:
            break
        of_content = pieces.get(span.content, [span])
        found += of_content[: bisect_right(of_content, span.end, key=lambda piece: piece.end)]
    return tuple(found)
