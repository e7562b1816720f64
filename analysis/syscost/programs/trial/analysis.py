"""What a trial stores, and the estimates, verdict and warnings that follow for each change.

A block is one whole run. Its `elapsed_ns` is CPU time, as in every experiment, and its `running_ns`
is the time by the clock. In each round a change has two baselines, `plain` and `twin`, and the
changed run, `treated`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from syscost.core.errors import Kind, Notice, SyscostError
from syscost.core.quantities import Quantity, count, fraction, size
from syscost.core.run import Run
from syscost.core.units import MIB, counted
from syscost.experiments.catalog import TRIAL
from syscost.stats.estimate import MIN_ROUNDS, Estimate, across_rounds, welch_interval
from syscost.stats.summary import Analysis, Estimates, Row, Summary, curves_along

TWINS, SEQUENTIAL = "twins", "sequential"
UNRESOLVED, NOT_APPLIED, NOT_TRIED = "cannot resolve", "not applied", "could not be tried"
ARMS = ("plain", "twin", "treated")
MOST_ROUNDS = 200
_LABEL_LENGTH = 28
_METRICS = (
    *("elapsed_ns", "user_ns", "system_ns", "running_ns", "collapsing_ns", "peak_bytes"),
    *("faults", "switches", "reads_and_writes", "huge_share", "turn_ms", "applied"),
)
# Each amount of a changed run, with the change that gives it, and what that change is a share of.
_PAIRED = {
    "wall_ns": ("elapsed_change", "wall_ns"),
    "ns": ("overhead", "ns"),
    "user_ns": ("user_overhead", "ns"),
    "system_ns": ("system_overhead", "ns"),
    "peak_bytes": ("memory_overhead", "peak_bytes"),
    "requests_per_s": ("throughput_change", "requests_per_s"),
}
# An answer is resolved when its interval reaches no further than the larger of these from it.
_RESOLVED_POINTS, _RESOLVED_SHARE = 0.0025, 0.05
# An interval that holds 0 and reaches further than this does not show that nothing happened.
_NEGLIGIBLE = 0.02
# The answers with short and long turns must agree within the larger of these.
_TURN_POINTS, _TURN_SHARE = 0.005, 0.1
# Baselines that take turns and differ by more than this in CPU time are doing different work.
_UNLIKE_TWINS = 0.25
# A program that races a clock is within this of the same elapsed time under any change.
_SAME_TIME = 0.05
# The verdict gives CPU time too if its change is further than this from that of the elapsed time.
_APART = 0.01
# The kernel counts a program's pages in batches, so a smaller change of its peak may be none.
_NOTABLE_BYTES, _NOTABLE_MEMORY = MIB, 0.01
# The share of rounds that must show a change. A look may miss it, as at a brief peak of memory.
_LEAST_APPLIED = 0.75


class ChangeRecord(msgspec.Struct):
    """What became of one change."""

    applied: bool = False
    # Whether it could not be run at all. `evidence` then says why.
    failed: bool = False
    evidence: str = "The trial was stopped before this change's turn."
    method: str = TWINS
    why_sequential: str = ""
    # Signs that the changed program does other work, as clauses.
    doubts: list[str] = []
    # A clause for each round that was left out.
    failures: list[str] = []


class TrialFindings(msgspec.Struct):
    """What a trial found besides its samples. It is stored in the run's plan."""

    program: str
    is_server: bool
    # Whether figures are for one request, and not for the whole run.
    per_request: bool = False
    # Whether it runs for a set time, so that its times are no measure of its speed.
    is_paced: bool = False
    # Whether two unchanged runs printed different things.
    output_varies: bool = False
    changes: list[ChangeRecord] = []
    warnings: list[str] = []


@dataclass(frozen=True)
class TrialRow(Row):
    """The estimates of one change, with its record and its verdict."""

    record: ChangeRecord = field(default_factory=ChangeRecord)
    verdict: str = ""
    # Which of UNRESOLVED, NOT_APPLIED and NOT_TRIED the verdict is, if it gives no answer.
    no_answer: str = ""

    def _labels(self) -> dict[str, Any]:
        return {
            "applied": self.record.applied and not self.record.failed,
            "verdict": self.verdict,
            "evidence": self.record.evidence,
            "method": self.record.method if self.rounds else None,
            "provenance": self.provenance,
            "rounds": self.rounds,
        }


