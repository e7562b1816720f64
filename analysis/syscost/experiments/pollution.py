"""`pollution`: how much a call slows the user code after it, and for how long."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from syscost.core.parameters import Parameter, between, distinct, make_grid, one_of
from syscost.core.quantities import Quantity, fraction, size
from syscost.core.run import Params
from syscost.core.schemas import Host
from syscost.core.units import KIB, LINE_BYTES, MIB, parse_size
from syscost.sampling.declaration import Experiment
from syscost.sampling.pages import region
from syscost.sampling.plan import Args, Arm, Group
from syscost.stats.rounds import PerRound
from syscost.stats.summary import ChartChoice, ChartRequest, Curves, Quantities, Timed, curves_along

# The loop times its chase in stretches, which end after this many laps.
_STRETCH_ENDS = [2**power / 16 for power in range(7)]
# The user code has recovered once it has paid this share of all that the call costs it.
_RECOVERED = 0.9


def _grid(parameters: Sequence[Parameter], settings: dict[str, list[Any]]) -> list[Params]:
    grid = make_grid(parameters, settings)
    grid = [p | {"footprint": None} if p["call"] == "none" else p for p in grid]
    return distinct(grid)


def _groups(params: Params, host: Host) -> list[Group]:
    regions = {"data": region("data", "base", params["wss"], host)}
    chase: Args = {"lines": params["wss"] // LINE_BYTES}
    call: Args = {} if params["call"] == "none" else {"footprint": params["footprint"]}
    arms = {"plain": chase, "called": chase | call}
    return [Group(tuple(Arm(name, "pollution", args, regions) for name, args in arms.items()))]


def _recovery(lap: PerRound, paid: list[PerRound]) -> PerRound:
    """Returns the time after the call at which the running total `paid` nears its last value."""
    totals = pd.concat([total.table["value"] for total in paid], axis=1).reindex(lap.table.index)

    def time_taken(lap_ns: float, own: np.ndarray) -> float:
        if not own[-1] > 0:
            return np.nan
        so_far = np.array([0, *own])
        times = np.array([0, *(own + np.multiply(_STRETCH_ENDS, lap_ns))])
        after = int(np.argmax(so_far >= _RECOVERED * own[-1]))
        around = slice(after - 1, after + 1)
        return float(np.interp(_RECOVERED * own[-1], so_far[around], times[around]))

    values = list(map(time_taken, lap.table["value"], totals.to_numpy()))
    return PerRound(lap.table.assign(value=values))


def _measure(timed: Timed, _common: Quantities) -> Quantities:
    blocks = timed.blocks
    names = [f"stretch{number}_ns" for number in range(len(_STRETCH_ENDS))]
    added = [blocks.difference("called", "plain", name) for name in names]
    paid = list(accumulate(added))
    # The last stretch is one lap longer than the one before, and the timer's cost cancels.
    lap = blocks.level("plain", names[-1]) - blocks.level("plain", names[-2])
    indirect = blocks.difference("called", "plain", "user_ns")
    slowed = {
        n for n, e in indirect.estimates().items() if (e.value or 0) > 0 and not e.contains(0)
    }
    laps = np.diff([0, *_STRETCH_ENDS])
    return {
        "lap_ns": lap,
        "direct_ns": blocks.difference("called", "plain") - indirect,
        "indirect_ns": indirect,
        "slowdown": paid[_STRETCH_ENDS.index(1)] / lap,
        "recovery_ns": _recovery(lap, paid).only(slowed),
        **{f"stretch{i}_slowdown": added[i] / lap.times(laps[i]) for i in range(len(names))},
    }


def _stretches(table: pd.DataFrame) -> pd.DataFrame:
    """Returns a row for each timed stretch after the call, placed at the time that it ended."""
    elapsed, parts = 0 * table["lap_ns"], []
    for number, laps in enumerate(np.diff([0, *_STRETCH_ENDS])):
        own = {end: table[f"stretch{number}_slowdown{end}"] for end in ("", "_low", "_high")}
        elapsed = elapsed + laps * table["lap_ns"] * (1 + own[""])
        parts.append(
            table.assign(after_ns=elapsed, **{f"stretch_slowdown{k}": v for k, v in own.items()})
        )
    return pd.concat(parts, ignore_index=True)


def _chart(asked: ChartRequest) -> ChartChoice:
    if asked.x == "after_ns" and asked.y in (None, "slowdown") and "lap_ns" in asked.table:
        return Curves("after_ns", "stretch_slowdown", table=_stretches(asked.table))
    return curves_along("slowdown", "wss", "footprint")(asked)


POLLUTION = Experiment(
    name="pollution",
    summary="the indirect cost of a syscall: slower user code after it",
    parameters=[
        Parameter("call", one_of("read", "none"), ["read", "none"], "read, or none for an A/A"),
        Parameter(
            "footprint",
            between(parse_size, 0, 32 * MIB),
            [0, 16 * KIB, 128 * KIB, 512 * KIB, 2 * MIB],
            "the kernel memory that the call reads",
        ),
        Parameter(
            "wss",
            between(parse_size, KIB, 256 * MIB),
            [8 * KIB << shift for shift in range(8)],
            "what the user code reads after it",
        ),
    ],
    groups=_groups,
    grid=_grid,
    optional_settings={"footprint": "blank"},
    quantities={
        "footprint": size("Kernel memory read by the call"),
        "lap_ns": Quantity("Undisturbed time per lap (ns)"),
        "direct_ns": Quantity("Time in the call (ns)"),
        "indirect_ns": Quantity("Time added to the user code (ns)"),
        "recovery_ns": Quantity(
            "Time to recover (ns)",
            log=True,
            why_unknown="the call did not slow the user code by more than the noise",
        ),
        "slowdown": fraction("Slowdown of the user code (first lap)"),
        "stretch_slowdown": fraction("Slowdown of the user code"),
        **{
            f"stretch{n}_slowdown": fraction(f"Slowdown in the stretch that ends at {end:g} laps")
            for n, end in enumerate(_STRETCH_ENDS)
        },
        "after_ns": Quantity("Time since the call returned (ns)"),
    },
    measure=_measure,
    columns=["lap_ns", "direct_ns", "indirect_ns", "slowdown", "recovery_ns"],
    chart=_chart,
)
