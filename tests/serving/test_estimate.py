import pytest

from perfdb.serving.estimate import ClosedLoad, _cache_warnings
from tests.support.engines import group_of


@pytest.mark.parametrize(
    ("engine", "settings", "words"),
    [
        ("sglang", {}, "more fit with prefix_caching off"),
        ("vllm", {}, "states fit for only"),
        ("vllm", {"max_num_seqs": 8}, "max_num_seqs admits only 8"),
    ],
)
def test_a_queue_is_blamed_on_the_states_or_on_the_setting(engine, settings, words):
    group = group_of(engine, "Qwen3.5-27B", **settings)
    [warning] = _cache_warnings(group, ClosedLoad(20, 4, 200, 1.0), group.capacity(24))
    assert words in warning
