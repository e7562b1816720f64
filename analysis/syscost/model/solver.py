"""Finds the coefficients for a given shape: robust, weighted least squares.

A fit tries thousands of small problems, so they are set up many at a time: a column that has a
row for each of several options stands for that many problems.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy  # It loads each of its parts on first use, which keeps a lesson quick to start.

from syscost.model.observations import Observations
from syscost.model.terms import KINDS, Flags, Floats

# Residuals beyond this many errors count linearly, so a few misfits cannot drag the rest.
_ROBUST_BEYOND = 2.0
_REWEIGHTINGS = 2
_SCREEN_CLIP = 10.0
# A column this close to a mix of the earlier ones says nothing that they do not.
COLLINEAR = 0.02
# A term takes up the cost of one that was left out if it makes this share of that one's column.
_ABSORBING = 0.1
# A direction that the points fix this weakly is rounding error.
_SINGULAR = 1e-10

Columns = dict[str, Floats]


def robust_loss(misses: Floats, beyond: float = _ROBUST_BEYOND) -> Floats:
    """Returns Huber's loss along the last axis, for misses in units of their errors."""
    return np.asarray(scipy.special.huber(beyond, misses).sum(axis=-1))


@dataclass(frozen=True)
class Solution:
    """`coefficients` holds only the terms that the data can tell apart."""

    coefficients: dict[str, float]
    # Rows are observations, in units of their error.
    matrix: Floats
    residuals: Floats

    @property
    def loss(self) -> float:
        return float(robust_loss(self.residuals))

    @functools.cached_property
    def basis(self) -> Floats:
        """An orthonormal basis of the columns in use."""
        return np.linalg.qr(self.matrix[:, np.array(list(self.coefficients.values())) > 0])[0]

    @property
    def held_out_loss(self) -> float:
        """The loss if each observation were left out in turn, from the leverages."""
        leverage = (self.basis**2).sum(axis=1)
        return float(robust_loss(self.residuals / np.maximum(1 - leverage, 0.05)))


def in_errors(data: Observations, added: Floats, refill: Floats) -> Floats:
    """Returns the added times, and then the refills that were timed, in units of their errors."""
    timed = ~np.isnan(data.refill)
    parts = [added / data.added_error, refill[..., timed] / data.refill_error[timed]]
    return np.concatenate(parts, axis=-1)


def _design(data: Observations, columns: Columns) -> tuple[list[str], Floats]:
    """Returns the terms that any point pays, and an array by option, term and observation."""
    names = [name for name, column in columns.items() if column.any()]
    options = max(len(np.atleast_2d(column)) for column in columns.values())
    added = np.empty((options, len(names), len(data.added)))
    for index, name in enumerate(names):
        added[:, index] = columns[name]
    in_refill = np.array([KINDS[name].per_hot_page for name in names])
    return names, in_errors(data, added, added * in_refill[:, None])


def _lengths(vectors: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("...i,...i", vectors, vectors)))


def _distinguishable(design: Floats, lengths: Floats, collinear: float = COLLINEAR) -> Flags:
    """Returns, for each option, the terms that the earlier kept ones cannot stand in for."""
    kept, basis = np.zeros(lengths.shape, bool), np.zeros_like(design)
    for term in range(design.shape[1]):
        column, earlier = design[:, term, None], basis[:, :term]
        own = (column - column @ earlier.swapaxes(1, 2) @ earlier)[:, 0]
        length = _lengths(own)
        kept[:, term] = length > collinear * lengths[:, term]
        basis[:, term] = own / np.where(kept[:, term], length, np.inf)[:, None]
    return kept


def _scaled(design: Floats) -> tuple[Floats, Floats]:
    """Returns columns of length 1, and their divisors, which are infinite for terms left out."""
    lengths = _lengths(design)
    scale = np.where(_distinguishable(design, lengths), lengths, np.inf)
    return (design / scale[..., None]).swapaxes(1, 2).copy(), scale


def _non_negative(matrices: Floats, targets: Floats, roots: Floats) -> Floats:
    problems = zip(matrices, roots[..., None], targets * roots, strict=True)
    return np.array(
        [scipy.optimize.nnls(matrix * root, target)[0] for matrix, root, target in problems]
    )


def _of_any_sign(matrices: Floats, targets: Floats, roots: Floats) -> Floats:
    inverses = np.linalg.pinv(matrices * roots[..., None], _SINGULAR)
    return np.asarray((inverses @ (targets * roots)[..., None])[..., 0])


