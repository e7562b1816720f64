"""Finds the steps in a curve that its noise cannot account for."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from syscost.model.solver import robust_loss
from syscost.model.terms import Floats

# The loss, in half squared errors, that a new plateau must save. It is strict, because every
# gap between points is a chance to be fooled.
_PRICE_OF_A_PLATEAU = 10.0
_ROBUST_BEYOND = 3.0
_POINTS_PER_PLATEAU = 2
# A change smaller than this share of the higher plateau is a slope, and no step.
_LEAST_CHANGE = 0.15
# A plateau narrower than this, between two steps the same way, is part of one slope.
_NARROWEST_PLATEAU = 2.5
# A point within this share of a step from one of its plateaus is on that plateau.
_ON_A_PLATEAU = 0.15
# Plateaus end at no more than this many places, so that the time grows only as the points do.
_MOST_EDGES = 64


class Errors(NamedTuple):
    """Each value's standard error in each direction. Noise mostly adds time, so they differ."""

    below: Floats
    above: Floats


class Plateau(NamedTuple):
    """The points from `start` up to `stop`, and their weighted mean."""

    start: int
    stop: int
    value: float


class FoundStep(NamedTuple):
    """A change from one plateau to the next, by the numbers of a line's points."""

    before: Plateau
    after: Plateau
    # The first point that belongs with the second plateau more than with the first.
    crossing: int
    # The points nearest to the crossing at which the step has hardly begun, and is nearly over.
    start: int
    end: int

    @property
    def size(self) -> float:
        return self.after.value - self.before.value


def _edges(sizes: Floats) -> list[int]:
    """Returns where a plateau may start or stop: spread over the points, and over their sizes."""
    count = len(sizes)
    if count <= _MOST_EDGES:
        return list(range(count + 1))
    by_count = np.linspace(0, count, _MOST_EDGES // 2).round()
    by_size = np.searchsorted(sizes, np.geomspace(sizes[1], sizes[-1], _MOST_EDGES // 2))
    return [int(edge) for edge in np.union1d(by_count, by_size)]


def _plateau(values: Floats, errors: Errors, start: int, stop: int) -> tuple[float, Plateau]:
    """Returns the plateau of some points, after its loss."""
    own, below, above = (array[start:stop] for array in (values, *errors))
    weights = (below + above) ** -2.0
    mean = float(own @ weights / weights.sum())
    misses = (own - mean) / np.where(own > mean, below, above)
    return float(robust_loss(misses, _ROBUST_BEYOND)), Plateau(start, stop, mean)


def _best_plateaus(values: Floats, errors: Errors, edges: list[int]) -> tuple[float, list[Plateau]]:
    """Returns the least loss of any staircase, and its plateaus, by dynamic programming."""
    best: dict[int, tuple[float, list[Plateau]]] = {0: (0.0, [])}
    for stop in (edge for edge in edges if edge >= _POINTS_PER_PLATEAU):
        options = []
        for start in (start for start in best if start <= stop - _POINTS_PER_PLATEAU):
            loss, plateau = _plateau(values, errors, start, stop)
            options.append(
                (best[start][0] + loss + _PRICE_OF_A_PLATEAU, [*best[start][1], plateau])
            )
        best[stop] = min(options)
    return best[len(values)]


def _without_slopes(plateaus: list[Plateau], sizes: Floats) -> list[Plateau]:
    def on_a_slope(index: int) -> bool:
        if index in (0, len(plateaus) - 1):
            return False
        before, plateau, after = plateaus[index - 1 : index + 2]
        same_way = (plateau.value - before.value) * (after.value - plateau.value) > 0
        return same_way and bool(
            sizes[plateau.stop - 1] < _NARROWEST_PLATEAU * sizes[plateau.start]
        )

    return [plateau for index, plateau in enumerate(plateaus) if not on_a_slope(index)]


def _crossing(done: Floats, before: Plateau, after: Plateau, edges: list[int]) -> int:
    """Returns the split that leaves the fewest points on the wrong side of halfway."""
    first, last = edges[edges.index(before.stop) - 1] + 1, edges[edges.index(after.start) + 1] - 1
    crossing = first + int(np.argmin(np.cumsum([0, *np.sign(done[first:last] - 0.5)])))
    # A point with a wide interval can belong to the plateau that it lies further from.
    while done[crossing] < 0.5 and crossing + 1 < after.stop:
        crossing += 1
    while done[crossing - 1] > 0.5 and crossing - 1 > before.start:
        crossing -= 1
    return crossing


def _located(values: Floats, before: Plateau, after: Plateau, edges: list[int]) -> FoundStep:
    done = (values - before.value) / (after.value - before.value)
    crossing = _crossing(done, before, after, edges)
    earlier, later = range(crossing - 1, before.start - 1, -1), range(crossing, after.stop)
    start = next((point for point in earlier if done[point] <= _ON_A_PLATEAU), earlier[-1])
    end = next((point for point in later if done[point] >= 1 - _ON_A_PLATEAU), later[-1])
    return FoundStep(before, after, crossing, start, end)


def _rests_on_one_point(values: Floats, before: Plateau, after: Plateau) -> bool:
    """Returns whether a step is made by one end point alone, which would misplace it."""
    ends = []
    if (before.start, before.stop) == (0, _POINTS_PER_PLATEAU):
        ends.append((values[0], values[1], after.value))
    if (after.start, after.stop) == (len(values) - _POINTS_PER_PLATEAU, len(values)):
        ends.append((values[-1], values[-2], before.value))
    return any(abs(inner - rest) < _LEAST_CHANGE * abs(end - rest) for end, inner, rest in ends)


def find_steps(sizes: Floats, curves: Sequence[Floats], errors: Errors) -> list[FoundStep]:
    """Returns the steps in whichever of `curves` is nearest to a staircase. `sizes` must rise."""
    edges = _edges(sizes)
    fits = [_best_plateaus(curve, errors, edges) for curve in curves]
    best = int(np.argmin([loss for loss, _ in fits]))
    return [
        _located(curves[best], before, after, edges)
        for before, after in pairwise(_without_slopes(fits[best][1], sizes))
        if abs(after.value - before.value)
        >= _LEAST_CHANGE * max(abs(before.value), abs(after.value))
        and not _rests_on_one_point(curves[best], before, after)
    ]
