"""From a deployment to the file that a target takes."""

import re
import textwrap
from typing import NamedTuple

import yaml

from perfdb.core.errors import PerfDBError
from perfdb.core.plans import FILE_NAMES, Target
from perfdb.serving.commands import launch_of
from perfdb.serving.deployment import Deployment
from perfdb.serving.manifests import dynamo, kubernetes
from perfdb.serving.manifests.pods import TOKEN_SECRET, Manifest, Pods

WRITERS = {"kubernetes": kubernetes.manifest, "dynamo": dynamo.manifest}
NEVER_RUN = "no cluster has run these manifests: try them with `kubectl apply --dry-run=server` first"
LACKS_PLUGIN = (
    "these pods cannot start as they are, since the published image lacks {plugin}'s plugin; "
    "build one from it with {plugin} installed, and give that as image"
)
COMMENT_WIDTH = 100
# PyYAML would leave y and 1e3 unquoted, which Kubernetes reads as a switch and a number.
_SURELY_TEXT = re.compile(r"(--|/|[a-zA-Z])[\w./:-]+", re.ASCII)


class Files(NamedTuple):
    """As an option has them."""

    files: dict[str, str]
    file_warnings: list[str]


def files_of(
    target: Target, deployment: Deployment, model: str, requantized: str | None, image: str | None = None
) -> Files:
    """Returns no text, and a warning that says why, if the target cannot run the deployment."""
    launches = [(group, launch_of(group, model, requantized)) for group in deployment.groups]
    pools = [Pods(group, launch, group.engine.command(launch)) for group, launch in launches]
    try:
        if not all(group.engine.can_run(group.replica.parallelism) for group in deployment.groups):
            raise PerfDBError("the engine's flags cannot split the model so")
        found = WRITERS[target](pools, deployment.router, image)
    except PerfDBError as refusal:
        return Files({}, [f"there is no {FILE_NAMES[target]}, as {refusal}"])
    warnings = [NEVER_RUN, *found.warnings]
    if not image and (plugin := pools[-1].command.plugin):
        warnings.insert(0, LACKS_PLUGIN.format(plugin=plugin))
    if not all(each.node_selector for each in pools):
        warnings.append("the manifests ask for any GPU, on an image for NVIDIA's: check both for this device")
    documents = yaml.dump_all(found.documents, Dumper=_Dumper, sort_keys=False, width=2**16)
    return Files({FILE_NAMES[target]: f"{_comments(pools, found, warnings)}\n{documents}"}, warnings)


def _comments(pools: list[Pods], found: Manifest, warnings: list[str]) -> str:
    """None has a user's text, which could end a comment."""
    own = (note.removeprefix("# ") for each in pools for note in each.command.notes)
    sentences = [
        *(f"{warning[0].upper()}{warning[1:]}." for warning in warnings),
        *dict.fromkeys(own),
        f"Each pod downloads the model, with HF_TOKEN from the secret {TOKEN_SECRET} if there is one. "
        "If the model is a folder, mount it at that path.",
        *found.notes,
    ]
    if any(each.node_selector for each in pools):
        sentences.append(
            "The nodeSelector takes the label of NVIDIA's GPU Operator; change it if yours differs."
        )
    if any(each.launch.hosts > 1 for each in pools) or len(pools) > 1:
        sentences.append(
            "The simulation has RDMA or NVLink between hosts: add your cluster's resources for it."
        )
    lines = (textwrap.wrap(each, COMMENT_WIDTH, break_on_hyphens=False) for each in sentences)
    return "\n".join(
        f"# {'- ' if not place else '  '}{line}" for each in lines for place, line in enumerate(each)
    )


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else None if _SURELY_TEXT.fullmatch(text) else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
