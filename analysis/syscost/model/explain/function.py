"""`explain`: finds the steps in a sweep, and their causes."""

from syscost.experiments.reach import analyse_reach
from syscost.experiments.wss import WSS
from syscost.model.explain.anomalies import find_anomalies, landmarks_of
from syscost.model.explain.hierarchy import find_levels
from syscost.model.explain.result import Explanation
from syscost.model.observations import reach_summary
from syscost.results.comparison import against
from syscost.results.measurement import RunLike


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
