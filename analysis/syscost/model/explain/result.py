"""`Explanation`: the steps that were found in a sweep, with their card and chart."""

import copy
from typing import TYPE_CHECKING, Any

from syscost.cards.card import Card, Detail, Shown
from syscost.cards.words import CAUSE_NAMES, setting_label, setting_value, source_line
from syscost.core.units import CACHES, counted, format_number, format_size
from syscost.host.description import base_page_bytes
from syscost.model.explain.anomalies import Anomaly, Cache, Findings, StepEnd
from syscost.stats.summary import Summary

if TYPE_CHECKING:
    from syscost.charts.style import Chart

_ALONG = {
    "bytes_between_calls": "read between calls",
    "wss": "of working set",
    "hot_pages": "hot pages",
    "stride": "between reads",
}


def _place(summary: Summary, step: Anomaly, size: int) -> str:
    """Returns a place along a step's line, in the unit of its chart's axis."""
    if step.along == "hot_pages":
        return f"{size // base_page_bytes(summary.host):,}"
    return format_size(size)


def step_sentence(summary: Summary, step: Anomaly) -> str:
    """Returns what a step does, in the figures that its chart has at the step's two ends."""

    def at(end: StepEnd, axis: str = "") -> str:
        rate = f" ({end['syscalls_per_s']:,.0f} calls/s)" if end["syscalls_per_s"] else ""
        return f"{format_number(end['ns'])} ns at {_place(summary, step, end['bytes'])}{axis}{rate}"

    line = ", ".join(setting_label(k, v) for k, v in step.line.items() if v is not None)
    what = summary.analysis.quantity(step.quantity).in_a_sentence
    return (
        f"{f'With {line}, the' if line else 'The'} {what} "
        f"{'rises' if step.direction == 'up' else 'falls'} from "
        f"{at(step.start, f' {_ALONG[step.along]}')} to {at(step.end)}."
    )


def _anomaly_lines(number: int, summary: Summary, step: Anomaly) -> list[str]:
    words = f"{number}. Cause: {_cause_words(step)}. {step_sentence(summary, step)}"
    if (step.start["bytes"], step.end["bytes"]) != (step.low_bytes, step.high_bytes):
        low, high = (_place(summary, step, size) for size in (step.low_bytes, step.high_bytes))
        words += f" The step is placed between {low} and {high}."
    sides = ("for", "against", "observed")
    return [words, *(Detail(f"{s.capitalize()}: {t}") for s in sides for t in step.evidence[s])]


def _cause_words(step: Anomaly) -> str:
    """Returns a step's one cause, which includes what an intervention showed."""
    if not step.is_of_page_tables:
        return CAUSE_NAMES[step.cause]
    cache = step.cause.upper() if step.cause in CACHES else "a cache of unknown size"
    return f"page-table lines evicted from {cache}"


def _cache_row(cache: Cache) -> dict[str, str]:
    size = cache.effective_bytes
    effective = "unknown" if size.value is None else format_size(size.value)
    if size.low is not None and size.high is not None:
        effective += f" ({format_size(size.low)} to {format_size(size.high)})"
    return {name: setting_value(name, value) for name, value in cache.line.items()} | {
        "cache": CAUSE_NAMES[cache.name],
        "nominal": format_size(cache.nominal_bytes) if cache.nominal_bytes else "unknown",
        "effective": effective,
        "note": cache.note if size.value is None else f"where {cache.note}",
    }


def findings_card(summary: Summary, findings: Findings) -> Card:
    lines = [source_line(summary.provenance, summary.host, summary.credit)]
    if not findings.caches and (reason := summary.counters.unknown.get("dtlb_walks")):
        lines.append(f"Walks were not counted: {reason}.")
    for number, anomaly in enumerate(findings.anomalies, 1):
        lines += _anomaly_lines(number, summary, anomaly)
    title = f"{counted(len(findings.anomalies), 'step')} that noise cannot account for"
    tables = [list(map(_cache_row, findings.caches))] if findings.caches else []
    return Card(title, lines, tables, findings.warnings)


class Explanation(Shown):
    """The steps in a sweep that noise cannot account for. Made by `explain`.

    Example:
        >>> step = sc.explain(sc.Study("reference")["jump"]).anomalies[0]
        >>> step.direction, step.cause
        ('up', 'l2')
    """

    def __init__(self, summary: Summary, findings: Findings) -> None:
        self._summary = summary
        self._findings = findings

    @property
    def anomalies(self) -> list[Anomaly]:
        """Each step, with its `low_bytes`, `high_bytes`, `direction`, `cause` and `evidence`."""
        return copy.deepcopy(self._findings.anomalies)

    def sentence(self, step: Anomaly) -> str:
        """Returns what one of the steps does, in the figures that its chart has at its two ends.

        Args:
            step: One of the `anomalies`.

        Example:
            >>> found = sc.explain(sc.Study("reference")["jump"])
            >>> words = found.sentence(found.anomalies[0])
        """
        return step_sentence(self._summary, step)

    @property
    def caches(self) -> list[Cache]:
        """For a wss run, each cache's `name`, `nominal_bytes` and `effective_bytes`, by `line`."""
        return copy.deepcopy(list(self._findings.caches))

    @property
    def warnings(self) -> list[str]:
        """The run's own warnings, and one about any lines that were too short to search."""
        return list(self._findings.warnings)

    def chart(self, x: str | None = None) -> "Chart":
        """Charts the overhead and any counters in linked panels, with the steps shaded.

        Where the run has no LLC counters, the cached share from timed reads takes their place.

        Args:
            x: What goes along the bottom: by default the setting that varies, or the rate.

        Example:
            >>> chart = sc.explain(sc.Study("reference")["jump"]).chart("bytes_between_calls")
        """
        from syscost.model.explain.chart import findings_chart

        return findings_chart(self._summary, self._findings, x)

    def to_json(self) -> dict[str, Any]:
        """Returns what `syscost explain --json` prints.

        Example:
            >>> sc.explain(sc.Study("reference")["jump"]).to_json()["anomalies"][0]["cause"]
            'l2'
        """
        return {
            "anomalies": [vars(anomaly) for anomaly in self.anomalies],
            "caches": [cache.to_json() for cache in self.caches],
            "landmarks": dict(self._findings.landmarks),
            "provenance": self._summary.provenance,
            "counters": copy.deepcopy(vars(self._summary.counters)),
            "warnings": self.warnings,
        }

    def _card(self) -> Card:
        return findings_card(self._summary, self._findings)
