"""Functions that are slow to call, tabulated at fixed points and interpolated linearly.

A table grows when it is asked beyond its end. The points never move, so no answer depends on earlier ones.
"""

from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from perfdb.model.arrays import Floats

GROWTH = 4  # a table that must grow reaches this many times as far as was asked


class Axis(NamedTuple):
    """The `first` points, and then `per_doubling` evenly spaced ones in each doubling of the last."""

    first: tuple[int, ...]
    per_doubling: int
    reach: int  # of a new table

    def points(self, beyond: float) -> list[int]:
        reach = self.reach if beyond < self.reach else GROWTH * beyond
        points, start = list(self.first), self.first[-1]
        while start < reach:
            points += range(start + start // self.per_doubling, 2 * start + 1, start // self.per_doubling)
            start *= 2
        return points


class Curve(dict[int, float]):
    """Of one whole number. It remembers its answers, as a simulation asks for the same few all the time."""

    def __init__(self, function: Callable[[Floats], Floats], axis: Axis) -> None:
        self._function, self._axis = function, axis
        self._table: tuple[list[int], list[float]] = ([0], [0.0])

    def __missing__(self, x: int) -> float:
        points, values = self._table
        if x >= points[-1]:
            points = self._axis.points(x)
            values = self._function(np.array(points, float)).tolist()
            self._table = points, values
        place = bisect_right(points, x, 1) - 1
        share = (x - points[place]) / (points[place + 1] - points[place])
        value = self[x] = values[place] + share * (values[place + 1] - values[place])
        return value


class Surface:
    """Of x and y. It never falls as y grows, whatever noise the function has."""

    def __init__(self, function: Callable[[Floats, Floats], Floats], x_axis: Axis, y_axis: Axis) -> None:
        self._function, self._x_axis, self._y_axis = function, x_axis, y_axis
        self._table: tuple[list[int], list[int], list[list[float]]] = ([0], [0], [])

    def line(self, x: float, y: float) -> tuple[float, float, float]:
        """Returns the value, its growth for each unit of y, and the units for which that growth holds."""
        xs, ys, values = self._table
        if x >= xs[-1] or y >= ys[-1]:
            xs, ys, values = self._grow(x, y)
        row, column = bisect_right(xs, x, 1) - 1, bisect_right(ys, y, 1) - 1
        share = (x - xs[row]) / (xs[row + 1] - xs[row])
        below, above = values[row], values[row + 1]
        start = below[column] + share * (above[column] - below[column])
        end = below[column + 1] + share * (above[column + 1] - below[column + 1])
        slope = (end - start) / (ys[column + 1] - ys[column])
        return start + slope * (y - ys[column]), slope, ys[column + 1] - y

    def _grow(self, x: float, y: float) -> tuple[list[int], list[int], list[list[float]]]:
        xs, ys, _ = self._table
        xs = xs if x < xs[-1] else self._x_axis.points(x)
        ys = ys if y < ys[-1] else self._y_axis.points(y)
        x_grid, y_grid = np.meshgrid(np.array(xs, float), np.array(ys, float), indexing="ij")
        values = self._function(x_grid.ravel(), y_grid.ravel()).reshape(x_grid.shape)
        table = self._table = xs, ys, np.maximum.accumulate(values, axis=1).tolist()
        return table
