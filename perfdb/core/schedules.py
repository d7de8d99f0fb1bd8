"""The replicas that a plan's answer needs in each hour of a long trace."""

from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

from perfdb.core.results import Readable

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Hour:
    """One hour of the trace, counted from its first request. The replicas must be ready when it begins."""

    hour: int
    requests: int
    requests_per_s: float
    replicas: int  # with the spares
    prefill_replicas: int | None
    gpus: int
    running_requests: float  # the mean on one replica, in the stretch that was simulated
    meets_limits: bool  # if not, no number of replicas does, and it has the answer's
    from_s: float  # this and the next bound the stretch that was simulated, as `simulate` takes them
    until_s: float


@dataclass(frozen=True)
class Schedule(Readable):
    """`gpu_hours` counts a replica from `startup_s` before it is needed. `peak_gpu_hours` never scales."""

    summary: str
    method: str  # what was simulated, and what inferred
    hours: list[Hour]
    startup_s: float
    gpu_hours: float
    peak_gpu_hours: float
    saved_gpu_hours: float
    saved_cost: float | None
    scale_at_running_requests: float | None  # an autoscaler's target for a replica; None if one always does

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.hours)

    def _repr_html_(self) -> str:
        table = self.to_frame().dropna(axis="columns").to_html(index=False, float_format="{:.1f}".format)
        return f"<p><b>{escape(self.summary)}</b></p>{table}<p>{escape(self.method)}</p>"
