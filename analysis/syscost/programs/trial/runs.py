"""Carries out a trial's runs, alone or as twins.

It notes what /proc shows of each run as it goes. `servers` builds on it for a program with a load.
"""

import contextlib
import itertools
import math
import os
import random
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from syscost.host.limits import throttled_periods
from syscost.host.spinner import spinning_on
from syscost.programs.launch import procfs, starter
from syscost.programs.launch.procfs import Usage
from syscost.programs.launch.run import Program, ProgramRun
from syscost.programs.launch.starter import Effects, RunFailed, RunHung, RunTotals
from syscost.programs.trial.changes import Change
from syscost.programs.trial.huge_pages import Segment, collapse
from syscost.programs.trial.load_output import Requests, requests_in
from syscost.programs.trial.observations import Observations

# Looks come ever further apart, and take at most a tenth of the time.
STEP_S, _MOST_BETWEEN_LOOKS_S, _LOOK_SHARE = 0.002, 0.1, 0.1
# A run that has used under this share of a CPU for this long is only waiting.
_IDLE_SHARE, _IDLE_S = 0.01, 10.0


class RunLimits(NamedTuple):
    """The time and memory that a run is allowed."""

    # How long a run or a burst may take, and how long a server's setup may.
    seconds: float
    setup_s: float
    # Whether to wait that long even for a run that does nothing.
    patient: bool
    # The memory that collapsing may add.
    spare_bytes: float
    # What to call while it runs.
    tick: Callable[[], None]


class Block(NamedTuple):
    """One timed stretch of a run: the whole of it, or one burst of a server's load."""

    usage: Usage
    elapsed_s: float
    requests: Requests | None
    # How often a CPU quota paused it.
    throttled_periods: int
    # The load's CPU time, as a share of the most that it could have had.
    load_busy: float = math.nan

    @property
    def counted_requests(self) -> float | None:
        return self.requests.made if self.requests else None


class WarmUp(NamedTuple):
    """What a server's run took besides its counted bursts."""

    # The time to start, fill and end it, and that of each burst that warmed it.
    fixed_s: float = 0.0
    bursts_s: Sequence[float] = ()
    # What a pilot found: the bursts that it needs, whether more might have improved it further,
    # and whether it goes to sleep without a load.
    needed_bursts: int = 0
    was_cut_short: bool = False
    rests: bool = True


class FinishedRun(NamedTuple):
    """What one run did. A server's usage and elapsed time are those of its last burst."""

    totals: RunTotals
    seen: Observations
    blocks: Sequence[Block]
    effects: Effects
    preparation_effects: Effects
    warm_up: WarmUp = WarmUp()
    # What a server left in its folder.
    folder_bytes: int = 0

    @property
    def counts_requests(self) -> bool:
        return self.blocks[0].counted_requests is not None


