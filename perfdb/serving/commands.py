"""The shell commands that start a simulated deployment."""

from perfdb.serving.cost.steps import experts_kernel
from perfdb.serving.deployment import Deployment, ReplicaGroup
from perfdb.serving.engines.launch import Launch


def command_of(deployment: Deployment, model: str, requantized: str | None) -> str | None:
    """Returns None if the engine's flags cannot split the model so."""
    engine, release = deployment.main.engine, deployment.main.settings.engine_version
    if not all(engine.can_run(group.replica.parallelism) for group in deployment.groups):
        return None
    kernels = (
        "" if deployment.framework == engine.name else f", simulated on {deployment.framework}'s kernels"
    )
    lines = [f"# For {engine.title} {release}{kernels}."]
    for group in deployment.groups:
        if (role := group.settings.role) != "both":
            lines.append(f"# {group.count} x {role}, each with its own GPUs and port, behind one router.")
        elif group.count > 1:
            router = f"a {deployment.router} router"
            lines.append(f"# {group.count} of these, each with its own GPUs and port, behind {router}.")
        lines += engine.command(launch_of(group, model, requantized)).shell_lines()
    return "\n".join(lines)


def launch_of(group: ReplicaGroup, model: str, requantized: str | None) -> Launch:
    kernel = None if group.borrowed else experts_kernel(group.replica, group.step_model.tables)
    return Launch(group.replica, group.settings, group.memory, group.cache, model, requantized, kernel)
