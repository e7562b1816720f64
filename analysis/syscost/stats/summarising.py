"""Turns a run's samples into its summary, as its experiment declares."""

import pandas as pd

from syscost.core.run import CONDITIONS, Run, reported_column
from syscost.host.mitigations import is_emulator
from syscost.stats import counters
from syscost.stats.estimate import Estimate, across_rounds, unpaired_difference
from syscost.stats.quality import warnings_for
from syscost.stats.rounds import Blocks
from syscost.stats.sharing import on_a_quiet_core, sharing_of
from syscost.stats.summary import Analysis, Calibrated, FlushCheck, Quantities, Row, Summary, Timed

_REPORTED_PREFIX = reported_column("")


def stated_quantities(samples: pd.DataFrame) -> list[str]:
    """Returns the quantities whose figures a run's source states, without their bounds."""
    names = [
        name.removeprefix(_REPORTED_PREFIX)
        for name in samples.columns
        if name.startswith(_REPORTED_PREFIX)
    ]
    return [name for name in names if not name.startswith(("low_", "high_"))]


def _with_implied_bounds(own: dict[str, Estimate]) -> dict[str, Estimate]:
    """Fills in the bounds that a point's added time or overhead lacks.

    The added time and the overhead say the same, so bounds on any effect serve for both.
    """
    if not {"added_ns", "overhead"} <= own.keys() or own["added_ns"].value is None:
        return own
    ns, added, overhead = own["ns"].value or 1, own["added_ns"], own["overhead"]
    if added.low is None and overhead.low is not None:
        added = overhead.map(lambda share: share * ns)
    elif added.low is None and own.get("treated_ns", Estimate()).low is not None:
        added = unpaired_difference(own["treated_ns"], own["ns"])
    if overhead.low is None and added.low is not None:
        overhead = added.map(lambda time: time / ns)
    return own | {"added_ns": added, "overhead": overhead}


def _reported_estimates(run: Run) -> dict[int, dict[str, Estimate]]:
    """Returns each point's estimates: with the stated bounds, or else across its repeats."""
    names, by_point = stated_quantities(run.samples), dict[int, list[dict[str, float]]]()
    for repeat in run.samples.to_dict("records"):
        by_point.setdefault(repeat["point"], []).append({str(k): v for k, v in repeat.items()})

    def estimate(repeats: list[dict[str, float]], name: str) -> Estimate:
        found = across_rounds(repeat[reported_column(name)] for repeat in repeats)
        if run.plan.get("exact"):
            return Estimate(found.value, found.value, found.value)
        stated = Estimate.of(
            found.value, *(repeats[0].get(reported_column(name, e)) for e in ("low", "high"))
        )
        return found if stated.low is None else stated

    return {
        point: _with_implied_bounds({name: estimate(repeats, name) for name in names})
        for point, repeats in by_point.items()
    }


def _reported_rounds(run: Run) -> pd.DataFrame:
    """Returns the figures of each round. A row with bounds stands for many, and so gives none."""
    columns = {reported_column(name): name for name in stated_quantities(run.samples)}
    repeats = run.samples
    if any(reported_column(name, "low") in repeats for name in columns.values()):
        repeats = repeats.iloc[:0]
    wide = repeats[["point", "round", *columns]].rename(columns=columns)
    figures = wide.melt(["point", "round"], var_name="quantity").dropna()
    return figures.sort_values(["point", "round"])


def round_figures(timed: Timed, analysis: Analysis) -> Quantities:
    """Returns every quantity of the run in each round, per iteration."""
    run, blocks = timed.run, timed.blocks
    ns = blocks.level("plain")
    found = {"ns": ns, "cycles": blocks.in_cycles(ns)}
    # A run that was read from another tool has the plain loop alone.
    effect = analysis.effect if blocks.points_with("treated") & set(run.results) else None
    if effect:
        added = effect(timed, "elapsed_ns")
        found |= {
            "added_ns": added,
            "added_cycles": blocks.in_cycles(added),
            "refill_ns": effect(timed, "hot_ns"),
            "overhead": added / ns,
        }
    found |= analysis.measure(timed, found)
    if names := counters.available_counts(run.samples):
        found |= counters.arm_counters(blocks, "plain", names)
        if effect:
            treated = counters.arm_counters(blocks, "treated", names) | {
                "ns": blocks.level("treated")
            }
            found |= {f"treated_{name}": quantity for name, quantity in treated.items()}
            added_counts = (name for name in counters.ADDED_COUNTS if name in names)
            found |= {f"added_{name}": effect(timed, name) for name in added_counts}
    return {name: quantity.only(set(run.results)) for name, quantity in found.items()}


