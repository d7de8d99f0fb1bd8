"""Recommendations from one series' trials."""

import json
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial

from perfdb.core.bench import Config, Point
from perfdb.core.devices import find_device
from perfdb.core.errors import PerfDBError
from perfdb.core.names import OWN_FRAMEWORK
from perfdb.core.op import Op
from perfdb.core.ranking import Timing
from perfdb.core.records import OK, WRONG_RESULT, Series, to_json
from perfdb.core.results import Recommendation
from perfdb.model.arrays import from_bytes, to_bytes
from perfdb.model.configs.forest import Forest
from perfdb.model.configs.trials import METHOD, Pick, Trial, TrialModel
from perfdb.ops import implementations, op_of
from perfdb.ops.stored import declaration_of
from perfdb.service.query.models import Models
from perfdb.store.store import Store

FINGERPRINTED_TRIALS = 500  # whose features show whether the implementation's traits have changed


class TunedSeries:
    def __init__(self, store: Store, models: Models, op: Op, series: Series) -> None:
        self.series, self._store, self._models, self.op = series, store, models, op
        self._device, self._fitting = find_device(series.key.device), threading.Lock()
        self._impl = next(iter(implementations(op, series.key.fields)), None)
        self._defaults: dict[str, Config] = {}  # as they ran, by point
        self._statuses: dict[tuple[str, str], str] = {}  # by point and config: the last, unless one was wrong
        trials = [self._failed_if_ever_wrong(trial) for trial in list(self._trials())]
        self.points = list({str(trial.point): trial.point for trial in trials}.values())
        self.warnings = list(series.key.notices)
        if (
            self._impl
            and self._impl.framework == OWN_FRAMEWORK
            and self._impl.version() != series.key.version
        ):
            self.warnings.append(
                f"these trials are of revision {series.key.version} of the kernel, and the installed one is "
                f"{self._impl.version()}; `perfdb tune` measures that"
            )
            self._impl = None  # its default config and its choices are not those of the kernel that ran
        try:
            if self._impl:
                self._impl.default_config(self.points[0], self._device)
        except PerfDBError:
            # The device has no figures here, so only the configs that ran on it are known to launch.
            self._impl = None
        self._model = TrialModel(op, trials, self._traits)

    def winner(self, point: Point) -> Recommendation | None:
        """None unless the shape was tuned."""
        pick = self._model.measured(point, self._defaults.get(_key(point)) or self._default_at(point))
        if pick is None:
            return None
        warnings = ["a tie: noise hides any gap to the configs in details"] if pick.ties else []
        details = {"ties": list(pick.ties)} if pick.ties else {}
        fields = dict(self.series.key.fields)
        return Recommendation(
            pick.config, "measured", self.warnings + warnings, pick.latency_ms, pick.speedup, fields, details
        )

    def recommend(self, shape: dict[str, int]) -> Recommendation | None:
        """None if the shape is too far from those tuned."""
        point = dict(self.series.key.labels) | shape
        if measured := self.winner(point):
            return measured
        if not self._model.reaches(point):
            return None
        choices = list(self._impl.configs(point, self._device)) if self._impl else []
        nearest = self._model.nearest(point)
        default = self._default_at(point) or self._defaults.get(_key(nearest.point))
        failed = [config for config in (default, *choices) if self._status(nearest.point, config) != OK]
        default = None if default in failed else default
        choices = [config for config in choices if config not in failed]
        with self._fitting:
            forest = self._forest
        pick = self._model.predicted(forest, point, default, choices or nearest.configs)
        return Recommendation(
            pick.config,
            "interpolated",
            self.warnings + self._launch_warnings(point, nearest.point),
            self._latency_ms(point, pick),
            pick.speedup,
            dict(self.series.key.fields),
        )

    def default_near(self, shape: dict[str, int]) -> Recommendation:
        """The default config as it ran at the nearest shape, for code that is not here to be asked."""
        key, point = self.series.key, dict(self.series.key.labels) | shape
        ran = [each for each in self.points if self._defaults.get(_key(each))]
        if not ran:
            raise PerfDBError(
                f"the rows of {key.kernel_source} for {key.op_name} have no config", "not_found"
            )
        here = self._model.log_coordinates(point)
        nearest = min(ran, key=lambda each: math.dist(self._model.log_coordinates(each), here))
        warning = f"this is the default config; others were not measured near here on {key.device}"
        warnings = [warning, *self._launch_warnings(point, nearest)]
        return Recommendation(self._defaults[_key(nearest)], "default", warnings, series=dict(key.fields))

    def failure_warnings(self, shape: dict[str, int], config: Config) -> list[str]:
        status = self._status(dict(self.series.key.labels) | shape, config)
        return [] if status == OK else [f"this config failed at this shape when it was measured ({status})"]

    def _status(self, point: Point, config: Config | None) -> str:
        return self._statuses.get((_key(point), to_json(config)), OK)

    def _default_at(self, point: Point) -> Config | None:
        return self._impl.default_config(point, self._device) if self._impl else None

    def _launch_warnings(self, point: Point, nearest: Point) -> list[str]:
        if point == nearest or not declaration_of(self.series).get("configs_vary"):
            return []
        sizes = ", ".join(f"{size.name}={nearest[size.name]}" for size in self.op.sizes)
        return [f"the configs depend on the shape; this one ran at {sizes}, and may not suit this shape"]

    def _latency_ms(self, point: Point, pick: Pick) -> float | None:
        if not (self.series.rows and pick.speedup):
            return None
        default_ms: float = self._models.of(self.series).predict(point, 1).latency_ms.item()
        return default_ms / pick.speedup

    def _traits(self, point: Point, config: Config) -> tuple[float, ...]:
        return self._impl.traits(point, config, self._device) if self._impl and self._impl.traits else ()

    def _trials(self) -> Iterator[Trial]:
        with self._store.read() as reader:
            shapes, outcomes = reader.samples(self.series.id)
        rows = outcomes[["config", "latency_ms", "is_trial", "details", "status"]].to_numpy().tolist()
        for sizes, (config, latency_ms, is_trial, details, status) in zip(
            shapes.to_numpy().tolist(), rows, strict=True
        ):
            point = dict(self.series.key.labels) | dict(zip(shapes.columns, sizes, strict=True))
            if isinstance(config, str):  # an imported row does not say what ran
                spread = json.loads(details).get("spread")
                timing = Timing(config, latency_ms, spread if isinstance(spread, float) else 0.0)
                yield Trial(point, timing)
                if self._statuses.get((_key(point), config)) != WRONG_RESULT:
                    self._statuses[_key(point), config] = status
                if not is_trial:
                    self._defaults[_key(point)] = json.loads(config)

    def _failed_if_ever_wrong(self, trial: Trial) -> Trial:
        if self._statuses[_key(trial.point), trial.timing.config] != WRONG_RESULT:
            return trial
        return Trial(trial.point, trial.timing._replace(latency_ms=math.nan))

    @cached_property
    def _forest(self) -> Forest:
        with self._refusing_odd_configs():
            features = self._model.training_rows(FINGERPRINTED_TRIALS)[0].round(6).tolist()
        method = f"{METHOD}-{self._models.fits.fingerprint(self.series, features)}"
        arrays = self._models.fits.read_or_fit(self.series, method, partial(_fit_forest, self.series))
        return from_bytes(Forest, arrays)

    def fit(self) -> Forest:
        with self._refusing_odd_configs():
            return self._model.fit()

    @contextmanager
    def _refusing_odd_configs(self) -> Iterator[None]:
        try:
            yield
        except (TypeError, LookupError, ArithmeticError):
            raise PerfDBError(
                f"some trials of {self.op.name} on {self._device.name} have configs that its kernel "
                "does not take; `perfdb retract` their run"
            ) from None


def _fit_forest(series: Series, store: Store) -> bytes:
    return to_bytes(TunedSeries(store, Models(store), op_of(series), series).fit())


def _key(point: Point) -> str:
    return str(sorted(point.items()))
