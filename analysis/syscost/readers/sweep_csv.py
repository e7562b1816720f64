"""A user's own sweep as a table: a row for each point, or for each repeat of one."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from syscost.readers.delimited import Row, Table
from syscost.readers.numbers import quoted
from syscost.run import TWO_RUNS, Params, Point, Run
from syscost.units import LINE_BYTES

_CHOICES = {
    "treatment": ("none", "placebo", "flush", "seccomp", TWO_RUNS),
    "pages": ("base", "thp", "hugetlb"),
    "pattern": ("stream", "chase"),
    "provenance": ("measured", "emulated", "simulated", "published"),
}
# As many as a point needs for an interval.
_ENOUGH_REPEATS = 6
_EXACT = "a table with too few repeats for intervals, taken as exact"


def _choice(row: Row, name: str, default: str) -> str:
    if (word := row.cells.get(name, default).lower()) not in _CHOICES[name]:
        choices = ", ".join(_CHOICES[name])
        raise ValueError(f"line {row.line}: {name} {quoted(word)} is not one of {choices}")
    return word


def _times(table: Table, row: Row) -> tuple[float, float | None]:
    """The untreated time per call and, if the row has it, the treated one."""

    def given(name: str) -> float | None:
        return table.number(row, name) if name in row.cells else None

    ns, rate = given("ns"), given("syscalls_per_s")
    if not (ns := ns or (rate and 1e9 / rate)):
        raise ValueError(f"line {row.line} needs ns or syscalls_per_s, above 0")
    treated = given("treated_ns")
    if treated is None and (added := given("added_ns")) is not None:
        treated = ns + added
    if treated is None and (overhead := given("overhead")) is not None:
        treated = ns * (1 + overhead)
    if treated is not None and treated <= 0:
        raise ValueError(f"line {row.line}: the treated time is not above 0")
    return ns, treated


def _params(table: Table, row: Row, treated: bool) -> Params:
    def size(name: str, default: int | None = None) -> int:
        if name not in row.cells and default is None:
            raise ValueError(f"line {row.line} has no {name}, which every point of a sweep needs")
        return table.size(row, name) if name in row.cells else default or 0

    wss, stride = size("wss"), size("stride", LINE_BYTES)
    if not 0 < stride <= wss:
        raise ValueError(f"line {row.line}: stride must be above 0, and no larger than wss")
    by_bytes = "reads" not in row.cells and "bytes_between_calls" in row.cells
    return {
        "treatment": _choice(row, "treatment", TWO_RUNS if treated else "none"),
        "call": row.cells.get("call", "close"),
        "pages": _choice(row, "pages", "base"),
        "wss": wss,
        "stride": stride,
        "pattern": _choice(row, "pattern", "stream"),
        "hot_pages": size("hot_pages", 0),
        "reads": size("bytes_between_calls") // min(stride, LINE_BYTES)
        if by_bytes
        else size("reads"),
    }


def _arms(table: Table, row: Row, ns: float, treated: float | None) -> Iterator[dict[str, Any]]:
    plain = {"arm": "plain", "elapsed_ns": ns}
    if "ns_low" in row.cells and "ns_high" in row.cells:
        low, high = table.number(row, "ns_low"), table.number(row, "ns_high")
        if not 0 < low <= ns <= high:
            raise ValueError(f"line {row.line}: ns does not lie between ns_low and ns_high")
        plain |= {"reported_low_ns": low, "reported_high_ns": high}
    yield plain
    if treated is not None:
        yield {"arm": "control", "elapsed_ns": ns}
        yield {"arm": "treated", "elapsed_ns": treated}


def sweep_run(table: Table) -> Run:
    """Rows with the same settings are rounds of one point."""
    numbers: dict[tuple[object, ...], int] = {}
    points, repeats, blocks = list[Point](), list[int](), []
    for row in table.rows:
        ns, treated = _times(table, row)
        params = _params(table, row, treated is not None)
        number = numbers.setdefault(tuple(params.values()), len(points))
        if number == len(points):
            points.append(Point(params, _choice(row, "provenance", "measured")))
            repeats.append(0)
        place = {"point": number, "round": repeats[number], "set": 0, "iterations": 1}
        blocks += [place | arm for arm in _arms(table, row, ns, treated)]
        repeats[number] += 1

    samples = pd.DataFrame(blocks).astype({"arm": "category"})
    # Stated bounds are the plain loop's, and say nothing of what a treatment adds.
    stated = "reported_low_ns" in samples and not (samples["arm"] == "treated").any()
    exact = not stated and max(repeats) < _ENOUGH_REPEATS
    plan = {"exact": True} if exact else {}
    return Run("sweep", tuple(points), samples, {}, plan, credit=_EXACT if exact else None)
