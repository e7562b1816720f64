"""Fits the additive model to runs, and says what the data could not identify."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from syscost.host.facts import base_page_bytes, machines_among, page_bytes
from syscost.model.additive import AdditiveModel, Term
from syscost.model.events import event_costs, event_terms
from syscost.model.observations import Observations, observe, sort_runs, usable_points
from syscost.model.shapes import TYPICAL_REACH, learn_shape, plausible_reaches
from syscost.model.solver import added_by_term
from syscost.model.terms import Floats, Shape, columns, kind_of
from syscost.model.uncertainty import coefficient_estimates
from syscost.model.validation import held_out_added_ns, validate
from syscost.stats.estimate import Estimate
from syscost.stats.summary import Summary
from syscost.units import format_size

FACTORS = ("direct", "tlb", "cache", "background")
_POOR_ERROR = 0.25
_ABSENT = {
    "direct": "a flush is compared with a control, which cancels it; add a seccomp sweep",
    "background": "medians of short blocks leave out interrupts; it takes two boots",
    "per_walk": "no sweep flushed hot pages on base pages, or varied their number",
}
_LIKE_DIRECT = "taken as equal to direct; mixed runs of two boots would measure it"
_KEPT_COLUMNS = [
    *("treatment", "pages", "wss", "pattern", "hot_pages", "reads", "bytes_between_calls"),
    *("syscalls_per_s", "overhead", "overhead_low", "overhead_high"),
]


def fit_model(runs: Sequence[Summary]) -> AdditiveModel:
    summaries, mixed = sort_runs(runs)
    table = usable_points(summaries)
    host = summaries[0].host
    data = observe(table, host)
    start = Shape(base_page_bytes(host), page_bytes(host, "thp"), TYPICAL_REACH)
    shape = learn_shape(data, start)
    per_unit = columns(data.loads, shape)
    estimates = coefficient_estimates(data, per_unit, table, summaries)
    held_out = held_out_added_ns(data, start)
    validation = validate(data, held_out)
    terms = _terms(estimates, per_unit, shape) | event_terms(mixed) | _reach(data, shape, estimates)
    parts = added_by_term({name: e.value or 0.0 for name, e in estimates.items()}, per_unit)
    inherited = dict.fromkeys(warning for summary in runs for warning in summary.warnings)
    return AdditiveModel(
        terms=terms,
        shape=shape,
        validation=validation,
        points=_points(table, parts, held_out),
        host=host,
        provenance=" and ".join(sorted(set(table["provenance"]))),
        credit=summaries[0].credit,
        warnings=[*_pooling(runs), *_doubts(terms, validation), *inherited],
        costs=event_costs(mixed),
    )


def _note(name: str, estimate: Estimate, shape: Shape) -> str:
    note = kind_of(name).meaning
    if name.startswith("step"):
        step = shape.steps[int(name[len("step")]) - 1]
        change = "setting in" if step.direction == "up" else "ending"
        note += (
            f", {change} between {format_size(step.low_bytes)} and {format_size(step.high_bytes)}"
        )
    return note + ("; stuck at its bound of 0" if estimate.value == 0 else "")


def _terms(
    estimates: dict[str, Estimate], per_unit: dict[str, Floats], shape: Shape
) -> dict[str, Term]:
    terms = {}
    for name, column in per_unit.items():
        unit, is_step = kind_of(name).unit, name.startswith("step")
        if name in estimates and (estimates[name].value or not is_step):
            terms[name] = Term(estimates[name], unit, "fitted", _note(name, estimates[name], shape))
        elif column.any() and not is_step:
            reason = "the points cannot tell it from the terms above, which include it"
            terms[name] = Term(Estimate(), unit, "unknown", reason)
        elif name in _ABSENT:
            terms[name] = Term(Estimate(), unit, "unknown", _ABSENT[name])
    direct = terms["direct"]
    for name in ("per_switch", "per_fault"):
        status = "assumed" if direct.status == "fitted" else "unknown"
        terms[name] = Term(direct.estimate, kind_of(name).unit, status, _LIKE_DIRECT)
    return terms


def _reach(data: Observations, shape: Shape, estimates: dict[str, Estimate]) -> dict[str, Term]:
    kind = kind_of("reach")
    if not any(kind_of(name).factor == "tlb" for name in estimates):
        return {}
    low, high = plausible_reaches(data, shape)
    if np.isinf(high):
        reason = "no point touches enough pages between calls to show it"
        return {"reach": Term(Estimate(round(shape.reach)), kind.unit, "assumed", reason)}
    estimate = Estimate.of(*np.round([shape.reach, low, high]))
    return {"reach": Term(estimate, kind.unit, "fitted", kind.meaning)}


def _points(
    table: pd.DataFrame, parts: dict[str, Floats], held_out: Floats
) -> list[dict[str, Any]]:
    points = table[_KEPT_COLUMNS].copy()
    for factor in FACTORS:
        own = [part for name, part in parts.items() if kind_of(name).factor == factor]
        points[factor] = sum(own, np.zeros(len(table))) / table["ns"]
    points["fitted"] = points[list(FACTORS)].sum(axis=1)
    points["held_out"] = held_out / table["ns"]
    return list(json.loads(points.to_json(orient="records", double_precision=12)))


def _pooling(runs: Sequence[Summary]) -> Iterator[str]:
    if (count := len(machines_among(run.host for run in runs))) > 1:
        yield (
            f"The runs come from {count} machines of one kind, and the model pools them. "
            "Fit each alone to see how they differ."
        )


def _doubts(terms: dict[str, Term], validation: dict[str, Any]) -> Iterator[str]:
    error = validation["median_error"]
    if error is None:
        yield "No point has an overhead above 1%, so the model's relative error is unknown."
    elif error > _POOR_ERROR:
        yield (
            f"The model misses points that it has not seen by {error:.0%} at the median. "
            "Do not rely on its predictions; its chart shows where it fails."
        )
    for name in ("direct", "per_walk"):
        if terms[name].status == "unknown":
            yield f"The data do not identify {name}: {terms[name].note}."
