"""An OpenAI-compatible server on loopback, with continuous batching, a known step time, and faults to order.

    with InferenceServer(step_ms=10, token_ms=0.02) as server:
        db.bench(url=server.url, ...)

As a process of its own, it prints its URL: python -m tests.support.inference_server '{"step_ms": 10}'
"""

import asyncio
import json
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import orjson
from aiohttp import web

VOCABULARY = 32_000
BOS = 1
TO_LETTERS, TO_DIGITS = str.maketrans("0123456789", "abcdefghij"), str.maketrans("abcdefghij", "0123456789")
SPIN_S = 0.002  # a timer is this coarse, so a punctual server spins through the end of a step


@dataclass(eq=False)
class Request:
    body: dict
    prompt: list[int]
    headers: dict
    received_s: float
    wanted: int
    computed: int = 0
    cached: int = 0
    generated: int = 0
    output: list[int] = field(default_factory=list)
    is_gone: bool = False
    ready: asyncio.Queue = field(default_factory=asyncio.Queue)  # of its count of tokens after each step


@dataclass(eq=False)
class InferenceServer:
    """A step takes step_ms, token_ms for each new token, and context_ms for each token that decodes read.

    It schedules as vLLM does: running requests first, and prompts in chunks that fill the budget.
    """

    step_ms: float = 1.0
    token_ms: float = 0.0
    context_ms: float = 0.0
    max_num_batched_tokens: int = 8192
    max_num_seqs: int = 1024
    max_model_len: int = 32_768
    kv_cache_tokens: int = 480_000  # only reported
    host_cache_gib: float | None = None  # a quarter of the hits are then counted as loads at 30 GB/s
    block_size: int = 16
    prefix_caching: bool = True
    is_punctual: bool = False

    engine: str | None = "vllm"  # whose pages it offers: vllm, sglang, or None for none
    tokenizer: bool = False  # it takes text too, and offers /tokenize and /detokenize
    tells_ids: bool = True  # of an output, if it is asked to
    models: tuple[str, ...] = ("served",)
    authorization: str | None = None  # the header that it demands
    refuses: tuple[str, ...] = ()  # a body that has one of these words gets a 400
    usage: str | None = "running"  # in each chunk; or final, in a chunk of its own; or None
    chunk_tokens: int = 1
    text: str = " word"  # of a token
    frames_tokens: bool = False  # an empty chunk comes at once, and another gives the finish_reason
    dribbles: bool = False  # events end in CRLF, come in two writes, and have comments between them
    stops_at: int | None = None  # an end of text after so many tokens, whatever ignore_eos says
    redirect_to: str | None = None
    # Of a body: an HTTP status, or hang, stall, drop, cut, error, abort, garbage, json, empty, endless.
    fault: Callable[[dict], int | str | None] = lambda body: None

    def __enter__(self):
        self.requests, self.totals, self.most_in_flight = [], Counter(), 0
        self._waiting, self._running, self._blocks, self._in_flight = deque(), [], set(), 0
        started = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)), daemon=True)
        self._thread.start()
        assert started.wait(30)
        return self

    def __exit__(self, *exception):
        self._loop.call_soon_threadsafe(self._stopping.cancel)
        self._thread.join()

    def time_ms(self, new_tokens, context_tokens):
        return self.step_ms + self.token_ms * new_tokens + self.context_ms * context_tokens

    async def _serve(self, started):
        app = web.Application(client_max_size=2**26)
        app.add_routes(
            [web.post("/v1/completions", self._complete), web.route("*", "/{page:.*}", self._page)]
        )
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
        self.url, self._loop = f"http://127.0.0.1:{runner.addresses[0][1]}", asyncio.get_running_loop()
        self._has_work, self._stopping = asyncio.Event(), asyncio.create_task(self._step_forever())
        started.set()
        with suppress(asyncio.CancelledError):
            await self._stopping
        await runner.cleanup()

    async def _step_forever(self):
        while await self._has_work.wait():
            end_s = time.monotonic()
            while batch := self._schedule():
                context = sum(request.computed for request, _ in batch if request.generated)
                end_s += self.time_ms(sum(new for _, new in batch), context) / 1000
                await asyncio.sleep(end_s - time.monotonic() - SPIN_S * self.is_punctual)
                while time.monotonic() < end_s:
                    await asyncio.sleep(0)
                for request, new in batch:
                    self._advance(request, new)
            self._has_work.clear()

    def _schedule(self):
        self._running = [each for each in self._running if each.generated < each.wanted and not each.is_gone]
        batch, budget = [], self.max_num_batched_tokens
        while budget and (len(batch) < len(self._running) or self._admit()):
            request = self._running[len(batch)]
            batch.append((request, min(budget, max(1, len(request.prompt) - request.computed))))
            budget -= batch[-1][1]
        return batch

    def _admit(self):
        while self._waiting and self._waiting[0].is_gone:
            self._waiting.popleft()
        if not self._waiting or len(self._running) >= self.max_num_seqs:
            return False
        self._running.append(request := self._waiting.popleft())
        for number, key in enumerate(self._keys(request.prompt * self.prefix_caching), 1):
            if key in self._blocks:
                request.cached = request.computed = number * self.block_size
            self._blocks.add(key)
        self.totals.update(prompt=len(request.prompt), cached=request.cached)
        return True

    def _keys(self, tokens):
        """Of the whole blocks before the last token."""
        key = None
        for end in range(self.block_size, len(tokens), self.block_size):
            yield (key := hash((key, *tokens[end - self.block_size : end])))

    def _advance(self, request, new):
        request.computed += new
        if request.computed >= len(request.prompt):
            request.generated += 1
            allowed = [*request.body.get("logit_bias", ())] or range(VOCABULARY)
            request.output.append(int(allowed[hash((request.received_s, request.generated)) % len(allowed)]))
            if request.generated == request.wanted and self.prefix_caching:
                self._blocks.update(self._keys(request.prompt + request.output))
            self.totals["output"] += 1
            self.totals["requests"] += request.generated == request.wanted
            if request.generated % self.chunk_tokens == 0 or request.generated == request.wanted:
                request.ready.put_nowait(request.generated)

    def _refusal(self, http, body):
        if self.redirect_to:
            return web.Response(status=307, headers={"Location": self.redirect_to + http.path})
        if self.authorization not in (None, given := http.headers.get("Authorization")):
            return _error(401, f"{given} is not valid")
        if body is None:
            return None
        if word := next((word for word in self.refuses if word in json.dumps(body)), None):
            return _error(400, f"unknown field {word}")
        if body["model"] not in self.models:
            return _error(404, "no such model")
        if not 0 <= min(body["prompt"]) <= max(body["prompt"]) < VOCABULARY:
            return _error(400, "a token id is out of vocabulary")
        if len(body["prompt"]) + body["max_tokens"] > self.max_model_len:
            return _error(400, f"the maximum context length is {self.max_model_len} tokens")
        return None

    async def _complete(self, http):
        sent = orjson.loads(await http.read())
        is_text = isinstance(sent["prompt"], str) and self.tokenizer
        body = sent | {"prompt": tokenize(sent["prompt"])} if is_text else sent
        if (refusal := self._refusal(http, body)) is not None:
            return refusal
        wanted = min(body["max_tokens"], self.stops_at or body["max_tokens"])
        self.requests.append(
            request := Request(sent, body["prompt"], dict(http.headers), time.monotonic(), wanted)
        )
        self._in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self._in_flight)
        try:
            return await self._answer(http, request, self.fault(body))
        finally:
            request.is_gone = True
            self._in_flight -= 1

    async def _answer(self, http, request, fault):
        if isinstance(fault, int):
            return _error(fault, "it went wrong")
        if fault == "json":
            return web.json_response({"choices": [{"text": self.text}]})
        if fault == "hang":
            await asyncio.Future()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)
        if self.frames_tokens:
            await self._send(response, self._chunk(request, 0, 0, None))
        self._waiting.append(request)
        self._has_work.set()
        sent, reason = 0, "length" if request.wanted == request.body["max_tokens"] else "stop"
        while sent < request.wanted and fault != "empty":
            count = await request.ready.get()
            is_last = count == request.wanted and not self.frames_tokens
            await self._send(response, self._chunk(request, count, count - sent, reason if is_last else None))
            sent = count
            if fault:
                return await self._fail(http, response, request, fault)
        if self.frames_tokens:
            await self._send(response, self._chunk(request, sent, 0, reason))
        if self.usage and request.body.get("stream_options", {}).get("include_usage"):
            details = {"prompt_tokens_details": {"cached_tokens": request.cached}}
            await self._send(response, {"choices": [], "usage": _usage(request, sent) | details})
        await self._send(response, b"[DONE]")
        return response

    async def _fail(self, http, response, request, fault):
        """After the first chunk."""
        if fault == "drop":
            http.transport.close()
        while fault == "stall":
            await response.write(b": ping\n\n")
            await asyncio.sleep(0.02)
        while fault == "endless":
            await response.write(b'data: {"choices": [{"text": "more"}]}\n\n' * 1000)
            await asyncio.sleep(0)
        events = {
            "error": {"error": {"message": "the engine died", "code": 500}},
            "abort": self._chunk(request, 1, 0, "abort"),
            "garbage": b"<html>",
        }
        if fault in events:
            await self._send(response, events[fault])
            await self._send(response, b"[DONE]")
        return response

    def _chunk(self, request, count, tokens, reason):
        chunk = {"id": "cmpl-8f6c1d0a52e94b37", "object": "text_completion", "model": request.body["model"]}
        chunk["choices"] = [
            {"index": 0, "text": self.text * tokens, "logprobs": None, "finish_reason": reason}
        ]
        if "logit_bias" in request.body:
            chunk["choices"][0]["text"] = detokenize(request.output[count - tokens : count])
        if self.tells_ids and request.body.get("return_token_ids"):
            chunk["choices"][0]["token_ids"] = request.output[count - tokens : count]
        if self.usage == "running" and request.body.get("stream_options", {}).get("continuous_usage_stats"):
            chunk["usage"] = _usage(request, count)
        return chunk

    async def _send(self, response, event):
        payload = event if isinstance(event, bytes) else orjson.dumps(event)
        if self.dribbles:
            await response.write(b": ping\r\n\r\nevent: message\r\ndata:" + payload[:5])
            await asyncio.sleep(0.001)
            await response.write(payload[5:] + b"\r\n\r\n")
        else:
            await response.write(b"data: " + payload + b"\n\n")

    async def _page(self, http):
        if (refusal := self._refusal(http, None)) is not None:
            return refusal
        about = {"owned_by": self.engine, "max_model_len": self.max_model_len} if self.engine else {}
        pages = {"/v1/models": {"object": "list", "data": [{"id": name, **about} for name in self.models]}}
        if self.engine == "vllm":
            pages |= {"/version": {"version": "0.24.0"}, "/metrics": self._metrics()}
        if self.engine == "sglang":
            pages["/server_info"] = {
                "version": "0.5.14",
                "api_key": self.authorization,
                "chunked_prefill_size": self.max_num_batched_tokens,
                "max_total_num_tokens": self.kv_cache_tokens,
                "page_size": self.block_size,
                "disable_radix_cache": not self.prefix_caching,
                "enable_mixed_chunk": True,
                "disable_overlap_schedule": True,
                "internal_states": [{"effective_max_running_requests_per_dp": self.max_num_seqs}],
            }
        if self.tokenizer and http.path == "/tokenize":
            pages[http.path] = {"tokens": tokenize((await http.json())["prompt"])}
        if self.tokenizer and http.path == "/detokenize":
            text = detokenize((await http.json())["tokens"])
            pages[http.path] = {"text" if self.engine == "sglang" else "prompt": text}
        if (page := pages.get(http.path)) is None:
            return _error(404, "Not Found")
        return web.Response(text=page) if isinstance(page, str) else web.json_response(page)

    def _metrics(self):
        cache = (
            f'block_size="{self.block_size}",enable_prefix_caching="{self.prefix_caching}",'
            f'num_gpu_blocks="{self.kv_cache_tokens // self.block_size}"'
        )
        values = {
            "request_success_total": self.totals["requests"],
            "prompt_tokens_total": self.totals["prompt"],
            "generation_tokens_total": self.totals["output"],
            "prefix_cache_hits_total": self.totals["cached"],
            "num_preemptions_total": self.totals["preemptions"],
            "num_requests_running": len(self._running),
            "num_requests_waiting": len(self._waiting),
        }
        lines = [f'vllm:{name}{{engine="0"}} {float(value)}\n' for name, value in values.items()]
        if self.host_cache_gib:
            cache, loaded = f'{cache},kv_offloading_size="{self.host_cache_gib}"', self.totals["cached"] // 4
            lines += [
                f'vllm:prompt_tokens_by_source_total{{source="external_kv_transfer"}} {loaded}\n',
                f"vllm:kv_offload_load_bytes_total {loaded * 30_000}\n",
                f"vllm:kv_offload_load_time_total {loaded / 1e6}\n",
            ]
        return "".join(lines) + f"vllm:cache_config_info{{{cache}}} 1.0\n"


def detokenize(ids):
    """An even id is a word, and an odd one continues a word."""
    return "".join(
        ("-" if each % 2 else " ") + str(each).translate(TO_LETTERS) for each in ids if each != BOS
    )


def tokenize(text):
    return [BOS, *map(int, text.replace("-", " ").translate(TO_DIGITS).split())]


def _usage(request, count):
    prompt = len(request.prompt)
    return {"prompt_tokens": prompt, "completion_tokens": count, "total_tokens": prompt + count}


def _error(status, message):
    return web.json_response({"error": {"message": message, "code": status}}, status=status)


if __name__ == "__main__":
    with InferenceServer(**json.loads(sys.argv[1] if sys.argv[1:] else "{}")) as server:
        print(server.url, flush=True)
        threading.Event().wait()
