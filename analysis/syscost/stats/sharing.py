"""What a shared core did to a run: for how much of the time, and to which figures.

A run's own quiet and disturbed rounds of the same points show which of its figures survive.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import mean, median, quantiles
from typing import NamedTuple

import numpy as np

from syscost.core.run import Run
from syscost.host.mitigations import is_emulator
from syscost.stats.estimate import MIN_ROUNDS, Estimate
from syscost.stats.rounds import Blocks, Grade, PerRound

# Interrupts alone slow the canary of a few blocks in a hundred.
_NOTABLE_SHARE = 0.1
# One quiet round may be off by as much as sharing is, and so is a point's last resort.
_FEWEST_ROUNDS = 2
# A point with fewer is judged by the run's other points, if so many agree so closely.
_FEWEST_POINTS, _POINTS_AGREE = 3, 0.1


class Sharing(NamedTuple):
    """How much of a run's time another thread shared its core, and what that cost."""

    # The shared part of the time for which the core was watched.
    share: float
    # The typical point's time on a shared core, over its time on a quiet one.
    slowdown: float | None = None

    @property
    def notable(self) -> bool:
        return self.share >= _NOTABLE_SHARE

    def __str__(self) -> str:
        cost = (
            f". While it did, the timed loop took {self.slowdown:.2f} times as long"
            if self.slowdown
            else ""
        )
        return f"Another thread shared the physical core for {self.share:.0%} of the time{cost}."


def typical_sharing(each: Iterable[Sharing | None]) -> Sharing | None:
    """Returns the sharing of several runs together, or None if none of them watched its core."""
    if not (watched := [sharing for sharing in each if sharing]):
        return None
    slowdowns = [sharing.slowdown for sharing in watched if sharing.slowdown]
    return Sharing(mean(s.share for s in watched), median(slowdowns) if slowdowns else None)


class Split(NamedTuple):
    """One point's figures, from its quiet rounds and from its disturbed ones."""

    quiet: list[float]
    disturbed: list[float]

    @property
    def factor(self) -> float | None:
        """The disturbed rounds' median over the quiet ones', if there are both."""
        if not (self.quiet and self.disturbed and median(self.quiet)):
            return None
        return median(self.disturbed) / median(self.quiet)


def split_rounds(figures: PerRound) -> defaultdict[int, Split]:
    """Returns each point's figures, parted by whether their rounds were quiet."""
    splits = defaultdict[int, Split](lambda: Split([], []))
    points, table = figures.table.index.get_level_values("point"), figures.table
    for point, value, grade in zip(points, table["value"], table["grade"], strict=True):
        if math.isfinite(value):
            (splits[point].quiet if grade == Grade.QUIET else splits[point].disturbed).append(value)
    return splits


def sharing_of(run: Run, blocks: Blocks) -> tuple[Sharing | None, dict[str, PerRound]]:
    """Returns the sharing, and the quantity `shared_ns`.

    There is neither without a canary, nor on an emulator, where the canary means nothing.
    """
    if "canary_ns" not in run.samples or not run.rounds or is_emulator(run.host):
        return None, {}
    # A round that waits for quiet times few shared blocks, so its wait is counted as well.
    seconds, held = np.array([(r.get("seconds") or 1, r.get("held_s", 0)) for r in run.rounds]).T
    of_blocks = blocks.shared_share().reindex(range(len(seconds)), fill_value=0).to_numpy()
    sharing = Sharing(min(float((held + of_blocks * (seconds - held)).sum() / seconds.sum()), 1))

    shared = blocks.shared_level("plain").only(set(run.results) if sharing.notable else set())
    splits = split_rounds(blocks.level("plain")).items() if sharing.notable else ()
    quiet = {point: median(split.quiet) for point, split in splits if split.quiet}
    ratios = [e.value / quiet[n] for n, e in shared.estimates().items() if e.value and quiet.get(n)]
    slowdown = float(np.median(ratios)) if ratios else None
    return sharing._replace(slowdown=slowdown), {"shared_ns": shared}


def _common_factor(splits: Iterable[Split]) -> float | None:
    """Returns by what factor sharing moves the points' figures, if they agree on that."""
    factors = [factor for split in splits if (factor := split.factor)]
    if len(factors) < _FEWEST_POINTS:
        return None
    lower, middle, upper = quantiles(factors, method="inclusive")
    return middle if upper - lower <= _POINTS_AGREE * middle else None


def on_a_quiet_core(figures: PerRound, estimates: Mapping[int, Estimate]) -> dict[int, Estimate]:
    """Returns what a quiet core would have given, for each estimate that used disturbed rounds.

    That is unknown if neither the point's own quiet rounds nor the other points can tell.
    """
    splits = split_rounds(figures)
    # An effect that cannot be told from zero has no size to get wrong.
    clear = {n: e for n, e in estimates.items() if e.value and (e.low is None or not e.contains(0))}
    common = _common_factor(splits[point] for point in clear)

    def corrected(estimate: Estimate, quiet: list[float]) -> Estimate:
        if common and len(quiet) < _FEWEST_ROUNDS:
            return estimate.map(lambda figure: figure / common)
        scale = median(quiet) / float(estimate) if quiet else math.nan
        return estimate.map(lambda figure: figure * scale)

    return {
        point: corrected(estimate, splits[point].quiet)
        for point, estimate in clear.items()
        if splits[point].disturbed and len(splits[point].quiet) < MIN_ROUNDS
    }
