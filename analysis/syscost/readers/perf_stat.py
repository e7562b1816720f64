"""Reads `perf stat`: adds its counts up over intervals, CPUs and PMUs, and averages repeats."""

import itertools
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from syscost.readers import prompts
from syscost.readers.numbers import last_place, read_number
from syscost.readers.perf_rows import (
    EVENT_NAMES,
    NAMED_EVENT,
    NOT_FINITE,
    ONE_SYSCALL,
    PerfCount,
    read_count,
)
from syscost.readers.report import (
    MIXED_SCOPES,
    TIMES,
    Cause,
    Report,
    RunGroup,
    Timing,
    Values,
    with_cpu_time,
)
from syscost.readers.text import Text
from syscost.readers.tool_runs import ToolRun, averaged_runs, note_failures, report_of_runs

# A gap of nearly two intervals means that rows were left out.
_SKIPPED = 1.9
# A lone timestamp below this is the first interval's, and so is its length.
_SURELY_FIRST_S = 1.5
# The lookahead is for speed: without it, every digit of a line starts a search for an event.
MARK = re.compile(
    rf"seconds time elapsed|^(?=.{{0,141}}?{NAMED_EVENT.pattern})"
    rf"[^#$]{{0,80}}[0-9>].{{1,60}}?{NAMED_EVENT.pattern}",
    re.IGNORECASE,
)
_HEADER = "Performance counter stats for "
_REPEATS = re.compile(r" \(([0-9]{1,9}) runs\):?$")
_FOOTER = re.compile(r"([0-9.,]++)(?: (?:\+-|±) ([0-9.,]++))? seconds (time elapsed|user|sys)\b")
_JSON_OBJECT = re.compile(r'\{(?:"[^"\n]{0,200}+"|[^{}])*+\}')
_UTILIZED = re.compile(r"# ([0-9]++[.,][0-9]++) CPUs utilized")
_INTERVAL_OPTION = re.compile(r"(?:^| )(?:-[aA]{0,2}I ?|--interval-print[ =])([0-9]{1,9})\b")
_FOOTER_NAMES = {"time elapsed": "elapsed_s", "user": "user_s", "sys": "system_s"}
# These happen in the kernel, so a counter that leaves the kernel out opens and stays at zero.
_KERNEL_ONLY = ("syscalls", "context_switches")
# The event to suggest for each value that is missing.
_EVENTS_TO_ADD = {
    "syscalls": "raw_syscalls:sys_enter",
    "context_switches": "context-switches",
    "page_faults": "page-faults",
    "cpu_s": "task-clock",
    "elapsed_s": "duration_time",
}
_GENERIC_CACHE = (
    "syscost reads perf's cache-references and cache-misses as counts for the last-level cache. "
    "That holds on Intel, but on AMD they count the L2 cache, and on Arm the L1."
)
_ONE_INTERVAL = (
    "one interval's timestamp does not show how long the interval was; "
    "include the next one, or the command with its -I"
)
# For each event, and for each time in the footer, a number or the reason for having none.
_Totals = dict[str, float | str]


class _Span(NamedTuple):
    """The time that the rows of `perf stat -I` cover, and whether some were left out."""

    # None where the rows do not show it.
    seconds: float | None
    is_excerpt: bool


def _whole_intervals(counts: list[PerfCount]) -> list[PerfCount]:
    """Leaves out a first or a last interval that lacks some events, because it was cut."""
    events = {count.event.name for count in counts}
    cut = {
        time
        for time in (counts[0].time, counts[-1].time)
        if {count.event.name for count in counts if count.time == time} != events
    }
    return [count for count in counts if count.time not in cut] or counts


def _ends_with_a_full_interval(
    counts: Sequence[PerfCount], times: list[float], other: float
) -> bool:
    """Returns whether the last gap in `times` is a whole interval.

    If not, the run ended part of the way through an interval of `other` seconds. A full interval is
    a round number of seconds, and its count is like that of the row before.
    """
    gap = times[-1] - times[-2]
    is_round = any(math.isclose(gap, r, rel_tol=0.02) for r in (float(f"{gap:.1g}"), 0.25, 15))
    own = [c for c in counts if c.event == counts[0].event and not isinstance(c.value, str)]
    before, last = (sum(float(c.value) for c in own if c.time == time) for time in times[-2:])
    return gap < other and is_round and before <= last * math.sqrt(other / gap)


