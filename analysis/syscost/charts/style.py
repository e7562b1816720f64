"""The one chart style: axes with units, safe colours, and provenance under the title."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from syscost.cards.words import source_line
from syscost.charts.controls import make_legends_pick
from syscost.charts.description import describe
from syscost.charts.palette import PALETTE as PALETTE, families, looks
from syscost.charts.renderer import drawable, enable_renderer
from syscost.core.quantities import COMMON_QUANTITIES, Quantity
from syscost.experiments.catalog import EXPERIMENTS
from syscost.stats.summary import Analysis, Summary

QUANTITIES = COMMON_QUANTITIES | {
    name: quantity
    for experiment in EXPERIMENTS.values()
    for name, quantity in experiment.quantities.items()
    if name not in COMMON_QUANTITIES
}
PREDICTION_ERROR = Quantity("Relative error (predicted minus measured)", "+.1%", "+~p")
WIDTH, HEIGHT = 560, 300
GUIDE, BAND = "#666666", "#e8e8e8"
_SHAPES = [
    *("circle", "square", "triangle-up", "diamond"),
    *("cross", "triangle-down", "triangle-right", "triangle-left"),
]
_DASHES = [[1, 0], [6, 3], [2, 2], [8, 3, 2, 3]]
_SUBTITLE_CHARACTERS, _SHORT_LABEL = 115, 28

Chart = alt.Chart | alt.LayerChart | alt.FacetChart | alt.VConcatChart | alt.HConcatChart


def quantity_of(name: str, experiment: str) -> Quantity:
    """Returns a quantity in the words of the named experiment."""
    return EXPERIMENTS.get(experiment, Analysis(quantities=QUANTITIES)).quantity(name)


def _vega_format(value: str, layout: str) -> str:
    """Returns a Vega expression that writes `value` in a d3 format, or as a size such as 64 KiB."""
    if layout != "size":
        return f"format({value}, '{layout}')"
    larger = (
        f"{value} >= {1 << shift} ? format({value} / {1 << shift}, '.4~r') + ' {unit}' : "
        for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB"))
    )
    return f"({''.join(larger)}{value} + ' B')"


def log_axis(quantity: Quantity, values: "pd.Series[float]") -> dict[str, Any]:
    """Returns a log scale and its axis for the positive values, as options for `alt.X`."""
    positive = values[values > 0]
    low, high = (positive.min() / 1.4, positive.max() * 1.4) if len(positive) else (1, 10)
    powers = np.arange(
        np.floor(np.log(low) / np.log(quantity.ratio)), np.log(high) / np.log(quantity.ratio) + 1
    )
    multiples = (1, 2, 5) if quantity.ratio == 10 and high / low < 300 else (1,)
    ticks = [float(f"{m * quantity.ratio**p:.12g}") for p in powers for m in multiples]
    scale = alt.Scale(type="log", domain=[float(f"{low:.4g}"), float(f"{high:.4g}")], nice=False)
    return {"scale": scale, "axis": _axis(quantity, values=[t for t in ticks if low <= t <= high])}


def log_axis_through_zero(quantity: Quantity, values: pd.DataFrame, noise: float) -> dict[str, Any]:
    """Returns a scale and its axis that are linear within about `noise` of 0, and log beyond."""
    low, high = (
        float(f"{1.4 * end:.4g}")
        for end in (min(values.min().min(), -noise), max(values.max().max(), noise))
    )
    first = round(np.log10(noise))
    powers = [float(f"1e{p}") for p in range(first, int(np.log10(max(high, -low))) + 1)]
    ticks = [tick for tick in sorted([0, *powers, *(-p for p in powers)]) if low <= tick <= high]
    scale = alt.Scale(type="symlog", constant=float(f"1e{first}"), domain=[low, high], nice=False)
    return {"scale": scale, "axis": _axis(quantity, values=ticks)}


def linear_axis(quantity: Quantity, domain: Sequence[float] | None = None) -> dict[str, Any]:
    """Returns a linear scale and its axis, as options for `alt.X`."""
    scale = alt.Scale(domain=list(domain)) if domain else alt.Scale()
    return {"scale": scale, "axis": _axis(quantity, tickCount=7)}


def _axis(quantity: Quantity, **options: Any) -> alt.Axis:
    label = _vega_format("datum.value", quantity.tick)
    return alt.Axis(title=quantity.title, labelExpr=label, **options)


def _legend(names: Sequence[str], shown: bool, headroom: int) -> alt.Legend | None:
    """Returns a legend above the plot, which leaves `headroom` pixels for labels under it."""
    columns = 4 if max(map(len, names), default=0) <= _SHORT_LABEL else 2
    options: dict[str, Any] = {"labelLimit": 300, "symbolOpacity": 1, "symbolLimit": 0}
    legend = alt.Legend(title=None, orient="top", columns=columns, offset=14 + headroom, **options)
    return legend if shown else None


def colours(field: str, names: Sequence[str], legend: bool = True, headroom: int = 0) -> alt.Color:
    """Returns a colour encoding in syscost's palette.

    A name that syscost's own charts use, such as `flush`, has the colour that it has there. Past
    eight names the colours repeat.

    Args:
        field: The column that holds the names.
        names: The names, in the legend's order.
        legend: Whether there is a legend.
        headroom: The pixels to leave between the legend and the plot.

    Example:
        >>> colour = colours("mode", ["invpcid", "deferred"])
    """
    scale = alt.Scale(domain=list(names), range=[PALETTE[look.place] for look in looks(names)])
    return alt.Color(f"{field}:N", scale=scale, legend=_legend(names, legend, headroom))


def line_colours(
    field: str, names: Sequence[str], legend: bool = True, headroom: int = 0
) -> alt.Color:
    """Returns `colours` in which related lines share one. `shapes` and `dashes` tell them apart."""
    shared = [PALETTE[look.place] for look in looks(families(names))]
    return colours(field, names, legend, headroom).scale(domain=list(names), range=shared)


def shapes(field: str, names: Sequence[str], legend: bool = True, headroom: int = 0) -> alt.Shape:
    """Returns a shape encoding that, with `line_colours`, gives each name its own marker."""
    # A repeat skips four shapes, and so does not take the shape of the next colour.
    steps = (place + 4 * repeat + repeat // 2 for place, repeat in looks(families(names)))
    scale = alt.Scale(domain=list(names), range=[_SHAPES[step % len(_SHAPES)] for step in steps])
    shown = _legend(names, legend, headroom)
    if shown and dashes(field, names):
        shown.symbolStrokeWidth = 0  # A marker's outline would be dashed too.
    return alt.Shape(f"{field}:N", scale=scale, legend=shown)


def dashes(field: str, names: Sequence[str]) -> dict[str, Any]:
    """Returns an encoding that dashes each line whose colour is a repeat, if there is any."""
    repeats = [look.repeat for look in looks(families(names))]
    if not any(repeats):
        return {}
    scale = alt.Scale(domain=list(names), range=[_DASHES[n % len(_DASHES)] for n in repeats])
    return {"strokeDash": alt.StrokeDash(f"{field}:N", scale=scale, legend=None)}


def with_tooltip(
    marks: alt.Chart,
    fields: Mapping[str, Quantity | str],
    intervals: Mapping[str, tuple[str, str]] | None = None,
) -> alt.Chart:
    """Returns the marks with a tooltip.

    Each field has a quantity, or a title if it is text. `intervals` names a field's two ends.
    """
    texts: dict[str, Any] = {}
    lines = []
    for number, (field, what) in enumerate(fields.items()):
        if isinstance(what, str):
            lines.append(alt.Tooltip(f"{field}:N", title=what))
        else:
            texts[f"tip{number}"] = _tooltip_text(field, what, (intervals or {}).get(field))
            lines.append(alt.Tooltip(f"tip{number}:N", title=what.title))
    tipped: alt.Chart = marks.transform_calculate(**texts).encode(tooltip=lines)
    return tipped


def _tooltip_text(field: str, quantity: Quantity, ends: tuple[str, str] | None) -> str:
    layout = "size" if quantity.tick == "size" else quantity.exact
    value, *bounds = (f"datum[{json.dumps(name)}]" for name in (field, *(ends or ())))
    text = _vega_format(value, layout)
    if bounds:
        known = " && ".join(f"isValid({bound})" for bound in bounds)
        span = " + ' to ' + ".join(_vega_format(bound, layout) for bound in bounds)
        text += f" + ({known} ? ' (' + {span} + ')' : ' (no interval)')"
    return f"isValid({value}) ? {text} : 'unknown'"


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Returns a table with five significant figures, which keeps a notebook small."""
    table = table.copy()
    for name in table.select_dtypes("float").columns:
        table[name] = table[name].map(lambda value: float(f"{value:.5g}"))
    return table


