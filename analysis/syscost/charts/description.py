"""Puts a chart into words: its axes and their ranges, its lines or bars, and what is marked.

It reads the chart itself, so the words cannot drift from the picture.
"""

import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import altair as alt
import pandas as pd

from syscost.core.units import format_number, format_size

_MOST_LISTED = 12
_NO_DATA = pd.DataFrame()
_AXES = {"x": "Horizontal axis", "y": "Vertical axis"}


class Layer(NamedTuple):
    """One layer, with its channels as they stand in the specification."""

    chart: alt.Chart
    kind: str
    channels: dict[str, dict[str, Any]]
    data: pd.DataFrame
    # Whether the browser filters or changes the data before drawing it.
    transformed: bool
    panel_title: str

    def column(self, channel: str) -> "pd.Series[Any] | None":
        """Returns a channel's values, or None where the browser works them out, as for a count."""
        found = self.channels.get(channel, {})
        held = "aggregate" not in found and found.get("field") in self.data
        return self.data[str(found["field"])] if held else None

    def write(self, channel: str, value: float) -> str:
        """Writes a value as the channel's axis would."""
        axis = self.channels[channel].get("axis") or {}
        layout = str(axis.get("labelExpr") or axis.get("format") or "")
        if "KiB" in layout:
            return format_size(value)
        percent = layout.rstrip("')").endswith(("p", "%"))
        return f"{format_number(100 * value)}%" if percent else format_number(value)

    def has_scale(self, channel: str) -> bool:
        """Returns whether this layer, and not another, says how a channel's numbers are written."""
        found = self.channels.get(channel, {})
        return found.get("type") == "quantitative" and ("axis" in found or "title" in found)

    def title(self, channel: str) -> str:
        """Returns the title of a numeric axis, or an empty string."""
        found = self.channels.get(channel, {})
        if found.get("type") != "quantitative":
            return ""
        title = (found.get("axis") or {}).get("title", found.get("title"))
        return self.panel_title if title == "" and channel == "y" else str(title or "")


def _frame(data: object) -> pd.DataFrame | None:
    if isinstance(data, alt.InlineData) and isinstance(data.values, str):
        return pd.read_csv(io.StringIO(data.values), keep_default_na=False, na_values=[""])
    return data if isinstance(data, pd.DataFrame) else None


def layers_of(chart: Any, data: pd.DataFrame = _NO_DATA, title: str = "") -> Iterator[Layer]:
    """Yields each layer of a chart, however it is nested, with the data that it inherits."""
    own = _frame(chart._get("data"))
    data = data if own is None else own
    if isinstance(heading := chart._get("title"), alt.Title):
        title = str(heading.text)
    for key in ("layer", "vconcat", "hconcat"):
        for part in chart._get(key, []):
            yield from layers_of(part, data, title)
    if isinstance(chart, alt.FacetChart):
        yield from layers_of(chart.spec, data, title)
    if isinstance(chart, alt.Chart) and (encoding := chart._get("encoding", None)) is not None:
        channels = {
            name: channel.to_dict(validate=False, context={"data": data})
            for name in ("x", "y", "color", "text", "opacity")
            if isinstance(channel := encoding._get(name), alt.SchemaBase)
        }
        steps = chart._get("transform", [])
        changed = not all(str(step._get("as")).startswith("tip") for step in steps)
        kind = getattr(chart.mark, "type", chart.mark)
        yield Layer(chart, str(kind), channels, data, changed, title)


def _listed(items: Sequence[str]) -> str:
    rest = len(items) - _MOST_LISTED
    return "; ".join(items[:_MOST_LISTED]) + (f"; and {rest} more" if rest > 0 else "")


