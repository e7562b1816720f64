"""INVPCID against a deferred CR3 write, worked out and charted from the published figures."""

import functools
import math
from dataclasses import dataclass

import altair as alt
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

from syscost.charts import style
from syscost.charts.estimates import EstimateMarks, Series, in_rows
from syscost.core.errors import SyscostError, unknown_name
from syscost.core.quantities import Quantity
from syscost.stats.estimate import Estimate, welch_interval

MODES = ("invpcid", "deferred")
# Linux's default on x86: a flush of more pages than this empties the whole TLB instead.
CEILING_PAGES = 33
# A row's weight in the sum of squares, for each choice of what counts equally.
WEIGHTINGS = {"flushes": "samples", "sizes": "pages ** 0", "relative errors": "1 / cycles ** 2"}
# Each clock as an expression of the published columns.
CLOCKS = {
    "user": "user_s",
    "system": "system_s",
    "total": "user_s + system_s",
    "elapsed": "elapsed_s",
}

_MODE_NAMES = {"invpcid": "INVPCID", "deferred": "deferred CR3 write"}
_CLOCK_NAMES = {"user": "user", "system": "system", "total": "user + system", "elapsed": "elapsed"}
_MODE_SERIES = Series("mode", list(_MODE_NAMES.values()))
_PAGES = Quantity("Pages in the flush", ",", ",")
_CYCLES = Quantity("Cycles per flush", ",.0f", ",")
# The tops of the two sliders. A refill cannot bring back more than Skylake's second-level TLB.
_MAX_ENTRIES = 1536
_MAX_REFILL_CYCLES = 50
# A Vega expression of the two sliders.
_REFILL = "entries * cycles_per_refill"


@dataclass(frozen=True)
class FlushCost:
    """The cycles of one flush, as a straight line in its pages."""

    fixed: Estimate
    per_page: Estimate

    def cycles(self, pages: float) -> float:
        """Returns the line's value for one flush.

        Args:
            pages: The pages that it flushes.

        Example:
            >>> cost = invpcid.fit_flushes(sc.published("invpcid-flushes"))["deferred"]
            >>> cost.cycles(10) > cost.cycles(1)
            True
        """
        assert self.fixed.value is not None
        assert self.per_page.value is not None
        return self.fixed.value + self.per_page.value * pages


