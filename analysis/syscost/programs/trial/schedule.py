"""The course of a trial: watched pilots, and then rounds until each answer is resolved.

A change runs as twins where that is safe and measures the same thing. Otherwise its runs are made
one after the other.
"""

import contextlib
import math
import platform
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

import msgspec
import pandas as pd

from syscost.cards.progress import Progress
from syscost.core.run import BLOCK_COLUMNS, Point, Run
from syscost.core.schemas import Plan, RoundLog
from syscost.core.units import format_size
from syscost.experiments.catalog import TRIAL
from syscost.host.claims import claim_cores
from syscost.host.description import describe_host, kernel_version
from syscost.host.limits import Headroom, choose_cpu, memory_headroom, throttled_periods
from syscost.programs.launch.command import FOLDER, PORT
from syscost.programs.launch.launcher import PREPARE_ADVICE, Launcher, core_wait_notice
from syscost.programs.launch.run import Program
from syscost.programs.launch.starter import RunFailed
from syscost.programs.trial import analysis, runs
from syscost.programs.trial.analysis import ARMS, SEQUENTIAL, TWINS, ChangeRecord, TrialFindings
from syscost.programs.trial.changes import Change
from syscost.programs.trial.runs import LOAD_TOOLS, FinishedRun, RunLimits, RunMonitor
from syscost.sampling.schedule import RoundLoop
from syscost.stats.estimate import MIN_ROUNDS

_USUAL_BUDGET_S, _LONGEST_DEFAULT_S = 30.0, 600.0
# No answer counts as resolved on fewer rounds, and the default budget stretches to hold them.
_USUAL_ROUNDS = 9
# After the pilots, a run may take these seconds, plus this many times the slowest pilot.
_LEAST_LIMIT_S, _MOST_SLOWDOWN = 10.0, 100
# A change ends once more of its rounds than this have failed.
_MOST_FAILURES = 2
# The most that a twin's program may wait, besides the moment that it takes to start and end.
_MOST_WAITING, _STARTING_S = 0.01, 0.0005
# The CPUs that it may keep busy: by its CPU time, and by the cruder count of runnable threads.
_MOST_BUSY, _MOST_RUNNABLE, _FEWEST_STEPS = 1.03, 1.25, 8
# The share of the free memory that the twins may take together.
_MEMORY_SHARE = 0.8
# A twin's CPU time over a lone run's. Turns cool the caches, so it may be more. Less is suspicious
# above all in a program that has asked how many CPUs it has.
_LEAST_TIME, _LEAST_TIME_IF_SIZED, _MOST_TIME, _SLACK_S = 0.7, 0.9, 1.35, 0.002
# Rounds of twins alternate between these time slices, whose answers must agree.
_TURNS_MS = (3, 10)
# Twins are compared with lone runs after this many rounds, and up to this many lone runs decide.
_ROUNDS_TO_JUDGE, _MOST_ALONE = 3, 4
# A crowded run that loses this share of its CPU time, and takes no longer, was racing a clock.
_LOST_TIME, _NO_LONGER = 0.2, 1.08
# In a shorter run, the time that it takes to start and end would hide a set time.
_LEAST_PACED_S = 0.02


def _clashes(pilot: FinishedRun) -> Iterator[str]:
    """Yields each reason why twins could harm each other, or anything of the user's."""
    if pilot.effects:
        own = f" (each run has a folder of its own, {FOLDER})" if pilot.effects.files else ""
        yield f"it {pilot.effects}{own}"
    if pilot.preparation_effects:
        yield f"its preparation {pilot.preparation_effects}"
    if addresses := pilot.effects.addresses:
        yield f"it binds {addresses[0]} (each run has a port of its own, {PORT})"


def _waiting_share(pilot: FinishedRun) -> float:
    """Returns the share of its time for which it slept. A wait for a CPU does not count."""
    off_cpu = 1 - (pilot.totals.usage.cpu_s + _STARTING_S) / pilot.totals.elapsed_s
    steps = pilot.seen.runnable
    return min(off_cpu, steps.count(0) / len(steps)) if steps else off_cpu


