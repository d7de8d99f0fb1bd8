"""The capacity calls on one database, whose calibrations they look up and store."""

from dataclasses import asdict, dataclass
from typing import Any

from perfdb.core.capacity import Calibration, Estimate, Simulation
from perfdb.core.errors import PerfDBError, listing, shown
from perfdb.core.fields import parse_text
from perfdb.core.limits import MAX_REPLAY_BATCHES, MAX_SEARCH_PROMPT_STEPS
from perfdb.core.plans import Plan
from perfdb.core.results import result_of
from perfdb.service.capacity.calibrating import calibrate, describe
from perfdb.service.capacity.estimating import estimate
from perfdb.service.capacity.fields import Query
from perfdb.service.capacity.planning import plan
from perfdb.service.capacity.simulating import simulate
from perfdb.service.query.catalog import Catalog
from perfdb.service.query.frames import stated
from perfdb.service.query.models import Models
from perfdb.serving.describing import Description
from perfdb.serving.simulator.loop import Progress
from perfdb.serving.simulator.work import shared_budget
from perfdb.store.store import Store


@dataclass(frozen=True)
class CapacityCalls:
    """None reads a file: a path in a query is for `with_files_read`, on the caller's own machine."""

    store: Store
    catalog: Catalog
    models: Models

    def estimate(self, query: Query) -> Estimate:
        return estimate(self.catalog.now(), self.models, query, self._calibration(query))

    def simulate(self, query: Query, progress: Progress | None = None) -> Simulation:
        return simulate(self.catalog.now(), self.models, query, self._calibration(query), progress)

    def plan(self, query: Query, progress: Progress | None = None) -> Plan:
        return plan(self.catalog.now(), self.models, query, self._calibration(query), progress)

    def calibrate(self, query: Query, progress: Progress | None = None) -> Calibration:
        with shared_budget(MAX_SEARCH_PROMPT_STEPS, MAX_REPLAY_BATCHES):
            fitted = calibrate(self.catalog.now(), self.models, query, progress)
        with self.store.write() as writer:
            writer.put_calibration(fitted.name, asdict(fitted))
        return fitted

    def describe(self, query: Query) -> Description:
        return describe(self.catalog.now(), self.models, query)

    def calibrations(self) -> list[dict[str, Any]]:
        with self.store.read() as reader:
            stored = reader.calibrations()
        return [
            {"name": name, "stored_at": stored_at}
            | {field: content["deployment"][field] for field in ("model", "device", "framework")}
            | {field: content[field] for field in ("error_before_pct", "error_after_pct", "constants")}
            for name, (stored_at, content) in stored.items()
        ]

    def _calibration(self, query: Query) -> Calibration | None:
        if "calibration" not in stated(query):
            return None
        name = parse_text("calibration", query["calibration"])
        with self.store.read() as reader:
            stored = reader.calibrations()
        if name not in stored:
            others = f"these are stored: {listing(stored)}" if stored else "`perfdb calibrate` makes one"
            raise PerfDBError(f"there is no calibration {shown(name)}; {others}", "not_found")
        return result_of(Calibration, stored[name][1])
