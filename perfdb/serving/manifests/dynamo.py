"""A deployment of either mode as a DynamoGraphDeployment, for NVIDIA Dynamo's operator."""

import re

from packaging.version import Version

from perfdb.core.errors import PerfDBError
from perfdb.serving.deployment import Router
from perfdb.serving.manifests.pods import Document, Manifest, Pods, document, token_variable

REGISTRY = "nvcr.io/nvidia/ai-dynamo"
FRONTEND_PORT = 8000
OWN_IMAGE = (
    "Dynamo's operator takes the image's tag for Dynamo's release, and may refuse a tag such as latest; "
    "unless yours is that release, state it as each component's runtimeVersionOverride"
)
# Without the workers' events its router remembers where it sent each prefix, as the simulated one does.
ROUTER_FLAGS = {
    "round_robin": ["--router-mode", "round-robin"],
    "least_loaded": ["--router-mode", "least-loaded"],
    "cache_aware": ["--router-mode", "kv", "--no-router-kv-events"],
    "session_affinity": ["--router-mode", "least-loaded", "--router-session-affinity-ttl-secs", "3600"],
}
# The operator starts a replica of several hosts through a shell, and does not quote all other characters.
_SHELL_SAFE = re.compile(r"[\w./@:+=,%-]+")


def manifest(pools: list[Pods], router: Router, image: str | None) -> Manifest:
    """The operator adds the probes, and the flags that join a replica's hosts."""
    first, engine = pools[0], pools[0].group.engine
    spans_hosts = any(each.launch.hosts > 1 for each in pools)
    if spans_hosts and not _SHELL_SAFE.fullmatch(first.launch.model):
        raise PerfDBError("Dynamo's operator would let a shell interpret this model_path; give a plainer one")
    image, warnings = (image, [OWN_IMAGE]) if image else _image(first)
    if router == "cache_aware":
        warnings.append(
            "Dynamo's kv router weighs cached prefixes against load by another rule than was simulated"
        )
    if router == "session_affinity":
        warnings.append("clients must name each session to Dynamo, in the header X-Dynamo-Session-ID")
    components = [_frontend(image, router), *(_workers(each, image) for each in pools)]
    spec = {"backendFramework": engine.name, "components": components}
    graph = document("nvidia.com/v1beta1", "DynamoGraphDeployment", first.name, spec=spec)
    notes = [
        f"The cluster needs Dynamo's operator, 1.3 or later{', and Grove' * spans_hosts}.",
        f"The frontend routes by {router}. It replaces the engine's own server, which was simulated.",
        f"Reach it with `kubectl port-forward service/{first.name}-frontend {engine.container.port}:"
        f"{FRONTEND_PORT}`. It asks for no API key.",
    ]
    return Manifest([*(config for each in pools for config in each.config_maps()), graph], warnings, notes)


def _image(pods: Pods) -> tuple[str, list[str]]:
    """Takes the first that has this release of the engine or a later one, or else the newest."""
    engine, simulated = pods.group.engine, Version(pods.launch.settings.engine_version)
    releases = engine.container.dynamo_releases
    shipped = next((each for each in releases if Version(each) >= simulated), list(releases)[-1])
    image = f"{REGISTRY}/{engine.container.dynamo_image}:{releases[shipped]}"
    if Version(shipped) == simulated:
        return image, []
    return image, [
        f"Dynamo {releases[shipped]}'s image has {engine.title} {shipped}, but the plan and its flags are "
        f"for {simulated}; give engine_version {shipped}, or your own image"
    ]


def _frontend(image: str, router: Router) -> Document:
    container = {
        "name": "main",
        "image": image,
        "command": ["python3", "-m", "dynamo.frontend"],
        "args": ROUTER_FLAGS[router],
        "env": [token_variable()],
    }
    return {
        "name": "frontend",
        "type": "frontend",
        "replicas": 1,
        "podTemplate": {"spec": {"containers": [container]}},
    }


def _workers(pods: Pods, image: str) -> Document:
    engine, role = pods.group.engine, pods.launch.settings.role
    flags = dict(engine.container.dynamo_flags(pods.launch, pods.command))
    flags["--disaggregation-mode"] = None if role == "both" else role
    kind = "worker" if role == "both" else role
    return {
        "name": kind,
        "type": kind,
        "replicas": pods.group.count,
        **({"multinode": {"nodeCount": pods.launch.hosts}} if pods.launch.hosts > 1 else {}),
        "sharedMemorySize": pods.shared_memory,
        "podTemplate": {
            "spec": pods.spec(image, [], flags, command=["python3", "-m", f"dynamo.{engine.name}"])
        },
    }
