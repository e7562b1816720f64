"""Reduces the slices of one execution of a user's program to its rates and its effects."""

import math

import numpy as np
import pandas as pd

from syscost.probing.execution import Execution

# Each treatment's arm, and the arm that it is compared with.
PAIRS = {"none": ("twin", "plain"), "seccomp": ("taxed", "plain"), "flush": ("flushed", "inert")}
_FEWEST_SETS = 5
_LEAST_UNTREATED_NS = 20e6


def _with_work(slices: pd.DataFrame) -> pd.DataFrame:
    """We cannot see a program's own operations, so its calls stand for them. Those that wait do
    not: how often it waits is what a program adapts."""
    work = slices["calls"] - slices["waits"]
    return slices.assign(
        work=work if work.sum() > 0.1 * slices["calls"].sum() else slices["calls"],
        own_ns=slices["cpu_ns"] - slices["toggling_ns"],
        switches=slices["sleeps"] + slices["preemptions"],
    )


def _per_cpu_second(execution: Execution, slices: pd.DataFrame, name: str, total: float) -> float:
    """The rate in the untreated slices, with whatever happened outside every slice.

    That is the work of threads that make no calls, and of each process's start and end.
    """
    untreated = slices[slices["arm"].isin(["plain", "twin"])].sum(numeric_only=True)
    cpu_s = execution.totals.cpu_s
    if untreated["cpu_ns"] < _LEAST_UNTREATED_NS:
        return total / cpu_s if cpu_s else math.nan
    covered = min(slices["cpu_ns"].sum() / 1e9 / cpu_s, 1)
    outside = max(total - slices[name].sum(), 0)
    return float(untreated[name] / untreated["cpu_ns"] * 1e9 * covered + outside / cpu_s)


def _paired(sets: pd.DataFrame, arm: str, reference: str, name: str) -> tuple[float, float]:
    """The median difference in `name` per unit of work, and the reference's median."""
    amounts, work = (pd.DataFrame(sets[column]) for column in (name, "work"))
    each = (amounts / work.where(work > 0)).reindex(columns=[arm, reference])
    if len(pairs := each.dropna()) < _FEWEST_SETS:
        return math.nan, math.nan
    return float((pairs[arm] - pairs[reference]).median()), float(pairs[reference].median())


def round_figures(execution: Execution, treatment: str) -> dict[str, float]:
    """Rates are per CPU-second. What this execution cannot tell is NaN."""
    slices, totals = _with_work(execution.slices), execution.totals
    seen = execution.seen_calls.total()
    counts = {"calls": seen, "switches": totals.switches, "faults": totals.faults}
    counts["work"] = seen - int(slices["calls"].sum() - slices["work"].sum())
    figures = {name: _per_cpu_second(execution, slices, name, n) for name, n in counts.items()}

    sets = slices.dropna(subset="set").pivot(index="set", columns="arm")
    treated, control = PAIRS[treatment]
    work_per_ns = figures["work"] / 1e9
    figures["overhead"] = _paired(sets, treated, control, "own_ns")[0] * work_per_ns
    figures["a_a"] = _paired(sets, "twin", "plain", "own_ns")[0] * work_per_ns
    # By the clock, an mprotect's own time cannot be taken off.
    slower, usual = _paired(sets, treated, control, "wall_ns")
    figures["throughput_loss"] = np.nan if treatment == "flush" else slower / (usual + slower)
    for habit in ("switches", "calls", "bytes"):
        figures[f"{habit}_change"], figures[f"{habit}_usual"] = _paired(
            sets, treated, control, habit
        )
    figures["sibling_share"] = slices["sibling_calls"].sum() / max(slices["calls"].sum(), 1)
    return figures
