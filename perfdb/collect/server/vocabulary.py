"""What prompts are made of: words that the server's tokenizer keeps whole, or else token ids.

Real requests are text, and tokenizing it is part of their time to first token. So where a server offers its
tokenizer, as vLLM and SGLang do, the words are learnt from it.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Tokenizers keep their special tokens below 1,000 or at their end, and the smallest have 32,000 ids.
ORDINARY_IDS = range(1000, 30_000)
FEWEST_WORDS = 2000
ANSWER_WORDS = 16  # few, since an engine spends time on each whenever its batch changes
_TWICE = re.compile(r"( [A-Za-z]{2,})\1")  # a token that is a word with its space, written twice


class Vocabulary(NamedTuple):
    tokens: NDArray[Any]  # ids, or words that each begin with a space
    added_tokens: int = 0  # that the server puts before a text, such as its BOS
    answer_ids: tuple[
        int, ...
    ] = ()  # of the first words; an answer made of these is tokenized as it was made

    @property
    def is_text(self) -> bool:
        return bool(self.tokens.dtype == object)

    def of_answer(self, text: str, ids: Sequence[int], count: int) -> NDArray[Any]:
        """Returns an answer's `count` tokens as a prompt can repeat them, or else none."""
        if not self.is_text:
            return np.array(ids if len(ids) == count else (), self.tokens.dtype)
        words = [f" {word}" for word in text.split()]
        is_exact = len(words) == count and set(words) <= set(self.tokens[: len(self.answer_ids)])
        return np.array(words if is_exact else (), object)


IDS = Vocabulary(np.array(ORDINARY_IDS))


def learnt(post: Callable[[str, dict[str, Any]], Mapping[str, Any]]) -> Vocabulary:
    """Returns IDS unless the server's own count shows that each word is one token."""

    def tokenize(text: str) -> list[int]:
        return list(post("/tokenize", {"prompt": text})["tokens"])

    def detokenize(ids: list[int]) -> str:
        answer = post("/detokenize", {"tokens": ids})
        return str(answer["prompt"] if "prompt" in answer else answer["text"])

    with suppress(LookupError, TypeError, ValueError):
        # A vocabulary also has tokens that no text is split into, and the round trip leaves them out.
        in_use = sorted(set(tokenize(detokenize([*ORDINARY_IDS]))))
        words = list(dict.fromkeys(_TWICE.findall(detokenize(np.repeat(in_use, 2).tolist()))))
        added = len(tokenize(words[0])) - 1
        ids = tokenize("".join(words))[added:]
        if len(ids) == len(words) >= FEWEST_WORDS:
            return Vocabulary(np.array(words, object), added, tuple(map(int, ids[:ANSWER_WORDS])))
    return IDS
