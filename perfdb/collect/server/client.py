"""A running server, as `bench` and `profile` drive it."""

import math
import os
import secrets
from typing import Any, Self

import numpy as np
import orjson

from perfdb.collect.server import about, vocabulary
from perfdb.collect.server.endpoint import API_KEY_VARIABLE, Endpoint
from perfdb.collect.server.prompts import Prompts
from perfdb.collect.server.recording import NOT_SENT, TIMEOUT, Answer, Recording
from perfdb.collect.server.senders import Load, Senders
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.results import Progress
from perfdb.serving.workloads.workload import Workload

DEFAULT_TIMEOUT_S = 600.0  # of one request, from sending it to its last token
ENGINES = ("vllm", "sglang")  # as each names itself as the owner of its models
MODELS_TIMEOUT_S = 30.0
OPTIONAL_PAGE_TIMEOUT_S = 3.0
TOKENIZER_TIMEOUT_S = 10.0
TOKENS_PER_S_A_PROCESS = 20_000  # well within what one carries: benchmarks/bench_client.py
TOKENS_PER_S_A_STREAM = 100  # of a quick server with a full batch
MAX_PROMPT_TOKENS = 2**24
SESSION_KEY_BITS = 60

# What a request asks for beyond its prompt and its length. The next is tried if a server refuses one.
# min_tokens is not among them: ignore_eos is enough, and vLLM would spend time on it in every step.
DIALECTS: tuple[dict[str, Any], ...] = (
    {"ignore_eos": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}},
    {"ignore_eos": True, "stream_options": {"include_usage": True}},
    {"ignore_eos": True},
    {"stream_options": {"include_usage": True}},
    {},
)
CERTAIN_BIAS = 100  # the highest that the API allows; no other token is then sampled
REFUSED = ("HTTP 400", "HTTP 422")
UNAUTHORIZED = ("HTTP 401", "HTTP 403")
PROBES = 3  # that may fail before the server is given up on

# Engines compile kernels for each class of sizes when they first meet it.
WARM_UP_ISL = (7, 61, 251, 1021, 4093)
WARM_UP_OSL = 3