def compact(table: pd.DataFrame) -> alt.InlineData:
    """Returns a wide table as CSV data, which takes a tenth of the room of JSON in a notebook."""
    numbers = dict.fromkeys(map(str, table.select_dtypes("number").columns), "number")
    layout = alt.CsvDataFormat(type="csv", parse=numbers)
    return alt.InlineData(values=drawable(rounded(table)).to_csv(index=False), format=layout)


def marks_at(positions: dict[str, float], field: str, on_left: bool = False) -> list[alt.Chart]:
    """Returns labelled vertical lines at places on a chart's x axis."""
    if not positions:
        return []
    base = alt.Chart(pd.DataFrame({field: positions.values(), "label": positions.keys()})).encode(
        x=f"{field}:Q"
    )
    beside: dict[str, Any] = {"align": "right", "dx": -4} if on_left else {"align": "left", "dx": 4}
    return [
        base.mark_rule(color=GUIDE, strokeDash=[4, 3], clip=True),
        base.mark_text(color=GUIDE, baseline="top", clip=True, **beside).encode(
            y=alt.value(3), text="label:N"
        ),
    ]


def zero_line() -> alt.Chart:
    """Returns a horizontal line at 0."""
    line: alt.Chart = alt.Chart(pd.DataFrame({"zero": [0]})).mark_rule(color=GUIDE)
    return line.encode(y=alt.datum(0))


