"""A run's estimates, and the part of an experiment that says how to find and show them."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pandas as pd

from syscost.core.errors import Kind, Notice
from syscost.core.quantities import COMMON_QUANTITIES, Quantity, count
from syscost.core.records import Record, in_json
from syscost.core.run import TWO_RUNS, Params, Run
from syscost.core.schemas import Host
from syscost.stats.counters import COUNTER_QUANTITIES, CounterStatus
from syscost.stats.estimate import Estimate, throughput_loss
from syscost.stats.rounds import Blocks, PerRound
from syscost.stats.sharing import Sharing

Quantities = dict[str, PerRound]
Estimates = dict[str, Estimate]

# A walk takes at least a dependent load or two; noise on this check is about a tenth of this.
LEAST_WALK_NS = 1.0
# A control that costs the hot pages this share of a flush is losing entries itself.
_LOSSY_CONTROL = 0.25
# A figure that is within this of a quiet core's has come to no harm.
HARMLESS = 0.05


class Figure(NamedTuple):
    """An estimate that is derived from many points, such as the TLB's reach."""

    name: str
    estimate: Estimate
    # The settings of the points that it came from.
    settings: Params

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **self.settings, **self.estimate.to_json()}


@dataclass(frozen=True)
class Derived:
    """What an experiment concludes from all its points together."""

    figures: list[Figure] = field(default_factory=list)
    # The figures in words, and the reason for any that is unknown.
    sentences: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Further keys of the run's JSON.
    details: dict[str, Any] = field(default_factory=dict)
    # The entries of each level of the data TLB, where the run measured them.
    tlb_entries: list[int] = field(default_factory=list)

    def add(self, settings: Params, **estimates: Estimate) -> None:
        """Adds a figure for each named estimate, all from the points with these settings."""
        self.figures.extend(Figure(name, value, settings) for name, value in estimates.items())


class Curves(NamedTuple):
    """A chart of `y` against `x`."""

    x: str
    y: str
    # Labelled places on the x axis, and whether their labels go on the left.
    guides: Mapping[str, float] = {}
    guides_on_left: bool = False
    # Rows to draw in place of the run's own. A column `line` names the lines.
    table: pd.DataFrame | None = None


class Bars(NamedTuple):
    """A chart of `y`, with a bar for each row."""

    y: str
    # Each row's label, which is followed by the `settings` that tell the rows apart.
    labels: "pd.Series[str] | None" = None
    settings: Sequence[str] = ()
    title: str = ""


class Misses(NamedTuple):
    """A chart of how far some predictions lie from their points.

    Its table has the columns `point`, `rule`, `value`, `low` and `high`.
    """

    table: pd.DataFrame
    labels: "pd.Series[str]"
    settings: Sequence[str]
    title: str


ChartChoice = Curves | Bars | Misses


class ChartRequest(NamedTuple):
    """The rows that a user wants drawn, and any axes that they named."""

    table: pd.DataFrame
    x: str | None
    y: str | None
    # Each row's settings, by point.
    params: Mapping[int, Params]
    figures: Sequence[Figure]
    is_comparison: bool

    @property
    def settings(self) -> list[str]:
        return list(next(iter(self.params.values())))

    def height(self, usual: str) -> str:
        """Returns the quantity for the y axis: the one that was asked for, or else `usual`.

        A comparison of two runs has overheads in place of the experiment's own quantities.
        """
        return self.y or ("overhead" if self.is_comparison else usual)

    def across(self, *settings: str) -> str | None:
        """Returns the axis that was asked for, or else the first of `settings` that varies."""
        return self.x or next((name for name in settings if self.table[name].nunique() > 1), None)

    def guide(self, figure: str, label: str) -> dict[str, float]:
        """Returns a labelled place on the x axis for each known figure of that name."""
        found = (f.estimate.value for f in self.figures if f.name == figure)
        return {f"{label}: {value:,.0f}": value for value in found if value is not None}


def curves_along(y: str, *settings: str) -> Callable[[ChartRequest], ChartChoice]:
    """Returns a default chart: `y` against the first of `settings` that varies, or else bars."""

    def choose(asked: ChartRequest) -> ChartChoice:
        x, height = asked.across(*settings), asked.height(y)
        return Curves(x, height) if x else Bars(height, settings=asked.settings)

    return choose


