"""A borrower answers queries from the rows of a transfer's lenders, and from the device's own."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from perfdb.core.errors import listing
from perfdb.core.op import Columns
from perfdb.core.records import Series, notices_of
from perfdb.model.arrays import Floats, Mask
from perfdb.model.borrowing.blend import Extent, blended, borrowed_alone, lenders_weight
from perfdb.model.borrowing.correction import MAX_ROWS, Corrected, Correction
from perfdb.model.borrowing.prior import LenderPredictions, Prior, prior_of, table_fault
from perfdb.model.latency.coordinates import log_coordinates_of
from perfdb.model.latency.model import EXTRAPOLATED, MEASURED
from perfdb.model.latency.repeats import DISAGREEMENT
from perfdb.ops import op_of
from perfdb.service.borrowing.lenders import Lender, Transfer
from perfdb.service.query.answers import Answers, Borrowed, ModelSource, Refused, Shapes, answer, answer_all
from perfdb.service.query.caching import cached_with_owner
from perfdb.service.query.catalog import Snapshot
from perfdb.service.query.models import Models, SoundModels

CACHED_BORROWERS, CACHED_EXTENTS = 256, 1024
MEASURED_HALF_WIDTH = 0.03  # sound measurements repeat to a few percent
BEYOND = "the shape lies beyond those that the lenders measured"


class Screened(NamedTuple):
    lenders: list[Lender]  # that remain
    warnings: list[str]


class Borrower:
    """It reads and fits nothing until a shape needs the lenders."""

    def __init__(self, snapshot: Snapshot, models: Models, transfer: Transfer) -> None:
        self.transfer, self._models, self._sound = transfer, models, SoundModels(snapshot, models)
        self._corrections: dict[int, tuple[object, Correction]] = {}  # by series id, with the models it saw

    def answer(
        self, own_models: ModelSource, shapes: Shapes, count: int
    ) -> Iterator[Borrowed | Answers | Refused]:
        transfer = self.transfer
        if not transfer.versions:
            columns = dict(transfer.series.key.labels) | dict(shapes)
            prior = self._prior(columns, count)
            estimates = borrowed_alone(Corrected(prior.log_ms, prior.half_width))
            notes = self._notes("borrowed from", np.ones(count, bool), prior)
            yield Borrowed(
                np.arange(count), transfer, transfer.series, columns, estimates, transfer.device, notes, None
            )
            return
        for own in answer(own_models, transfer, shapes, count):
            yield own if isinstance(own, Refused) else self._with_lenders(own)

    def _prior(self, columns: Columns, count: int) -> Prior:
        lenders = [self._predictions(lender, columns, count) for lender in self.screened.lenders]
        return prior_of(self.transfer.op, columns, self.transfer.arithmetic, self.transfer.device, lenders)

    @cached_property
    def screened(self) -> Screened:
        """Keep the lenders whose tables are not wrong as a whole, or all if that would leave none."""
        lenders, faults = self.transfer.lenders, {}
        for lender in lenders:
            extent = self._extent(lender.main)
            predicted = {each: self._predictions(each, extent.sample, extent.sample_size) for each in lenders}
            own = predicted.pop(lender)
            if fault := table_fault(
                self.transfer.op, extent.sample, self.transfer.arithmetic, own, [*predicted.values()]
            ):
                faults[lender] = fault
        kept = [lender for lender in lenders if lender not in faults]
        verdict = "does not lend" if kept else "may mislead"
        warnings = [f"{lender.name} {verdict}, as {fault}" for lender, fault in faults.items()]
        kept = kept or list(lenders)
        repairs = filter(None, (self._sound.warning(lender.main) for lender in kept))
        return Screened(
            kept, [*self.transfer.caveats(kept), *warnings, *repairs, *notices_of(each.main for each in kept)]
        )

    def _with_lenders(self, own: Answers) -> Borrowed | Answers:
        weight = self._lenders_weight(own) * (own.estimates.source != MEASURED)
        if not weight.any():
            return own
        prior = self._prior(own.columns, len(own.rows))
        estimates = blended(own.estimates, self._correction(own).at(prior), weight)
        notes = self._notes("the device's own rows are combined with rows borrowed from", weight > 0, prior)
        return Borrowed(
            own.rows, self.transfer, own.series, own.columns, estimates, self.transfer.device, notes, own
        )

    def _lenders_weight(self, own: Answers) -> Floats:
        log_coordinates = log_coordinates_of(self.transfer.op, own.columns, len(own.rows))
        lenders = [self._extent(lender.main) for lender in self.transfer.lenders]
        return lenders_weight(log_coordinates, self._extent(own.series), lenders)

    def _correction(self, own: Answers) -> Correction:
        """A server refits models in the background, and a correction holds only for those that it saw."""
        seen = (own.model, *(self._sound.of(lender.main) for lender in self.screened.lenders))
        held = self._corrections.get(own.series.id)
        if held is None or held[0] != seen:
            extent = self._extent(own.series)
            rows = own.model.predict(extent.sample, extent.sample_size)
            latency_ms = np.where(rows.spike_ms > 0, rows.spike_ms, rows.latency_ms)
            correction = Correction(self._prior(extent.sample, extent.sample_size), latency_ms)
            held = self._corrections[own.series.id] = seen, correction
        return held[1]

    def _predictions(self, lender: Lender, columns: Columns, count: int) -> LenderPredictions:
        shapes = {size.name: np.full(count, columns[size.name], float) for size in self.transfer.op.sizes}
        latency_ms, half_width, is_extrapolated = np.empty(count), np.empty(count), np.empty(count, bool)
        for answers in answer_all(self._sound, lender.choice, shapes, count):
            rows, found = answers.rows, answers.estimates
            latency_ms[rows], half_width[rows] = found.latency_ms, np.log(found.high_ms / found.low_ms) / 2
            # At a shape that it measured, a model's interval is that of predicting it from the others.
            half_width[rows[(found.source == MEASURED) & (found.repeat_ratio <= DISAGREEMENT)]] = (
                MEASURED_HALF_WIDTH
            )
            is_extrapolated[rows] = found.source == EXTRAPOLATED
        floor_ms = self._extent(lender.main).floor_ms
        return LenderPredictions(
            lender.device, lender.distance, floor_ms, latency_ms, half_width, is_extrapolated
        )

    def _notes(self, lead: str, is_borrowed: Mask, prior: Prior) -> Sequence[tuple[Mask, str]]:
        lenders, warnings = self.screened
        names = listing(lender.name for lender in lenders)
        of_all = [f"{lead} {names}, scaled by their data sheets", *warnings]
        return [
            *((is_borrowed, text) for text in of_all),
            (is_borrowed & (prior.extrapolated_share > 0.5), BEYOND),
        ]

    def _extent(self, series: Series) -> Extent:
        return _extent_of(self._models, series)


@cached_with_owner(CACHED_EXTENTS)
def _extent_of(models: Models, series: Series) -> Extent:
    return Extent.of(op_of(series), *models.rows_of(series), max_sample=MAX_ROWS)


@cached_with_owner(CACHED_BORROWERS)
def borrower_of(snapshot: Snapshot, models: Models, transfer: Transfer) -> Borrower:
    return Borrower(snapshot, models, transfer)
