"""How one copy of a model is split over GPUs."""

from typing import NamedTuple


class Parallelism(NamedTuple):
    """For a model with experts, `moe_tp_size * moe_ep_size` equals `tp_size * attention_dp_size`."""

    tp_size: int = 1
    attention_dp_size: int = 1
    moe_tp_size: int = 1
    moe_ep_size: int = 1
    pp_size: int = 1

    @property
    def stage_gpus(self) -> int:
        """So many GPUs hold the same layers."""
        return self.tp_size * self.attention_dp_size

    @property
    def gpus(self) -> int:
        return self.stage_gpus * self.pp_size
