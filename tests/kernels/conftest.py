"""Kernels run on the GPU where there is one, and in Triton's interpreter elsewhere."""

import os
from dataclasses import replace

import pytest
import torch

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session", autouse=True)
def quick_interpreter():
    """Half of the interpreter's time goes to two things that change no result."""
    from triton.runtime import interpreter  # only now, as Triton reads TRITON_INTERPRET when it is imported

    builder, patch_builtins = interpreter.interpreter_builder, interpreter._patch_builtin
    patched = set()

    def patch_each_once_a_launch(package, builder, scope):
        if package not in patched:
            patched.add(package)
            patch_builtins(package, builder, scope)

    def restore(scope, restore=interpreter._LangPatchScope.restore):
        patched.clear()
        restore(scope)

    with pytest.MonkeyPatch.context() as patch:
        # It works out whether each integer operation overflows, and without `debug` ignores the answer.
        patch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
        # It searches all of triton.language for unpatched functions whenever one kernel calls another.
        patch.setattr(interpreter, "_patch_builtin", patch_each_once_a_launch)
        patch.setattr(interpreter._LangPatchScope, "restore", restore)
        yield


@pytest.fixture
def device():
    torch.manual_seed(0)
    return "cuda" if HAS_GPU else "cpu"


# The interpreter's bfloat16 products are wrong.
@pytest.fixture(params=["float16", "bfloat16"] if HAS_GPU else ["float16"])
def dtype(request):
    return request.param
