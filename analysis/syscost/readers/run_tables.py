"""Reads a run from a table: one that syscost wrote, or a user's own sweep.

A row is a point with its intervals, one repeat of a point, or one figure of one round.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from syscost.core.parameters import PAGE_KINDS
from syscost.core.run import (
    BLOCK_COLUMNS,
    CONDITIONS,
    PROVENANCES,
    SIMULATED_PTI,
    TWO_RUNS,
    Params,
    Point,
    Run,
    reported_column,
)
from syscost.core.schemas import Plan, check_header
from syscost.core.units import CACHES, LINE_BYTES
from syscost.experiments.catalog import EXPERIMENTS, TRIAL, check_settings
from syscost.readers.delimited import (
    BY_ROUND_COLUMNS,
    EFFECT_COLUMNS,
    SAMPLE_COLUMNS,
    CsvRow,
    CsvTable,
)
from syscost.readers.numbers import is_number, quoted
from syscost.stats.estimate import MIN_ROUNDS
from syscost.treatments.loops import PATTERNS

_SWEEP_CHOICES = {
    "treatment": ("none", "placebo", "flush", "seccomp", "ssbd", TWO_RUNS, SIMULATED_PTI),
    "pages": PAGE_KINDS,
    "pattern": (*PATTERNS, "random"),
}
_SIMULATOR_SETTINGS = (
    *("pcid", *CACHES, "policy", "prefetch", "frames"),
    *("kernel_pages", "direct_ns", "entry_lines"),
)
# A comparison adds these to any experiment's settings.
_OF_COMPARISONS = ("label", "treatment")
_NOT_SETTINGS = ("", "point", "round", "quantity", "value", "role", "provenance")
_EXACT = "a table with too few repeats for intervals, taken as exact"

_Figures = dict[str, float]


@dataclass(frozen=True)
class _Layout:
    """The experiment that a table is of, and which of its columns are settings."""

    table: CsvTable
    experiment: str
    # The columns that are taken as they stand.
    settings: list[str]

    def params(self, row: CsvRow) -> Params:
        stated = {name: self._value(row, name) for name in self.settings}
        return stated | _sweep_params(self.table, row) if self.experiment == "sweep" else stated

    def unavailable(self, row: CsvRow) -> str | None:
        """Returns why a trial's change has no figures. No other table lists such a point."""
        if self.experiment != TRIAL or "ns" in row.cells or "verdict" not in row.cells:
            return None
        return f"{row.texts['change']}: {row.cells['verdict'].rstrip('.')}."

    def _value(self, row: CsvRow, name: str) -> Any:
        cell = row.texts.get(name) if name == "label" else _word(row, name)
        if name == "label" or not cell:
            return cell or None
        if cell.lower() in ("true", "false"):
            return cell.lower() == "true"
        if not is_number(cell.removeprefix("-")):
            return cell
        number = self.table.number(row, name, signed=True)
        return int(number) if number.is_integer() else number


def _word(row: CsvRow, name: str) -> str | None:
    """Returns a setting's cell. Among numbers `none` is a blank, but it also names a treatment."""
    return "none" if row.texts.get(name) == "none" else row.cells.get(name)


def _choice(row: CsvRow, name: str, default: str) -> str:
    if (word := (_word(row, name) or default).lower()) not in _SWEEP_CHOICES[name]:
        choices = ", ".join(_SWEEP_CHOICES[name])
        raise ValueError(f"line {row.line}: {name} {quoted(word)} is not one of {choices}")
    return word


def _provenance_of(row: CsvRow) -> str:
    words = row.cells.get("provenance", "measured").lower()
    if not set(words.split(" and ")) <= set(PROVENANCES):
        choices = ", ".join(PROVENANCES)
        raise ValueError(f"line {row.line}: provenance {quoted(words)} is not one of {choices}")
    return words


def _sweep_params(table: CsvTable, row: CsvRow) -> Params:
    def size(name: str, default: int | None = None) -> int:
        if name not in row.cells and default is None:
            raise ValueError(f"line {row.line} has no {name}, which every point of a sweep needs")
        return table.size(row, name) if name in row.cells else default or 0

    wss, stride = size("wss"), size("stride", LINE_BYTES)
    by_bytes = "reads" not in row.cells and "bytes_between_calls" in row.cells
    per_read = min(stride, LINE_BYTES) or 1
    reads = size("bytes_between_calls") // per_read if by_bytes else size("reads")
    if stride <= 0 or (reads and 0 < wss < stride):
        raise ValueError(f"line {row.line}: stride must be above 0, and no larger than wss")
    is_treated = any(name in row.cells for name in EFFECT_COLUMNS)
    treatment = _choice(row, "treatment", TWO_RUNS if is_treated else "none")
    call = {} if "kernel_pages" in row.cells else {"call": row.cells.get("call", "close")}
    return {
        "treatment": treatment,
        **call,
        "pages": _choice(row, "pages", "base"),
        "wss": wss,
        "stride": stride,
        "pattern": _choice(row, "pattern", "stream"),
        "hot_pages": size("hot_pages", 0),
        "reads": reads,
    }


