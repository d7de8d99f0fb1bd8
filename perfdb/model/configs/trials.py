"""Choosing a config from measured trials. docs/tuning.md explains the design.

At a tuned shape, the trials name the winner. Elsewhere a forest predicts each config's regret: the logarithm
of its latency over that of the shape's best config.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from perfdb.core.bench import Config, Point
from perfdb.core.op import Op
from perfdb.core.ranking import Standing, Timing, rank, winner_of
from perfdb.core.records import to_json
from perfdb.model.arrays import Floats
from perfdb.model.configs.forest import Forest
from perfdb.model.latency.coordinates import ZERO

METHOD = "configs-2"  # raise it when fitting or `Forest` changes, so that stored forests are fitted again
MAX_OCTAVES_OUTSIDE = 1.0  # the tuned range along any axis; past that, trials say too little
MAX_OCTAVES_TO_TUNED = 3.0  # the nearest tuned shape
MIN_GAIN = 0.01  # a smaller predicted gain is within the trees' error, so the default stays
MAX_REGRET = 1.0  # how bad a bad config is does not help to find the best
ABSENT = -1.0  # the feature of a setting that a config lacks
TINY = 1e-9  # stands for an amount of 0, which has no logarithm

Traits = Callable[[Point, Config], Sequence[float]]
LogCoordinates = tuple[float, ...]


class Trial(NamedTuple):
    point: Point
    timing: Timing  # its latency is NaN for a failure


class Pick(NamedTuple):
    config: Config
    speedup: float | None  # over the default config
    latency_ms: float | None = None  # known only at a tuned shape
    ties: Sequence[Config] = ()


class TunedShape(NamedTuple):
    point: Point
    standings: list[Standing]  # of the configs that worked, the fastest first

    @property
    def configs(self) -> list[Config]:
        return [json.loads(standing.config) for standing in self.standings]


class TrialModel:
    """Learns from winners and losers alike."""

    def __init__(self, op: Op, trials: Sequence[Trial], traits: Traits) -> None:
        self._op, self._traits = op, traits
        self._always_failed = {t.timing.config for t in trials} - {t.timing.config for t in _worked(trials)}
        self._tuned = self._tuned_shapes(trials)
        self._learned_axes = _axes_in_use(op, [shape.point for shape in self._tuned.values()])
        self._tuned_coordinates = np.array(list(self._tuned))
        self._setting_ranges = _setting_ranges(self._tuned.values())

    def fit(self) -> Forest:
        return Forest.fit(*self.training_rows())

    def training_rows(self, most: int | None = None) -> tuple[Floats, Floats]:
        """The features and regrets of every config at every tuned shape, or of about `most` from all over."""
        rows = [(shape, standing) for shape in self._tuned.values() for standing in shape.standings]
        rows = rows[:: math.ceil(len(rows) / most) if most else 1]
        features = [self._features(shape.point, json.loads(standing.config)) for shape, standing in rows]
        regrets = np.log([standing.latency_ms / shape.standings[0].latency_ms for shape, standing in rows])
        return np.array(features), np.minimum(regrets, MAX_REGRET)

    def measured(self, point: Point, default: Config | None) -> Pick | None:
        """The winner, if the shape was tuned."""
        shape = self._tuned.get(self.log_coordinates(point))
        if shape is None:
            return None
        winner, speedup = winner_of(shape.standings, to_json(default))
        ties = [json.loads(each.config) for each in shape.standings if each.ties_best and each is not winner]
        return Pick(json.loads(winner.config), speedup, winner.latency_ms, ties)

    def reaches(self, point: Point) -> bool:
        """Whether the shape is near enough to the tuned ones for `predicted`."""
        if not self._tuned:
            return False
        here, tuned = np.array(self.log_coordinates(point)), self._tuned_coordinates
        outside = np.abs(here - here.clip(tuned.min(axis=0), tuned.max(axis=0))).max()
        return bool(outside <= MAX_OCTAVES_OUTSIDE and self._distances(point).min() <= MAX_OCTAVES_TO_TUNED)

    def nearest(self, point: Point) -> TunedShape:
        return list(self._tuned.values())[int(self._distances(point).argmin())]

    def predicted(
        self, forest: Forest, point: Point, default: Config | None, choices: Iterable[Config]
    ) -> Pick:
        """The best of `choices`, leaving out those unlike any that was measured."""
        configs = [config for config in choices if self._is_familiar(config)]
        if default is not None:
            configs.append(default)
        configs = configs or self.nearest(point).configs
        regrets = forest.predict(np.array([self._features(point, config) for config in configs]))
        best = configs[int(regrets.argmin())]
        if default is None:
            return Pick(best, speedup=None)
        gain = regrets[configs.index(default)] - regrets.min()
        return Pick(best, speedup=math.exp(gain)) if gain >= MIN_GAIN else Pick(default, speedup=1.0)

    def _tuned_shapes(self, trials: Iterable[Trial]) -> dict[LogCoordinates, TunedShape]:
        """Those where two configs or more were tried, and one at least worked."""
        by_shape: dict[LogCoordinates, list[Trial]] = defaultdict(list)
        for trial in trials:
            by_shape[self.log_coordinates(trial.point)].append(trial)
        shapes = {
            coordinates: TunedShape(each[-1].point, rank([trial.timing for trial in _worked(each)]))
            for coordinates, each in by_shape.items()
            if len({trial.timing.config for trial in each}) > 1
        }
        return {coordinates: shape for coordinates, shape in shapes.items() if shape.standings}

    def log_coordinates(self, point: Point) -> LogCoordinates:
        axes = self._op.with_all_axes.coordinates(point)
        return tuple(math.log2(max(value, ZERO)) for value in axes.values())

    def _distances(self, point: Point) -> Floats:
        return np.asarray(np.linalg.norm(self._tuned_coordinates - self.log_coordinates(point), axis=1))

    def _is_familiar(self, config: Config) -> bool:
        ranges = self._setting_ranges
        return to_json(config) not in self._always_failed and all(
            name in ranges and ranges[name][0] <= value <= ranges[name][1]
            for name, value in _settings(config)
        )

    def _features(self, point: Point, config: Config) -> list[float]:
        """The shape's coordinates, the config's settings, what it makes of the shape, and the work."""
        settings, amounts = dict(_settings(config)), list(self._traits(point, config))
        if self._op.work:
            work = self._op.work(point)
            amounts += [work.flops, work.bytes]
        return [
            *compress(self.log_coordinates(point), self._learned_axes),
            *(settings.get(name, ABSENT) for name in self._setting_ranges),
            *(math.log2(max(amount, TINY)) for amount in amounts),
        ]


def _worked(trials: Iterable[Trial]) -> list[Trial]:
    return [trial for trial in trials if not math.isnan(trial.timing.latency_ms)]


def _axes_in_use(op: Op, points: Sequence[Point]) -> list[bool]:
    """Mark which of all the axes count. Spread or sharing that no point has would only dilute a forest."""
    each = [op.with_all_axes.coordinates(point) for point in points]
    own = op.coordinates(points[0]) if points else {}
    return [name in own or any(axes[name] for axes in each) for name in (each[0] if each else ())]


def _setting_ranges(shapes: Iterable[TunedShape]) -> dict[str, tuple[float, float]]:
    """The least and greatest value tried of each setting, in the order of their names."""
    tried = defaultdict(list)
    for config in {standing.config for shape in shapes for standing in shape.standings}:
        for name, value in _settings(json.loads(config)):
            tried[name].append(value)
    return {name: (min(values), max(values)) for name, values in sorted(tried.items())}


def _settings(config: Config) -> Iterator[tuple[str, float]]:
    """A config as numbers: a size by its logarithm, and any other value one-hot."""
    for name, value in config.items():
        if isinstance(value, list):
            yield from _settings({f"{name}.{index}": item for index, item in enumerate(value)})
        elif type(value) in (int, float) and value > 0:
            yield name, math.log2(value)
        else:
            yield f"{name}={value}", 1.0
