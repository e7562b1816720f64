"""Reads the instruction TLB's reach from where a flush stops mattering.

Translation time has knees too, but branch predictors and decoded-instruction caches add their own.
"""

import numpy as np
import pandas as pd

from syscost.model.derived.figure import Derived, lines_of, resampled
from syscost.stats.estimate import Estimate
from syscost.stats.flush_checks import LEAST_WALK_NS
from syscost.stats.summary import Summary

_FEWEST_POINTS = 3
# So few that any instruction TLB keeps them.
_FEW = 32
# The pages count as held while a flush costs each of them this share of what it costs a few.
_MOSTLY_HELD = 0.5


def _held(line: pd.DataFrame) -> pd.DataFrame:
    """The leading points whose pages all survive until a flush."""
    refill = line["refill_ns_per_page"]
    few = refill.iloc[:_FEWEST_POINTS].median()
    if len(line) < _FEWEST_POINTS or line["entries"].iloc[0] > _FEW or not few > LEAST_WALK_NS:
        return line.iloc[:0]
    return line.iloc[: int((refill >= _MOSTLY_HELD * few).cummin().sum())]


def _typical_refill(summary: Summary, points: pd.DataFrame) -> Estimate:
    if points.empty:
        return Estimate()
    return resampled(summary, points, "refill_ns_per_page", lambda ns: [float(np.median(ns))])[0]


def derive_itlb(summary: Summary) -> Derived:
    derived = Derived()
    lines = {settings["pages"]: line for settings, line in lines_of(summary, "entries")}
    base = lines.get("base", summary.table.iloc[:0])
    held, reach = _held(base), Estimate()
    if held.empty:
        words = f"that takes three counts of base pages, from {_FEW} or fewer, that a flush slows"
        derived.sentences.append(f"The instruction TLB's reach is unknown: {words}.")
    elif len(held) == len(base):
        derived.sentences.append(
            f"The instruction TLBs keep all {held['entries'].max():,} pages: try more entries."
        )
    else:
        last, beyond = base["entries"].iloc[len(held) - 1 : len(held) + 1]
        reach = Estimate.of(last, last, beyond - 1)
        derived.sentences.append(
            f"The instruction TLBs keep {last:,} of these pages between visits, but not {beyond:,}."
        )
    derived.add({}, reach_entries=reach)
    for pages, line in lines.items():
        refill = _typical_refill(summary, line[line["entries"].isin(held["entries"])])
        derived.add({"pages": pages}, refill_ns_per_page=refill)
        if refill.value is not None:
            derived.sentences.append(
                f"On {pages} pages, a flush adds {refill} ns for each base page of code run."
            )
    return derived
