"""`perf stat`: adds its counts up over intervals, CPUs and PMUs, and averages repeated runs."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

from syscost.readers.numbers import last_place, read_number
from syscost.readers.perf_rows import EVENT_NAMES, ONE_SYSCALL, Count, read_count
from syscost.readers.report import (
    Group,
    Report,
    Timing,
    Values,
    by_label,
    group_of,
    report_of_groups,
    unlike_runs,
    with_cpu_time,
)
from syscost.readers.text import Text

_HEADER = "Performance counter stats for "
_RUNS = re.compile(r" \(([0-9]{1,9}) runs\):?$")
_FOOTER = re.compile(r"([0-9.,]++)(?: (?:\+-|±) ([0-9.,]++))? seconds (time elapsed|user|sys)\b")
_OBJECT = re.compile(r"\{[^{}]*+\}")
_FOOTER_NAMES = {"time elapsed": "elapsed_s", "user": "user_s", "sys": "system_s"}
# These happen in the kernel, so a counter that leaves the kernel out opens and stays at zero.
_KERNEL_ONLY = ("syscalls", "context_switches")
_TO_ADD = {
    "syscalls": "raw_syscalls:sys_enter",
    "context_switches": "context-switches",
    "page_faults": "page-faults",
    "cpu_s": "task-clock",
    "elapsed_s": "duration_time",
}


@dataclass
class _Run:
    """One invocation's output."""

    target: str | None = None
    repeats: int = 1
    counts: list[Count] = field(default_factory=list)
    footer: dict[str, Timing] = field(default_factory=dict)

    @property
    def has_intervals(self) -> bool:
        return bool(self.counts) and self.counts[0].time is not None

    @property
    def whole_host(self) -> bool:
        if self.target is not None:
            return self.target.startswith(("'system wide", "'CPU(s) "))
        # With no header, cpu-clock is the sign: perf chooses it over task-clock under -a.
        names = {count.event.name for count in self.counts}
        by_default = "cpu-clock" in names and "task-clock" not in names
        return by_default or any(count.per_cpu for count in self.counts)

    def ends_before(self, count: Count) -> bool:
        if self.footer or not self.counts:
            return bool(self.footer)
        first, last = self.counts[0], self.counts[-1]
        if count.time is not None:
            return last.time is None or count.time < last.time
        again = (count.event, count.place) == (first.event, first.place)
        return again and self.target is None and not self.has_intervals


def _runs(text: Text) -> list[_Run]:
    runs = [_Run()]
    # A formatter may have spread each JSON object over several lines.
    is_json = text.has('"counter-value"')
    for line in _OBJECT.findall(" ".join(text.lines)) if is_json else text.lines:
        if (start := line.find(_HEADER)) >= 0:
            if not runs[-1].has_intervals or runs[-1].footer:  # or else it heads their summary
                runs.append(_Run())
            target = line[start + len(_HEADER) :]
            if repeats := _RUNS.search(target):
                runs[-1].repeats, target = max(int(repeats[1]), 1), target[: repeats.start()]
            runs[-1].target = target.rstrip(":")
        elif footer := _FOOTER.match(line):
            if (name := _FOOTER_NAMES[footer[3]]) in runs[-1].footer:
                runs.append(_Run())
            error = read_number(footer[2]) if footer[2] else None
            mean = read_number(footer[1])
            # Old versions give the error only as a percentage.
            if error is None and (percent := re.search(r"\+- ?([0-9.,]{1,8})%", line)):
                error = mean * read_number(percent[1]) / 100
            runs[-1].footer[name] = Timing(mean, runs[-1].repeats, error, last_place(footer[1]))
        elif count := read_count(line):
            if runs[-1].ends_before(count):
                runs.append(_Run())
            # Rows without a time, after rows with one, only repeat their totals.
            if count.time is not None or not runs[-1].has_intervals:
                runs[-1].counts.append(count)
    return [run for run in runs if run.counts or "elapsed_s" in run.footer]


def _across_pmus(counts: list[Count], whole_host: bool) -> float:
    numbers = [(c.value, c.share) for c in counts if not isinstance(c.value, str)]
    shares = [share for _, share in numbers if share is not None]
    if whole_host or len(numbers) == 1 or len(shares) < len(numbers) or not sum(shares):
        return sum(value for value, _ in numbers)
    # On a hybrid CPU, perf scales each kind of core's count as if the task had run only there.
    total = sum(value * share for (value, _), share in zip(numbers, shares, strict=True))
    multiplexed = sum(shares) < 0.99
    return total / sum(shares) if multiplexed else total