def _both(name: str, quantity: Quantity) -> dict[str, Quantity]:
    """Returns a quantity of the baseline, and the same quantity with the change."""
    changed = f"With the change: {quantity.title[0].lower()}{quantity.title[1:]}"
    return {name: quantity, f"treated_{name}": quantity._replace(title=changed)}


ANALYSIS = Analysis(
    quantities={
        "elapsed_change": fraction("Change in elapsed time for the same work")._replace(
            why_unknown="twins were asked for, and their CPU time does not stand for it"
        ),
        "elapsed_a_a": fraction("A/A in elapsed time: one baseline against the other"),
        **_both("wall_ns", Quantity("Elapsed time for a run or a request (ns)")),
        "ns": Quantity("CPU time for a run or a request (ns)"),
        "treated_ns": Quantity("CPU time with the change (ns)"),
        "overhead": fraction("Change in CPU time for the same work")._replace(
            why_unknown="it does not wait for its children, and perf_event_open may not count them"
        ),
        # A comparison of two trials has an overhead of its own, between their baselines.
        "effect": fraction("Change in CPU time for the same work"),
        "added_effect": fraction("How much more the change cost in the second trial"),
        "a_a": fraction("A/A: one baseline against the other"),
        "user_overhead": fraction("Added user time, over the baseline's CPU time"),
        "system_overhead": fraction("Added system time, over the baseline's CPU time"),
        "memory_overhead": fraction("Change in peak memory"),
        "throughput_change": fraction("Change in throughput")._replace(
            why_unknown="no requests were counted"
        ),
        **_both("user_ns", Quantity("User time (ns)")),
        **_both("system_ns", Quantity("System time (ns)")),
        **_both("peak_bytes", size("Peak memory")),
        **_both("faults", count("Page faults")),
        **_both("switches", count("Context switches")),
        **_both("huge_share", fraction("Anonymous memory on huge pages")),
        **_both("requests_per_s", Quantity("Requests a second", why_unknown="none were counted")),
    },
    columns=["added_effect"],
    chart=curves_along("overhead"),
    compared=["effect", "elapsed_change", "memory_overhead"],
)


def findings_of(run: Run) -> TrialFindings:
    """Returns the findings in a trial's plan. Raises an error if they are damaged."""
    try:
        found = msgspec.convert(run.plan.get("trial"), TrialFindings)
    except msgspec.ValidationError as error:
        raise SyscostError(f"That trial is damaged: {error}.") from None
    named = all(isinstance(point.params.get("change"), str) for point in run.points)
    whole = run.samples.empty or set(_METRICS) <= set(run.samples)
    repeats = run.samples.duplicated(["point", "round", "arm"]).any()
    if not named or not whole or repeats or len(found.changes) != len(run.points):
        raise SyscostError("That trial is damaged: its changes and its figures do not match.")
    return found


def round_figures(blocks: pd.DataFrame) -> pd.DataFrame:
    """Returns each quantity in each round, from one change's blocks."""
    each = blocks.set_index("round").reindex(columns=["arm", "iterations", *_METRICS])
    totals = ["elapsed_ns", "user_ns", "system_ns", "collapsing_ns", "faults", "switches"]
    each[totals] = each[totals].div(each["iterations"], axis=0)
    each["wall_ns"] = each["running_ns"] / each["iterations"]
    each = each.rename(columns={"elapsed_ns": "ns"})
    plain, twin, treated = (
        each[each["arm"] == arm].drop(columns="arm").astype(float) for arm in ARMS
    )
    base = (plain + twin) / 2
    for side in (base, treated):
        side["requests_per_s"] = 1e9 / side["wall_ns"]
    added = treated - base
    figures = {
        "elapsed_change": added["wall_ns"] / base["wall_ns"],
        "elapsed_a_a": twin["wall_ns"] / plain["wall_ns"] - 1,
        "overhead": added["ns"] / base["ns"],
        "effect": added["ns"] / base["ns"],
        "a_a": twin["ns"] / plain["ns"] - 1,
        "user_overhead": added["user_ns"] / base["ns"],
        "system_overhead": added["system_ns"] / base["ns"],
        "memory_overhead": added["peak_bytes"] / base["peak_bytes"],
        "throughput_change": added["requests_per_s"] / base["requests_per_s"],
        "collapsing": treated["collapsing_ns"] / base["ns"],
        "added_calls": added["reads_and_writes"] / (base["reads_and_writes"] + 100),
        "unlike_calls": (twin - plain)["reads_and_writes"].abs() / (base["reads_and_writes"] + 100),
    }
    # Each changed amount is the baseline's median, moved by that round's change. A median of the
    # amounts as they were would also hold the machine's drift, and could contradict the change.
    usual = base.median()
    for name, (change, whole) in _PAIRED.items():
        moved = (usual[name] + figures[change] * usual[whole]).clip(lower=0)
        treated[name] = moved.fillna(treated[name])
    return pd.concat([base, treated.add_prefix("treated_"), pd.DataFrame(figures)], axis=1)