def _interval(
    counts: Sequence[PerfCount], times: list[float], lengths: list[float]
) -> float | None:
    """Infers the length of an interval from the timestamps, or returns None if they cannot tell."""
    if len(times) == 1:
        return times[0] if times[0] < _SURELY_FIRST_S else None
    interval = min(lengths[0] or math.inf, statistics.median_low(lengths[1:-1] or [math.inf]))
    is_confirmed = sum(math.isclose(length, interval, rel_tol=0.1) for length in lengths) > 1
    if not is_confirmed and _ends_with_a_full_interval(counts, times, interval):
        return lengths[-1]
    return interval


def _span_of(counts: Sequence[PerfCount], stated: float | None) -> _Span:
    """Returns the time that the counts cover. `stated` is the command's interval, if shown."""
    times = sorted({count.time or 0.0 for count in counts})
    lengths = [end - start for start, end in itertools.pairwise([0.0, *times])]
    if not (interval := stated or _interval(counts, times, lengths)):
        return _Span(None, True)
    seen = [length for length in lengths if length < _SKIPPED * interval]
    if len(seen) == len(lengths):
        return _Span(times[-1], False)
    usual = statistics.median([length for length in seen if length > 0.9 * interval] or [interval])
    return _Span(sum(seen) + usual * (len(lengths) - len(seen)), True)


@dataclass
class _PerfRun(ToolRun):
    """One invocation's output, or one cgroup's part of it."""

    target: str | None = None
    repeats: int = 1
    counts: list[PerfCount] = field(default_factory=list)
    footer: dict[str, Timing] = field(default_factory=dict)
    cgroup: str = ""
    # Each figure for "CPUs utilized".
    utilized: list[float] = field(default_factory=list)
    totals: _Totals = field(default_factory=dict)

    @property
    def has_intervals(self) -> bool:
        return bool(self.counts) and self.counts[0].time is not None

    @property
    def on_every_cpu(self) -> bool:
        if self.target is not None:
            return self.target.startswith(("'system wide", "'CPU(s) "))
        # With no header, cpu-clock is the sign: perf chooses it over task-clock under -a.
        names = {count.event.name for count in self.counts}
        by_default = "cpu-clock" in names and "task-clock" not in names
        return by_default or any(count.per_cpu or count.cgroup for count in self.counts)

    @property
    def whole_host(self) -> bool:
        return self.on_every_cpu and self.cgroup in ("", "/")

    @property
    def is_a_window(self) -> bool:
        """Whether perf watched for a time, and did not run a command to its end."""
        return self.on_every_cpu or (self.target or "").startswith(("process id", "thread id"))

    def ends_before(self, count: PerfCount) -> bool:
        """Returns whether `count` belongs to the next run."""
        if self.footer or not self.counts:
            return bool(self.footer)
        first, last = self.counts[0], self.counts[-1]
        if count.time is not None:
            return last.time is None or count.time < last.time
        again = (count.event, count.place, count.cgroup) == (first.event, first.place, first.cgroup)
        return again and self.target is None and not self.has_intervals


def _lines(text: Text) -> list[str]:
    """Returns the lines, with each JSON object on one, however a formatter has spread them."""
    if not text.has('"counter-value"'):
        return text.lines
    joined = _JSON_OBJECT.sub(
        lambda own: "\n" + own[0].replace("\n", " ") + "\n", "\n".join(text.lines)
    )
    return [line for line in joined.split("\n") if line]


