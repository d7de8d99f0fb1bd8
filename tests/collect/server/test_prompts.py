from itertools import combinations

import numpy as np
import pytest

from perfdb.collect.server.prompts import Prompts
from perfdb.serving.workloads.synthetic import synthetic
from perfdb.serving.workloads.workload import Prefix, Workload, shared_start


def shared(one, other):
    length = min(len(one), len(other))
    return int(np.argmax(np.append(one[:length] != other[:length], True)))


def stated(prefix):
    """Each token's segment."""
    return np.repeat(prefix.segment_ids, prefix.segment_tokens)[: prefix.tokens] if prefix else np.empty(0)


@pytest.mark.parametrize("kind", ["prefix_id", "hash_ids"])
def test_prompts_have_their_lengths_and_share_exactly_the_stated_prefixes(kind):
    random = np.random.default_rng(0)
    isl = random.integers(1, 40, 150)
    if kind == "prefix_id":
        prefixes = [shared_start(int(random.integers(3)), int(random.integers(1, each + 1))) for each in isl]
    else:
        ids = [tuple(random.integers(2, size=random.integers(1, 6)).tolist()) for _ in isl]
        prefixes = [Prefix(each, 8, min(n, 8 * len(each))) for each, n in zip(ids, isl.tolist(), strict=True)]
    prefixes[::7] = [None] * len(prefixes[::7])
    prompts = Prompts(Workload(np.zeros(len(isl)), isl, isl, tuple(prefixes)))
    ids, segments = [prompts.tokens(index) for index in range(len(isl))], list(map(stated, prefixes))
    assert list(map(len, ids)) == isl.tolist()
    for one, other in combinations(range(len(isl)), 2):
        assert shared(ids[one], ids[other]) == shared(segments[one], segments[other])


def test_a_second_run_of_a_load_shares_nothing_with_the_first():
    workload = synthetic(200, 1, 20, prefix_len=100)
    first, second = Prompts(workload), Prompts(workload)
    assert (
        max(shared(first.tokens(one), second.tokens(other)) for one in range(20) for other in range(20)) < 4
    )


def test_ids_are_varied_and_ordinary_in_the_smallest_vocabularies():
    ids = Prompts(synthetic(300_000, 1, 1)).tokens(0)
    assert len(ids) == 300_000 and ids.min() >= 1000 and ids.max() < 32_000
    assert len(set(ids[:1000].tolist())) > 900
