"""The course of a probe, of a command or of a process that is already running.

A command has a first run that finds its steady phase, then the rounds, and then an inspection. A
running process is only observed.
"""

import contextlib
import functools
import math
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import psutil

from syscost.core.errors import SyscostError
from syscost.programs.launch import procfs
from syscost.programs.launch.command import parse_command
from syscost.programs.launch.launcher import PREPARE_ADVICE, Launcher
from syscost.programs.launch.run import LaunchOptions, Program, ProgramRun
from syscost.programs.launch.starter import Effects, RunTotals
from syscost.programs.probe.analysis import is_like_a_round
from syscost.programs.probe.memory import take_footprints
from syscost.programs.probe.runs import ProbedRun, Probing, Round
from syscost.programs.probe.shim import ShimCost
from syscost.programs.probe.tracer import Trace, Tracer
from syscost.sampling.schedule import RoundLoop

# A command that ends by itself is traced to its end, if that takes no longer than this.
_MOST_TRACED_S = 2.0
# What a round takes besides its seconds, and a run besides its start-up.
_ROUND_EXTRA_S, _RUN_EXTRA_S = 0.11, 0.08
_SHORTEST_ROUND_S, _SHORTEST_INSPECTED_S = 0.15, 0.005
# A program that keeps more CPUs busy than this would be slowed by being held to one.
_ONE_CPU = 1.15
_FEW_TRACED = 100
# Each held call adds two switches and some microseconds. More in a second would show in a round.
_MOST_HELD_PER_S = 500
_Result = TypeVar("_Result")


def _trace_own(*words: str, shim: bool = False) -> Trace:
    """Traces a small program of syscost's own choosing, to find the calls that the shim adds."""
    program = Program(parse_command(words, "command"))
    with ProgramRun(program, LaunchOptions(known=Effects(), may_end=True)) as run:
        return ProbedRun(run).trace(60, shim=shim)


def _shim_cost(tax_steps: int, is_watched: bool) -> ShimCost:
    """Returns what the shim adds to a call, if that can be found.

    Its filter costs more where the watch has one too, since both then run for every call.
    """
    program = Program(parse_command([sys.executable, "-I", "-S", "-c", ""], "command"))
    known = None if is_watched else Effects()
    with contextlib.suppress(SyscostError), ProgramRun(program, LaunchOptions(known=known)) as run:
        return ProbedRun(run).time_the_shim(tax_steps)
    return ShimCost()


class CommandSchedule:
    """Makes the runs of a command, and adds what they show to a `Probing`."""

    def __init__(self, program: Program, probing: Probing, loop: RoundLoop) -> None:
        self._program, self._probing, self._loop = program, probing, loop
        self._launcher = Launcher(
            program, lambda _seconds: probing.most_runs - len(probing.rounds) - 1
        )
        self._options = LaunchOptions(with_clock=True)

    def _run(self, act: Callable[[ProbedRun], _Result]) -> _Result:
        """Has `act` carry out one run, and decides from it whether the next must be watched."""

        def carry_out(run: ProgramRun) -> _Result:
            self._latest = run
            return act(ProbedRun(run, self._loop.tick))

        held = () if self._probing.cpu is None else (f"-c{self._probing.cpu}",)
        result = self._launcher.run(replace(self._options, flags=held), carry_out)
        effects = self._probing.effects = self._latest.effects
        self._probing.changes_things |= bool(effects or self._latest.preparation_effects)
        # A run that is to be ended early must be watched. One that ends by itself need not be.
        self._was_cut_short = self._latest.parts[-1].totals().stopped
        is_whole = not (self._was_cut_short or self._latest.is_sealed)
        is_known = effects or self._program.end_writers or is_whole
        known = effects if is_known else self._options.known
        self._options = LaunchOptions(known=known, with_clock=effects.ignores_children)
        return result

    def _first_run(self, cpu: int) -> Round:
        """Makes the watched first run, which counts as a round unless the watch distorted it."""
        probing = self._probing
        (first,) = self._run(lambda probed: probed.measure(probing, 1, may_trace=True))
        seen = probing.effects
        is_blind_to_cpus = not (seen.reads_affinity or seen.sets_affinity or seen.hidden)
        is_serial = first.usage.cpu_s < _ONE_CPU * first.seconds
        if probing.cpu is None and is_blind_to_cpus and is_serial:
            probing.cpu = cpu
        is_distorted = first.totals.held_calls > _MOST_HELD_PER_S * max(first.totals.elapsed_s, 0.1)
        if not is_distorted or self._options.known is None:
            probing.rounds.append(first)
        if is_distorted and self._options.known is None:
            probing.notes.append(
                "syscost watched the program's syscalls so that it could safely end the program "
                "early. That held up many calls, and adds context switches and CPU time to the "
                "figures. Give the program a fixed amount of work, and enough --seconds to finish."
            )
        return first

    def _fit_rounds(self, start_s: float, deadline: float | None) -> int:
        """Returns how many rounds each run is to give. A slow start or end is paid less often."""
        probing, left = self._probing, self._probing.rounds_left
        # A command that is left to finish would end before its later stretches.
        if deadline is None or not left or not self._was_cut_short:
            return 1
        spare_s = deadline - time.monotonic() - left * _ROUND_EXTRA_S
        each = math.ceil(left / min(max(math.floor(spare_s / 2 / start_s), 1), left))
        seconds = (spare_s - math.ceil(left / each) * start_s) / left
        probing.seconds = min(max(seconds, _SHORTEST_ROUND_S), probing.seconds)
        return each

    def _trace_from_start(self, settling_s: float) -> Trace:
        """Traces a run from its exec. A whole trace leaves out the calls that load the shim."""
        trace = self._run(lambda probed: probed.trace(_MOST_TRACED_S, settling_s))
        if not trace.whole:
            return trace
        if not is_like_a_round(trace, self._probing.rounds):
            raise SyscostError(
                "The traced run did different work from the timed rounds, so its counts are not "
                "used."
            )
        # The calls that load the shim are those by which `true` differs with it and without.
        loading = _trace_own("true", shim=True).traced - _trace_own("true").traced
        ours = Counter({name: count * trace.programs for name, count in loading.items()})
        return trace._replace(traced=trace.traced - ours)

    def run_rounds(self, cpu: int, deadline: float | None) -> None:
        """Makes every run. A serial program that cannot notice is held to the loops' `cpu`.

        `deadline` is when the rounds should be over, if the user left that to the probe.
        """
        probing, program = self._probing, self._program

        def do_round() -> None:
            count = min(each, probing.rounds_left)
            probing.rounds += self._run(lambda probed: probed.measure(probing, count))

        try:
            first = self._first_run(cpu)
            probing.shim = _shim_cost(probing.loops.tax_steps, self._options.known is None)
            ending_s = self._latest.ending_s
            start_s = program.warm_up_s + first.settling_s + ending_s + _RUN_EXTRA_S
            each = self._fit_rounds(start_s, deadline)
            self._loop.run(do_round, lambda: math.ceil(probing.rounds_left / each))
            life_s = min(done.settling_s + done.seconds for done in probing.rounds)
            if not probing.footprints and life_s > _SHORTEST_INSPECTED_S:
                probing.footprints = self._run(lambda probed: probed.inspect_memory(life_s))
        except SyscostError as error:
            done = min(len(probing.rounds), probing.wanted_rounds - 1)
            advice = PREPARE_ADVICE if done and not program.prepare else ""
            where = f"Round {done + 1} of {probing.wanted_rounds}"
            raise SyscostError(f"{where}: {error}{advice}") from None
        traced = probing.trace.traced.total() if probing.trace else 0
        is_missing = not probing.trace or (traced < _FEW_TRACED and not self._was_cut_short)
        # Under ptrace a setuid program would run without its privileges.
        if is_missing and not (probing.is_trace_refused or program.command.is_setuid):
            probing.keep_trace(lambda: self._trace_from_start(first.settling_s))


