"""`reach`: the cost of translation against the pages in use, and the TLB levels that it shows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from syscost.core.errors import SyscostError
from syscost.core.parameters import Parameter, between
from syscost.core.records import Record
from syscost.core.run import Params
from syscost.core.schemas import Host
from syscost.core.units import LINE_BYTES, format_size, parse_count
from syscost.host.cpu import TlbSize
from syscost.host.description import base_page_bytes
from syscost.sampling.declaration import Experiment
from syscost.sampling.pages import pages_parameter, region
from syscost.sampling.plan import Arm, Group
from syscost.stats.estimate import Estimate
from syscost.stats.summary import Curves, Derived, Quantities, Summary, Timed

# Powers of two and the points halfway between, which is where TLB sizes fall.
ENTRIES = sorted(base << shift for base in (8, 12) for shift in range(11))
# A knee is a rise of at least this much, about two cycles, and of this share of the plateau.
_LEAST_RISE_NS, _LEAST_RISE = 0.6, 1.0
# A level counts as holding a set of pages while less than this share of its miss cost shows.
_MOSTLY_HITS = 0.3
# Past this many times its size, a level misses nearly always.
_ALL_MISSES = 2
# Misses usually begin at this share of the size that the CPU states.
_USUAL_KNEE = 0.75
_LEVELS = 2
# No first-level TLB is this large, and no second-level one is smaller.
_FEWEST_LAST_LEVEL_ENTRIES = 256
# Huge pages extend reach up to the first share of base pages' miss cost, and not from the second.
_EXTENDS, _SPLIT = 0.2, 0.5


def _groups(params: Params, host: Host) -> list[Group]:
    entries = params["entries"]

    def chase(name: str, spacing: int) -> Arm:
        lines = region(name, params["pages"], entries * spacing, host)
        return Arm(name, "reach", {"entries": entries, "spacing": spacing}, {"lines": lines})

    return [Group((chase("plain", base_page_bytes(host)), chase("packed", LINE_BYTES)))]


def translation(timed: Timed, _common: Quantities) -> Quantities:
    """Returns the cost of translation: the spread-out lines' time minus the packed ones'.

    The two fill the caches alike, so nothing else differs.
    """
    ns = timed.blocks.difference("plain", "packed")
    return {"translation_ns": ns, "translation_cycles": timed.blocks.in_cycles(ns)}


@dataclass(frozen=True)
class Level:
    """A knee: reads of `entries` pages mostly hit a TLB level, and of `below_entries` do not."""

    level: int
    entries: int
    below_entries: int
    reach_bytes: int
    # What a read that misses this level costs, over one that hits the first.
    miss_ns: Estimate
    measured_at_entries: int


@dataclass(frozen=True)
class HugeVerdict:
    """Whether one kind of huge page extends the TLB's reach, and the sentence that shows it."""

    pages: str
    # `yes`, `no`, `partly` or `unknown`.
    extends_reach: str
    evidence: str


@dataclass(frozen=True)
class Tlb(Record):
    """The TLB's levels as a reach run found them, and whether huge pages extend them."""

    levels: list[Level]
    huge_pages: list[HugeVerdict]
    warnings: list[str]
    # The last level's entries as the CPU states them, if the run recorded that.
    stated_entries: int | None = None

    @property
    def size(self) -> TlbSize:
        """The last level's stated size, and its timed knee."""
        return TlbSize(self.stated_entries, self.last_level.entries if self.last_level else None)

    @property
    def last_level(self) -> Level | None:
        """The level beyond which a miss walks the page tables, if the run went far enough."""
        found = [level for level in self.levels if level.entries >= _FEWEST_LAST_LEVEL_ENTRIES]
        return found[-1] if found else None

    def sentences(self) -> list[str]:
        """Returns a sentence for each level, the stated size, and each kind of huge page."""
        levels = [
            f"Misses in TLB level {level.level} begin beyond {level.entries:,} pages, which span "
            f"{format_size(level.reach_bytes)}. At {level.measured_at_entries:,} pages, "
            f"translation adds {level.miss_ns} ns to a read."
            for level in self.levels
        ]
        if self.stated_entries:
            levels.append(
                f"The CPU states that the TLB's last level has {self.stated_entries:,} entries. "
                "Misses can begin with fewer pages, since the TLB's sets fill unevenly and a "
                "thread that shares the core takes entries too."
            )
        elif levels:
            levels.append(
                "A TLB usually has more entries than the number of pages at which misses begin. "
                "This run did not record how many entries the CPU says it has."
            )
        return levels + [verdict.evidence for verdict in self.huge_pages]


def _estimate(row: "pd.Series[Any]") -> Estimate:
    return Estimate.of(row["translation_ns"], row["translation_ns_low"], row["translation_ns_high"])


