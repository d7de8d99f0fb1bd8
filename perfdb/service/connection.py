"""The methods that a local database and a server's client share."""

import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from perfdb.core.results import ImportReport, Prediction, Recommendation

if TYPE_CHECKING:
    from perfdb.core.capacity import Estimate, Plan


class Connection(ABC):
    """What `perfdb.connect` returns. Every refusal is a PerfDBError."""

    @abstractmethod
    def import_file(self, path: str | os.PathLike[str], *, device: str | None = None) -> ImportReport:
        """Add a file, or the tables in a folder or wheel. `device` names a tuned table's device."""

    @abstractmethod
    def import_bytes(self, data: bytes, name: str) -> ImportReport:
        """Add a file that is in memory. The ending of `name` gives its format."""

    @abstractmethod
    def import_frame(self, frame: pd.DataFrame) -> ImportReport:
        """Add rows in the source schema."""

    @abstractmethod
    def measurements(self, *, details: bool = False, **filters: Any) -> pd.DataFrame:
        """Rows in the source schema. `details` adds trials, failures and the columns that describe them."""

    @abstractmethod
    def series(self, **filters: Any) -> pd.DataFrame:
        """A row a series, with its counts of rows, trials and unusable measurements."""

    @abstractmethod
    def predict(self, /, **query: Any) -> Prediction:
        """The latency of an implementation at its default config."""

    @abstractmethod
    def predict_frame(self, queries: pd.DataFrame) -> pd.DataFrame:
        """The frame, in order, plus latency_ms, low_ms, high_ms, source and error."""

    @abstractmethod
    def recommend(self, /, **query: Any) -> Recommendation:
        """The best known kernel config."""

    @abstractmethod
    def evaluate(self, **filters: Any) -> pd.DataFrame:
        """Error and interval coverage on held-out rows, for each series that the filters pick."""

    @abstractmethod
    def audit(self, **filters: Any) -> pd.DataFrame:
        """Suspect rows: spikes, repeats that disagree, and rows faster than the roofline."""

    @abstractmethod
    def compare(self, /, **query: Any) -> pd.DataFrame:
        """Two series on the shapes that they share."""

    @abstractmethod
    def estimate(self, /, **query: Any) -> "Estimate":
        """The latency of serving a model on one deployment."""

    @abstractmethod
    def plan(self, /, **query: Any) -> "Plan":
        """The deployments of a model that meet latency limits."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
