"""The plugin inside a real vLLM. PERFDB_VLLM is a PYTHONPATH on which one imports; it needs no GPU."""

import json
import os
import subprocess
import sys

import pytest

from benchmarks.vllm_servers import ENVIRONMENT, write_entry_points
from tests.support.samples import ROOT

pytestmark = pytest.mark.skipif("PERFDB_VLLM" not in os.environ, reason="needs vLLM in PERFDB_VLLM")


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    paths = [str(ROOT), str(write_entry_points(folder / "site")), os.environ["PERFDB_VLLM"]]
    variables = {
        "PYTHONPATH": os.pathsep.join(paths),
        "TRITON_INTERPRET": "1",
        "VLLM_CACHE_ROOT": str(folder),
    }
    script = [sys.executable, ROOT / "tests/vllm_plugin/in_vllm.py", folder]
    done = subprocess.run(script, env=os.environ | ENVIRONMENT | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_the_entry_point_loads_only_itself(found):
    assert found["loaded"] == ["perfdb.vllm_plugin"]


def test_another_plugin_keeps_custom(found):
    assert found["custom_after_another"] == "another.Backend"


@pytest.mark.parametrize("settings", ["plain", "fp8 and drafts"])
def test_a_layer_decodes_as_plain_attention_does(found, settings):
    ran = found[settings]
    assert all(error < 0.003 for error in ran["errors"].values()), ran["errors"]
    assert (ran["page_size"], ran["graphs"], ran["mixed"]) == (64, "UNIFORM_BATCH", [2, 1])


def test_each_refusal_names_its_cause(found):
    assert {cause: text for cause, text in found["refusals"].items() if cause not in (text or "")} == {}
