"""Fills in what a workload leaves unsaid, and puts it in the model's terms."""

import math
import statistics
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from syscost.footprint import IN_ORDER
from syscost.model.additive import AdditiveModel, FittedPoint, Status
from syscost.model.terms import DIRECT_TREATMENTS, WORKING_SET_TERMS, Factor, Loads, refills
from syscost.model.workload import Workload
from syscost.units import LINE_BYTES, format_size

_DEFAULT_HOT_PAGES = 64
_HOW_TO_FIND_OUT = (
    "it depends on the pages touched between two calls, which `syscost probe -- COMMAND` or "
    "`syscost probe --pid PID --trace` finds. Give that probe, or set touched_pages or hot_pages"
)
# Stands for a working set that no TLB comes near to holding.
_VAST_BYTES = 1 << 62


class Doubt(NamedTuple):
    """Why a factor of a prediction is not simply `fitted`."""

    factor: Factor
    status: Status
    note: str


def refilling_points(model: AdditiveModel) -> list[FittedPoint]:
    """Returns the points whose treatment can touch the TLB, or all if there are none."""
    return [point for point in model.points if point["treatment"] != "seccomp"] or model.points


def usual_pages(model: AdditiveModel) -> str:
    """Returns base pages, unless the model has seen only huge ones."""
    seen = [point["pages"] for point in refilling_points(model)]
    return "base" if "base" in seen else str(seen[0])


def points_like(model: AdditiveModel, workload: Workload) -> list[FittedPoint]:
    """Returns the fitted points that match the workload in as many settings as any do."""
    points = [p for p in model.points if p["treatment"] == workload.treatment]
    points = points or refilling_points(model)
    is_huge, in_order = workload.pages != "base", workload.pattern in IN_ORDER
    points = [p for p in points if (p["pages"] != "base") == is_huge] or points
    if workload.pattern:
        points = [p for p in points if (p["pattern"] in IN_ORDER) == in_order] or points
        points = [p for p in points if p["pattern"] == workload.pattern] or points
    return [p for p in points if p["stride"] == workload.stride] or points


def fill_in(model: AdditiveModel, workload: Workload) -> tuple[Workload, list[Doubt]]:
    """Returns the workload with its gaps filled, and the doubts that this brings."""
    workload, doubts = _with_layout(model, workload)
    given_wss, touched = workload.wss, workload.touched_pages
    if touched is not None:
        workload = replace(workload, hot_pages=touched)
    if given_wss is None and (largest := _size_that_matters(model, workload)):
        workload = replace(workload, wss=max(largest, workload.bytes_between_calls or 0))
        note = f"a working set of {format_size(workload.wss or 0)}, as wss was not given"
        doubts.append(Doubt("tlb", "assumed", note))

    if workload.bytes_between_calls is None:
        streamed = min(_streamed_at(model, workload), workload.wss or 0)
        if touched is not None:
            streamed = min(streamed, touched * LINE_BYTES)
        workload = replace(workload, bytes_between_calls=streamed)
        why = "as the sweep did at this rate" if workload.wss else "as no size was given"
        why = why if touched is None or not streamed else "at most a line of each touched page"
        note = f"reads {format_size(streamed)} between calls, {why}"
        doubts.append(Doubt("cache", "assumed", note))
        if touched is None and _refills_working_set(model, workload):
            doubts.append(Doubt("tlb", "assumed", note))

    walk = model.terms["per_walk"]
    # A sweep that revisited no pages offers no usual number of them.
    is_borrowed = walk.status == "assumed" and not model.loads.hot_pages.any()
    if is_borrowed:
        doubts.append(Doubt("tlb", "assumed", walk.note))
        if not walk.estimate.value:
            return workload, doubts
    if workload.hot_pages is None and given_wss == 0:
        return replace(workload, hot_pages=0), doubts
    if workload.hot_pages is None and (is_borrowed or given_wss is not None):
        return workload, [Doubt("tlb", "unknown", _HOW_TO_FIND_OUT), *doubts]
    if workload.hot_pages is None:
        workload = replace(workload, hot_pages=_DEFAULT_HOT_PAGES)
        note = f"{_DEFAULT_HOT_PAGES} hot pages, as none were given; {_HOW_TO_FIND_OUT}"
        doubts.append(Doubt("tlb", "assumed", note))
    return workload, doubts


