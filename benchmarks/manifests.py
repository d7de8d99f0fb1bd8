"""Check a plan's manifests, for each target, engine, router and layout, against the published schemas.

    python -m benchmarks.manifests leaderworkersets.yaml dynamographdeployments.yaml

The files are CustomResourceDefinitions: from config/crd/bases of kubernetes-sigs/lws and from
deploy/operator/config/crd/bases of ai-dynamo/dynamo, or from `kubectl get crd NAME -o yaml`. Kubernetes' own
schemas come with kubernetes-validate. An unknown field is a fault. It exits with 1 if there is one.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, get_args

import jsonschema
import yaml
from kubernetes_validate import ValidationError

from perfdb.core.plans import Target
from perfdb.serving.deployment import Router
from perfdb.serving.engines.registry import ENGINES
from perfdb.serving.manifests.targets import files_of
from tests.support.manifests import CUSTOM_KINDS, deployment_for, validate

LAYOUTS: list[dict[str, Any]] = [{}, {"replicas": 3}, {"replicas": 2, "tp_size": 8, "pp_size": 2}]


def documents() -> Iterator[dict[str, Any]]:
    for target, engine, router, layout in product(get_args(Target), ENGINES, get_args(Router), LAYOUTS):
        for prefill_replicas in (0, 2) if target == "dynamo" else (0,):
            deployment = deployment_for(engine, router=router, prefill_replicas=prefill_replicas, **layout)
            for text in files_of(target, deployment, "org/model", None).files.values():
                yield from yaml.safe_load_all(text)


def strict(schema: Any) -> Any:
    """Forbids the fields that an API server would drop."""
    if not isinstance(schema, dict):
        return schema
    nested = {name: strict(schema[name]) for name in ("items", "additionalProperties") if name in schema}
    if "properties" in schema:
        nested["properties"] = {name: strict(each) for name, each in schema["properties"].items()}
        nested.setdefault("additionalProperties", schema.get("x-kubernetes-preserve-unknown-fields", False))
    return schema | nested


def schemas_in(path: Path) -> Iterator[tuple[tuple[str, str], Any]]:
    for definition in filter(None, yaml.load_all(path.read_text(), yaml.CSafeLoader)):
        spec = definition["spec"]
        for version in spec["versions"]:
            key = f"{spec['group']}/{version['name']}", spec["names"]["kind"]
            yield key, strict(version["schema"]["openAPIV3Schema"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("definitions", type=Path, nargs="*")
    schemas = dict(pair for path in parser.parse_args().definitions for pair in schemas_in(path))
    outcomes = Counter[tuple[str, str]]()
    for document in {str(each): each for each in documents()}.values():
        kind, schema = document["kind"], schemas.get((document["apiVersion"], document["kind"]))
        outcome = (
            "pass in their pods; no definition was given" if kind in CUSTOM_KINDS and not schema else "pass"
        )
        try:
            validate(document)
            jsonschema.Draft4Validator(schema or {}).validate(document)
        except (ValidationError, jsonschema.ValidationError) as fault:
            outcome = f"FAIL: {fault.message}"
        outcomes[kind, outcome] += 1
    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"{count} {kind}: {outcome}")
    sys.exit(any(outcome.startswith("FAIL") for _, outcome in outcomes))


if __name__ == "__main__":
    main()
