import json
import re
from typing import get_args

import pytest

from perfdb.serving.commands import command_of
from perfdb.serving.deployment import Router
from perfdb.serving.engines.registry import ENGINES
from perfdb.serving.manifests.targets import files_of
from tests.support.engines import arguments_of
from tests.support.manifests import deployment_for, documents_for, pod_templates, validate, words_of

TWO_HOSTS = {"tp_size": 8, "pp_size": 2}
LWS = {"LWS_WORKER_INDEX": "1", "LWS_LEADER_ADDRESS": "first"}
ODD_PATHS = ["$(HF_TOKEN) $$ $HOME", "a: b # c\\", "1e3", "y", "-rf", "'\"{[&*!|>%@`", "模型", "trtllm.yaml"]


def of_kind(documents, kind):
    return [each for each in documents if each["kind"] == kind]


def selects(selector, template):
    return selector.items() <= template["metadata"]["labels"].items()


@pytest.mark.parametrize(
    ("target", "engine", "fields"),
    [
        ("kubernetes", "trtllm", {"replicas": 2}),
        ("kubernetes", "sglang", {"replicas": 2, "router": "cache_aware", **TWO_HOSTS}),
        ("dynamo", "trtllm", {"prefill_replicas": 1, **TWO_HOSTS}),
    ],
)
def test_manifests_pass_the_schemas_of_kubernetes(target, engine, fields):
    for document in documents_for(target, deployment_for(engine, **fields)):
        validate(document)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_container_has_the_arguments_and_the_options_of_the_command(engine, tmp_path):
    deployment = deployment_for(engine, tp_size=2, speculative_tokens=2, max_model_len=200_000)
    command, documents = command_of(deployment, "org/model", None), documents_for("kubernetes", deployment)
    (template,) = pod_templates(of_kind(documents, "Deployment")[0])
    words = [word.removeprefix("/etc/perfdb/") for word in words_of(template)]
    port, container = str(ENGINES[engine].container.port), template["spec"]["containers"][0]
    assert words[1:] == [*arguments_of(command, tmp_path), "--host", "0.0.0.0", "--port", port]
    assert f"{container['env'][0]['name']}={container['env'][0]['value']} " in command
    options = {name: text for each in of_kind(documents, "ConfigMap") for name, text in each["data"].items()}
    assert options == {file.name: file.read_text().strip() for file in tmp_path.iterdir()}
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "2"}
    assert container["image"].endswith(ENGINES[engine].releases[0])
    assert {container[f"{probe}Probe"]["httpGet"]["port"] for probe in ("startup", "readiness")} == {
        int(port)
    }
    assert "/dev/shm" in [each["mountPath"] for each in container["volumeMounts"]]