def _with_layout(model: AdditiveModel, workload: Workload) -> tuple[Workload, list[Doubt]]:
    """Takes the pattern and the stride from the sweep, where they were not given."""
    points = [p for p in points_like(model, workload) if p["reads"]] or model.points
    points = [p for p in points if p["wss"] == workload.wss] or points
    layouts = sorted(
        {(workload.pattern or p["pattern"], workload.stride or p["stride"]) for p in points},
        key=lambda layout: (layout[0] != "stream", layout[1] != LINE_BYTES, layout),
    )
    options = [replace(workload, pattern=pattern, stride=stride) for pattern, stride in layouts]
    if len(options) > 1 and any(_refills_working_set(model, option) for option in options):
        note = (
            f"pattern={options[0].pattern} and stride={options[0].stride}; the model has seen "
            "others, which cost more or less, so give both"
        )
        return options[0], [Doubt("tlb", "assumed", note)]
    return options[0], []


def _refills_working_set(model: AdditiveModel, workload: Workload) -> bool:
    """Says whether the model would charge for any pages that this workload streams or chases."""
    one_read = replace(workload, hot_pages=0, bytes_between_calls=LINE_BYTES)
    priced = any(model.value_of(name) for name in WORKING_SET_TERMS)
    return priced and bool(refills(loads_of(model, one_read), model.shape).data_entries[0] > 1e-6)


def _size_that_matters(model: AdditiveModel, workload: Workload) -> int | None:
    """Returns the sweep's largest working set, if even that one has pages to refill."""
    largest = max(point["wss"] for point in points_like(model, workload))
    return largest if _refills_working_set(model, replace(workload, wss=largest)) else None


def _streamed_at(model: AdditiveModel, workload: Workload) -> int:
    """Returns the bytes that the most similar loop of the sweep read between calls at this rate."""
    points = points_like(model, workload)
    sizes = {point["wss"] for point in points}
    size = min((size for size in sizes if size >= (workload.wss or math.inf)), default=max(sizes))
    points = [point for point in points if point["wss"] == size]
    line = [point for point in points if point["hot_pages"] == workload.hot_pages]
    if len(line) < 2:
        usual = statistics.mode(point["hot_pages"] for point in points)
        line = [point for point in points if point["hot_pages"] == usual]
    pairs = sorted((1 / point["syscalls_per_s"], point["bytes_between_calls"]) for point in line)
    return round(float(np.interp(1 / max(workload.crossings_per_s, 1e-9), *np.transpose(pairs))))


def loads_of(model: AdditiveModel, workload: Workload) -> Loads:
    """Returns the workload as if it were a point of the model's sweep."""
    streamed, stride = workload.bytes_between_calls or 0, workload.stride or LINE_BYTES
    wss, pattern = _VAST_BYTES if workload.wss is None else workload.wss, workload.pattern
    per_read = min(stride, LINE_BYTES) if pattern in IN_ORDER else LINE_BYTES
    flushes = not workload.pcid and workload.treatment not in DIRECT_TREATMENTS
    stand_in = "flush" if flushes else "seccomp"
    point = {
        "treatment": model.points[0]["treatment"] if model.compares_boots else stand_in,
        "syscalls_per_s": max(workload.crossings_per_s, 1e-9),
        "pages": workload.pages,
        "wss": wss,
        "stride": stride,
        "pattern": pattern,
        "hot_pages": workload.hot_pages or 0,
        "reads": math.ceil(streamed / per_read) if wss >= stride else 0,
        "bytes_between_calls": streamed,
    }
    return Loads.of([point], model.shape.page_bytes)