class ServerClient:
    """Use it in a `with` block, and call `warm_up` before `run`.

    `served_model` picks one of the server's models. Without it, `model` does if the server has that name.
    """

    def __init__(
        self,
        url: str,
        served_model: str | None = None,
        *,
        model: str | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        processes: int | None = None,
        ignore_eos: bool = True,
        token_ids: bool = False,
    ) -> None:
        endpoint = Endpoint.of(url)
        self.url, self._timeout_s, self._processes = endpoint.url, timeout_s, processes
        self._dialects = [
            {key: each[key] for key in each if ignore_eos or key != "ignore_eos"} for each in DIALECTS
        ]
        self._dialect = self._dialects[0]
        self._token_ids, self._vocabulary = token_ids, vocabulary.IDS
        self._senders = Senders(endpoint)
        try:
            self._card = self._model_card(served_model, model)
        except BaseException:
            self.close()
            raise
        self.served_model: str = self._card["id"]
        length = self._card.get("max_model_len")
        self.max_model_len = length if isinstance(length, int) and length > 0 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._senders.close()

    @property
    def sends_text(self) -> bool:
        return self._vocabulary.is_text

    def settings(self) -> dict[str, Any]:
        """Returns what the server tells of its engine, release and settings, under perfdb's field names."""
        owner = self._card.get("owned_by")
        # vLLM lists the host's packages for this page, which takes seconds.
        wait_s = MODELS_TIMEOUT_S if owner == "vllm" else OPTIONAL_PAGE_TIMEOUT_S
        page = self._page("/server_info?config_format=json", wait_s) or self._page("/get_server_info")
        info = about.json_object(page)
        found = {
            "framework": owner if owner in ENGINES else None,
            "engine_version": about.json_object(self._page("/version")).get("version"),
            "max_model_len": self.max_model_len,
        }
        found |= about.sglang_settings(info) or about.vllm_settings(self._page("/metrics"), info)
        return {name: value for name, value in found.items() if isinstance(value, str | int | float)}

    def counters(self) -> about.Counters | None:
        """Reading them takes the server some milliseconds, so it is for the time between runs."""
        return about.counters_of(self._page("/metrics"))

    def warm_up(
        self, longest_isl: int = WARM_UP_ISL[-1], concurrency: int | None = None, for_turns: bool = False
    ) -> None:
        """Finds what the server's requests may hold, and sends it prompts of several sizes.

        With `for_turns`, it also finds how a prompt can repeat an answer.
        """
        has_tokenizer = self._card.get("owned_by") in ENGINES and not self._token_ids
        self._vocabulary = vocabulary.learnt(self._post) if has_tokenizer else vocabulary.IDS
        counted = self._probe().prompt_tokens
        if self.sends_text and counted not in (None, WARM_UP_ISL[0]):  # it treats a prompt in some other way
            self._vocabulary = vocabulary.IDS
            self._probe()
        if for_turns:
            self._make_answers_repeatable()
        most = min(longest_isl, (self.max_model_len or MAX_PROMPT_TOKENS) - WARM_UP_OSL - 1)
        if lengths := [isl for isl in WARM_UP_ISL[1:] if isl <= most]:
            self._rehearse(lengths, concurrency)

    def run(
        self,
        workload: Workload,
        limit_s: float = math.inf,
        progress: Progress | None = None,
        last_send_s: float = math.inf,
    ) -> Recording:
        """Sends the workload, whose first request is due at once, or as much of it as `last_send_s` allows.

        At `limit_s`, or at Ctrl-C, the requests in flight are cut off and keep the tokens that they have.
        """
        if (longest := workload.isl.max()) > MAX_PROMPT_TOKENS:
            raise PerfDBError(
                f"a prompt has {longest:,} tokens; at most {MAX_PROMPT_TOKENS:,} are sent", "too_large"
            )
        due_s, prompts = workload.arrival_s - workload.arrival_s.min(), Prompts(workload, self._vocabulary)
        order, sessions = workload.starts, workload.sessions
        clients = min(workload.concurrency or len(order), len(order))
        processes = min(self._processes or processes_for(workload), clients)
        shares = [len(range(each, clients, processes)) for each in range(processes)]
        body = {"model": self.served_model, "stream": True, "temperature": 1.0, **self._dialect}
        load = Load(
            due_s,
            workload.osl,
            workload.next_turn,
            workload.delays_s,
            # They are new in each run, so that a router remembers none.
            sessions.number + secrets.randbits(SESSION_KEY_BITS) if sessions else None,
            prompts,
            body,
            self._timeout_s,
            clients,
            last_send_s,
        )
        loads = [load._replace(clients=share) if workload.concurrency else load for share in shares]
        results, interrupted = self._senders.send(loads, order, limit_s, progress)
        answers = [Answer(cause=NOT_SENT)] * len(workload)
        for result in results:
            for index, answer in result.answers.items():
                answers[index] = answer
        return Recording(
            workload, answers, processes, max(result.behind_s for result in results), interrupted
        )

    def _model_card(self, served_model: str | None, model: str | None) -> dict[str, Any]:
        page = self._senders.fetch("/v1/models", MODELS_TIMEOUT_S)
        if isinstance(page, Answer):
            raise self._refusal("/v1/models", page)
        listed = about.json_object(page).get("data")
        cards = {
            card["id"]: card
            for card in (listed if isinstance(listed, list) else [])
            if isinstance(card, dict) and isinstance(card.get("id"), str)
        }
        if not cards:
            raise PerfDBError(f"{self.url}/v1/models lists no model; is that an OpenAI-compatible server?")
        if name := served_model or (model in cards and model):
            if name not in cards:
                raise PerfDBError(
                    f"{self.url} does not serve {shown(name)}, but {listing(map(shown, cards))}", "not_found"
                )
            return cards[name]
        # An adapter has a parent, and a model's other names have its root.
        bases = [card for card in cards.values() if not card.get("parent")] or [*cards.values()]
        if len({str(card.get("root") or card["id"]) for card in bases}) > 1:
            raise PerfDBError(
                f"{self.url} serves {listing(map(shown, cards))}; pick one as served_model", "ambiguous"
            )
        return bases[0]

    def _probe(self) -> Answer:
        dialects, failed = iter(self._dialects), list[Answer]()
        self._dialect = next(dialects)
        while (answer := self._rehearse([WARM_UP_ISL[0]])[0]).cause:
            if answer.cause in REFUSED and (simpler := next(dialects, None)) is not None:
                self._dialect = simpler
                continue
            failed.append(answer)
            if len(failed) == PROBES or answer.cause in (*REFUSED, *UNAUTHORIZED, TIMEOUT):
                raise self._refusal("/v1/completions", answer)
        return answer

    def _make_answers_repeatable(self) -> None:
        """Free text may be tokenized otherwise than it was made, and would then miss the cache.

        So answers are kept to a few known words, or else they come as ids and all prompts are ids too.
        """
        dialect, usual = self._dialect, self._vocabulary
        ways: list[tuple[dict[str, Any], vocabulary.Vocabulary]] = [
            ({"return_token_ids": True}, vocabulary.IDS)
        ]
        if usual.is_text:
            ways.insert(0, ({"logit_bias": dict.fromkeys(map(str, usual.answer_ids), CERTAIN_BIAS)}, usual))
        for asked, tokens in ways:
            self._dialect, self._vocabulary = dialect | asked, tokens
            for _ in range(PROBES):
                answer = self._rehearse([WARM_UP_ISL[0]])[0]
                if answer.cause in (None, TIMEOUT, *REFUSED):
                    break
            if answer.is_repeatable:
                return
        self._dialect, self._vocabulary = dialect, usual

    def _rehearse(self, lengths: list[int], concurrency: int | None = None) -> list[Answer]:
        count = len(lengths)
        workload = Workload(
            np.zeros(count), np.array(lengths), np.full(count, WARM_UP_OSL), None, concurrency
        )
        recording = self.run(workload)
        if recording.interrupted:
            raise KeyboardInterrupt
        return recording.answers

    def _page(self, path: str, timeout_s: float = OPTIONAL_PAGE_TIMEOUT_S) -> bytes | None:
        page = self._senders.fetch(path, timeout_s)
        return page if isinstance(page, bytes) else None

    def _post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        page = self._senders.fetch(
            path, TOKENIZER_TIMEOUT_S, orjson.dumps({"model": self.served_model, **body})
        )
        return about.json_object(page if isinstance(page, bytes) else None)

    def _refusal(self, path: str, answer: Answer) -> PerfDBError:
        failure = f"{self.url}{path} failed ({answer.error})"
        if answer.cause in UNAUTHORIZED:
            return PerfDBError(f"{failure}; put the server's API key in {API_KEY_VARIABLE}", "unauthorized")
        if answer.cause in REFUSED and path == "/v1/completions":
            return PerfDBError(
                f"{failure}; the server must stream, and take token ids as a prompt", "unsupported"
            )
        return PerfDBError(failure, "unavailable")


def processes_for(workload: Workload) -> int:
    """Returns enough for the tokens that may come in a second, but leaves half of the cores to a server."""
    tokens_per_s = float(TOKENS_PER_S_A_STREAM * min(workload.concurrency or len(workload), len(workload)))
    if span_s := float(np.ptp(workload.arrival_s)):
        tokens_per_s = min(tokens_per_s, workload.osl.sum() / span_s)
    return max(1, min(math.ceil(tokens_per_s / TOKENS_PER_S_A_PROCESS), (os.cpu_count() or 1) // 2))
