"""The pods of one pool, as every target has them."""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from string import Template
from typing import Any, NamedTuple

from perfdb.core.devices import DEVICES
from perfdb.serving.deployment import ReplicaGroup
from perfdb.serving.engines.launch import Command, Flags, Launch, Variable, flag_words, text_of

Document = dict[str, Any]

MAX_NAME = 24  # Dynamo's operator allows 45 characters for this, a component's name twice, and a suffix
TOKEN_SECRET = "hf-token-secret"
FILES_FOLDER = "/etc/perfdb"
GPU_RESOURCES = {"AMD": "amd.com/gpu", "TPU": "google.com/tpu"}  # by the first word of a device's name
NVIDIA_RESOURCE = "nvidia.com/gpu"
SHARED_MEMORY_GIB = 16  # for NCCL and the engine's queues; a container has 64 MiB by default
MEMORY_GIB_A_GPU = 8  # that a pod asks of its host; it has no limit
OTHER_CPUS = 2  # the server's and the scheduler's, beside one for each GPU's worker
CLUSTER_VARIABLES = {"NODE_RANK": "$(LWS_WORKER_INDEX)", "FIRST_HOST": "$(LWS_LEADER_ADDRESS)"}


class Manifest(NamedTuple):
    documents: list[Document]
    warnings: list[str]  # on how they differ from what was simulated
    notes: list[str]  # on what they need, and how to reach them


@dataclass(frozen=True)
class Pods:
    """Those of one pool. A replica has one on each of its hosts."""

    group: ReplicaGroup
    launch: Launch
    command: Command

    @property
    def name(self) -> str:
        """Returns the model's name as a DNS label. One that is cut short ends in a hash of the whole."""
        model = PurePosixPath(self.launch.model).name.lower()
        name = "-".join(re.findall("[a-z0-9]+", model))
        name = name if name[:1].isalpha() else f"llm-{name}".rstrip("-")
        if len(name) <= MAX_NAME:
            return name
        digest = hashlib.sha256(model.encode()).hexdigest()[:4]
        return f"{name[: MAX_NAME - len(digest) - 1].rstrip('-')}-{digest}"

    @property
    def gpus(self) -> int:
        return math.ceil(self.launch.replica.parallelism.gpus / self.launch.hosts)

    @property
    def host_cache_gib(self) -> int:
        settings = self.launch.settings
        return math.ceil((settings.host_cache_gib or 0) / self.launch.hosts) if settings.has_host_cache else 0

    @property
    def shared_memory(self) -> str:
        """An engine may keep its host cache there."""
        return f"{SHARED_MEMORY_GIB + self.host_cache_gib}Gi"

    @property
    def node_selector(self) -> dict[str, str]:
        """It is empty unless the device is one of NVIDIA's that perfdb knows."""
        name = self.launch.replica.device.name
        is_known = name.startswith("NVIDIA") and any(device.name == name for device in DEVICES)
        return {"nvidia.com/gpu.product": name.replace(" ", "-")} if is_known else {}

    @property
    def _files_name(self) -> str:
        return f"{self.name}-{self.launch.settings.role}-options".replace("-both-", "-")

    def config_maps(self) -> list[Document]:
        files = self.command.files
        return [document("v1", "ConfigMap", self._files_name, data=dict(files))] if files else []

    def spec(self, image: str, operands: Sequence[str], flags: Flags, **container: Any) -> Document:
        """Returns a pod whose arguments are these. `container` has its command, if not the image's."""
        resource = GPU_RESOURCES.get(self.launch.replica.device.name.split()[0], NVIDIA_RESOURCE)
        paths = {flag: f"{FILES_FOLDER}/{value}" for flag, value in flags.items() if self._is_file(value)}
        words = [word for each in flag_words({**flags, **paths}) for word in each]
        main = {
            "name": "main",
            "image": image,
            **container,
            "args": [literal(word) for word in (*operands, *words)],
            "env": [*_variables(self.command.environment), token_variable()],
            "resources": {
                "requests": {
                    "cpu": str(OTHER_CPUS + self.gpus),
                    "memory": f"{MEMORY_GIB_A_GPU * self.gpus + self.host_cache_gib}Gi",
                },
                "limits": {resource: str(self.gpus)},
            },
        }
        spec: Document = {
            "enableServiceLinks": False,  # a service named vllm would set VLLM_PORT
            "tolerations": [{"key": resource, "operator": "Exists", "effect": "NoSchedule"}],
            **({"nodeSelector": self.node_selector} if self.node_selector else {}),
            "containers": [main],
        }
        if self.command.files:
            mount(spec, "options", FILES_FOLDER, configMap={"name": self._files_name})
        return spec

    def _is_file(self, value: object) -> bool:
        return value != self.launch.model_argument and isinstance(value, str) and value in self.command.files


def document(api_version: str, kind: str, name: str, **body: Any) -> Document:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **body}


def mount(spec: Document, name: str, path: str, **source: Any) -> None:
    """Adds a volume to a pod, and mounts it in its container."""
    spec.setdefault("volumes", []).append({"name": name, **source})
    spec["containers"][0].setdefault("volumeMounts", []).append({"name": name, "mountPath": path})


def literal(word: str) -> str:
    """Kubernetes expands $(NAME) in a container's arguments, and reads $$ as $."""
    if isinstance(word, Variable):
        return Template(word.strip('"')).substitute(CLUSTER_VARIABLES)
    return word.replace("$", "$$")


def token_variable() -> Document:
    source = {"name": TOKEN_SECRET, "key": "HF_TOKEN", "optional": True}
    return {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": source}}


def _variables(environment: Mapping[str, object]) -> list[Document]:
    """Those that a shell would work out are a host's address and port, which a pod has to itself."""
    own = {name: value for name, value in environment.items() if not isinstance(value, Variable)}
    return [{"name": name, "value": literal(text_of(value))} for name, value in own.items()]
