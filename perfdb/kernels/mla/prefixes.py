"""Finding, on the device, the sequences that begin with the same pages, and putting them in bundles.

A bundle's query rows share one tile, so its common keys are read and multiplied once. The sequences are
sorted by a few of their pages, which brings those with the longest common prefixes side by side. Neighbours
are then compared page by page, so the sorting decides only how much is saved, and never the result.

    pages    a b c d | a b c e | a b c f | a g | h i      in sorted order
    links    0         3         3         1     0        pages in common with the sequence before
    bundles  0         0         0         1     2
"""

from typing import NamedTuple

import triton
import triton.language as tl

MIN_SHARED_KEYS = tl.constexpr(256)  # fewer would not repay a further piece and its merge
PROBES = tl.constexpr(64)  # the pages that sort a sequence, from the one at MIN_SHARED_KEYS on
PROBES_A_DOUBLING = tl.constexpr(6)  # so a prefix that is an eighth longer than another is told from it
OTHERS = tl.constexpr(64)  # sequences that one is compared with at once
PAGES = tl.constexpr(2048)  # pages that two neighbours compare at once
# A link below this share of the link beside it ends a bundle. Two pairs that each share P, and L with one
# another, save 2 P apart and 3 L together.
WEAK_LINK = tl.constexpr(2 / 3)


@triton.jit(do_not_specialize=["batch", "table_width"])
def sort_kernel(
    table_ptr: tl.tensor,
    lens_ptr: tl.tensor,
    order_ptr: tl.tensor,  # [batch], written
    batch: tl.tensor,
    table_width: tl.tensor,
    PAGE_SIZE: tl.constexpr,
) -> None:
    """Each program counts the sequences that sort before its own. A page that one lacks counts as -1."""
    seq, probes = tl.program_id(0), tl.arange(0, PROBES)[None, :]
    keys = (tl.exp2(probes / PROBES_A_DOUBLING) * MIN_SHARED_KEYS).to(tl.int32) - 1
    places = keys // PAGE_SIZE
    FIRST_PLACE: tl.constexpr = (MIN_SHARED_KEYS - 1) // PAGE_SIZE
    row_ptr = table_ptr + seq.to(tl.int64) * table_width
    length = tl.load(lens_ptr + seq)
    own = tl.load(row_ptr + places, mask=keys < length, other=-1)
    own_first = tl.load(row_ptr + FIRST_PLACE, mask=length >= MIN_SHARED_KEYS, other=-1)
    rank = 0
    for first in range(0, batch, OTHERS):
        others = first + tl.arange(0, OTHERS)[:, None]
        rows = table_ptr + others.to(tl.int64) * table_width
        lengths = tl.load(lens_ptr + others, mask=others < batch, other=0)
        firsts = tl.load(rows + FIRST_PLACE, mask=lengths >= MIN_SHARED_KEYS, other=-1)
        # Where the first probe decides, the others are not read.
        theirs = tl.load(rows + places, mask=(keys < lengths) & (firsts == own_first), other=-1)
        theirs = tl.where(probes == 0, firsts, theirs)
        # The first probe that differs has the least code, which is even if theirs sorts first.
        codes = tl.where(
            theirs != own, 2 * probes + (theirs > own), (others >= seq).to(tl.int32) + 2 * PROBES
        )
        rank += tl.sum(((tl.min(codes, 1, keep_dims=True) % 2 == 0) & (others < batch)).to(tl.int32))
    tl.store(order_ptr + rank, seq)


@triton.jit(do_not_specialize=["table_width", "query_len"])
def link_kernel(
    table_ptr: tl.tensor,
    lens_ptr: tl.tensor,
    order_ptr: tl.tensor,
    links_ptr: tl.tensor,  # [batch], written from place 1 on
    table_width: tl.tensor,
    query_len: tl.tensor,
    PAGE_SIZE: tl.constexpr,
) -> None:
    """A link counts the keys in common with the sequence before, of those that all their queries see."""
    place = tl.program_id(0) + 1
    seq, other = tl.load(order_ptr + place), tl.load(order_ptr + place - 1)
    keys = tl.maximum(tl.minimum(tl.load(lens_ptr + seq), tl.load(lens_ptr + other)) - query_len, 0)
    first, common = 0, tl.cdiv(keys, PAGE_SIZE)
    while first < common:
        pages = first + tl.arange(0, PAGES)
        own = tl.load(table_ptr + seq.to(tl.int64) * table_width + pages, mask=pages < common, other=0)
        theirs = tl.load(table_ptr + other.to(tl.int64) * table_width + pages, mask=pages < common, other=0)
        common = tl.min(tl.where(own != theirs, pages, common), 0)
        first += PAGES
    tl.store(links_ptr + place, tl.minimum(common * PAGE_SIZE, keys))


class Bundles(NamedTuple):
    """Each field is a vector over the sorted sequences. One that shares nothing is a bundle by itself."""

    member: tl.tensor  # its place in its bundle
    size: tl.tensor
    shared_tiles: tl.tensor


@triton.jit
def _load_links(links_ptr: tl.tensor, places: tl.tensor, batch: tl.tensor) -> tl.tensor:
    return tl.load(links_ptr + places, mask=(places > 0) & (places < batch), other=0)


@triton.jit
def count_up_to(rising: tl.tensor, values: tl.tensor) -> tl.tensor:
    """Returns, by bisection, how many of `rising` are at most each value. The last one never counts."""
    count, step = tl.zeros_like(values), rising.shape[0] // 2
    while step > 0:
        count += tl.where(tl.gather(rising, count + step - 1, 0) <= values, step, 0)
        step //= 2
    return count


@triton.jit
def bundle_up(
    links_ptr: tl.tensor, places: tl.tensor, batch: tl.tensor, max_size: tl.tensor, TILE: tl.constexpr
) -> Bundles:
    """Cut the sorted sequences at their weak links, and then after every `max_size`."""
    link = _load_links(links_ptr, places, batch)
    beside = tl.maximum(_load_links(links_ptr, places - 1, batch), _load_links(links_ptr, places + 1, batch))
    is_weak = (link < MIN_SHARED_KEYS) | (link < beside * WEAK_LINK)
    cuts = tl.cumsum(is_weak.to(tl.int32), 0)
    member = (places - count_up_to(cuts, cuts - 1)) % max_size
    size, shared = tl.zeros_like(places) + 1, tl.zeros_like(places)
    for other in range(1, max_size):
        theirs = tl.minimum(places - member + other, places.shape[0] - 1)
        is_member = tl.gather(member, theirs, 0) == other
        their_link = _load_links(links_ptr, theirs, batch)
        shared = tl.where(is_member & ((size == 1) | (their_link < shared)), their_link, shared)
        size += is_member.to(tl.int32)
    return Bundles(member, size, shared // TILE)
