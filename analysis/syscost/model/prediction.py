"""Predicts a workload's overhead from a fitted model, and says what had to be assumed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from syscost.errors import SyscostError
from syscost.model.additive import AdditiveModel, Term
from syscost.model.assumptions import Assumptions, fill_in, loads_of
from syscost.model.terms import columns, kind_of
from syscost.model.workload import Workload
from syscost.stats.estimate import Estimate, throughput_loss
from syscost.units import format_number

_NOTHING = Estimate(0.0, 0.0, 0.0)
_EXTRAPOLATION_MARGIN = 1.25
# A kernel path costs up to half as much again inside an application as in a tight loop, and
# has been seen to cost up to a fifth less.
DEARER_IN_A_PROGRAM, CHEAPER_IN_A_PROGRAM = 0.5, 0.2
# The refill after each event, as a ratio to that after a syscall.
_REFILL_RATIOS = {"context_switches_per_s": "switch_refill", "page_faults_per_s": "fault_refill"}


@dataclass(frozen=True)
class Forecast:
    overhead: Estimate
    # Each factor's part of the overhead.
    terms: dict[str, Term]
    workload: Workload
    provenance: str
    warnings: list[str]

    @property
    def is_bound(self) -> bool:
        """Whether the overhead's value is the most that it can be, and not an estimate."""
        return any(term.status == "bound" and term.estimate.value for term in self.terms.values())

    @property
    def shares(self) -> dict[str, float | None]:
        total = self.overhead.value
        parts = {name: term.estimate.value for name, term in self.terms.items()}
        return {
            n: part / total if total and part is not None else None for n, part in parts.items()
        }

    def to_json(self) -> dict[str, Any]:
        shares = self.shares
        return {
            "overhead": self.overhead.to_json(),
            "throughput_loss": self.overhead.map(throughput_loss).to_json(),
            "terms": {n: term.to_json() | {"share": shares[n]} for n, term in self.terms.items()},
            "is_bound": self.is_bound,
            "workload": vars(self.workload),
            "provenance": self.provenance,
            "warnings": self.warnings,
        }


def predict_overhead(model: AdditiveModel, workload: Workload) -> Forecast:
    if workload.pcid is not None and model.compares_boots:
        raise SyscostError(
            "This model compares two boots, so PCID is as it was in the treated one. "
            "Leave pcid out, and fit the other boot for the other answer."
        )
    if not workload.pti:
        off = Term(_NOTHING, "fraction", "assumed", "without PTI nothing is added")
        return Forecast(off.estimate, {"direct": off}, workload, model.provenance, [])

    filled, assumptions = fill_in(model, workload)
    terms = _factors(model, filled, assumptions)
    known = [term.estimate for term in terms.values() if term.estimate.value is not None]
    overhead = _with_model_error(_total(known), model) if known else Estimate()
    if terms["tlb"].status == "bound" and overhead.low is not None:
        certain = [t.estimate for t in terms.values() if t.status != "bound" and t.estimate.value]
        least = _with_model_error(_total([_NOTHING, *certain]), model).low
        overhead = replace(overhead, low=min(least or 0.0, overhead.low))
    warnings = [*_gaps(terms), *_extrapolations(model, filled)]
    return Forecast(overhead, terms, filled, model.provenance, warnings)


def overhead_by_rate(model: AdditiveModel) -> tuple[Workload, pd.DataFrame]:
    """Each factor's overhead over the fitted rates, for the sweep's most usual loop."""
    points = pd.DataFrame(model.points)
    usual = Workload(0, wss=int(points["wss"].max()), hot_pages=int(points["hot_pages"].mode()[0]))
    rows = []
    for rate in np.geomspace(points["syscalls_per_s"].min(), points["syscalls_per_s"].max(), 80):
        terms = predict_overhead(model, replace(usual, syscalls_per_s=rate)).terms
        rows.append({"syscalls_per_s": rate} | {n: t.estimate.value for n, t in terms.items()})
    return usual, pd.DataFrame(rows, dtype=float)