def is_resolved(figures: pd.DataFrame) -> bool:
    """Returns whether the interval is narrow enough to stop.

    To stop as soon as it excluded 0 would invent effects.
    """
    found = across_rounds(figures["elapsed_change"].fillna(figures["overhead"]))
    if found.value is None or found.low is None or found.high is None:
        return False
    reach = max(found.high - found.value, found.value - found.low)
    return reach <= max(_RESOLVED_POINTS, _RESOLVED_SHARE * abs(found.value))


def turns_disagree(figures: pd.DataFrame) -> bool:
    """Returns whether short and long turns gave different answers, beyond their noise."""
    overheads = figures.groupby("turn_ms")["overhead"]
    if len(sizes := overheads.count()) < 2 or sizes.min() < 3:
        return False
    means, parts = overheads.mean(), list(zip(overheads.var() / sizes, sizes, strict=True))
    gap = welch_interval(abs(means.iloc[0] - means.iloc[-1]), [parts[0], parts[-1]])
    return (gap.low or 0) > max(_TURN_POINTS, _TURN_SHARE * abs(means.iloc[-1]))


def _doubts(figures: pd.DataFrame, record: ChangeRecord, findings: TrialFindings) -> Iterator[str]:
    """Yields a clause for each reason to doubt a change's verdict."""
    yield from record.doubts
    yield from (failure.rstrip(".") for failure in record.failures)
    if (held := figures["treated_applied"].sum()) < _LEAST_APPLIED * len(figures):
        yield f"it was seen to take hold in only {held:.0f} of {len(figures)} rounds"
    if turns_disagree(figures):
        medians = figures.groupby("turn_ms")["overhead"].median()
        each = " and ".join(f"{o:+.1%} with turns of {ms:g} ms" for ms, o in medians.items())
        yield f"it was {each}, so taking turns biases it; try method=sequential"
    # A loop that runs for a set CPU time shows only in the count that it prints.
    is_level = figures["overhead"].abs().median() < _RESOLVED_POINTS and not findings.is_paced
    if is_level and findings.output_varies and not findings.per_request:
        yield "its output varies from run to run, so check that it does a set amount of work"
    times_differ = record.method == TWINS and figures["a_a"].abs().median() > _UNLIKE_TWINS
    calls_differ = not findings.per_request and figures["unlike_calls"].median() > _UNLIKE_TWINS
    if times_differ or calls_differ:
        yield "its unchanged runs do different work from each other"


def _percent_digits(number: float, scale: float) -> str:
    """Writes a share in percent, with as many decimals as a share of size `scale` needs."""
    return f"{100 * number:z.{2 if scale < 0.005 else 1 if scale < 1 else 0}f}"


def _size_words(change: Estimate, more: str, less: str) -> str:
    """Returns words such as `5.6% faster (4.7 to 6.5)` for a change that excludes 0."""
    value, *ends = (abs(number or 0) for number in vars(change).values())
    least, most = (_percent_digits(end, value) for end in sorted(ends))
    direction = more if float(change) > 0 else less
    return f"{_percent_digits(value, value)}% {direction} ({least} to {most})"


def _more_rounds(run: Run, rounds: int) -> str:
    """Returns the next step for a change that had too few rounds, or too wide an interval."""
    if rounds >= MOST_ROUNDS:
        return "Give each run more work, or use a quieter machine"
    round_s = run.rounds[-1].get("seconds") if run.rounds else None
    wanted = MIN_ROUNDS + 3 if rounds < MIN_ROUNDS else min(4 * rounds, MOST_ROUNDS)
    time = f", which takes about {math.ceil(wanted * round_s)} s" if round_s else ""
    return f"Run it with --rounds {wanted} and no --budget (rounds= in Python){time}"


