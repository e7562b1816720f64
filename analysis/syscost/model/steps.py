"""Finds the steps in a curve that its noise cannot account for."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from syscost.model.terms import Floats

# The loss, in half squared errors, that a new level must save. It is strict, because every
# gap between points is a chance to be fooled.
_PRICE_OF_A_LEVEL = 10.0
_ROBUST_BEYOND = 3.0
_POINTS_PER_LEVEL = 2
# A change smaller than this share of the higher level is a slope, and no step.
_LEAST_CHANGE = 0.15
# A level narrower than this, between two steps the same way, is part of one slope.
_NARROWEST_LEVEL = 2.5


class Level(NamedTuple):
    """The points from `start` up to `stop`, and their weighted mean with its error."""

    start: int
    stop: int
    value: float
    error: float


class FoundStep(NamedTuple):
    before: Level
    after: Level
    # The first point past halfway between the two levels.
    crossing: int


def _level(values: Floats, errors: Floats, start: int, stop: int) -> Level:
    weights = errors[start:stop] ** -2.0
    mean = float(np.average(values[start:stop], weights=weights))
    return Level(start, stop, mean, float(weights.sum() ** -0.5))


def _robust_loss(misses: Floats) -> float:
    """Huber's: half the square of a small miss, and only linear in a wild one."""
    near = np.minimum(np.abs(misses), _ROBUST_BEYOND)
    return float((near * (np.abs(misses) - near / 2)).sum())


def _best_levels(values: Floats, errors: Floats) -> tuple[float, list[Level]]:
    """The piecewise-constant curve of least loss, with that loss, by dynamic programming."""
    best: dict[int, tuple[float, list[Level]]] = {0: (0.0, [])}
    for stop in range(_POINTS_PER_LEVEL, len(values) + 1):
        options = []
        for start in (start for start in best if start <= stop - _POINTS_PER_LEVEL):
            level = _level(values, errors, start, stop)
            misses = (values[start:stop] - level.value) / errors[start:stop]
            loss = best[start][0] + _robust_loss(misses) + _PRICE_OF_A_LEVEL
            options.append((float(loss), [*best[start][1], level]))
        best[stop] = min(options)
    return best[len(values)]


def _plateaus(levels: list[Level], sizes: Floats) -> list[Level]:
    def on_a_slope(index: int) -> bool:
        if index in (0, len(levels) - 1):
            return False
        before, level, after = levels[index - 1 : index + 2]
        same_way = (level.value - before.value) * (after.value - level.value) > 0
        return same_way and bool(sizes[level.stop - 1] < _NARROWEST_LEVEL * sizes[level.start])

    return [level for index, level in enumerate(levels) if not on_a_slope(index)]


def find_steps(sizes: Floats, curves: Sequence[Floats], errors: Floats) -> list[FoundStep]:
    """The steps in whichever of `curves` is nearest to a staircase.

    `sizes` rise, and `errors` are each value's standard error.
    """
    fits = [_best_levels(curve, errors) for curve in curves]
    best = int(np.argmin([loss for loss, _ in fits]))
    values, steps = curves[best], []
    for before, after in pairwise(_plateaus(fits[best][1], sizes)):
        change = after.value - before.value
        if abs(change) < _LEAST_CHANGE * max(abs(before.value), abs(after.value)):
            continue
        past_halfway = (values - (before.value + after.value) / 2) * change > 0
        between = range(before.stop, after.start + 1)
        crossing = next((index for index in between if past_halfway[index]), after.start)
        steps.append(FoundStep(before, after, crossing))
    return steps
