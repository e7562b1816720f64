"""Each experiment's default chart."""

import altair as alt
import pandas as pd

from syscost.charts import style
from syscost.charts.curves import curves_chart
from syscost.charts.style import QUANTITIES
from syscost.display.words import CALL_NAMES, source_line
from syscost.errors import SyscostError, unknown_name
from syscost.model.tlb import analyse_reach
from syscost.stats.quality import UNAVAILABLE
from syscost.stats.summary import Summary
from syscost.units import format_number

_LOG_BY_DEFAULT = ("overhead", "throughput_loss", "ns", "cycles")


def run_chart(
    summary: Summary,
    table: pd.DataFrame,
    x: str | None,
    y: str | None,
    zoom: bool,
    log: bool | None,
) -> style.Chart:
    unavailable = [warning for warning in summary.warnings if warning.startswith(UNAVAILABLE)]
    if unavailable and (table.empty or (y in QUANTITIES and y not in table)):
        blank = alt.Chart(pd.DataFrame({"blank": []})).mark_point()
        return style.finish(
            blank.properties(width=style.WIDTH, height=1), "Nothing to chart", *unavailable
        )
    if table.empty:
        raise SyscostError("No measured point matches, so there is nothing to chart.")
    if summary.experiment == "syscall":
        if "added_ns" in table:
            raise SyscostError("A comparison of syscall runs has no chart; read its table.")
        return _calls_chart(summary, table, y or "ns")
    guides = None
    if summary.experiment == "reach" and "translation_ns" not in table:
        x = x or "entries"
    elif summary.experiment == "reach":
        x, y = x or "entries", y or "translation_ns"
        levels = analyse_reach(summary).levels
        guides = {
            f"TLB level {level.level}": float(level.entries) for level in levels if x == "entries"
        }
    x = x or next((n for n in ("reads", "hot_pages", "wss") if table[n].nunique() > 1), "reads")
    x = "syscalls_per_s" if x == "reads" else x
    y = y or ("overhead" if "overhead" in table else "ns")
    return curves_chart(
        summary, table, x, y, y in _LOG_BY_DEFAULT if log is None else log, zoom, guides
    )


def _calls_chart(summary: Summary, table: pd.DataFrame, y: str) -> style.Chart:
    if y not in ("ns", "cycles"):
        raise unknown_name("axis", y, ("ns", "cycles"))
    data = table[[y, f"{y}_low", f"{y}_high"]].assign(
        call=table["call"].map(CALL_NAMES),
        label=table[y].map(lambda value: f"{format_number(value)} {y}"),
        end=table[[y, f"{y}_high"]].max(axis=1),
    )
    quantity = style.QUANTITIES[y]._replace(
        title=style.QUANTITIES[y].title.replace("iteration", "call")
    )
    axis = style.linear_axis(quantity, (0, round(data["end"].max() * 1.18)))
    tooltip = [
        alt.Tooltip("call:N", title="Call"),
        alt.Tooltip(f"{y}:Q", title=quantity.title, format=quantity.exact),
        alt.Tooltip(f"{y}_low:Q", title="95% interval, from", format=quantity.exact),
        alt.Tooltip(f"{y}_high:Q", title="to", format=quantity.exact),
    ]
    base = alt.Chart(style.rounded(data)).encode(
        y=alt.Y("call:N", sort=None, title=None), tooltip=tooltip
    )
    chart = alt.layer(
        base.mark_bar(color=style.PALETTE[0], height=18).encode(x=alt.X(f"{y}:Q", **axis)),
        base.mark_rule(strokeWidth=2).encode(x=f"{y}_low:Q", x2=f"{y}_high:Q"),
        base.mark_text(align="left", dx=6).encode(x="end:Q", text="label:N"),
    ).properties(width=style.WIDTH - 80, height=30 * len(data))
    source = source_line(summary.provenance, summary.host, summary.credit)
    return style.finish(chart, "What one call costs", source, "Black lines are 95% intervals.")
