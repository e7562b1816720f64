"""What a study found, for the top of its front page and for the terminal."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from syscost.api.explaining import Explanation, explain
from syscost.api.measurement import Measurement
from syscost.course.drawing import intervals_chart
from syscost.display.words import CAUSE_NAMES
from syscost.errors import SyscostError
from syscost.model.anomalies import Anomaly
from syscost.publishing.chapters import chart_html
from syscost.publishing.citation import listed
from syscost.stats.estimate import Estimate

_REFILL, _BYTES = "refill_ns", "bytes_between_calls"
_PLAIN_FAULT = {"pages": "base", "order": "sequential", "touch_every": 1, "batch": 1}
_PLAIN_SWITCH = {"cores": 1, "between": "threads", "wss": 0}


class Headline(NamedTuple):
    topic: str
    text: str
    provenance: str
    # As HTML, or empty.
    chart: str = ""


def _costs(runs: Mapping[str, Measurement]) -> Headline:
    calls, levels = runs["calls"], runs["reach"].tlb.levels
    costs = {
        "function call": calls.estimate("ns", call="function"),
        "TLB miss": levels[-1].miss_ns if levels else Estimate(),
        "system call": calls.estimate("ns", call="getpid"),
        "page fault": runs["faults"].estimate("ns", **_PLAIN_FAULT),
        "context switch": runs["switches"].estimate("switch_ns", **_PLAIN_SWITCH),
    }
    known = [f"a {name} {cost} ns" for name, cost in costs.items() if cost.value is not None]
    sentences = [f"Each event has its price: {listed(known)}."] if known else []
    sentences += [f"The cost of a {n} is unknown." for n, c in costs.items() if c.value is None]
    chart = intervals_chart(costs, "What one event costs", calls, "Time (ns, log scale)", log=True)
    drawn = chart_html(chart.to_dict()) if known else ""
    return Headline("The main costs", " ".join(sentences), calls.provenance, drawn)


def _step(found: Explanation, step: Anomaly) -> str:
    cause = (
        "No cache or TLB of known size accounts for that."
        if step.cause == "unknown"
        else f"That points to {CAUSE_NAMES[step.cause]}."
    )
    return f"{found.sentence(step)} {cause}"


def _jump(runs: Mapping[str, Measurement]) -> Headline:
    jump, reach = runs["jump"], runs["reach"]
    try:
        found = explain(jump, reach=reach)
        chart = jump.chart(_REFILL, _BYTES, reach=reach)
    except SyscostError as error:
        return Headline("The jump", f"This study cannot look for it. {error}", jump.provenance)
    drawn = (step for step in found.anomalies if step.quantity == _REFILL)
    steps = [step for step in drawn if step.line.get("treatment") == "flush"]
    sentences = [
        "A TLB flush stands in for KPTI, while a loop reads more and more between its calls.",
        *(_step(found, step) for step in steps),
    ]
    if not any(step.direction == "up" for step in steps):
        sentences.append("The chart shows no jump that noise cannot account for.")
    return Headline("The jump", " ".join(sentences), "emulated", chart_html(chart.to_dict()))


def headlines(runs: Mapping[str, Measurement]) -> Iterator[Headline]:
    """Takes runs by their names in the study's plan. Without its runs, a headline is left out."""
    for make, needs in ((_costs, "calls reach faults switches"), (_jump, "jump reach")):
        # A run of the user's may have such a name, and other points.
        with suppress(SyscostError):
            if runs.keys() >= set(needs.split()):
                yield make(runs)
