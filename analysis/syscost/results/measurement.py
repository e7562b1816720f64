"""`Measurement`: a run's estimates, as users read, show, chart and save them. `load` opens one."""

import copy
import functools
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from syscost.cards.card import Card, Result
from syscost.cards.tables import Table
from syscost.cards.words import INTERVALS, percent, setting_value, source_line
from syscost.core.errors import Kind, SyscostError, of_kind, unknown_name
from syscost.core.files import PathLike, as_path
from syscost.core.parameters import where_filter
from syscost.core.quantities import COMMON_QUANTITIES, Quantity
from syscost.core.records import in_json
from syscost.core.run import Run, save_run
from syscost.core.schemas import Host, Plan
from syscost.core.units import counted, format_number
from syscost.experiments.catalog import result_class, summarise
from syscost.experiments.reach import Tlb, analyse_reach
from syscost.readers.run_files import read_run
from syscost.stats.counters import COUNTER_QUANTITIES, COUNTS, TOOL_QUANTITIES, tool_columns
from syscost.stats.estimate import Estimate
from syscost.stats.summary import FlushCheck, Row, Summary

if TYPE_CHECKING:
    from syscost.charts.style import Chart
    from syscost.results.landmarks import Landmarks


# Any experiment has these once it is treated or compared.
_EFFECTS = ("added_ns", "overhead")
_MOVED = "moved"
_MOVED_KEY = Quantity(
    "How far a shared core moved a figure, or ? if too few rounds were quiet to tell"
)


@dataclass(repr=False, eq=False)
class Counters(Result):
    """Hardware counts in the columns of Gregg's tlbstat and pmcarch, per CPU-second.

    Attributes:
        table: A row for each point's baseline and, with a treatment, its treated loop.
        scope: Whether the kernel's events were counted too, or only the user's.
        unknown: Why each count that is missing could not be taken.
    """

    table: pd.DataFrame = field(repr=False)
    scope: str | None
    unknown: dict[str, str]

    def _more_json(self) -> dict[str, Any]:
        return {"rows": self.table}

    def _card(self) -> Card:
        lines = [f"Events were counted in {self.scope} mode."] if self.scope else []
        for reason in dict.fromkeys(self.unknown.values()):
            names = ", ".join(name for name, why in self.unknown.items() if why == reason)
            lines.append(f"These counts are unknown, because {reason}: {names}.")

        def cell(name: str, value: Any) -> str:
            if name.isupper():
                return "-" if pd.isna(value) else format_number(value)
            return setting_value(name, None if pd.isna(value) else value)

        known = self.table.dropna(axis="columns", how="all").to_dict("records")
        rows = [{str(name): cell(str(name), value) for name, value in r.items()} for r in known]
        has_counts = len(self.unknown) < len(COUNTS)
        tables = [rows] if has_counts else []
        return Card("Hardware counters, per CPU-second", lines, tables, key=TOOL_QUANTITIES)


