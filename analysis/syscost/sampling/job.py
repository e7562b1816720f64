"""One run in the making: its pilot, and then one round at a time."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any, cast

import pandas as pd

from syscost.core.errors import Obstacle, SyscostError
from syscost.core.run import BLOCK_COLUMNS, Run
from syscost.core.schemas import Host, Plan, PlannedGroup, RoundLog
from syscost.host.claims import Turn, claim_cores
from syscost.host.description import cache_bytes, machine_differences
from syscost.host.limits import stolen_seconds, throttled_periods
from syscost.sampling import allocation, pages
from syscost.sampling.allocation import Cost
from syscost.sampling.counting import COUNTING_SHARE, counter_plan, counting_visits, counts_only
from syscost.sampling.declaration import Bench
from syscost.sampling.plan import Event, Group, Visit, Waiting, other_cpus, regions_of
from syscost.sampling.quietness import CpuChoice, Quietness
from syscost.sampling.request import (
    DEFAULT_BUDGET_S,
    DEFAULT_ROUNDS,
    MOST_ROUNDS,
    Request,
    declare,
    resumed_groups,
)
from syscost.sampling.worker import Records, Refusal, tabulate
from syscost.stats.estimate import MIN_ROUNDS
from syscost.stats.quality import imprecise_points
from syscost.stats.rounds import MIN_SETS
from syscost.stats.summarising import summarise_as

# The remedy for each cause that the C code gives to sc_refuse_for.
_REMEDIES = {
    "seccomp": "Run outside the sandbox that forbids seccomp filters, or use treatment=flush.",
    "ssbd": (
        "SSBD needs a CPU that supports it, and the boot parameter spec_store_bypass_disable=prctl."
    ),
    "io_uring-forbidden": (
        "A container's seccomp filter or the sysctl kernel.io_uring_disabled forbids io_uring. The "
        "other methods work without it."
    ),
    "io_uring-old": (
        "This method needs the io_uring of Linux 5.7 or later. The other methods work without it."
    ),
    "io_uring-memory": "Raise the limit on locked memory (ulimit -l), or use another method.",
    "charge": (
        "The pages were mapped, so a cgroup's limit on huge pages or on memory is in the way. "
        "Raise that limit, or use a smaller working set."
    ),
    "jumps": "This experiment works on x86-64 and arm64. On those, use fewer entries.",
    "io_uring-headers": "Rebuild syscost with the headers of Linux 5.7 or later.",
    "populate": (
        "Populating pages in batches needs Linux 5.14 or later. Use batch=1, which works without "
        "it."
    ),
    "socket-buffer": "Use a smaller batch or smaller messages, or raise net.core.wmem_max.",
    "executable": "A security policy forbids generated code; run outside that sandbox.",
    "processes": "Check the limit on processes: ulimit -u, or the cgroup's pids.max.",
}

# The most of a budget that starting the command may use up, so that a tiny one still measures.
_MOST_STARTUP_SHARE = 0.4
# To leave time for extra rounds, a round may be cut to this share of its even part of the budget.
_SHORTEST_SLOT = 1 / 3
# A round on spare time may sample, or wait for the core to fall quiet, for at least this long.
_SPARE_ROUND_S = 0.4
# It times at least this many sets of each group, if they fit into half of that.
_TRIES = 12
# Points on a knee never agree, so this share of a run's quoted points may stay unresolved.
_MAY_STAY_UNRESOLVED = 0.2
# Past this many, more rounds on spare time do little for an interval.
_MOST_SPARE_ROUNDS = 12
_USUAL_L2_BYTES = 1 << 20


def _explain_refusal(
    refusal: Refusal, group: Group, groups: Sequence[Group], host: Host
) -> Obstacle:
    """Returns the worker's reason as a sentence, with the remedy."""
    reason, cause = refusal
    # A name from code keeps its spelling.
    sentence = f"{reason if '_' in reason.split()[0] else reason[0].upper() + reason[1:]}."
    if cause != "pages":
        return Obstacle(sentence, _REMEDIES.get(cause))
    memory = [*regions_of([group]), *pages.own_memory([group])]
    kind = next((region.pages for region in memory if region.pages != "base"), "base")
    wanted = [*regions_of(groups), *pages.own_memory(groups)]
    return Obstacle(sentence, pages.remedy(kind, wanted, host))