def _levels(curve: pd.DataFrame, page_bytes: int, stated_entries: int | None) -> list[Level]:
    """Returns the TLB levels, from the knees in the curve of base pages."""
    entries, cost = curve["entries"].to_numpy(), curve["translation_ns"].to_numpy()
    levels: list[Level] = []
    # Only a curve that starts inside the first level can number the levels.
    if cost[0] > _LEAST_RISE_NS:
        return levels
    start = 0
    while len(levels) < _LEVELS:
        plateau = max(cost[start], 0)
        # The smallest cost from here on, so that a bump which falls again is no knee.
        lasting = np.minimum.accumulate(cost[::-1])[::-1]
        risen = np.flatnonzero(lasting > plateau + max(_LEAST_RISE_NS, _LEAST_RISE * plateau))
        if not len(risen) or risen[0] <= start:
            break
        size = entries[risen[0]]
        # Noise moves the first rise by a point or two, and the miss's cost would move with it.
        if stated_entries and _FEWEST_LAST_LEVEL_ENTRIES <= size <= stated_entries:
            size = _USUAL_KNEE * stated_entries
        beyond = np.flatnonzero(entries >= _ALL_MISSES * size)
        top = int(beyond[0]) if len(beyond) else len(entries) - 1
        missing = lasting > plateau + _MOSTLY_HITS * (cost[top] - plateau)
        first = max(int(np.argmax(missing)), 1)
        held = int(entries[first - 1])
        miss = _estimate(curve.iloc[top])
        if miss.low is not None and miss.low <= 0:
            break
        levels.append(
            Level(
                level=len(levels) + 1,
                entries=held,
                below_entries=int(entries[first]),
                reach_bytes=held * page_bytes,
                miss_ns=miss,
                measured_at_entries=int(entries[top]),
            )
        )
        start = top
    return levels


def _verdict(summary: Summary, pages: str, last: Level | None) -> HugeVerdict:
    """Judges one kind of huge page by its translation cost beyond the last level."""
    table = summary.table
    at = table[table["entries"] == (last.measured_at_entries if last else -1)]
    if last is None or pages not in set(at["pages"]):
        reason = (
            "finding out needs both page sizes measured over the same memory, which must be more "
            "pages (the `entries` setting) than a level of the TLB holds"
        )
        return HugeVerdict(
            pages, "unknown", f"Whether {pages} pages extend the TLB's reach is unknown: {reason}."
        )

    own = _estimate(at[at["pages"] == pages].iloc[-1])
    share = (own.value or 0) / (last.miss_ns.value or math.nan)
    costs = (
        f"over the memory of {last.measured_at_entries:,} base pages, translation adds {own} ns to "
        f"a read, against {last.miss_ns} ns on base pages"
    )
    if share <= _EXTENDS:
        return HugeVerdict(
            pages, "yes", f"Huge pages ({pages}) extend the TLB's reach here: {costs}."
        )
    if share >= _SPLIT:
        return HugeVerdict(
            pages,
            "no",
            f"Huge pages ({pages}) were granted but do not extend the TLB's reach here: {costs}. "
            "That is what happens when a hypervisor backs huge pages with small pages.",
        )
    return HugeVerdict(
        pages, "partly", f"Huge pages ({pages}) extend the TLB's reach only in part here: {costs}."
    )


def analyse_reach(summary: Summary) -> Tlb:
    """Returns the TLB levels of a reach run, and whether huge pages extend them."""
    if summary.experiment != REACH.name:
        raise SyscostError(f"This must be a reach run, but it is a {summary.experiment} run.")
    stated = summary.host.get("tlb_entries")
    if not summary.rows:
        return Tlb([], [], [], stated)
    table = summary.table
    base = table[table["pages"] == "base"].sort_values("entries")
    levels = _levels(base, base_page_bytes(summary.host), stated) if len(base) else []
    last = levels[-1] if levels else None
    verdicts = [
        _verdict(summary, pages, last) for pages in table["pages"].unique() if pages != "base"
    ]
    warnings = []
    if not levels:
        warnings.append(
            "No TLB level was found. Finding one needs base pages, with the setting entries "
            "running from below the first level's size (8 is safe) to well beyond it."
        )
    return Tlb(levels, verdicts, warnings, stated)


def _derive(summary: Summary) -> Derived:
    tlb = analyse_reach(summary)
    entries = [level.entries for level in tlb.levels]
    # The run's JSON has the warnings already.
    details = {name: value for name, value in tlb.to_json().items() if name != "warnings"}
    return Derived([], tlb.sentences(), tlb.warnings, {"tlb": details}, entries)


REACH = Experiment(
    name="reach",
    summary="TLB levels and the cost of a miss, from timing",
    parameters=[
        pages_parameter("base", "thp"),
        Parameter("entries", between(parse_count, 1, 1 << 20), ENTRIES, "base pages visited"),
    ],
    groups=_groups,
    seconds_per_round=1.8,
    measure=translation,
    derive=_derive,
    columns=["ns", "translation_ns"],
    chart=lambda asked: Curves(asked.x or "entries", asked.height("translation_ns")),
)