class ResultTable(Result):
    """A table of estimates, one row per point."""

    _summary: Summary

    @property
    def experiment(self) -> str:
        """The name of the experiment or of the kernel."""
        return self._summary.experiment

    @property
    def provenance(self) -> str:
        """`measured`, `emulated`, `simulated` or `published`, or several joined by "and"."""
        return self._summary.provenance

    @in_json
    def host(self) -> Host:
        """The description of the machine that the figures come from."""
        return copy.deepcopy(self._summary.host)

    @in_json
    def warnings(self) -> list[str]:
        """The reasons to doubt the results."""
        return list(self._summary.warnings)

    @property
    def table(self) -> pd.DataFrame:
        """One row per point. An estimate `x` has the columns `x`, `x_low` and `x_high`."""
        return self._summary.table.copy()

    @property
    def counters(self) -> Counters:
        """A row for each point's baseline and, with a treatment, its treated loop."""
        summary, table = self._summary, self._summary.table
        sides = {}
        if summary.rows:
            sides["baseline"] = tool_columns(table, "", table["ns"])
        if "treated_ns" in table:
            sides["treated"] = tool_columns(table, "treated_", table["treated_ns"])
        settings = table[summary.varied_settings]
        parts = [settings.assign(side=side).join(columns) for side, columns in sides.items()]
        whole = pd.concat(parts).sort_index(kind="stable") if parts else pd.DataFrame()
        return Counters(whole, summary.counters.scope, dict(summary.counters.unknown))

    def _as_if_quiet(self) -> Self:
        """Returns the results that a quiet core would have given, which may be these."""
        if not any(row.if_quiet for row in self._summary.rows):
            return self
        corrected = copy.copy(self)
        corrected._summary = self._summary.as_if_quiet()
        return corrected

    def _landmarks(self, reach: "RunLike | None") -> "Landmarks":
        from syscost.results.landmarks import landmarks_of

        return landmarks_of(self._summary, None if reach is None else summary_of(reach))

    def _select(self, where: Mapping[str, object]) -> pd.DataFrame:
        table, rows = self.table, self._summary.rows
        matches = where_filter(where, rows[0].params if rows else table.columns, table.columns)
        return table.loc[[matches(row) for row in table[list(where)].to_dict("index").values()]]

    @property
    def _lacks_points(self) -> bool:
        return bool(of_kind(Kind.UNAVAILABLE, self._summary.warnings))

    def _check_quantity(self, name: object) -> None:
        """Comes before any choice of points, whose own errors would hide a misspelling."""
        own = list(dict.fromkeys(q for row in self._summary.rows for q in row.estimates))
        # The points that could not be measured might have had others.
        declared = [*COMMON_QUANTITIES, *self._summary.analysis.quantities]
        possible = [*own, *COUNTER_QUANTITIES, *(declared if self._lacks_points else ())]
        if not isinstance(name, str) or name not in possible:
            raise unknown_name("quantity", name, own or declared)

    def estimate(self, quantity: str, /, **where: object) -> Estimate:
        """Returns one estimate of one point.

        It is unknown where the point or the counter was unavailable; `warnings` and `counters` have
        the reasons.

        Args:
            quantity: A column of `table`, such as `ns`.
            where: Settings that choose exactly one point.

        Example:
            >>> getpid = sc.Study("reference")["calls"].estimate("ns", call="getpid")
            >>> getpid.low <= getpid.value <= getpid.high
            True
        """
        self._check_quantity(quantity)
        table = self._select(where)
        if table.empty and self._lacks_points:
            return Estimate()
        if len(table) != 1:
            differing = [n for n in self._summary.varied_settings if table[n].nunique(False) > 1]
            raise _not_exactly_one("points", len(table), where, differing)
        estimates = next(r.estimates for r in self._summary.rows if r.point == table.index[0])
        if quantity not in estimates and quantity not in COUNTER_QUANTITIES:
            raise unknown_name("quantity", quantity, estimates)
        return estimates.get(quantity, Estimate())

    def chart(
        self,
        y: str | None = None,
        x: str | None = None,
        *,
        zoom: bool = False,
        log: bool | None = None,
        reach: "RunLike | None" = None,
        **where: object,
    ) -> "Chart":
        """Returns an Altair chart of the estimates and their intervals.

        Args:
            y, x: Columns of `table`. Each experiment has its defaults.
            zoom: Whether to show the values near zero on a linear axis, which keeps the negative
                ones that a log axis must drop.
            log: Whether the y axis is logarithmic. By default the values decide.
            reach: A reach run of the same machine, to mark the TLB's sizes on an axis of pages or
                bytes.
            where: Settings that choose the points.

        Example:
            >>> chart = sc.Study("reference")["hot-pages"].chart("refill_ns", treatment="flush")
        """
        from syscost.results.chart import run_chart

        if y:
            self._check_quantity(y)
        table, landmarks = self._select(where), self._landmarks(reach)
        return run_chart(self._summary, table, x, y, zoom, log, landmarks)

    def panels(
        self,
        *quantities: str,
        x: str | None = None,
        sliders: Sequence[str] = (),
        reach: "RunLike | None" = None,
        **where: object,
    ) -> "Chart":
        """Returns linked charts, one for each quantity: hovering or brushing one marks them all.

        Args:
            quantities: Columns of `table`.
            x: The column along the shared axis.
            sliders: Settings that each get a slider, which works in the browser alone.
            reach: A reach run, to mark the TLB's sizes as in `chart`.
            where: Settings that choose the points.

        Example:
            >>> chart = sc.Study("reference")["flush"].panels("overhead", "ns", sliders=["wss"])
        """
        from syscost.results.panels import panels_chart, usual_axis, usual_panels, with_timed_reads

        for quantity in quantities:
            self._check_quantity(quantity)
        names = [sliders] if isinstance(sliders, str) else list(map(str, sliders))
        summary, table = self._summary, self._select(where)
        shown = with_timed_reads(table, quantities) or usual_panels(table)
        across = x or usual_axis(summary, table)
        return panels_chart(summary, table, across, shown, self._landmarks(reach), names)

    def _more_json(self) -> dict[str, Any]:
        summary = self._summary
        return {
            "experiment": self.experiment,
            "credit": summary.credit,
            "rows": summary.rows,
            "counters": summary.counters,
        }


