"""Times whole steps of two dense models with random weights, each step as one CUDA graph. Needs a GPU.

The steps run the kernels that the bundled chained rows time. No database is opened:
`benchmarks.step_accuracy` sets the saved timings beside the estimate's breakdown.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import torch
from torch.nn.functional import embedding, linear

from perfdb.collect.runtimes.cuda import CudaRuntime
from perfdb.collect.runtimes.cuda_chain import captured, timed
from perfdb.kernels.dense import Attention, prepare_sdpa
from perfdb.kernels.elementwise.fused import add_rms_norm, rotary_cache_write, silu_and_mul

HEAT_S, TIMED_S = 0.8, 1.0  # at its power cap, an H100's clock swings with a period of about a second


class Shape(NamedTuple):
    """In the words of a checkpoint's config.json."""

    num_hidden_layers: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    vocab_size: int


class Step(NamedTuple):
    phase: str
    batch_size: int
    length: int  # of each sequence's cache, once the step has run


class Layer(NamedTuple):
    qkv: torch.Tensor
    output: torch.Tensor
    gate_up: torch.Tensor
    down: torch.Tensor


SHAPES = {
    "Llama-3.1-8B": Shape(32, 4096, 14336, 32, 8, 128, 128256),
    "Qwen2.5-14B": Shape(48, 5120, 13824, 40, 8, 128, 152064),
}
STEPS = [
    *(Step("decode", batch_size, length) for batch_size, length in ((2, 1000), (16, 2250), (50, 700))),
    Step("decode", 56, 3500),
    Step("decode", 150, 1100),
    *(Step("prefill", 1, length) for length in (300, 600, 2000, 5000)),
]


def random_values(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def random_weight(n: int, k: int) -> torch.Tensor:
    """Scaled so that activations keep their size from layer to layer."""
    return random_values(n, k).mul_(k**-0.5)


class Model:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        hidden, inter = shape.hidden_size, shape.intermediate_size
        q_width, kv_width = (
            shape.num_attention_heads * shape.head_dim,
            shape.num_key_value_heads * shape.head_dim,
        )
        sizes = ((q_width + 2 * kv_width, hidden), (hidden, q_width), (2 * inter, hidden), (hidden, inter))
        self.layers = [
            Layer(*(random_weight(*size) for size in sizes)) for _ in range(shape.num_hidden_layers)
        ]
        self.vocabulary = random_weight(shape.vocab_size, hidden)
        self.norm_weight = torch.ones(hidden, dtype=torch.bfloat16, device="cuda")

    def step(self, step: Step) -> Callable[[], torch.Tensor]:
        """A call that gives each sequence's next token."""
        shape, batch_size, length = self.shape, step.batch_size, step.length
        new = length if step.phase == "prefill" else 1
        positions = torch.arange(length - new, length, device="cuda").repeat(batch_size)
        slots = torch.arange(batch_size, device="cuda").repeat_interleave(new) * length + positions
        tokens = torch.randint(shape.vocab_size, positions.shape, device="cuda")
        angles = random_values(length, shape.head_dim // 2)
        cos_sin = torch.cat([angles.cos(), angles.sin()], dim=1)
        cache_shape = (2, batch_size, shape.num_key_value_heads, length, shape.head_dim)
        caches = [random_values(*cache_shape).transpose(2, 3) for _ in self.layers]

        def call() -> torch.Tensor:
            x = residual = embedding(tokens, self.vocabulary)
            for layer, (keys, values) in zip(self.layers, caches, strict=True):
                x, residual = add_rms_norm(x, residual, self.norm_weight)
                qkv = linear(x, layer.qkv).unflatten(1, (-1, shape.head_dim))
                q = rotary_cache_write(qkv, cos_sin, positions, slots, keys, values)
                attended = prepare_sdpa(Attention(q.unflatten(0, (batch_size, new)), keys, values), {})()
                x = linear(attended.reshape(len(tokens), -1), layer.output)
                x, residual = add_rms_norm(x, residual, self.norm_weight)
                x = linear(silu_and_mul(linear(x, layer.gate_up)), layer.down)
            x, _ = add_rms_norm(x, residual, self.norm_weight)
            return linear(x[new - 1 :: new], self.vocabulary).argmax(dim=1)

        return call


def sustained_ms(call: Callable[[], torch.Tensor]) -> float:
    """The mean time of a replay, once replays back to back have brought the GPU to its steady clock."""
    call()
    graph = captured(call)

    def replay_for(seconds: float) -> float:
        ends, replays_ms = time.monotonic() + seconds, []
        while time.monotonic() < ends:
            replays_ms += timed(graph.replay, lambda: None, 3)
        return mean(replays_ms)

    replay_for(HEAT_S)
    return replay_for(TIMED_S)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the JSON file to write")
    out = parser.parse_args().out
    runtime, steps = CudaRuntime(), []
    for name, shape in SHAPES.items():
        model = Model(shape)
        for step in STEPS:
            latency_ms = round(sustained_ms(model.step(step)), 4)
            steps.append({"model": name, **step._asdict(), "latency_ms": latency_ms, **runtime.conditions()})
            print(name, *step, f"{latency_ms:.2f} ms")
        del model
    shapes = {name: shape._asdict() for name, shape in SHAPES.items()}
    saved = {"device": runtime.device.name, **runtime.provenance(), "models": shapes, "steps": steps}
    out.write_text(json.dumps(saved, indent=1) + "\n")


if __name__ == "__main__":
    main()
