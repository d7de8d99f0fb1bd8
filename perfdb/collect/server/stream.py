"""One streamed completion: its server-sent events, and the time at which each token came."""

from array import array
from typing import Any

import numpy as np
import orjson

from perfdb.collect.server.recording import BAD_STREAM, DISCONNECTED, NO_TOKENS, STREAM_ERROR
from perfdb.core.fields import MAX_SIZE
from perfdb.model.arrays import Floats

MAX_EVENT_BYTES = 2**24
MAX_EXCESS_TOKENS = 4096  # beyond those asked for; a stream that goes further may never end
UNKNOWN = -1  # a chunk's count of tokens, where it has none


class RequestError(Exception):
    def __init__(self, cause: str, detail: str = "") -> None:
        self.cause, self.detail = cause, detail


class Stream:
    """A chunk may hold several tokens, or none, and a token may have no text: only `usage` tells."""

    def __init__(self, osl: int) -> None:
        self.is_done = False
        self.prompt_tokens: int | None = None
        self.cached_tokens: int | None = None
        self.output_ids = array("q")  # where the server was asked for them, and gives them
        self.texts: list[str] = []
        self._osl, self._finish_reason = osl, ""
        self._count = UNKNOWN  # the server's latest
        self._pending = b""
        self._chunk_s, self._counts, self._has_text = array("d"), array("q"), bytearray()

    def feed(self, data: bytes, now_s: float) -> None:
        *lines, self._pending = (self._pending + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):  # the rest are blank lines, and comments that keep it alive
                self._read(line[5:].strip(), now_s)
        if len(self._pending) > MAX_EVENT_BYTES or len(self._counts) > self._osl + MAX_EXCESS_TOKENS:
            raise RequestError(BAD_STREAM, "it goes on far beyond the tokens that were asked for")

    def check_whole(self) -> None:
        """Raises why the stream, which has ended, is not a whole answer."""
        if not (self.is_done or self._finish_reason or self._tokens() >= self._osl):
            raise RequestError(DISCONNECTED, "the stream ended before its last token")
        if not (len(self._counts) and self._tokens()):
            raise RequestError(NO_TOKENS)

    @property
    def is_counted(self) -> bool:
        return self._count != UNKNOWN or self._finish_reason == "length"

    def token_s(self) -> Floats:
        """Returns when each token came. With only a final count, the chunks have equal shares of it."""
        chunk_s, counts = np.array(self._chunk_s), np.maximum.accumulate(np.array(self._counts))
        has_text, tokens = np.array(self._has_text, bool), self._tokens()
        if not (len(chunk_s) and tokens):
            return np.empty(0)
        if counts[0] != UNKNOWN and counts[-1] == tokens and counts[has_text].all():
            return np.repeat(chunk_s, np.diff(counts, prepend=0))
        if len(chunk_s) == tokens + 1 and not has_text[-1]:  # that one only gave the reason to finish
            chunk_s = chunk_s[:-1]
        elif len(chunk_s) != tokens and has_text.any():
            chunk_s = chunk_s[has_text]
        places = np.arange(1, tokens + 1) * len(chunk_s) - 1
        token_s: Floats = chunk_s[places // tokens]
        token_s[0] = chunk_s[0]
        return token_s

    def _tokens(self) -> int:
        if self._count != UNKNOWN:
            return self._count
        if self._finish_reason == "length":
            return self._osl
        return len(self._counts) - bool(self._finish_reason and not self._has_text[-1])

    def _read(self, payload: bytes, now_s: float) -> None:
        if payload == b"[DONE]":
            self.is_done = True
        elif payload:
            try:
                self._note(orjson.loads(payload), now_s)
            except (ValueError, TypeError, AttributeError, LookupError):
                raise RequestError(BAD_STREAM, payload.decode(errors="replace")) from None

    def _note(self, event: dict[str, Any], now_s: float) -> None:
        count = UNKNOWN
        if (usage := event.get("usage")) and usage.get("completion_tokens") is not None:
            self._count = count = _count(usage["completion_tokens"], self._osl + MAX_EXCESS_TOKENS)
            self.prompt_tokens = _count(usage.get("prompt_tokens") or 0) or self.prompt_tokens
            if details := usage.get("prompt_tokens_details"):
                self.cached_tokens = _count(details.get("cached_tokens") or 0)
        if choices := event.get("choices"):
            self._finish_reason = choices[0].get("finish_reason") or self._finish_reason
            self._has_text.append(bool(text := choices[0].get("text")))
            if isinstance(text, str):
                self.texts.append(text)
            if ids := choices[0].get("token_ids"):
                self.output_ids.extend(map(_count, ids[: self._osl - len(self.output_ids)]))
            self._chunk_s.append(now_s)
            self._counts.append(count)
            if self._finish_reason in ("abort", "error"):
                raise RequestError(STREAM_ERROR, f"the server finished it with {self._finish_reason}")
        elif event.get("error") or event.get("object") == "error":
            raise RequestError(STREAM_ERROR, message_of(event))


def _count(value: int, most: int = MAX_SIZE) -> int:
    if not 0 <= value <= most:
        raise ValueError(value)
    return int(value)


def message_of(body: Any) -> str:
    """Returns the words of an error. Engines put them under `error`, `message` or `detail`."""
    while isinstance(body, dict) and (
        inner := body.get("error") or body.get("message") or body.get("detail")
    ):
        body = inner
    return str(body)