RunLike = ResultTable | PathLike


def summary_of(run: RunLike) -> Summary:
    """Returns the summary of a run or a comparison, which may be given by its path."""
    if not isinstance(run, ResultTable | str | os.PathLike):
        raise SyscostError(f"Expected a run or the path of one, not {type(run).__name__}.")
    return run._summary if isinstance(run, ResultTable) else summarise(read_run(run))


class Measurement(ResultTable):
    """Raw samples, and the estimates that follow from them. Made by `measure` and `load`."""

    def __init__(self, run: Run, notes: tuple[str, ...] = ()) -> None:
        self._run = run
        self._notes = notes

    @functools.cached_property
    def _summary(self) -> Summary:  # type: ignore[override]
        return summarise(self._run)

    @in_json
    def complete(self) -> bool:
        """False if the run was stopped before its last round."""
        return self._run.complete

    @property
    def plan(self) -> Plan:
        """What was asked for and how it was timed, which is all that `repeat` needs."""
        return copy.deepcopy(self._run.plan)

    @in_json
    def warnings(self) -> list[str]:
        """The reasons to doubt the run, and the points that it could not measure."""
        return [*self._summary.warnings, *self._summary.derived.warnings, *self._notes]

    @property
    def table(self) -> pd.DataFrame:
        """One row per point. An estimate `x` has the columns `x`, `x_low` and `x_high`."""
        if not self._summary.rows:
            return pd.DataFrame(columns=list(self._run.points[0].params))
        return self._summary.table.copy()

    @property
    def per_round(self) -> pd.DataFrame:
        """The figure that each round gave for each quantity, with the point's settings."""
        return self._with_settings(self._summary.per_round)

    @property
    def samples(self) -> pd.DataFrame:
        """One row per timed block, with its point's settings. Metrics are totals for the block."""
        return self._with_settings(self._run.samples)

    def _with_settings(self, table: pd.DataFrame) -> pd.DataFrame:
        points = pd.DataFrame(
            [{"role": p.role, **p.params, "provenance": p.provenance} for p in self._run.points]
        )
        return table.join(points, on="point").reset_index(drop=True) if len(table) else table.copy()

    @property
    def tlb(self) -> Tlb:
        """The TLB levels of a reach run, and whether huge pages extend them."""
        return analyse_reach(self._summary)

    def derived(self, name: str, /, **where: object) -> Estimate:
        """Returns a figure that takes many points, such as a slope.

        It is unknown where the points were unavailable or too few; the run's display says why.

        Args:
            name: The figure's name. A wrong one gets the list.
            where: Settings that choose among several figures of that name.

        Example:
            >>> sc.Study("reference")["batching"].derived("fixed_ns", method="mmsg").value > 0
            True
        """
        if not (names := self._summary.analysis.figures):
            raise SyscostError(
                f"A {self.experiment} run has no derived figures. Read its results with estimate() "
                "instead."
            )
        if name not in names:
            raise unknown_name("figure", name, names)
        figures = self._summary.derived.figures
        holders = [*(p.params for p in self._run.results.values()), *(f.settings for f in figures)]
        settings = dict.fromkeys(setting for holder in holders for setting in holder)
        matches = where_filter(where, settings if figures else None)
        found = [figure for figure in figures if figure.name == name and matches(figure.settings)]
        if not found and any(point.unavailable for point in self._run.results.values()):
            return Estimate()
        if len(found) != 1:
            differing = [n for n in settings if len({f.settings.get(n) for f in found}) > 1]
            raise _not_exactly_one("figures", len(found), where, differing)
        return found[0].estimate

    @property
    def flush_checks(self) -> dict[str, FlushCheck]:
        """For each page size, whether the flush flushed and whether its control did."""
        return dict(self._summary.flush_checks)

    def save(self, path: PathLike) -> None:
        """Writes the raw samples, the plan and the host to one Parquet file, which `load` opens.

        Args:
            path: The file to write.

        Example:
            >>> sc.Study("reference")["calls"].save("calls.parquet")
        """
        save_run(self._run, as_path(path))

    def _more_json(self) -> dict[str, Any]:
        summary, unavailable = (
            self._summary,
            (p for p in self._run.results.values() if p.unavailable),
        )
        return super()._more_json() | {
            "shared_core": summary.sharing and summary.sharing._asdict(),
            "queued_s": self._queued_s,
            "unavailable": [point.params | {"reason": point.unavailable} for point in unavailable],
            "flush_checks": list(self.flush_checks.values()),
            "derived": summary.derived.figures,
            **summary.derived.details,
            **summary.calibration,
        }

    @property
    def _queued_s(self) -> float:
        return round(sum(log.get("queued_s", 0) for log in self._run.rounds), 3)

    def _card(self) -> Card:
        findings = [*self._summary.derived.sentences]
        if (sharing := self._summary.sharing) and sharing.notable:
            findings.append(str(sharing))
        if self._queued_s >= 1:
            findings.append(
                f"This run waited {self._queued_s:.0f} s in all for another syscost process to "
                "release the CPU."
            )
        return results_card("Run", self._summary, len(self._run.rounds), findings, self.warnings)


