"""`explain`: the steps in a sweep, with their causes."""

import copy
from typing import TYPE_CHECKING, Any

from syscost.api.comparing import against
from syscost.api.results import RunLike, summary_of
from syscost.display.card import Card, Shown
from syscost.display.cards import findings_card, step_sentence
from syscost.errors import SyscostError
from syscost.experiments.reach import analyse_reach
from syscost.experiments.wss import WSS
from syscost.model.anomalies import Anomaly, Cache, Findings, find_anomalies, landmarks_of
from syscost.model.hierarchy import find_levels
from syscost.stats.summary import Summary

if TYPE_CHECKING:
    from syscost.charts.style import Chart


class Explanation(Shown):
    """The steps in a sweep that noise cannot account for. Made by `explain`.

    Example:
        >>> step = sc.explain(sc.Study("reference")["jump"]).anomalies[0]
        >>> step.direction, step.cause
        ('up', 'l2')
    """

    def __init__(self, summary: Summary, findings: Findings) -> None:
        self._summary = summary
        self._findings = findings

    @property
    def anomalies(self) -> list[Anomaly]:
        """Each step, with its `low_bytes`, `high_bytes`, `direction`, `cause` and `evidence`."""
        return copy.deepcopy(self._findings.anomalies)

    def sentence(self, step: Anomaly) -> str:
        """Returns what one of the steps does, in the figures that its chart has at its two ends.

        Args:
            step: One of the `anomalies`.

        Example:
            >>> found = sc.explain(sc.Study("reference")["jump"])
            >>> words = found.sentence(found.anomalies[0])
        """
        return step_sentence(self._summary, step)

    @property
    def caches(self) -> list[Cache]:
        """For a wss run, each cache's `name`, `nominal_bytes` and `effective_bytes`, by `line`."""
        return copy.deepcopy(list(self._findings.caches))

    @property
    def warnings(self) -> list[str]:
        """The run's own warnings, and one about any lines that were too short to search."""
        return list(self._findings.warnings)

    def chart(self, x: str | None = None) -> "Chart":
        """Charts the overhead and any counters in linked panels, with the steps shaded.

        Where the run has no LLC counters, the cached share from timed reads takes their place.

        Args:
            x: What goes along the bottom: by default the setting that varies, or the rate.

        Example:
            >>> chart = sc.explain(sc.Study("reference")["jump"]).chart("bytes_between_calls")
        """
        from syscost.charts.findings import findings_chart

        return findings_chart(self._summary, self._findings, x)

    def to_json(self) -> dict[str, Any]:
        """Returns what `syscost explain --json` prints.

        Example:
            >>> sc.explain(sc.Study("reference")["jump"]).to_json()["anomalies"][0]["cause"]
            'l2'
        """
        return {
            "anomalies": [vars(anomaly) for anomaly in self.anomalies],
            "caches": [cache.to_json() for cache in self.caches],
            "landmarks": dict(self._findings.landmarks),
            "provenance": self._summary.provenance,
            "counters": copy.deepcopy(vars(self._summary.counters)),
            "warnings": self.warnings,
        }

    def _card(self) -> Card:
        return findings_card(self._summary, self._findings)


def reach_summary(reach: RunLike) -> Summary:
    if (measured := summary_of(reach)).experiment != "reach":
        raise SyscostError(f"reach must be a reach run, and this one is {measured.experiment}.")
    return measured


def explain(
    run: RunLike,
    /,
    *,
    baseline: RunLike | None = None,
    reach: RunLike | None = None,
    **sizes: object,
) -> Explanation:
    """Finds the steps in a sweep's added time, and places each against the caches and the TLB.

    It follows whichever of `reads`, `rate`, `wss`, `hot_pages` and `stride` has the most values.
    In a wss run it names the steps in a read's time, and gives each cache's effective size.

    Args:
        run: A sweep or a wss run, or its path, with six or more points along one setting.
        baseline: The untreated side where it was measured apart, as with two boots.
        reach: A reach run of the same machine, which gives the knee at which TLB misses begin.
        sizes: `l1`, `l2`, `llc` and `tlb_entries` supply or replace the sizes that come from
            the run's host and from `reach`.

    Example:
        >>> found = sc.explain("published:gregg-nopcid", baseline="published:gregg-nopti")
        >>> [step.cause for step in found.anomalies]
        ['l1', 'l2']
    """
    summary = against(baseline, run)
    knee = None if reach is None else analyse_reach(reach_summary(reach)).size.knee
    find = find_levels if summary.experiment == WSS.name else find_anomalies
    return Explanation(summary, find(summary, landmarks_of(summary, sizes, knee)))
