"""Fits a user's formula to any runs, and predicts from it."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from syscost.core.errors import SyscostError, unknown_name
from syscost.core.parameters import parse_named
from syscost.core.schemas import Host
from syscost.core.units import parse_number, parse_size, parse_switch
from syscost.model.additive import RELATIVE_TOLERANCE, Term, Validation
from syscost.model.formula.parser import (
    Column,
    Formula,
    Setting,
    Settings,
    is_number,
    parse_formula,
    written,
)
from syscost.model.observations import check_one_machine, expected_errors, pooling_warnings
from syscost.model.solver import signed_fits, stand_ins
from syscost.model.terms import Flags, Floats
from syscost.model.validation import (
    ERRORS_PER_BOUND,
    around,
    draws_of,
    held_out,
    method_for,
    point_weights,
    score,
)
from syscost.stats.estimate import MIN_ROUNDS, Estimate
from syscost.stats.summary import Summary

# Terms that are only nearly collinear are fitted, and their wide intervals say so.
_COLLINEAR = 1e-5

# A fit is poor if it misses more than this share of the points that it has not seen.
_POOR_SHARE = 0.25


@dataclass(frozen=True)
class FormulaPoint:
    # Those that the formula names, and any others that vary.
    settings: dict[str, Setting]
    measured: Estimate
    fitted: float
    # As predicted by a fit to the other points, where those can.
    held_out: float | None


@dataclass(frozen=True)
class FittedFormula:
    formula: str
    experiment: str
    # The unit of the quantity on the formula's left.
    unit: str
    terms: dict[str, Term]
    # Between the terms, in their order. None where they have no intervals.
    covariance: list[list[float]] | None
    validation: Validation
    points: list[FormulaPoint]
    host: Host
    provenance: str
    credit: str | None
    warnings: list[str]

    @property
    def parsed(self) -> Formula:
        return parse_formula(self.formula)

    def parts(self, points: Sequence[Settings]) -> pd.DataFrame:
        """Returns what each of the formula's terms adds at each point, all its columns together."""
        columns, matrix = self.design(points)
        added = pd.DataFrame(matrix * [term.estimate.value for term in self.terms.values()])
        return added.T.groupby([column.term for column in columns], sort=False).sum().T

    def design(self, points: Sequence[Settings]) -> tuple[list[Column], Floats]:
        return self.parsed.design([point.settings for point in self.points], points)


@dataclass(frozen=True)
class FormulaResults:
    """Everything that a prediction from a formula says."""

    settings: dict[str, Setting]
    estimate: Estimate
    # What each of the formula's terms adds.
    parts: dict[str, float]
    warnings: list[str]


def _check_names(formula: Formula, runs: Sequence[Summary]) -> None:
    for run in runs:
        if run.experiment != runs[0].experiment:
            raise SyscostError(
                "A formula is fitted to runs of one experiment, and these are "
                f"{runs[0].experiment} and {run.experiment}."
            )
        check_one_machine(runs[0], run)
        if not run.rows:
            raise SyscostError("A run has no measured points, so there is nothing to fit.")
        row = run.rows[0]
        if formula.quantity in row.params:
            raise SyscostError(
                f"{formula.quantity} is a setting. The left side of a formula is a measured "
                "quantity, such as ns."
            )
        if formula.quantity not in row.estimates:
            raise unknown_name("quantity", formula.quantity, row.estimates)
        for name in formula.names:
            if name == formula.quantity:
                raise SyscostError(f"{name} is on both sides of the formula.")
            if name not in row.params and name not in row.estimates:
                raise unknown_name("setting", name, row.params)


def _gather(
    formula: Formula, runs: Sequence[Summary]
) -> tuple[pd.DataFrame, list[dict[str, Setting]], list[str]]:
    """Returns the points that can be fitted: their measurements, their settings, and warnings."""
    rows = [(number, row) for number, run in enumerate(runs) for row in run.rows]
    known = [{n: e.value for n, e in row.estimates.items()} | row.params for _, row in rows]
    table = pd.concat([run.table.filter(like=formula.quantity) for run in runs], ignore_index=True)
    table = table.assign(run=[n for n, _ in rows], point=[row.point for _, row in rows])
    table["provenance"] = [row.provenance for _, row in rows]
    has_interval = table[f"{formula.quantity}_low"].notna()
    needs = {
        f"value of {name}": [point[name] is not None for point in known]
        for name in (formula.quantity, *formula.names)
    }
    if has_interval.any():
        needs["interval"] = list(has_interval)
    kept, warnings = np.ones(len(rows), bool), []
    for what, has in needs.items():
        if lacking := np.count_nonzero(kept & ~np.array(has)):
            warnings.append(
                f"{lacking} of the {len(rows)} points have no {what}, and are left out."
            )
        kept &= has
        if not kept.any():
            raise SyscostError(f"No point has a {what}, so there is nothing to fit.")
    points = [point for point, is_kept in zip(known, kept, strict=True) if is_kept]
    varied = [n for n in rows[0][1].params if len({point.get(n) for point in points}) > 1]
    names = dict.fromkeys([*formula.names, *varied])
    warnings += [
        f"{name} is measured, but the intervals take its values as exact."
        for name in formula.names
        if name in rows[0][1].estimates
    ]
    return table[kept], [{name: point.get(name) for name in names} for point in points], warnings


