"""Linked charts that share an x axis: hovering or brushing one marks them all."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import pandas as pd

from syscost.cards.words import setting_label
from syscost.charts import style
from syscost.charts.controls import Slider, attach, view_of
from syscost.charts.estimates import (
    THROUGH_ZERO,
    EstimateMarks,
    Series,
    axis_for_a_line_near_zero,
    extent_of,
)
from syscost.charts.style import nothing_to_chart
from syscost.core.errors import Kind, SyscostError, of_kind, unknown_name
from syscost.core.units import CACHES
from syscost.results.chart import check_axis, series_labels, without_repeats
from syscost.results.landmarks import Landmarks
from syscost.stats.summary import Analysis, ChartRequest, Curves, Summary

_PANEL_HEIGHT = 135
_COUNTER_PANELS = ("added_dtlb_walks", "treated_cycles_per_walk", "treated_llc_hit_ratio")
_TIMED_PANELS = ("cached_share", "added_cached_share")
_LOG_PANELS = ("overhead", "ns")
# An axis that hugged a steady share would make a landscape of its noise.
_LEAST_SPANS = {
    "cached_share": (-0.04, 1.04),
    "treated_cached_share": (-0.04, 1.04),
    "added_cached_share": (-0.05, 0.05),
}
_CUT = "To stay readable, an axis is not stretched to hold a wide interval, which may be cut off."
_LEFT_OUT = "A logarithmic panel leaves out points that may be 0 or less."
# Pointer events, which a finger makes too.
_DRAG = "[pointerdown, window:pointerup] > window:pointermove!"
_HOVER, _BRUSH = alt.selection_point("hover"), alt.selection_interval("brush")


def _setting_title(name: str, analysis: Analysis) -> str:
    # Only the shootdown experiment means a number of pages by this name.
    shared = None if name == "pages" else style.QUANTITIES.get(name)
    if declared := analysis.quantities.get(name, shared):
        return declared.short_title
    return name.upper() if name in ("pcid", *CACHES) else name.replace("_", " ").capitalize()


def _sliders(
    table: pd.DataFrame, names: Sequence[str], analysis: Analysis
) -> tuple[pd.DataFrame, list[Slider]]:
    """Returns each slider's step for every row, and the sliders."""
    steps, sliders = {}, []
    for name in dict.fromkeys(names):
        if table[name].isna().any():
            raise SyscostError(
                f"The setting {name!r} cannot be a slider, since some points lack it."
            )
        values = list(table[name].unique())
        labels = [setting_label(name, value, analysis.quantities.get(name)) for value in values]
        steps[f"at_{name}"] = table[name].map(values.index)
        sliders.append(Slider(name, _setting_title(name, analysis), labels))
    return pd.DataFrame(steps, table.index), sliders


def _y_axis(data: pd.DataFrame, y: str, analysis: Analysis) -> tuple[dict[str, Any], list[str]]:
    """Fixes the axis to all the data, so that a slider moves only the lines.

    It also returns notes on what the axis leaves out.
    """
    quantity = analysis.quantity(y)._replace(title="")
    estimates = data[[y, f"{y}_low", f"{y}_high"]]
    if y in _LOG_PANELS and (
        axis := axis_for_a_line_near_zero(quantity, estimates, data["series"])
    ):
        return axis, [THROUGH_ZERO]
    if y in _LOG_PANELS and (data[y].gt(0) & ~data[f"{y}_low"].le(0)).any():
        resolved = data[y].mask(data[f"{y}_low"] <= 0, data[y].max())
        axis = style.log_axis(quantity, resolved)
        notes = [_CUT] if data[f"{y}_high"].max() > axis["scale"].domain[1] else []
        return axis, notes + ([_LEFT_OUT] if data[f"{y}_low"].le(0).any() else [])
    extent = extent_of(estimates, every_value=False)
    least, most = _LEAST_SPANS.get(y, extent.domain())
    least, most = min(least, extent.least), max(most, extent.most)
    is_cut = data[f"{y}_low"].min() < least or data[f"{y}_high"].max() > most
    return style.linear_axis(quantity, (least, most)), [_CUT] if is_cut else []