def _runs(lines: list[str]) -> list[_PerfRun]:
    runs = [_PerfRun()]
    for number, line in enumerate(lines, 1):
        if (start := line.find(_HEADER)) >= 0:
            if not runs[-1].has_intervals or runs[-1].footer:  # or else it heads their summary
                runs.append(_PerfRun())
            target = line[start + len(_HEADER) :]
            if repeats := _REPEATS.search(target):
                runs[-1].repeats, target = max(int(repeats[1]), 1), target[: repeats.start()]
            runs[-1].target = target.rstrip(":")
        elif footer := _FOOTER.match(line):
            if (name := _FOOTER_NAMES[footer[3]]) in runs[-1].footer:
                runs.append(_PerfRun())
            error = read_number(footer[2]) if footer[2] else None
            mean = read_number(footer[1])
            # Old versions give the error only as a percentage.
            if error is None and (percent := re.search(r"\+- ?([0-9.,]{1,8})%", line)):
                error = mean * read_number(percent[1]) / 100
            runs[-1].footer[name] = Timing(mean, runs[-1].repeats, error, last_place(footer[1]))
            runs[-1].end = number
        elif count := read_count(line):
            if runs[-1].ends_before(count):
                runs.append(_PerfRun())
            # Rows without a time, after rows with one, only repeat their totals.
            if count.time is not None or not runs[-1].has_intervals:
                runs[-1].counts.append(count)
            if utilized := _UTILIZED.search(line):
                runs[-1].utilized.append(read_number(utilized[1]))
            runs[-1].end = number
    return [run for run in runs if run.counts or "elapsed_s" in run.footer]


def _by_cgroup(run: _PerfRun) -> list[_PerfRun]:
    """Returns a run for each cgroup. They share the elapsed time, which perf may give only one."""
    clock = [count for count in run.counts if count.event.name.endswith("_time")]
    cgroups = defaultdict(list)
    for count in run.counts:
        if not count.event.name.endswith("_time"):
            cgroups[count.cgroup].append(count)
    # perf counts a cgroup only on every CPU, so elsewhere words after an event are someone's note.
    if not any(cgroups) or not run.on_every_cpu:
        return [run]
    return [
        replace(run, counts=own + clock, cgroup=cgroup, warnings=[], utilized=[])
        for cgroup, own in cgroups.items()
    ]


def _across_pmus(counts: list[PerfCount], whole_host: bool) -> float:
    """Adds up one event's counts from the PMUs of each kind of core."""
    numbers = [(c.value, c.share) for c in counts if not isinstance(c.value, str)]
    shares = [share for _, share in numbers if share is not None]
    if whole_host or len(numbers) == 1 or len(shares) < len(numbers) or not sum(shares):
        return sum(value for value, _ in numbers)
    # On a hybrid CPU, perf scales each kind of core's count as if the task had run only there.
    total = sum(value * share for (value, _), share in zip(numbers, shares, strict=True))
    multiplexed = sum(shares) < 0.99
    return total / sum(shares) if multiplexed else total


def _total(counts: list[PerfCount], whole_host: bool) -> float | str:
    """Returns one event's count, or why there is none.

    An interval in which the task slept adds nothing.
    """
    counted = [count for count in counts if not isinstance(count.value, str)]
    if not counted:
        return f"perf says that {counts[0].event.name} was {counts[0].value}"
    modes = {count.event.modifiers for count in counted}
    whole = [mode for mode in sorted(modes) if ("u" in mode) == ("k" in mode)]
    chosen = whole[:1] or ({"u", "k"} if {"u", "k"} <= modes else sorted(modes)[:1])
    cells: dict[object, dict[str, PerfCount]] = defaultdict(dict)
    for count in (count for count in counted if count.event.modifiers in chosen):
        # perf repeats a time of its own for each CPU, and an event for each group that names it.
        place = "" if count.event.name.endswith("_time") else count.place
        cells[count.time, place, count.event.modifiers].setdefault(count.event.pmu, count)
    return sum(_across_pmus(list(cell.values()), whole_host) for cell in cells.values())