def _is_paced(figures: pd.DataFrame, findings: TrialFindings) -> bool:
    """Returns whether both sides took the same time only because the program races a clock."""
    elapsed, calls = (across_rounds(figures[name]) for name in ("elapsed_change", "added_calls"))
    # A set amount of work makes the same reads and writes every time.
    does_less = figures["unlike_calls"].median() > 0 and abs(calls.value or 0) > 2 * _SAME_TIME
    if findings.per_request or abs(elapsed.value or 0) > _SAME_TIME:
        return False
    return findings.is_paced or bool(does_less and not calls.contains(0) and elapsed.contains(0))


def _cpu_words(figures: pd.DataFrame, elapsed: Estimate, cpu: Estimate) -> str:
    """Returns a clause about the CPU time, if that changed otherwise than the elapsed time did."""
    gap = across_rounds(figures["elapsed_change"] - figures["overhead"])
    is_apart = not gap.contains(0) and abs(float(gap)) > _APART
    if not cpu.contains(0) and (is_apart or (elapsed.contains(0) and abs(float(cpu)) > _APART)):
        return f", with {_size_words(cpu, 'more CPU time', 'less CPU time')}"
    return ", with no clear change in CPU time" if is_apart and not elapsed.contains(0) else ""


def _answer(run: Run, figures: pd.DataFrame, estimates: Estimates) -> tuple[bool, str]:
    """Returns whether the change is resolved, and the words for it."""
    by_clock, rounds = estimates["elapsed_change"].value is not None, len(figures)
    time, cpu = "elapsed time" if by_clock else "CPU time", estimates["overhead"]
    change, a_a = estimates["elapsed_change"], estimates["elapsed_a_a"]
    if not by_clock:
        change, a_a = cpu, estimates["a_a"]
    value, low, high = change.value, change.low, change.high
    if value is None or low is None or high is None:
        guess = "" if value is None else f" The change in {time} was {value:+.1%} so far."
        few = f"it had {counted(rounds, 'round')}, and an interval takes {MIN_ROUNDS}."
        return False, f"{few}{guess} {_more_rounds(run, rounds)}"

    reach, in_cpu = max(-low, high), _cpu_words(figures, change, cpu) if by_clock else ""
    span = f"between {_percent_digits(low, reach)}% and {_percent_digits(high, reach)}%"
    if change.contains(0) and reach > _NEGLIGIBLE:
        return False, f"the change in {time} is {span}{in_cpu}. {_more_rounds(run, rounds)}"
    if change.contains(0):
        return True, f"no effect found: any change in {time} is {span}{in_cpu}"
    if not a_a.contains(0) and abs(float(a_a)) > abs(value) / 2:
        doubt = f"it seems {span}, but two unchanged runs differ by half as much"
        return False, f"{doubt}. {_more_rounds(run, rounds)}"
    words = ("slower", "faster") if by_clock else ("more CPU time", "less CPU time")
    return True, _size_words(change, *words) + in_cpu


def changes_memory(estimates: Estimates) -> bool:
    """Returns whether the change in peak memory is resolved, and large enough to matter."""
    change = estimates["memory_overhead"]
    share = abs(change.value or 0)
    is_large = share * (estimates["peak_bytes"].value or 0) >= _NOTABLE_BYTES
    return is_large and share >= _NOTABLE_MEMORY and not change.contains(0)


def _memory_words(estimates: Estimates) -> str:
    if not changes_memory(estimates):
        return ""
    share = float(estimates["memory_overhead"])
    return f", for {abs(share):.0%} {'more' if share > 0 else 'less'} memory"


