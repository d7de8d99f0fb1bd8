"""Takes the plugin through an installed vLLM's own classes, on the CPU, and prints what happened as JSON.

vLLM is told that it has an H100, and Triton's interpreter runs the kernels. A graph's replay is a forward
pass with the metadata of its capture, after a later step was built from the same buffers. The argument is an
empty folder.
"""

import json
import os
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from benchmarks.vllm_commands import pretend_to_have, serve_parser
from perfdb.core.devices import find_device

pretend_to_have(find_device("H100"))

import torch  # noqa: E402
import vllm  # noqa: E402
from vllm import distributed  # noqa: E402
from vllm.config import set_current_vllm_config  # noqa: E402
from vllm.engine.arg_utils import AsyncEngineArgs  # noqa: E402
from vllm.model_executor.layers.attention import mla_attention  # noqa: E402
from vllm.model_executor.layers.linear import ColumnParallelLinear  # noqa: E402
from vllm.platforms import current_platform  # noqa: E402
from vllm.utils.torch_utils import set_default_torch_dtype  # noqa: E402
from vllm.v1.attention import selector  # noqa: E402
from vllm.v1.attention.backend import CommonAttentionMetadata  # noqa: E402
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend  # noqa: E402

FOLDER = Path(sys.argv[1])
LAYER, HEADS, SCALE, KV_SCALE, PAGES = "model.layers.0.attn", 4, 192**-0.5, 0.25, 12
MODEL = {
    "architectures": ["DeepseekV2ForCausalLM"],
    "model_type": "deepseek_v2",
    **{"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": HEADS, "num_key_value_heads": HEADS},
    **{"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128},
    **{"q_lora_rank": None, "num_experts_per_tok": 2, "max_position_embeddings": 1024},
}
FLAGS = "--attention-backend CUSTOM --dtype float16 --max-num-seqs 4 --max-num-batched-tokens 256"
DRAFTS = '--speculative-config {"method":"ngram","num_speculative_tokens":2}'
SHARING = [[1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 7], [8, 9, 0, 0, 0, 0]]


def configured(flags):
    (FOLDER / "config.json").write_text(json.dumps(MODEL))
    arguments = serve_parser()(["serve", str(FOLDER), "--skip-tokenizer-init", *f"{FLAGS} {flags}".split()])
    return AsyncEngineArgs.from_cli_args(arguments).create_engine_config()


@contextmanager
def running(config):
    selector._cached_get_attn_backend.cache_clear()
    with set_current_vllm_config(config), set_default_torch_dtype(torch.float16), torch.inference_mode():
        yield


def start_on_the_cpu():
    mla_attention.PIN_MEMORY = False
    distributed.init_distributed_environment(1, 0, f"file://{FOLDER}/store", 0, "gloo")
    with mock.patch.object(
        distributed.parallel_state, "init_model_parallel_group", return_value=distributed.get_world_group()
    ):
        distributed.initialize_model_parallel()


def make_layer(config, latent=512):
    projection = ColumnParallelLinear(latent, HEADS * 256, bias=False)
    projection.weight.normal_(0, latent**-0.5)
    layer = mla_attention.MLAAttention(
        HEADS,
        SCALE,
        128,
        576 - latent,
        128,
        None,
        latent,
        projection,
        cache_config=config.cache_config,
        prefix=LAYER,
    )
    layer.process_weights_after_loading(*[torch.float16] * (vllm.__version__ < "0.3"))
    return layer


def make_builder(config, layer):
    current_platform.update_block_size_for_backend(config)
    is_old = hasattr(layer, "get_kv_cache_spec")
    spec = layer.get_kv_cache_spec(config) if is_old else layer.get_kv_cache_config(config).spec
    builder = layer.get_attn_backend().get_builder_cls()(spec, [LAYER], config, torch.device("cpu"))
    return builder, spec


class Buffers:
    """As a model runner's: they last, and a step's tensors are their first rows."""

    def __init__(self):
        self.table, self.lengths = torch.zeros((4, 16), dtype=torch.int32), torch.zeros(4, dtype=torch.int32)
        self.starts = torch.zeros(5, dtype=torch.int32)

    def step(self, pages, lengths, query_lens, num_tokens=None):
        count = len(lengths)
        self.table.zero_()[: len(pages), :6] = torch.tensor(pages)
        self.lengths[:count] = torch.tensor(lengths)
        self.starts[1 : count + 1] = torch.tensor(query_lens).cumsum(0)
        return CommonAttentionMetadata(
            query_start_loc=self.starts[: count + 1],
            query_start_loc_cpu=self.starts[: count + 1].clone(),
            seq_lens=self.lengths[:count],
            seq_lens_cpu_upper_bound=torch.tensor(lengths),
            num_reqs=count,
            num_actual_tokens=num_tokens or sum(query_lens),
            max_query_len=max(query_lens),
            max_seq_len=max(lengths),
            block_table_tensor=self.table[:count],
            slot_mapping=torch.zeros(num_tokens or sum(query_lens), dtype=torch.int64),
        )


def error_of_layer(layer, cache, metadata, step):
    """Against attention as the paper has it, over keys and values that are projected up."""
    tokens = step.num_actual_tokens
    q, out = torch.randn(tokens, HEADS, 192), torch.full((tokens, HEADS * 128), torch.nan)
    layer.forward_impl(q, torch.empty(tokens, 512), torch.empty(tokens, 1, 64), cache, metadata, output=out)
    assert out.isfinite().all()
    wide = cache.view(torch.float8_e4m3fn).float() * KV_SCALE if cache.dtype == torch.uint8 else cache.float()
    errors, starts = [], step.query_start_loc.tolist()
    for request, length in enumerate(step.seq_lens.tolist()):
        rows = wide[step.block_table_tensor[request]].flatten(0, 1)[:length]
        up = (rows[:, :512] @ layer.kv_b_proj.weight.float().T).unflatten(1, (HEADS, 256))
        keys = torch.cat([up[..., :128], rows[:, None, 512:].expand(-1, HEADS, -1)], -1)
        for token in range(starts[request], starts[request + 1]):
            seen = length - (starts[request + 1] - 1 - token)
            weights = (torch.einsum("hd,khd->hk", q[token].float(), keys[:seen]) * SCALE).softmax(-1)
            expected = torch.einsum("hk,khd->hd", weights, up[:seen, :, 128:]).flatten()
            errors.append(float((out[token].float() - expected).norm() / expected.norm()))
    return max(errors)


def decodes(config, query_len):
    layer = make_layer(config)
    (builder, spec), buffers = make_builder(config, layer), Buffers()
    cache = torch.randn(PAGES, spec.block_size, 576)
    layer._k_scale_float = KV_SCALE  # a checkpoint may have one, whatever the cache's type
    if spec.dtype == torch.uint8:
        cache = (cache / KV_SCALE).to(torch.float8_e4m3fn).view(torch.uint8)

    captured = builder.build_for_cudagraph_capture(buffers.step([[0] * 6], [query_len] * 4, [query_len] * 4))
    padded = buffers.step(SHARING, [330, 384, 70, 0], [query_len] * 3 + [0], num_tokens=4 * query_len)
    builder.build(0, padded)
    errors = {"replayed": error_of_layer(layer, cache, captured, padded)}
    for name, query_lens in {"eager": [1, 1, 1], "ragged": [1, 2, 5]}.items():
        step = buffers.step(SHARING, [323, 380, 5], query_lens)
        errors[name] = error_of_layer(layer, cache, builder.build(0, step), step)
    mixed = builder.build(0, buffers.step(SHARING, [323, 380, 600], [query_len, 7, 600]))
    return {
        "errors": errors,
        "page_size": spec.block_size,
        "graphs": builder.get_cudagraph_support(config, spec).name,
        "mixed": [mixed.num_decodes, mixed.num_prefills],
    }


def refusal(flags="", environment=(), attempt=None, **asked):
    with mock.patch.dict(os.environ, environment), running(config := configured(flags)):
        asked = {"head_size": 576, "use_mla": True, "kv_cache_dtype": config.cache_config.cache_dtype} | asked
        try:
            attempt(config) if attempt else selector.get_attn_backend(dtype=torch.float16, **asked)
        except Exception as error:
            return str(error)


def main():
    torch.manual_seed(0)
    before = set(sys.modules)
    vllm.plugins.load_general_plugins()
    found = {"version": vllm.__version__, "loaded": sorted(set(sys.modules) - before)}
    with running(config := configured("")):
        start_on_the_cpu()
        found["plain"] = decodes(config, query_len=1)
    with running(config := configured(f"--kv-cache-dtype fp8 {DRAFTS}")):
        found["fp8 and drafts"] = decodes(config, query_len=3)
    found["refusals"] = {
        "only MLA layers": refusal(head_size=128, use_mla=False),
        "sparse MLA": refusal(use_sparse=True),
        "not 320": refusal(head_size=320),
        "kv_lora_rank 512, not 448": refusal(attempt=lambda config: make_layer(config, latent=448)),
        "not fp8_e5m2": refusal("--kv-cache-dtype fp8_e5m2"),
        "block_size not supported": refusal("--block-size 8"),
        "context parallelism": refusal("--tensor-parallel-size 2 --decode-context-parallel-size 2"),
        "VLLM_BATCH_INVARIANT": refusal(environment={"VLLM_BATCH_INVARIANT": "1"}),
    }
    register_backend(AttentionBackendEnum.CUSTOM, "another.Backend")
    vllm.plugins.load_plugins_by_group("vllm.general_plugins")["perfdb"]()
    found["custom_after_another"] = AttentionBackendEnum.CUSTOM.get_path()
    print(json.dumps(found))


if __name__ == "__main__":
    main()
