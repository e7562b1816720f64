"""Judges, from a run's own check points, whether its flush flushed and its control did not."""

from dataclasses import dataclass
from typing import Any

from syscost.run import Run
from syscost.stats.estimate import Estimate
from syscost.stats.rounds import Blocks

# A walk takes at least a dependent load or two; noise on this check is about a tenth of this.
LEAST_WALK_NS = 1.0
# A control that costs the hot pages this share of a flush is losing entries itself.
_LOSSY_CONTROL = 0.25


@dataclass(frozen=True)
class FlushCheck:
    """What each call adds to the revisit of one hot page, over a call that invalidates nothing."""

    pages: str
    flush_ns: Estimate
    control_ns: Estimate

    @property
    def flushes(self) -> bool:
        return (self.flush_ns.value or 0) > LEAST_WALK_NS

    @property
    def control_flushes(self) -> bool:
        """By the upper bound, since a host may split huge pages in some rounds only."""
        limit = max(LEAST_WALK_NS, _LOSSY_CONTROL * (self.flush_ns.value or 0))
        return (self.control_ns.high or self.control_ns.value or 0) > limit

    def to_json(self) -> dict[str, Any]:
        return {
            "pages": self.pages,
            "flushes": self.flushes,
            "control_flushes": self.control_flushes,
            "flush_ns": self.flush_ns.to_json(),
            "control_ns": self.control_ns.to_json(),
        }


def check_flushes(run: Run, blocks: Blocks) -> dict[str, FlushCheck]:
    """One verdict for each page size that the run flushed."""
    points = {i: p.params for i, p in enumerate(run.points) if p.role == "flush-check"}
    if not points:
        return {}
    flush, control = (
        blocks.difference(arm, "inert", "hot_ns").only(set(points)).estimates()
        for arm in ("treated", "control")
    )

    def per_page(estimates: dict[int, Estimate], point: int) -> Estimate:
        return estimates[point].map(lambda ns: float(ns / points[point]["hot_pages"]))

    return {
        params["pages"]: FlushCheck(params["pages"], per_page(flush, i), per_page(control, i))
        for i, params in points.items()
        if i in flush
    }
