"""Fills in what a workload leaves unsaid, and puts it in the model's terms."""

import math
import statistics
from dataclasses import replace
from typing import Any

import numpy as np

from syscost.footprint import pages_between_calls
from syscost.model.additive import AdditiveModel
from syscost.model.terms import Loads, refills
from syscost.model.workload import Workload
from syscost.units import LINE_BYTES, format_size

_DEFAULT_HOT_PAGES = 64

# For each factor that rests on an assumption, its status and its note.
Assumptions = dict[str, tuple[str, str]]


def fill_in(model: AdditiveModel, workload: Workload) -> tuple[Workload, Assumptions]:
    """The workload with its gaps filled, and what was assumed."""
    assumptions = {}
    if workload.bytes_between_calls is None:
        streamed = min(_streamed_at(model, workload.crossings_per_s), workload.wss or 0)
        workload = replace(workload, bytes_between_calls=streamed)
        why = "as the sweep did at this rate" if workload.wss else "as no size was given"
        assumptions["cache"] = ("assumed", f"reads {format_size(streamed)} between calls, {why}")

    walk = model.terms["per_walk"]
    if walk.status == "assumed" and not walk.estimate.value:
        return workload, assumptions | {"tlb": ("assumed", walk.note)}
    if walk.status == "assumed":
        # Its sweep revisited no pages, so it offers no usual number of them.
        if workload.hot_pages is None and workload.wss is None:
            return workload, assumptions | {
                "tlb": ("unknown", "give hot_pages, or wss for a bound")
            }
        assumptions["tlb"] = ("assumed", walk.note)

    if workload.hot_pages is None and workload.wss is not None:
        most = math.ceil(workload.wss / model.shape.page_bytes)
        options = [
            replace(workload, hot_pages=round(n)) for n in np.geomspace(1, max(most, 1), 200)
        ]
        workload = max(
            options, key=lambda w: refills(loads_of(model, w), model.shape).hot_entries[0]
        )
        assumptions["tlb"] = (
            "bound",
            f"at most {workload.hot_pages:,} pages can be refilled after every call; "
            "real programs revisit far fewer, so give hot_pages for an estimate",
        )
    elif workload.hot_pages is None:
        workload = replace(workload, hot_pages=_DEFAULT_HOT_PAGES)
        assumptions["tlb"] = ("assumed", f"{_DEFAULT_HOT_PAGES} hot pages, as none were given")

    if workload.pages != "base" and "per_walk_huge" not in model.terms:
        assumptions["tlb"] = ("bound", "the model has seen only base pages")
    return workload, assumptions


def _streamed_at(model: AdditiveModel, rate: float) -> int:
    """The bytes that the sweep's largest stream read between calls at this rate."""

    def loop(point: dict[str, Any]) -> tuple[object, ...]:
        return point["pattern"] == "stream", point["wss"]

    largest = max(map(loop, model.points))
    alike = [point for point in model.points if loop(point) == largest]
    usual = statistics.mode(point["hot_pages"] for point in alike)
    pairs = [
        (1 / p["syscalls_per_s"], p["bytes_between_calls"])
        for p in alike
        if p["hot_pages"] == usual
    ]
    periods, sizes = zip(*sorted(pairs), strict=True)
    return round(float(np.interp(1 / max(rate, 1e-9), periods, sizes)))


def loads_of(model: AdditiveModel, workload: Workload) -> Loads:
    streamed, page = workload.bytes_between_calls or 0, model.shape.page_bytes
    rebooted = model.compares_boots
    between = pages_between_calls(streamed // LINE_BYTES, streamed, LINE_BYTES, "stream", page)
    # A model that has seen one page size answers with that one.
    seen_base = model.terms["per_walk"].status == "fitted"
    huge = "per_walk_huge" in model.terms and (workload.pages != "base" or not seen_base)
    return Loads(
        ns=np.array([1e9 / max(workload.crossings_per_s, 1e-9)]),
        taxed=np.array([True]),
        flushed=np.array([not rebooted and not workload.pcid]),
        rebooted=np.array([rebooted]),
        huge=np.array([huge]),
        chase=np.array([False]),
        hot_pages=np.array([float(workload.hot_pages or 0)]),
        wss_pages=np.array([math.inf if workload.wss is None else workload.wss / page]),
        pages_between_calls=np.array([between]),
        bytes_between_calls=np.array([float(streamed)]),
    )