def _totals(run: _PerfRun, interval: float | None) -> _Totals:
    """Returns a run's totals, and adds to its warnings. `interval` is the command's, if shown."""
    warnings = run.warnings
    counts = _whole_intervals(run.counts) if run.has_intervals else run.counts
    by_event, on_every_cpu = defaultdict(list), run.on_every_cpu
    for count in counts:
        by_event[count.event.name].append(count)
    totals = {event: _total(own, on_every_cpu) for event, own in by_event.items()}
    for event in (event for name in _KERNEL_ONLY for event in EVENT_NAMES[name]):
        if totals.get(event) == 0 and all(c.event.modifiers == "u" for c in by_event[event]):
            totals[event] = f"{event}:u leaves the kernel out and is always 0; run perf as root"

    if any(count.value == NOT_FINITE for count in counts):
        warnings.append(f"Counts that perf printed as {NOT_FINITE} are left out.")

    times: _Totals = {name: timing.mean for name, timing in run.footer.items()}
    if run.has_intervals:
        span = _span_of(counts, interval)
        if len(counts) < len(run.counts):
            warnings.append(
                "Some of perf stat's intervals lack an event's row, so those intervals are left "
                "out."
            )
        if len({len({count.time for count in own}) for own in by_event.values()}) > 1:
            warnings.append(
                "Some of perf stat's intervals lack an event's row, so that event's total is too "
                "low."
            )
        if span.is_excerpt and span.seconds:
            warnings.append(
                "perf stat's rows are an excerpt of a longer run, and are taken to cover "
                f"{span.seconds:.3g} s. The rates rest on that time."
            )
        # The footer is of the whole run, and its CPU times may never have been filled in.
        if span.is_excerpt or len(counts) < len(run.counts):
            times = {}
        elif not (times.get("user_s") or times.get("system_s")):
            times = {name: time for name, time in times.items() if name == "elapsed_s"}
        times.setdefault("elapsed_s", span.seconds or _ONE_INTERVAL)
    if on_every_cpu:  # The other times are only those of the command that kept perf waiting.
        others = ("user_s", "system_s", "user_time", "system_time")
        return {name: total for name, total in (totals | times).items() if name not in others}
    return totals | times


def _named(totals: _Totals) -> Report:
    """Returns a report of the totals under syscost's names, each from its best event."""
    values: Values = {}
    unknown = {
        name: f"perf did not count {event}; add it with -e"
        for name, event in _EVENTS_TO_ADD.items()
    }
    used = {}
    for name, events in EVENT_NAMES.items():
        for event in (event for event in (*reversed(events), name) if event in totals):
            if isinstance(total := totals[event], str):
                unknown[name] = total
            else:
                values[name], used[name] = total, event
    is_generic = any(event.startswith("cache-") for event in used.values())
    warnings = [_GENERIC_CACHE] if is_generic else []
    calls = {
        event.removeprefix(ONE_SYSCALL): round(total)
        for event, total in totals.items()
        if event.startswith(ONE_SYSCALL) and not isinstance(total, str) and total
    }
    if calls and "syscalls" not in values:
        values["syscalls"] = sum(calls.values())
        warnings.append(
            "The syscall count covers only those syscalls that perf was asked to count by name, so "
            "it may be too low. To count them all, use -e raw_syscalls:sys_enter."
        )
    if "minor_faults" in values and "major_faults" in values:
        values.setdefault("page_faults", values["minor_faults"] + values["major_faults"])
    return Report("perf stat", with_cpu_time(values), unknown, warnings, calls=calls)


def _mean_totals(runs: list[_Totals], scales: list[float]) -> _Totals:
    """Returns each event's mean over the runs that counted it, as their events may differ."""
    reasons: _Totals = {}
    numbers = defaultdict(list)
    for totals, scale in zip(runs, scales, strict=True):
        for event, total in totals.items():
            if isinstance(total, str):
                reasons[event] = total
            else:
                is_time = event in TIMES or event.endswith(("_time", "-clock", "-msecs"))
                numbers[event].append((total if is_time else round(total)) * scale)
    return reasons | {event: statistics.fmean(own) for event, own in numbers.items()}


