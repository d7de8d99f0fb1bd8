"""Compile MLA kernels for a GPU that is not there, and print what each needs as JSON.

The arguments are the device, and then each kernel as FUNCTION:PATH or FUNCTION:PATH:CACHE. The small kernels
that run before and after those are left out, unless they are a plan's or ALL_KERNELS is set.
"""

import json
import os
import re
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from perfdb.core.devices import find_device
from perfdb.kernels import tensors
from perfdb.ops.shared.fields import gpu_of

GPU = gpu_of(find_device(sys.argv[1]))
CACHES = {"": torch.bfloat16, "fp8": torch.float8_e4m3fn, "entries": torch.uint8}
launched = []


class AbsentGpu:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", GPU.sm_version, 32)


def compile_only(kernel, *arguments, grid, warmup, run=triton.JITFunction.run, **options):
    if (
        os.environ.get("ALL_KERNELS")
        or function == "planned"
        or kernel.__name__.endswith(("latent_kernel", "prefill_kernel"))
    ):
        launched.append(run(kernel, *arguments, grid=grid, warmup=True, **options))


triton.runtime.driver.set_active(AbsentGpu())
triton.JITFunction.run = compile_only
tensors.gpu_at = lambda device: GPU


def zeros(*shape, dtype=torch.bfloat16):
    return torch.zeros(shape, dtype=dtype)


def latent_estimate(function, path, kv_dtype):
    from perfdb.kernels.mla import latent, latent_config

    problem = latent_config.Problem(2, 128, 1024, kv_dtype.itemsize)
    config = next(c for c in latent_config.candidates(problem, GPU) if c.path == path)
    q, cache = zeros(2, 128, 576), zeros(4, 64, 656 if kv_dtype == torch.uint8 else 576, dtype=kv_dtype)
    table, lengths = zeros(2, 16, dtype=torch.int32), zeros(2, dtype=torch.int32)
    if function == "sparse":
        latent.sparse_mla(q, cache.flatten(0, 1), table, sm_scale=1.0, config=config)
    elif function == "planned":
        plan = latent.plan_decode(table, lengths, page_size=64, num_heads=8, config=config)
        latent.mla_decode(q[:, :8], cache, table, lengths, sm_scale=1.0, plan=plan)
    else:
        latent.mla_decode(q, cache, table, lengths, sm_scale=1.0, config=config)
    return latent_config.shared_memory_bytes(config, problem, GPU)


def prefill_estimate(path):
    from perfdb.kernels.mla import prefill, prefill_config

    config = next(c for c in prefill_config.candidates(GPU) if c.path == path)
    q, k, v = (zeros(256, 16, width) for width in (192, 192, 128))
    starts = zeros(2, dtype=torch.int32)
    prefill.mla_prefill(q, k, v, starts, starts, 256, sm_scale=1.0, config=config)
    return prefill_config.shared_memory_bytes(config, GPU)


def count_unused_barriers(kernel):
    setting_up, _, partitions = kernel.asm["ttgir"].partition("ttg.warp_specialize(")
    barriers = re.findall(r"(%\w+) = ttg.local_alloc .*x1xi64", setting_up)
    assert barriers or not partitions
    return sum(not re.search(rf"{name}\b", partitions) for name in barriers)


for name in sys.argv[2:]:
    function, path, cache = f"{name}:".split(":")[:3]
    if function == "prefill":
        estimate = prefill_estimate(path)
    else:
        estimate = latent_estimate(function, path, CACHES[cache])
    largest = max(launched, key=lambda kernel: kernel.metadata.shared)
    uses_wgmma = "wgmma" in largest.asm["ptx"]
    print(json.dumps([name, largest.metadata.shared, estimate, uses_wgmma, count_unused_barriers(largest)]))
    launched.clear()
