"""GNU time in its default, -v and -p layouts, and the shell's own `time`."""

import math
import re
from dataclasses import dataclass, field, replace

from syscost.readers.numbers import last_place, read_clock, read_number
from syscost.readers.report import (
    Report,
    Values,
    by_label,
    group_of,
    report_of_groups,
    unlike_runs,
    with_cpu_time,
)
from syscost.readers.text import Text

_TIME = "[0-9][0-9.,:]{0,15}+"
# The words are optional, since people strip them to sort the lines.
_DEFAULT = re.compile(
    rf"(?<![0-9.,])({_TIME})(?:user)? ({_TIME})(?:system)? ({_TIME})(?:elapsed)? [0-9?]{{1,6}}%CPU"
)
_FAULTS = re.compile(r"\(([0-9]{1,20})major\+([0-9]{1,20})minor\)")
_PORTABLE = re.compile(r"(real|user|sys) ((?:[0-9]{1,9}m ?)?[0-9]{1,9}[.,][0-9]{1,9}s?)")
_FAILED = re.compile(r"Command (exited with non-zero status|terminated by signal) [0-9]{1,3}")
_FIELDS = {
    "real": "elapsed_s",
    "user": "user_s",
    "sys": "system_s",
    "User time (seconds)": "user_s",
    "System time (seconds)": "system_s",
    "Elapsed (wall clock) time (h:mm:ss or m:ss)": "elapsed_s",
    "Major (requiring I/O) page faults": "major_faults",
    "Minor (reclaiming a frame) page faults": "minor_faults",
    "Voluntary context switches": "voluntary_switches",
    "Involuntary context switches": "involuntary_switches",
}
_SUMS = {
    "page_faults": ("major_faults", "minor_faults"),
    "context_switches": ("voluntary_switches", "involuntary_switches"),
}
_TRACED = re.compile(r"(\S*/)?[sl]trace ")


@dataclass
class _Run:
    label: str = ""
    # Each value as it was printed.
    words: dict[str, str] = field(default_factory=dict)

    def values(self) -> Values:
        values = {
            name: read_clock(word) if name.endswith("_s") else read_number(word)
            for name, word in self.words.items()
        }
        for total, parts in _SUMS.items():
            if all(part in values for part in parts):
                values[total] = sum(values[part] for part in parts)
        return with_cpu_time(values)


def _runs(text: Text) -> list[_Run]:
    runs = [_Run()]
    for line in text.lines:
        key, _, word = line.rpartition(": ")
        if portable := _PORTABLE.fullmatch(line):
            key, word = portable[1], portable[2].replace(" ", "")
        if line.startswith("Command being timed: "):
            runs.append(_Run(line.partition(": ")[2].strip('"')))
        elif key in _FIELDS and (portable or len(key) > len("real")):
            if _FIELDS[key] in runs[-1].words:
                runs.append(_Run())
            runs[-1].words[_FIELDS[key]] = word
        elif "%CPU" in line and (times := _DEFAULT.search(line)):
            words = dict(zip(("user_s", "system_s", "elapsed_s"), times.groups(), strict=True))
            runs.append(_Run(line[: times.start()].strip(" :"), words))
        if "major+" in line and (faults := _FAULTS.search(line)):
            runs[-1].words |= {"major_faults": faults[1], "minor_faults": faults[2]}
    return [run for run in runs if "elapsed_s" in run.words or "user_s" in run.words]


def read(text: Text) -> Report | None:
    if not text.has("%CPU", "time (", "real") or not (runs := _runs(text)):
        return None
    # What stands before only some of the lines is the program's own output, and not a label.
    labelled = all(run.label for run in runs)
    values = by_label((run.label if labelled else "", run.values()) for run in runs)
    resolution = max(last_place(run.words.get("elapsed_s") or run.words["user_s"]) for run in runs)
    groups = {label: group_of(own, resolution) for label, own in values.items()}
    failures = [
        f"The command {failure[0].removeprefix('Command ')}, so it may not have done its work."
        for line in text.lines
        if (failure := _FAILED.fullmatch(line))
    ]
    warnings = [*failures, *unlike_runs(values)]
    if any(group.values.get("cpu_s", math.inf) < 10 * resolution for group in groups.values()):
        warnings.append(
            f"Times are printed to {resolution:g} s, which is rough for so short a run."
        )
    if any(_TRACED.match(run.label) for run in runs):
        warnings.append(
            "This command ran under a tracer, so most of its time and switches are the tracer's, "
            "and any rate or prediction from them is wrong. Time an untraced run."
        )
    report = report_of_groups("GNU time", groups, warnings)
    unknown = dict.fromkeys(_SUMS, "this layout lacks it; use /usr/bin/time -v")
    return replace(report, unknown=unknown | report.unknown)