def _verdict(
    run: Run,
    record: ChangeRecord,
    findings: TrialFindings,
    figures: pd.DataFrame,
    estimates: Estimates,
) -> tuple[str, str]:
    """Returns the kind of verdict if it gives no answer, and the verdict itself."""
    if record.failed:
        return NOT_TRIED, f"{NOT_TRIED}. {record.evidence}"
    if not record.applied:
        return NOT_APPLIED, f"{NOT_APPLIED}: {record.evidence}"
    if _is_paced(figures, findings):
        why = "it runs for a set time, which does not show its speed. Give it a set amount of work"
        return UNRESOLVED, f"{UNRESOLVED}: {why}"
    is_answer, words = _answer(run, figures, estimates)
    if not is_answer:
        return UNRESOLVED, f"{UNRESOLVED}: {words}"
    return "", words + _memory_words(estimates)


def _notices(run: Run, findings: TrialFindings, rows: list[TrialRow]) -> Iterator[Notice]:
    """Yields the warnings: changes that did not run or had no twins, and an early stop."""
    reasons: dict[str, list[str]] = {}
    for row in rows:
        name, record = row.params["change"], row.record
        if record.failed or not record.applied:
            yield Notice(f"{name}: {row.verdict.rstrip('.')}.", Kind.UNAVAILABLE)
        elif record.method == SEQUENTIAL:
            reasons.setdefault(record.why_sequential, []).append(name)
    for why, names in reasons.items():
        yield Notice(
            f"For {', '.join(names)}, {findings.program} ran in shuffled order, one run after the "
            f"other, since {why}. Drift then falls on each run alone, so intervals are wider.",
            Kind.TREATMENT,
        )
    if not run.complete:
        stopped = f"The trial was stopped after {counted(len(run.rounds), 'round')}."
        yield Notice(stopped, Kind.TOO_FEW_ROUNDS)
    yield from map(Notice, findings.warnings)


def summarise_trial(run: Run) -> Summary:
    """Returns a row of estimates, and a verdict, for each change."""
    findings = findings_of(run)
    rows, per_round, doubted = list[TrialRow](), [], []
    for (number, point), record in zip(enumerate(run.points), findings.changes, strict=True):
        blocks = run.samples[run.samples["point"] == number]
        if record.method == TWINS and not findings.is_server and len(blocks):
            # A twin is off the CPU for the others' turns, so only its CPU time can stand for that.
            blocks = blocks.assign(
                running_ns=blocks["elapsed_ns"].mask(blocks["running_ns"].isna())
            )
        with np.errstate(all="ignore"):
            figures = round_figures(blocks)
        if not findings.per_request:
            figures[["requests_per_s", "treated_requests_per_s", "throughput_change"]] = np.nan
        estimates = {
            name: across_rounds(figures[name]) for name in ANALYSIS.quantities if name in figures
        }
        no_answer, verdict = _verdict(run, record, findings, figures, estimates)
        doubts = list(_doubts(figures, record, findings)) if len(figures) else []
        verdict += "".join(f"; but {doubt}" for doubt in doubts)
        doubted += [Notice(f"{point.params['change']}: {d}.", Kind.TREATMENT) for d in doubts]
        if len(figures) and (collapsing := figures["collapsing"].median()):
            record.evidence += (
                f"; its pages were collapsed from outside, which spares it few faults and took "
                f"a further {collapsing:.1%} of CPU time that is not counted"
            )
        why_unknown = {
            name: ANALYSIS.quantity(name).why_unknown if len(figures) else verdict
            for name, estimate in estimates.items()
            if estimate.value is None
        }
        known = (point.params, point.provenance, estimates, why_unknown, len(figures))
        rows.append(TrialRow(number, *known, record=record, verdict=verdict, no_answer=no_answer))
        long = figures[list(estimates)].reset_index().melt("round", var_name="quantity")
        per_round.append(long.dropna().assign(point=number))
    warnings = sorted([*_notices(run, findings, rows), *doubted], key=lambda notice: notice.kind)
    return Summary(
        TRIAL,
        run.host,
        list(rows),
        list(warnings),
        per_round=pd.concat(per_round)[["point", "round", "quantity", "value"]],
        analysis=ANALYSIS,
        calibration={"program": findings.program, "per_request": findings.per_request},
    )


def short_label(change: str) -> str:
    """Shortens a long name from its start, since the end is what tells it from the others."""
    kind, _, argument = change.partition(":")
    room = _LABEL_LENGTH - len(kind) - 2
    end = argument[-room:]
    return change if len(change) <= _LABEL_LENGTH else f"{kind}:…{end[max(end.find('/'), 0) :]}"
