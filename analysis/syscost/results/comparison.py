"""`compare`: runs or timings against a baseline that was measured apart."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from syscost.cards.card import Card
from syscost.cards.words import percent, time_unit
from syscost.core.errors import SyscostError, unknown_name
from syscost.core.run import check_run_count
from syscost.experiments.catalog import summarise
from syscost.readers.reading import Reading, reports_of
from syscost.readers.report import Report
from syscost.readers.run_files import open_source
from syscost.readers.text import Text
from syscost.readers.tools import read_reports
from syscost.results.differences import compare_summaries
from syscost.results.measurement import ResultTable, RunLike, results_card, summary_of
from syscost.results.timings import compare_timings
from syscost.stats.estimate import Estimate
from syscost.stats.summary import Row, Summary

if TYPE_CHECKING:
    from syscost.charts.style import Chart

Side = RunLike | Reading


def _duration(ns: Estimate) -> str:
    unit, size = time_unit(ns.value or 0)
    return f"{(ns.value or 0) / size:.5g} {unit}"


def _verdict(row: Row) -> str:
    overhead = row.estimates["overhead"]
    if overhead.low is None:
        return "no interval"
    if overhead.contains(0):
        return "within the noise"
    return "slower" if overhead.low > 0 else "faster"


class Comparison(ResultTable):
    """Treated minus baseline, in the columns of a live sweep. Made by `compare`.

    Example:
        >>> comparison = sc.compare("published:gregg-nopti", "published:gregg-pcid")
        >>> table = comparison.table[["syscalls_per_s", "overhead", "throughput_loss"]]
    """

    def __init__(self, summary: Summary) -> None:
        self._summary = summary

    def _card(self) -> Card:
        return results_card("Comparison", self._summary, 0, [], self.warnings)


class _TimingComparison(Comparison):
    """A row for each kind of `time`, and for each `label` where there are several."""

    def chart(
        self,
        y: str | None = None,
        x: str | None = None,
        *,
        zoom: bool = False,
        log: bool | None = None,
        reach: RunLike | None = None,
        **where: object,
    ) -> "Chart":
        """Charts one estimate, by default the overhead, in the rows that match `where`."""
        from syscost.results.chart import timings_chart

        quantities = self._summary.rows[0].estimates
        if y is not None and y not in quantities:
            raise unknown_name("quantity", y, quantities)
        if x or zoom or log or reach:
            raise SyscostError(
                "A chart of timings has one linear axis: leave out x, zoom, log and reach."
            )
        if (table := self._select(where)).empty:
            raise SyscostError(f"No rows match {where}.")
        return timings_chart(table, y or "overhead")

    def _card(self) -> Card:
        table = [
            {
                "time": row.params["time"],
                "baseline": _duration(row.estimates["ns"]),
                "treated": _duration(row.estimates["treated_ns"]),
                "overhead": percent(row.estimates["overhead"]),
                "throughput_loss": percent(row.estimates["throughput_loss"]),
                "verdict": _verdict(row),
            }
            | ({"label": row.params["label"]} if "label" in row.params else {})
            for row in self._summary.rows
        ]
        line = (
            "Measured by other tools. Each row compares the means of one kind of time. Brackets "
            "hold 95% intervals, which take the runs to be independent."
        )
        return Card("Comparison: timings", [line], [table], self.warnings)


def _open(side: Side) -> Summary | list[Report]:
    if isinstance(side, Reading):
        return reports_of([side])
    if isinstance(side, ResultTable):
        return summary_of(side)
    found = open_source(side)
    return read_reports(found) if isinstance(found, Text) else summarise(found)


def compare(baseline: Side, treated: Side | Mapping[str, Side] | None = None) -> Comparison:
    """Compares two sets of timings, or the plain loops of two runs of one experiment.

    Args:
        baseline: The untreated side: a run, or timings, or the path of either. Timings are the
            output of time, hyperfine, perf stat, or a benchmark that `read` knows.
        treated: The treated side, of the same kind. Give several as a dictionary, whose keys
            become the setting `label`. Without it, the first heading, command or label in the
            timings is the baseline for the others.

    Example:
        >>> comparison = sc.compare("published:gregg-nopti", "published:gregg-pcid")
        >>> comparison.estimate("overhead", reads=0).low > 0
        True
    """
    sides: Mapping[str | None, Side]
    if isinstance(treated, Mapping):
        sides = {str(label): side for label, side in treated.items()}
    else:
        sides = {} if treated is None else {None: treated}
    check_run_count(len(sides))
    base, opened = _open(baseline), {label: _open(side) for label, side in sides.items()}
    runs = {label: side for label, side in opened.items() if isinstance(side, Summary)}
    timings = {label: side for label, side in opened.items() if not isinstance(side, Summary)}
    if timings if isinstance(base, Summary) else runs:
        raise SyscostError("One side is a run, and the other is a tool's timings of a program.")
    if not isinstance(base, Summary):
        return _TimingComparison(compare_timings(base, timings))
    if not runs:
        raise SyscostError("A comparison needs a treated run.")
    return Comparison(compare_summaries(base, runs))


def effects_of(baseline: RunLike | None, run: RunLike) -> Summary:
    """Returns a run's own effects or, with a baseline, its difference from that."""
    if baseline is None:
        return summary_of(run)
    return compare_summaries(summary_of(baseline), {None: summary_of(run)})
