"""Llama-Nemotron: a search gave each layer its own widths, and took some layers' attention away."""

from dataclasses import replace

from perfdb.serving.models.architectures.blocks.block import Block
from perfdb.serving.models.architectures.blocks.mlp import Mlp
from perfdb.serving.models.architectures.config import Config
from perfdb.serving.models.architectures.families import Family, Layers
from perfdb.serving.models.architectures.families.common import (
    attention,
)

WIDTH_UNIT = 256
MAX_WIDTH_RATIO = 64


def _layer(config: Config, entry: Config) -> list[Block]:
    blocks: list[Block] = []
    mixer, dense = entry.section("attention"), entry.section("ffn")
    for part in (mixer, dense):
        part.refuse("replace_with_linear", "a block that is replaced by one matrix")
    if not mixer.flag("no_op"):
        full = attention(config)
        kv_heads = max(1, full.heads // mixer.size("n_heads_in_group"))
        blocks.append(replace(full, kv_heads=kv_heads, window=mixer.optional("window_length")))
    if not dense.flag("no_op"):
        wanted = int(2 * dense.number("ffn_mult", 0, MAX_WIDTH_RATIO) * config.hidden / 3)
        width = -(-wanted // WIDTH_UNIT) * WIDTH_UNIT or dense.size("intermediate_size")
        blocks.append(Mlp(hidden=config.hidden, width=width))
    return blocks


def nemotron_nas(config: Config) -> Layers:
    entries = config.covering("block_configs", config.entries("block_configs"))
    return [_layer(config, config.part(entry, "block_configs")) for entry in entries]


FAMILIES = (Family(("DeciLMForCausalLM", "nemotron-nas"), nemotron_nas),)