def unresolved_points(run: Run, request: Request) -> set[int]:
    """Returns the quoted points that lack their precision, or that a shared core has moved."""
    if not request.quoted or len(run.rounds) < MIN_ROUNDS:
        return set()
    names, where, precision = request.quoted
    summary = summarise_as(run, request.experiment)
    sizes = {"l2": cache_bytes(run.host).get("l2", _USUAL_L2_BYTES)}
    points = set(summary.table.query(where, local_dict=sizes).index) if summary.rows else set()
    rows = [row for row in summary.rows if row.point in points]
    found = imprecise_points(rows, names, precision)
    found |= {row.point for row in rows if row.moved(names) or math.isnan(row.excess("ns"))}
    return found if len(found) > _MAY_STAY_UNRESOLVED * len(rows) else set()


class Job:
    """Measures one request: `prepare` runs the pilot, and each `do_round` adds to `run`."""

    def __init__(self, request: Request, earlier: Run | None = None) -> None:
        """Starts afresh, or carries on from the last round of `earlier`, on its calibrated plan."""
        self.request = request
        self.run = earlier
        self.groups: list[Group] = []
        self.spent_s = min(request.startup_s, _MOST_STARTUP_SHARE * request.budget_s)
        self._costs: dict[int, Cost] = {}
        # What a round takes besides sampling: starting the worker, filling memory, saving.
        self.overhead_s = 0.0
        self.last_sampling_s = 0.0
        self._quiet_cycles = math.inf
        # A shorter round would save nothing, as the schedule would only wait for longer.
        self.least_slot_s = 0.0
        # The time spent behind another syscost, which is no part of the budget, and whom to tell.
        self.queued_s = self._logged_queued_s = 0.0
        self.queueing: Callable[[], None] = lambda: None
        self._quietness: Quietness | None = None
        self.cpu_choice = CpuChoice()
        # The points that extra rounds are for, and the events whose groups could be opened.
        self._unsettled: set[int] = set()
        self._events: list[Event] = []
        # The time that the schedule has left for quoted points, and those that need it, once known.
        self.spare_s, self._spare_rounds = 0.0, 0
        self._unresolved: set[int] | None = None
        self._promised = MIN_ROUNDS if request.precision else request.rounds
        self._began = time.monotonic()
        if earlier:
            _check_same_request(earlier, request)
            self.groups = resumed_groups(request, earlier)
            self.spent_s = request.budget_s * len(earlier.rounds) / request.rounds
            self._began -= time.time() - datetime.fromisoformat(str(earlier.created)).timestamp()

    @property
    def _rounds_done(self) -> int:
        return len(self.run.rounds) if self.run else 0

    @property
    def _left_s(self) -> float:
        return max(self.request.budget_s - self.spent_s, 0)

    @property
    def _adapts(self) -> bool:
        """Whether the run may take more rounds than it promised."""
        return self._promised >= MIN_ROUNDS and not self.request.in_guest

    @property
    def rounds_left(self) -> int:
        """The promised rounds still to do; then one, while a point needs it and time allows."""
        return self.promised_left or int(
            self._rounds_done < MOST_ROUNDS and bool(self._points_due())
        )

    @property
    def _is_on_spare_time(self) -> bool:
        """Whether the job has done all that its own budget is for."""
        if self.promised_left:
            return False
        sets_ns = sum(
            cost.set_ns
            for n, cost in self._costs_for(self._unsettled).items()
            if not self.groups[n].optional_ns
        )
        least_s = _SHORTEST_SLOT * self.request.budget_s / self.request.rounds
        needed_s = max(least_s, self.overhead_s + MIN_SETS * sets_ns / 1e9)
        return not self._unsettled or self._left_s <= needed_s

    @property
    def promised_left(self) -> int:
        return max(self._promised - self._rounds_done, 0)

    @property
    def least_round_s(self) -> float:
        """What a round takes however small its budget, or 0 until the pilot has shown that."""
        needed = (cost for n, cost in self._costs.items() if not self.groups[n].optional_ns)
        return self.overhead_s + sum(cost.set_ns * cost.fewest_sets for cost in needed) / 1e9

    @property
    def slot_s(self) -> float:
        """The time that the next round may take."""
        request, promised_left = self.request, self.promised_left
        usual_s = request.budget_s / request.rounds
        if request.quoted and self._is_on_spare_time:
            return max(usual_s, self.least_slot_s, self.overhead_s + _SPARE_ROUND_S)
        even_s = self._left_s / promised_left if promised_left > 0 else min(self._left_s, usual_s)
        if not (self._adapts and self._quietness):
            return even_s
        needed = math.inf if request.precision else max(self._quietness.rounds_needed, 1)
        # A round that is mostly its own start-up would have too few blocks to meet a lull.
        least_s = max(_SHORTEST_SLOT * usual_s, self.least_slot_s, self.overhead_s / _SHORTEST_SLOT)
        return min(even_s, max(self._left_s / needed, least_s))

    def _points_due(self) -> set[int]:
        """Returns the next round's points: all, then the unsettled, and then the quoted ones."""
        assert self.run
        if self.promised_left:
            return set(self.run.results)
        if not self._is_on_spare_time:
            return self._unsettled
        if self.spare_s <= 0 or self._spare_rounds >= _MOST_SPARE_ROUNDS:
            return set()
        if self._unresolved is None:
            self._unresolved = unresolved_points(self.run, self.request)
        return self._unresolved

    def _costs_for(self, points: set[int]) -> dict[int, Cost]:
        """Returns the groups of some points, and those of the checks."""
        assert self.run
        others = set(self.run.results) - points
        return {n: cost for n, cost in self._costs.items() if self.groups[n].point not in others}

    def prepare(self) -> None:
        """Calibrates, then tries every group once to learn its cost and whether it can run."""
        run = self.run or self._plan()
        guessed = {i: Cost(g.optional_ns, 1) for i, g in enumerate(self.groups) if g.optional_ns}
        needed = [Visit(i, 1, 1) for i in range(len(self.groups)) if i not in guessed]
        pilot = allocation.in_running_order(needed, self.groups)
        with self._turn(self.groups) as turn:
            started = time.monotonic()
            records = self.request.worker(self.groups, pilot, turn.cpu, 0)
            self.overhead_s = time.monotonic() - started - _sampling_s(records)
            counters = self._try_counters(turn.cpu)

        points = list(run.points)
        if not run.rounds:
            for number, reason in records.refusals.items():
                index = self.groups[number].point
                points[index] = replace(points[index], unavailable=self._explain(number, reason))
        self._costs = {
            number: cost
            for number, cost in (allocation.costs_of(records) | guessed).items()
            if not points[self.groups[number].point].unavailable
        }
        self.run = replace(run, points=tuple(points), plan=run.plan | self._arrangements(counters))
        self._quietness = Quietness(self.run, remembers=not self.request.in_guest)
        self._quiet_cycles = allocation.quiet_canary_cycles(records, self._quietness.known_floor)
        self._take_stock()

    @property
    def obstacles(self) -> list[str]:
        """Why none of the points asked for can run; empty if some can."""
        reasons = [point.unavailable for point in self.run.results.values()] if self.run else []
        return list(dict.fromkeys(filter(None, reasons))) if all(reasons) else []

    def check_measurable(self) -> None:
        """Raises SyscostError if none of the points asked for can run."""
        if self.obstacles:
            raise SyscostError(f"Nothing can be measured. {' '.join(self.obstacles)}")

    def do_round(self, tick: Callable[[], None], spread_s: float = 0) -> Run:
        """Times one round, and returns the run so far.

        `tick` is called now and then meanwhile. A paced experiment spreads its sets over
        `spread_s`.
        """
        assert self.run and self._quietness, "prepare comes first"
        run, request = self.run, self.request
        number = len(run.rounds)
        seed = run.plan["seed"] + number
        afforded = request.budget_s / request.rounds * DEFAULT_ROUNDS / DEFAULT_BUDGET_S
        effort = max(afforded, request.least_effort)
        sampling_s = self.slot_s - self.overhead_s
        # As many rounds of counting as an interval takes.
        counting_s = COUNTING_SHARE * sampling_s if self._events and number < MIN_ROUNDS else None
        sampling_s -= counting_s or 0
        due = self._costs_for(self._points_due())
        timed_s = self._time_in_lulls(due, sampling_s) if self._is_on_spare_time else sampling_s
        visits = allocation.plan_visits(self.groups, due, timed_s, effort, seed)
        self._spare_rounds += self._is_on_spare_time
        waiting = self._waiting(visits, sampling_s, spread_s - self.overhead_s)

        with self._turn([self.groups[visit.group] for visit in visits]) as turn:
            started = time.monotonic()
            throttled, stolen = throttled_periods(), stolen_seconds(turn.cpu)
            records = request.worker(self.groups, visits, turn.cpu, seed, tick, waiting)
            log: RoundLog = {
                "started_s": round(started - self._began, 3),
                "seconds": round(time.monotonic() - started, 3),
                "throttled_periods": throttled_periods() - throttled,
                "stolen_s": _stolen_since(stolen, turn.cpu),
                "held_s": round(sum(visit["held_ns"] for visit in records.visits) / 1e9, 3),
                "cpu": turn.cpu,
                "queued_s": round(self.queued_s - self._logged_queued_s, 3),
                "crowded": turn.crowded,
                "regions": records.regions,
                "refusals": sorted({self._explain(*each) for each in records.refusals.items()}),
            }
            self._logged_queued_s = self.queued_s
            self._costs |= allocation.costs_of(records)
            self.last_sampling_s = _sampling_s(records)
            timed, counts = tabulate(records, self.groups, number), pd.DataFrame()
            if counting_s is not None:
                visits = counting_visits(
                    self.groups, self._costs, self._events, counting_s, run.host
                )
                counted = request.worker(
                    self.groups, visits, turn.cpu, seed, tick, None, self._events
                )
                self.last_sampling_s += _sampling_s(counted)
                counts = counts_only(tabulate(counted, self.groups, number), timed, self._events)

        self._quietness.add(timed)
        held = log["held_s"] / (self.last_sampling_s or math.inf)
        self.cpu_choice.note(turn.cpu, held, *self._quietness.latest_shares)
        quiet_cycles = allocation.quiet_canary_cycles(records, self._quietness.known_floor)
        self._quiet_cycles = min(self._quiet_cycles, quiet_cycles)
        tables = [table for table in (run.samples, timed, counts) if len(table)]
        samples = pd.concat(tables, ignore_index=True) if tables else run.samples
        self.run = replace(
            run, samples=samples.astype({"arm": "category"}), rounds=(*run.rounds, log)
        )
        self._take_stock()
        return self.run

    def _time_in_lulls(self, due: dict[int, Cost], sampling_s: float) -> float:
        """Returns the part of a spare round to time, so that the rest can wait for the lulls.

        A long set seldom fits into one, so it also needs several tries.
        """
        assert self._quietness
        tries_s = _TRIES * sum(cost.set_ns for cost in due.values()) / 1e9
        return min(max(sampling_s * self._quietness.quiet_share / 2, tries_s), sampling_s / 2)

    def _take_stock(self) -> None:
        """Notes the floor by which the run is to be judged, and the points that need more."""
        assert self.run and self._quietness
        if floor := self._quietness.known_floor:
            self.run = replace(self.run, plan=self.run.plan | {"canary_floor": floor})
        if not self._adapts or self.promised_left:
            return
        self._unsettled = self._quietness.lacking
        self._unresolved = None
        if precision := self.request.precision:
            summary = summarise_as(self.run, self.request.experiment)
            self._unsettled |= imprecise_points(summary.rows, summary.analysis.times, precision)

    @contextmanager
    def _turn(self, groups: Sequence[Group]) -> Iterator[Turn]:
        """Holds the cores that the groups need."""
        request = self.request
        if request.in_guest:
            yield Turn(request.cpu)
            return
        others = other_cpus(groups)
        cpu = self.cpu_choice.best(request.cpu) if request.movable and not others else request.cpu
        with claim_cores([cpu, *others], request.movable, self.queueing) as turn:
            self.queued_s += turn.waited_s
            yield turn

    def _calibrating_worker(
        self, groups: Sequence[Group], visits: Sequence[Visit], _cpu: int, *args: Any, **named: Any
    ) -> Records:
        with self._turn(groups) as turn:
            return self.request.worker(groups, visits, turn.cpu, *args, **named)

    def _try_counters(self, cpu: int) -> list[dict[str, Any]]:
        """Keeps the events whose groups open, and returns what became of each group."""
        if not (events := self.request.events):
            return []
        reports = self.request.worker(self.groups, [], cpu, 0, events=events).counters
        opened = {report["group"] for report in reports if not report["errno"]}
        self._events = [event for event in events if event.group in opened]
        return reports

    def _waiting(self, visits: list[Visit], sampling_s: float, spread_s: float) -> Waiting | None:
        """Returns how the worker may spend the time that the visits leave, if there is any."""
        spare_ns = round(sampling_s * 1e9 - sum(visit.budget_ns for visit in visits))
        if spare_ns <= 0 or not math.isfinite(self._quiet_cycles):
            return None
        sets = sum(visit.max_sets for visit in visits)
        gap_ns = max(spread_s, 0) * 1e9 / sets if self.request.experiment.paced else 0
        return Waiting(spare_ns, round(self._quiet_cycles), round(gap_ns))

    def _arrangements(self, reports: list[dict[str, Any]]) -> Plan:
        """Returns the part of the stored plan that a resumed run sets afresh."""
        request = self.request
        counters = counter_plan(request.host, request.events, reports)
        counters["wanted"] = request.events is not None
        plan: Plan = {
            "rounds": self._promised,
            "budget_s": request.budget_s,
            "cpu": request.cpu,
            "counters": counters | {"events": [vars(event) for event in request.events or []]},
        }
        return plan | {"precision": request.precision} if request.precision else plan

    def _plan(self) -> Run:
        """Calibrates the grid, declares its groups, and returns a run with no rounds yet."""
        request = self.request
        bench = Bench(request.host, request.cpu, self._calibrating_worker)
        grid = request.experiment.calibrate(request.grid, bench)
        points, self.groups = declare(request, grid)
        plan: Plan = {
            "settings": request.settings,
            "seed": random.SystemRandom().randrange(1 << 32),
            "groups": [cast(PlannedGroup, asdict(group)) for group in self.groups],
        }
        return Run(
            experiment=request.experiment.name,
            points=tuple(points),
            samples=pd.DataFrame(columns=[*BLOCK_COLUMNS, "elapsed_ns"]),
            host=request.host,
            plan=plan | request.recorded,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
        )

    def _explain(self, group: int, reason: Refusal) -> str:
        return _explain_refusal(reason, self.groups[group], self.groups, self.request.host)


def _sampling_s(records: Records) -> float:
    return float(sum(visit["sampling_ns"] + visit["waiting_ns"] for visit in records.visits)) / 1e9


def _stolen_since(before: float | None, cpu: int) -> float | None:
    now = stolen_seconds(cpu)
    return None if before is None or now is None else round(now - before, 3)


def _check_same_request(earlier: Run, request: Request) -> None:
    """Raises SyscostError unless `earlier` has the request's experiment, settings and host."""
    settings = earlier.plan.get("settings")
    if earlier.experiment != request.experiment.name or settings != request.settings:
        raise SyscostError(
            f"Cannot resume: the saved run is {earlier.experiment} with {settings}, which is not "
            "what was asked for. Use the same experiment and settings, or start a new run."
        )
    if changed := machine_differences(earlier.host, request.host):
        raise SyscostError(
            f"Cannot resume: the host has changed ({', '.join(changed)}) since the saved run "
            "began. Start a new run."
        )
