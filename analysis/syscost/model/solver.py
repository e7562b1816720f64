"""Finds the coefficients for a given shape: robust, weighted, non-negative least squares."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.special import huber

from syscost.model.observations import Observations
from syscost.model.terms import Floats, kind_of

# Residuals beyond this many errors count linearly, so a few misfits cannot drag the rest.
_ROBUST_BEYOND = 2.0
_REWEIGHTINGS = 2
_SCREEN_CLIP = 10.0
# A column this close to a mix of the earlier ones says nothing that they do not.
_COLLINEAR = 0.02


@dataclass(frozen=True)
class Solution:
    """`coefficients` holds only the terms that the data can tell apart."""

    coefficients: dict[str, float]
    # Rows are observations, in units of their error.
    matrix: Floats
    residuals: Floats

    @property
    def loss(self) -> float:
        return float(huber(_ROBUST_BEYOND, self.residuals).sum())

    @functools.cached_property
    def basis(self) -> Floats:
        """An orthonormal basis of the columns in use."""
        return np.linalg.qr(self.matrix[:, np.array(list(self.coefficients.values())) > 0])[0]

    @property
    def held_out_loss(self) -> float:
        """The loss if each observation were left out in turn, from the leverages."""
        leverage = (self.basis**2).sum(axis=1)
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


def _design(data: Observations, columns: dict[str, Floats]) -> tuple[list[str], Floats]:
    """Each point gives its added time and, where timed, the part of it that was refill."""
    names = [name for name, column in columns.items() if column.any()]
    added = np.array([columns[name] for name in names]).reshape(len(names), len(data.added)).T
    timed = ~np.isnan(data.refill)
    refill = added[timed] * [kind_of(name).in_refill for name in names]
    return names, np.vstack(
        [added / data.added_error[:, None], refill / data.refill_error[timed, None]]
    )


def solve(
    data: Observations, columns: dict[str, Floats], weights: Floats | None = None
) -> Solution:
    names, matrix = _design(data, columns)
    timed = ~np.isnan(data.refill)
    target = np.concatenate(
        [data.added / data.added_error, (data.refill / data.refill_error)[timed]]
    )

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
    return Solution(coefficients, matrix, residuals)


def likely_gain(data: Observations, solution: Solution, extra: dict[str, Floats]) -> float:
    """Roughly how far more columns would cut the loss: a cheap screen for many candidates."""
    matrix = _design(data, extra)[1]
    matrix -= solution.basis @ (solution.basis.T @ matrix)
    target = np.clip(solution.residuals, -_SCREEN_CLIP, _SCREEN_CLIP)
    if not matrix.size:
        return 0.0
    return float(target @ target - nnls(matrix, target)[1] ** 2)


def added_by_term(coefficients: dict[str, float], columns: dict[str, Floats]) -> dict[str, Floats]:
    return {name: value * columns[name] for name, value in coefficients.items()}