@pytest.mark.parametrize(("engine", "worker_only"), [("vllm", ["--headless"]), ("sglang", [])])
def test_a_replica_of_two_hosts_is_a_group_whose_leader_alone_is_routed_to(engine, worker_only, tmp_path):
    deployment = deployment_for(engine, replicas=3, **TWO_HOSTS)
    documents = documents_for("kubernetes", deployment)
    (groups,) = of_kind(documents, "LeaderWorkerSet")
    leader, worker = pod_templates(groups)
    assert (groups["spec"]["replicas"], groups["spec"]["leaderWorkerTemplate"]["size"]) == (3, 2)
    printed = arguments_of(command_of(deployment, "org/model", None), tmp_path)
    assert words_of(worker, **LWS)[1:] == printed + worker_only
    assert worker["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "8"}
    selector = of_kind(documents, "Service")[0]["spec"]["selector"]
    assert selects(selector, leader) and not selects(selector, worker)
    # Its controller makes a service of its own name.
    assert groups["metadata"] not in [each["metadata"] for each in of_kind(documents, "Service")]


@pytest.mark.parametrize("router", get_args(Router))
@pytest.mark.parametrize("engine", ["vllm", "trtllm"])
def test_the_router_is_the_simulated_one_or_a_warning_says_how_it_differs(engine, router):
    deployment = deployment_for(engine, replicas=2, router=router)
    found, documents = files_of("kubernetes", deployment, "m", None), documents_for("kubernetes", deployment)
    expected = {"round_robin": "balance roundrobin", "least_loaded": "balance leastconn"}
    expected["session_affinity"] = "stick on req.hdr(X-Session-ID)"
    differs = engine == "trtllm" and router not in expected
    text = found.files["kubernetes.yaml"]
    assert ("balance leastconn" if differs else expected.get(router, "- cache_aware")) in text
    assert any("but the manifests have least_loaded" in each for each in found.file_warnings) == differs
    front = of_kind(documents, "Service")[-1]
    assert front["metadata"]["name"] == "model"
    assert selects(front["spec"]["selector"], pod_templates(of_kind(documents, "Deployment")[-1])[0])
    assert "--router-mode" in files_of("dynamo", deployment, "m", None).files["dynamo.yaml"]


@pytest.mark.parametrize("target", ["kubernetes", "dynamo"])
@pytest.mark.parametrize("path", [*ODD_PATHS, "org/" + "Very_Long." * 20, "/", "9b"])
def test_a_models_path_stays_text_and_gives_valid_names(target, path):
    deployment = deployment_for("trtllm", replicas=2)
    documents = documents_for(target, deployment, path)
    templates = [template for each in documents for template in pod_templates(each)]
    words = words_of(templates[0 if target == "kubernetes" else -1], HF_TOKEN="secret")
    assert words[1 if target == "kubernetes" else 4] == ("./-rf" if path == "-rf" else path)
    for document in documents:
        assert re.fullmatch("[a-z]([-a-z0-9]{0,38}[a-z0-9])?", document["metadata"]["name"])
    text = "".join(files_of(target, deployment, path, None).files.values())
    assert not re.search(r"(- |: )(y|1e3)\n", text)  # Kubernetes reads YAML by other rules than PyYAML


@pytest.mark.parametrize("engine", ENGINES)
def test_dynamo_has_a_component_for_each_pool(engine):
    deployment = deployment_for(engine, replicas=3, prefill_replicas=2, router="least_loaded", **TWO_HOSTS)
    (graph,) = of_kind(documents_for("dynamo", deployment), "DynamoGraphDeployment")
    frontend, *workers = graph["spec"]["components"]
    assert words_of(frontend["podTemplate"])[-2:] == ["--router-mode", "least-loaded"]
    assert [(each["type"], each["replicas"]) for each in workers] == [("prefill", 2), ("decode", 3)]
    for each in workers:
        words = words_of(each["podTemplate"])
        assert words[2] == f"dynamo.{engine}" and each["multinode"] == {"nodeCount": 2}
        assert words[words.index("--disaggregation-mode") + 1] == each["type"]
        assert "--nnodes" not in words and "$" not in json.dumps(each)  # the operator joins the hosts


@pytest.mark.parametrize("target", ["kubernetes", "dynamo"])
def test_a_published_image_is_said_to_lack_perfdb_s_plugin(target):
    ours, usual = (
        deployment_for("vllm", "DeepSeek-V3", tp_size=8, attention_backend=name)
        for name in ("perfdb", "auto")
    )
    published = files_of(target, ours, "m", None)
    assert re.search("lacks perfdb's plugin.*give that as image", published.file_warnings[0])
    assert published.files[f"{target}.yaml"].startswith("# - These pods cannot start as they are")
    for fine in (files_of(target, ours, "m", None, "ours/vllm:1"), files_of(target, usual, "m", None)):
        assert not any("plugin" in each for each in fine.file_warnings)


def test_dynamos_image_is_said_to_have_another_release_unless_it_has_the_simulated_one():
    other, same = (
        files_of("dynamo", deployment_for("vllm", engine_version=v), "m", None) for v in ("0.24.0", "0.26")
    )
    assert "has vLLM 0.26.0, but the plan and its flags are for 0.24.0" in other.file_warnings[1]
    assert len(same.file_warnings) == 1 and "vllm-runtime:1.4.2" in same.files["dynamo.yaml"]
    assert same.files["dynamo.yaml"].startswith("# - No cluster has run these manifests")
    own = files_of("dynamo", deployment_for("vllm"), "m", None, "ours/dynamo:latest")
    assert "runtimeVersionOverride" in own.file_warnings[1]


@pytest.mark.parametrize(
    ("target", "engine", "path", "cause"),
    [("kubernetes", "trtllm", "m", "MPI"), ("dynamo", "vllm", "a;b", "shell")],
)
def test_what_a_target_cannot_run_has_a_reason_in_place_of_files(target, engine, path, cause):
    files, (warning,) = files_of(target, deployment_for(engine, **TWO_HOSTS), path, None)
    assert not files and cause in warning


def test_a_pod_asks_for_its_own_kind_of_gpu_and_for_its_host_cache():
    deployment = deployment_for("vllm", device="MI300X", host_cache_gib=100)
    (template,) = pod_templates(documents_for("kubernetes", deployment)[0])
    resources = template["spec"]["containers"][0]["resources"]
    assert resources["limits"] == {"amd.com/gpu": "1"} and resources["requests"]["memory"] == "108Gi"
    assert "NVIDIA" in files_of("kubernetes", deployment, "m", None).file_warnings[-1]
