"""The kernel in which an engine decodes latent attention, and the rows that may price it."""

from typing import NamedTuple

# Engines run it where their other kernels cannot. On an H100 it can take three times as long as those.
PORTABLE_KERNEL = "triton_decode"


class StandIn(NamedTuple):
    """A library whose rows price a kernel of which the engine has none."""

    framework: str
    speed_up: float = 1  # of the engine's kernel over the library's
    warning: str = ""  # where that figure comes from


class DecodeKernel(NamedTuple):
    """What an engine chooses on a GPU in place of its portable kernel."""

    title: str
    stand_ins: tuple[StandIn, ...]  # the most alike first
    can_be_collected: bool = True  # if not, a refusal asks for the rows of the last stand-in


FLASH_ATTENTION_3 = DecodeKernel("FlashAttention-3", (StandIn("fa3"), StandIn("flashmla")))
