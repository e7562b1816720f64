"""`Trial`: what each change did to a program, and its card."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from syscost.cards.card import Card, Detail
from syscost.cards.words import percent, source_line, time_unit
from syscost.core.errors import Kind, of_kind
from syscost.core.units import counted, format_number, format_size
from syscost.programs.trial.analysis import (
    TWINS,
    TrialRow,
    changes_memory,
    short_label,
    summarise_trial,
)
from syscost.programs.trial.changes import masked_name
from syscost.results.measurement import Measurement
from syscost.stats.summary import Summary

if TYPE_CHECKING:
    from syscost.charts.style import Chart

_PAIRED = (
    "A changed time, rate or memory is the baseline's median, moved by the median change within a "
    "round. Separate medians would also hold the machine's drift."
)

_OF_TWINS = "A twin never waits, so its CPU time stands for its elapsed time."


def _time(ns: float) -> str:
    unit, size = time_unit(ns)
    return f"{format_number(ns / size)} {unit}"


def _lines(row: TrialRow) -> list[str]:
    lines, finding = [f"{row.params['change']}: {row.verdict.rstrip('.')}."], row.finding
    if row.rounds:
        how = "as twins that shared a CPU" if finding.method == TWINS else "one run after the other"
        rounds = counted(row.rounds, "round")
        lines.append(Detail(f"{rounds}, {how}. Seen from outside: {finding.evidence}."))
    return lines


def _effects(row: TrialRow, per_request: bool) -> dict[str, str]:
    found = row.estimates
    by_clock = found["elapsed_a_a"].value is not None
    return {
        "change": short_label(row.params["change"]),
        "elapsed time": percent(found["elapsed_change"]),
        "CPU time": percent(found["overhead"]),
        "A/A": percent(found["elapsed_a_a" if by_clock else "a_a"]),
    } | ({"throughput": percent(found["throughput_change"])} if per_request else {})


def _amounts(row: TrialRow, changed: bool, per_request: bool) -> dict[str, str]:
    amounts: dict[str, tuple[str, Callable[[float], str]]] = {
        "elapsed": ("wall_ns", _time),
        "CPU time": ("ns", _time),
        "of it, system": ("system_ns", _time),
        "faults": ("faults", format_number),
        "switches": ("switches", format_number),
        "peak memory": ("peak_bytes", format_size),
    }
    if per_request:
        amounts["requests/s"] = "requests_per_s", format_number
    # No interval is shown for these two, so a difference would pass for an effect.
    has_changed = {
        "peak_bytes": changes_memory(row.estimates),
        "system_ns": not row.estimates["system_overhead"].contains(0),
    }

    def cell(name: str, write: Callable[[float], str]) -> str:
        if (value := row.estimates[f"treated_{name}" if changed else name].value) is None:
            return "-"
        return "no clear change" if changed and not has_changed.get(name, True) else write(value)

    label = short_label(row.params["change"]) if changed else "baseline"
    written = {title: cell(*how) for title, how in amounts.items()}
    return {f"for one {'request' if per_request else 'run'}": label} | written


def _trial_card(summary: Summary, warnings: Sequence[str]) -> Card:
    rows = [row for row in summary.rows if isinstance(row, TrialRow)]
    measured, per_request = [row for row in rows if row.rounds], summary.calibration["per_request"]
    amounts, baseline = [], None
    for row in measured:
        # Changes that were tried in other rounds, or in another way, have a baseline of their own.
        if baseline != (baseline := _amounts(row, False, per_request)):
            amounts.append(baseline)
        amounts.append(_amounts(row, True, per_request))
    twins = [row for row in measured if row.estimates["wall_ns"] == row.estimates["ns"]]
    # The verdicts say these already.
    said = of_kind(Kind.UNAVAILABLE, warnings)
    return Card(
        f"Trial: {summary.calibration['program']}",
        [
            f"{source_line('measured', summary.host, None)} Brackets hold 95% intervals.",
            *(line for row in rows for line in _lines(row)),
        ],
        [[_effects(row, per_request) for row in measured], amounts],
        [warning for warning in warnings if warning not in said],
        [f"{_OF_TWINS} {_PAIRED}" if twins else _PAIRED] if measured else [],
    )


class Trial(Measurement):
    """What each change did to a program, with a row for each. Made by `trial`.

    Example:
        >>> sc.trial("xz -c data.tar", "thp").table[["change", "elapsed_change", "verdict"]]
    """

    _summarise = staticmethod(summarise_trial)

    def _select(self, where: Mapping[str, object]) -> pd.DataFrame:
        """A change may be chosen as it was given, although its secret is stored masked."""
        name = where.get("change")
        if isinstance(name, str) and name not in set(self.table["change"]):
            where = {**where, "change": masked_name(name)}
        return super()._select(where)

    def chart(self, y: str | None = None, x: str | None = None, **options: Any) -> "Chart":
        """Returns a chart of the changes side by side, each with its verdict.

        Args:
            y: A column of `table`. By default it shows the changes in time and in memory.
            x: Another column to draw that against, in place of the changes.
            options: As for any run's chart, such as `change` to choose some.

        Example:
            >>> chart = sc.trial("xz -c data.tar", ["thp", "ssbd"]).chart("treated_faults")
        """
        from syscost.programs.trial.chart import trial_chart

        if x not in (None, "change") or options.keys() - {"change"}:
            return super().chart(y, x, **options)
        if y:
            self._check_quantity(y)
        return trial_chart(self._summary, self._select(options), y)

    def _card(self) -> Card:
        return _trial_card(self._summary, self.warnings)
