"""`cold`: what a call costs after other work has pushed the kernel out of the caches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from syscost.core.errors import Kind, Notice, SyscostError
from syscost.core.parameters import Parameter, between, make_grid, one_of
from syscost.core.quantities import Quantity, size
from syscost.core.run import Params, Run
from syscost.core.schemas import Host
from syscost.core.units import GIB, KIB, LINE_BYTES, MIB, format_size, parse_size
from syscost.experiments.syscall import (
    CALLS,
    OPERATIONS,
    USER_MODE_CALLS,
    call_parameter,
    check_call,
)
from syscost.host.description import base_page_bytes
from syscost.sampling.declaration import Experiment
from syscost.sampling.pages import pages_parameter, region
from syscost.sampling.plan import Args, Arm, Group, Region
from syscost.stats.summary import (
    Bars,
    ChartChoice,
    ChartRequest,
    Curves,
    FlushCheck,
    Quantities,
    Row,
    Timed,
)
from syscost.treatments.catalog import REAL, treated_arms, treatment_of, with_treatments
from syscost.treatments.loops import PATTERNS
from syscost.treatments.treatment import Loop

BYTES = "bytes_between_calls"
_TIMES = ("ns", "warm_ns", "waited_ns")
_LOOP = Loop(works_in_kernel=True)
# The others are readied by another call, which would warm the kernel.
_CALLS = (*CALLS, *(name for name in OPERATIONS if name not in ("munmap", "recv")))
_PATTERNS = (*PATTERNS, "sparse", "code")
# Half steps from 256 KiB to 3 MiB, where L2 lies.
_SIZES = sorted([0, *(4 * KIB << n for n in range(15)), *(384 * KIB << n for n in range(4))])
# These patterns take far more time or memory for each byte, so their default sizes stop here.
_MOST_BY_DEFAULT = {"sparse": MIB, "chase": 8 * MIB, "code": 8 * MIB}
# A first call is slow if it takes this many times as long as the second.
_SLOW = 1.25
_NO_FILTER = "only runs with treatment=seccomp measure it"
# The label of a time's line in a chart, and those of its controls, by the prefix of their names.
_LINES = {"": "first call", "warm_": "next call", "waited_": "after only waiting"}


def pages_worked_on(params: Params, page: int) -> float:
    """Returns how many base pages a point's work is spread over."""
    return float(params[BYTES] / (LINE_BYTES if params["pattern"] == "sparse" else page))


def _grid(parameters: Sequence[Parameter], settings: dict[str, list[Any]]) -> list[Params]:
    for given in settings.get(BYTES, []):
        if 0 < given < LINE_BYTES:
            raise SyscostError(f"Bad {BYTES}: give 0, or at least one line of {LINE_BYTES} bytes.")
    grid = make_grid(parameters, settings)
    return [
        p for p in grid if BYTES in settings or p[BYTES] <= _MOST_BY_DEFAULT.get(p["pattern"], GIB)
    ]


def _work(params: Params, host: Host) -> tuple[Args, dict[str, Region]]:
    """Returns the arguments and the region of an arm's work.

    All sizes of one pattern share a region, which each lays out afresh if it has to.
    """
    pattern, lines = params["pattern"], params[BYTES] // LINE_BYTES
    if not lines:
        return {}, {}
    stride = base_page_bytes(host) if pattern == "sparse" else LINE_BYTES
    memory = region(pattern, params["pages"], lines * stride, host)
    if pattern == "code":
        return {"lines": lines}, {"code": memory}
    order = "chase" if pattern == "sparse" else pattern
    layout: Args = {"pattern": order, "wss": lines * stride, "stride": stride, "priming_passes": 1}
    return layout, {"data": memory}


def calling(call: str) -> Args:
    """Returns the arguments of an arm that makes that call."""
    return {"caller": "operation" if call in OPERATIONS else "call", "call": call}


def _groups(params: Params, host: Host) -> list[Group]:
    check_call(params["call"], host)
    call, (work, regions) = calling(params["call"]), _work(params, host)
    waited = Arm("waited", "cold", call | {"waits": 1})
    groups = [Group((Arm("plain", "cold", call | work, regions), waited))]
    if "treatment" in params:
        arms = treated_arms(params, host, _LOOP).items()
        treated = (Arm(name, "cold", call | work | args, regions) for name, args in arms)
        groups.append(Group(tuple(treated), treatment_of(params).stage))
    return groups


