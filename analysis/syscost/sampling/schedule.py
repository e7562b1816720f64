"""Runs jobs' rounds on one schedule, and keeps each finished round in a journal on disk."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from syscost.cards.progress import Progress, progress_bar, tell
from syscost.core.errors import SyscostError
from syscost.core.files import check_writable, claim
from syscost.core.run import Run, load_run, save_run
from syscost.core.units import MIB, format_number, format_size
from syscost.sampling.job import Job
from syscost.sampling.plan import regions_of
from syscost.sampling.quietness import CpuChoice
from syscost.sampling.request import declare

# The multiple of the budget that earns a warning. It is well under 1.5, as the forecast is rough.
_NOTABLE_OVERSHOOT = 1.2
# About the least that a fresh worker takes to start, and to map and fill a byte.
_START_S, _FILL_S = 0.02, 0.5e-9

# Rounds that follow each other at once see the machine in one state, and agree too well.
_ROUND_SPACING_S = 1.0
_TICK_S = 0.25
# Quoted points that are unresolved get rounds until all the jobs have spent this many budgets.
_WITH_SPARE_TIME = 2.5


class Journal:
    """The files of one run. While unfinished it is an ordinary run file beside its destination.

    Whoever records rounds must `claim` the destination, or its folder, meanwhile.
    """

    def __init__(self, destination: Path) -> None:
        check_writable(destination)
        self.destination = destination
        self.partial = destination.with_name(destination.name + ".partial")
        check_writable(self.partial)
        # Where this run's rounds are, and how many. A file that is there may be another run's.
        self.kept: tuple[Path, int] | None = None

    @property
    def started(self) -> bool:
        return self.partial.exists() or self.destination.exists()

    def earlier(self) -> Run:
        """Loads the run to resume: the unfinished one if there is one."""
        for path in (self.partial, self.destination):
            if path.exists():
                run = load_run(path)
                self.kept = path, len(run.rounds)
                return run
        raise SyscostError(f"Cannot resume: there is no {self.destination} or {self.partial.name}.")

    def record(self, run: Run) -> None:
        """Saves the rounds so far, beside the destination."""
        save_run(run, self.partial)
        self.kept = self.partial, len(run.rounds)

    def close(self, run: Run) -> Path:
        """Saves the run and returns where. An unfinished run never replaces an existing file."""
        if run.rounds and not run.complete and self.destination.exists():
            self.record(run)
            return self.partial
        save_run(run, self.destination)
        self.partial.unlink(missing_ok=True)
        return self.destination


def _memory_bytes(job: Job) -> int:
    groups = job.groups or declare(job.request, job.request.grid)[1]
    return sum(region.bytes for region in regions_of(groups))


def _expected_s(job: Job) -> float:
    """Returns the least time that a job will take in all.

    Until the pilot has timed a round, this goes by the memory alone.
    """
    least_s = job.least_round_s or _START_S + _FILL_S * _memory_bytes(job)
    pilots = 0 if job.least_round_s else 1
    rounds = 0 if job.obstacles else job.rounds_left + pilots
    return job.spent_s + rounds * least_s


class _Overshoot:
    """A warning, given at most once, that some jobs will take well over their budget."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs
        self._said = all(job.request.is_incidental for job in jobs)

    def check(self) -> None:
        budget_s = sum(job.request.budget_s for job in self._jobs)
        expected_s = sum(map(_expected_s, self._jobs))
        is_late = not any(job.promised_left for job in self._jobs)
        if self._said or is_late or expected_s <= _NOTABLE_OVERSHOOT * budget_s:
            return
        self._said = True
        memory = max(map(_memory_bytes, self._jobs))
        fills = f", fills up to {format_size(memory)}" if memory >= MIB else ""
        tell(
            f"Expect this to take {format_number(round(expected_s, 1))} s or more, on a budget of "
            f"{format_number(budget_s)} s: every round starts a fresh process{fills} and times "
            "each point. Fewer points or rounds would be quicker."
        )


