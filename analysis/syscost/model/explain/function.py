"""`explain`: finds the steps in a sweep, and their causes."""

from collections.abc import Mapping

from syscost.core.parameters import Parser, between, parse_single_settings
from syscost.core.units import CACHES, parse_count, parse_size
from syscost.experiments.cold import COLD
from syscost.experiments.reach import analyse_reach
from syscost.experiments.wss import WSS
from syscost.host.description import cache_bytes
from syscost.model.explain.anomalies import find_anomalies
from syscost.model.explain.cold_calls import find_cold_steps
from syscost.model.explain.hierarchy import find_levels
from syscost.model.explain.result import Explanation
from syscost.model.observations import reach_summary
from syscost.results.comparison import effects_of
from syscost.results.measurement import RunLike
from syscost.stats.summary import Summary

SIZE_PARSERS: dict[str, Parser] = {
    **dict.fromkeys(CACHES, between(parse_size, 1, 1 << 40)),
    "tlb_entries": between(parse_count, 1, 1 << 24),
}
_FINDERS = {WSS.name: find_levels, COLD.name: find_cold_steps}


def _known_sizes(
    summary: Summary, settings: Mapping[str, object], knee: int | None = None
) -> dict[str, int]:
    """Returns the sizes of the caches and the TLB: the user's, or else the host's."""
    given = parse_single_settings(SIZE_PARSERS, settings)
    tlb = {"tlb_entries": summary.host.get("tlb_entries"), "tlb_knee_pages": knee}
    known = {name: size for name, size in tlb.items() if size and "tlb_entries" not in given}
    return cache_bytes(summary.host) | known | given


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
    In a cold run it names those in the time of the first call after the work.

    Args:
        run: A sweep, wss or cold run, or its path, with six or more points along one setting.
        baseline: The untreated side where it was measured apart, as with two boots.
        reach: A reach run of the same machine, which gives the knee at which TLB misses begin.
        sizes: `l1`, `l2`, `llc` and `tlb_entries` supply or replace the sizes that come from
            the run's host and from `reach`.

    Example:
        >>> found = sc.explain("published:gregg-nopcid", baseline="published:gregg-nopti")
        >>> [step.cause for step in found.anomalies]
        ['l1', 'l2']
    """
    summary = effects_of(baseline, run)
    knee = None if reach is None else analyse_reach(reach_summary(reach)).size.knee
    find = _FINDERS.get(summary.experiment, find_anomalies)
    return find(summary, _known_sizes(summary, sizes, knee))