def _check_identified(columns: list[Column], matrix: Floats, remarks: list[str]) -> None:
    """`remarks` are sentences about the points that may explain a refusal."""
    names = [column.name for column in columns]
    hint = "".join(f" {remark}" for remark in remarks)
    if empty := [name for name, values in zip(names, matrix.T, strict=True) if not values.any()]:
        raise SyscostError(
            f"The term {empty[0]} is 0 at every point, so it cannot be fitted.{hint}"
        )
    if len(names) > len(matrix):
        raise SyscostError(
            f"Too few points: the formula has {len(names)} coefficients, which take at least as "
            f"many points, and there are {len(matrix)}.{hint}"
        )
    for name, others in stand_ins(names, matrix.T, _COLLINEAR, _COLLINEAR).items():
        raise SyscostError(
            f"The terms {', '.join(others)} and {name} are collinear, so these points cannot tell "
            f"them apart.{hint} Leave one out, or measure points that vary them separately."
        )


def _held_out(matrix: Floats, target: Floats) -> Floats:
    """Returns each point's prediction from the others, or NaN if it alone fixes some term."""

    def predict(unseen: Flags) -> Floats:
        seen, asked = matrix[~unseen], matrix[unseen]
        beyond = asked - asked @ np.linalg.pinv(seen, _COLLINEAR**2) @ seen
        answerable = np.linalg.norm(beyond, axis=1) <= _COLLINEAR * np.linalg.norm(asked, axis=1)
        return np.where(answerable, asked @ signed_fits(seen, target[None, ~unseen])[0], np.nan)

    return held_out(len(target), predict)


def _validate(value: Floats, width: Floats, errors: Floats, predicted: Floats) -> Validation:
    """Relative errors are taken only where a value is larger than its interval is wide."""
    tested = ~np.isnan(predicted)
    constant = _held_out(1 / errors[:, None], value / errors) * errors
    own, flat = (
        score(value[tested], each[tested], width[tested], width[tested] < np.abs(value[tested]))
        for each in (predicted, constant)
    )
    return {"method": method_for(len(value)), "points": int(tested.sum()), **own, "one_term": flat}


def _doubts(formula: Formula, validation: Validation, points: Sequence[Settings]) -> Iterator[str]:
    tested = validation["points"]
    if (missed := tested - validation["within_tolerance"]) > _POOR_SHARE * tested:
        unused = [name for name in points[0] if name not in formula.names]
        hint = f" These settings vary but are not in it: {', '.join(unused)}." if unused else ""
        yield (
            f"The formula fits poorly: it misses {missed} of {tested} points that it has not seen "
            f"by more than {RELATIVE_TOLERANCE:.0%} and their noise. Do not rely on its terms or "
            f"predictions; its chart shows where it fails.{hint}"
        )
    if untested := len(points) - tested:
        yield (
            f"The formula is untested at {untested} of the {len(points)} points, since a fit to "
            "the other points cannot predict them."
        )


def _term(column: Column, estimate: Estimate, unit: str) -> Term:
    note = f"the difference from {' and '.join(column.references)}" if column.references else ""
    return Term(estimate, " per ".join([unit, *column.per]), "fitted", note)


