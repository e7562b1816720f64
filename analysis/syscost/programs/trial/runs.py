"""Carries out a trial's runs, alone or as twins.

It notes what /proc shows of each run, and counts the requests that its load made.
"""

import contextlib
import itertools
import os
import random
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from syscost.programs.launch import procfs, starter
from syscost.programs.launch.run import Program, ProgramRun
from syscost.programs.launch.starter import Effects, RunFailed, RunHung, RunTotals
from syscost.programs.trial.changes import Change, Observations, Segment, collapse
from syscost.readers import load_generators
from syscost.readers.text import Text

LOAD_TOOLS = "wrk, redis-benchmark, pgbench or sysbench"
_LOAD_READERS = (
    load_generators.read_wrk,
    load_generators.read_redis_benchmark,
    load_generators.read_pgbench,
    load_generators.read_sysbench,
)
_USUAL_REDIS_REQUESTS = "100000"

# Looks come ever further apart, and take at most a tenth of the time.
_STEP_S, _MOST_BETWEEN_LOOKS_S, _LOOK_SHARE = 0.002, 0.1, 0.1
# A run that has used under this share of a CPU for this long is only waiting.
_IDLE_SHARE, _IDLE_S = 0.01, 10.0


class Requests(NamedTuple):
    """How many requests a load made, and any warning that some failed."""

    made: float
    warnings: Sequence[str] = ()


def _asked_of_redis(command: Sequence[str]) -> int | None:
    """Returns the -n of the command's redis-benchmark, which prints no count with -q or --csv.

    That is None if the words do not show it, as when a script runs the tool.
    """
    # An option that follows a shell's operator belongs to another program.
    uses = re.findall(r"(?:redis|valkey)-benchmark\b([^|;&<>\n]*)", " ".join(command))
    asked = {[_USUAL_REDIS_REQUESTS, *re.findall(r"\s-n\s+(\S+)", use)][-1] for use in uses}
    if len(asked) != 1 or re.search(r"\$[@*]", "".join(uses)):
        return None
    (count,) = asked
    return int(count) if count.isdecimal() else None


def requests_in(output: str, command: Sequence[str]) -> Requests | None:
    """Returns the requests that a load made, or None if its output does not show them."""
    for read in _LOAD_READERS:
        try:
            report = read(Text("the load's output", output))
        except ValueError:
            continue
        if report is None:
            continue
        usual = _asked_of_redis(command) if read is load_generators.read_redis_benchmark else 0
        count = failed = 0.0
        for values in report.runs:
            if (made := values.get("requests", usual)) is None:
                return None
            count += made
            failed += values.get("failed_requests", 0)
        if failed >= count / 2:
            raise RunFailed(f"{report.tool} made {count:,.0f} requests, and {failed:,.0f} failed.")
        said = [f"Some of {report.tool}'s requests failed."] if failed else []
        return Requests(count, said)
    return None


class RunLimits(NamedTuple):
    """The time and memory that a run is allowed."""

    # How long a run may take, and whether to wait that long even for one that does nothing.
    seconds: float
    patient: bool
    # The memory that collapsing may add.
    spare_bytes: float
    # What to call while it runs.
    tick: Callable[[], None]


class FinishedRun(NamedTuple):
    """What one run did. A server's usage and elapsed time are those under its load."""

    totals: RunTotals
    seen: Observations
    requests: Requests | None
    effects: Effects
    preparation_effects: Effects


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
        self._checked_cpu_s = 0.0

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
        usual_s = _STEP_S if self._segment else min((now - self._began) / 3, _MOST_BETWEEN_LOOKS_S)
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
        if now - self._checked_at > _IDLE_S and not (limits.patient or run.load):
            before_s, self._checked_cpu_s = self._checked_cpu_s, run.usage().cpu_s
            self._checked_at = now
            if self._checked_cpu_s - before_s < _IDLE_SHARE * _IDLE_S and not run.effects:
                self._problem = f"hangs, or waits: it did next to nothing for {_IDLE_S:.0f} s"
        if now - self._began > limits.seconds:
            self._problem = f"had not ended after {limits.seconds:.0f} s"
        limits.tick()
        return not self._problem

    def outcome(self) -> FinishedRun:
        """Finishes the run and returns what it did. Raises an error if it failed or hung."""
        run, last, program = self.run, self.run.parts[-1], self.run.program
        served, outlived_load = run.usage().since(run.before_load), not run.command.has_ended
        if run.load:
            self._look()
        totals = run.finish()
        if self._problem and (run.load or totals.stopped):
            advice = (
                "A load must end by itself" if run.load else "If it is a server, give it a load"
            )
            raise RunHung(
                f"{last.name} {self._problem}. {advice}. If it needs longer, give a larger budget."
            )
        if run.load and not outlived_load:
            raise RunFailed(f"{run.command.name} ended before its load did.")
        if run.load:
            totals = totals._replace(usage=served, elapsed_s=last.totals().elapsed_s, digest="")
        totals = totals._replace(peak_bytes=max(totals.peak_bytes, self._seen.own_bytes))
        words = (program.load or run.options.command or program.command).words
        requests = requests_in("".join(last.texts("output")), words)
        return FinishedRun(totals, self._seen, requests, run.effects, run.preparation_effects)

    def alone(self) -> FinishedRun:
        """Carries out the whole run, with no other beside it."""
        self.go()
        while self.step():
            self.run.ends(_STEP_S)
        return self.outcome()

    def crowded(self, after_s: float, cpu: int) -> FinishedRun:
        """Carries out the run, which after a while must share one CPU with this thread.

        By then it has sized itself to its CPUs. Set work now takes longer, and a set time does not.
        """
        allowed = os.sched_getaffinity(0)
        self.go()
        self.run.ends(after_s)
        processes = (process for part in self.run.parts for process in part.processes())
        try:
            for thread in (0, *(thread for each in processes for thread in procfs.threads(each))):
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(thread, {cpu})
            while self.step():
                pass
        finally:
            os.sched_setaffinity(0, allowed)
        return self.outcome()


def in_random_order(
    acts: Sequence[Callable[[int], FinishedRun | None]], count: int
) -> list[FinishedRun | RunFailed]:
    """Takes `count` runs through the acts, in a random order, and returns their outcomes.

    Each act is done for every run before the next act. The last is repeated until each run has an
    outcome or has failed.
    """
    results: dict[int, FinishedRun | RunFailed] = {}
    order = random.sample(range(count), count)
    for act in itertools.chain(acts, itertools.repeat(acts[-1])):
        for number in (number for number in order if number not in results):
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
        starter.poll([part for each in monitors.values() for part in each.run.parts], _STEP_S)
        return None if monitors[number].step() else monitors[number].outcome()

    with contextlib.ExitStack() as stack:
        return in_random_order([set_up, lambda n: monitors[n].go(), step], len(changes))
