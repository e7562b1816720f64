"""`sweep`: what a treatment adds to a loop, against its syscall rate and its use of memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from syscost.core.errors import Kind, Notice, SyscostError
from syscost.core.parameters import Parameter, between, distinct, make_grid, one_of
from syscost.core.quantities import Quantity, count, fraction, size
from syscost.core.run import Params, Run
from syscost.core.schemas import Host
from syscost.core.units import GIB, MIB, format_size, parse_count, parse_number, parse_size
from syscost.experiments import cached_share
from syscost.experiments.syscall import USER_MODE_CALLS, call_parameter, check_call
from syscost.sampling.declaration import Bench, Experiment
from syscost.sampling.pages import pages_parameter
from syscost.sampling.plan import Args, Arm, Group
from syscost.stats.summary import (
    ChartChoice,
    ChartRequest,
    Curves,
    Derived,
    Estimates,
    FlushCheck,
    Quantities,
    Row,
    Summary,
    Timed,
)
from syscost.treatments.catalog import TREATMENTS, treated_arms, treatment_of, with_treatments
from syscost.treatments.loops import (
    PATTERNS,
    bytes_between_calls,
    compared_loops,
    loop_arm,
    quiet_ns,
    reads_for,
    reads_or_rate,
    refill_per_page,
    sample_briefly,
    varying_axis,
)
from syscost.treatments.treatment import Loop

_LOOP = Loop()
# Half steps from 256 KiB to 8 MiB, where a large L2 and the TLB's reach lie close together.
_READS = sorted([0, *(16 << shift for shift in range(15)), *(6144 << shift for shift in range(5))])
_MAX_READS = 1 << 24
_MAX_CHASE_NODES = (1 << 32) - 1
_WORD_BYTES = 8
# The plain loop is only a denominator, and needs less time than a difference does.
_PLAIN_WEIGHT = 0.1
# The reads that are timed to find those which give a rate, for each shape of loop.
_READS_LADDER = (0, 16, 256, 4096, 65536)
_LOOP_SHAPE = ("call", "pages", "wss", "stride", "pattern", "work", "hot_pages")
# A warning is given for a rate that is off by more than this share.
_MISSED_RATE = 0.3


def pattern_parameter(default: str) -> Parameter:
    """Returns the `pattern` parameter, with that default."""
    return Parameter("pattern", one_of(*PATTERNS), [default], f"how to read: {', '.join(PATTERNS)}")


_PARAMETERS = [
    call_parameter("close"),
    pages_parameter("base"),
    Parameter("wss", parse_size, [100 * MIB], "working-set size; 0 for work that reads nothing"),
    Parameter("stride", between(parse_size, _WORD_BYTES, GIB), [64], "bytes between reads"),
    pattern_parameter("stream"),
    Parameter("work", between(parse_count, 0, 1000), [6], "multiplies after each streamed read"),
    Parameter("hot_pages", between(parse_count, 0, 1 << 16), [64], "pages revisited after a call"),
    Parameter(
        "tables", one_of("cold", "reread"), ["cold"], "the hot pages' page tables: cold, reread"
    ),
    Parameter(
        "rate",
        between(parse_number, 10, 10**9),
        [None],
        "target calls per second, reached by choosing reads",
    ),
    Parameter("reads", between(parse_count, 0, _MAX_READS), _READS, "reads per call"),
]


def _check_point(params: Params) -> None:
    wss, stride = params["wss"], params["stride"]
    if stride % _WORD_BYTES:
        raise SyscostError(f"Bad stride: {stride} is not a multiple of {_WORD_BYTES} bytes.")
    if params["reads"] != 0 and 0 < wss < stride:
        raise SyscostError(
            f"Bad wss: {format_size(wss)} is less than one stride of {format_size(stride)}. "
            "For no working set, use wss=0."
        )
    if params["pattern"] == "chase" and wss // stride > _MAX_CHASE_NODES:
        raise SyscostError(
            "Bad wss: with pattern=chase the working set must hold fewer than 2**32 strides."
        )
    if params["tables"] == "reread" and not params["hot_pages"]:
        raise SyscostError(
            "tables=reread re-reads the hot pages' page tables, so it needs hot_pages above 0."
        )
    if params["treatment"] == "seccomp" and params["call"] in USER_MODE_CALLS:
        raise SyscostError(
            f"call={params['call']} never enters the kernel, so a seccomp filter cannot slow it."
        )


def _grid(parameters: Sequence[Parameter], settings: dict[str, list[Any]]) -> list[Params]:
    if any(settings.get("work", [])) and settings.get("pattern") == ["chase"]:
        raise SyscostError("The setting work applies only to pattern=stream and pattern=reuse.")
    grid = make_grid(parameters, reads_or_rate(settings))
    for params in grid:
        _check_point(params)
        if params["pattern"] == "chase":
            params["work"] = 0
    return distinct(grid)


def _decoys(params: Params, host: Host, arms: dict[str, Args]) -> tuple[Arm, ...]:
    """Returns the control for `tables=reread`: the same two arms, which re-read other pages."""
    if params["tables"] != "reread":
        return ()
    pair = {"decoy": arms["treated"], "decoy_control": arms.get("inert") or arms["control"]}
    return compared_loops(params | {"tables": "decoy"}, host, pair).arms


def sweep_groups(params: Params, host: Host) -> list[Group]:
    """Returns a point's groups: the plain loop, the treatment's arms, and any laps.

    The plain loop has a group of its own, so that it runs before any seccomp filter.
    """
    check_call(params["call"], host)
    plain = loop_arm("plain", params, host, **cached_share.sampling(params, host))
    if params["pages"] == "base":
        untreated = Group((plain,), weight=_PLAIN_WEIGHT)
    else:
        untreated = Group((plain, loop_arm("base", params | {"pages": "base"}, host)))
    arms = treated_arms(params, host, _LOOP)
    compared = compared_loops(params, host, arms, treatment_of(params).stage)
    return [
        untreated,
        replace(compared, arms=compared.arms + _decoys(params, host, arms)),
        *cached_share.lap_groups(params, host, arms),
    ]


def _ladder(params: Params) -> tuple[int, ...]:
    """Returns the reads to try. A chase's are slow and all alike, so it needs fewer."""
    return (*_READS_LADDER[:-1], 16384) if params["pattern"] == "chase" else _READS_LADDER


