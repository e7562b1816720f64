"""The one bootstrap: what a run's figures might have been, had it been measured again."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from syscost.stats.estimate import MIN_ROUNDS, Estimate
from syscost.stats.summary import Summary

_DRAWS = 400
_ERRORS_PER_BOUND = 1.96
_MOST_AT_ONCE = 2_000_000

FloatArray = NDArray[np.float64]


def _medians(figures: FloatArray) -> FloatArray:
    """Returns medians along the last axis, ignoring NaN. It is many times faster than nanmedian."""
    ordered, counts = np.sort(figures), np.count_nonzero(~np.isnan(figures), axis=-1)[..., None]
    middle = [np.take_along_axis(ordered, at, -1) for at in ((counts - 1) // 2, counts // 2)]
    return np.asarray((middle[0] + middle[1])[..., 0] / 2)


def _by_round(summary: Summary, points: list[int], quantity: str) -> FloatArray:
    """Returns a row for each point and a column for each round, NaN where there is no figure."""
    figures = summary.per_round
    if figures.empty:
        return np.empty((len(points), 0))
    own = figures[figures["quantity"] == quantity]
    wide = own.pivot(index="point", columns="round", values="value")
    return wide.reindex(index=points, columns=np.unique(figures["round"])).to_numpy(float)


def _within_bounds(value: FloatArray, low: FloatArray, high: FloatArray, seed: int) -> FloatArray:
    """Returns draws of each point's value, spread as widely as its bounds.

    Bounds do not say whether the points err together or apart, so this allows for both.
    """
    random = np.random.default_rng(seed)
    errors = random.normal(size=(_DRAWS, 1)) + random.normal(size=(_DRAWS, len(value)))
    reach = np.nan_to_num(np.where(errors > 0, high - value, value - low))
    return np.asarray(value + errors * reach / _ERRORS_PER_BOUND)


def resample(summary: Summary, points: list[int], quantity: str, seed: int = 0) -> FloatArray:
    """Returns `_DRAWS` rows of values of a quantity, with a column for each of the points.

    All points of a draw take the same rounds, since a slow round is slow for them all. So do all
    quantities with the same `seed`. A point without enough rounds is drawn from its bounds.
    """
    if summary.sides and quantity == "added_ns":
        baseline, treated = summary.sides
        return resample(treated, points, "ns", seed + 1) - resample(baseline, points, "ns", seed)
    names = [quantity, f"{quantity}_low", f"{quantity}_high"]
    value, low, high = summary.table.reindex(index=points, columns=names).to_numpy(float).T
    draws, by_round = _within_bounds(value, low, high, seed), _by_round(summary, points, quantity)
    if (enough := np.count_nonzero(~np.isnan(by_round), axis=1) >= MIN_ROUNDS).any():
        rounds = by_round.shape[1]
        chosen = np.random.default_rng(seed).integers(rounds, size=(_DRAWS, rounds))
        batches = np.array_split(
            chosen, 1 + min(by_round.size * _DRAWS // _MOST_AT_ONCE, _DRAWS - 1)
        )
        medians = np.hstack([_medians(by_round[enough][:, batch]) for batch in batches]).T
        draws[:, enough] = np.where(np.isnan(medians), value[enough], medians)
    return draws


def resampled(
    summary: Summary,
    points: pd.DataFrame,
    quantity: str,
    compute: Callable[[FloatArray], Sequence[float] | FloatArray],
) -> list[Estimate]:
    """Returns estimates of what `compute` makes of the points' values of one quantity."""
    values = np.array(compute(points[quantity].to_numpy(float)), float)
    if points[f"{quantity}_low"].isna().any():
        return [Estimate.of(value) for value in values]

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all-NaN draws
        draws = [compute(draw) for draw in resample(summary, list(points.index), quantity)]
        low, high = np.nanquantile(np.array(draws, float), [0.025, 0.975], axis=0)
    return [
        Estimate.of(*bounded)
        for bounded in zip(values, np.minimum(low, values), np.maximum(high, values), strict=True)
    ]