def _parameter_names(experiment: str) -> set[str]:
    return {parameter.name for parameter in EXPERIMENTS[experiment].parameters}


def _needed_quantities(experiment: str) -> set[str]:
    """Returns the quantities without which an experiment's figures cannot be derived."""
    return set(EXPERIMENTS[experiment].columns) if EXPERIMENTS[experiment].derive else set()


def _layout_of(table: CsvTable, quantities: set[str], is_long: bool) -> _Layout:
    """Infers a table's experiment, which it does not name, from its settings and quantities."""
    filled = {name for row in table.rows for name in row.texts if _word(row, name)}
    as_written = is_long or table.has_bounds
    sweeps = filled & {"reads", "bytes_between_calls"}
    # The wss experiment has settings called reads and wss too, and so may a user's own kernel.
    columns = set(table.columns)
    if columns & {"tax_ns", "pattern"} and not columns & {"hot_pages", "syscalls_per_s"}:
        sweeps -= {"reads"}
    if "provenance" not in filled or not as_written or (sweeps and "wss" in filled):
        known = {*_parameter_names("sweep"), *_SIMULATOR_SETTINGS, *_OF_COMPARISONS}
        return _Layout(
            table, "sweep", [name for name in table.columns if name in known and as_written]
        )

    first = table.columns if is_long else table.columns[: table.columns.index("ns")]
    settings = [name for name in first if name not in _NOT_SETTINGS]
    if "tax_ns" in settings:
        treated = "cold" if "warm_ns" in quantities and "bytes_between_calls" in settings else "own"
        return _Layout(table, treated, [n for n in settings if n in filled or n == "tax_ns"])
    if "change" in settings:
        return _Layout(table, TRIAL, [n for n in settings if n in ("change", *_OF_COMPARISONS)])
    compared = table.rows[0].cells.get("treatment") == TWO_RUNS
    fitting = [
        name
        for name in EXPERIMENTS
        if filled.intersection(settings).difference(_OF_COMPARISONS)
        <= _parameter_names(name)
        <= set(settings)
        and (compared or _needed_quantities(name) <= quantities)
    ]
    if not fitting or (compared and len(fitting) > 1):
        raise ValueError(
            "its columns do not show which experiment it is of; save the whole table, or give "
            "the files that it came from"
        )
    experiment = max(fitting, key=lambda name: len(_needed_quantities(name)))
    kept = _parameter_names(experiment) | (
        filled.intersection(_OF_COMPARISONS) if compared else set()
    )
    return _Layout(table, experiment, [name for name in settings if name in kept])


def _quantities(table: CsvTable) -> list[str]:
    """Returns the columns that hold figures: the usual times, and any that has bounds."""
    usual = ("ns", "syscalls_per_s", "refill_ns", *EFFECT_COLUMNS)
    return [name for name in table.columns if name in usual or f"{name}_low" in table.columns]


def _stated(table: CsvTable, row: CsvRow, names: list[str]) -> _Figures:
    """Returns a row's figures and their bounds, under the names of a run's samples."""
    found = {}
    for name in (name for name in names if name in row.cells):
        value = found[reported_column(name)] = table.number(row, name, signed=True)
        if f"{name}_low" in row.cells and f"{name}_high" in row.cells:
            low, high = (table.number(row, f"{name}_{end}", signed=True) for end in ("low", "high"))
            if not low <= value <= high:
                raise ValueError(
                    f"line {row.line}: {name} does not lie between {name}_low and {name}_high"
                )
            found |= {reported_column(name, "low"): low, reported_column(name, "high"): high}
    return found


def _with_times(figures: _Figures, line: int) -> _Figures:
    """Adds the time per call, the added time and the overhead, where a row implies them."""
    ns, rate = figures.get(reported_column("ns")), figures.get(reported_column("syscalls_per_s"))
    if not (ns := ns or (rate and 1e9 / rate)) or ns < 0:
        raise ValueError(f"line {line} needs ns or syscalls_per_s, above 0")
    treated, added, overhead = (figures.get(reported_column(name)) for name in EFFECT_COLUMNS)
    if added is None and treated is not None:
        added = treated - ns
    elif added is None and overhead is not None:
        added = overhead * ns
    if added is not None and added <= -ns and reported_column("added_ns", "low") not in figures:
        raise ValueError(f"line {line}: the treated time is not above 0")
    times = {"ns": ns} if added is None else {"ns": ns, "added_ns": added, "overhead": added / ns}
    return {reported_column(name): value for name, value in times.items()} | figures