def fit_formula(text: str, runs: Sequence[Summary]) -> FittedFormula:
    formula = parse_formula(text)
    _check_names(formula, runs)
    table, points, warnings = _gather(formula, runs)
    ends = [formula.quantity + end for end in ("", "_low", "_high")]
    value, low, high = table[ends].to_numpy(float).T
    errors = expected_errors(table, formula.quantity, np.zeros(len(value)))
    # An exact 0 would weigh infinitely, and so weighs as much as the surest other point.
    errors = np.where(errors > 0, errors, min(errors[errors > 0], default=1.0))

    constant = [
        f"Every fitted point has {name}={written(points[0][name])}."
        for name in formula.names
        if len({point[name] for point in points}) == 1
    ]
    for factor in formula.factors.values():
        if len(categories := factor.categories(points)) == 1:
            raise SyscostError(
                f"Every point has {factor.names[0]}={categories[0]}, so its effect cannot be "
                "fitted. Vary it, or leave it out of the formula."
            )
    columns, design = formula.design(points, points)
    weighted, target = design / errors[:, None], value / errors
    _check_identified(columns, weighted, [*warnings, *constant])
    scale = np.linalg.norm(weighted, axis=0)
    matrix = weighted / scale
    best = signed_fits(matrix, target[None])[0]

    covariance, estimates = None, [Estimate.of(number) for number in best / scale]
    if np.isnan(low).any():
        warnings.append(f"The terms have no intervals, which take {MIN_ROUNDS} rounds.")
    else:
        noise = (draws_of(table, runs, formula.quantity) - value) / errors
        weights = point_weights(np.linalg.qr(matrix)[0], target - matrix @ best, noise, len(value))
        draws = signed_fits(matrix, target + noise, weights) / scale
        estimates = [
            around(*pair, least=-np.inf) for pair in zip(best / scale, draws.T, strict=True)
        ]
        covariance = np.atleast_2d(np.cov(draws.T)).tolist()

    unseen = _held_out(matrix, target) * errors
    validation = _validate(value, np.nan_to_num(high - low), errors, unseen)
    figures = zip(points, value, low, high, matrix @ best * errors, unseen, strict=True)
    unit = runs[0].analysis.quantity(formula.quantity).unit or formula.quantity
    inherited = dict.fromkeys(str(warning) for run in runs for warning in run.warnings)
    return FittedFormula(
        formula=text,
        experiment=runs[0].experiment,
        unit=unit,
        terms={c.name: _term(c, e, unit) for c, e in zip(columns, estimates, strict=True)},
        covariance=covariance,
        validation=validation,
        points=[
            FormulaPoint(point, Estimate.of(*measured), float(fitted), Estimate.of(other).value)
            for point, *measured, fitted, other in figures
        ],
        host=runs[0].host,
        provenance=" and ".join(sorted(set(table["provenance"]))),
        credit=runs[0].credit,
        warnings=[
            *_doubts(formula, validation, points),
            *warnings,
            *pooling_warnings(runs),
            *inherited,
        ],
    )


def _parse_like(example: Setting, value: object) -> Setting:
    if isinstance(example, bool):
        return parse_switch(value)
    if not is_number(example):
        return str(value)
    if (text := str(value).strip())[-1:].isalpha():
        return parse_size(text)
    return -parse_number(text[1:]) if text.startswith("-") else parse_number(value)


def _extrapolations(model: FittedFormula, settings: Settings, row: Floats) -> list[str]:
    points, warnings = [point.settings for point in model.points], []
    for name, value in settings.items():
        seen: list[Any] = [point[name] for point in points]
        if all(map(is_number, seen)) and not min(seen) <= value <= max(seen):
            warnings.append(
                f"Extrapolation: {name} is {written(value)}, and the model was fitted from "
                f"{written(min(seen))} to {written(max(seen))}."
            )
    design = model.design(points)[1]
    scale = np.linalg.norm(design, axis=0)
    # This is the leverage, which is at most 1 for any fitted point or mean of them.
    if not warnings and np.sum((row / scale @ np.linalg.pinv(design / scale)) ** 2) > 1 + 1e-6:
        warnings.append(
            "Extrapolation: each setting is within the fitted range, but no fitted point is near "
            "this combination."
        )
    return warnings


def predict_formula(model: FittedFormula, given: Mapping[str, object]) -> FormulaResults:
    names, points = model.parsed.names, [point.settings for point in model.points]
    if unknown := [name for name in given if name not in names]:
        raise unknown_name("setting", unknown[0], names)
    if missing := [name for name in names if given.get(name) is None]:
        raise SyscostError(f"A prediction from {model.formula!r} needs {' and '.join(missing)}.")
    settings = {
        name: parse_named(name, functools.partial(_parse_like, points[0][name]), given[name])
        for name in names
    }
    (row,) = model.design([settings])[1]
    parts = {str(term): float(part) for term, part in model.parts([settings]).iloc[0].items()}
    value = sum(parts.values())
    estimate = Estimate.of(value)
    if model.covariance is not None:
        of_terms = ERRORS_PER_BOUND * np.sqrt(max(row @ np.array(model.covariance) @ row, 0))
        margin = np.hypot(of_terms, (model.validation["p95_error"] or 0) * value)
        estimate = Estimate.of(value, value - margin, value + margin)
    warnings = [*_extrapolations(model, settings, row), *model.warnings]
    return FormulaResults(settings, estimate, parts, warnings)