def _measure(timed: Timed, common: Quantities) -> Quantities:
    blocks = timed.blocks
    found = {
        "warm_ns": blocks.level("plain", "warm_ns"),
        "waited_ns": blocks.level("waited"),
        "work_ns": blocks.level("plain", "work_ns"),
    }
    if "added_ns" in common:
        found["warm_added_ns"] = blocks.difference("treated", "control", "warm_ns")
    # The stand-in's control has a filter that does no work, and the plain arm has none.
    if taxed := {n for n, p in timed.run.results.items() if p.params.get("treatment") == "seccomp"}:
        found["path_ns"] = blocks.level("control").only(taxed) - common["ns"]
        found["warm_path_ns"] = blocks.level("control", "warm_ns").only(taxed) - found["warm_ns"]
    return found


def _blame_for_waiting(
    _run: Run, rows: Sequence[Row], _checks: dict[str, FlushCheck]
) -> Iterator[Notice]:
    """Yields a warning if waiting alone brings most of a slow call's extra time."""

    def is_blamed(row: Row) -> bool:
        first, warm, waited = (row.estimates[name].value or 0 for name in _TIMES)
        is_slow = row.params["call"] != "function" and first > _SLOW * warm
        return is_slow and waited - warm > (first - warm) / 2

    if blamed := [row.params[BYTES] for row in rows if is_blamed(row)]:
        yield Notice(
            f"At {len(blamed)} of {len(rows)} points, from {format_size(min(blamed))} of work "
            "upwards, a call was nearly as slow after only waiting as after working for the same "
            "time. At those points another thread on the core, or the host, pushed the kernel out "
            "of the caches, so the work is not to blame.",
            Kind.NOISE,
        )


def _with_controls(table: pd.DataFrame, y: str) -> pd.DataFrame:
    """Returns the rows as a line of `y`, and again for each control that `y` has."""
    ends = ("", "_low", "_high")
    lines = (
        table.assign(line=label, **{y + end: table[prefix + y + end] for end in ends})
        for prefix, label in _LINES.items()
        if prefix + y in table
    )
    return pd.concat(lines, ignore_index=True)


def _chart(asked: ChartRequest) -> ChartChoice:
    """Draws one kind of work beside its controls, or else the first calls after several."""
    table, y = asked.table, asked.height("added_ns" if "added_ns" in asked.table else "ns")
    if not (x := asked.across(BYTES)):
        return Bars(y, settings=asked.settings)
    has_controls = f"warm_{y}" in table and table[BYTES].is_unique
    return Curves(x, y, table=_with_controls(table, y) if has_controls else None)


COLD = Experiment(
    name="cold",
    summary="the cost of a call after other work; takes treatment=seccomp and others",
    parameters=[
        call_parameter("getppid", choices=_CALLS),
        Parameter("pattern", one_of(*_PATTERNS), ["reuse"], f"the work: {', '.join(_PATTERNS)}"),
        pages_parameter("base"),
        Parameter(BYTES, between(parse_size, 0, GIB), _SIZES, "the cache lines that the work uses"),
    ],
    groups=_groups,
    grid=_grid,
    item="call",
    quantities={
        BYTES: size("Bytes used between calls"),
        "warm_ns": Quantity("Time of the next call (ns)", log=True),
        "waited_ns": Quantity("Time of a call after only waiting (ns)", log=True),
        "work_ns": Quantity("Time of the work (ns)", log=True),
        "warm_added_ns": Quantity("Time added to the next call (ns)"),
        "path_ns": Quantity("Time added by having a filter (ns)", why_unknown=_NO_FILTER),
        "warm_path_ns": Quantity(
            "Time added to the next call by having a filter (ns)", why_unknown=_NO_FILTER
        ),
    },
    measure=_measure,
    notices=_blame_for_waiting,
    columns=_TIMES,
    chart=_chart,
)


def _treated_grid(parameters: Sequence[Parameter], settings: dict[str, list[Any]]) -> list[Params]:
    grid, taxable = _grid(parameters, settings), [c for c in CALLS if c not in USER_MODE_CALLS]
    taxed = {params["call"] for params in grid if params["treatment"] == "seccomp"}
    if untaxable := sorted(taxed.difference(taxable)):
        raise SyscostError(
            f"The seccomp treatment cannot add time to call={untaxable[0]}. Choose from "
            f"{', '.join(taxable)}."
        )
    return grid


# Only a run that asks for a treatment has that setting, and the arms that it takes.
TREATED_COLD = with_treatments(
    replace(COLD, grid=_treated_grid, columns=["ns", "warm_added_ns", "path_ns", "warm_path_ns"]),
    _LOOP,
    "none",
    ("none", "seccomp", *REAL),
)
