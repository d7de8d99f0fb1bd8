"""An aggregated deployment as Kubernetes objects, with a LeaderWorkerSet where a replica spans hosts."""

from packaging.version import Version

from perfdb.core.errors import PerfDBError
from perfdb.serving.deployment import Router
from perfdb.serving.engines.launch import Flags
from perfdb.serving.manifests.pods import Document, Manifest, Pods, document, mount
from perfdb.serving.manifests.routing import labels_of, routing, service

STARTUP_LIMIT_S = 3600  # a large checkpoint is downloaded, loaded and compiled
PROBE_PERIOD_S = 10
PROBE_TIMEOUT_S = 25  # SGLang's /health waits up to 20 s for a token
DRAIN_S = 60  # for which a pod that is to stop still serves: the router drops it, and its requests end


def manifest(pools: list[Pods], router: Router, image: str | None) -> Manifest:
    (pods,) = pools
    engine, name, port = pods.group.engine, pods.name, pods.group.engine.container.port
    if pods.command.launcher:
        raise PerfDBError(
            f"{engine.title} joins a replica's hosts through MPI; the dynamo target sets that up"
        )
    image, warnings = (image, []) if image else _image(pods)
    notes = [f"Reach it with `kubectl port-forward service/{name} {port}`. It asks for no API key."]
    if pods.launch.hosts > 1:
        notes.append("The cluster needs the LeaderWorkerSet controller.")
    documents = [*pods.config_maps(), _replicas(pods, image)]
    if pods.group.count == 1:
        return Manifest([*documents, service(name, labels_of(name, "engine"), port)], warnings, notes)
    routed = routing(pods, router)
    return Manifest(documents + routed.documents, warnings + routed.warnings, routed.notes + notes)


def _image(pods: Pods) -> tuple[str, list[str]]:
    engine, release = pods.group.engine, Version(pods.launch.settings.engine_version)
    if not (release.is_devrelease or release.local):
        return engine.container.image.format(release), []
    other = engine.releases[0]
    warning = f"no image is published of {engine.title} {release}, so the manifests have {other}; give image"
    return engine.container.image.format(other), [warning]


def _replicas(pods: Pods, image: str) -> Document:
    """An update stops a replica before it starts another, as the plan has no GPUs for one more."""
    name, labels, command = f"{pods.name}-engine", labels_of(pods.name, "engine"), pods.command
    leader = {"metadata": {"labels": labels}, "spec": _serving(pods, image)}
    if pods.launch.hosts == 1:
        spec = {
            "replicas": pods.group.count,
            "selector": {"matchLabels": labels},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
            "progressDeadlineSeconds": STARTUP_LIMIT_S,
            "template": leader,
        }
        return document("apps/v1", "Deployment", name, spec=spec)
    worker = _pod(pods, image, command.worker_flags)
    group = {
        "size": pods.launch.hosts,
        "restartPolicy": "RecreateGroupOnPodRestart",
        "leaderTemplate": leader,
        "workerTemplate": {"metadata": {"labels": labels_of(pods.name, "worker")}, "spec": worker},
    }
    spec = {"replicas": pods.group.count, "leaderWorkerTemplate": group}
    return document("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, spec=spec)


def _serving(pods: Pods, image: str) -> Document:
    """Returns the pod of a replica that takes its requests."""
    port = pods.group.engine.container.port
    spec = _pod(pods, image, {"--host": "0.0.0.0", "--port": port})
    probe = {
        "httpGet": {"path": "/health", "port": port},
        "periodSeconds": PROBE_PERIOD_S,
        "timeoutSeconds": PROBE_TIMEOUT_S,
    }
    spec["containers"][0] |= {
        "ports": [{"name": "http", "containerPort": port}],
        "startupProbe": probe | {"failureThreshold": STARTUP_LIMIT_S // PROBE_PERIOD_S},
        "readinessProbe": probe | {"failureThreshold": 3},
        "livenessProbe": probe | {"failureThreshold": 12},
    }
    return spec


def _pod(pods: Pods, image: str, flags: Flags) -> Document:
    command, container = pods.command, pods.group.engine.container
    flags = {**command.flags, **command.host_flags, **flags}
    if container.needs_entrypoint:
        spec = pods.spec(image, command.program, flags)
    else:
        spec = pods.spec(image, command.program[1:], flags, command=command.program[:1])
    mount(spec, "shared-memory", "/dev/shm", emptyDir={"medium": "Memory", "sizeLimit": pods.shared_memory})
    spec["containers"][0]["lifecycle"] = {"preStop": {"exec": {"command": ["sleep", str(DRAIN_S)]}}}
    return {"automountServiceAccountToken": False, "terminationGracePeriodSeconds": 2 * DRAIN_S} | spec
