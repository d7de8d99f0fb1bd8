"""From the prefixes that a workload names to the runs of cache blocks that its prompts share."""

from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import pairwise

from perfdb.serving.engines.scheduling.request import Span
from perfdb.serving.workloads.workload import Workload


def shared_spans(workload: Workload, block_size: int) -> list[tuple[Span, ...]]:
    """For each request, its first blocks that another prompt has too. A last token is always computed."""
    if workload.prefixes is None:
        return [()] * len(workload)
    contents: dict[tuple[int, int], int] = {}  # a number for each segment after all that comes before it
    paths: list[list[Span]] = []
    for prefix, isl in zip(workload.prefixes, workload.isl.tolist(), strict=True):
        path, content, start = [], -1, 0
        if prefix:
            shareable = min(prefix.tokens, isl - 1)
            for count, segment_id in enumerate(prefix.segment_ids, 1):
                content = contents.setdefault((content, segment_id), len(contents))
                end = min(count * prefix.segment_tokens, shareable) // block_size
                if end > start:
                    path.append(Span(content, start, end))
                    start = end
        paths.append(path)

    # Prompts may share a segment to different lengths, so it is cut wherever one of them leaves it.
    users = Counter(span.content for path in paths for span in path)
    cuts: defaultdict[int, set[int]] = defaultdict(set)
    for span in {span for path in paths for span in path if users[span.content] > 1}:
        cuts[span.content] |= {span.start, span.end}
    pieces = {
        content: [Span(content, start, end) for start, end in pairwise(sorted(blocks))]
        for content, blocks in cuts.items()
    }
    return [_pieces_of(path, pieces) for path in paths]


def _pieces_of(path: list[Span], pieces: dict[int, list[Span]]) -> tuple[Span, ...]:
    found: list[Span] = []
    for span in path:
        if span.content not in pieces:
            break
        of_content = pieces[span.content]
        found += of_content[: bisect_right(of_content, span.end, key=lambda piece: piece.end)]
    return tuple(found)