def _fit_line(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns the intercept and slope through rows of pages, cycles and weight."""
    pages, cycles, weights = points.T
    # polyfit weights the residuals, and not their squares.
    return np.polyfit(pages, cycles, 1, w=np.sqrt(weights))[::-1]


def _fit_mode(rows: pd.DataFrame, weight: str) -> FlushCost:
    points = np.column_stack([rows["pages"], rows["cycles"], np.asarray(rows.eval(weight))])
    # The same sizes miss the line in both modes, so the scatter is not sampling noise, and no
    # weight is an inverse variance. A jackknife over the rows does not need it to be.
    count = len(rows)
    without_each = np.array([_fit_line(np.delete(points, row, axis=0)) for row in range(count)])
    margins = stdtrit(count - 2, 0.975) * np.sqrt((count - 1) * without_each.var(axis=0))
    terms = zip(_fit_line(points), margins, strict=True)
    return FlushCost(*(Estimate.of(term, term - margin, term + margin) for term, margin in terms))


def fit_flushes(flushes: pd.DataFrame, weighting: str = "flushes") -> dict[str, FlushCost]:
    """Returns each mode's straight line through the flushes, with 95% intervals.

    Args:
        flushes: The published table `invpcid-flushes`.
        weighting: What counts equally: `flushes`, `sizes` or `relative errors`.

    Example:
        >>> list(invpcid.fit_flushes(sc.published("invpcid-flushes"), "sizes"))
        ['invpcid', 'deferred']
    """
    if weighting not in WEIGHTINGS:
        raise unknown_name("weighting", weighting, WEIGHTINGS)
    return {
        mode: _fit_mode(flushes[flushes["mode"] == mode], WEIGHTINGS[weighting]) for mode in MODES
    }


def fits_by_weighting(flushes: pd.DataFrame) -> pd.DataFrame:
    """Returns a table of how far the fitted cycles depend on the weights.

    Args:
        flushes: The published table `invpcid-flushes`.

    Example:
        >>> table = invpcid.fits_by_weighting(sc.published("invpcid-flushes"))
    """
    rows = [
        (mode, weighting, f"{cost.fixed:,.0f}", f"{cost.per_page:,.0f}")
        for weighting in WEIGHTINGS
        for mode, cost in fit_flushes(flushes, weighting).items()
    ]
    columns = ["mode", "equal weight to", "fixed cycles", "cycles per page"]
    return pd.DataFrame(rows, columns=columns).set_index(columns[:2]).loc[list(MODES)]


def extra_cycles(costs: dict[str, FlushCost], pages: float) -> float:
    """Returns what INVPCID adds to one flush. Both modes pay for INVLPG.

    Args:
        costs: What `fit_flushes` gave.
        pages: The pages in the flush.

    Example:
        >>> invpcid.extra_cycles(invpcid.fit_flushes(sc.published("invpcid-flushes")), 8) > 0
        True
    """
    return costs["invpcid"].cycles(pages) - costs["deferred"].cycles(pages)


def break_even_pages(costs: dict[str, FlushCost], refill_cycles: float) -> float:
    """Returns the size of flush below which INVPCID costs less than one refill.

    Args:
        costs: What `fit_flushes` gave.
        refill_cycles: The cost of the refill.

    Example:
        >>> costs = invpcid.fit_flushes(sc.published("invpcid-flushes"))
        >>> round(invpcid.break_even_pages(costs, invpcid.extra_cycles(costs, 8)))
        8
    """
    fixed = extra_cycles(costs, 0)
    return max(0.0, (refill_cycles - fixed) / (extra_cycles(costs, 1) - fixed))


def flush_sizes(flushes: pd.DataFrame) -> pd.DataFrame:
    """Returns each size's share of the flushes and of the pages flushed, over both modes.

    Args:
        flushes: The published table `invpcid-flushes`.

    Example:
        >>> list(invpcid.flush_sizes(sc.published("invpcid-flushes")))
        ['pages', 'samples', 'flush_share', 'page_share']
    """
    sizes = flushes.groupby("pages")["samples"].sum().reset_index()
    flushed = sizes["pages"] * sizes["samples"]
    return sizes.assign(
        flush_share=sizes["samples"] / sizes["samples"].sum(), page_share=flushed / flushed.sum()
    )


def mean_pages(flushes: pd.DataFrame) -> float:
    """Returns the mean number of pages in a flush.

    Args:
        flushes: The published table `invpcid-flushes`, or some of its rows.

    Example:
        >>> invpcid.mean_pages(sc.published("invpcid-flushes").query("pages == 1"))
        1.0
    """
    return float(np.average(flushes["pages"], weights=flushes["samples"]))


def compile_seconds(compiles: pd.DataFrame) -> pd.DataFrame:
    """Returns each compile's time on each clock, indexed by mode.

    Args:
        compiles: The published table `invpcid-compiles`.

    Example:
        >>> list(invpcid.compile_seconds(sc.published("invpcid-compiles")))
        ['user', 'system', 'total', 'elapsed']
    """
    by_mode = compiles.set_index("mode")
    return pd.DataFrame({clock: by_mode.eval(formula) for clock, formula in CLOCKS.items()})


def deferred_overheads(compiles: pd.DataFrame) -> dict[str, Estimate]:
    """Returns the deferred write's added time over INVPCID's, on each clock.

    Welch's interval on the logarithms is one on the ratio. The runs' order is not published, so
    they cannot be paired.

    Args:
        compiles: The published table `invpcid-compiles`.

    Example:
        >>> f"{invpcid.deferred_overheads(sc.published('invpcid-compiles'))['user'].value:.2%}"
        '0.58%'
    """
    logs = compile_seconds(compiles).apply(np.log)
    overheads = {}
    for clock in CLOCKS:
        deferred, invpcid = (logs[clock][logs.index == mode] for mode in ("deferred", "invpcid"))
        parts = [(side.var() / len(side), len(side)) for side in (deferred, invpcid)]
        overheads[clock] = welch_interval(deferred.mean() - invpcid.mean(), parts).map(math.expm1)
    return overheads


def _source_line(table: pd.DataFrame) -> str:
    return f"Published by {table['credit'].iloc[0]}, from a Skylake desktop."


def _page_grid(flushes: pd.DataFrame) -> list[float]:
    """Returns enough sizes for a straight line to bend smoothly on log axes."""
    return [float(n) for n in np.geomspace(flushes["pages"].min(), flushes["pages"].max(), 30)]


def flush_cost_chart(flushes: pd.DataFrame) -> style.Chart:
    """Returns a chart of a flush's cycles against its pages, with a line through each mode.

    Args:
        flushes: The published table `invpcid-flushes`.

    Example:
        >>> chart = flush_cost_chart(sc.published("invpcid-flushes"))
    """
    costs = fit_flushes(flushes)
    points = flushes[["mode", "pages", "cycles", "samples"]].assign(
        fitted=[costs[m].cycles(n) for m, n in zip(flushes["mode"], flushes["pages"], strict=True)],
        mode=flushes["mode"].map(_MODE_NAMES),
    )
    lines = pd.DataFrame(
        {"mode": _MODE_NAMES[mode], "pages": pages, "cycles": cost.cycles(pages)}
        for mode, cost in costs.items()
        for pages in _page_grid(flushes)
    )
    x = alt.X("pages:Q", **style.log_axis(_PAGES, points["pages"]))
    y_axis = style.log_axis(_CYCLES, points["cycles"])
    tooltip: dict[str, Quantity | str] = {
        "mode": "Mode",
        "pages": _PAGES,
        "cycles": _CYCLES._replace(title="Mean cycles"),
        "fitted": _CYCLES._replace(title="Fitted cycles"),
        "samples": Quantity("Flushes timed", ","),
    }
    fitted, timed = (
        EstimateMarks(
            alt.Chart(table).encode(x), "cycles", y_axis, tooltip, _MODE_SERIES, ends=None
        )
        for table in map(style.rounded, (lines, points))
    )
    size = alt.Size("samples:Q", scale=alt.Scale(type="log", range=[15, 200]), legend=None)
    chart = alt.layer(
        fitted.line(),
        *style.marks_at({"Linux's default ceiling": CEILING_PAGES}, "pages"),
        timed.points(opacity=0.65).encode(size),
    ).properties(width=style.WIDTH, height=style.HEIGHT)
    return style.finish(
        chart,
        "The cost of a flush that invalidates one page at a time",
        _source_line(flushes),
        "Each line is our fit of a fixed cost plus a cost for each page.",
        "A larger point stands for more flushes.",
        "The deferred mode's CR3 write and refill come later, and are not counted.",
    )


def compile_chart(compiles: pd.DataFrame) -> style.Chart:
    """Returns a chart of what the deferred write adds to a compile, on each clock.

    Args:
        compiles: The published table `invpcid-compiles`.

    Example:
        >>> chart = compile_chart(sc.published("invpcid-compiles"))
    """
    seconds = compile_seconds(compiles).rename(columns=_CLOCK_NAMES)
    baseline = seconds[seconds.index == "invpcid"].mean()
    runs = seconds.reset_index().melt("mode", var_name="clock", value_name="seconds")
    runs["overhead"] = runs["seconds"] / runs["clock"].map(baseline) - 1
    runs["mode"] = runs["mode"].map(_MODE_NAMES)
    means = pd.DataFrame(
        {"clock": _CLOCK_NAMES[clock], "label": f"{estimate.value:+.2%}", **estimate.to_json()}
        for clock, estimate in deferred_overheads(compiles).items()
    ).rename(columns={"value": "overhead"})
    overhead = style.QUANTITIES["overhead"]
    axis = style.linear_axis(overhead)
    by_clock = functools.partial(in_rows, field="overhead", rows=list(_CLOCK_NAMES.values()))
    mean = by_clock(means, "clock", axis, {"clock": "Clock", "overhead": overhead})
    tooltip: dict[str, Quantity | str] = {
        "mode": "Mode",
        "seconds": Quantity("Seconds", ".2f"),
        "overhead": Quantity("Relative to the mean with INVPCID", "+.2%"),
    }
    dots = by_clock(runs, "clock", axis, tooltip, series=_MODE_SERIES, ends=None)
    chart = alt.layer(
        *style.marks_at({"": 0}, "overhead"),
        dots.points(size=40, opacity=0.55, yOffset=14),
        mean.intervals(color="black", strokeWidth=2),
        mean.base.mark_text(dy=-12).encode(x="overhead:Q", text="label:N"),
        mean.points(shape="diamond", color="black"),
    ).properties(width=style.WIDTH, height=260)
    return style.finish(
        chart,
        "What the deferred CR3 write adds to a kernel compile",
        _source_line(compiles),
        "Each dot is one compile, relative to the mean time with INVPCID.",
        "Black lines are our 95% intervals for the deferred CR3 write's overhead.",
    )


def _slider(name: str, label: str, value: int, top: int) -> alt.Parameter:
    if not 1 <= value <= top:
        raise SyscostError(f"{name} must be from 1 to {top:,}, not {value!r}.")
    control = alt.binding_range(min=1, max=top, step=1, name=f"{label} (assumed) ")
    return alt.param(name=name, value=value, bind=control)


def _heading(labelled: alt.Chart) -> alt.Chart:
    """Returns a panel's title as a mark, so that it can follow the sliders."""
    text: alt.Chart = labelled.mark_text(
        align="left", baseline="bottom", fontSize=12, fontWeight="bold"
    )
    return text.encode(x=alt.value(0), y=alt.value(-6), text="label:N")


def _costs_panel(flushes: pd.DataFrame, x: alt.X, break_even: str) -> style.Chart:
    """Returns the upper panel: what each mode adds to a flush of each size."""
    costs = fit_flushes(flushes)
    lines = pd.DataFrame(
        {"mode": name, "pages": pages, "extra": extra_cycles(costs, pages)}
        for name in _MODE_NAMES.values()
        for pages in _page_grid(flushes)
    )
    span = pd.Series([100, _MAX_ENTRIES * _MAX_REFILL_CYCLES], dtype=float)
    y_axis = style.log_axis(Quantity("Cycles on top of INVLPG", tick=","), span)
    base = alt.Chart(style.rounded(lines)).transform_calculate(
        cycles=f"datum.mode == '{_MODE_NAMES['invpcid']}' ? datum.extra : {_REFILL}"
    )
    curves = EstimateMarks(base.encode(x), "cycles", y_axis, {}, _MODE_SERIES, ends=None).line()
    verdict = alt.Chart(pd.DataFrame({"row": [0]})).transform_calculate(
        label=f"'The assumed refill costs ' + format({_REFILL}, ',') + ' cycles. ' + "
        f"'The modes break even at ' + format({break_even}, '.1f') + ' pages.'"
    )
    panel = alt.layer(curves, _crossing(x, break_even), _heading(verdict))
    return panel.properties(width=style.WIDTH, height=220)


def _crossing(x: alt.X, break_even: str) -> alt.Chart:
    """Returns a dashed rule at the break-even size."""
    rule: alt.Chart = (
        alt.Chart(pd.DataFrame({"row": [0]}))
        .transform_calculate(pages=break_even)
        .transform_filter("datum.pages > 0")
        .mark_rule(color=style.GUIDE, strokeDash=[4, 3], clip=True)
    )
    return rule.encode(x)


def _sizes_panel(flushes: pd.DataFrame, x: alt.X, break_even: str) -> style.Chart:
    """Returns the lower panel: how common each size of flush is, and its cheaper mode."""
    sizes = alt.Chart(style.rounded(flush_sizes(flushes))).transform_calculate(
        wins=f"datum.pages < {break_even}",
        mode=f"datum.wins ? '{_MODE_NAMES['invpcid']}' : '{_MODE_NAMES['deferred']}'",
    )
    share = Quantity("Share of the flushes", ".3%", "~p")
    y_axis = style.log_axis(share, pd.Series([1e-5, 1.0]))
    tooltip: dict[str, Quantity | str] = {
        "pages": _PAGES,
        "flush_share": share,
        "page_share": Quantity("Share of the pages flushed", ".2%"),
        "mode": "Cheaper mode",
    }
    drawn = EstimateMarks(sizes.encode(x), "flush_share", y_axis, tooltip, _MODE_SERIES, ends=None)
    points = drawn.points(size=60, opacity=0.9)
    verdict = (
        sizes.transform_calculate(
            won_flushes="datum.wins ? datum.flush_share : 0",
            won_pages="datum.wins ? datum.page_share : 0",
        )
        .transform_aggregate(won_flushes="sum(won_flushes)", won_pages="sum(won_pages)")
        .transform_calculate(
            label="'INVPCID is cheaper for ' + format(datum.won_flushes, '.1%') + "
            "' of the flushes, which hold ' + format(datum.won_pages, '.0%') + ' of the pages.'"
        )
    )
    panel = alt.layer(_crossing(x, break_even), _heading(verdict), points)
    return panel.properties(width=style.WIDTH, height=170)


def break_even_chart(flushes: pd.DataFrame, entries: int, cycles_per_refill: int) -> style.Chart:
    """Returns a chart of where INVPCID stops being cheaper than a refill, with two sliders.

    Args:
        flushes: The published table `invpcid-flushes`.
        entries, cycles_per_refill: The assumed refill, at which the sliders start.

    Example:
        >>> chart = break_even_chart(sc.published("invpcid-flushes"), 256, 20)
    """
    sliders = (
        _slider("entries", "Entries refilled", entries, _MAX_ENTRIES),
        _slider(
            "cycles_per_refill", "Cycles lost per refill", cycles_per_refill, _MAX_REFILL_CYCLES
        ),
    )
    costs = fit_flushes(flushes)
    fixed = extra_cycles(costs, 0)
    per_page = extra_cycles(costs, 1) - fixed
    break_even = f"max(0, ({_REFILL} - ({fixed:.2f})) / {per_page:.2f})"
    x = alt.X("pages:Q", **style.log_axis(_PAGES, flushes["pages"]))
    panels = (panel(flushes, x, break_even) for panel in (_costs_panel, _sizes_panel))
    return style.finish(
        alt.vconcat(*panels).add_params(*sliders),
        "Where INVPCID stops being cheaper than a deferred CR3 write",
        _source_line(flushes),
        "INVPCID's cost is fitted to the published figures. The sliders set the cost of refilling",
        "the TLB, which is assumed. In the lower panel, each size of flush in a kernel compile",
        "has the colour of the cheaper mode.",
    )