def _twin_distortions(pilots: Sequence[FinishedRun], is_server: bool) -> Iterator[str]:
    """Yields each reason why a twin's CPU time would not stand for the program's elapsed time."""
    pilot = pilots[0]
    if is_server:
        yield "a server waits for its load"
    elif not pilot.totals.usage.cpu_s >= 0:
        yield "the CPU time of its children cannot be counted"
    elif (share := min(map(_waiting_share, pilots))) > _MOST_WAITING:
        yield f"it waits for {share:.0%} of its time"
    if pilot.effects.sets_affinity:
        yield "it chooses its own CPUs"
    runnable = pilot.seen.runnable
    crowd = statistics.fmean(runnable) if len(runnable) >= _FEWEST_STEPS else 1
    one_cpu_s = _MOST_BUSY * pilot.totals.elapsed_s + _STARTING_S
    if pilot.totals.usage.cpu_s > one_cpu_s or crowd > _MOST_RUNNABLE:
        yield "it keeps more than one CPU busy"


def _lack_of_memory(pilots: Sequence[FinishedRun], headroom: Headroom | None) -> str | None:
    """Returns why there is too little memory to run these at once, or None if there is enough."""
    needed = sum(pilot.totals.peak_bytes for pilot in pilots)
    if headroom is None or needed <= _MEMORY_SHARE * headroom.bytes:
        return None
    return (
        f"there is too little memory for twins: they need {format_size(needed)}, and "
        f"{headroom.limited_by} leaves {format_size(headroom.bytes)}"
    )


def _how_twins_differ(twins: Sequence[FinishedRun], alone: Sequence[FinishedRun]) -> str | None:
    """Returns how the twins did other work than the same command alone, if they did."""
    outputs = {run.totals.digest for run in alone}
    if len(outputs) == 1 and any(twin.totals.digest not in outputs for twin in twins):
        return "its output as a twin differed from its output alone"

    is_sized = any(run.effects.reads_affinity for run in alone)
    # A look may miss a brief thread, which matters only if a pool was sized to the CPUs.
    usual = max if is_sized else statistics.median_low
    ours, theirs = (
        [usual(r.seen.threads) for r in rs if r.seen.looks > 2] for rs in (twins, alone)
    )
    if ours and theirs and (max(ours) < min(theirs) or min(ours) > max(theirs)):
        return f"its number of threads was {ours[-1]} as a twin on one CPU, and {theirs[-1]} alone"

    twin_s = statistics.median(twin.totals.usage.cpu_s for twin in twins)
    least_s, most_s = (extreme(run.totals.usage.cpu_s for run in alone) for extreme in (min, max))
    least = _LEAST_TIME_IF_SIZED if is_sized else _LEAST_TIME
    if not least * least_s - _SLACK_S <= twin_s <= _MOST_TIME * most_s + _SLACK_S:
        alone_s = min(max(twin_s, least_s), most_s)
        return f"it took {twin_s:.3g} s of CPU time as a twin on one CPU, and {alone_s:.3g} s alone"
    return None


def _runs_for_a_set_time(crowded: FinishedRun, alone: Sequence[FinishedRun]) -> bool:
    """Returns whether a run that had to share its CPU lost CPU time, and yet took no longer."""
    most_cpu_s = max(run.totals.usage.cpu_s for run in alone)
    least_elapsed_s = min(run.totals.elapsed_s for run in alone)
    lost_time = crowded.totals.usage.cpu_s < (1 - _LOST_TIME) * most_cpu_s
    return lost_time and crowded.totals.elapsed_s < _NO_LONGER * least_elapsed_s


def most_runs(changes: int, rounds: int) -> int:
    """Returns the most runs of a trial, with its pilots, its retries and its repeated rounds."""
    return len(ARMS) * changes * (rounds + _MOST_FAILURES + 1) + 3


