"""Finds the kernel's ceiling on single-page invalidations, and where a full flush would win."""

import numpy as np
import pandas as pd

from syscost.model.derived.figure import Derived, lines_of, resampled
from syscost.model.terms import Floats
from syscost.stats.estimate import Estimate
from syscost.stats.flush_checks import LEAST_WALK_NS
from syscost.stats.summary import Summary

_FEWEST_BELOW, _FEWEST_ABOVE = 3, 2
# A ceiling must leave at most this share of the misfit of a curve that has none.
_MISFIT_LEFT = 0.2


def _misfit(pages: Floats, ns: Floats, sloping: bool) -> float:
    if not len(ns):
        return 0.0
    fitted = np.polyval(np.polyfit(pages, ns, 1), pages) if sloping else ns.mean()
    return float(((ns - fitted) ** 2).sum())


def _misfit_with_ceiling(curves: list[Floats], ceiling: float) -> float:
    """Below the ceiling the call's time is a slope and the refill is level; above, both are."""
    total = 0.0
    for pages, call_ns, refill_ns in curves:
        below = pages <= ceiling
        for side, sloping in ((below, True), (~below, False)):
            total += _misfit(pages[side], call_ns[side], sloping)
            total += _misfit(pages[side], refill_ns[side], False)
    return total


def _ceiling(lines: list[pd.DataFrame]) -> Estimate:
    """Its bounds are the last count invalidated singly, and the last that may be."""
    counts = sorted(set.intersection(*(set(line["invalidated"]) for line in lines)))
    candidates = counts[_FEWEST_BELOW - 1 : -_FEWEST_ABOVE]
    if not candidates:
        return Estimate()
    columns = ["invalidated", "invalidation_ns", "refill_ns"]
    curves = [line[columns].fillna(0).to_numpy(float).T for line in lines]
    best = min(candidates, key=lambda ceiling: _misfit_with_ceiling(curves, ceiling))
    if _misfit_with_ceiling(curves, best) >= _MISFIT_LEFT * _misfit_with_ceiling(curves, np.inf):
        return Estimate()
    return Estimate.of(best, best, counts[counts.index(best) + 1] - 1)


def _is_one_slope(line: pd.DataFrame) -> bool:
    """With no ceiling in sight, the counts may still lie on both sides of one, or all beyond it."""
    if len(line) <= _FEWEST_BELOW or (line["refill_ns"] > LEAST_WALK_NS * line["hot_pages"]).any():
        return False
    pages, ns = line[["invalidated", "added_ns"]].to_numpy(float).T
    half = len(line) // 2
    first, second = (np.polyfit(pages[s], ns[s], 1)[0] for s in (slice(half), slice(half, None)))
    return bool(min(first, second) > max(LEAST_WALK_NS, max(first, second) / 2))


def _costs(summary: Summary, line: pd.DataFrame, ceiling: float) -> list[Estimate]:
    pages = line["invalidated"].to_numpy(float)
    singly = pages <= ceiling

    def compute(added: Floats) -> list[float]:
        each, fixed = np.polyfit(pages[singly], added[singly], 1)
        flush = float(np.median(added[~singly])) if not singly.all() else np.nan
        return [each, flush, max((flush - fixed) / each, 0) if each > 0 else np.nan]

    return resampled(summary, line, "added_ns", compute)


def derive_invalidation(summary: Summary) -> Derived:
    derived, lines = Derived(), list(lines_of(summary, "invalidated"))
    ceiling = _ceiling([line for _, line in lines])
    derived.add({}, ceiling_pages=ceiling)
    if ceiling.value is None:
        derived.sentences.append(
            "No ceiling shows among these counts. Finding one takes three counts below it, and "
            "two above."
        )
    else:
        unsure = f", and perhaps {ceiling.high:,.0f}" if ceiling.high != ceiling.value else ""
        derived.sentences.append(
            f"The kernel invalidates up to {ceiling.value:,.0f} pages singly{unsure}. "
            "Beyond that it flushes everything."
        )
    for settings, line in lines:
        each = flush = even = Estimate()
        if ceiling.value is not None or _is_one_slope(line):
            each, flush, even = _costs(summary, line, ceiling.value or np.inf)
            words = (
                f"With {settings['hot_pages']:,} hot pages, each page invalidated costs {each} ns"
            )
            if even.value is not None:
                words += f" and a flush with its refill {flush} ns: they break even at {even} pages"
            derived.sentences.append(f"{words}.")
        derived.add(settings, per_page_ns=each, flush_ns=flush, break_even_pages=even)
    return derived
