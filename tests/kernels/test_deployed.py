"""Engines' kernels are found where they are installed, and refused clearly where they are not."""

import sys

import pytest

from perfdb.core.devices import find_device
from perfdb.kernels import deployed
from perfdb.ops.mla.published_splits import sglang_default, vllm_default


@pytest.fixture
def install_fa3(tmp_path, monkeypatch):
    def install(source):
        (tmp_path / "fa3_fwd-9.1.dist-info").mkdir()
        (tmp_path / "fa3_fwd-9.1.dist-info" / "METADATA").write_text("Name: fa3-fwd\nVersion: 9.1\n")
        (tmp_path / "fa3_fwd_interface.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    sys.modules.pop("fa3_fwd_interface", None)


def test_rows_take_the_installed_version(install_fa3):
    install_fa3("def flash_attn_func(q, k, v, scale=None, causal=False): ...")
    assert deployed.version("fa3") == "9.1"


@pytest.mark.parametrize(
    "source",
    ["", "def flash_attn_func(q, k, v, is_causal): ...", "def flash_attn_func(q, k, v, mask, causal): ..."],
)
def test_a_changed_signature_names_the_release_that_works(install_fa3, source):
    install_fa3(source)
    with pytest.raises(ImportError, match=r"flash_attn_func as fa3-fwd 0\.0\.3 has it"):
        deployed.version("fa3")


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(deployed.ENTRY_POINTS, "fa3", deployed.ENTRY_POINTS["fa3"]._replace(package="absent"))
    with pytest.raises(ImportError, match="absent is not installed"):
        deployed.version("fa3")


@pytest.mark.parametrize(
    ("batch", "length", "vllm", "sglang"),
    [(1, 1024, 2, 256), (1, 32768, 64, 256), (16, 4096, 8, 50), (64, 2048, 4, 11), (256, 512, 1, 2)],
)
def test_the_engines_own_split_counts(batch, length, vllm, sglang):
    point = {"num_heads": 16, "batch_size": batch, "isl": length, "step": 0}
    assert [rule(point, find_device("H100"))["num_kv_splits"] for rule in (vllm_default, sglang_default)] == [
        vllm,
        sglang,
    ]