def _robust_fits(
    matrices: Floats,
    targets: Floats,
    priors: Floats | float,
    least_squares: Callable[[Floats, Floats, Floats], Floats] = _non_negative,
) -> tuple[Floats, Floats]:
    """Returns the coefficients and residuals of each matrix, by reweighting."""
    found: Floats = np.zeros((len(matrices), matrices.shape[2]))
    residuals = np.zeros(matrices.shape[:2])
    for _ in range(1 + _REWEIGHTINGS):
        roots = np.sqrt(priors * _ROBUST_BEYOND / np.maximum(np.abs(residuals), _ROBUST_BEYOND))
        if found.size:
            found = least_squares(matrices, targets, roots)
        residuals = targets - (matrices @ found[..., None])[..., 0]
    return found, residuals


def signed_fits(matrix: Floats, targets: Floats, weights: Floats | float = 1) -> Floats:
    """Returns coefficients of either sign for each row of `targets`, and of the points' weights."""
    matrices = np.broadcast_to(matrix, (len(targets), *matrix.shape))
    return _robust_fits(matrices, targets, weights, _of_any_sign)[0]


def solve(data: Observations, columns: Columns) -> Solution:
    """Finds the coefficients, none of them negative, that best fit the observations."""
    names, design = _design(data, columns)
    matrices, (scale,) = _scaled(design)
    (found,), (residuals,) = _robust_fits(matrices, in_errors(data, data.added, data.refill), 1)
    kept = np.flatnonzero(np.isfinite(scale))
    coefficients = {names[term]: float(found[term] / scale[term]) for term in kept}
    return Solution(coefficients, matrices[0][:, kept], residuals)


def losses(data: Observations, options: Columns) -> Floats:
    """Returns the loss that `solve` would find for each option."""
    matrices = _scaled(_design(data, options)[1])[0]
    residuals = _robust_fits(matrices, in_errors(data, data.added, data.refill), 1)[1]
    return robust_loss(residuals)


def stand_ins(
    names: list[str], design: Floats, collinear: float, least_share: float
) -> dict[str, list[str]]:
    """Returns, for each row of `design` that is a mix of earlier ones, the names of those."""
    lengths = _lengths(design)
    (kept,) = _distinguishable(design[None], lengths[None], collinear)
    units = design / lengths[:, None]
    mixes = np.linalg.lstsq(units[kept].T, units.T, rcond=None)[0].T
    return {
        name: np.array(names)[kept][np.abs(mix) > least_share].tolist()
        for name, mix, is_kept in zip(names, mixes, kept, strict=True)
        if not is_kept
    }


def absorbed_terms(data: Observations, columns: Columns) -> dict[str, list[str]]:
    """Returns, for each term that the data cannot tell apart, those that take up its cost."""
    names, (design,) = _design(data, columns)
    return stand_ins(names, design, COLLINEAR, _ABSORBING)


def refit(data: Observations, columns: Columns, noise: Floats, weights: Floats) -> Columns:
    """Returns each coefficient for each row of `noise`, in errors, and of the points' weights."""
    names, design = _design(data, columns)
    matrices, scale = _scaled(design)
    found = _robust_fits(
        np.broadcast_to(matrices, (len(weights), *matrices.shape[1:])),
        in_errors(data, data.added, data.refill) + noise,
        np.hstack([weights, weights[:, ~np.isnan(data.refill)]]),
    )[0]
    return dict(zip(names, (found / scale).T, strict=True))


def likely_gains(data: Observations, solution: Solution, options: Columns) -> Floats:
    """Estimates how far each option's columns would cut the loss, as a cheap screen for many."""
    design = _design(data, options)[1]
    design -= design @ solution.basis @ solution.basis.T
    target = np.clip(solution.residuals, -_SCREEN_CLIP, _SCREEN_CLIP)
    # Columns that all pull away from the target gain nothing, and a lone one needs no solver.
    pulls, lengths = np.maximum(design @ target, 0), _lengths(design)
    gains = ((pulls / np.where(pulls > 0, lengths, 1)) ** 2).sum(axis=1)
    for option in np.flatnonzero((gains > 0) & (np.count_nonzero(lengths, axis=1) > 1)):
        gains[option] = target @ target - scipy.optimize.nnls(design[option].T, target)[1] ** 2
    return np.asarray(gains)


def added_by_term(coefficients: dict[str, float], columns: Columns) -> Columns:
    """Returns the time that each term adds at each point."""
    return {name: value * columns[name] for name, value in coefficients.items()}
