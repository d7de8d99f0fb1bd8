"""Data-sheet figures and usual names of the accelerators that perfdb knows."""

import re
import tomllib
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

GPU = "gpu"
# For devices that perfdb does not know. The first that a name matches decides.
_KIND_WORDS = {
    "tpu": r"(?<![a-z])tpu",
    "cpu": r"\bcpu|xeon|epyc|ryzen|core\(tm\)",
    "npu": r"\bnpu|trainium|inferentia|gaudi|ascend",
    GPU: r"gpu|nvidia|geforce|rtx|instinct|radeon",
}


@dataclass(frozen=True)
class Device:
    """A device model. Rates are dense peaks; a figure that is not known is None."""

    name: str
    aliases: tuple[str, ...] = ()
    bandwidth_gbps: float | None = None
    bf16_tflops: float | None = None
    fp8_tflops: float | None = None
    memory_gib: float | None = None
    sm_version: int | None = None
    sm_count: int | None = None
    shared_memory_bytes: int | None = None  # the most that one block may ask for
    fp4_tflops: float | None = None
    # Unless stated, the links are those of a plain server: PCIe 5 within it, and 400 Gb/s a GPU out of it.
    gpus_per_host: int = 8
    link_domain_gpus: int = 8  # those that the fast link joins: a bridged pair, a host, or a rack
    link_gbps: float = 64  # GB/s that one GPU can send within that domain
    network_gbps: float = 50  # and beyond it
    host_link_gbps: float = 64  # and to its host's memory
    kind: str | None = None  # of accelerator, such as gpu or tpu; latencies are borrowed only within one


def _known_devices() -> tuple[Device, ...]:
    entries = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))["device"]
    return tuple(
        Device(**{"kind": GPU} | entry | {"aliases": tuple(entry.get("aliases", ()))}) for entry in entries
    )


DEVICES = _known_devices()


def bare_name(name: str) -> str:
    """A device name without case, width, punctuation or the word NVIDIA."""
    plain = unicodedata.normalize("NFKC", name.replace("\N{TRADE MARK SIGN}", "")).casefold()
    return re.sub(r"^nvidia|[\W_]", "", plain.strip()) or name.casefold()


_BY_NAME = {bare_name(name): device for device in DEVICES for name in (device.name, *device.aliases)}


@lru_cache(maxsize=1024)
def find_device(name: str) -> Device:
    """The device of that name or alias; one that perfdb does not know has no figures."""
    return _BY_NAME.get(bare_name(name)) or Device(name, kind=_kind_named(name))


def _kind_named(name: str) -> str | None:
    return next((kind for kind, words in _KIND_WORDS.items() if re.search(words, name.casefold())), None)