def _choose_reads(grid: list[Params], bench: Bench) -> list[Params]:
    """Finds the reads that give each rate. A repeated plan comes with its reads."""
    grid = [dict(params) for params in grid]
    points = [params for params in grid if params["rate"] and params["reads"] is None]
    shapes = {tuple(params[key] for key in _LOOP_SHAPE): params for params in points}
    ladders = [
        Group((loop_arm("plain", example | {"reads": reads}, bench.host),))
        for example in shapes.values()
        for reads in _ladder(example)
    ]
    if not ladders:
        return grid
    # One worker for all, which maps each working set once and times its ladder in one stretch.
    records = sample_briefly(ladders, bench, passes=20, together=len(_READS_LADDER))
    for params in points:
        first = list(shapes).index(tuple(params[key] for key in _LOOP_SHAPE)) * len(_READS_LADDER)
        rungs = range(first, first + len(_READS_LADDER))
        # The pilot meets the same refusal, and reports it.
        if not records.refusals.keys() & set(rungs):
            ns = [quiet_ns(records, rung, 0) for rung in rungs]
            params["reads"] = min(reads_for(params["rate"], _ladder(params), ns), _MAX_READS)
    return grid


def _measure(timed: Timed, common: Quantities) -> Quantities:
    blocks, found = timed.blocks, {}
    if "added_ns" in common and blocks.points_with("base"):
        over_base = common["added_ns"] + blocks.difference("plain", "base")
        found["overhead_vs_base"] = over_base / blocks.level("base")
    if blocks.points_with("decoy"):
        found["decoy_refill_ns"] = blocks.difference("decoy", "decoy_control", "hot_ns")
    return found


def _footprint(params: Params) -> Params:
    shape = (params[key] for key in ("reads", "wss", "stride", "pattern"))
    return {"bytes_between_calls": bytes_between_calls(*shape)}


