"""Direct launches beside those of Triton's real dispatch, with a compiler and a driver that only record."""

import itertools
from collections import defaultdict
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from perfdb.kernels import launching
from perfdb.kernels.launching import Launcher, allocate_buffers
from perfdb.kernels.mla import prefill, prefill_merge, prefill_tasks
from perfdb.kernels.mla.prefill_config import PORTABLE

GRID = (2, 3, 1)


@pytest.fixture
def gpu(monkeypatch):
    gpu = SimpleNamespace(device=0, stream=0, launches=[], dispatches=0)

    def compile_kernel(source, **_):
        def run(x, y, z, stream, function, metadata, launch_metadata, on_enter, on_exit, *arguments):
            gpu.launches.append((function, metadata, (x, y, z), stream, arguments))

        def launch_metadata(*_):
            gpu.dispatches += 1

        return SimpleNamespace(run=run, launch_metadata=launch_metadata, function=source, packed_metadata=())

    driver = SimpleNamespace(
        get_current_device=lambda: gpu.device,
        get_current_stream=lambda device: gpu.stream,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # or Triton 3.9 warns
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.compiler, "compile", compile_kernel)
    monkeypatch.setattr(launching, "IS_INTERPRETED", False)
    monkeypatch.setattr(launching, "_COMPILED", defaultdict(dict))
    return gpu


def fill(pointers, count, VALUE: tl.constexpr, STEP: tl.constexpr = 1):
    pass


def test_a_direct_launch_is_the_one_that_triton_would_make(gpu):
    kernel, memory = triton.JITFunction(fill, do_not_specialize=["count"]), torch.empty(64)
    tensors = (memory, memory[4:], memory[1:], memory.view(torch.int32))
    cases = list(itertools.product((0, 1), (0, 7), tensors, (1, 2), (1, 16, 17), (0, 5), (4, 8)))
    for gpu.device, gpu.stream, tensor, copies, count, value, warps in cases:
        arguments = ((tensor,) * copies, count)
        Launcher(tensor).launch(kernel, GRID, arguments, variant=copies, VALUE=value, num_warps=warps)
        kernel[GRID](*arguments, VALUE=value, num_warps=warps)
        assert gpu.launches[-2] == gpu.launches[-1]
    assert gpu.dispatches - len(cases) == len({launch[0] for launch in gpu.launches}) == 48


@pytest.mark.parametrize(
    ("unspecialized", "arguments", "options"),
    [
        ([], lambda number: (number,), {"VALUE": 0}),
        (["count"], lambda number: ((number, number),), {"VALUE": 0}),
        (["count"], lambda number: (5, float(number)), {}),
    ],
    ids=["integer", "tuple", "constexpr"],
)
def test_triton_dispatches_a_kernel_that_it_compiles_for_a_value(gpu, unspecialized, arguments, options):
    kernel, tensor = triton.JITFunction(fill, do_not_specialize=unspecialized), torch.empty(4)
    for number in (1, 16, 17):
        Launcher(tensor).launch(kernel, GRID, (tensor, *arguments(number)), **options)
    assert gpu.dispatches == 3


def test_a_profiler_sees_every_launch(gpu, monkeypatch):
    kernel, tensor = triton.JITFunction(fill, do_not_specialize=["count"]), torch.empty(4)
    for hooks, dispatches in [([], 1), ([print], 2), ([print], 3), ([], 3)]:
        monkeypatch.setattr(triton.knobs.runtime.launch_enter_hook, "calls", hooks)
        Launcher(tensor).launch(kernel, GRID, (tensor, 1), VALUE=0)
        assert gpu.dispatches == dispatches


def test_buffers_are_aligned_and_apart(device):
    sizes = [(3, torch.int32), (0, torch.float32), (257, torch.bfloat16), (128, torch.float32)]
    buffers = allocate_buffers(torch.device(device), *sizes)
    for value, buffer in enumerate(buffers):
        buffer.tensor().fill_(value)
    for value, (buffer, (length, dtype)) in enumerate(zip(buffers, sizes, strict=True)):
        tensor = buffer.tensor()
        assert (tensor.data_ptr(), tensor.dtype, tensor.tolist()) == (buffer, dtype, [value] * length)
        assert buffer % 16 == 0


@pytest.mark.skipif(torch.cuda.is_available(), reason="it remakes the interpreter's kernels")
def test_prefill_launches_directly_the_kernels_that_triton_would_choose(gpu, monkeypatch):
    for module, name in [
        (prefill, "prefill_kernel"),
        (prefill_tasks, "_list_blocks"),
        (prefill_tasks, "_split_blocks"),
        (prefill_merge, "_merge_kernel"),
    ]:
        kernel = getattr(module, name)
        monkeypatch.setattr(module, name, triton.JITFunction(kernel.fn, **kernel.kwargs))

    def kernels_of(*inputs, config):
        gpu.launches.clear()
        prefill.mla_prefill(*inputs, 16, sm_scale=1.0, config=config)
        return [launch[:3] for launch in gpu.launches]

    dtypes, misaligned = (torch.float16, torch.bfloat16), range(-1, 5)
    for dtype, odd, cached, config, heads in itertools.product(
        dtypes, misaligned, (0, 4096), PORTABLE[:2], (1, 3)
    ):
        shapes = [(16, heads, 192), (16 + cached, heads, 192), (16 + cached, heads, 128), (2,), (2,)]
        inputs = [
            torch.empty(torch.Size(shape).numel() + 1, dtype=dtype if place < 3 else torch.int32)
            .narrow(0, int(place == odd), torch.Size(shape).numel())
            .view(shape)
            for place, shape in enumerate(shapes)
        ]
        gpu.dispatches = 0
        direct = kernels_of(*inputs, config=config)
        assert len(direct) == (4 if cached else 2)
        assert heads == 1 or gpu.dispatches == 0
        with monkeypatch.context() as patch:
            patch.setattr(launching, "_COMPILED", defaultdict(dict))
            assert kernels_of(*inputs, config=config) == direct
