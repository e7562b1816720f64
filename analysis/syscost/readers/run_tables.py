"""Reads a run from a table: one that syscost wrote, or a user's own sweep.

A row is a point with its intervals, one repeat of a point, or one figure of one round.
"""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from syscost.readers.delimited import BY_ROUND_COLUMNS, EFFECT_COLUMNS, SAMPLE_COLUMNS, Row, Table
from syscost.readers.stored import check_settings
from syscost.readers.table_settings import Layout, layout_of, provenance_of
from syscost.run import BLOCK_COLUMNS, CONDITIONS, Point, Run, reported
from syscost.schemas import Plan, check_header

# As many as a point needs for an interval.
_ENOUGH_REPEATS = 6
_EXACT = "a table with too few repeats for intervals, taken as exact"

Figures = dict[str, float]


def _quantities(table: Table) -> list[str]:
    """Returns the columns that hold figures: the usual times, and any that has bounds."""
    usual = ("ns", "syscalls_per_s", "refill_ns", *EFFECT_COLUMNS)
    return [name for name in table.columns if name in usual or f"{name}_low" in table.columns]


def _stated(table: Table, row: Row, names: list[str]) -> Figures:
    """Returns a row's figures and their bounds, under the names of a run's samples."""
    found = {}
    for name in (name for name in names if name in row.cells):
        value = found[reported(name)] = table.number(row, name, signed=True)
        if f"{name}_low" in row.cells and f"{name}_high" in row.cells:
            low, high = (table.number(row, f"{name}_{end}", signed=True) for end in ("low", "high"))
            if not low <= value <= high:
                raise ValueError(
                    f"line {row.line}: {name} does not lie between {name}_low and {name}_high"
                )
            found |= {reported(name, "low"): low, reported(name, "high"): high}
    return found


def _with_times(figures: Figures, line: int) -> Figures:
    """Adds the time per call, the added time and the overhead, where a row implies them."""
    ns, rate = figures.get(reported("ns")), figures.get(reported("syscalls_per_s"))
    if not (ns := ns or (rate and 1e9 / rate)) or ns < 0:
        raise ValueError(f"line {line} needs ns or syscalls_per_s, above 0")
    treated, added, overhead = (figures.get(reported(name)) for name in EFFECT_COLUMNS)
    if added is None and treated is not None:
        added = treated - ns
    elif added is None and overhead is not None:
        added = overhead * ns
    implied = {} if added is None else {"added_ns": added, "overhead": added / ns}
    if added is not None and added <= -ns and reported("added_ns", "low") not in figures:
        raise ValueError(f"line {line}: the treated time is not above 0")
    return {reported(name): value for name, value in ({"ns": ns} | implied).items()} | figures


def _labels(table: Table, row: Row) -> Figures:
    labels: Figures = {"rounds": table.size(row, "rounds")} if "rounds" in row.cells else {}
    if (conditions := row.cells.get("conditions")) in CONDITIONS:
        labels["grade"] = CONDITIONS.index(conditions)
    return labels


def _by_point(table: Table, layout: Layout) -> Iterator[tuple[object, Row, Figures]]:
    """Yields each row with a key for its point. Only rows without bounds can be repeats."""
    names = _quantities(table)
    for row in table.rows:
        figures = _stated(table, row, names)
        if layout.experiment == "sweep":
            figures = _with_times(figures, row.line)
        key = row.line if table.has_bounds else tuple(layout.params(row).values())
        yield key, row, figures | (_labels(table, row) if table.has_bounds else {})


def _by_round(table: Table) -> Iterator[tuple[object, Row, Figures]]:
    rounds: dict[tuple[int, int], tuple[Row, Figures]] = {}
    for row in table.rows:
        if missing := BY_ROUND_COLUMNS - row.cells.keys():
            raise ValueError(f"line {row.line} has no {min(missing)}")
        point, number = table.size(row, "point"), table.size(row, "round")
        figures = rounds.setdefault((point, number), (row, {"round": number}))[1]
        if (name := reported(row.cells["quantity"])) in figures:
            raise ValueError(f"line {row.line} repeats a figure; give each run its own file")
        figures[name] = table.number(row, "value", signed=True)
    return ((point, row, figures) for (point, _), (row, figures) in rounds.items())


def table_run(table: Table) -> Run:
    """Returns a run that holds the table's figures as they are stated."""
    if set(table.columns) >= SAMPLE_COLUMNS:
        raise ValueError(
            "it lists timed blocks, which cannot be judged without their run's plan; give the "
            "run's own file, or its table or per_round as CSV"
        )
    is_long = set(table.columns) >= BY_ROUND_COLUMNS
    listed = dict.fromkeys(row.cells.get("quantity", "") for row in table.rows)
    quantities = list(listed) if is_long else _quantities(table)
    layout = layout_of(table, set(quantities), is_long)
    numbers: dict[object, int] = {}
    points, repeats, blocks = list[Point](), list[int](), list[dict[str, Any]]()
    for key, row, figures in _by_round(table) if is_long else _by_point(table, layout):
        if (number := numbers.setdefault(key, len(points))) == len(points):
            why = layout.unavailable(row)
            points.append(Point(layout.params(row), provenance_of(row), unavailable=why))
            repeats.append(0)
        place = {"point": number, "round": repeats[number], "set": 0, "arm": "plain"}
        blocks.append(
            place | {"iterations": 1, "elapsed_ns": figures.get(reported("ns"))} | figures
        )
        repeats[number] += 1
    header = {"experiment": layout.experiment, "points": list(map(vars, points))}
    check_header(header | {"host": {}, "rounds": []})

    samples = pd.DataFrame(blocks).astype({"arm": "category", "elapsed_ns": float})
    # In the table's own order, and with any quantity that is blank throughout.
    in_order = [*BLOCK_COLUMNS, "elapsed_ns", *map(reported, quantities), *samples.columns]
    samples = samples.reindex(columns=list(dict.fromkeys(in_order)))
    samples = samples[[not points[n].unavailable for n in samples["point"]]].reset_index(drop=True)
    if samples.groupby("point")["elapsed_ns"].count().min() == 0:
        raise ValueError("some of its points have no figure for ns")
    # Bounds on the plain loop alone say nothing of what a treatment adds.
    needed = EFFECT_COLUMNS if samples.filter([reported("added_ns")]).count().any() else ["ns"]
    bounded = any(f"{name}_low" in table.columns for name in needed)
    exact = not bounded and max(repeats) < _ENOUGH_REPEATS
    plan = Plan(reported=True, exact=exact)
    run = Run(layout.experiment, tuple(points), samples, {}, plan, credit=_EXACT if exact else None)
    check_settings(run)
    return run
