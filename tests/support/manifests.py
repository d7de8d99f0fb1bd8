"""A deployment's manifests, with no tables, and what Kubernetes makes of them."""

import re
from dataclasses import replace

import kubernetes_validate
import yaml

from perfdb.serving.deployment import Deployment
from perfdb.serving.manifests.targets import files_of
from tests.support.engines import group_of

CUSTOM_KINDS = ("LeaderWorkerSet", "DynamoGraphDeployment")


def deployment_for(
    engine, model="Llama-3.1-8B", replicas=1, router="round_robin", prefill_replicas=0, **fields
):
    def pool(role, count):
        return replace(group_of(engine, model, role=role, **fields), count=count)

    if prefill_replicas:
        return Deployment(
            model, engine, None, pool("decode", replicas), pool("prefill", prefill_replicas), router
        )
    return Deployment(model, engine, None, pool("both", replicas), None, router)


def documents_for(target, deployment, path="org/model"):
    (text,) = files_of(target, deployment, path, None).files.values()
    return list(yaml.safe_load_all(text))


def pod_templates(document):
    spec = document.get("spec", {})
    if "leaderWorkerTemplate" in spec:
        return [spec["leaderWorkerTemplate"][name] for name in ("leaderTemplate", "workerTemplate")]
    if "components" in spec:
        return [each["podTemplate"] for each in spec["components"]]
    return [spec["template"]] if "template" in spec else []


def validate(document):
    """Checks it against Kubernetes' own schemas. Those of a custom resource know only its pods."""
    if document["kind"] not in CUSTOM_KINDS:
        return kubernetes_validate.validate(document, kubernetes_validate.latest_version(), strict=True)
    for template in pod_templates(document):
        validate(
            {
                "apiVersion": "v1",
                "kind": "PodTemplate",
                "metadata": document["metadata"],
                "template": template,
            }
        )
    return None


def words_of(template, **variables):
    """Returns a pod's command and arguments, once Kubernetes has expanded them."""
    container = template["spec"]["containers"][0]

    def expanded(match):
        return "$" if match[0] == "$$" else variables.get(match[1], match[0])

    words = container.get("command", []) + container["args"]
    return [re.sub(r"\$\$|\$\(([^)]*)\)", expanded, word) for word in words]
