"""Unpack the peers' kernels from their wheels into a folder for PYTHONPATH.

vLLM and SGLang each pin their own torch, so they cannot be installed side by side. Their kernels
need little of them, and the stand-ins here supply that. With the folder in PERFDB_PEERS, the tests
of the fused-MoE kernel and of the peers' loaders run too.

    pip download --no-deps vllm==0.35.0 sglang==1.0.1 fa3-fwd==0.0.3 aiconfigurator-core==0.12.0 -d wheels
    python -m benchmarks.unpack_peers peers wheels/*.whl
    pip install msgspec    # for SGLang's sparse kernel
"""

import argparse
import re
import zipfile
from pathlib import Path

KERNEL_FILES = re.compile(
    r"[^/]+\.dist-info/METADATA|fa3_fwd.*|aiconfigurator_core/(?!systems/data/).*"
    r"|vllm/(_flashmla_C.*|third_party/flashmla/.*|v1/attention/ops/triton_decode_attention\.py)"
    r"|vllm/vllm_flash_attn/(__init__\.py|flash_attn_interface\.py|_vllm_fa3_C.*)"
    r"|vllm/(envs|utils/(math|platform)_utils|model_executor/layers/fused_moe/fused_moe)\.py"
    r"|vllm/model_executor/layers/fused_moe/configs/.*"
    r"|sglang/srt/layers/moe/moe_runner/triton_utils/fused_moe_triton_config\.py"
    r"|sglang/kernels/(arch/.*|spec\.py|ops/attention/(decode_attention|score_mod|dsa/triton_sparse_mla_prefill)\.py)"
)
NEVER = "lambda *_: False"
VLLM_MOE = "vllm/model_executor/layers/fused_moe"
SGLANG_MOE = "sglang/srt/layers/moe/moe_runner/triton_utils"
STAND_INS = {
    "vllm/platforms.py": f"""
import torch

class current_platform:
    is_rocm = is_xpu = staticmethod({NEVER})
    is_cuda = staticmethod(lambda: True)
    get_device_name = staticmethod(lambda index=0: torch.cuda.get_device_name(index))
    is_device_capability_family = staticmethod(lambda sm: torch.cuda.get_device_capability()[0] == sm // 10)
""",
    "vllm/triton_utils/__init__.py": "import triton\nimport triton.language as tl\n"
    f"tensor_descriptor_compatible = use_tensor_descriptor = {NEVER}",
    "vllm/triton_utils/allocation.py": "import torch, triton\nset_triton_allocator = lambda device: "
    "triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=device))",
    "vllm/logger.py": "from unittest.mock import Mock\ninit_logger = lambda name: Mock()",
    "vllm/_custom_ops.py": "",
    "vllm/utils/torch_utils.py": "direct_register_custom_op = lambda **_: None",
    "vllm/model_executor/determinism/batch_invariant_configs.py": "get_batch_invariant_moe_config = None",
    f"{VLLM_MOE}/__init__.py": "get_config = lambda: None",
    f"{VLLM_MOE}/modular_kernel.py": "",
    f"{VLLM_MOE}/activation.py": "apply_moe_activation = None\nclass MoEActivation: SILU = None",
    f"{VLLM_MOE}/config.py": "FUSED_MOE_UNQUANTIZED_CONFIG = _get_config_dtype_str = None\n"
    "class FusedMoEQuantConfig: ...",
    f"{VLLM_MOE}/moe_align_block_size.py": "moe_align_block_size = None",
    f"{VLLM_MOE}/utils.py": """
import torch

moe_kernel_quantize_input = None
moe_use_td_hw_supported = resolve_moe_use_td = warn_if_moe_use_td_ineffective = lambda *_, **__: False
enable_swap_ab = lambda rows, columns: torch.cuda.get_device_capability() == (9, 0) and rows < 64 <= columns
""",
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
    "sglang/srt/runtime_context.py": "from types import SimpleNamespace as Of\n"
    "get_exec = lambda: Of(deterministic=Of(enable_deterministic_inference=False))",
    f"{SGLANG_MOE}/__init__.py": "get_config = get_config_lookup = lambda: None",
    "sglang/srt/environ.py": "envs = None",
    "sglang/srt/utils.py": "import torch\n"
    f"is_hip = is_xpu = is_gfx95_supported = is_gfx1250_supported = {NEVER}\n"
    "get_device_name = lambda index=0: torch.cuda.get_device_name(index)\n"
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