@dataclass
class _Entry:
    """The state of one change, or of the baseline, during the trial."""

    change: Change
    record: ChangeRecord = field(default_factory=ChangeRecord)
    # Its runs outside the rounds, each made alone. The first is the pilot that later runs rely on.
    alone: list[FinishedRun] = field(default_factory=list)
    # The outcomes of `ARMS` in each round that it kept, and the same as rows of the run's samples.
    rounds: list[Sequence[FinishedRun]] = field(default_factory=list)
    blocks: list[dict[str, Any]] = field(default_factory=list)
    # Whether a twin's CPU time stands for its elapsed time.
    is_faithful: bool = True
    is_done: bool = False

    @property
    def is_open(self) -> bool:
        return self.record.applied and not self.record.failed and not self.is_done

    @property
    def arm(self) -> Change:
        """The change as it is started once its pilot has been watched."""
        seen = self.alone[0].effects
        options = replace(
            self.change.options, known=seen, may_end=not seen, with_clock=seen.ignores_children
        )
        return replace(self.change, options=options)

    def leave_twins(self, why: str) -> None:
        """Switches the change to sequential runs, and drops the rounds that it had as a twin."""
        self.record.method, self.record.why_sequential = SEQUENTIAL, why
        self.rounds, self.blocks = [], []

    def keep(self, outcomes: Sequence[FinishedRun], number: int, turn_ms: int) -> None:
        """Adds a round's outcomes, and a block for each of them."""
        applied, _ = self.change.verify(outcomes[0].seen, outcomes[-1].seen)
        self.rounds.append(outcomes)
        for arm, (totals, seen, requests, effects, _) in zip(ARMS, outcomes, strict=True):
            usage, is_twin = totals.usage, self.record.method == TWINS
            elapsed_s = usage.cpu_s if self.is_faithful else math.nan
            user_share = usage.user_s / (usage.user_s + usage.system_s or math.inf)
            block = {
                "iterations": requests.made if requests else 1,
                "elapsed_ns": usage.cpu_s * 1e9,
                "user_ns": usage.cpu_s * user_share * 1e9,
                "system_ns": usage.cpu_s * (1 - user_share) * 1e9,
                "running_ns": (elapsed_s if is_twin else totals.elapsed_s) * 1e9,
                "peak_bytes": totals.peak_bytes or math.nan,
                "faults": math.nan if effects.ignores_children else usage.faults,
                "switches": math.nan if effects.ignores_children else usage.switches,
                "reads_and_writes": usage.reads_and_writes,
                "huge_share": seen.huge_share,
                "collapsing_ns": seen.collapsing_s * 1e9,
            }
            labels = {"round": number, "set": 0, "arm": arm, "turn_ms": turn_ms}
            self.blocks.append(labels | block | {"applied": int(applied)})


