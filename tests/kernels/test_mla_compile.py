"""Every MLA kernel builds for Ada and Hopper, on the installed Triton and on the oldest that perfdb takes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from perfdb.core.devices import find_device

OLDEST_TRITON = Path(sys.prefix) / "triton" / "3.6.0"  # `make test` puts it there


@pytest.mark.parametrize(
    ("device", "triton"),
    [("L40S", ""), ("H100", ""), ("H100", OLDEST_TRITON)],
    ids=["sm89", "sm90", "sm90-oldest"],
)
def test_each_config_compiles_and_fits(device, triton):
    if triton and not triton.exists():
        pytest.skip("Triton 3.6.0 is not installed beside this one")
    env = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join([str(triton), *sys.path])}
    script = Path(__file__).with_name("compile_mla.py")
    done = subprocess.run([sys.executable, script, device], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    built = [json.loads(line) for line in done.stdout.splitlines()]
    paths = ["portable", "hopper"] if device == "H100" else ["portable"]
    assert {(name, path) for name, path, *_ in built} == {
        (n, p) for n in ("decode", "sparse", "prefill") for p in paths
    }
    for name, path, shared_bytes, estimate, uses_wgmma in built:
        assert shared_bytes <= find_device(device).shared_memory_bytes, (name, path)
        assert path == "hopper" or shared_bytes <= (estimate or shared_bytes), name
        assert uses_wgmma or path == "portable"
