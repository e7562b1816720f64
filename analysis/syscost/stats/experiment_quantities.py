"""The quantities that belong to one experiment alone, in terms of its arms and metrics."""

from collections.abc import Callable
from itertools import accumulate

import numpy as np
import pandas as pd

from syscost.footprint import EVENT_KINDS, STRETCH_ENDS
from syscost.run import Params, Run
from syscost.stats.rounds import Blocks, PerRound

Quantities = dict[str, PerRound]

# The user code has recovered once it has paid this share of all that the call costs it.
RECOVERED = 0.9


def events_per_iteration(run: Run) -> dict[int, float]:
    """A mixed loop's events, each of which the treatment follows. Other loops have one."""

    def count(params: Params) -> float:
        return sum(params[kind] for kind in EVENT_KINDS) if run.experiment == "mixed" else 1

    return {number: count(point.params) for number, point in run.results.items()}


def _faults(_run: Run, blocks: Blocks) -> Quantities:
    return {
        "faults_per_page": blocks.level("plain", "counted_faults"),
        "syscalls_per_page": blocks.level("plain", "calls"),
        "resident_per_page": blocks.level("plain", "resident_pages"),
    }


def _batching(_run: Run, blocks: Blocks) -> Quantities:
    return {"syscalls_per_message": blocks.level("plain", "calls")}


def _switches(_run: Run, blocks: Blocks) -> Quantities:
    return {
        "switch_ns": blocks.difference("plain", "alone").times(0.5),
        "alone_ns": blocks.level("alone"),
    }


def _mixed(run: Run, blocks: Blocks) -> Quantities:
    switching = {number for number, point in run.results.items() if point.params["switches"]}
    without_pipes = blocks.difference("bare", "alone").times(0.5)
    return {"event_ns": blocks.level("bare").replacing(switching, without_pipes)}


def _recovery(lap: PerRound, paid: list[PerRound]) -> PerRound:
    """The time after the call at which the running total `paid` nears its last value."""
    totals = pd.concat([total.table["value"] for total in paid], axis=1).reindex(lap.table.index)

    def time_taken(lap_ns: float, own: np.ndarray) -> float:
        if not own[-1] > 0:
            return np.nan
        so_far, times = (
            np.array([0, *own]),
            np.array([0, *(own + np.multiply(STRETCH_ENDS, lap_ns))]),
        )
        after = int(np.argmax(so_far >= RECOVERED * own[-1]))
        around = slice(after - 1, after + 1)
        return float(np.interp(RECOVERED * own[-1], so_far[around], times[around]))

    values = list(map(time_taken, lap.table["value"], totals.to_numpy()))
    return PerRound(lap.table.assign(value=values))


def _pollution(_run: Run, blocks: Blocks) -> Quantities:
    names = [f"stretch{number}_ns" for number in range(len(STRETCH_ENDS))]
    added = [blocks.difference("called", "plain", name) for name in names]
    paid = list(accumulate(added))
    # The last stretch is one lap longer than the one before, and the timer's cost cancels.
    lap = blocks.level("plain", names[-1]) - blocks.level("plain", names[-2])
    indirect = blocks.difference("called", "plain", "user_ns")
    slowed = {
        n for n, e in indirect.estimates().items() if (e.value or 0) > 0 and not e.contains(0)
    }
    laps = np.diff([0, *STRETCH_ENDS])
    return {
        "lap_ns": lap,
        "direct_ns": blocks.difference("called", "plain") - indirect,
        "indirect_ns": indirect,
        "slowdown": paid[STRETCH_ENDS.index(1)] / lap,
        "recovery_ns": _recovery(lap, paid).only(slowed),
        **{f"stretch{i}_slowdown": added[i] / lap.times(laps[i]) for i in range(len(names))},
    }


def _invalidation(_run: Run, blocks: Blocks) -> Quantities:
    added, refill = (blocks.difference("plain", "inert", m) for m in ("elapsed_ns", "hot_ns"))
    revisiting = set(refill.table.index.get_level_values("point"))
    call_alone = added.replacing(revisiting, added - refill)
    return {"added_ns": added, "refill_ns": refill, "invalidation_ns": call_alone}


def _itlb(_run: Run, blocks: Blocks) -> Quantities:
    return {
        "refill_ns_per_page": blocks.difference("flushed", "inert", "hot_ns"),
        "placebo_ns_per_page": blocks.difference("placebo", "inert", "hot_ns"),
    }


OWN_QUANTITIES: dict[str, Callable[[Run, Blocks], Quantities]] = {
    "faults": _faults,
    "batching": _batching,
    "switches": _switches,
    "mixed": _mixed,
    "pollution": _pollution,
    "invalidation": _invalidation,
    "itlb": _itlb,
}