class TrialSchedule:
    """Runs a trial. Whatever `run_rounds` raises, `run` holds the rounds that finished."""

    def __init__(
        self,
        program: Program,
        changes: Sequence[Change],
        budget_s: float | None = None,
        rounds: int | None = None,
        asked_method: str = "auto",
        quote: Callable[[str], None] = lambda _text: None,
    ) -> None:
        """Plans a trial. With `rounds`, it does that many unless a given budget runs out.

        `quote` is told what a failed run said, which is never stored.
        """
        self._program, self._method, self._quote = program, asked_method, quote
        self._budget_s, self._wanted_rounds = budget_s, rounds
        self._most_rounds = rounds or analysis.MOST_ROUNDS
        self._baseline, self._entries = _Entry(Change("none")), list(map(_Entry, changes))
        self._findings = TrialFindings(program.command.name, bool(program.load))
        self._launcher, self._cpu = Launcher(program, self._promise_runs), choose_cpu()
        self._host, self._headroom = describe_host(self._cpu), memory_headroom()
        self._created = datetime.now(UTC).isoformat(timespec="seconds")
        self._began, self._say_waiting = time.monotonic(), core_wait_notice()
        self._logs: list[RoundLog] = []
        self._has_tried_pace = self.is_finished = False

    def run_rounds(self, progress: Progress = lambda _spent, _left: None) -> None:
        """Runs the pilots, chooses each change's method, and then runs the rounds."""
        loop = RoundLoop(progress, self._budget_s or _USUAL_BUDGET_S)
        spare_bytes = self._headroom.bytes / 4 if self._headroom else math.inf
        limit_s = max(self._budget_s or _LONGEST_DEFAULT_S, _LEAST_LIMIT_S)
        self._limits = RunLimits(limit_s, bool(self._budget_s), spare_bytes, loop.tick)
        self._pilot_baseline()
        for entry in self._entries:
            self._pilot_change(entry)
        self._choose_methods()
        pilots = (run for entry in (self._baseline, *self._entries) for run in entry.alone)
        limit_s = _LEAST_LIMIT_S + _MOST_SLOWDOWN * max(run.totals.elapsed_s for run in pilots)
        self._limits = self._limits._replace(seconds=limit_s, patient=True)
        loop.run(self._do_round, self._rounds_left)
        self.is_finished = True

    @property
    def _open(self) -> list[_Entry]:
        return [entry for entry in self._entries if entry.is_open]

    def _promise_runs(self, run_s: float) -> int:
        """Returns the most runs that may follow, and limits the rounds so that this holds."""
        if not self._wanted_rounds:
            fitting = math.ceil((self._budget_s or _USUAL_BUDGET_S) / run_s / 2)
            self._most_rounds = min(self._most_rounds, max(fitting, _USUAL_ROUNDS))
        return most_runs(len(self._entries), self._most_rounds)

    def _alone(self, change: Change) -> FinishedRun:
        return self._launcher.run(
            change.options, lambda run: RunMonitor(run, change.collapse, self._limits).alone()
        )

    def _pilot(self, change: Change) -> FinishedRun:
        return self._alone(replace(change, options=replace(change.options, with_clock=True)))

    def _pilot_baseline(self) -> None:
        """Runs the unchanged program twice.

        A first run may fill caches, or write what later ones only read.
        """
        found, pilots = self._findings, self._baseline.alone
        for advice in ("", PREPARE_ADVICE):
            try:
                pilots.insert(0, self._pilot(self._baseline.change))
            except RunFailed as error:
                raise RunFailed(error.cause + advice, error.said) from None
        found.output_varies = pilots[0].totals.digest != pilots[1].totals.digest
        found.per_request = pilots[0].requests is not None
        if found.is_server and not found.per_request:
            found.warnings.append(
                f"The load's requests are not counted, as those of {LOAD_TOOLS} are. The figures "
                "are for the whole load, and are right only if it always makes the same requests."
            )
        second, first = (pilot.totals.usage.reads_and_writes for pilot in pilots)
        if not found.is_server and first > 10 * second + 1000:
            found.warnings.append(
                f"The first run made {first:,} reads and writes, and the second {second:,}. "
                f"The trial is of the later runs.{PREPARE_ADVICE}"
            )

    def _pilot_change(self, entry: _Entry) -> None:
        """Runs the change once, and records whether it took hold or why it failed."""
        change, record, (baseline, first) = entry.change, entry.record, self._baseline.alone
        try:
            if change.problem:
                raise RunFailed(change.problem)
            pilot = baseline if change.name == "none" else self._pilot(change)
            if change.needs_collapse(pilot.seen):
                pilot = self._pilot(collapsing := replace(change, collapse="data"))
                entry.change = change if pilot.seen.why_not_collapsed else collapsing
            if bool(pilot.requests) != self._findings.per_request:
                raise RunFailed("Only one of the two commands reports its requests.")
        except RunFailed as error:
            record.failed, record.evidence = True, error.cause
            if error.said:
                self._quote(f"{change.name}: {error}")
            return
        entry.alone += [pilot, first] if pilot is baseline else [pilot]
        record.applied, record.evidence = change.verify(baseline.seen, pilot.seen)
        if why := pilot.seen.why_not_collapsed:
            record.evidence += f"; its small pages are out of reach, as {why}"
        if first.totals.digest == baseline.totals.digest != pilot.totals.digest:
            record.doubts.append("its output differs, so it may do different work")

    def _choose_methods(self) -> None:
        """Makes a change sequential if twins would be unsafe, misleading or too large."""
        baselines, is_server = self._baseline.alone, self._findings.is_server
        for entry in self._open:
            own = (f"{why} with the change" for why in _twin_distortions(entry.alone, is_server))
            distortions = [*_twin_distortions(baselines, is_server), *own]
            entry.is_faithful = not distortions
            reasons = ["that was asked for"] if self._method == SEQUENTIAL else []
            reasons += [*_clashes(baselines[0]), *_clashes(entry.alone[0])]
            reasons += [] if self._method == TWINS else distortions
            if reasons:
                entry.leave_twins(reasons[0])
        twinned = [entry for entry in self._open if entry.record.method == TWINS]
        if why := _lack_of_memory([*baselines, *(e.alone[0] for e in twinned)], self._headroom):
            for entry in twinned:
                entry.leave_twins(why)

    def _rounds_left(self) -> int:
        if not self._open:
            return 0
        done = min(len(entry.rounds) for entry in self._open)
        most = max(self._most_rounds - done, 0)
        if not done or (self._wanted_rounds and not self._budget_s):
            return most
        spent_s, round_s = time.monotonic() - self._began, self._logs[-1]["seconds"]
        affordable = int(((self._budget_s or _USUAL_BUDGET_S) - spent_s) / round_s)
        if not self._budget_s and spent_s < _LONGEST_DEFAULT_S:
            affordable = max(affordable, _USUAL_ROUNDS - done)
        return max(min(affordable, most), 0)

    def _do_round(self) -> None:
        groups: dict[tuple[str, bool], list[_Entry]] = {}
        for entry in self._open:
            key = entry.record.method, entry.change.collapse == "code"
            groups.setdefault(key, []).append(entry)
        with claim_cores([self._cpu], waiting=self._say_waiting) as turn:
            self._began += turn.waited_s
            began, throttled = time.monotonic(), throttled_periods()
            for (how, keeps_baseline_small), entries in groups.items():
                self._run_group(entries, how, keeps_baseline_small)
            log = RoundLog(
                started_s=began - self._began, throttled_periods=0, regions=[], refusals=[]
            )
            log["seconds"] = time.monotonic() - began
            log["throttled_periods"] = throttled_periods() - throttled
            self._logs.append(log)
            for entry in self._open:
                if entry.rounds:
                    self._review(entry)

    def _run_group(self, entries: Sequence[_Entry], how: str, keeps_baseline_small: bool) -> None:
        """Runs one round of the changes that share a method and a pair of baselines."""
        baseline, turn_ms = self._baseline.arm, 0
        # Collapsed code stays huge in the page cache, where the baseline would find it too.
        if keeps_baseline_small:
            baseline = replace(baseline, options=replace(baseline.options, flags=("-n",)))
        arms = [baseline, baseline, *(entry.arm for entry in entries)]
        if how == TWINS:
            # Before Linux 6.12, the length of a time slice cannot be chosen.
            if kernel_version(platform.release()) >= (6, 12):
                turn_ms = _TURNS_MS[len(self._logs) % 2]
            results = runs.run_twins(self._program, arms, self._cpu, turn_ms, self._limits)
        else:
            results = runs.in_random_order([lambda number: self._alone(arms[number])], len(arms))
        for entry, result in zip(entries, results[2:], strict=True):
            own = [*results[:2], result]
            if error := next((each for each in own if isinstance(each, RunFailed)), None):
                self._note_failure(entry, error, is_changed=error is result)
                continue
            outcomes = [each for each in own if isinstance(each, FinishedRun)]
            entry.keep(outcomes, len(self._logs), turn_ms)
            said = (text for each in outcomes if each.requests for text in each.requests.warnings)
            self._findings.warnings = list(dict.fromkeys([*self._findings.warnings, *said]))

    def _note_failure(self, entry: _Entry, error: RunFailed, is_changed: bool) -> None:
        """Leaves the round out. After too many such rounds, the change keeps those that it has."""
        record, number = entry.record, len(self._logs) + 1
        if error.said:
            self._quote(f"Round {number}: {error}")
        is_early = not entry.rounds or (record.failures and len(entry.rounds) < MIN_ROUNDS)
        if record.method == TWINS and is_early:
            entry.leave_twins(f"a twin failed beside the others ({error.cause.rstrip('.')})")
            return
        which = "with the change" if is_changed else "without the change"
        record.failures.append(f"round {number} is left out, since {which} {error.cause}")
        entry.is_done = len(record.failures) > _MOST_FAILURES
        if entry.is_done and not is_changed:
            raise RunFailed(f"Round {number}: {error.cause}")
        if entry.is_done and not entry.rounds:
            record.failed, record.evidence = True, error.cause

    def _review(self, entry: _Entry) -> None:
        """Decides after a round whether a change is done, or must stop running as twins."""
        figures, why = analysis.round_figures(pd.DataFrame(entry.blocks)), None
        if entry.record.method == SEQUENTIAL:
            self._try_pace([self._baseline.alone[0], *entry.rounds[0][:2]])
        elif self._method != TWINS and len(figures) == min(_ROUNDS_TO_JUDGE, self._most_rounds):
            plain, twin, treated = zip(*entry.rounds, strict=True)
            why = self._confirmed_difference(
                self._baseline, plain + twin
            ) or self._confirmed_difference(entry, treated)
        elif self._method != TWINS and len(figures) == _USUAL_ROUNDS and not self._budget_s:
            is_biased = analysis.turns_disagree(figures)
            why = "its answer as a twin depended on the length of a turn" if is_biased else None
        if why:
            entry.leave_twins(why)
        elif len(figures) >= self._most_rounds:
            entry.is_done = True
        elif len(figures) >= _USUAL_ROUNDS and not self._wanted_rounds:
            entry.is_done = analysis.is_resolved(figures)

    def _confirmed_difference(self, entry: _Entry, twins: Sequence[FinishedRun]) -> str | None:
        """Returns how its twins differ from its lone runs, once more of those rule out drift."""
        while (why := _how_twins_differ(twins, entry.alone)) and len(entry.alone) < _MOST_ALONE:
            try:
                entry.alone.append(self._alone(entry.arm))
            except RunFailed:
                break
        return why

    def _try_pace(self, alone: Sequence[FinishedRun]) -> None:
        """Finds out, once, whether the program runs for a set time and not a set amount of work."""
        alone_s = min(run.totals.elapsed_s for run in alone)
        if not (self._has_tried_pace or self._findings.per_request or alone_s < _LEAST_PACED_S):
            self._has_tried_pace = True
            with contextlib.suppress(RunFailed):
                crowded = self._launcher.run(
                    self._baseline.arm.options,
                    lambda run: RunMonitor(run, None, self._limits).crowded(alone_s / 5, self._cpu),
                )
                self._findings.is_paced = _runs_for_a_set_time(crowded, alone)

    @property
    def run(self) -> Run:
        """The trial as a run, with the rounds that have finished."""
        done, entries = len(self._logs), self._entries
        blocks = [
            b | {"point": n} for n, e in enumerate(entries) for b in e.blocks if b["round"] < done
        ]
        columns = dict.fromkeys([*BLOCK_COLUMNS, "elapsed_ns", *(blocks[0] if blocks else ())])
        samples = pd.DataFrame(blocks, columns=list(columns)).astype({"arm": "category"})
        self._findings.changes = [entry.record for entry in entries]
        plan = Plan(
            rounds=done if self.is_finished else done + 1,
            budget_s=self._budget_s or _USUAL_BUDGET_S,
            cpu=self._cpu,
            trial=msgspec.to_builtins(self._findings),
        )
        points = tuple(Point({"change": entry.change.name}, "measured") for entry in entries)
        return Run(TRIAL, points, samples, self._host, plan, tuple(self._logs), self._created)
