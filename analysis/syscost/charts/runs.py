"""Draws the chart that a run's experiment chooses."""

from collections.abc import Sequence

import altair as alt
import pandas as pd

from syscost.charts import style
from syscost.charts.bars import bars_chart
from syscost.charts.curves import check_axis, curves_chart, series_labels
from syscost.charts.landmarks import Landmarks
from syscost.charts.misses import misses_chart
from syscost.errors import SyscostError
from syscost.notices import Kind, of_kind
from syscost.stats.figures import Bars, ChartRequest, Curves
from syscost.stats.summary import Summary


def nothing_to_chart(reasons: Sequence[str]) -> style.Chart:
    blank = alt.Chart(pd.DataFrame({"blank": []}), width=style.WIDTH, height=1).mark_point()
    return style.finish(blank, "Nothing to chart", *reasons)


def run_chart(
    summary: Summary,
    table: pd.DataFrame,
    x: str | None,
    y: str | None,
    zoom: bool,
    log: bool | None,
    landmarks: Landmarks,
) -> style.Chart:
    unavailable = of_kind(Kind.UNAVAILABLE, summary.warnings)
    if unavailable and (table.empty or (y and y not in table)):
        return nothing_to_chart(unavailable)
    if table.empty:
        raise SyscostError("No measured point matches, so there is nothing to chart.")
    # Some charts have no use for x, and would pass over a misspelling.
    if x is not None and x not in [*summary.rows[0].params, *summary.analysis.quantities]:
        check_axis(x, table, summary.analysis, estimates_only=False)

    params = {row.point: row.params for row in summary.rows if row.point in table.index}
    asked = ChartRequest(table, x, y, params, summary.derived.figures, summary.is_comparison)
    choice = summary.analysis.chart(asked)
    if isinstance(choice, Curves):
        return curves_chart(summary, table, choice, landmarks, log, zoom)
    labels = series_labels(table, choice.settings, "", summary.analysis.quantities)
    if choice.labels is not None:
        labels = (choice.labels + ", " + labels).str.removesuffix(", ")
    if isinstance(choice, Bars):
        return bars_chart(summary, table, choice.y, labels, choice.title)
    return misses_chart(summary, table, choice, labels)