def _add_up(run: _PerfRun, interval: float | None) -> None:
    """Gives a run its totals, its values and its label, and checks them."""
    run.totals = _totals(run, interval)
    values = run.values = _named(run.totals).values
    run.label = run.cgroup or (run.target or "").strip("'")
    run.command = run.label if run.cgroup or not run.is_a_window else ""
    is_watching = run.is_a_window or (run.has_intervals and run.target is None)
    if is_watching and run.failure and run.failure.cause is Cause.INTERRUPTED:
        run.failure = None
    # With -r, some versions work this figure out from the last run alone.
    is_single = len(run.utilized) == run.repeats == 1 and not run.has_intervals
    if is_single and "cpu_s" in values and "elapsed_s" in run.footer:
        elapsed_s = values["elapsed_s"]
        implied, rounding = run.utilized[0] * elapsed_s, 0.001 * elapsed_s + 1e-5
        run.check_close(
            "CPU time in seconds", values["cpu_s"], "CPUs utilized and elapsed", implied, rounding
        )


def _mean_report(runs: list[_PerfRun]) -> Report:
    """Returns the mean of the runs of one command or cgroup."""
    warnings: list[str] = []
    totals, scales = [run.totals for run in runs], [1.0] * len(runs)
    if len({frozenset(own) for own in totals}) > 1:
        warnings.append(
            "The perf stat runs counted different events. Their counts are combined on the "
            "assumption that all the runs did the same work."
        )
        lengths = [run.values.get("elapsed_s", 0) for run in runs]
        if runs[0].is_a_window and all(lengths):
            scales = [statistics.fmean(lengths) / length for length in lengths]
    report = _named(_mean_totals(totals, scales))
    if report.values.get("syscalls") and not runs[0].whole_host:
        warnings.append(
            "Counting syscalls with perf adds to the program's CPU time, so the syscalls per "
            "CPU-second may read low."
        )
    return replace(report, warnings=[*report.warnings, *warnings])


def _group(runs: list[_PerfRun]) -> RunGroup:
    times = {name: [run.values[name] for run in runs if name in run.values] for name in TIMES}
    timings = {name: Timing.of(own) for name, own in times.items() if own}
    if len(runs) == 1 and "elapsed_s" in runs[0].footer:
        timings["elapsed_s"] = runs[0].footer["elapsed_s"]
    if runs[0].whole_host:
        timings.pop("cpu_s", None)  # It counts idle CPUs too.
    if prompts.is_client(runs[0].label):
        timings = {name: timing for name, timing in timings.items() if name == "elapsed_s"}
    return RunGroup(_mean_report(runs).values | {"runs": sum(run.repeats for run in runs)}, timings)


def _stated_interval(text: Text) -> float | None:
    given = prompts.arguments(text, "perf stat")
    stated = {int(match[1]) for own in given if (match := _INTERVAL_OPTION.search(own))}
    return stated.pop() / 1000 if len(stated) == 1 else None


def read(text: Text) -> Report | None:
    """Reads the runs of `perf stat` in any layout, or returns None if the text has none."""
    lines = _lines(text)
    if not (runs := _runs(lines)):
        if text.has(_HEADER):
            raise ValueError("it has a header, but no elapsed time and no event that syscost uses")
        return None
    warnings = note_failures(lines, runs, [Cause.DIED, Cause.INTERRUPTED, Cause.BENCHMARK])
    runs, interval = [part for run in runs for part in _by_cgroup(run)], _stated_interval(text)
    for run in runs:
        _add_up(run, interval)
    report = report_of_runs("perf stat", runs, _group, warnings)
    parts = [_mean_report(own) for own in averaged_runs(runs)]
    said = [*(warning for part in parts for warning in part.warnings), *report.warnings]
    first = runs[0]
    of_a_task = first.target is not None or first.cgroup or "cpu_s" in parts[0].values
    no_rates = prompts.why_not_the_workload({run.label for run in runs})
    if len({run.whole_host for run in runs}) > 1:
        no_rates = MIXED_SCOPES
    return replace(
        report,
        warnings=list(dict.fromkeys(said)),
        unknown=parts[0].unknown | report.unknown,
        scope="host" if first.whole_host else "program" if of_a_task else None,
        calls=parts[0].calls if len(parts) == 1 else {},
        no_rates=no_rates,
    )
