"""The shell commands that start what was simulated. A new engine is one file, and a line in WRITERS."""

from perfdb.core.plans import Pool
from perfdb.serving.deployment import Deployment
from perfdb.serving.engines.launch import Launch, Writer
from perfdb.serving.engines.settings import USUAL_ENGINE
from perfdb.serving.engines.sglang import launch as sglang
from perfdb.serving.engines.trtllm import launch as trtllm
from perfdb.serving.engines.vllm import launch as vllm
from perfdb.serving.models.parallelism import Parallelism

WRITERS: dict[str, Writer] = {"vllm": vllm, "sglang": sglang, "trtllm": trtllm}


def can_run(framework: str, parallelism: Parallelism) -> bool:
    return _writer(framework).can_run(parallelism)


def command_of(
    deployment: Deployment, pools: list[Pool], model: str, requantized: str | None, context_length: int
) -> str | None:
    """None if the engine's flags cannot split the model so."""
    if not all(can_run(deployment.framework, group.replica.parallelism) for group in deployment.groups):
        return None
    lines, version = [], deployment.version
    if deployment.framework not in WRITERS:
        lines, version = (
            [f"# Simulated with {USUAL_ENGINE}'s scheduler, on {deployment.framework}'s kernels."],
            None,
        )
    for group, pool in zip(deployment.groups, pools, strict=True):
        if deployment.prefill:
            lines.append(
                f"# {group.count} x {pool.role}, each with its own GPUs and port, behind one router."
            )
        elif group.count > 1:
            router = f"a {deployment.router} router"
            lines.append(f"# {group.count} of these, each with its own GPUs and port, behind {router}.")
        lines += _writer(deployment.framework).lines(
            Launch(group, pool, version, model, requantized, context_length)
        )
    return "\n".join(lines)


def _writer(framework: str) -> Writer:
    """The tables of a framework that is no engine are simulated with the usual engine's scheduler."""
    return WRITERS.get(framework, WRITERS[USUAL_ENGINE])
