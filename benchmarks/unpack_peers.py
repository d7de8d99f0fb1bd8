"""Unpack the peers' kernels from their wheels into a folder for PYTHONPATH.

vLLM and SGLang each pin their own torch, so they cannot be installed side by side. Their kernels
need little of them, and the stand-ins here supply that.

    pip download --no-deps vllm==0.35.0 sglang==1.0.1 fa3-fwd==0.0.3 -d wheels
    python -m benchmarks.unpack_peers peers wheels/*.whl
"""

import argparse
import re
import zipfile
from pathlib import Path

KERNEL_FILES = re.compile(
    r"[^/]+\.dist-info/METADATA|fa3_fwd.*"
    r"|vllm/(_flashmla_C.*|third_party/flashmla/.*|v1/attention/ops/triton_decode_attention\.py)"
    r"|sglang/kernels/(arch/.*|spec\.py|ops/attention/(decode_attention|score_mod|dsa/triton_sparse_mla_prefill)\.py)"
)
NEVER = "lambda *_: False"
STAND_INS = {
    "vllm/platforms.py": f"class current_platform:\n    is_rocm = is_xpu = staticmethod({NEVER})",
    "vllm/triton_utils.py": "import triton\nimport triton.language as tl\n"
    f"tensor_descriptor_compatible = use_tensor_descriptor = {NEVER}",
    "vllm/model_executor/warmup/jit_warmup.py": "WarmupChoices = None",
    "vllm/model_executor/warmup/jit_warmup_triton_helper.py": """
DispatchSpec = TritonWarmupTensor = None

def triton_kernel_dispatcher_with_warmup(kernel, **_):
    def decorate(describe):
        def launch(*args, **kwargs):
            grid, arguments = describe(*args, **kwargs)
            kernel[grid](**arguments)
        return launch
    return decorate
""",
    "sglang/srt/environ.py": "envs = None",
    "sglang/srt/utils.py": f"import torch\nis_hip = is_gfx95_supported = is_gfx1250_supported = {NEVER}\n"
    "get_device_core_count = lambda index: torch.cuda.get_device_properties(index).multi_processor_count",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("wheels", type=Path, nargs="+")
    arguments = parser.parse_args()
    for path in arguments.wheels:
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(arguments.folder, [n for n in wheel.namelist() if KERNEL_FILES.fullmatch(n)])
    for name, text in STAND_INS.items():
        (arguments.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (arguments.folder / name).write_text(text + "\n")


if __name__ == "__main__":
    main()
