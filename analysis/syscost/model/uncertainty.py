"""Intervals for the coefficients, by resampling both the points and the rounds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from syscost.model.observations import Observations
from syscost.model.solver import refit, solve
from syscost.model.terms import Floats
from syscost.stats.estimate import Estimate
from syscost.stats.summary import Summary

_DRAWS = 400


def _by_round(table: pd.DataFrame, summaries: Sequence[Summary], quantity: str) -> Floats:
    """A row for each point and a column for each round, NaN where there is no figure."""
    parts = [s.per_round.assign(run=i) for i, s in enumerate(summaries) if len(s.per_round)]
    if not parts:
        return np.full((len(table), 1), np.nan)
    figures = pd.concat(parts)
    wide = figures[figures["quantity"] == quantity].pivot(
        index=["run", "point"], columns="round", values="value"
    )
    rounds = range(figures["round"].max() + 1)
    return wide.reindex(
        index=pd.MultiIndex.from_frame(table[["run", "point"]]), columns=rounds
    ).to_numpy(float)


def _medians(figures: Floats) -> Floats:
    """Each row's median of the figures that it has. Many times faster than nanmedian."""
    ordered, counts = np.sort(figures), np.count_nonzero(~np.isnan(figures), axis=1)
    rows = np.arange(len(figures))
    return np.asarray((ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2)


def coefficient_estimates(
    data: Observations,
    columns: dict[str, Floats],
    table: pd.DataFrame,
    summaries: Sequence[Summary],
) -> dict[str, Estimate]:
    """All points of a draw take the same rounds, since a slow round is slow for them all."""
    best = solve(data, columns).coefficients
    fitted = {name: columns[name] for name in best}
    added, refill = (_by_round(table, summaries, name) for name in ("added_ns", "refill_ns"))
    random = np.random.default_rng(0)
    draws = []
    for _ in range(_DRAWS):
        rounds = random.integers(added.shape[1], size=added.shape[1])
        medians = [_medians(figures[:, rounds]) for figures in (added, refill)]
        # Random weights resample the points without ever dropping the few that fix a term.
        draws.append([*medians, random.exponential(size=len(table))])

    found = refit(data, fitted, *np.swapaxes(draws, 0, 1))
    bounds = {name: np.quantile(values, [0.025, 0.975]) for name, values in found.items()}
    return {
        name: Estimate.of(value, min(bounds[name][0], value), max(bounds[name][1], value))
        for name, value in best.items()
    }
