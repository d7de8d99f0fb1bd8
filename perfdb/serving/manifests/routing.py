"""The router in front of a Kubernetes deployment's replicas.

A Service alone picks a pod at random for each connection, which is none of the simulated routers. HAProxy has
three of them, and passes every route on as it is. SGLang's gateway has the one that reads prompts.
"""

import hashlib

from perfdb.serving.deployment import Router
from perfdb.serving.manifests.pods import Document, Manifest, Pods, document, mount
from perfdb.serving.simulator.routers import LEAST_MATCH, LOAD_GAP, LOAD_RATIO

HAPROXY_IMAGE = "haproxy:3.0.11-alpine"
GATEWAY_IMAGE = "lmsysorg/sgl-model-gateway:v0.3.2"
BALANCES = {"round_robin": "roundrobin", "least_loaded": "leastconn", "session_affinity": "leastconn"}
SESSION_HEADER = "X-Session-ID"  # as `bench` sends it
STICKY = f"""\
  stick-table type string len 128 size 1m expire 1h
  stick on req.hdr({SESSION_HEADER})
"""
SLOTS_A_REPLICA = 4  # HAProxy has a fixed number of them, so these leave room to scale up
HAPROXY_CONFIG = """\
global
  fd-hard-limit 100000
defaults
  mode http
  option redispatch
  option abortonclose
  timeout connect 5s
  timeout client 1h
  timeout server 1h
resolvers cluster
  parse-resolv-conf
  accepted_payload_size 65535
listen replicas
  bind :{port}
  balance {balance}
  server-template replica {slots} "{host}:{port}" resolvers cluster resolve-prefer ipv4 init-addr none
"""
NAMESPACE = {"name": "NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}
RBAC = "rbac.authorization.k8s.io"


def routing(pods: Pods, router: Router) -> Manifest:
    engine = pods.group.engine
    if router in BALANCES:
        note = f"HAProxy is set up as the {router} router that was simulated."
        if router == "session_affinity":
            note += f" Clients must name each session in the header {SESSION_HEADER}."
        return Manifest(_haproxy(pods, router), [], [note])
    if not engine.container.takes_unknown_fields:
        warning = (
            f"the plan has a {router} router, but the manifests have least_loaded, which finds fewer cached "
            f"prefixes: SGLang's gateway adds fields that {engine.title} refuses. Use the dynamo target"
        )
        return Manifest(_haproxy(pods, "least_loaded"), [warning], [])
    note = (
        f"SGLang's gateway is the {router} router, with the simulated thresholds. It matches prompts by "
        "characters, where the simulation has tokens, and takes no prompt of token ids."
    )
    return Manifest(_gateway(pods), [], [note])


def labels_of(name: str, component: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": name, "app.kubernetes.io/component": component}


def service(name: str, selector: dict[str, str], port: int, **spec: str) -> Document:
    ports = [{"name": "http", "port": port, "targetPort": port}]
    return document("v1", "Service", name, spec={**spec, "selector": selector, "ports": ports})


def _haproxy(pods: Pods, router: Router) -> list[Document]:
    """It finds the replicas that are ready through the DNS records of a headless service."""
    name, port = f"{pods.name}-router", pods.group.engine.container.port
    replicas = service(f"{pods.name}-replicas", labels_of(pods.name, "engine"), port, clusterIP="None")
    host = f"{replicas['metadata']['name']}.${{NAMESPACE}}.svc.cluster.local"
    config = HAPROXY_CONFIG.format(
        port=port, balance=BALANCES[router], slots=SLOTS_A_REPLICA * pods.group.count, host=host
    )
    config += STICKY if router == "session_affinity" else ""
    spec = _pod(HAPROXY_IMAGE, port, {"tcpSocket": {"port": port}}) | {"automountServiceAccountToken": False}
    mount(spec, "config", "/usr/local/etc/haproxy", configMap={"name": name})
    config_map = document("v1", "ConfigMap", name, data={"haproxy.cfg": config})
    digest = hashlib.sha256(config.encode()).hexdigest()[:16]  # so that a new config restarts the pod
    return [replicas, config_map, *_router(pods, spec, annotations={"checksum/config": digest})]


def _gateway(pods: Pods) -> list[Document]:
    """It finds the replicas by watching the namespace's pods."""
    name, port = f"{pods.name}-router", pods.group.engine.container.port
    selector = [f"{label}={value}" for label, value in labels_of(pods.name, "engine").items()]
    spec = _pod(GATEWAY_IMAGE, port, {"httpGet": {"path": "/readiness", "port": port}})
    spec["serviceAccountName"] = name
    spec["containers"][0]["args"] = [
        *("--host", "0.0.0.0", "--port", str(port), "--policy", "cache_aware"),
        *("--cache-threshold", str(LEAST_MATCH)),
        *("--balance-abs-threshold", str(LOAD_GAP), "--balance-rel-threshold", str(LOAD_RATIO)),
        *("--service-discovery", "--service-discovery-namespace", "$(NAMESPACE)"),
        *("--service-discovery-port", str(port), "--selector", *selector),
    ]
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}
    role = {"apiGroup": RBAC, "kind": "Role", "name": name}
    subjects = [{"kind": "ServiceAccount", "name": name}]
    return [
        document("v1", "ServiceAccount", name),
        document(f"{RBAC}/v1", "Role", name, rules=[rule]),
        document(f"{RBAC}/v1", "RoleBinding", name, roleRef=role, subjects=subjects),
        *_router(pods, spec),
    ]


def _pod(image: str, port: int, ready: Document) -> Document:
    container = {
        "name": "router",
        "image": image,
        "env": [NAMESPACE],
        "ports": [{"name": "http", "containerPort": port}],
        "readinessProbe": ready,
        "livenessProbe": {"tcpSocket": {"port": port}, "initialDelaySeconds": 30},
        "resources": {"requests": {"cpu": "1", "memory": "1Gi"}},
    }
    return {"containers": [container]}


def _router(pods: Pods, pod: Document, **metadata: dict[str, str]) -> list[Document]:
    """There is one router, as in the simulation: a second would know only its own requests."""
    labels = labels_of(pods.name, "router")
    template = {"metadata": {"labels": labels, **metadata}, "spec": pod}
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    return [
        document("apps/v1", "Deployment", f"{pods.name}-router", spec=spec),
        service(pods.name, labels, pods.group.engine.container.port),
    ]
