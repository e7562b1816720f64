"""Draws a run or a comparison as its experiment chooses: as curves, as bars, or as misses."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import altair as alt
import numpy as np
import pandas as pd

from syscost.cards.words import setting_label, time_unit
from syscost.charts import style
from syscost.charts.estimates import (
    THROUGH_ZERO,
    EstimateMarks,
    Series,
    axis_for_a_line_near_zero,
    clamped,
    extent_of,
    in_rows,
)
from syscost.charts.style import QUANTITIES, nothing_to_chart
from syscost.core.errors import Kind, SyscostError, of_kind, unknown_name
from syscost.core.quantities import COMMON_QUANTITIES, Quantity, fraction
from syscost.core.units import counted, format_number
from syscost.readers.report import LATENCIES
from syscost.results.landmarks import Landmarks
from syscost.stats.counters import COUNTER_QUANTITIES
from syscost.stats.summary import Analysis, Bars, ChartRequest, Curves, Misses, Summary

# These move together along a sweep, so none of them names a line when another is the x axis.
_PACE = {"rate", "reads", "bytes_between_calls", "syscalls_per_s"}
# The zoom shows the points of a typical server's overhead and below.
_ZOOM = 0.1

_ROW_HEIGHT = 26
_GOOD, _WIDEST = 0.1, 0.5
_TIMES = {"ns": "Baseline time", "treated_ns": "Treated time", "added_ns": "Added time"}
_TIMES |= {f"{name}_ns": f"Baseline {name} latency" for name in LATENCIES}
_TIMES |= {f"treated_{name}_ns": f"Treated {name} latency" for name in LATENCIES}
_LATENCY_CHANGES = {f"{name}_change": f"{name} latency" for name in LATENCIES}


def run_chart(
    summary: Summary,
    table: pd.DataFrame,
    x: str | None,
    y: str | None,
    zoom: bool,
    log: bool | None,
    landmarks: Landmarks,
) -> style.Chart:
    """Draws some of a run's rows, in the kind of chart that its experiment chooses for them."""
    unavailable = of_kind(Kind.UNAVAILABLE, summary.warnings)
    if unavailable and (table.empty or (y and y not in table)):
        return nothing_to_chart(unavailable)
    if table.empty:
        raise SyscostError("No measured point has those settings, so there is nothing to chart.")
    # Some charts have no use for x, and would pass over a misspelling.
    if x is not None and x not in [*summary.rows[0].params, *summary.analysis.quantities]:
        check_axis(x, table, summary.analysis, estimates_only=False)

    params = {row.point: row.params for row in summary.rows if row.point in table.index}
    asked = ChartRequest(table, x, y, params, summary.derived.figures, summary.is_comparison)
    choice = summary.analysis.chart(asked)
    if isinstance(choice, Curves):
        return _curves_chart(summary, table, choice, landmarks, log, zoom)
    labels = series_labels(table, choice.settings, "", summary.analysis.quantities)
    if choice.labels is not None:
        labels = (choice.labels + ", " + labels).str.removesuffix(", ")
    if isinstance(choice, Bars):
        return _bars_chart(summary, table, choice.y, labels, choice.title)
    return _misses_chart(summary, table, choice, labels)


def series_labels(
    table: pd.DataFrame, settings: Sequence[str], x: str, declared: Mapping[str, Quantity] = {}
) -> "pd.Series[str]":
    """Names each row by the fewest settings that tell the lines apart."""
    along_x = _PACE if x in _PACE and "syscalls_per_s" in table else {x, "bytes_between_calls"}
    # Reads that were chosen to give a rate follow from the other settings.
    if "syscalls_per_s" in table and "rate" in table and table["rate"].notna().all():
        along_x = along_x | {"reads"}
    chosen: list[str] = []
    for name in (s for s in settings if s not in along_x and s in table):
        distinct = len(table.drop_duplicates(chosen)) if chosen else 1
        if len(table.drop_duplicates([*chosen, name])) > distinct:
            chosen.append(name)
    rows = table[chosen].to_dict("records") if chosen else [{}] * len(table)
    labels = [
        ", ".join(
            setting_label(str(k), v, declared.get(str(k))) for k, v in row.items() if pd.notna(v)
        )
        for row in rows
    ]
    return pd.Series(labels, table.index)


