"""The kernel in which an engine decodes latent attention, and the rows that may price it."""

from typing import NamedTuple

# Engines run it where their other kernels cannot. On an H100 it can take three times as long as those.
PORTABLE_KERNEL = "triton_decode"


class DecodeKernel(NamedTuple):
    """What an engine chooses on a GPU in place of its portable kernel."""

    title: str
    stand_ins: tuple[str, ...]  # libraries whose rows price it if the engine has none, the most alike first
    can_be_collected: bool = True  # under the engine's name; if not, a refusal asks for a stand-in's rows


FLASH_ATTENTION_3 = DecodeKernel("FlashAttention-3", ("fa3", "flashmla"))
FLASHMLA = DecodeKernel("FlashMLA", ("flashmla",), can_be_collected=False)
