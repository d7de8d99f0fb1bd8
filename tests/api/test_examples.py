"""/openapi.json gives each route an example that works on the bundled data, and a client that works."""

import io
import shutil
import subprocess

import httpx
import pytest

import perfdb
from perfdb.api.app import create_app
from tests.support.samples import TOKEN, sample_rows
from tests.support.servers import AUTHORIZED, example_requests

GENERATOR = "openapi-python-client"  # no dev dependency, since it holds typer and httpx to old releases


def operations():
    """Those that write come last, as one may retract what another reads."""
    with perfdb.connect("sqlite://") as db:
        paths = create_app(db).openapi()["paths"]
    found = [(method.upper(), path, route) for path in paths for method, route in paths[path].items()]
    found.sort(key=lambda each: "security" in each[2])
    return [pytest.param(*each, id=" ".join(each[:2])) for each in found]


@pytest.mark.parametrize(("method", "path", "route"), operations())
def test_the_example_works(full_server, method, path, route):
    token = AUTHORIZED if "security" in route else {}
    with httpx.Client(base_url=full_server.address, headers=token, timeout=300, verify=False) as http:
        for request in example_requests(method, path, route):
            response = http.request(**request)
            assert response.is_success, response.text
            assert '"error":{' not in response.text


def parts_of(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    yield from [value] if isinstance(value, dict) else ()
    for child in children:
        yield from parts_of(child)


@pytest.mark.parametrize(("method", "path", "route"), operations())
def test_a_route_has_none_of_what_makes_a_generator_drop_it(method, path, route):
    for part in parts_of(route):
        assert part.get("type") != "array" or "items" in part or "prefixItems" in part
        assert part.get("$ref", "#/components/").startswith("#/components/")
    names = [parameter["name"] for parameter in route.get("parameters", ())]
    assert len(names) == len(set(names))
    assert "requestBody" not in route or "application/json" in route["requestBody"]["content"]


@pytest.mark.skipif(not shutil.which(GENERATOR), reason=f"needs `pipx install {GENERATOR}`")
def test_a_generated_client_has_every_route_and_works(server, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    options = [
        "--config",
        tmp_path / "config.json",
        "--output-path",
        tmp_path / "generated",
        "--meta",
        "none",
    ]
    line = [GENERATOR, "generate", "--url", f"{server}/openapi.json"]
    done = subprocess.run([*line, *options], capture_output=True, text=True, check=True)
    assert len(list(tmp_path.glob("generated/api/*/[a-z]*.py"))) == len(operations()), done.stderr

    monkeypatch.syspath_prepend(tmp_path)
    from generated import AuthenticatedClient, models, types
    from generated.api.answers import post_prediction_v1_predict_post as predict
    from generated.api.capacity import post_plan_v1_plan_post as plan
    from generated.api.rows import post_measurements_v1_measurements_post as upload

    with AuthenticatedClient(server, TOKEN) as client:
        rows = types.File(io.BytesIO(sample_rows(3).to_csv(index=False).encode()))
        assert upload.sync(client=client, body=rows, name="rows.csv").added == 3
        shape = sample_rows(1).drop(columns="latency").to_dict("records")[0]
        query = models.PostPredictionV1PredictPostQuery.from_dict(shape)
        assert predict.sync(client=client, body=query).latency_ms == sample_rows(1).latency[0]
        fields = {"model": "nothing", "device": ["H100"], "framework": "vllm", "isl": 9, "osl": 9}
        body = models.PostPlanV1PlanPostPlanFields(**fields, max_ttft_p99_ms=-1)
        assert "max_ttft_p99_ms is '-1'" in plan.sync_detailed(client=client, body=body).content.decode()