@dataclass(frozen=True)
class FlushCheck(Record):
    """What each call adds to the revisit of one hot page, over a call that invalidates nothing."""

    pages: str
    flush_ns: Estimate
    control_ns: Estimate

    @in_json
    def flushes(self) -> bool:
        """Whether the flushing call made the hot pages walk again."""
        return (self.flush_ns.value or 0) > LEAST_WALK_NS

    @in_json
    def control_flushes(self) -> bool:
        """By the upper bound, since a host may split huge pages in some rounds only."""
        limit = max(LEAST_WALK_NS, _LOSSY_CONTROL * (self.flush_ns.value or 0))
        return (self.control_ns.high or self.control_ns.value or 0) > limit


@dataclass(frozen=True)
class Row:
    """The estimates of one point."""

    point: int
    params: Params
    provenance: str
    estimates: dict[str, Estimate]
    why_unknown: dict[str, str] = field(default_factory=dict)
    # How many rounds stand behind the estimates, and the worst grade among them.
    rounds: int = 0
    conditions: str = "quiet"
    # What a quiet core would have given, where some estimates had to use disturbed rounds.
    if_quiet: dict[str, Estimate] = field(default_factory=dict)

    def excess(self, name: str) -> float:
        """Returns the share by which an estimate exceeds a quiet core's. NaN is unknown."""
        if name not in self.if_quiet or not (value := self.estimates[name].value):
            return 0.0
        return value / (self.if_quiet[name].value or math.nan) - 1

    def moved(self, names: Iterable[str]) -> list[str]:
        """Returns those of the named estimates that a shared core has moved, or may have."""
        return [name for name in names if not abs(self.excess(name)) <= HARMLESS]

    def _labels(self) -> dict[str, Any]:
        return {"provenance": self.provenance, "rounds": self.rounds, "conditions": self.conditions}

    def flat(self) -> dict[str, Any]:
        """Returns the row of a table, where an estimate is three numbers and NaN is unknown."""
        numbers = {
            name + suffix: math.nan if number is None else number
            for name, e in self.estimates.items()
            for suffix, number in (("", e.value), ("_low", e.low), ("_high", e.high))
        }
        return self.params | numbers | self._labels()

    def to_json(self) -> dict[str, Any]:
        estimates = {name: estimate.to_json() for name, estimate in self.estimates.items()}
        for name, reason in self.why_unknown.items():
            estimates[name]["reason"] = reason
        return self.params | estimates | self._labels()


class Timed(NamedTuple):
    """A run with its graded blocks, and what its checks found for each page size."""

    run: Run
    blocks: Blocks
    checks: dict[str, FlushCheck]


class Calibrated(NamedTuple):
    """Quantities that stand or fall with a calibration, and what became of it in one run."""

    quantities: Mapping[str, PerRound] = {}
    why_unknown: Mapping[str, str] = {}
    notices: Sequence[Notice] = ()
    # Further keys of the run's JSON.
    details: Mapping[str, Any] = {}


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """How an experiment's samples become results. The defaults report the `plain` arm's time."""

    # What one iteration is, for the titles of axes.
    item: str = "iteration"
    # Its own settings and results, and any common one that it words differently.
    quantities: Mapping[str, Quantity] = field(default_factory=dict)
    # Judges the run's check points.
    verify: Callable[[Run, Blocks], dict[str, FlushCheck]] = lambda _run, _blocks: {}
    # What a treatment adds to one metric of the blocks.
    effect: Callable[[Timed, str], PerRound] | None = None
    # Its own quantities in each round, given the common ones.
    measure: Callable[[Timed, Quantities], Quantities] = lambda _timed, _common: {}
    calibrated: Callable[[Timed], Calibrated] = lambda _timed: Calibrated()
    # What follows from a point's settings alone, and from those and its estimates.
    implied_settings: Callable[[Params], Params] = lambda _params: {}
    implied: Callable[[Params, Estimates], Estimates] = lambda _params, _estimates: {}
    notices: Callable[[Run, Sequence[Row], dict[str, FlushCheck]], Iterable[Notice]] = (
        lambda _run, _rows, _checks: ()
    )
    # The quantities, besides the time, whose differences a comparison of two runs gives.
    compared: Sequence[str] = ()
    # The figures that take many points, and the names of all that it may give.
    derive: Callable[["Summary"], Derived] | None = None
    figures: Sequence[str] = ()
    # The estimates on its card, and those that go first where nothing was added to the loop.
    columns: Sequence[str] = ("ns",)
    untreated_columns: Sequence[str] = ()
    chart: Callable[[ChartRequest], ChartChoice] = field(default=curves_along("ns"))
    # Whether the sizes of the data TLBs mean anything on its axes.
    uses_data_tlb: bool = True

    @property
    def times(self) -> list[str]:
        """The times that its conclusions rest on."""
        shown = (name for name in self.columns if name.endswith("_ns"))
        return list(dict.fromkeys(["ns", "added_ns", *shown]))

    def quantity(self, name: str) -> Quantity:
        """Returns a quantity in this experiment's words. One that it lacks keeps its name."""
        if name in self.quantities:
            return self.quantities[name]
        plain = Quantity(name) if name in COUNTER_QUANTITIES else count(name)
        common = COMMON_QUANTITIES.get(name, plain)
        return common._replace(title=common.title.replace("per iteration", f"per {self.item}"))

    def completed(self, params: Params, estimates: Estimates) -> Estimates:
        """Returns a point's estimates, followed by all that they imply."""
        whole = estimates | self.implied(params, estimates)
        if "overhead" in whole:
            whole["throughput_loss"] = whole["overhead"].map(throughput_loss)
        return whole


