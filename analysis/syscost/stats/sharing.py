"""How much of a run's time its core was shared, what that cost, and which points it spoilt."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from syscost.core.run import Run
from syscost.host.mitigations import is_emulator
from syscost.stats.estimate import Estimate
from syscost.stats.rounds import Blocks, Grade, PerRound

# Interrupts alone slow the canary of a few blocks in a hundred.
_NOTABLE_SHARE = 0.1
# A figure that is within this of its quiet rounds has come to no harm.
_HARMLESS = 0.05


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
        cost = f", and a loop then took {self.slowdown:.2f} times as long" if self.slowdown else ""
        return f"Another thread shared the physical core for {self.share:.0%} of the time{cost}."


def _in_quiet_rounds(figures: PerRound) -> dict[int, float]:
    """Returns each point's median over its quiet rounds, if it has any."""
    quiet = figures.table[figures.table["grade"] == Grade.QUIET]["value"].dropna()
    return {int(str(point)): value for point, value in quiet.groupby("point").median().items()}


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
    quiet = _in_quiet_rounds(blocks.level("plain")) if sharing.notable else {}
    ratios = [e.value / quiet[n] for n, e in shared.estimates().items() if e.value and quiet.get(n)]
    slowdown = float(np.median(ratios)) if ratios else None
    return sharing._replace(slowdown=slowdown), {"shared_ns": shared}


def points_at_risk(figures: PerRound, estimates: Mapping[int, Estimate]) -> set[int]:
    """Returns the points whose estimate had to use shared rounds, and no quiet ones bear out."""
    trusted = figures.trusted
    mixed = set(trusted.loc[trusted["grade"] == Grade.CONTENDED, "point"])
    quiet = _in_quiet_rounds(figures) if mixed else {}

    def harmed(point: int, estimate: Estimate) -> bool:
        # An effect that cannot be told from zero has no size to get wrong.
        if not estimate.value or (estimate.low is not None and estimate.contains(0)):
            return False
        return point not in quiet or abs(quiet[point] / estimate.value - 1) > _HARMLESS

    return {point for point in mixed if harmed(point, estimates[point])}