def _axis(layers: Sequence[Layer], channel: str, title: str) -> str:
    own = [marks for marks in layers if marks.title(channel) == title]
    scale = own[0].channels[channel].get("scale") or {}
    columns = [column.dropna() for marks in own if (column := marks.column(channel)) is not None]
    values = scale.get("domain")
    # A log axis has a margin, whose ends would be odd figures to quote.
    if columns and (scale.get("type") == "log" or not isinstance(values, list)):
        low, high = values if isinstance(values, list) else (-float("inf"), float("inf"))
        values = [value for column in columns for value in column if low <= value <= high]
    parts = [title, "logarithmic"] if scale.get("type") == "log" else [title]
    if isinstance(values, list) and values:
        first, last = (own[0].write(channel, value) for value in (min(values), max(values)))
        parts.append(f"from {first} to {last}")
    return f"{_AXES[channel]}: {', '.join(parts)}."


def _lines(marks: Layer) -> list[str]:
    """Returns a sentence that says where each line starts and ends."""
    x, y, names = (marks.column(channel) for channel in ("x", "y", "color"))
    if x is None or y is None or not (marks.has_scale("x") and marks.has_scale("y")):
        return []
    named = "" if names is None else names.astype(object).fillna("")
    points = pd.DataFrame({"x": x, "y": y, "name": named})
    said = []
    for name, line in points.dropna().groupby("name", sort=False):
        ends = line.sort_values("x").iloc[[0, -1]]
        places = (
            f"{marks.write('y', up)} at {marks.write('x', across)}"
            for across, up in zip(ends["x"], ends["y"], strict=True)
        )
        said.append(f"{name}: {' to '.join(dict.fromkeys(places))}".removeprefix(": "))
    of = f" of {marks.panel_title}" if marks.panel_title else ""
    return [f"Lines{of}, from left to right: {_listed(said)}."] if said else []


def _rows(marks: Layer) -> list[str]:
    """Returns a sentence with each row's label, or else its value or its stacked parts' sum."""
    x, names = marks.column("x"), marks.column("y")
    if x is None or names is None or marks.channels["y"].get("type") != "nominal":
        return []
    if (labels := marks.column("text")) is not None:
        return [
            f"Rows: {_listed([f'{n}: {text}' for n, text in zip(names, labels, strict=True)])}."
        ]
    rows = pd.DataFrame({"x": x, "name": names}).dropna().groupby("name", sort=False)["x"]
    if not marks.title("x") or (rows.size().max() > 1 and not marks.channels["x"].get("stack")):
        return [f"Rows: {_listed(list(map(str, names.unique())))}."]
    said = [f"{name}: {marks.write('x', value)}" for name, value in rows.sum().items()]
    return [f"Rows: {_listed(said)}."] if said else []


def _marked(marks: Layer) -> list[str]:
    labels = marks.column("text")
    if labels is None or "field" in marks.channels.get("y", {}):
        return []
    return [str(label) for label in labels if label]


def describe(chart: object) -> list[str]:
    """Returns sentences that describe a chart to a reader who cannot see it."""
    layers = list(layers_of(chart))
    sentences = [
        _axis(layers, channel, title)
        for channel in _AXES
        for title in dict.fromkeys(marks.title(channel) for marks in layers)
        if title
    ]
    plain = [marks for marks in layers if not marks.transformed]
    drawn = [said for marks in plain if marks.kind == "line" for said in _lines(marks)]
    kinds = ("text", "bar", "point", "circle")
    rows = (_rows(marks) for kind in kinds for marks in plain if marks.kind == kind)
    sentences += drawn + next(filter(None, rows), [])

    colours = (marks.channels.get("color", {}) for marks in layers)
    scales = (colour.get("scale") or {} for colour in colours if colour.get("legend", True))
    domains = [domain for scale in scales if isinstance(domain := scale.get("domain"), list)]
    names = dict.fromkeys(str(name) for domain in domains for name in domain if name)
    if names and not drawn:
        sentences.append(f"Colours: {_listed(list(names))}.")
    if labels := dict.fromkeys(label for marks in plain for label in _marked(marks)):
        sentences.append(f"Marked: {_listed(list(labels))}.")
    return sentences
