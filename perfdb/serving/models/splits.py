"""The ways in which engines can split a model over GPUs."""

from collections.abc import Iterator

from perfdb.core.devices import Device
from perfdb.ops.shared.fields import powers_of_two
from perfdb.serving.models.architectures.architecture import Architecture
from perfdb.serving.models.checkpoints.quantization import Quantization
from perfdb.serving.models.kernel_calls.collectives import domain_gpus
from perfdb.serving.models.parallelism import Parallelism

MAX_TP_SIZE = 8  # by default and in a search; the tables of all-reduces end here
MAX_SEARCHED_STAGES = 4


def parallelism_fault(architecture: Architecture, split: Parallelism) -> str | None:
    """Says why no engine could run the model so, or returns None if one can."""
    if split.pp_size > architecture.layers:
        return f"pp_size {split.pp_size} exceeds the model's {architecture.layers} layers"
    return next(filter(None, (block.split_fault(split) for block, _ in architecture.groups)), None)


def default_parallelism(
    architecture: Architecture,
    quantization: Quantization,
    tp_size: int,
    attention_dp_size: int,
    pp_size: int = 1,
) -> Parallelism:
    """Experts are split as engines do: by width without attention DP, and by expert with it."""
    splits = _expert_splits(architecture, quantization, tp_size, attention_dp_size)
    return splits[-1 if attention_dp_size == 1 else 0]._replace(pp_size=pp_size)


def parallelisms(
    architecture: Architecture, quantization: Quantization, device: Device, max_gpus: int
) -> Iterator[Parallelism]:
    """Yields the layouts that are worth searching.

    Tensor parallelism stays on the fast links, only experts tie attention ranks together, and a pipeline
    begins where tensor parallelism ends.
    """

    def possible(tp_size: int, dp_size: int, pp_size: int) -> list[Parallelism]:
        splits = _expert_splits(architecture, quantization, tp_size, dp_size)
        staged = (split._replace(pp_size=pp_size) for split in splits)
        return [split for split in staged if not parallelism_fault(architecture, split)]

    widest = 1
    for tp_size in powers_of_two(1, min(MAX_TP_SIZE, domain_gpus(device), max_gpus)):
        widest = tp_size if possible(tp_size, 1, 1) else widest
        for dp_size in powers_of_two(1, max_gpus // tp_size if architecture.experts else 1):
            yield from possible(tp_size, dp_size, 1)
    for pp_size in powers_of_two(2, min(MAX_SEARCHED_STAGES, max_gpus // widest)):
        yield from possible(widest, 1, pp_size)


def _expert_splits(
    architecture: Architecture, quantization: Quantization, tp_size: int, dp_size: int
) -> list[Parallelism]:
    """Lists the splits from most expert parallelism to least. Engines cannot pad square scale blocks."""
    if not (experts := architecture.experts):
        return [Parallelism(tp_size, dp_size)]
    layer = next(layers[-1] for block, layers in architecture.groups if block == experts)
    stored = quantization.format_of("experts", experts.routed_module, layer)
    gpus, unit = tp_size * dp_size, max(1, stored.block[0])
    widths = [n for n in range(2, MAX_TP_SIZE + 1) if gpus % n == 0 and experts.width % (n * unit) == 0]
    return [Parallelism(tp_size, dp_size, n, gpus // n) for n in (1, *widths)]