def _bounded(run: Run, estimates: dict[str, dict[int, Estimate]]) -> dict[str, dict[int, Estimate]]:
    """Gives estimates the bounds that their source states, where rounds alone do not."""
    if run.plan.get("exact"):  # A simulation gives the same figures every time.
        return {
            name: {point: Estimate(e.value, e.value, e.value) for point, e in by_point.items()}
            for name, by_point in estimates.items()
        }
    stated = run.samples.filter(["point", "reported_low_ns", "reported_high_ns", "resolution_ns"])
    ns = dict(estimates["ns"])
    for point, source in stated.groupby("point").median().to_dict("index").items():
        if own := ns.get(number := int(str(point))):
            slack = source.get("resolution_ns", 0) / 2
            low = source.get("reported_low_ns", own.low)
            high = source.get("reported_high_ns", own.high)
            ns[number] = Estimate.of(own.value, low and low - slack, high and high + slack)
    return estimates | {"ns": ns}


def _row(
    run: Run, analysis: Analysis, number: int, own: dict[str, Estimate], rounds: int, grade: int
) -> Row:
    point = run.points[number]
    estimates = analysis.completed(point.params, own)
    unknown = [name for name in own if estimates[name].value is None]
    return Row(
        point=number,
        params=point.params | analysis.implied_settings(point.params),
        provenance=point.provenance,
        estimates=estimates,
        why_unknown={name: analysis.quantity(name).why_unknown for name in unknown},
        rounds=int(rounds),
        conditions=CONDITIONS[int(grade)],
    )


def _from_table(run: Run, analysis: Analysis) -> tuple[list[Row], pd.DataFrame]:
    """Returns the rows and each round's figures, for a run that states its figures."""
    labels = run.samples.reindex(columns=["point", "rounds", "grade"]).groupby("point")
    rounds, worst = labels["rounds"].max().fillna(labels.size()), labels["grade"].max().fillna(0)
    estimates = _reported_estimates(run).items()
    rows = [_row(run, analysis, n, own, rounds[n], worst[n]) for n, own in estimates]
    return rows, _reported_rounds(run)


def _from_blocks(
    timed: Timed, analysis: Analysis, calibrated: Calibrated, shared: Quantities
) -> tuple[list[Row], pd.DataFrame]:
    """Returns the rows and each round's figures, for a run of timed blocks."""
    quantities = {**round_figures(timed, analysis), **calibrated.quantities, **shared}
    estimates = _bounded(timed.run, {name: each.estimates() for name, each in quantities.items()})
    used = pd.concat([q.trusted.assign(quantity=name) for name, q in quantities.items()])
    ungraded = [*counters.COUNTER_QUANTITIES, *calibrated.quantities, *shared]
    times = used[~used["quantity"].isin(ungraded)]
    worst = times.groupby("point")["grade"].max()
    rounds = times.groupby(["point", "quantity"]).size().groupby("point").min()
    graded = [name for name in quantities if name not in ungraded]
    # On an emulator the canary means nothing.
    judged = [] if is_emulator(timed.run.host) else graded
    if_quiet = {name: on_a_quiet_core(quantities[name], estimates[name]) for name in judged}
    rows = []
    for number in sorted(estimates["ns"]):
        own = {name: by_point.get(number, Estimate()) for name, by_point in estimates.items()}
        row = _row(timed.run, analysis, number, own, rounds[number], worst[number])
        row.why_unknown.update(calibrated.why_unknown)
        if changed := {name: each[number] for name, each in if_quiet.items() if number in each}:
            row.if_quiet.update(analysis.completed(timed.run.points[number].params, own | changed))
        rows.append(row)
    return rows, used[["point", "round", "quantity", "value"]].sort_values(["point", "round"])


def summarise_as(run: Run, analysis: Analysis) -> Summary:
    """Returns a run's summary, as `analysis` says to find it."""
    checks: dict[str, FlushCheck] = {}
    calibrated, sharing = Calibrated(), None
    if run.samples.empty:
        warnings = warnings_for(run, analysis, [], checks)
        return Summary(run.experiment, run.host, [], warnings, run.credit, analysis=analysis)
    if run.plan.get("reported"):
        rows, per_round = _from_table(run, analysis)
    else:
        blocks = Blocks(run.samples, run.plan.get("canary_floor"))
        checks = analysis.verify(run, blocks)
        timed = Timed(run, blocks, checks)
        calibrated = analysis.calibrated(timed)
        sharing, shared = sharing_of(run, blocks)
        rows, per_round = _from_blocks(timed, analysis, calibrated, shared)
    return Summary(
        experiment=run.experiment,
        host=run.host,
        rows=rows,
        warnings=[*warnings_for(run, analysis, rows, checks), *calibrated.notices],
        credit=run.credit,
        flush_checks=checks,
        per_round=per_round,
        counters=counters.counter_status(run),
        analysis=analysis,
        calibration=calibrated.details,
        sharing=sharing,
    )