def _labels(table: CsvTable, row: CsvRow) -> _Figures:
    labels: _Figures = {"rounds": table.size(row, "rounds")} if "rounds" in row.cells else {}
    if (conditions := row.cells.get("conditions")) in CONDITIONS:
        labels["grade"] = CONDITIONS.index(conditions)
    return labels


def _by_point(table: CsvTable, layout: _Layout) -> Iterator[tuple[object, CsvRow, _Figures]]:
    """Yields each row with a key for its point. Only rows without bounds can be repeats."""
    names = _quantities(table)
    for row in table.rows:
        figures = _stated(table, row, names)
        if layout.experiment == "sweep":
            figures = _with_times(figures, row.line)
        key = row.line if table.has_bounds else tuple(layout.params(row).values())
        yield key, row, figures | (_labels(table, row) if table.has_bounds else {})


def _by_round(table: CsvTable) -> Iterator[tuple[object, CsvRow, _Figures]]:
    """Returns each round's figures with their point, from a table with a row for each figure."""
    rounds: dict[tuple[int, int], tuple[CsvRow, _Figures]] = {}
    for row in table.rows:
        if missing := BY_ROUND_COLUMNS - row.cells.keys():
            raise ValueError(f"line {row.line} has no {min(missing)}")
        point, number = table.size(row, "point"), table.size(row, "round")
        figures = rounds.setdefault((point, number), (row, {"round": number}))[1]
        if (name := reported_column(row.cells["quantity"])) in figures:
            raise ValueError(f"line {row.line} repeats a figure; give each run its own file")
        figures[name] = table.number(row, "value", signed=True)
    return ((point, row, figures) for (point, _), (row, figures) in rounds.items())


def table_run(table: CsvTable) -> Run:
    """Returns a run that holds the table's figures as they are stated."""
    if set(table.columns) >= SAMPLE_COLUMNS:
        raise ValueError(
            "it lists timed blocks, which cannot be judged without their run's plan; give the "
            "run's own file, or its table or per_round as CSV"
        )
    is_long = set(table.columns) >= BY_ROUND_COLUMNS
    listed = dict.fromkeys(row.cells.get("quantity", "") for row in table.rows)
    quantities = list(listed) if is_long else _quantities(table)
    layout = _layout_of(table, set(quantities), is_long)
    numbers: dict[object, int] = {}
    points, repeats, blocks = list[Point](), list[int](), list[dict[str, Any]]()
    for key, row, figures in _by_round(table) if is_long else _by_point(table, layout):
        if (number := numbers.setdefault(key, len(points))) == len(points):
            why = layout.unavailable(row)
            points.append(Point(layout.params(row), _provenance_of(row), unavailable=why))
            repeats.append(0)
        place = {"point": number, "round": repeats[number], "set": 0, "arm": "plain"}
        blocks.append(
            place | {"iterations": 1, "elapsed_ns": figures.get(reported_column("ns"))} | figures
        )
        repeats[number] += 1
    header = {"experiment": layout.experiment, "points": list(map(vars, points))}
    check_header(header | {"host": {}, "rounds": []})

    samples = pd.DataFrame(blocks).astype({"arm": "category", "elapsed_ns": float})
    # In the table's own order, and with any quantity that is blank throughout.
    in_order = [*BLOCK_COLUMNS, "elapsed_ns", *map(reported_column, quantities), *samples.columns]
    samples = samples.reindex(columns=list(dict.fromkeys(in_order)))
    samples = samples[[not points[n].unavailable for n in samples["point"]]].reset_index(drop=True)
    if samples.groupby("point")["elapsed_ns"].count().min() == 0:
        raise ValueError("some of its points have no figure for ns")
    # Bounds on the plain loop alone say nothing of what a treatment adds.
    needed = (
        EFFECT_COLUMNS if samples.filter([reported_column("added_ns")]).count().any() else ["ns"]
    )
    bounded = any(f"{name}_low" in table.columns for name in needed)
    exact = not bounded and max(repeats) < MIN_ROUNDS
    plan = Plan(reported=True, exact=exact)
    run = Run(layout.experiment, tuple(points), samples, {}, plan, credit=_EXACT if exact else None)
    check_settings(run)
    return run
