"""How far a fit can be trusted: its coefficients' intervals, and its error at unseen points."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from syscost.model.additive import (
    NOTABLE_OVERHEAD,
    OVERHEAD_TOLERANCE,
    RELATIVE_TOLERANCE,
    Score,
    Validation,
)
from syscost.model.observations import Observations
from syscost.model.shapes import learn_shape
from syscost.model.solver import Columns, added_by_term, in_errors, refit, solve
from syscost.model.terms import Flags, Floats, Loads, Shape, columns
from syscost.stats.estimate import Estimate
from syscost.stats.resampling import resample
from syscost.stats.summary import Summary

_LEAST_MISFIT = 1e-6
# Between Student's 2.31, for noise that nine whole rounds share, and 1.96 for independent points.
ERRORS_PER_BOUND = 2.1
_LEAVE_ONE_OUT_UP_TO, _FOLDS = 40, 10


def draws_of(table: pd.DataFrame, summaries: Sequence[Summary], quantity: str) -> Floats:
    """Resamples a quantity. `table` has the `run` and the `point` of each column, in order."""
    runs = zip(summaries, (table[table["run"] == i] for i in range(len(summaries))), strict=True)
    return np.hstack([resample(s, list(own["point"]), quantity) for s, own in runs if len(own)])


def point_weights(basis: Floats, residuals: Floats, noise: Floats, points: int) -> Floats:
    """Returns random weights for each draw, which resample the points without dropping any.

    They vary only by the share of the residuals that the noise between rounds does not explain.
    Resampling the points at full strength as well as the rounds would count that noise twice.
    """
    left_by_noise = noise - noise @ basis @ basis.T
    expected, seen = (left_by_noise**2).sum(axis=1).mean(), (residuals**2).sum()
    variance = max(1 - expected / seen if seen else 0, _LEAST_MISFIT)
    return np.random.default_rng(0).gamma(1 / variance, variance, size=(len(noise), points))


def interval_around(value: float, draws: Floats, least: float = 0.0) -> Estimate:
    """Gives a value the draws' spread on each side. Their quantiles would be centred elsewhere."""
    misses = draws - np.median(draws)
    below, above = (np.sqrt(2 * np.mean(np.maximum(side * misses, 0) ** 2)) for side in (-1, 1))
    return Estimate.of(
        value, max(value - ERRORS_PER_BOUND * below, least), value + ERRORS_PER_BOUND * above
    )


def coefficient_estimates(
    data: Observations,
    columns: dict[str, Floats],
    table: pd.DataFrame,
    summaries: Sequence[Summary],
) -> dict[str, Estimate]:
    """Refits to resampled rounds. `table` has the `run` and the `point` of each observation."""
    best = solve(data, columns)
    added, refill = (draws_of(table, summaries, name) for name in ("added_ns", "refill_ns"))
    noise = in_errors(data, added - table["added_ns"].to_numpy(), refill - data.refill)
    weights = point_weights(best.basis, best.residuals, noise, len(table))
    found = refit(data, {name: columns[name] for name in best.coefficients}, noise, weights)
    return {name: interval_around(value, found[name]) for name, value in best.coefficients.items()}


def _folds(count: int) -> list[Flags]:
    if count <= _LEAVE_ONE_OUT_UP_TO:
        return list(np.eye(count, dtype=bool))
    # Shuffled, since a grid's own order repeats with the length of its last axis.
    fold_of = np.random.default_rng(0).permutation(count) % _FOLDS
    return [fold_of == fold for fold in range(_FOLDS)]


def method_for(count: int) -> str:
    """Returns the name of the cross-validation that this many points get."""
    return "leave-one-out" if count <= _LEAVE_ONE_OUT_UP_TO else f"{_FOLDS}-fold"


def held_out(count: int, predict: Callable[[Flags], Floats]) -> Floats:
    """Returns a value for every point. `predict` fits to all but the marked points, for those."""
    predictions = np.zeros(count)
    for fold in _folds(count):
        predictions[fold] = predict(fold)
    return predictions


def score(measured: Floats, predicted: Floats, slack: Floats, notable: Flags) -> Score:
    """Scores predictions. One is right within the relative tolerance, or its point's `slack`."""
    miss = np.abs(predicted - measured)
    allowed = np.maximum(RELATIVE_TOLERANCE * np.abs(measured), slack)
    relative = miss[notable] / np.abs(measured[notable])
    return {
        "within_tolerance": int((miss <= allowed).sum()),
        "notable_points": int(notable.sum()),
        "median_error": float(np.median(relative)) if notable.any() else None,
        "p95_error": float(np.quantile(relative, 0.95)) if notable.any() else None,
    }


def _held_out_sum(
    data: Observations, terms_from: Callable[[Observations], Callable[[Loads], Columns]]
) -> Floats:
    """Predicts each point's added time from a fit to the others.

    `terms_from` learns, from the points that a fold sees, how any workloads pay each term.
    """

    def predict(fold: Flags) -> Floats:
        seen, unseen = data.take(~fold), data.loads.take(fold)
        terms = terms_from(seen)
        parts = added_by_term(solve(seen, terms(seen.loads)).coefficients, terms(unseen))
        return sum(parts.values(), np.zeros(len(unseen.ns)))

    return held_out(len(data.added), predict)


def held_out_added_ns(data: Observations, start: Shape, reaches: Sequence[float]) -> Floats:
    """Predicts each point's added time from a fit that has not seen it.

    Every fold learns its own reach and steps, so no point helps to predict itself.
    """
    return _held_out_sum(
        data, lambda seen: functools.partial(columns, shape=learn_shape(seen, start, reaches))
    )


def _one_cost_per_call(loads: Loads) -> Columns:
    return {"direct": 1.0 * ~loads.flushed, "per_flush": 1.0 * loads.flushed}


def validate(data: Observations, predicted: Floats) -> Validation:
    """Scores a model's held-out predictions, beside those of one cost for each call."""
    count, ns = len(predicted), data.loads.ns
    own, simple = (
        score(data.added, each, OVERHEAD_TOLERANCE * ns, data.added > NOTABLE_OVERHEAD * ns)
        for each in (predicted, _held_out_sum(data, lambda _: _one_cost_per_call))
    )
    return {"method": method_for(count), "points": count, **own, "one_term": simple}
