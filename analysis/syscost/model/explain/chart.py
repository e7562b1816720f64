"""A sweep's panels, with the steps that `explain` found shaded and named."""

from dataclasses import replace

import pandas as pd

from syscost.cards.words import CAUSE_NAMES
from syscost.charts import style
from syscost.core.errors import unknown_name
from syscost.core.units import CACHES
from syscost.host.description import base_page_bytes
from syscost.model.explain.anomalies import Anomaly, Findings, tlb_among
from syscost.results.landmarks import landmarks_of
from syscost.results.panels import panels_chart, usual_panels
from syscost.stats.summary import Summary


def _span(anomaly: Anomaly, x: str, page: int) -> list[float]:
    if x == "syscalls_per_s" and anomaly.syscalls_per_s:
        return sorted(anomaly.syscalls_per_s)
    unit = page if x == "hot_pages" else 1
    return [max(anomaly.low_bytes / unit, 1), anomaly.high_bytes / unit]


def _quantities(summary: Summary, findings: Findings) -> list[str]:
    first, *others = usual_panels(summary.table)
    stepping = {anomaly.quantity for anomaly in findings.anomalies} - {first}
    times = sorted(stepping | {"refill_ns", "added_ns"}.intersection(others))
    return [first, *times, *(name for name in others if name not in times)]


def findings_chart(summary: Summary, findings: Findings, x: str | None) -> style.Chart:
    axes = ["syscalls_per_s"] if findings.along == "bytes_between_calls" else []
    axes.append(findings.along)
    if (x := x or axes[0]) not in axes:
        raise unknown_name("axis", x, axes)
    page = base_page_bytes(summary.host)
    # A step that has no cause may lie anywhere, and one band for all of them would hide the rest.
    spans = [
        (*_span(a, x, page), CAUSE_NAMES[a.cause], a.low_bytes if a.cause == "unknown" else 0)
        for a in findings.anomalies
    ]
    shaded = pd.DataFrame(spans, columns=["start", "end", "label", "apart"])
    if spans:
        bands = shaded.groupby(["label", "apart"], as_index=False)
        shaded = bands.agg({"start": "min", "end": "max"}).drop(columns="apart")
    table, quantities = summary.table, _quantities(summary, findings)
    # The sizes that the steps were placed against, which the user may have supplied.
    sizes, tlb = findings.landmarks, tlb_among(findings.landmarks)
    landmarks = replace(
        landmarks_of(summary),
        caches={name: sizes[name] for name in CACHES if name in sizes},
        tlb_entries=tlb.stated,
        knees={"TLB knee": tlb.knee} if tlb.knee else {},
    )
    title = "The steps, shaded and named by cause"
    return panels_chart(summary, table, x, quantities, landmarks, shaded=shaded, title=title)
