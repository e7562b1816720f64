"""The one chart style: axes with units, safe colours, and provenance under the title."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import altair as alt
import numpy as np
import pandas as pd

from syscost.charts.renderer import enable_renderer

WIDTH, HEIGHT = 560, 300
# Okabe and Ito's palette, which stays distinct with any common colour blindness.
PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
GUIDE = "#666666"
_SUBTITLE_CHARACTERS, _SHORT_LABEL = 115, 28

Chart = alt.Chart | alt.LayerChart | alt.FacetChart | alt.VConcatChart | alt.HConcatChart

_SIZE_LABEL = (
    "datum.value >= 1073741824 ? format(datum.value / 1073741824, '~r') + ' GiB' : "
    "datum.value >= 1048576 ? format(datum.value / 1048576, '~r') + ' MiB' : "
    "datum.value >= 1024 ? format(datum.value / 1024, '~r') + ' KiB' : datum.value + ' B'"
)


class Quantity(NamedTuple):
    title: str
    # A d3 format for tooltips, and one for ticks.
    exact: str = ",.4~r"
    tick: str = ",~r"
    # How far apart the ticks of a log axis lie; 1 for a quantity that is best seen on a linear one.
    ratio: int = 10


def _fraction(title: str) -> Quantity:
    return Quantity(title, ".2%", "~p")


def _size(title: str) -> Quantity:
    return Quantity(title, ",", "size", 4)


QUANTITIES = {
    "ns": Quantity("Time per iteration (ns)"),
    "cycles": Quantity("Estimated cycles per iteration"),
    "added_ns": Quantity("Added time per call (ns)"),
    "added_cycles": Quantity("Added cycles per call, estimated"),
    "refill_ns": Quantity("Added time in the hot pages (ns)"),
    "refill_ns_per_page": Quantity("Added time per hot page (ns)"),
    "translation_ns": Quantity("Translation time per read (ns)"),
    "translation_cycles": Quantity("Translation cycles per read, estimated"),
    "overhead": _fraction("Overhead (added time / baseline time)"),
    "overhead_vs_base": _fraction("Overhead against untreated base pages"),
    "throughput_loss": _fraction("Throughput lost"),
    "added_dtlb_walks": Quantity("Extra dTLB walks per call"),
    "added_itlb_walks": Quantity("Extra iTLB walks per call"),
    "cycles_per_walk": Quantity("Cycles per dTLB walk, baseline"),
    "treated_cycles_per_walk": Quantity("Cycles per dTLB walk"),
    "llc_hit_ratio": _fraction("LLC hit ratio, baseline"),
    "treated_llc_hit_ratio": _fraction("LLC hit ratio"),
    "syscalls_per_s": Quantity("Syscalls per CPU-second", ",.0f", "~s"),
    "reads": Quantity("Reads per call", ",", ",", 4),
    "hot_pages": Quantity("Hot pages", ",", ",", 4),
    "entries": Quantity("Base pages visited", ",", ",", 2),
    "bytes_between_calls": _size("Bytes read between calls"),
    "wss": _size("Working-set size"),
    "size": _size("Size of the mapping"),
    "footprint": _size("Kernel memory read by the call"),
    "message_bytes": _size("Message size"),
    "batch": Quantity("Batch size", ",", ",", 2),
    "touch_every": Quantity("Pages for each one touched", ",", ",", 2),
    "invalidated": Quantity("Pages in the changed range", ",", ",", 1),
    "faults_per_page": Quantity("Faults counted per page touched"),
    "syscalls_per_page": Quantity("Syscalls per page touched"),
    "resident_per_page": Quantity("Pages of memory used per page touched"),
    "syscalls_per_message": Quantity("Syscalls per message"),
    "switch_ns": Quantity("Time per switch, without the pipe (ns)"),
    "alone_ns": Quantity("The same calls and reads in one thread (ns)"),
    "event_ns": Quantity("Time per event (ns)"),
    "lap_ns": Quantity("Undisturbed time per lap (ns)"),
    "direct_ns": Quantity("Time in the call (ns)"),
    "indirect_ns": Quantity("Time added to the user code (ns)"),
    "recovery_ns": Quantity("Time to recover (ns)"),
    "slowdown": _fraction("Slowdown of the user code (first lap)"),
    "stretch_slowdown": _fraction("Slowdown of the user code"),
    "after_ns": Quantity("Time since the call returned (ns)"),
    "invalidation_ns": Quantity("Time in the invalidation itself (ns)"),
    "placebo_ns_per_page": Quantity("Added time per page by the placebo (ns)"),
}
# What an iteration is, where it is something more definite.
_ITEMS = {
    "syscall": "call",
    "faults": "page touched",
    "batching": "message",
    "switches": "round trip",
    "itlb": "jump",
    "own": "step",
}
_OWN_TITLES = {
    ("itlb", "entries"): "Base pages of code run",
    ("itlb", "translation_ns"): "Translation time per jump (ns)",
    ("itlb", "refill_ns_per_page"): "Time that a flush adds per page of code (ns)",
    ("invalidation", "added_ns"): "Cost, with the refill (ns)",
    ("mixed", "added_ns"): "Added time per iteration (ns)",
    ("own", "added_ns"): "Added time per step (ns)",
}


def quantity_of(name: str, experiment: str) -> Quantity:
    """A quantity in the experiment's own words. A user's own setting keeps its name."""
    quantity = QUANTITIES.get(name, Quantity(name, ",", ",", 4))
    title = quantity.title.replace("per iteration", f"per {_ITEMS.get(experiment, 'iteration')}")
    return quantity._replace(title=_OWN_TITLES.get((experiment, name), title))


def in_a_sentence(name: str, experiment: str = "sweep") -> str:
    title = quantity_of(name, experiment).title.partition(" (")[0]
    return title[0].lower() + title[1:]


def log_axis(quantity: Quantity, values: "pd.Series[float]") -> dict[str, Any]:
    """The scale and axis for the positive values, with a little room at each end."""
    positive = values[values > 0]
    low, high = (positive.min() / 1.4, positive.max() * 1.4) if len(positive) else (1, 10)
    powers = np.arange(
        np.floor(np.log(low) / np.log(quantity.ratio)), np.log(high) / np.log(quantity.ratio) + 1
    )
    multiples = (1, 2, 5) if quantity.ratio == 10 and high / low < 300 else (1,)
    ticks = [float(f"{m * quantity.ratio**p:.12g}") for p in powers for m in multiples]
    scale = alt.Scale(type="log", domain=[float(f"{low:.4g}"), float(f"{high:.4g}")], nice=False)
    return {"scale": scale, "axis": _axis(quantity, values=[t for t in ticks if low <= t <= high])}


def linear_axis(quantity: Quantity, domain: Sequence[float] | None = None) -> dict[str, Any]:
    scale = alt.Scale(domain=list(domain)) if domain else alt.Scale()
    return {"scale": scale, "axis": _axis(quantity, tickCount=7)}


def _axis(quantity: Quantity, **options: Any) -> alt.Axis:
    label = _SIZE_LABEL if quantity.tick == "size" else f"format(datum.value, '{quantity.tick}')"
    return alt.Axis(title=quantity.title, labelExpr=label, **options)


def colours(field: str, names: Sequence[str], legend: bool = True) -> alt.Color:
    palette: dict[str, Any] = (
        {"range": PALETTE} if len(names) <= len(PALETTE) else {"scheme": "tableau20"}
    )
    columns = 4 if max(map(len, names), default=0) <= _SHORT_LABEL else 2
    shown = (
        alt.Legend(title=None, orient="top", columns=columns, labelLimit=300, symbolOpacity=1)
        if legend
        else None
    )
    return alt.Color(f"{field}:N", scale=alt.Scale(domain=list(names), **palette), legend=shown)


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Five significant figures keep a notebook small, and its diffs readable."""
    table = table.copy()
    for name in table.select_dtypes("float").columns:
        table[name] = table[name].map(lambda value: float(f"{value:.5g}"))
    return table


def compact(table: pd.DataFrame) -> alt.InlineData:
    """A wide table as CSV, which takes a tenth of the room of JSON in a notebook."""
    numbers = dict.fromkeys(map(str, table.select_dtypes("number").columns), "number")
    layout = alt.CsvDataFormat(type="csv", parse=numbers)
    return alt.InlineData(values=rounded(table).to_csv(index=False), format=layout)


def marks_at(positions: dict[str, float], field: str, on_left: bool = False) -> list[alt.Chart]:
    """Labelled vertical lines, such as cache sizes, on a chart's x axis."""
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
    line: alt.Chart = alt.Chart(pd.DataFrame({"zero": [0]})).mark_rule(color=GUIDE)
    return line.encode(y=alt.datum(0))


def finish(chart: Chart, title: str, source: str, *notes: str) -> Chart:
    """Adds the title, the provenance, and a description for readers who cannot see it."""
    enable_renderer()
    lines = [
        line
        for text in (source, " ".join(notes))
        for line in textwrap.wrap(text, _SUBTITLE_CHARACTERS)
    ]
    heading = alt.Title(
        title, subtitle=lines, anchor="start", fontSize=15, subtitleColor="#555555", offset=10
    )
    return chart.properties(title=heading, description=f"{title}. {source}")
