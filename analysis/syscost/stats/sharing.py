"""What a shared core did to a run: for how much of the time, and to which figures.

A run's own quiet and disturbed rounds of the same points show which of its figures survive.
"""

from collections.abc import Iterable, Mapping
from statistics import mean, median
from typing import NamedTuple

import numpy as np
import pandas as pd

from syscost.core.run import Run
from syscost.host.mitigations import is_emulator
from syscost.stats.estimate import Estimate
from syscost.stats.rounds import Blocks, Grade, PerRound

# Interrupts alone slow the canary of a few blocks in a hundred.
_NOTABLE_SHARE = 0.1
# One round alone may be off by as much as sharing is.
_FEWEST_ROUNDS = 2
# A point with no quiet rounds is judged by the run's other points, if so many agree so closely.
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


def quiet_and_disturbed(figures: PerRound, fewest: int = _FEWEST_ROUNDS) -> pd.DataFrame:
    """Returns each point's median over its `quiet` rounds, and over its `disturbed` ones.

    Either is NaN where the point has fewer than `fewest` such rounds.
    """
    rounds = figures.table.dropna(subset="value")
    is_quiet = rounds["grade"] == Grade.QUIET

    def medians(values: "pd.Series[float]") -> "pd.Series[float]":
        by_point = values.groupby("point")
        return by_point.median().where(by_point.size() >= fewest)

    values = rounds["value"]
    return pd.DataFrame(
        {"quiet": medians(values[is_quiet]), "disturbed": medians(values[~is_quiet])}
    )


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
    quiet = quiet_and_disturbed(blocks.level("plain"), fewest=1)["quiet"].dropna().to_dict()
    ratios = [e.value / quiet[n] for n, e in shared.estimates().items() if e.value and quiet.get(n)]
    slowdown = float(np.median(ratios)) if ratios else None
    return sharing._replace(slowdown=slowdown), {"shared_ns": shared}


def _common_factor(medians: pd.DataFrame) -> float:
    """Returns the points' quiet figure over their disturbed one, or NaN if they do not agree."""
    factors = (medians["quiet"] / medians["disturbed"]).dropna()
    if len(factors) < _FEWEST_POINTS:
        return np.nan
    lower, middle, upper = factors.quantile([0.25, 0.5, 0.75])
    return float(middle) if upper - lower <= _POINTS_AGREE * middle else np.nan


def on_a_quiet_core(figures: PerRound, estimates: Mapping[int, Estimate]) -> dict[int, Estimate]:
    """Returns what a quiet core would have given, for each estimate that used disturbed rounds.

    That is unknown if neither the point's own quiet rounds nor the other points can tell.
    """
    # An effect that cannot be told from zero has no size to get wrong.
    clear = [n for n, e in estimates.items() if e.value and (e.low is None or not e.contains(0))]
    trusted = figures.trusted
    mixed = set(trusted.loc[trusted["grade"] != Grade.QUIET, "point"]).intersection(clear)
    if not mixed:
        return {}
    medians = quiet_and_disturbed(figures).loc[clear]
    values = pd.Series({point: estimates[point].value for point in mixed})
    factors = (medians["quiet"] / values).fillna(_common_factor(medians))
    return {point: estimates[point].map(float(factors[point]).__mul__) for point in mixed}
