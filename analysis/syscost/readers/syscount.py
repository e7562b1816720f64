"""BCC's syscount, by call or by process, once or at intervals."""

import itertools
import re
import statistics
from collections import Counter
from dataclasses import dataclass, field, replace

from syscost.readers import prompts
from syscost.readers.call_counts import ONLY_SOME, UNLISTED, counts_report
from syscost.readers.numbers import read_clock
from syscost.readers.report import Report
from syscost.readers.text import Text

MARK = re.compile(r"^(SYSCALL|PID COMM) COUNT( TIME \([mu]s\))?$")
_BANNER = re.compile(r"Tracing (failed )?syscall(?:s, printing top ([0-9]{1,9})| ')")
_CLOCK = re.compile(r"\[([0-9]{2}:[0-9]{2}:[0-9]{2})\]$")
_BY_CALL = re.compile(r"(\w++|\[unknown: [0-9]++\]) ([0-9]{1,18})(?: [0-9]++\.[0-9]++)?")
_BY_PROCESS = re.compile(r"[0-9]++(?: .{1,64}?)?() ([0-9]{1,18})(?: [0-9]++\.[0-9]++)?")
_FILTERS = {"x", "failures", "e", "errno", "syscall"}
_ONE_PROGRAM = {"p", "pid", "t", "tid", "c", "ppid"}
_DAY_S, _USUAL_TOP = 86_400, 10
_NO_TIME = "syscount does not print how long it ran; run it with -i 1, or show its command with -d"


@dataclass
class _Run:
    calls: Counter[str] = field(default_factory=Counter)
    # The number of rows in each table, and the time of day above it.
    rows: list[int] = field(default_factory=list)
    clocks: list[float] = field(default_factory=list)
    top: int = _USUAL_TOP

    def seconds(self, interval: float | None) -> float | None:
        """Each table covers one interval, or less if it was interrupted."""
        gaps = [(b - a) % _DAY_S for a, b in itertools.pairwise(self.clocks)]
        if not gaps or len(self.clocks) != len(self.rows):
            return interval and interval * len(self.rows)
        step = interval or statistics.median_low(gaps[:-1] or gaps)
        return step + sum(min(gap, step) for gap in gaps)


def _runs(text: Text) -> list[_Run]:
    runs, row = [_Run()], None
    for line in text.lines:
        if banner := _BANNER.match(line):
            runs.append(_Run(top=int(banner[2] or _USUAL_TOP)))
        elif clock := _CLOCK.search(line):
            runs[-1].clocks.append(read_clock(clock[1]))
        if header := MARK.match(line):
            row = _BY_CALL if header[1] == "SYSCALL" else _BY_PROCESS
            runs[-1].rows.append(0)
        elif row and (cells := row.fullmatch(line)):
            runs[-1].calls[cells[1] or UNLISTED] += int(cells[2])
            runs[-1].rows[-1] += 1
        else:
            row = None
    return [run for run in runs if run.calls]


def read(text: Text) -> Report | None:
    if not text.has("COUNT") or not (runs := _runs(text)):
        return None
    given = prompts.arguments(text, r"syscount(?:-bpfcc|\.py)?")
    options = dict(pair for own in given for pair in prompts.options(own, "ptcidTe"))
    warnings = []
    if options.keys() & _FILTERS or text.has("Tracing failed", "Tracing syscall '"):
        warnings.append(ONLY_SOME.format(tool="syscount"))
    if any(run.top in run.rows for run in runs):
        warnings.append(
            "syscount lists only its top rows, so the count is a lower bound. Raise -T."
        )
    stated = options.get("i") or options.get("d") or ""
    cut_short = text.has("^C") and any(len(run.rows) == 1 for run in runs)
    interval = float(stated) if re.fullmatch("[0-9]{1,9}", stated) and not cut_short else None
    seconds = [time for run in runs if (time := run.seconds(interval))]
    report = counts_report("syscount", [run.calls for run in runs], [], warnings)
    timed = {"elapsed_s": statistics.fmean(seconds)} if len(seconds) == len(runs) else {}
    return replace(
        report,
        values=report.values | timed,
        unknown={"elapsed_s": _NO_TIME} | ({} if timed else {"cpu_s": _NO_TIME}),
        scope="program" if options.keys() & _ONE_PROGRAM else "host",
    )