def _panel(
    base: alt.Chart,
    data: pd.DataFrame,
    x: str,
    y: str,
    quantities: Sequence[str],
    behind: Sequence[alt.Chart],
    analysis: Analysis,
) -> tuple[style.Chart, list[str]]:
    across = (
        analysis.quantity(x) if y == quantities[-1] else analysis.quantity(x)._replace(title="")
    )
    marks = base.encode(x=alt.X(f"{x}:Q", **style.log_axis(across, data[x])))
    y_axis, notes = _y_axis(data, y, analysis)
    if y == "overhead" and y_axis["scale"]._get("type") == "log":
        # A point with no interval, as after one round, goes by its value.
        marks = marks.transform_filter(f"(isValid(datum.{y}_low) ? datum.{y}_low : datum.{y}) > 0")
    names = list(data["series"].unique())
    figures = {name: analysis.quantity(name) for name in (x, *quantities)}
    drawn = EstimateMarks(
        marks,
        y,
        y_axis,
        {**({"series": "Line"} if any(names) else {}), **figures},
        Series("series", names, any(names)),
        ends=(f"{y}_low", f"{y}_high"),
    )
    brushed = alt.condition(_BRUSH, alt.value(1), alt.value(0.2))
    layers = [
        *behind,
        drawn.line(opacity=0.7).properties(name=view_of("brush", y)),
        drawn.intervals(opacity=0.5),
        marks.mark_rule(color="black").transform_filter(_HOVER, empty=False),
        drawn.points(size=40).encode(opacity=brushed).properties(name=view_of("hover", y)),
    ]
    heading = alt.Title(
        analysis.quantity(y).title, anchor="start", fontSize=12, offset=3, frame="group"
    )
    panel: style.Chart = alt.layer(*layers, title=heading, width=style.WIDTH, height=_PANEL_HEIGHT)
    return panel, notes


def _links(x: str) -> list[alt.TopLevelSelectionParameter]:
    pointing = {"nearest": True, "on": "pointerover", "clear": "pointerout"}
    selections: dict[str, Any] = {
        "brush": {"type": "interval", "encodings": ["x"], "on": _DRAG, "translate": _DRAG},
        "hover": {"type": "point", "fields": [x], **pointing},
    }
    return [alt.TopLevelSelectionParameter(name=n, select=s) for n, s in selections.items()]


def usual_axis(summary: Summary, table: pd.DataFrame) -> str:
    """Returns the axis of the run's own chart, or else the rate."""
    params = {row.point: row.params for row in summary.rows if row.point in table.index}
    asked = ChartRequest(table, None, None, params, summary.derived.figures, summary.is_comparison)
    choice = summary.analysis.chart(asked) if len(table) else None
    return choice.x if isinstance(choice, Curves) else "syscalls_per_s"


def with_timed_reads(table: pd.DataFrame, quantities: Sequence[str]) -> list[str]:
    """Puts the cached share in the place of an LLC hit ratio that no counter gave."""
    stand_ins = {f"{side}llc_hit_ratio": f"{side}cached_share" for side in ("", "treated_")}
    return [
        stand_ins[name] if name not in table and stand_ins.get(name) in table else name
        for name in quantities
    ]


def usual_panels(table: pd.DataFrame) -> list[str]:
    """Returns the time or overhead, then any counters or else the shares from timed reads."""
    timed = "refill_ns" in table and table["refill_ns"].notna().all()
    has_calls = "syscalls_per_s" in table and "overhead" in table
    times = ["overhead", "refill_ns" if timed else "added_ns"] if has_calls else ["ns"]
    shares = () if "treated_llc_hit_ratio" in table else _TIMED_PANELS
    return times + [n for n in (*_COUNTER_PANELS, *shares) if n in table and table[n].notna().any()]


def _check(table: pd.DataFrame, x: str, quantities: Sequence[str], analysis: Analysis) -> None:
    if table.empty or not quantities:
        raise SyscostError("Panels need at least one quantity, and a point with those settings.")
    if "syscalls_per_s" not in table and x == "syscalls_per_s":
        raise SyscostError(
            "This run has no syscall rate for the horizontal axis. "
            "Give panels another column as x, or use chart()."
        )
    check_axis(x, table, analysis, estimates_only=False)
    for y in quantities:
        check_axis(y, table, analysis, estimates_only=True)


