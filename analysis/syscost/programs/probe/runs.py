"""One run of a probed command, and the `Probing` that gathers what all the runs measure.

A run's steady phase is found, measured and then inspected. Tracing and clearing page bits disturb a
program, so they come only after all that a run measures.
"""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from syscost.core.errors import SyscostError
from syscost.core.schemas import Host
from syscost.programs.launch.procfs import Usage, resident_bytes
from syscost.programs.launch.run import MOST_START_UP_S, Program, ProgramRun
from syscost.programs.launch.starter import Effects, RunHung, RunTotals, cause_of
from syscost.programs.probe.calibration import LoopCalibration
from syscost.programs.probe.findings import UNRESOLVED, Tax, Verdict
from syscost.programs.probe.memory import Footprint, take_footprints
from syscost.programs.probe.shim import SLICE_COLUMNS, Board, ShimCost, Tally
from syscost.programs.probe.tracer import Trace, Tracer
from syscost.stats.estimate import MIN_ROUNDS

# How long a command may take to reach its steady phase, and how often it is looked at meanwhile.
_MOST_SETTLING_S, _LOOK_EVERY_S = 3.0, 0.05
# A program is still starting while its memory is short of its peak by this share and this much.
_GROWTH, _GROWTH_BYTES = 0.05, 1 << 20
# Or while it makes this many times more calls, or fewer, than it goes on to make.
_OTHER_RATE, _FEW_CALLS, _ALIKE_IN_A_ROW = 4, 20, 3
# Or while a wrapper script, such as pyenv's, runs other programs. It does so for this many looks
# at most, which is less than a default round. After that, running programs is the command's work.
_WRAPPER_LOOKS = 12
# Over a quarter of a second or more, a command that does less than both of these is only waiting.
_LEAST_CPU_S, _LEAST_CALLS = 0.015, 50
# So long that the shim's own calls, at the start of each slice, play no part in a trace.
_UNSLICED_S = 1e6
_GIVE_WARM_UP = "Say how long the program's start-up takes with --warm-up (warm_up= in Python)"
# The arms that each treatment has, besides `plain` and `twin`.
_TREATED_ARMS = {"none": (), "seccomp": ("taxed",), "flush": ("flushed", "inert")}


@dataclass(frozen=True)
class Round:
    """One stretch of a run. Its `totals` are those of the whole run."""

    usage: Usage
    seconds: float
    totals: RunTotals
    # Whether it was still running when its time was up, and the start-up that is left out.
    outlasted: bool = True
    settling_s: float = 0.0
    # Why it is not of a steady state, and what to do about that.
    unsettled: Verdict | None = None
    # Whether the launcher's watch was on it.
    was_watched: bool = False
    # What the shim found.
    slices: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=SLICE_COLUMNS))
    tally: Tally = field(default_factory=Tally)
    programs: int = 0
    why_untreated: str | None = None


@dataclass
class Probing:
    """What was asked of a probe, and all that it has measured so far."""

    # The command to run; or None, and the id of the process to observe.
    program: Program | None
    pid: int | None
    name: str
    treatment: str
    tax: Tax | None
    hot_pages: int | None
    wanted_rounds: int
    most_runs: int
    seconds: float
    host: Host
    # The CPU that it is held to.
    cpu: int | None
    loops: LoopCalibration = field(default_factory=LoopCalibration)
    rounds: list[Round] = field(default_factory=list)
    footprints: list[Footprint] = field(default_factory=list)
    trace: Trace | None = None
    is_trace_refused: bool = False
    shim: ShimCost = field(default_factory=ShimCost)
    effects: Effects = field(default_factory=Effects)
    # Whether it, or its preparation, changes anything outside its folder.
    changes_things: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def rounds_left(self) -> int:
        return self.wanted_rounds - len(self.rounds)

    def keep_trace(self, make: Callable[[], Trace]) -> None:
        """Keeps a trace, or notes why there is none."""
        try:
            self.trace = make()
        except SyscostError as error:
            self.notes.append(f"The program's system calls could not be traced. {cause_of(error)}")
            self.is_trace_refused = True


class Moment(NamedTuple):
    """What a program has done so far."""

    slice: int
    tally: Tally
    usage: Usage
    at_s: float = 0.0
    resident_bytes: int = 0
    programs: int = 0


def _has_grown(earlier_bytes: int, later_bytes: int) -> bool:
    return earlier_bytes < later_bytes * (1 - _GROWTH) - _GROWTH_BYTES


