"""Defines each reported quantity in terms of arms."""

from syscost.run import Run
from syscost.stats.counters import ADDED_COUNTS, arm_counters, counted
from syscost.stats.experiment_quantities import OWN_QUANTITIES, events_per_iteration
from syscost.stats.flush_checks import FlushCheck
from syscost.stats.rounds import Blocks, PerRound


def _treatment_effect(
    run: Run, blocks: Blocks, checks: dict[str, FlushCheck], metric: str
) -> PerRound:
    """Treated minus control, except where the two calls differ in more than the treatment."""
    effect = blocks.difference("treated", "control", metric)
    empty = {point.role: number for number, point in enumerate(run.points)}
    if "empty-loop" not in empty:
        return effect

    def under(treatment: str) -> set[int]:
        return {i for i, p in run.results.items() if p.params["treatment"] == treatment}

    lossy = {pages for pages, check in checks.items() if check.control_flushes}
    with_inert = under("flush") & blocks.points_with("inert")
    uncontrolled = with_inert - blocks.points_with("control")
    substituted = {i for i in with_inert if run.points[i].params.get("pages") in lossy}
    over_inert = blocks.difference("treated", "inert", metric) if with_inert else effect
    # What the two calls of each such point differ by with nothing to refill.
    own_differences = [
        (substituted | under("placebo"), effect, empty["empty-loop"]),
        (uncontrolled, over_inert, empty.get("empty-flush", -1)),
    ]
    if substituted | uncontrolled:
        effect = effect.replacing(substituted | uncontrolled, over_inert)
    if metric == "hot_ns":
        return effect  # The calls themselves lie outside the timed chase.
    for points, differences, source in own_differences:
        if points:
            own = differences.shared_from(source, points).times(events_per_iteration(run))
            effect = effect.replacing(points, effect - own)
    return effect


def per_round_quantities(
    run: Run, blocks: Blocks, checks: dict[str, FlushCheck]
) -> dict[str, PerRound]:
    """Every quantity that the run's arms allow, per iteration."""
    arms = set(run.samples.loc[run.samples["point"].isin(run.results), "arm"].unique())
    ns = blocks.level("plain")
    found = {"ns": ns, "cycles": blocks.in_cycles(ns)}
    if "packed" in arms:
        translation = blocks.difference("plain", "packed")
        found |= {
            "translation_ns": translation,
            "translation_cycles": blocks.in_cycles(translation),
        }
    if "treated" in arms:
        added = _treatment_effect(run, blocks, checks, "elapsed_ns")
        found |= {
            "added_ns": added,
            "added_cycles": blocks.in_cycles(added),
            "refill_ns": _treatment_effect(run, blocks, checks, "hot_ns"),
            "overhead": added / ns,
        }
        if "base" in arms:
            found["overhead_vs_base"] = (added + blocks.difference("plain", "base")) / blocks.level(
                "base"
            )
    if run.experiment in OWN_QUANTITIES:
        found |= OWN_QUANTITIES[run.experiment](run, blocks)
    if names := counted(run.samples):
        found |= arm_counters(blocks, "plain", names)
        if "treated" in arms:
            treated = arm_counters(blocks, "treated", names) | {"ns": blocks.level("treated")}
            found |= {f"treated_{name}": quantity for name, quantity in treated.items()}
            for name in (name for name in ADDED_COUNTS if name in names):
                found[f"added_{name}"] = _treatment_effect(run, blocks, checks, name)
    return {name: quantity.only(set(run.results)) for name, quantity in found.items()}