class RunMonitor:
    """Sets up one run, looks at it in /proc now and then, and gives its outcome."""

    def __init__(self, run: ProgramRun, segment: Segment | None, limits: RunLimits) -> None:
        self.run, self._segment, self._limits = run, segment, limits
        self._seen, self._problem = Observations(), ""
        status = self._seen.note_status(run.set_up())
        is_watched = run.options.known is None and not run.effects
        filters = status.get("Seccomp_filters")
        self._seen.filters = (
            int(filters) - is_watched if filters else int(status.get("Seccomp", "0"))
        )

    def go(self) -> None:
        self.run.go()
        self._began = self._next_look = self._checked_at = time.monotonic()
        self._checked_cpu_s, self._throttled = 0.0, throttled_periods()

    def _look(self) -> None:
        """Collapses the run's pages if that was asked, observes it, and sets the next look."""
        seen, processes = self._seen, self.run.processes()
        if self._segment:
            for process in processes:
                spent_s, refusal = collapse(process, self._segment, self._limits.spare_bytes)
                seen.collapsing_s += spent_s
                seen.why_not_collapsed = seen.why_not_collapsed or refusal
        began = time.monotonic()
        if processes:
            seen.look(processes)
        now = time.monotonic()
        usual_s = STEP_S if self._segment else min((now - self._began) / 3, _MOST_BETWEEN_LOOKS_S)
        self._next_look = now + max(usual_s, (now - began) / _LOOK_SHARE if seen.looks > 2 else 0)

    def step(self) -> bool:
        """Does whatever is due, and returns whether the run is to go on."""
        run, limits, now = self.run, self._limits, time.monotonic()
        if run.ends(0):
            return False
        if run.options.known is None:
            # A wait for the starter is the watch's doing, and not the program's.
            was_held, states = run.command.is_starter_busy(), run.thread_states()
            is_held = was_held or run.command.is_starter_busy()
            if states:
                self._seen.runnable.append(max(states.count("R"), is_held))
        if now >= self._next_look:
            self._look()
        if now - self._checked_at > _IDLE_S and not limits.patient:
            before_s, self._checked_cpu_s = self._checked_cpu_s, run.usage().cpu_s
            self._checked_at = now
            if self._checked_cpu_s - before_s < _IDLE_SHARE * _IDLE_S and not run.effects:
                self._problem = f"hangs, or waits: it did next to nothing for {_IDLE_S:.0f} s"
        return self._may_go_on(limits.seconds)

    def _may_go_on(self, limit_s: float) -> bool:
        """Reports progress, and returns whether the run has neither hung nor run out of time."""
        if time.monotonic() - self._began > limit_s:
            self._problem = f"had not ended after {limit_s:.0f} s"
        self._limits.tick()
        return not self._problem

    def _hung(self, advice: str) -> RunHung:
        name = self.run.parts[-1].name
        return RunHung(
            f"{name} {self._problem}. {advice}. If it only needs longer, give a larger budget."
        )

    def _finished(self, totals: RunTotals, blocks: Sequence[Block]) -> FinishedRun:
        totals = totals._replace(peak_bytes=max(totals.peak_bytes, self._seen.own_bytes))
        run = self.run
        return FinishedRun(totals, self._seen, blocks, run.effects, run.preparation_effects)

    def outcome(self) -> FinishedRun:
        """Finishes the run and returns what it did. Raises an error if it failed or hung."""
        run, totals = self.run, self.run.finish()
        if self._problem and totals.stopped:
            raise self._hung("If it is a server, give it a load")
        words = (run.options.command or run.program.command).words
        requests = requests_in("".join(run.command.texts("output")), words)
        throttled = throttled_periods() - self._throttled
        return self._finished(totals, [Block(totals.usage, totals.elapsed_s, requests, throttled)])

    def alone(self) -> FinishedRun:
        """Carries out the whole run, with no other beside it."""
        self.go()
        while self.step():
            self.run.ends(STEP_S)
        return self.outcome()

    def crowded(self, after_s: float, cpu: int) -> FinishedRun:
        """Carries out the run, which after a while must share one CPU with a spinning process.

        By then it has sized itself to its CPUs. Set work now takes longer, and a set time does not.
        """
        self.go()
        self._crowd(after_s, cpu)
        return self.outcome()

    def _crowd(self, after_s: float, cpu: int) -> None:
        self.run.ends(after_s)
        processes = (process for part in self.run.parts for process in part.processes())
        threads = [thread for each in processes for thread in procfs.threads(each)]
        with spinning_on(cpu, own_session=True):
            for thread in threads:
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(thread, {cpu})
            while not self.run.ends(0.005) and self._may_go_on(self._limits.seconds):
                pass


# A step for the run of a given number. It returns that run's outcome, once there is one.
Act = Callable[[int], FinishedRun | None]


def in_random_order(acts: Iterable[Act], count: int) -> list[FinishedRun | RunFailed]:
    """Takes `count` runs through the acts, until each has an outcome or has failed.

    Each act is done for every run that remains, in a new random order, before the next act.
    """
    results: dict[int, FinishedRun | RunFailed] = {}
    for act in acts:
        for number in (n for n in random.sample(range(count), count) if n not in results):
            try:
                if outcome := act(number):
                    results[number] = outcome
            except RunFailed as error:
                results[number] = error
        if len(results) == count:
            break
    return [results[number] for number in range(count)]


def run_twins(
    program: Program, changes: Sequence[Change], cpu: int, turn_ms: int, limits: RunLimits
) -> list[FinishedRun | RunFailed]:
    """Runs a twin for each change, all at once on one CPU, in turns of about `turn_ms`."""
    monitors: dict[int, RunMonitor] = {}

    def set_up(number: int) -> None:
        own = changes[number].options
        twin = replace(own, flags=(*own.flags, f"-c{cpu}", f"-t{turn_ms}"), fenced=True)
        run = stack.enter_context(ProgramRun(program, twin))
        monitors[number] = RunMonitor(run, changes[number].collapse, limits)

    def step(number: int) -> FinishedRun | None:
        starter.poll([part for each in monitors.values() for part in each.run.parts], STEP_S)
        return None if monitors[number].step() else monitors[number].outcome()

    with contextlib.ExitStack() as stack:
        acts = itertools.chain([set_up, lambda n: monitors[n].go()], itertools.repeat(step))
        return in_random_order(acts, len(changes))
