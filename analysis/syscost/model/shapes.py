"""Learns the model's shape from the data: TLB reach, and where the cache steps lie."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from syscost.model.observations import Observations
from syscost.model.solver import Solution, likely_gain, solve
from syscost.model.terms import Shape, Step, columns, refills, step_columns

# Used until the data say otherwise; second-level TLBs hold 1,024 to 4,096 entries.
TYPICAL_REACH = 2048.0
_REACH_SPACING = 2 ** (1 / 8)
# Nearest to the typical first, so that it wins where the data cannot choose.
_REACHES = [TYPICAL_REACH * _REACH_SPACING**power for power in sorted(range(-32, 25), key=abs)]

_MAX_STEPS = 3
# A step may climb over a few neighbouring points, but no further than this factor in bytes.
_WIDEST_STEP = 4.2
_MOST_EDGES = 48
_SHORTLIST = 8
_POINTS_EACH_SIDE = 2
# A step's place is chosen from many, so it must do clearly better to be believed.
_REQUIRED_GAIN, _REQUIRED_SHARE = 4.0, 0.1
_TIE = 0.5


def solve_shape(data: Observations, shape: Shape) -> Solution:
    return solve(data, columns(data.loads, shape))


def _best_tlb(data: Observations, shape: Shape) -> Shape:
    loads = data.loads
    if not (loads.flushed.any() or (loads.rebooted.any() and loads.hot_pages.any())):
        return shape
    options = [
        replace(shape, reach=reach, huge_extends_reach=extends)
        for reach in _REACHES
        for extends in ((False, True) if loads.huge.any() else (False,))
    ]
    losses = np.array([solve_shape(data, option).loss for option in options])
    return options[int(np.argmax(losses <= losses.min() + _TIE))]


def _possible_steps(data: Observations, shape: Shape) -> Iterator[Step]:
    affected = (refills(data.loads, shape).share > 0) | data.loads.rebooted
    sizes = np.unique(data.loads.footprint[affected])
    # Sizes within a few percent of each other are one place.
    edges = sizes[np.unique(np.round(4 * np.log2(sizes + 1)), return_index=True)[1]]
    edges = edges[:: 1 + len(edges) // _MOST_EDGES]
    for first in range(_POINTS_EACH_SIDE - 1, len(edges)):
        for last in range(first + 1, len(edges) - _POINTS_EACH_SIDE + 1):
            step = Step(float(edges[first]), float(edges[last]))
            if last > first + 1 and step.high_bytes > _WIDEST_STEP * step.low_bytes:
                break
            if all(
                step.high_bytes <= s.low_bytes or s.high_bytes <= step.low_bytes
                for s in shape.steps
            ):
                yield step
                yield step._replace(direction="down")


def _with_best_step(data: Observations, shape: Shape) -> Shape:
    known, kept = columns(data.loads, shape), refills(data.loads, shape)
    without = solve(data, known)
    number = len(shape.steps) + 1
    extra = {
        step: step_columns(number, step, data.loads, kept) for step in _possible_steps(data, shape)
    }
    shortlist = heapq.nlargest(
        _SHORTLIST, extra, key=lambda step: likely_gain(data, without, extra[step])
    )
    best = min(shortlist, key=lambda step: solve(data, known | extra[step]).loss, default=None)
    return replace(shape, steps=tuple(sorted((*shape.steps, best)))) if best else shape


def learn_shape(data: Observations, start: Shape) -> Shape:
    """Adds steps one at a time, each only if it improves the held-out error."""
    shape = _best_tlb(data, start)
    while len(shape.steps) < _MAX_STEPS:
        candidate = _with_best_step(data, shape)
        before, after = (solve_shape(data, s).held_out_loss for s in (shape, candidate))
        if before - after < max(_REQUIRED_GAIN, _REQUIRED_SHARE * before):
            break
        shape = candidate
    # The first choices were made without the later ones, so look at each again.
    if len(shape.steps) > 1:
        for step in shape.steps:
            others = tuple(other for other in shape.steps if other != step)
            shape = _with_best_step(data, replace(shape, steps=others))
    return _best_tlb(data, shape) if shape.steps else shape


def plausible_reaches(data: Observations, shape: Shape) -> tuple[float, float]:
    """The range of reaches that fit about as well. Its top is infinite if the data set none."""
    best = solve_shape(data, shape)
    allowance = 2 * max(2 * best.loss / len(best.residuals), 1)
    plausible = [
        reach
        for reach in _REACHES
        if solve_shape(data, replace(shape, reach=reach)).loss <= best.loss + allowance
    ]
    high = math.inf if max(plausible) == max(_REACHES) else max(plausible) * _REACH_SPACING
    return min(plausible) / _REACH_SPACING, high
