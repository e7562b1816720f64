"""What each kind of result shows of itself."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from syscost.counter_names import COUNTS
from syscost.display.card import Card, Detail, Table
from syscost.display.words import CAUSE_NAMES, percent, setting_label, setting_value, source_line
from syscost.host.capabilities import Capability
from syscost.host.description import Host
from syscost.host.facts import base_page_bytes, cache_bytes, host_line
from syscost.model.additive import (
    NOTABLE_OVERHEAD,
    OVERHEAD_TOLERANCE,
    RELATIVE_TOLERANCE,
    AdditiveModel,
    Term,
)
from syscost.model.anomalies import Anomaly, Cache, Findings, StepEnd
from syscost.notices import Kind, of_kind
from syscost.quantities import Quantity
from syscost.stats.estimate import Estimate
from syscost.stats.summary import Summary
from syscost.units import CACHES, counted, format_number, format_size

_INTERVALS = "Brackets hold 95% intervals."
# Any experiment has these once it is treated or compared.
_EFFECTS = ("added_ns", "overhead")
_ALONG = {
    "bytes_between_calls": "read between calls",
    "wss": "of working set",
    "hot_pages": "hot pages",
    "stride": "between reads",
}


def _cell(name: str, quantity: Quantity, estimate: Estimate) -> str:
    if estimate.value is None:
        return "-"
    if estimate.low == estimate.high:
        estimate = Estimate(estimate.value)
    if name == "syscalls_per_s":
        return format_number(estimate.value or 0)
    return percent(estimate) if quantity.is_fraction else str(estimate)


def _rows_table(summary: Summary) -> Table:
    rows, settings, analysis = summary.rows, summary.varied_settings, summary.analysis
    untreated = not rows or "added_ns" not in rows[0].estimates
    first = analysis.untreated_columns if untreated else ()
    last = ["shared_ns"] if untreated else _EFFECTS
    estimates = dict.fromkeys([*first, *analysis.columns, *_EFFECTS, *last])
    known = [
        n for n in estimates if any(r.estimates.get(n, Estimate()).value is not None for r in rows)
    ]
    return [
        {name: setting_value(name, row.params[name]) for name in settings}
        | {name: _cell(name, analysis.quantity(name), row.estimates[name]) for name in known}
        for row in rows
    ]


def results_card(
    kind: str, summary: Summary, rounds: int, findings: Sequence[str], warnings: Sequence[str]
) -> Card:
    rows = summary.rows
    varied = summary.varied_settings
    fixed = [
        f"{name}={setting_value(name, rows[0].params[name])}"
        for name in summary.settings
        if name not in varied and rows[0].params[name] is not None
    ]
    counts = counted(len(rows), "point")
    if rounds:
        counts += f", {counted(rounds, 'round')} in fresh processes"
    doubt = ""
    if of_kind(Kind.ROUNDS_TOO_CLOSE, warnings):
        doubt = " They may be too narrow: the budget was too short to space the rounds."
    lines = [
        source_line(summary.provenance, summary.host, summary.credit),
        f"{counts}{', with ' + ', '.join(fixed) if fixed else ''}. {_INTERVALS}{doubt}",
        *findings,
    ]
    return Card(f"{kind}: {summary.experiment}", lines, [_rows_table(summary)], warnings)


def _terms_table(terms: dict[str, Term]) -> Table:
    return [
        {
            "term": name,
            "value": percent(term.estimate) if term.unit == "fraction" else str(term.estimate),
            "unit": "of the time" if term.unit == "fraction" else term.unit,
            "status": term.status,
            "note": term.note,
        }
        for name, term in terms.items()
    ]


def _validation_table(validation: dict[str, Any]) -> Table:
    tolerance = f"within {RELATIVE_TOLERANCE:.0%} or {OVERHEAD_TOLERANCE * 100:g} points"
    return [
        {
            f"held out, {validation['method']}": label,
            f"median error above {NOTABLE_OVERHEAD:.0%} overhead": format(
                Estimate(score["median_error"]), ".1%"
            ),
            tolerance: f"{score['within_tolerance']} of {validation['points']}",
        }
        for label, score in (
            ("this model", validation),
            ("one cost per call", validation["one_term"]),
        )
    ]


def model_card(model: AdditiveModel) -> Card:
    source = source_line(model.provenance, model.host, model.credit, capital=False)
    return Card(
        "Additive overhead model",
        [f"Fitted to {len(model.points)} points {source} {_INTERVALS}"],
        [
            _terms_table(model.terms),
            [
                {"whole cost of a": event, "ns": str(cost.estimate), "note": cost.note}
                for event, cost in model.costs.items()
            ],
            _validation_table(model.validation),
        ],
        model.warnings,
    )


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


def counters_card(table: pd.DataFrame, scope: str | None, unknown: dict[str, str]) -> Card:
    lines = [f"Counted in {scope} mode."] if scope else []
    for reason in dict.fromkeys(unknown.values()):
        lines.append(
            f"Unknown, because {reason}: {', '.join(n for n in unknown if unknown[n] == reason)}."
        )

    def cell(name: str, value: Any) -> str:
        if name.isupper():
            return "-" if pd.isna(value) else format_number(value)
        return setting_value(name, None if pd.isna(value) else value)

    known = (
        table.dropna(axis="columns", how="all") if len(unknown) < len(COUNTS) else pd.DataFrame()
    )
    rows = [{str(k): cell(str(k), v) for k, v in row.items()} for row in known.to_dict("records")]
    return Card("Hardware counters, per CPU-second", lines, [rows])


def doctor_card(host: Host, capabilities: dict[str, Capability], warnings: Sequence[str]) -> Card:
    caches = ", ".join(
        f"{name.upper()} {format_size(size)}" for name, size in cache_bytes(host).items()
    )
    answers = {True: "yes", False: "no", None: "unknown"}
    table = [
        {
            "capability": name,
            "here": answers[c.available],
            "why": f"{c.reason} {c.remedy or ''}".strip(),
        }
        for name, c in capabilities.items()
    ]
    tlb = f"{entries:,} entries" if (entries := host.get("tlb_entries")) else "not stated"
    lines = [
        f"Caches: {caches or 'unknown'}. Last-level TLB, by CPUID: {tlb}. "
        f"Base pages: {format_size(host['page_bytes'])}."
    ]
    return Card(host_line(host), lines, [table], warnings)
