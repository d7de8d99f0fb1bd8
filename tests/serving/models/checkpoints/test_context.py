import pytest

from perfdb import PerfDBError
from perfdb.serving.models.checkpoints.checkpoint import read_checkpoint

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}


@pytest.mark.parametrize(
    ("positions", "more", "expected"),
    [
        (None, {}, 0),
        (40960, {"rope_scaling": None}, 40960),
        (40960, {"rope_scaling": YARN}, 131072),
        (131072, {"rope_scaling": YARN}, 131072),
        (32768, {"rope_scaling": {"type": "yarn", "factor": 4}}, 131072),
        (40960, {"rope_parameters": YARN}, 131072),
        (40960, {"rope_parameters": {"full_attention": YARN, "sliding_attention": {}}}, 131072),
        (4096, {"rope_scaling": {"type": "linear", "factor": 8}}, 32768),
        (4096, {"rope_scaling": {"type": "dynamic", "factor": 2}}, 8192),
        (131072, {"rope_scaling": YARN | {"rope_type": "llama3", "factor": 32}}, 131072),
        (131072, {"rope_scaling": {"type": "longrope", "factor": 32, "long_factor": [1.0]}}, 131072),
        (131072, {"model_type": "gemma3_text", "rope_scaling": {"type": "linear", "factor": 8}}, 131072),
    ],
)
def test_the_context_length_follows_the_rotary_scaling(positions, more, expected):
    config = {"max_position_embeddings": positions} | more
    assert read_checkpoint("test", config).context_length == expected
    assert read_checkpoint("test", {"text_config": config}).context_length == expected


def test_a_bad_factor_is_refused():
    with pytest.raises(PerfDBError, match="rope_scaling, 'factor' is not valid"):
        read_checkpoint("test", {"rope_scaling": YARN | {"factor": "much"}})