def result_of(run: Run, notes: tuple[str, ...] = ()) -> Measurement:
    """Returns the run as the kind of result that made it."""
    kind: type[Measurement] = result_class(run) or Measurement
    return kind(run, notes)


def load(source: PathLike) -> Measurement:
    """Opens a run, a probe or a trial. It needs neither Linux nor the compiled kernels.

    Args:
        source: A run file, an s1bench series log, or a sweep in data/ named as `published:NAME`.

    Example:
        >>> sc.load("published:gregg-nopti").provenance
        'published'
    """
    return result_of(read_run(source))


def results_card(
    kind: str, summary: Summary, rounds: int, findings: Sequence[str], warnings: Sequence[str]
) -> Card:
    """Returns the card of a run or a comparison: its source, its findings and its rows."""
    rows = summary.rows
    varied = summary.varied_settings
    fixed = [
        f"{name}={setting_value(name, rows[0].params[name])}"
        for name in summary.settings
        if name not in varied and rows[0].params[name] is not None
    ]
    counts = counted(len(rows), "point")
    if rounds:
        counts += f", {counted(rounds, 'round')} in fresh processes"
    doubt = ""
    if of_kind(Kind.ROUNDS_TOO_CLOSE, warnings):
        doubt = (
            " They may be too narrow, because the time budget was too short to space the rounds "
            "apart."
        )
    lines = [
        source_line(summary.provenance, summary.host, summary.credit),
        f"{counts}{', with ' + ', '.join(fixed) if fixed else ''}. {INTERVALS}{doubt}",
        *findings,
    ]
    table = _rows_table(summary)
    key = {name: summary.analysis.quantity(name) for row in table[:1] for name in row}
    key[_MOVED] = _MOVED_KEY
    return Card(f"{kind}: {summary.experiment}", lines, [table], warnings, key=key)


def _rows_table(summary: Summary) -> Table:
    rows, settings, analysis = summary.rows, summary.varied_settings, summary.analysis
    untreated = not rows or "added_ns" not in rows[0].estimates
    first = analysis.untreated_columns if untreated else ()
    last = ["shared_ns"] if untreated else _EFFECTS
    estimates = dict.fromkeys([*first, *analysis.columns, *_EFFECTS, *last])
    known = [
        n for n in estimates if any(r.estimates.get(n, Estimate()).value is not None for r in rows)
    ]
    moved = [_how_moved(row, [name for name in known if name in analysis.times]) for row in rows]
    return [
        {name: setting_value(name, row.params[name]) for name in settings}
        | {name: _cell(name, analysis.quantity(name), row.estimates[name]) for name in known}
        | ({_MOVED: words} if any(moved) else {})
        for row, words in zip(rows, moved, strict=True)
    ]


def _how_moved(row: Row, names: Sequence[str]) -> str:
    """Returns words such as `ns +15%`, for each named figure that a shared core has moved."""
    shares = {name: row.excess(name) for name in row.moved(names)}
    return ", ".join(f"{n} {'?' if math.isnan(s) else f'{s:+.0%}'}" for n, s in shares.items())


def _cell(name: str, quantity: Quantity, estimate: Estimate) -> str:
    if estimate.value is None:
        return "-"
    if estimate.low == estimate.high:
        estimate = Estimate(estimate.value)
    if name == "syscalls_per_s":
        return format_number(estimate.value or 0)
    return percent(estimate) if quantity.is_fraction else str(estimate)


def _not_exactly_one(
    things: str, count: int, where: Mapping[str, object], differing: Sequence[str]
) -> SyscostError:
    """Returns the error for settings that should have chosen exactly one point or figure."""
    found = f"{count} {things} match {where}" if where else f"There are {count} {things}"
    hint = f" Choose by {', '.join(differing)}." if differing else ""
    return SyscostError(f"{found}, but exactly one is needed.{hint}")