def upright_zero_line() -> alt.Chart:
    """Returns a vertical line at 0, which also makes the x axis reach 0."""
    line: alt.Chart = alt.Chart(pd.DataFrame({"zero": [0]})).mark_rule(color=GUIDE)
    return line.encode(x="zero:Q")


def source_of(summary: Summary, table: pd.DataFrame) -> str:
    """Returns the source line of the charted rows, which may be narrower than the run's."""
    provenance = " and ".join(sorted(set(table["provenance"])))
    return source_line(provenance, summary.host, summary.credit)


def shared_core_note(summary: Summary, table: pd.DataFrame, *quantities: str) -> str:
    """Returns a sentence on the charted points that a shared core has moved, or "" if none."""
    rows = [row for row in summary.rows if row.point in table.index]
    shares = [row.excess(name) for row in rows for name in row.moved(quantities)[:1]]
    if not shares:
        return ""
    known = pd.Series(shares).dropna()
    size = f", by about {known.median():+.0%}" if len(known) > len(shares) / 2 else ""
    return f"A shared core may have moved {len(shares)} of these {len(rows)} points{size}."


def stacked(*charts: Chart) -> Chart:
    """Sets finished charts one above the other, each with its own legend."""
    both: alt.VConcatChart = alt.vconcat(*charts, spacing=28).resolve_scale(
        color="independent", shape="independent"
    )
    return both.properties(description=" ".join(str(chart.description) for chart in charts))


def finish(chart: Chart, title: str, source: str, *notes: str) -> Chart:
    """Adds the title, the provenance and a description, and makes the legends answer clicks."""
    enable_renderer()
    lines = [
        line
        for text in (source, " ".join(notes))
        for line in textwrap.wrap(text, _SUBTITLE_CHARACTERS)
    ]
    heading = alt.Title(
        title, subtitle=lines, anchor="start", fontSize=15, subtitleColor="#555555", offset=10
    )
    # `properties` would copy every layer.
    finished = chart.copy(deep=False)
    finished.description = " ".join([f"{title}. {source}", *describe(chart), *notes])
    finished.title = heading
    finished = drawable(finished)
    make_legends_pick(finished)
    return finished


def nothing_to_chart(reasons: Sequence[str]) -> Chart:
    """Returns an empty chart whose subtitle says why there is nothing to draw."""
    blank = alt.Chart(pd.DataFrame({"blank": []}), width=WIDTH, height=1).mark_point()
    return finish(blank, "Nothing to chart", *reasons)