def steady_from(moments: Sequence[Moment]) -> int:
    """Returns the first of evenly spaced moments from which the program is as it is lately.

    The first interval never counts, since it holds the loading of the program.
    """
    peaks = list(itertools.accumulate((moment.resident_bytes for moment in moments), max))
    grown = next(n for n, peak in enumerate(peaks) if not _has_grown(peak, peaks[-1]))
    # The last of the growth is under the threshold, and is start-up too.
    if grown > 1:
        grown += 1
    loaded = next(n for n, moment in enumerate(moments) if moment.programs == moments[-1].programs)
    earliest = max(grown, loaded + 1 if 1 < loaded <= _WRAPPER_LOOKS else 1)
    calls = [
        _FEW_CALLS
        + max(b.tally.since(a.tally).calls.total(), b.usage.since(a.usage).reads_and_writes)
        for a, b in itertools.pairwise(moments)
    ]
    usual = statistics.median(calls[-2 * _ALIKE_IN_A_ROW :])
    alike = [usual / _OTHER_RATE <= count <= usual * _OTHER_RATE for count in calls]
    runs = (n for n in range(earliest, len(calls)) if all(alike[n : n + _ALIKE_IN_A_ROW]))
    return next(runs, len(calls))


def _nearest(moments: Sequence[Moment], at_s: float) -> Moment:
    return min(moments, key=lambda moment: abs(moment.at_s - at_s))


