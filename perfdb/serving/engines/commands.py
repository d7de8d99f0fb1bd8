"""The shell commands that start a simulated deployment."""

from perfdb.core.plans import Pool
from perfdb.serving.deployment import Deployment
from perfdb.serving.engines.launch import Launch
from perfdb.serving.engines.registry import engine_of
from perfdb.serving.models.parallelism import Parallelism


def can_run(framework: str, parallelism: Parallelism) -> bool:
    return engine_of(framework).can_run(parallelism)


def command_of(
    deployment: Deployment, pools: list[Pool], model: str, requantized: str | None, context_length: int
) -> str | None:
    """Returns None if the engine's flags cannot split the model so."""
    engine, lines = deployment.main.engine, []
    if not all(engine.can_run(group.replica.parallelism) for group in deployment.groups):
        return None
    if deployment.framework != engine.name:
        lines.append(f"# Simulated with {engine.name}'s scheduler, on {deployment.framework}'s kernels.")
    for group, pool in zip(deployment.groups, pools, strict=True):
        if deployment.prefill:
            lines.append(
                f"# {group.count} x {pool.role}, each with its own GPUs and port, behind one router."
            )
        elif group.count > 1:
            router = f"a {deployment.router} router"
            lines.append(f"# {group.count} of these, each with its own GPUs and port, behind {router}.")
        usual = group.settings.changed(**engine.defaults(group.replica, group.settings.engine_version))
        launch = Launch(
            group.replica,
            group.settings,
            group.memory,
            usual,
            group.capacity,
            pool,
            model,
            requantized,
            context_length,
        )
        lines += engine.command(launch)
    return "\n".join(lines)
