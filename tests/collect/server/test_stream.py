import json

import pytest

from perfdb.collect.server.stream import RequestError, Stream


def chunk(text, count=None, reason=None):
    usage = None if count is None else {"prompt_tokens": 9, "completion_tokens": count}
    return {"choices": [{"text": text, "finish_reason": reason}], "usage": usage}


def total(count):
    return {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": count}}


def read(events, osl=4):
    """Event n comes at second n."""
    stream = Stream(osl)
    for now_s, event in enumerate(events):
        stream.feed(f"data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode(), now_s)
    stream.check_whole()
    return stream


@pytest.mark.parametrize(
    ("events", "token_s"),
    [
        # With running counts: tokens with no text, merged ones, and chunks with no token.
        ([chunk("", 1), chunk("", 2), chunk("a", 3), chunk("", 4, "length"), total(4)], [0, 1, 2, 3]),
        ([chunk("a", 1), chunk("bcd", 4, "length"), total(4)], [0, 1, 1, 1]),
        ([chunk("", 0), chunk("ab", 2), chunk("cd", 4), chunk("", 4, "length")], [1, 1, 2, 2]),
        # With only a final count.
        ([chunk(""), chunk(""), chunk("a"), chunk("", reason="length"), total(4)], [0, 1, 2, 3]),
        ([chunk(""), chunk("a"), chunk(""), chunk("b"), chunk("", reason="length"), total(4)], [0, 1, 2, 3]),
        ([chunk(""), chunk("abc"), chunk("def"), chunk("", reason="length"), total(6)], [1, 1, 1, 2, 2, 2]),
        ([chunk("ab"), chunk("cd"), chunk("", reason="length"), total(4)], [0, 0, 1, 1]),
        ([chunk(""), chunk("", reason="length"), total(4)], [0, 0, 1, 1]),
        ([chunk("ab"), chunk("cd", 4, "length")], [0, 0, 1, 1]),
        ([chunk("a", 0), chunk("b", 0), chunk("c", 0), chunk("d", 4, "length")], [0, 1, 2, 3]),
        # With no count, an output that ended for its length has all its tokens.
        ([chunk("ab"), chunk("cd", reason="length")], [0, 0, 1, 1]),
        ([chunk("a"), chunk("b"), chunk("", reason="stop")], [0, 1]),
        ([chunk("a"), chunk("b"), "[DONE]"], [0, 1]),
    ],
)
def test_each_token_has_the_time_of_the_chunk_that_held_it(events, token_s):
    assert read(events).token_s().tolist() == token_s


@pytest.mark.parametrize(
    ("events", "cause", "detail"),
    [
        ([chunk("a", 1), {"error": {"message": "out of memory"}}], "error in the stream", "out of memory"),
        ([{"object": "error", "message": "aborted"}], "error in the stream", "aborted"),
        ([{"error": "busy"}], "error in the stream", "busy"),
        ([chunk("a", 1)], "disconnected", "before its last token"),
        ([chunk("", 0, "stop"), "[DONE]"], "no tokens", ""),
        ([chunk("", reason="stop"), "[DONE]"], "no tokens", ""),
        ([total(4), "[DONE]"], "no tokens", ""),
        ([[1, 2]], "malformed stream", "[1, 2]"),
        ([{"choices": "none"}], "malformed stream", "none"),
        ([chunk("a", -1)], "malformed stream", "-1"),
        ([chunk("a", 10**12)], "malformed stream", "1000"),
    ],
)
def test_a_stream_that_is_no_whole_answer_names_its_cause(events, cause, detail):
    with pytest.raises(RequestError) as failure:
        read(events)
    assert failure.value.cause == cause and detail in failure.value.detail
