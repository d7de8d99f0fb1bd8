"""The MLA kernels build for Ada, and for Hopper with the installed Triton and the oldest supported."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from perfdb.core.devices import find_device

OLDEST_TRITON = Path(sys.prefix) / "triton" / "3.6.0"  # `make test` puts it there


@pytest.mark.parametrize(
    ("device", "triton", "kernels"),
    [
        ("L40S", "", ["sparse:portable:entries", "prefill:portable"]),
        ("H100", "", ["planned:hopper", "sparse:hopper:entries", "prefill:hopper"]),
        ("H100", OLDEST_TRITON, ["decode:hopper:fp8", "sparse:hopper", "prefill:hopper"]),
    ],
    ids=["sm89", "sm90", "sm90-oldest"],
)
def test_kernels_compile_and_fit(device, triton, kernels):
    if triton and not triton.exists():
        pytest.skip("Triton 3.6.0 is not installed beside this one")
    env = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join([str(triton), *sys.path])}
    env["ALL_KERNELS"] = "1" if device == "L40S" else ""  # the small ones are plain Triton, so once will do
    script = Path(__file__).with_name("compile_kernels.py")
    done = subprocess.run([sys.executable, script, device, *kernels], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    built = [json.loads(line) for line in done.stdout.splitlines()]
    assert [name for name, *_ in built] == kernels
    for name, shared_bytes, estimate, uses_wgmma, unused_barriers in built:
        assert shared_bytes <= find_device(device).shared_memory_bytes, name
        assert uses_wgmma if "hopper" in name else shared_bytes <= estimate, name
        assert unused_barriers == 0, name  # their memory would also be another buffer's
