"""Finds which experiment a table is of, and reads each row's settings."""

from dataclasses import dataclass
from typing import Any

from syscost.experiments.catalog import EXPERIMENTS
from syscost.footprint import PATTERNS
from syscost.readers.delimited import Row, Table
from syscost.readers.numbers import is_number, quoted
from syscost.result_kinds import TRIAL
from syscost.run import PROVENANCES, SIMULATED_PTI, TWO_RUNS, Params
from syscost.units import CACHES, LINE_BYTES

_SWEEP_CHOICES = {
    "treatment": ("none", "placebo", "flush", "seccomp", "ssbd", TWO_RUNS, SIMULATED_PTI),
    "pages": ("base", "thp", "hugetlb"),
    "pattern": (*PATTERNS, "random"),
}
_SIMULATOR_SETTINGS = ("pcid", *CACHES, "policy", "prefetch", "frames", "kernel_pages", "direct_ns")
# A comparison adds these to any experiment's settings.
_OF_COMPARISONS = ("label", "treatment")
_NOT_SETTINGS = ("", "point", "round", "quantity", "value", "role", "provenance")


@dataclass(frozen=True)
class Layout:
    table: Table
    experiment: str
    # The columns that are taken as they stand.
    settings: list[str]

    def params(self, row: Row) -> Params:
        stated = {name: self._value(row, name) for name in self.settings}
        return stated | _sweep_params(self.table, row) if self.experiment == "sweep" else stated

    def unavailable(self, row: Row) -> str | None:
        """Returns why a trial's change has no figures. No other table lists such a point."""
        if self.experiment != TRIAL or "ns" in row.cells or "verdict" not in row.cells:
            return None
        return f"{row.texts['change']}: {row.cells['verdict'].rstrip('.')}."

    def _value(self, row: Row, name: str) -> Any:
        cell = row.texts.get(name) if name == "label" else _word(row, name)
        if name == "label" or not cell:
            return cell or None
        if cell.lower() in ("true", "false"):
            return cell.lower() == "true"
        if not is_number(cell.removeprefix("-")):
            return cell
        number = self.table.number(row, name, signed=True)
        return int(number) if number.is_integer() else number


def _word(row: Row, name: str) -> str | None:
    """Returns a setting's cell. Among numbers `none` is a blank, but it also names a treatment."""
    return "none" if row.texts.get(name) == "none" else row.cells.get(name)


def _choice(row: Row, name: str, default: str) -> str:
    if (word := (_word(row, name) or default).lower()) not in _SWEEP_CHOICES[name]:
        choices = ", ".join(_SWEEP_CHOICES[name])
        raise ValueError(f"line {row.line}: {name} {quoted(word)} is not one of {choices}")
    return word


def provenance_of(row: Row) -> str:
    words = row.cells.get("provenance", "measured").lower()
    if not set(words.split(" and ")) <= set(PROVENANCES):
        choices = ", ".join(PROVENANCES)
        raise ValueError(f"line {row.line}: provenance {quoted(words)} is not one of {choices}")
    return words


def _sweep_params(table: Table, row: Row) -> Params:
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
    is_treated = bool(row.cells.keys() & {"treated_ns", "added_ns", "overhead"})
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


def _parameters(experiment: str) -> set[str]:
    return {parameter.name for parameter in EXPERIMENTS[experiment].parameters}


def _needed(experiment: str) -> set[str]:
    """Returns the quantities without which an experiment's figures cannot be derived."""
    return set(EXPERIMENTS[experiment].columns) if EXPERIMENTS[experiment].derive else set()


def layout_of(table: Table, quantities: set[str], is_long: bool) -> Layout:
    """A table does not name its experiment, so this goes by its settings and its quantities."""
    filled = {name for row in table.rows for name in row.texts if _word(row, name)}
    as_written = is_long or table.has_bounds
    sweeps = filled & {"reads", "bytes_between_calls"}
    # The wss experiment has settings called reads and wss too, and so may a user's own kernel.
    columns = set(table.columns)
    if columns & {"tax_ns", "pattern"} and not columns & {"hot_pages", "syscalls_per_s"}:
        sweeps -= {"reads"}
    if "provenance" not in filled or not as_written or (sweeps and "wss" in filled):
        known = {*_parameters("sweep"), *_SIMULATOR_SETTINGS, *_OF_COMPARISONS}
        return Layout(
            table, "sweep", [name for name in table.columns if name in known and as_written]
        )

    first = table.columns if is_long else table.columns[: table.columns.index("ns")]
    settings = [name for name in first if name not in _NOT_SETTINGS]
    if "tax_ns" in settings:
        return Layout(table, "own", [n for n in settings if n in filled or n == "tax_ns"])
    if "change" in settings:
        return Layout(table, TRIAL, [n for n in settings if n in ("change", *_OF_COMPARISONS)])
    compared = table.rows[0].cells.get("treatment") == TWO_RUNS
    fitting = [
        name
        for name in EXPERIMENTS
        if filled.intersection(settings).difference(_OF_COMPARISONS)
        <= _parameters(name)
        <= set(settings)
        and (compared or _needed(name) <= quantities)
    ]
    if not fitting or (compared and len(fitting) > 1):
        raise ValueError(
            "its columns do not show which experiment it is of; save the whole table, or give "
            "the files that it came from"
        )
    experiment = max(fitting, key=lambda name: len(_needed(name)))
    kept = _parameters(experiment) | (filled.intersection(_OF_COMPARISONS) if compared else set())
    return Layout(table, experiment, [name for name in settings if name in kept])