def _implied(params: Params, estimates: Estimates) -> Estimates:
    rate = estimates["ns"].map(lambda ns: 1e9 / ns)
    return {"syscalls_per_s": rate} | refill_per_page(params, estimates)


def _missed_rates(
    _run: Run, rows: Sequence[Row], _checks: dict[str, FlushCheck]
) -> Iterator[Notice]:
    """Yields a warning if any point's rate is far from the one that was asked for."""

    def misses(target: float | None, got: float | None) -> bool:
        return bool(target and got and abs(got / target - 1) > _MISSED_RATE)

    rated = [
        r
        for r in rows
        if "rate" in r.params and misses(r.params["rate"], r.estimates["syscalls_per_s"].value)
    ]
    if rated:
        first = rated[0]
        why = (
            " The loop cannot go faster, even with no reads between calls."
            if first.params["reads"] == 0
            else ""
        )
        yield Notice(
            f"{len(rated)} of {len(rows)} points missed their target rate: for "
            f"{first.params['rate']:,.0f} calls/s the loop made "
            f"{first.estimates['syscalls_per_s'].value:,.0f}.{why} The results use the rates that "
            "were reached.",
            Kind.MISSED_TARGET,
        )


def _name_inputs(summary: Summary) -> Derived:
    """Says, of a simulated sweep, that `direct_ns` is an input and not a result."""
    text = (
        "The time that KPTI adds to the call itself is an input of the simulation (the setting "
        "`direct_ns`), not a result. By default it is what Brendan Gregg's published logs give "
        "with PCID."
    )
    return Derived(sentences=[text] if "direct_ns" in summary.table else [])


def _with_decoys(table: pd.DataFrame, y: str) -> pd.DataFrame | None:
    """Returns the rows again with the decoys as a line of their own, if the run has any."""
    if f"decoy_{y}" not in table:
        return None
    decoys = {y + end: table[f"decoy_{y}{end}"] for end in ("", "_low", "_high")}
    return pd.concat([table, table.assign(tables="decoy", **decoys)], ignore_index=True)


def _chart(asked: ChartRequest) -> ChartChoice:
    x = asked.x or varying_axis(asked.table)
    y = asked.height("overhead" if "overhead" in asked.table else "ns")
    return Curves("syscalls_per_s" if x == "reads" else x, y, table=_with_decoys(asked.table, y))


_UNTREATED = Experiment(
    name="sweep",
    summary="a treatment's overhead against syscall rate, working set and page size",
    parameters=_PARAMETERS,
    groups=sweep_groups,
    grid=_grid,
    calibrate=_choose_reads,
    optional_settings={
        "reads": "blank",
        **dict.fromkeys(("rate", "call", "work", "tables"), "absent"),
    },
    seconds_per_round=1.8,
    as_asked=lambda params: params if params["reads"] is None else params | {"rate": None},
    quantities={
        "reads": count("Reads per call"),
        "bytes_between_calls": size("Bytes read between calls"),
        "syscalls_per_s": Quantity("Syscalls per CPU-second", ",.0f", "~s"),
        "overhead_vs_base": fraction("Overhead against untreated base pages")._replace(
            why_unknown="this row is on base pages"
        ),
        "stride": size("Stride"),
        "decoy_refill_ns": Quantity(
            "Added time in the hot pages, with decoys re-read (ns)",
            why_unknown="only tables=reread has decoys",
        ),
        "decoy_refill_ns_per_page": Quantity("Added time per hot page, with decoys re-read (ns)"),
        **cached_share.QUANTITIES,
    },
    checks=cached_share.checks,
    compared=["cached_share"],
    derive=_name_inputs,
    calibrated=cached_share.cached_shares,
    measure=_measure,
    implied_settings=_footprint,
    implied=_implied,
    notices=_missed_rates,
    columns=[
        *("syscalls_per_s", "added_ns", "refill_ns", "decoy_refill_ns"),
        *("overhead", "overhead_vs_base"),
    ],
    untreated_columns=["ns"],
    chart=_chart,
)
SWEEP = with_treatments(_UNTREATED, _LOOP, "flush", tuple(TREATMENTS))
