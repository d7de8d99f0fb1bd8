"""The files of fused-MoE configs that vLLM and SGLang read: a config for each count of tokens."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import PurePath
from typing import Any

from perfdb.core.bench import Point
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import Size, parse_text
from perfdb.core.names import match_key, standard
from perfdb.core.rules import Entry, TableFiles, TableKey
from perfdb.kernels.moe.config import SCALE_BLOCK, SETTINGS, TILE_SIZES

TOKENS = "num_tokens"
KEY_NAMES = ("E", "N", "device_name", "dtype", "block_shape", "variant", "framework")
VLLM, SGLANG = "vllm", "sglang"
SHARES = (("E", "num_experts", "moe_ep_size"), ("N", "inter_size", "moe_tp_size"))
EXAMPLE = "E=128,N=768,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128,128].json"
PER_CHANNEL, DOWN = ",per_channel_quant=True", "_down"  # the variants: SGLang's alone; the second product's
NOT_FOR_SGLANG = ("SPLIT_K", "grf_mode")  # settings that its launch does not take
NEWEST_TRITON = "3.8.0"  # of SGLang 1.0.1's own files
# By moe_dtype. Any other is spelt as the engines spell it.
FILE_TYPES: dict[str, TableKey] = {
    "bfloat16": {},
    "float16": {},
    "fp8": {"dtype": "fp8_w8a8"},
    "fp8_block": {"dtype": "fp8_w8a8", "block_shape": f"{SCALE_BLOCK},{SCALE_BLOCK}"},
    "int8_wo": {"dtype": "int8_w8a16"},
    "int4_wo": {"dtype": "int4_w4a16"},
}

_NAME = re.compile(
    r"E=(?P<E>[1-9]\d{0,8}),N=(?P<N>[1-9]\d{0,8}),device_name=(?P<device_name>[^,/\\\0]{1,100}?)"
    r"(,dtype=(?P<dtype>\w{1,40}?))?(,block_shape=\[(?P<block_shape>\d{1,4}, ?\d{1,4})\])?"
    rf"(?P<variant>({PER_CHANNEL})?({DOWN})?)\.json(\.gz)?",
    re.ASCII,
)
# What a browser or a file manager adds to the name of a second copy.
_COPY_MARK = re.compile(r"( ?\(\d{1,4}\)| (- )?[Cc]opy( \d{1,4})?){1,3}(?=\.json)")
# The folders of an engine's package, or of its repository; SGLang also has one for each release of Triton.
_ENGINE_FOLDER = re.compile(r"(?P<vllm>vllm(\b|_))|(?P<sglang>sglang(\b|_)|triton_\d)", re.IGNORECASE)


def engine_of(path: str) -> str:
    """Whose table a file is: the nearest folder that tells says so, or else the spelling of its name."""
    for folder in PurePath(path).parents:
        if told := _ENGINE_FOLDER.match(folder.name):
            return VLLM if told[VLLM] else SGLANG
    return SGLANG if any(mark in PurePath(path).name for mark in (", ", PER_CHANNEL, DOWN)) else VLLM


def tables_for(framework: object, entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """By name, the tables that serve an engine: its own, or else the other's. Any but SGLang is as vLLM."""
    engine = SGLANG if match_key("framework", str(framework)) == SGLANG else VLLM
    own, others = defaultdict[str, list[Entry]](list), defaultdict[str, list[Entry]](list)
    for entry in entries:
        (own if entry["framework"] == engine else others)[file_name(entry)].append(entry)
    return {**others, **own}


def is_named(name: str) -> bool:
    return name.startswith("E=") and ",N=" in name


def key_of(point: Point, device: str) -> TableKey:
    """E and N are the experts that one device holds, and the width of its share of each."""
    held = {}
    for name, whole, split in SHARES:
        held[name], left_over = divmod(point[whole], point[split])
        if left_over:
            raise PerfDBError(f"{whole} {point[whole]} does not divide evenly by {split} {point[split]}")
    key = {name: str(size) for name, size in held.items()} | {"device_name": _in_name(device)}
    return key | _types(point["moe_dtype"]) | {"framework": VLLM}  # whose kernel perfdb tunes


def _in_name(device: str) -> str:
    return re.sub(r"[\s/]+", "_", device)


def _types(moe_dtype: object) -> TableKey:
    dtype = standard("moe_dtype", parse_text("moe_dtype", moe_dtype))
    return FILE_TYPES.get(dtype, {"dtype": dtype})


def fits(key: Entry, query: Mapping[str, Any]) -> bool:
    for name, whole, split in SHARES:
        if whole in query and int(key[name]) * Size(split).parse(query.get(split, 1)) != Size(whole).parse(
            query[whole]
        ):
            return False
    types = {name: key[name] for name in ("dtype", "block_shape") if name in key}
    return "moe_dtype" not in query or types == _types(query["moe_dtype"])