class ProbedRun:
    """A run with the shim in it. Each of the public methods carries out the whole run."""

    def __init__(self, run: ProgramRun, tick: Callable[[], None] = lambda: None) -> None:
        self._run, self._tick = run, tick

    def _set_up(self, board: Board, traced: bool = False, shim: bool = True) -> int:
        self._board = self._run.enter_context(board)
        first = self._run.set_up(board.environment(traced) if shim else {})
        board.start()
        return first

    def _moment(self, usage: Usage | None = None) -> Moment:
        board, size = self._board, resident_bytes(self._run.processes())
        usage = (usage or self._run.usage()).since(Usage(board.setup_s, 0, board.setup_s))
        return Moment(
            board.slice_now(), board.tally(), usage, time.monotonic(), size, board.programs
        )

    def _go(self, settling_s: float = 0.0) -> Moment:
        """Starts the command, and returns the moment after any start-up that is known."""
        run, program = self._run, self._run.program
        run.go()
        if program.load:
            run.start_client(program.load)
        began = time.monotonic()
        if not program.load and program.warm_up_s and run.ends(program.warm_up_s):
            run.finish()
            raise SyscostError(
                "The command ended during its warm-up, so nothing was left to measure. Give a "
                "shorter warm-up."
            )
        wait_s = settling_s + (_LOOK_EVERY_S if program.load else 0)
        if run.ends(wait_s) or not (wait_s or program.warm_up_s):
            return Moment(0, Tally(), Usage(), began)
        return self._moment()

    def _only_waited(self, moments: Sequence[Moment], seconds: float) -> bool:
        """Returns whether it has lately done next to nothing, and not for want of a CPU."""
        start, end = _nearest(moments, moments[-1].at_s - seconds / 2), moments[-1]
        cpu_s, calls = end.usage.cpu_s - start.usage.cpu_s, end.tally.since(start.tally).calls
        is_idle = cpu_s < _LEAST_CPU_S and calls.total() < _LEAST_CALLS
        return is_idle and "R" not in self._run.thread_states()

    def _follow(self, arms: Sequence[str], seconds: float) -> tuple[list[Moment], Moment | None]:
        """Follows the command until it has been steady for `seconds`.

        Returns all its moments, and the first of the steady ones. That is None if it ended first,
        or had not settled in time.
        """
        moments, searching = [self._go()], not self._run.program.warm_up_s
        most_s = seconds + (_MOST_SETTLING_S if searching else 0)
        self._board.schedule(arms, most_s)
        while not self._run.ends(_LOOK_EVERY_S * (1 + len(moments) // 100)):
            moments.append(now := self._moment())
            self._tick()
            start = moments[steady_from(moments) if searching else 0]
            is_steady = now.at_s - start.at_s >= seconds
            if is_steady and not (searching and self._only_waited(moments, seconds)):
                return moments, start
            if now.at_s - moments[0].at_s >= most_s:
                break
        return moments, None

    def measure(self, probing: Probing, count: int, may_trace: bool = False) -> list[Round]:
        """Measures `count` stretches of its steady phase, or fewer if it ends.

        If it still runs, its working sets are then taken. With `may_trace` it is traced too, if it
        can be sealed: what an interruption does to it then shows nowhere.
        """
        run, seconds, loops = self._run, probing.seconds, probing.loops
        span_s = MOST_START_UP_S + run.program.warm_up_s + count * seconds
        self._set_up(Board(span_s, loops.tax_steps, loops.toggles))
        moments, start = self._follow(
            ("plain", "twin", *_TREATED_ARMS[probing.treatment]), count * seconds
        )
        self._board.stop()
        is_running, lived_s, unsettled = not run.ends(0), moments[-1].at_s - moments[0].at_s, None
        hangs = is_running and self._only_waited(moments, seconds)
        if not start and lived_s > 1.5 * seconds and not is_running:
            start, count = moments[steady_from(moments)], 1
            if moments[-1].at_s - start.at_s < seconds:
                start = _nearest(moments[:-1], moments[0].at_s + (lived_s - seconds) / 2)
                step = (
                    f"To measure the program's whole run, give --seconds {2 * lived_s:.0f} "
                    "(seconds= in Python)"
                )
                unsettled = Verdict(
                    UNRESOLVED, "the program ended without settling into a steady state", step
                )
        elif not start and is_running:
            start = _nearest(moments[:-1], moments[-1].at_s - count * seconds)
            why = f"the program had not settled after {_MOST_SETTLING_S:g} s"
            unsettled = Verdict(UNRESOLVED, why, _GIVE_WARM_UP)

        def trace() -> None:
            if may_trace and not run.ends(0) and run.seal():
                probing.keep_trace(lambda: Tracer().in_bursts(run.processes, run.ends, run.usage))

        if is_running and not hangs:
            probing.footprints += take_footprints(run.processes, count, between=trace)
        totals = run.finish()
        if hangs and run.parts[-1].totals().stopped:
            who = (
                probing.name
                if run.command.exit_code is None
                else f"What {probing.name} left running"
            )
            raise RunHung(
                f"{who} hangs, or waits: it did next to nothing in the second half of its time, "
                "and was ended. If it is a server, give it a load with --load. If it starts "
                "slowly, give --warm-up. If it is often idle, give more --seconds."
            )
        if not start:
            return [self._round(moments, moments[0], self._moment(totals.usage), totals, None)]
        peak_bytes = max(moment.resident_bytes for moment in moments) + _GROWTH_BYTES
        if not unsettled and _has_grown(2 * peak_bytes, totals.peak_bytes):
            why = "the program's memory doubled after it was measured"
            unsettled = Verdict(UNRESOLVED, why, _GIVE_WARM_UP)
        ends = [start]
        # On a busy machine, moments may be further apart than a round is long.
        while len(ends) <= count and (later := [m for m in moments if m.at_s > ends[-1].at_s]):
            ends.append(_nearest(later, start.at_s + len(ends) * seconds))
        return [self._round(moments, *pair, totals, unsettled) for pair in itertools.pairwise(ends)]

    def _round(
        self,
        moments: list[Moment],
        start: Moment,
        end: Moment,
        totals: RunTotals,
        why: Verdict | None,
    ) -> Round:
        """Returns the round between two moments. `why` is the verdict if it had not settled."""
        board, outlasted = self._board, end.at_s <= moments[-1].at_s
        return Round(
            end.usage.since(start.usage),
            end.at_s - start.at_s,
            totals,
            outlasted,
            start.at_s - moments[0].at_s,
            why,
            self._run.options.known is None,
            board.slices().loc[start.slice : end.slice],
            end.tally.since(start.tally),
            board.programs,
            board.why_untreated,
        )

    def time_the_shim(self, tax_steps: int) -> ShimCost:
        """Returns what the shim costs a call. The run's own command plays no part."""
        self._set_up(Board(_UNSLICED_S, tax_steps))
        self._board.time_the_shim()
        self._go()
        self._run.ends(_MOST_SETTLING_S)
        self._run.finish()
        return self._board.own_cost

    def inspect_memory(self, life_s: float) -> list[Footprint]:
        """Takes working sets from the middle of a run that ends by itself after about `life_s`."""
        self._set_up(Board(_UNSLICED_S))
        self._go(0.4 * life_s)
        footprints = take_footprints(self._run.processes, MIN_ROUNDS, longest_s=0.4 * life_s)
        self._run.finish()
        return footprints

    def trace(self, patience_s: float, settling_s: float = 0.0, shim: bool = True) -> Trace:
        """Traces the command from its exec. If it outlasts the trace, the later half is kept."""
        run, tracer = self._run, Tracer()
        with tracer.from_start(self._set_up(Board(_UNSLICED_S), traced=True, shim=shim)):
            before = self._go(settling_s).usage
            mark = tracer.mark if before.cpu_s else (0, 0)
            if not run.ends(patience_s / 2):
                halfway = run.usage(), tracer.mark
                before, mark = (before, mark) if run.ends(patience_s / 2) else halfway
            is_whole, used = run.ends(0) and not any(mark), run.usage().since(before)
            tracer.is_on = False
            totals = run.finish()
        is_whole &= not (tracer.has_let_a_parent_go or run.client)
        trace = tracer.trace(is_whole, totals.usage if is_whole else used, mark)
        return trace._replace(programs=self._board.programs)
