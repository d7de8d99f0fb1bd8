"""The batches on which `mla_kernels` times MLA, drawn from a seed."""

import math
from random import Random
from typing import NamedTuple

HEADS = (16, 32, 64, 128)
CONTEXT = 131_072  # tokens; engines make the page table this wide, whatever the batch
EQUAL = ((1, 1024), (1, 32768), (8, 4096), (32, 4096), (64, 2048), (256, 1024), (128, 8192))
SHARED_PART = 0.9  # of each request's tokens
PROMPTS = ((16, 1, 1024), (16, 1, 8192), (16, 8, 2048), (128, 1, 4096), (128, 4, 1024), (16, 1, 32768))


class Decode(NamedTuple):
    heads: int
    lengths: list[int]
    query_len: int = 1
    kv_dtype: str = "bfloat16"  # the peers that take no fp8 read a bfloat16 copy
    max_len: int = 0  # the page table's width in tokens, if it is wider than the longest sequence
    is_replayed: bool = False  # perfdb's graph is captured on other lengths
    page_size: int = 64
    shared: tuple[tuple[list[int], int], ...] = ()  # each group's rows, and the tokens that they share


class Prefill(NamedTuple):
    heads: int
    lengths: list[int]  # new tokens
    prefixes: list[int]


class Sparse(NamedTuple):
    heads: int
    lengths: list[int]  # cached and new tokens; each new one lists up to 2,048 keys
    new_tokens: int
    kv_dtype: str = "bfloat16"  # or vLLM's entries, which the peers then read too


Case = Decode | Prefill | Sparse


def log_normal(random: Random, batch: int, median: float, most: int = CONTEXT) -> list[int]:
    return [min(most, max(16, round(random.lognormvariate(math.log(median), 1)))) for _ in range(batch)]


def decode_suites(random: Random) -> dict[str, list[Case]]:
    def ragged(batch: int) -> list[int]:
        return log_normal(random, batch, random.uniform(1500, 4000))

    def one_long(batch: int) -> list[int]:
        lengths = [random.randint(500, 1500)] * batch
        lengths[random.randrange(batch)] = random.randint(30_000, 120_000)
        return lengths

    def odd(fewest: int, most: int) -> list[int]:
        return [random.randint(1000, 8000)] * random.randint(fewest, most)

    def short(batch: int) -> list[int]:
        return [random.randint(300, 2000)] * batch

    def fp8(heads: int) -> list[Case]:
        batches = ([4096] * 32, [4096] * 128, odd(33, 100), ragged(64), ragged(200))
        return [Decode(heads, lengths, kv_dtype="fp8") for lengths in batches]

    def shared(heads: int, batch: int, groups: int) -> Decode:
        """The groups are of unequal sizes, and their rows are mixed."""
        length, group_of = random.randint(8000, 32_000), [random.randrange(groups) for _ in range(batch)]
        rows = [[row for row in range(batch) if group_of[row] == group] for group in sorted(set(group_of))]
        return Decode(
            heads, [length] * batch, shared=tuple((each, int(SHARED_PART * length)) for each in rows)
        )

    def paged(page_size: int) -> list[Case]:
        return [
            Decode(heads, lengths, page_size=page_size)
            for heads in HEADS
            for lengths in (odd(3, 31), odd(33, 200), ragged(64))
        ]

    return {
        "log-normal": [Decode(heads, ragged(batch)) for heads in HEADS for batch in (16, 64, 256)],
        "one-long": [Decode(heads, one_long(batch)) for heads in HEADS for batch in (16, 64)],
        "equal": [Decode(heads, [length] * batch) for heads in (16, 128) for batch, length in EQUAL],
        "odd": [Decode(heads, odd(*sizes)) for heads in HEADS for sizes in ((3, 31), (33, 100), (133, 200))],
        "wide-table": [Decode(heads, short(batch), max_len=CONTEXT) for heads in HEADS for batch in (4, 32)],
        "speculative": [
            Decode(heads, lengths, query_len=tokens)
            for heads in (16, 128)
            for tokens in (2, 4)
            for lengths in ([4096] * 32, ragged(64))
        ],
        "fp8-16": fp8(16),
        "fp8-128": fp8(128),
        "replayed": [
            Decode(heads, lengths, max_len=CONTEXT, is_replayed=True)
            for heads in (16, 128)
            for lengths in (ragged(64), one_long(64))
        ],
        **{f"pages-{page_size}": paged(page_size) for page_size in (1, 16, 64)},
        **{
            f"shared-{heads}": [
                shared(heads, random.randint(*sizes), groups)
                for sizes in ((32, 40), (41, 128), (129, 256))
                for groups in (1, 3, 8)
            ]
            for heads in (16, 32)
        },
    }


def sparse_suites(random: Random) -> dict[str, list[Case]]:
    def decodes(heads: tuple[int, ...], median: int) -> list[Sparse]:
        return [
            Sparse(each, log_normal(random, batch, median), 1) for each in heads for batch in (8, 64, 256)
        ]

    sizes = ((128, 4096), (128, 8192), (128, 32768), (64, 32768), (32, 8192), (16, 32768))
    suites = {
        "sparse-prefill": [Sparse(heads, [length], 4096) for heads, length in sizes],
        "sparse-decode": decodes((64, 128), 1000),
        "sparse-decode-long": decodes(HEADS, 8000),
    }
    return {
        name + suffix: [case._replace(kv_dtype=kv_dtype) for case in cases]
        for name, cases in suites.items()
        for suffix, kv_dtype in (("", "bfloat16"), ("-fp8", "fp8_ds_mla"))
    }


def prefill_suites(random: Random) -> dict[str, list[Case]]:
    def fresh(heads: int, lengths: list[int]) -> Prefill:
        return Prefill(heads, lengths, [0] * len(lengths))

    def chunks(heads: int, batch: int, new: int) -> Prefill:
        lengths = [random.randint(new // 2, 3 * new // 2) for _ in range(batch)]
        return Prefill(heads, lengths, [random.randint(2000, 12_000) for _ in range(batch)])

    return {
        "prefill-equal": [fresh(heads, [length] * batch) for heads, batch, length in PROMPTS],
        "prefill-mixed": [
            fresh(heads, lengths)
            for heads in (16, 128)
            for lengths in (
                [random.randint(4000, 8000), *log_normal(random, 30, 50)],
                log_normal(random, 8, 800, most=8192),
                log_normal(random, 32, 200, most=8192),
            )
        ],
        "prefill-prefixes": [
            chunks(heads, batch, new) for heads in (16, 128) for batch, new in ((8, 200), (1, 2048), (4, 512))
        ],
    }


def suites(seed: int) -> dict[str, list[Case]]:
    return decode_suites(Random(seed)) | sparse_suites(Random(seed)) | prefill_suites(Random(seed))