class RunningProcess:
    """Observes one of the user's own processes, and its descendants. It treats and ends nothing."""

    def __init__(self, pid: int) -> None:
        try:
            self.pid, self._process = pid, psutil.Process(pid)
            self.name, owners = self._process.name(), self._process.uids()
            group = int(procfs.read_fields(pid, "status")["Tgid"])
        except psutil.AccessDenied:
            raise SyscostError(
                f"Process {pid} is another user's, and is hidden from you. Run the probe as that "
                "user."
            ) from None
        except (psutil.Error, KeyError):
            raise SyscostError(f"There is no process {pid}: it may have ended.") from None
        if group != pid:
            raise SyscostError(f"{pid} is a thread. Give its process, which is {group}.")
        if self._ends(0):
            raise SyscostError(f"Process {pid} ({self.name}) has ended.")
        if owners.real != os.getuid():
            raise SyscostError(
                f"Process {pid} ({self.name}) is another user's. Run the probe as that user."
            )
        if os.getpid() in self._family():
            raise SyscostError(
                f"Process {pid} is syscost, or started it, so the probe would observe itself. Give "
                "the pid of the program itself."
            )

    def _ends(self, within_s: float) -> bool:
        """Waits, and returns whether it has ended. psutil notices if its number has been reused."""
        time.sleep(within_s)
        with contextlib.suppress(psutil.Error):
            return not self._process.is_running() or self._process.status() == psutil.STATUS_ZOMBIE
        return True

    def _family(self) -> list[int]:
        return [self.pid, *procfs.descendants(self.pid)]

    def _usage(self) -> procfs.Usage:
        return procfs.total(map(procfs.usage_of, self._family()))

    def observe(self, probing: Probing, may_trace: bool, loop: RoundLoop) -> None:
        """Reads /proc for each round, and then looks at its memory and perhaps traces it."""

        def do_round() -> None:
            before, began = self._usage(), time.monotonic()
            if not self._ends(probing.seconds):
                usage, seconds = self._usage().since(before), time.monotonic() - began
                probing.rounds.append(Round(usage, seconds, RunTotals(usage, seconds, 0, False)))
            loop.tick()

        def trace() -> Trace:
            # Ctrl-Z would otherwise stop the tracer while it holds one of the process's threads.
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTSTP})
            try:
                return Tracer(launched=False).in_bursts(self._family, self._ends, self._usage)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

        loop.run(do_round, lambda: 0 if self._ends(0) else probing.rounds_left)
        if not (count := len(probing.rounds)):
            raise SyscostError(f"Process {self.pid} ended before it could be observed.")
        if self._ends(0):
            probing.notes.append(
                f"The process ended after {count} rounds, so the figures cover only those."
            )
        elif may_trace:
            between = functools.partial(probing.keep_trace, trace)
            probing.footprints = take_footprints(self._family, count, between=between)
        else:
            probing.footprints = take_footprints(self._family, count, may_flush=False)
