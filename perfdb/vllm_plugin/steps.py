"""A step's decodes as planned calls of `mla_decode`. Nothing here needs vLLM, or waits for the GPU.

vLLM packs the query tokens of all requests end to end. Where every request has as many, and no more than a
token and its drafts, a request is a row of the call. Only such uniform steps run in CUDA graphs, whose
padding is further requests with no tokens and no keys.

Otherwise, as with uneven drafts or a short prompt, each token is a row. The rows of a request then have the
same pages, so the plan puts them in one tile as it does any shared prefix.
"""

from typing import NamedTuple

import numpy as np
import torch

from perfdb.kernels.gpu import cdiv
from perfdb.kernels.mla.latent import DecodePlan, mla_decode, plan_decode
from perfdb.kernels.mla.latent_config import KEY_WIDTH, VALUE_WIDTH, LatentConfig
from perfdb.kernels.mla.plan import WIDTHS
from perfdb.kernels.tensors import torch_dtype
from perfdb.vllm_plugin.configs import Configs, Decodes

# A plan of WIDTHS[-1] rows finds no shared pages. A multiple of four int32s keeps a step's later parts
# aligned, as they must be for the kernels that were compiled at the start.
MAX_ROWS = WIDTHS[-1] - 4

Queries = tuple[torch.Tensor, torch.Tensor]  # latent [tokens, heads, 512], and rotary [tokens, heads, 64]


class Requests(NamedTuple):
    page_table: torch.Tensor
    seq_lens: torch.Tensor
    query_starts: torch.Tensor  # [requests + 1]
    query_starts_cpu: torch.Tensor
    num_tokens: int  # with a graph's padding
    max_seq_len: int  # or a bound on it


class Call(NamedTuple):
    page_table: torch.Tensor
    seq_lens: torch.Tensor
    query_len: int
    plan: DecodePlan

    def attend(self, q: Queries, cache: torch.Tensor, sm_scale: float, kv_scale: float) -> torch.Tensor:
        if self.query_len > 1:
            q = q[0].unflatten(0, (-1, self.query_len)), q[1].unflatten(0, (-1, self.query_len))
        out = mla_decode(
            q, cache, self.page_table, self.seq_lens, sm_scale=sm_scale, kv_scale=kv_scale, plan=self.plan
        )
        return out.flatten(0, -3)


class Step(NamedTuple):
    calls: list[Call]  # one, unless the step has more tokens than a plan takes
    is_uniform: bool
    is_replayable: bool = False  # later steps of its size rewrite its plan, so a graph may capture it

    def attend(self, q: Queries, cache: torch.Tensor, sm_scale: float, kv_scale: float) -> torch.Tensor:
        """Returns one layer's output, [tokens, heads, 512]."""
        if len(self.calls) == 1:
            return self.calls[0].attend(q, cache, sm_scale, kv_scale)
        parts = zip(self.calls, q[0].split(MAX_ROWS), q[1].split(MAX_ROWS), strict=True)
        return torch.cat(
            [call.attend((latent, rotary), cache, sm_scale, kv_scale) for call, latent, rotary in parts]
        )


class Planner:
    """Plans the steps of a group of layers, and holds the plans that graphs read."""

    def __init__(self, decodes: Decodes, configs: Configs) -> None:
        self._decodes, self._configs = decodes, configs
        self._kv_dtype = torch_dtype(decodes.kv_cache_dtype)
        self._captured: dict[tuple[int, int], DecodePlan] = {}  # by batch size and query length

    def plan(self, requests: Requests) -> Step:
        query_len = _uniform_query_len(requests)
        if query_len is None or query_len > self._decodes.max_query_len:
            table, lengths = _row_a_token(requests, self._decodes.page_size)
            parts = zip(table.split(MAX_ROWS), lengths.split(MAX_ROWS), strict=True)
            return Step([self._call(*part, query_len=1) for part in parts], is_uniform=False)
        size = len(requests.seq_lens), query_len
        captured = self._captured.get(size)
        config = None if captured else self._configs.at(*size)
        call = self._call(requests.page_table, requests.seq_lens, query_len, config, captured)
        return Step([call], is_uniform=True, is_replayable=captured is not None)

    def for_graph(self, step: Step) -> Step:
        """Returns the step that was just planned, and has later ones of its size rewrite its plan."""
        if step.is_uniform:
            (call,) = step.calls
            self._captured[len(call.seq_lens), call.query_len] = call.plan
        return step._replace(is_replayable=step.is_uniform)

    def compile_kernels(self, max_tokens: int, device: torch.device) -> None:
        """Runs each form of the kernels on empty sequences, so that no request waits for Triton."""
        decodes = self._decodes
        forms: set[tuple[int, LatentConfig | None]] = {(n + 1, None) for n in range(decodes.max_query_len)}
        forms |= {(n, config._replace(num_kv_splits=1)) for (_, n), config in self._configs.by_step.items()}
        cache = torch.zeros((1, decodes.page_size, KEY_WIDTH), dtype=self._kv_dtype, device=device)
        zeros = torch.zeros((MAX_ROWS, 1), dtype=torch.int32, device=device)
        for query_len, config in forms:
            for batch in WIDTHS[:-1]:  # the planning has a form for the batches from each of these on
                if batch <= max_tokens:
                    self._call(zeros[:batch], zeros[:batch, 0], query_len, config)
            call = self._call(zeros[:2], zeros[:2, 0], query_len, config)  # one row is not sorted or merged
            q = cache.new_zeros(
                (2 * query_len, decodes.num_heads, KEY_WIDTH), dtype=torch_dtype(decodes.mla_dtype)
            )
            call.attend(in_parts(q), cache, sm_scale=1.0, kv_scale=1.0)

    def _call(
        self,
        page_table: torch.Tensor,
        seq_lens: torch.Tensor,
        query_len: int,
        config: LatentConfig | None = None,
        out: DecodePlan | None = None,
    ) -> Call:
        plan = plan_decode(
            page_table,
            seq_lens,
            page_size=self._decodes.page_size,
            num_heads=self._decodes.num_heads,
            query_len=query_len,
            kv_dtype=self._kv_dtype,
            config=config,
            out=out,
        )
        return Call(page_table, seq_lens, query_len, plan)


def in_parts(q: torch.Tensor | Queries) -> Queries:
    return (q[..., :VALUE_WIDTH], q[..., VALUE_WIDTH:]) if isinstance(q, torch.Tensor) else q


def _uniform_query_len(requests: Requests) -> int | None:
    """Returns the tokens of each request, if they lie as [requests, tokens] with any padding last."""
    starts = requests.query_starts_cpu.numpy()
    query_len, left_over = divmod(requests.num_tokens, len(starts) - 1)
    is_uniform = (
        not left_over and (starts == np.minimum(query_len * np.arange(len(starts)), starts[-1])).all()
    )
    return query_len if is_uniform else None


def _row_a_token(requests: Requests, page_size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns each token's pages, and the keys that it sees. Any padding repeats the last token."""
    starts = requests.query_starts
    ends = torch.arange(1, requests.num_tokens + 1, dtype=torch.int32, device=starts.device)
    owners = torch.searchsorted(starts[1:-1], ends)
    later_tokens = (starts[1:][owners] - ends).clamp_min_(0)
    in_use = requests.page_table[:, : max(1, cdiv(requests.max_seq_len, page_size))]
    return in_use[owners], (requests.seq_lens[owners] - later_tokens).clamp_min_(0)
