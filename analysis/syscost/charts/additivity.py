"""How far each mixed loop lies from the sum of its events."""

from collections.abc import Sequence

import altair as alt
import pandas as pd

from syscost.charts import style
from syscost.charts.curves import series_labels
from syscost.display.words import mixed_loop_label
from syscost.errors import SyscostError
from syscost.model.derived.figure import Figure
from syscost.stats.summary import Summary

_RULE_NAMES = {
    "time": "whole time",
    "added": "time added by the flush",
    "added_as_syscalls": "the same, pricing every event as a syscall",
}
_GOOD, _WIDEST = 0.1, 0.5


def additivity_chart(
    summary: Summary, table: pd.DataFrame, errors: Sequence[Figure]
) -> style.Chart:
    others = series_labels(table, ["treatment", "hot_pages"], "")
    data = pd.DataFrame(
        {
            "loop": f"{mixed_loop_label(row.params)}, {others[row.point]}".rstrip(", "),
            "rule": _RULE_NAMES[figure.settings["rule"]],
            **figure.estimate.to_json(),
        }
        for row in summary.rows
        for figure in errors
        if row.point in table.index and row.params.items() <= figure.settings.items()
    )
    if data.empty:
        raise SyscostError("No loop that matches has two kinds of event. Chart ns instead.")
    data = data.astype({"low": float, "high": float})
    data["shown"] = data["value"].clip(-_WIDEST, _WIDEST)

    quantity = style.Quantity("Predicted minus measured, relative", "+.1%", "+~p")
    axis = style.linear_axis(quantity, (-_WIDEST, _WIDEST))
    names = list(data["rule"].unique())
    base = alt.Chart(style.rounded(data)).encode(
        y=alt.Y("loop:N", sort=None, title=None, axis=alt.Axis(labelLimit=320, grid=True)),
        color=style.colours("rule", names),
    )
    points = style.with_tooltip(
        base.mark_point(filled=True, size=55, opacity=0.9).encode(
            x=alt.X("shown:Q", **axis), shape=style.shapes("rule", names)
        ),
        {"loop": "Loop", "rule": "Predicting", "value": quantity},
        {"value": ("low", "high")},
    )
    band = alt.Chart(pd.DataFrame({"low": [-_GOOD], "high": [_GOOD]})).mark_rect(color=style.BAND)
    chart = alt.layer(
        band.encode(x=alt.X("low:Q", **axis), x2="high:Q"),
        base.mark_rule(clip=True).encode(x="low:Q", x2="high:Q"),
        points,
    ).properties(width=style.WIDTH - 140, height=18 * data["loop"].nunique())
    return style.finish(
        chart,
        "Mixed loops, predicted from loops of one kind of event",
        style.source_of(summary, table),
        f"The band is ±{_GOOD:.0%}, and bars are 95% intervals. Errors stop at ±{_WIDEST:.0%}.",
    )