def _factors(model: AdditiveModel, workload: Workload, assumptions: Assumptions) -> dict[str, Term]:
    loads = loads_of(model, workload)
    multiples = {name: float(c[0] / loads.ns[0]) for name, c in columns(loads, model.shape).items()}
    multiples |= {
        "direct": workload.syscalls_per_s / 1e9,
        "per_switch": workload.context_switches_per_s / 1e9,
        "per_fault": workload.page_faults_per_s / 1e9,
    }

    def part(names: list[str], status: str, note: str) -> Term:
        known = [name for name in names if model.terms[name].estimate.value is not None]
        if not known:
            return Term(Estimate(), "fraction", "unknown", model.terms[names[0]].note)
        if status == "unknown":
            return Term(Estimate(), "fraction", status, note)
        scaled = [model.terms[name].estimate.map(multiples[name].__mul__) for name in known]
        return Term(_total(scaled), "fraction", status, note)

    terms = {"direct": part(["direct"], "fitted", "the syscalls themselves")}
    for label, name in (("switches", "per_switch"), ("faults", "per_fault")):
        if multiples[name]:
            terms[label] = part([name], model.terms[name].status, model.terms[name].note)
    notes = {
        "tlb": "refilling the TLB",
        "cache": "steps where the work between calls outgrows a cache",
        "background": "independent of the rate",
    }
    for factor, note in notes.items():
        names = [n for n in model.terms if n in multiples and kind_of(n).factor == factor]
        assumed = None if workload.pcid else assumptions.get(factor)
        if names:
            terms[factor] = part(names, *(assumed or ("fitted", note)))
    weight = _refill_weight(model, workload)
    for factor in {"tlb", "cache"} & set(terms):
        terms[factor] = replace(terms[factor], estimate=_product(terms[factor].estimate, weight))
    walks_known = any(
        model.terms[n].status != "unknown" for n in model.terms if n.startswith("per_walk")
    )
    if workload.pcid:
        terms["tlb"] = Term(_NOTHING, "fraction", "assumed", "none, since PCID keeps the TLB")
    elif workload.hot_pages and not walks_known:
        terms["tlb"] = Term(Estimate(), "fraction", "unknown", model.terms["per_walk"].note)
    steps_follow_pages = not model.compares_boots or any("_per_walk" in n for n in model.terms)
    if terms["tlb"].status == "bound" and "cache" in terms and steps_follow_pages:
        terms["cache"] = replace(terms["cache"], status="bound")
    return terms


def _refill_weight(model: AdditiveModel, workload: Workload) -> Estimate:
    """The mean refill of this workload's crossings, where a syscall's is 1."""
    same = Estimate(1.0, 1.0, 1.0)
    if not workload.crossings_per_s:
        return same
    parts = [same.map(lambda one: one * workload.syscalls_per_s)]
    for rate, name in _REFILL_RATIOS.items():
        ratio = model.terms[name].estimate if name in model.terms else same
        if ratio.low is None or ratio.high is None:
            ratio = same if ratio.value is None else Estimate(*[ratio.value] * 3)
        parts.append(ratio.map(float(getattr(workload, rate)).__mul__))
    return _total(parts).map(lambda weighted: max(weighted, 0) / workload.crossings_per_s)


def _product(first: Estimate, second: Estimate) -> Estimate:
    """Of two estimates that are not negative."""
    numbers = np.array([[e.value, e.low, e.high] for e in (first, second)], dtype=float)
    return Estimate.of(*numbers.prod(axis=0))


def _total(parts: list[Estimate]) -> Estimate:
    """Bounds add outright, since the coefficients share their data and err together."""
    numbers = np.array([[part.value, part.low, part.high] for part in parts], dtype=float)
    return Estimate.of(*numbers.sum(axis=0))


def _with_model_error(total: Estimate, model: AdditiveModel) -> Estimate:
    if total.value is None or total.low is None or total.high is None:
        return total
    held_out = (model.validation["p95_error"] or 0.0) * total.value
    below = math.hypot(total.value - total.low, held_out, CHEAPER_IN_A_PROGRAM * total.value)
    above = math.hypot(total.high - total.value, held_out, DEARER_IN_A_PROGRAM * total.value)
    return Estimate(total.value, max(total.value - below, 0.0), total.value + above)


def _gaps(terms: dict[str, Term]) -> Iterator[str]:
    for name, term in terms.items():
        if term.status == "unknown":
            yield f"The overhead has no {name} term of its own: {term.note}."
        elif term.status != "fitted":
            status = "an upper bound" if term.status == "bound" else "assumed"
            yield f"The {name} term is {status}: {term.note}."


def _extrapolations(model: AdditiveModel, workload: Workload) -> Iterator[str]:
    asked = {
        "syscalls_per_s": workload.crossings_per_s,
        "bytes_between_calls": workload.bytes_between_calls,
    }
    if any("per_walk" in name and term.status == "fitted" for name, term in model.terms.items()):
        asked["hot_pages"] = workload.hot_pages
    for name, value in asked.items():
        seen = [point[name] for point in model.points]
        if (
            not min(seen) / _EXTRAPOLATION_MARGIN
            <= (value or 0)
            <= max(seen) * _EXTRAPOLATION_MARGIN
        ):
            yield (
                f"Extrapolation: {name} is {format_number(value or 0)}, and the model was fitted "
                f"from {format_number(min(seen))} to {format_number(max(seen))}."
            )
