import numpy as np

from perfdb.serving.engines.scheduling.request import Request, Span
from perfdb.serving.simulator.routers import router_of
from perfdb.serving.workloads.workload import Sessions

BLOCK = 10
SYSTEM = Span(0, 0, 4)


def request(isl, *spans, end=None, index=0):
    return Request(index, isl, 1, spans, end or (spans[-1].end if spans else 0))


def test_least_loaded_picks_the_fewest_unfinished_and_then_the_fewest_received():
    random, route = np.random.default_rng(0), router_of("least_loaded", range(16), BLOCK)
    counts = [[0, 0] for _ in range(16)]
    for _ in range(500):
        expected = counts.index(min(counts))
        assert route(request(70, SYSTEM)) == expected
        counts[expected] = [count + 1 for count in counts[expected]]
        if counts[ending := int(random.integers(16))][0]:
            counts[ending][0] -= 1
            route.note_finished(ending, 1)


def test_cache_aware_follows_a_match_of_over_three_tenths_of_the_prompt():
    route = router_of("cache_aware", range(3), BLOCK)
    assert [route(request(isl, SYSTEM)) for isl in (100, 133, 134, 100)] == [0, 0, 1, 0]


def test_cache_aware_leaves_a_replica_that_is_65_ahead_and_has_half_as_many_again():
    route = router_of("cache_aware", range(2), BLOCK)
    assert [route(request(50, SYSTEM)) for _ in range(68)] == [0] * 65 + [1, 0, 1]
    places = [route(request(50, SYSTEM)) for _ in range(932)]
    assert places.count(0) + 66 == 600


def test_cache_aware_follows_a_conversation_to_where_its_last_prompt_went():
    route, conversation = router_of("cache_aware", range(3), BLOCK), Span(1, 4, 1000)
    assert route(request(45, SYSTEM)) == 0
    assert route(request(200, SYSTEM, conversation, end=90)) == 1
    assert route(request(910, SYSTEM, conversation, end=92)) == 2  # the router never saw the long output
    assert route(request(930, SYSTEM, conversation, end=94)) == 2


def test_session_affinity_keeps_a_session_on_its_replica_however_busy():
    number = np.array([5, 7, *[5] * 100, 9, 7])
    route = router_of("session_affinity", range(2), BLOCK, Sessions(number, np.zeros(len(number))))
    assert [route(request(50, index=row)) for row in range(len(number))] == [0, 1, *[0] * 100, 1, 1]