def file_name(key: Mapping[str, Any], comma: str = ",") -> str:
    """SGLang puts a space after the `comma` of the block's shape, and vLLM does not."""
    name = f"E={key['E']},N={key['N']},device_name={key['device_name']}"
    name += f",dtype={key['dtype']}" if "dtype" in key else ""
    name += f",block_shape=[{key['block_shape'].replace(',', comma)}]" if "block_shape" in key else ""
    return f"{name}{key.get('variant', '')}.json"


def config_of(entry: Entry) -> dict[str, Any]:
    return {name: value for name, value in entry.items() if name != TOKENS and name not in KEY_NAMES}


def read(path: str, content: Any, device: str | None) -> tuple[str, TableKey, list[dict[str, Any]]] | None:
    """Entries keep their order: of two that are equally near, the engines take the earlier."""
    name = PurePath(path).name
    configs = content.values() if isinstance(content, dict) else ()
    if not (is_named(name) or any(isinstance(c, dict) and TILE_SIZES[0] in c for c in configs)):
        return None
    if ",backend=" in name:
        raise PerfDBError("it tunes another backend than the Triton kernel", "unsupported")
    if not (named := _NAME.fullmatch(_COPY_MARK.sub("", name))):
        raise PerfDBError(f"only its name can say what a fused-MoE table is for, as in {EXAMPLE}")
    key = {part: text for part, text in named.groupdict().items() if text} | {"framework": engine_of(path)}
    if "block_shape" in key:
        key["block_shape"] = key["block_shape"].replace(" ", "")
    if device:
        key["device_name"] = _in_name(standard("device", parse_text("device", device)))
    if not isinstance(content, dict) or not content.keys() - {"triton_version"}:
        raise PerfDBError("it must map counts of tokens to configs")
    needed = () if DOWN in key.get("variant", "") else TILE_SIZES
    entries = [
        _entry(tokens, config, needed) for tokens, config in content.items() if tokens != "triton_version"
    ]
    sizes = {name: int(key[name]) for name in ("E", "N")}
    return standard("device", key["device_name"].replace("_", " ")), key, [sizes | e for e in entries]


def _entry(tokens: str, config: Any, needed: Sequence[str]) -> dict[str, Any]:
    count = Size("a count of tokens").parse(tokens)
    if not isinstance(config, dict) or not all(type(value) in (int, bool, str) for value in config.values()):
        raise PerfDBError(f"the config for {count} tokens must map settings to whole numbers or text")
    if missing := [name for name in needed if name not in config]:
        raise PerfDBError(f"the config for {count} tokens lacks {listing(missing)}")
    sizes = {
        name: Size(f"{name} for {count} tokens", minimum=int(name != "num_stages")).parse(config[name])
        for name in SETTINGS
        if name in config
    }
    return {TOKENS: count} | config_of(config) | sizes


def write(entries: Sequence[Entry], triton_version: str | None) -> dict[str, Any]:
    """vLLM's files stand at the top of the folder, and SGLang's under configs/triton_X_Y_Z."""
    folder = "configs/triton_" + _release(triton_version).replace(".", "_")
    if not all("device_name" in entry for entry in entries):
        raise PerfDBError("the engines' folders hold configs of their own kernel; give --framework vllm")
    files: dict[str, Any] = {}
    for name, table in tables_for(VLLM, entries).items():
        key = table[0]
        if not _NAME.fullmatch(name):
            raise PerfDBError(f"{shown(name)} is no name that an engine looks for")
        if PER_CHANNEL not in name:
            # vLLM files every model of H200 under one name.
            as_vllm = (
                {**key, "device_name": "NVIDIA_H200"} if "H200" in key["device_name"].split("_") else key
            )
            files[file_name(as_vllm)] = {str(entry[TOKENS]): config_of(entry) for entry in table}
    for table in tables_for(SGLANG, entries).values():
        if all("GROUP_SIZE_M" in entry for entry in table):  # vLLM can do without it in some files
            files[f"{folder}/{file_name(table[0], ', ')}"] = {str(e[TOKENS]): _for_sglang(e) for e in table}
    return files


def as_launched(entry: Entry) -> dict[str, Any]:
    """A step along K takes one scale, so vLLM shortens a step that would cross blocks of them."""
    config = config_of(entry)
    if entry.get("dtype", "").endswith("w8a8") and "block_shape" in entry and "BLOCK_SIZE_K" in config:
        config["BLOCK_SIZE_K"] = min(config["BLOCK_SIZE_K"], *map(int, entry["block_shape"].split(",")))
    return config


def _for_sglang(entry: Entry) -> dict[str, Any]:
    config = config_of(entry) if entry["framework"] == SGLANG else as_launched(entry)
    return {name: value for name, value in config.items() if name not in NOT_FOR_SGLANG}


def _release(triton_version: str | None) -> str:
    """By default, the one installed here."""
    if triton_version is None:
        installed = next(iter(metadata.distributions(name="triton")), None)
        triton_version = installed.version if installed else NEWEST_TRITON
    if not (release := re.match(r"\d+\.\d+\.\d+", triton_version, re.ASCII)):
        raise PerfDBError(f"triton_version is {shown(triton_version)}; it must be a release, such as 3.6.0")
    return release[0]


FILES = TableFiles(is_named, read, TOKENS, file_name, fits, key_of, write)
