"""What users must know of where a published series came from. It goes with every answer from that series."""

from collections.abc import Mapping
from typing import NamedTuple

from perfdb.core.names import match_key


class Provenance(NamedTuple):
    fields: Mapping[str, str]  # it holds for every series that has these
    notice: str
    is_withdrawn: bool = False


_L40S_MLA = {
    "device": "NVIDIA L40S",
    "framework": "vllm",
    "version": "0.12.0",
    "kernel_source": "vllm_triton_mla",
}
L40S_WITHDRAWAL = (
    "NVIDIA has withdrawn these L40S rows as outdated or corrupted. Do not size hardware on them."
)
SGLANG_JAX = "sglang-jax published these timings of its own kernel; perfdb's own TPU kernel is untimed"
# data/README.md says more of each.
PROVENANCES = (
    Provenance(_L40S_MLA | {"op_name": "context_mla"}, L40S_WITHDRAWAL, is_withdrawn=True),
    Provenance(_L40S_MLA | {"op_name": "generation_mla"}, L40S_WITHDRAWAL, is_withdrawn=True),
    Provenance({"framework": "sglang-jax", "version": "git-87cd71a83"}, SGLANG_JAX),
    Provenance({"framework": "sglang-jax", "version": "git-da29e8bdc"}, SGLANG_JAX),
)
NOTICES = tuple(dict.fromkeys(each.notice for each in PROVENANCES))

_MATCH_KEYS = [{name: match_key(name, value) for name, value in each.fields.items()} for each in PROVENANCES]


def provenances_of(match_keys: Mapping[str, str]) -> list[Provenance]:
    pairs = zip(PROVENANCES, _MATCH_KEYS, strict=True)
    return [provenance for provenance, wanted in pairs if wanted.items() <= match_keys.items()]