def check_axis(name: str, table: pd.DataFrame, analysis: Analysis, estimates_only: bool) -> None:
    """Refuses a name that is no column of the table that can be drawn on an axis."""
    named = dict.fromkeys([*COMMON_QUANTITIES, *analysis.quantities, *sorted(COUNTER_QUANTITIES)])
    possible = [q for q in named if (f"{q}_low" if estimates_only else q) in table]
    if name not in possible:
        raise unknown_name("axis", name, possible)


def without_repeats(
    table: pd.DataFrame, x: str, lines: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Drops the points that lap their working set, which would stack at its size. With a note."""
    if x != "bytes_between_calls" or "reads" not in table:
        return table, []
    repeats = table.sort_values("reads", kind="stable").duplicated([*lines, x])
    lapping = counted(repeats.sum(), "point")
    note = f"The chart leaves out {lapping} whose extra reads only repeat the same bytes."
    return table.drop(repeats.index[repeats]), [note] if repeats.any() else []


def _curves_chart(
    summary: Summary,
    table: pd.DataFrame,
    curves: Curves,
    landmarks: Landmarks,
    log: bool | None,
    zoom: bool,
) -> style.Chart:
    """Draws estimates against one setting, with a line for each combination of the others."""
    analysis, x, y, guides = summary.analysis, curves.x, curves.y, dict(curves.guides)
    table = table if curves.table is None else curves.table
    check_axis(x, table, analysis, estimates_only=False)
    check_axis(y, table, analysis, estimates_only=True)
    up = analysis.quantity(y)
    if x == y:
        raise SyscostError(
            f"Both axes would be {x!r}. The first argument is y, and the second is x."
        )
    series = series_labels(table, list(summary.rows[0].params), x, analysis.quantities)
    table = table.assign(series=table.get("line", series))
    table, notes = without_repeats(table.dropna(subset=y), x, ["series"])
    data = table[[x, y, "series"]].assign(low=table[f"{y}_low"], high=table[f"{y}_high"])
    has_bars = data[["low", "high"]].notna().any(axis=None)
    notes.insert(0, "Vertical bars are 95% intervals." if has_bars else "No point has an interval.")
    at_zero, data = data[data[x] <= 0], data[~(data[x] <= 0)]
    levels = at_zero if x == "wss" else at_zero[:0]
    if len(levels):
        notes.append("A level dashed line shows the value with no working set.")
    elif len(at_zero):
        notes.append(
            f"The chart leaves out {counted(len(at_zero), 'point')} at 0 on the horizontal axis."
        )
    if data.empty:
        raise SyscostError(
            f"No point has both a value of {y!r} and a value of {x!r} above 0, "
            "so there is nothing to chart."
        )

    extra = []
    # A point that may well be 0 would stretch a log axis over decades of noise.
    resolved = (data[y] > 0) & ~(data["low"] <= 0)
    is_log = (up.log if log is None else log) and not zoom and resolved.any()
    every = pd.concat([data, levels])
    through_zero = axis_for_a_line_near_zero(up, every[[y, "low", "high"]], every["series"])
    if is_log and log is None and through_zero:
        y_axis = through_zero
        notes.append(THROUGH_ZERO)
        extra.append(style.zero_line())
    elif is_log:
        if not resolved.all():
            notes.append(
                f"The logarithmic axis leaves out {counted((~resolved).sum(), 'point')} that may "
                "be 0 or less. Use chart(zoom=True) to see the points near 0."
            )
        data = data[resolved]
        y_axis = style.log_axis(up, pd.concat([data, levels])[y])
    else:
        extent = extent_of(data[[y, "low", "high"]], every_value=False)
        # Where every interval fits, the browser rounds the axis off.
        whole = extent.domain() if extent.notes else None
        y_axis = style.linear_axis(up, _zoomed(data[y], up) if zoom else whole)
        notes += [] if zoom else extent.notes
        extra.append(style.zero_line())

    # The horizontal axis spans only the points that are left, and a mark must lie on it.
    first, last = data[x].min(), data[x].max()
    guides = {label: at for label, at in guides.items() if first <= at <= last}
    placed = landmarks.place(table[table[x].between(first, last)], x)
    # Beyond the last point there is no room for a label.
    on_left = curves.guides_on_left or last in guides.values()
    extra[:0] = [*style.marks_at(guides, x, on_left), *placed.layers()]
    shown = {*data["series"], *levels["series"]}
    names = [name for name in table["series"].unique() if name in shown]
    across = analysis.quantity(x)
    x_axis = style.linear_axis(across) if across.ratio == 1 else style.log_axis(across, data[x])
    drawn = EstimateMarks(
        alt.Chart(style.rounded(data)).encode(x=alt.X(f"{x}:Q", **x_axis)),
        y,
        y_axis,
        {**({"series": "Line"} if any(names) else {}), x: across, y: up},
        Series("series", names, any(names), placed.headroom),
    )
    if len(levels):
        flat = replace(drawn, base=alt.Chart(style.rounded(levels)))
        extra.append(flat.levels(strokeDash=[6, 4]))
    chart = alt.layer(drawn.line(), drawn.intervals(), *extra, drawn.points())
    title = f"{up.short_title}, by {across.in_a_sentence}"
    sized = chart.properties(width=style.WIDTH, height=style.HEIGHT)
    source = style.source_of(summary, table)
    notes = [*notes, style.shared_core_note(summary, table, y)]
    return style.finish(sized, title + (", near zero" if zoom else ""), source, *notes)


def _zoomed(values: "pd.Series[float]", up: Quantity) -> tuple[float, float]:
    """Returns a range about zero that keeps every negative value."""
    top = (
        min(_ZOOM, values.max() * 1.1) if up.is_fraction else float(np.quantile(values.abs(), 0.4))
    )
    top = max(top, values.min() * 2, -values.min() / 4, 1e-3)
    return float(f"{min(values.min() * 1.25, -top / 5):.3g}"), float(f"{top:.3g}")


def _bars_chart(
    summary: Summary, table: pd.DataFrame, y: str, labels: "pd.Series[str]", title: str = ""
) -> style.Chart:
    """Draws one estimate for each of a few points, as labelled bars."""
    check_axis(y, table, summary.analysis, estimates_only=True)
    quantity = summary.analysis.quantity(y)
    data = table[[y, f"{y}_low", f"{y}_high"]].assign(point=labels).dropna(subset=y)
    if data.empty:
        raise SyscostError(f"No point has a value of {y!r}, so there is nothing to chart.")

    def written(value: float) -> str:
        if quantity.is_fraction:
            return f"{value:.1%}"
        return (
            f"{format_number(value)} {y.rpartition('_')[2] if y.endswith(('ns', 'cycles')) else ''}"
        )

    extent = extent_of(data.iloc[:, :3])
    ends = data[[y, f"{y}_high"]].max(axis=1).clip(0, extent.most)
    drawn = in_rows(
        data.assign(label=data[y].map(written), end=ends),
        "point",
        style.linear_axis(quantity, extent.domain(above=0.2)),
        {"point": "Settings", y: quantity},
        field=y,
        ends=(f"{y}_low", f"{y}_high"),
        labelLimit=300,
    )
    # A label would be struck through by an interval that runs off the edge.
    lift = alt.expr(f"datum[{json.dumps(y + '_high')}] > 1.001 * datum.end ? -7 : 0")
    chart = alt.layer(
        *drawn.bars_with_intervals(height=18),
        drawn.base.mark_text(align="left", dx=6, dy=lift).encode(x="end:Q", text="label:N"),
    ).properties(width=style.WIDTH - 80, height=_ROW_HEIGHT * len(data))
    source = style.source_of(summary, table)
    heading = title or quantity.short_title
    notes = [*extent.notes, style.shared_core_note(summary, table, y)]
    return style.finish(chart, heading, source, "Black lines are 95% intervals.", *notes)


def _misses_chart(
    summary: Summary, table: pd.DataFrame, misses: Misses, labels: "pd.Series[str]"
) -> style.Chart:
    """Draws how far each point lies from what some rules predict for it."""
    data = misses.table.astype({"low": float, "high": float})
    data.insert(0, "loop", data.pop("point").map(labels))

    quantity = style.PREDICTION_ERROR
    drawn = in_rows(
        data,
        "loop",
        clamped(style.linear_axis(quantity, (-_WIDEST, _WIDEST))),
        {"loop": "Loop", "rule": "What is predicted", "value": quantity},
        series=Series("rule", list(data["rule"].unique())),
        labelLimit=320,
        grid=True,
    )
    band = alt.Chart(pd.DataFrame({"low": [-_GOOD], "high": [_GOOD]})).mark_rect(color=style.BAND)
    chart = alt.layer(
        band.encode(x="low:Q", x2="high:Q"), drawn.intervals(), drawn.points(size=55, opacity=0.9)
    ).properties(width=style.WIDTH - 140, height=24 * data["loop"].nunique())
    return style.finish(
        chart,
        misses.title,
        style.source_of(summary, table),
        f"The grey band marks errors within ±{_GOOD:.0%}, and lines are 95% intervals.",
        f"An error beyond ±{_WIDEST:.0%} is drawn at the edge.",
    )


def _timing_rows(table: pd.DataFrame, quantity: str) -> pd.DataFrame:
    """Returns the known estimates of one quantity, each under the name of its row in a chart."""
    names = table.assign(time=_LATENCY_CHANGES.get(quantity, table["time"]))["time"]
    names += ": " + table["label"] if "label" in table else ""
    columns = {quantity: "value", f"{quantity}_low": "low", f"{quantity}_high": "high"}
    figures = table.reindex(columns=list(columns)).rename(columns=columns).astype(float)
    return figures.set_axis(names).dropna(subset="value")


def timings_chart(table: pd.DataFrame, quantity: str | None) -> style.Chart:
    """Draws one estimate for each kind of time, from a comparison of two sets of timings.

    By default that is the overhead, and the changes in latency follow it.
    """
    shown = [quantity] if quantity else ["overhead", *_LATENCY_CHANGES]
    figures = pd.concat(_timing_rows(table, name) for name in shown)
    if figures.empty:
        why = f"No value of {shown[0]!r} is known. Print the comparison to see why."
        return nothing_to_chart([why])
    if quantity in _TIMES:
        unit, size = time_unit(figures["value"].abs().max())
        figures, axis = figures / size, Quantity(f"{_TIMES[quantity]} ({unit})")
    elif quantity in _LATENCY_CHANGES:
        axis = fraction("Change in latency")
    else:
        axis = QUANTITIES[shown[0]]
    extent = extent_of(figures)
    across = style.linear_axis(axis, extent.domain())
    drawn = in_rows(
        figures.assign(time=figures.index), "time", across, {"time": "Time", "value": axis}
    )
    layers = [drawn.intervals(), style.upright_zero_line(), drawn.points(size=60, clip=False)]
    chart = alt.layer(*layers, width=style.WIDTH, height=30 * len(figures))
    note = "Lines are 95% intervals. A timing that was not repeated has no interval."
    return style.finish(
        chart,
        "Treated against baseline",
        "Measured by other tools.",
        note,
        *extent.notes,
    )
