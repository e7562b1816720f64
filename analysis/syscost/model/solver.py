"""Finds the coefficients for a given shape: robust, weighted, non-negative least squares."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.special import huber

from syscost.model.observations import Observations
from syscost.model.terms import Floats, kind_of

# Residuals beyond this many errors count linearly, so a few misfits cannot drag the rest.
_ROBUST_BEYOND = 2.0
_REWEIGHTINGS = 2
# A column this close to a mix of the earlier ones says nothing that they do not.
_COLLINEAR = 0.02


@dataclass(frozen=True)
class Solution:
    """`coefficients` holds only the terms that the data can tell apart."""

    coefficients: dict[str, float]
    # Rows are observations in units of their error, after robust weighting.
    matrix: Floats
    residuals: Floats

    @property
    def loss(self) -> float:
        return float(huber(_ROBUST_BEYOND, self.residuals).sum())

    @property
    def held_out_loss(self) -> float:
        """The loss if each observation were left out in turn, from the leverages."""
        active = self.matrix[:, np.array(list(self.coefficients.values())) > 0]
        leverage = (np.linalg.qr(active)[0] ** 2).sum(axis=1)
        return float(huber(_ROBUST_BEYOND, self.residuals / np.maximum(1 - leverage, 0.05)).sum())


def _distinguishable(matrix: Floats) -> list[int]:
    """The columns, in order, that the ones already kept cannot stand in for."""
    kept: list[int] = []
    basis = np.zeros((len(matrix), 0))
    for index, column in enumerate(matrix.T):
        own = column - basis @ (basis.T @ column)
        if (length := np.sqrt(own @ own)) > _COLLINEAR * np.sqrt(column @ column):
            kept.append(index)
            basis = np.column_stack([basis, own / length])
    return kept


def solve(
    data: Observations, columns: dict[str, Floats], weights: Floats | None = None
) -> Solution:
    """Each point gives its added time and, where timed, the part of it that was refill."""
    names = [name for name, column in columns.items() if column.any()]
    added = np.column_stack([columns[name] for name in names] or [np.zeros(len(data.added))])
    timed = ~np.isnan(data.refill)
    refill = added[timed] * [kind_of(name).in_refill for name in names]
    error = np.concatenate([data.added_error, data.refill_error[timed]])
    matrix = np.vstack([added, refill]) / error[:, None] if names else np.zeros((len(error), 0))
    target = np.concatenate([data.added, data.refill[timed]]) / error

    kept = _distinguishable(matrix)
    if not kept:
        return Solution({}, matrix[:, kept], target)
    scale = np.linalg.norm(matrix[:, kept], axis=0)
    matrix = matrix[:, kept] / scale
    prior = np.ones(len(target)) if weights is None else np.concatenate([weights, weights[timed]])
    residuals = np.zeros(len(target))
    for _ in range(1 + _REWEIGHTINGS):
        root = np.sqrt(prior * _ROBUST_BEYOND / np.maximum(np.abs(residuals), _ROBUST_BEYOND))
        found = nnls(matrix * root[:, None], target * root)[0]
        residuals = target - matrix @ found
    coefficients = {names[i]: float(value) for i, value in zip(kept, found / scale, strict=True)}
    return Solution(coefficients, matrix * root[:, None], residuals)


def added_by_term(coefficients: dict[str, float], columns: dict[str, Floats]) -> dict[str, Floats]:
    return {name: value * columns[name] for name, value in coefficients.items()}