def _total(counts: list[Count], whole_host: bool) -> float | str:
    """One event's count, or why there is none. An interval in which the task slept adds nothing."""
    counted = [count for count in counts if not isinstance(count.value, str)]
    if not counted:
        return f"perf says that {counts[0].event.name} was {counts[0].value}"
    modes = {count.event.modifiers for count in counted}
    whole = [mode for mode in sorted(modes) if ("u" in mode) == ("k" in mode)]
    chosen = whole[:1] or ({"u", "k"} if {"u", "k"} <= modes else sorted(modes)[:1])
    cells: dict[object, dict[str, Count]] = defaultdict(dict)
    for count in (count for count in counted if count.event.modifiers in chosen):
        # perf repeats a time of its own for each CPU, and an event for each group that names it.
        place = "" if count.event.name.endswith("_time") else count.place
        cells[count.time, place, count.event.modifiers].setdefault(count.event.pmu, count)
    return sum(_across_pmus(list(cell.values()), whole_host) for cell in cells.values())


def _read_run(run: _Run) -> Report:
    by_event, whole_host = defaultdict(list), run.whole_host
    for count in run.counts:
        by_event[count.event.name].append(count)
    totals = {event: _total(counts, whole_host) for event, counts in by_event.items()}

    values: Values = {}
    unknown = {
        name: f"perf did not count {event}; add it with -e" for name, event in _TO_ADD.items()
    }
    warnings = []
    for name, events in EVENT_NAMES.items():
        for event in (event for event in reversed(events) if event in totals):
            user_only = all(count.event.modifiers == "u" for count in by_event[event])
            if isinstance(total := totals[event], str):
                unknown[name] = total
            elif name in _KERNEL_ONLY and user_only and not total:
                unknown[name] = f"{event}:u leaves the kernel out and is always 0; run perf as root"
            else:
                values[name] = total if name.endswith("_s") else round(total)

    calls = {
        event.removeprefix(ONE_SYSCALL): round(total)
        for event, total in totals.items()
        if event.startswith(ONE_SYSCALL) and not isinstance(total, str) and total
    }
    if calls and "syscalls" not in values:
        values["syscalls"] = sum(calls.values())
        warnings.append("The syscalls are only those that perf was asked to count by name.")
    if values.get("syscalls") and not whole_host:
        warnings.append("Counting syscalls adds to the CPU time, so their rate may read low.")
    if "minor_faults" in values and "major_faults" in values:
        values.setdefault("page_faults", values["minor_faults"] + values["major_faults"])
    if run.has_intervals:
        values["elapsed_s"] = run.counts[-1].time
        if len({len({count.time for count in counts}) for counts in by_event.values()}) > 1:
            warnings.append("Some intervals lack an event's row, so its total is too low.")
    values |= {name: timing.mean for name, timing in run.footer.items()}
    # These two are then only of the command that kept perf waiting, or were never filled in.
    if whole_host or (run.has_intervals and not (values.get("user_s") or values.get("system_s"))):
        values = {name: v for name, v in values.items() if name not in ("user_s", "system_s")}
    return Report("perf stat", with_cpu_time(values), unknown, warnings, calls=calls)


def _group(runs: list[_Run], values: list[Values]) -> Group:
    group = group_of(values)
    timings = dict(group.timings)
    if runs[0].whole_host:
        timings.pop("cpu_s", None)  # It counts idle CPUs too.
    if len(runs) == 1 and "elapsed_s" in runs[0].footer:
        timings["elapsed_s"] = runs[0].footer["elapsed_s"]
    return Group(group.values | {"runs": sum(run.repeats for run in runs)}, timings)


def read(text: Text) -> Report | None:
    if not (runs := _runs(text)):
        if text.has(_HEADER):
            raise ValueError("it has a header, but no elapsed time and no event that syscost uses")
        return None
    parts = [_read_run(run) for run in runs]
    labels = [(run.target or "").strip("'") for run in runs]
    values = by_label(zip(labels, (part.values for part in parts), strict=True))
    alike = defaultdict(list)
    for label, run in zip(labels, runs, strict=True):
        alike[label].append(run)
    groups = {label: _group(alike[label], values[label]) for label in values}
    warnings = [*(warning for part in parts for warning in part.warnings), *unlike_runs(values)]
    report = report_of_groups("perf stat", groups, warnings)
    partial = {name: "only some of the runs have it" for part in parts for name in part.values}
    first = runs[0]
    of_a_task = first.target is not None or "cpu_s" in parts[0].values
    return replace(
        report,
        unknown=parts[0].unknown | partial | report.unknown,
        scope="host" if first.whole_host else "program" if of_a_task else None,
        calls=parts[0].calls if len(parts) == 1 else {},
    )