class RoundLoop:
    """Does one round after another, here, in guests or of a program, and reports the time left."""

    def __init__(self, progress: Progress, expected_s: float) -> None:
        """Starts the clock. `expected_s` is a guess at the whole, until a round is timed."""
        self._progress = progress
        self._began = time.monotonic()
        self._expected_end = self._began + expected_s

    def expect(self, left_s: float) -> None:
        """Revises the time left."""
        self._expected_end = time.monotonic() + left_s

    def tick(self) -> None:
        """Reports the time spent and the time left."""
        now = time.monotonic()
        self._progress(now - self._began, max(self._expected_end - now, 0))

    def run(self, do_round: Callable[[], None], rounds_left: Callable[[], int]) -> None:
        """Does rounds until none is left."""
        for _ in self.steps(do_round, rounds_left):
            pass

    def steps(self, do_round: Callable[[], None], rounds_left: Callable[[], int]) -> Iterator[None]:
        """Does rounds, and yields after each. The pause is no part of a round's time."""
        seconds = []
        while rounds_left():
            began = time.monotonic()
            do_round()
            seconds.append(time.monotonic() - began)
            self.expect(rounds_left() * sum(seconds) / len(seconds))
            yield


def _own_time(job: Job) -> float:
    """Reads a clock that stands still while the job waits for a core."""
    return time.monotonic() - job.queued_s


class Schedule:
    """Interleaves the rounds of any number of jobs."""

    def __init__(
        self,
        jobs: Sequence[Job],
        progress: Progress = lambda _spent, _left: None,
        finished_round: Callable[[Job, Run], None] = lambda _job, _run: None,
        say: Callable[[str], None] = lambda _text: None,
    ) -> None:
        """Takes charge of the jobs. `say` is told once if one has to wait for a core."""
        self._say: Callable[[str], None] | None = say
        cpu_choice = CpuChoice()
        for job in jobs:
            job.least_slot_s, job.queueing = _ROUND_SPACING_S / len(jobs), self._queueing
            job.cpu_choice = cpu_choice
        self._jobs = jobs
        self._finished_round = finished_round
        self._overshoot = _Overshoot(jobs)
        self._loop = RoundLoop(progress, sum(job.slot_s * job.rounds_left for job in jobs))

    def run(self) -> None:
        """Runs every job to its end.

        Whatever is raised, each job's `run` holds the rounds that it finished.
        """
        for _ in self.cycles():
            pass

    def cycles(self) -> Iterator[None]:
        """Prepares the jobs, then yields after each cycle. The pause is charged to no budget."""
        self._overshoot.check()
        for job in self._jobs:
            self._loop.tick()
            started = _own_time(job)
            job.prepare()
            job.spent_s += _own_time(job) - started
        self._share_spare_time()
        yield from self._loop.steps(self._cycle, self._cycles_left)

    def _queueing(self) -> None:
        say, self._say = self._say, None
        if say:
            say("Another syscost process is measuring on the same core, so they take turns.")
        self._loop.tick()

    def _share_spare_time(self) -> None:
        spare_s = sum(_WITH_SPARE_TIME * job.request.budget_s - job.spent_s for job in self._jobs)
        for job in self._jobs:
            job.spare_s = spare_s

    def _cycles_left(self) -> int:
        return max((job.rounds_left for job in self._jobs if not job.obstacles), default=0)

    def _cycle(self) -> None:
        """Does a round of each job that needs one, and waits until the next may start."""
        active = [job for job in self._jobs if job.rounds_left and not job.obstacles]
        self._overshoot.check()
        for job in active:
            job.least_slot_s = _ROUND_SPACING_S / len(active)
        began = time.monotonic()
        spacing_s = min(_ROUND_SPACING_S, sum(job.slot_s for job in active))
        for job in active:
            started = _own_time(job)
            run = job.do_round(self._loop.tick, min(_ROUND_SPACING_S, job.slot_s))
            self._finished_round(job, run)
            seconds = _own_time(job) - started
            job.spent_s += seconds
            job.overhead_s = seconds - job.last_sampling_s

        self._share_spare_time()
        busy_s = time.monotonic() - began
        if not self._cycles_left():
            return
        while (wait_s := began + spacing_s - time.monotonic()) > 0:
            self._loop.tick()
            time.sleep(min(wait_s, _TICK_S))
        for job in active:
            job.spent_s += max(spacing_s - busy_s, 0) / len(active)


def run_jobs(journals: Mapping[Job, Journal | None], label: str, progress: bool) -> None:
    """Runs the jobs under one progress bar, and records each round in its job's journal."""

    def record(job: Job, run: Run) -> None:
        if journal := journals[job]:
            journal.record(run)

    def say(text: str) -> None:
        if progress:
            tell(text)

    with ExitStack() as claims:
        for journal in filter(None, journals.values()):
            claims.enter_context(claim(journal.destination))
        with progress_bar(label, progress) as report:
            Schedule(list(journals), report, record, say).run()