def panels_chart(
    summary: Summary,
    table: pd.DataFrame,
    x: str,
    quantities: Sequence[str],
    landmarks: Landmarks,
    sliders: Sequence[str] = (),
    shaded: pd.DataFrame | None = None,
    title: str | None = None,
) -> style.Chart:
    """Draws a panel for each quantity, linked along the axis `x`.

    `shaded` has bands to draw behind them: the columns `start`, `end` and `label`, in units of `x`.
    """
    analysis = summary.analysis
    if table.empty and (unavailable := of_kind(Kind.UNAVAILABLE, summary.warnings)):
        return nothing_to_chart(unavailable)
    _check(table, x, quantities, analysis)
    settings, quantities = list(summary.rows[0].params), list(dict.fromkeys(quantities))
    if unknown := [name for name in sliders if name not in settings]:
        raise unknown_name("setting", unknown[0], settings)

    table = table[table[x] > 0]
    positions, controls = _sliders(table, sliders, analysis)
    bounds = [y + suffix for y in quantities for suffix in ("", "_low", "_high")]
    lines = [name for name in settings if name not in sliders]
    series = series_labels(table, lines, x, analysis.quantities)
    table, left_out = without_repeats(table.assign(series=series), x, ["series", *sliders])
    caches = [name for name in sliders if name in CACHES and analysis.quantity(x).tick == "size"]
    data = table[list(dict.fromkeys([x, *bounds, "series", *caches]))].join(positions)
    base = alt.Chart(style.compact(data))
    for slider in controls:
        base = base.transform_filter(f"datum.at_{slider.name} == {slider.step}")

    placed, rows = landmarks.place(table, x), []
    notes = ["Vertical bars are 95% intervals.", *left_out]
    for y in quantities:
        first = y == quantities[0]
        behind = [*_shading(shaded, first), *placed.layers(labelled=first)]
        behind += _slid_caches(base, caches, first)
        panel, axis_notes = _panel(base, data, x, y, quantities, behind, analysis)
        rows.append(panel)
        notes += axis_notes
    above = [slider.row() for slider in controls]
    chart = alt.vconcat(*above, *rows, spacing=6)
    attach(chart, *_links(x), *(slider.parameter() for slider in controls))
    if any(name.endswith("cached_share") for name in quantities):
        notes.append("The cached share comes from timing reads, and not from a hardware counter.")
    return style.finish(
        chart,
        title or f"The sweep's results, by {analysis.quantity(x).in_a_sentence}",
        style.source_of(summary, table),
        *dict.fromkeys(notes),
        style.shared_core_note(summary, table, *quantities),
    )


def _slid_caches(base: alt.Chart, caches: Sequence[str], labelled: bool) -> list[alt.Chart]:
    """Marks each cache whose size is on a slider, so that the mark moves with it."""
    layers = []
    for name in caches:
        at = base.transform_aggregate(size=f"max({name})").encode(x="size:Q")
        layers.append(at.mark_rule(color=style.GUIDE, strokeDash=[4, 3], clip=True))
        words = at.mark_text(color=style.GUIDE, baseline="bottom", text=name.upper())
        layers += [words.encode(y=alt.value(-2))] if labelled else []
    return layers


def _shading(shaded: pd.DataFrame | None, labelled: bool) -> list[alt.Chart]:
    if shaded is None or shaded.empty:
        return []
    # Neighbouring labels take turns at two heights, so that they cannot overlap.
    base = alt.Chart(
        style.rounded(shaded.assign(lowered=shaded["start"].rank(method="first") % 2 == 0))
    )
    band = base.mark_rect(color="#F0E442", opacity=0.3).encode(x="start:Q", x2="end:Q")
    label = base.mark_text(
        baseline="top", align="left", dx=2, dy=alt.expr("datum.lowered ? 12 : 0"), fontWeight="bold"
    )
    return [
        band,
        *([label.encode(x="start:Q", y=alt.value(3), text="label:N")] if labelled else []),
    ]