@dataclass(frozen=True, eq=False)
class Summary:
    """One row of estimates for each point: what every fit, card and chart reads."""

    experiment: str
    host: Host
    rows: list[Row]
    warnings: list[str]
    credit: str | None = None
    flush_checks: dict[str, FlushCheck] = field(default_factory=dict)
    # Columns point, round, quantity and value, for the rounds behind the estimates.
    per_round: pd.DataFrame = field(default_factory=pd.DataFrame)
    counters: CounterStatus = field(default_factory=lambda: CounterStatus(None, {}))
    analysis: Analysis = field(default_factory=Analysis)
    # Where two runs are compared: the baseline and the treated side, with these rows' numbers.
    sides: "tuple[Summary, Summary] | None" = None
    calibration: Mapping[str, Any] = field(default_factory=dict)
    sharing: Sharing | None = None

    @property
    def is_comparison(self) -> bool:
        return any(row.params.get("treatment") == TWO_RUNS for row in self.rows)

    @property
    def provenance(self) -> str:
        return " and ".join(sorted({row.provenance for row in self.rows})) or "not measured"

    @property
    def settings(self) -> list[str]:
        """The names of the points' settings, without those that follow from the others."""
        params = self.rows[0].params if self.rows else {}
        implied = self.analysis.implied_settings(params) if params else {}
        return [name for name in params if name not in implied]

    @property
    def varied_settings(self) -> list[str]:
        return [name for name in self.settings if len({r.params[name] for r in self.rows}) > 1]

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """The rows by point. An estimate `x` becomes the columns `x`, `x_low` and `x_high`."""
        return pd.DataFrame(
            [row.flat() for row in self.rows], pd.Index([r.point for r in self.rows], name="point")
        )

    @functools.cached_property
    def derived(self) -> Derived:
        """The experiment's own figures. A comparison lacks the quantities that they need."""
        derive = self.analysis.derive
        return derive(self) if derive and not self.is_comparison else Derived()

    def as_if_quiet(self) -> "Summary":
        """Returns the summary that a quiet core would have given, as far as the run shows that.

        It leaves out each point whose own time on a quiet core is unknown.
        """
        rows = [
            replace(row, estimates=row.estimates | row.if_quiet, if_quiet={})
            for row in self.rows
            if not math.isnan(row.excess("ns"))
        ]
        lost = Notice("Some points never had a quiet core.", Kind.UNAVAILABLE)
        return replace(self, rows=rows, warnings=[*self.warnings, lost])

    def lines(self, *across: str) -> Iterator[tuple[Params, pd.DataFrame]]:
        """Yields each set of points that differ only in `across`, after the settings they share."""
        lines: dict[tuple[tuple[str, Any], ...], list[int]] = {}
        for row in self.rows:
            shared = tuple(item for item in row.params.items() if item[0] not in across)
            lines.setdefault(shared, []).append(row.point)
        for shared, points in lines.items():
            yield dict(shared), self.table.loc[points].sort_values(list(across))
