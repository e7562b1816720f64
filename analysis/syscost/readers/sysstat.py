"""Reads sar, mpstat, pidstat and vmstat, which print a row of rates for each interval."""

import itertools
import re
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from syscost.readers import prompts
from syscost.readers.numbers import is_not_finite, is_number, read_number
from syscost.readers.report import Report, Values
from syscost.readers.text import Text

# Rounding may take the shares of a row a little over 100%.
_MOST_PERCENT = 105
_OVER_100_PERCENT = (
    "The figures of {tool} contradict each other: in some rows, the shares of the CPUs' time add "
    "up to over 100%. Do not rely on its busy share."
)

# The rows of sar, mpstat and pidstat

# A header of sar, mpstat or pidstat.
SYSSTAT_MARK = re.compile(r" (?:%usr|%user|cswch/s|fault/s|minflt/s)\b")
_BANNER = re.compile(r"_([a-z]\w{1,20})_ \(([0-9]{1,6}) CPU\)$")
# A time of day in any locale, or seconds since 1970.
_TIME = re.compile(r"[0-9]{1,2}[^0-9][0-9]{2}[^0-9][0-9]{2}[^0-9]?|[0-9]{10}")
_HALF_DAYS = ("AM", "PM", "A.M.", "P.M.")


class _SysstatRow(NamedTuple):
    """One row of sar, mpstat or pidstat, with its cells by column."""

    # None in a row of averages.
    time: str | None
    cells: dict[str, str]
    # Whether it has its header's time, as no interval's row does. None if either has no time.
    since_boot: bool | None = None

    def number(self, *columns: str) -> float:
        """Returns the sum of those of the columns that the table has."""
        return sum(read_number(self.cells[c].rstrip("%")) for c in columns if c in self.cells)


def _banner_values(text: Text) -> Values:
    for line in text.lines:
        if line.startswith("Linux ") and (match := _BANNER.search(line[-50:])):
            return {"arch": match[1], "cpus": int(match[2])}
    return {}


def _split_time(words: list[str]) -> tuple[str | None, list[str]] | None:
    """Splits a line into its time, if any, and its cells. Returns None if it is in no table."""
    if _TIME.fullmatch(words[0]):
        return words[0], words[2 if "".join(words[1:2]).upper() in _HALF_DAYS else 1 :]
    if words[:2] == ["#", "Time"]:
        return None, words[2:]
    # "Average:", in the user's language.
    label = next((i for i, word in enumerate(words[:2], 1) if word.endswith(":")), None)
    return (None, words[label:]) if label else None


def _sysstat_rows(text: Text) -> Iterator[_SysstatRow]:
    header: list[str] = []
    started = None
    for time, cells in filter(None, map(_split_time, text.words)):
        if not any(is_number(cell.rstrip("%")) for cell in cells):
            if any(cell.startswith("%") or cell.endswith("/s") for cell in cells) or time:
                header, started = (header, None) if "RESTART" in cells else (cells, time)
        elif len(cells) == len(header) or (len(cells) > len(header) and "Command" in header[-1:]):
            since_boot = time == started if time and started else None
            yield _SysstatRow(time, dict(zip(header, cells, strict=False)), since_boot)
        elif time and header and "RESTART" not in cells and len(cells) < len(header):
            raise ValueError(f"its row at {time} is shorter than its header, as if cut or wrapped")


def _is_finite(row: _SysstatRow) -> bool:
    return not any(is_not_finite(cell) for name, cell in row.cells.items() if name != "Command")


def _sysstat_samples(text: Text, warnings: list[str]) -> list[_SysstatRow]:
    """Returns the timed rows; or the averages, where only those were kept."""
    every = list(_sysstat_rows(text))
    if len(rows := list(filter(_is_finite, every))) < len(every):
        warnings.append("Rows with a figure that is infinite or not a number are left out.")
    return [row for row in rows if row.time] or rows


# sar and mpstat

# fault/s includes the major faults.
_SAR_RATES = {"context_switches_per_s": ("cswch/s", "-w"), "page_faults_per_s": ("fault/s", "-B")}
_SAR_SHARES = ("%user", "%usr", "%nice", "%system", "%sys", "%iowait", "%irq", "%soft", "%idle")


def read_sar(text: Text) -> Report | None:
    """Reads the whole host's mean rates and busy share, from sar or mpstat."""
    if not text.has("proc/s", "fault/s", "%idle"):
        return None
    warnings: list[str] = []
    every = [row for row in _sysstat_samples(text, warnings) if "Command" not in row.cells]
    # Both print these columns, but sar has %steal between them.
    tool = "mpstat" if any("%iowait %irq" in " ".join(row.cells) for row in every) else "sar"
    rows = [row for row in every if not row.since_boot]
    if every and not rows:
        reason = f"with no interval, {tool} gives the average since boot; run it with an interval"
        unknown = dict.fromkeys(
            (*_SAR_RATES, "busy_share") if tool == "sar" else ["busy_share"], reason
        )
        warning = (
            f"The one sample from {tool} is the average since boot, not the current load, so it is "
            f"left out. Run `{tool} 1` instead."
        )
        return Report(tool, {"samples": 0} | _banner_values(text), unknown, [warning], "host")
    columns = {
        name: [row.number(column) for row in rows if column in row.cells]
        for name, (column, _) in _SAR_RATES.items()
    }
    columns["busy_share"] = [
        max(1 - row.number("%idle", "%iowait", "%steal") / 100, 0)
        for row in rows
        if "%idle" in row.cells and not row.cells.get("CPU", "all").isdigit()
    ]
    if not any(columns.values()):
        return None
    values = {name: statistics.fmean(column) for name, column in columns.items() if column}
    values["samples"] = max(map(len, columns.values()))
    unknown = {name: f"sar was run without {option}" for name, (_, option) in _SAR_RATES.items()}
    if any(row.number(*_SAR_SHARES) > _MOST_PERCENT for row in rows):
        warnings.append(_OVER_100_PERCENT.format(tool=tool))
    values |= _banner_values(text)
    return Report(tool, values, unknown if tool == "sar" else {}, warnings, "host")


# pidstat

# %CPU is left alone, because -I divides it by the number of CPUs.
_PIDSTAT_SUMS = {
    "context_switches_per_s": (("cswch/s", "nvcswch/s"), "-w"),
    "page_faults_per_s": (("minflt/s", "majflt/s"), "-r"),
    "busy_cpus": (("%usr", "%system", "%guest"), "-u"),
}


def _is_thread(row: _SysstatRow) -> bool:
    return row.cells.get("TID", "-") not in ("-", "0")


def _counted_once(rows: list[_SysstatRow], name: str) -> list[_SysstatRow]:
    """Returns the rows whose sum counts each event once.

    With -t, a process's row sums its threads' rows, except for switches: it has only its own.
    """
    threads = [row for row in rows if _is_thread(row)]
    processes = [row for row in rows if not _is_thread(row)]
    return (threads or processes) if name == "context_switches_per_s" else (processes or threads)


def _is_capped(row: _SysstatRow) -> bool:
    """Returns whether a row shows exactly 100%.

    Old versions print no more than that for a process, however many threads it keeps busy.
    """
    return any(row.number(column) == 100 for column in ("%usr", "%system", "%CPU"))


def _busy_percent(rows: list[_SysstatRow]) -> tuple[float, bool]:
    """Returns the rows' total share of a CPU, and whether the cap at 100% may have lowered it."""
    columns = _PIDSTAT_SUMS["busy_cpus"][0]
    processes: list[tuple[_SysstatRow, list[float]]] = []
    for row in rows:
        if _is_thread(row) and processes and not _is_thread(processes[-1][0]):
            processes[-1][1].append(row.number(*columns))
        else:
            processes.append((row, []))
    total = sum(
        max(row.number(*columns), sum(threads) if _is_capped(row) else 0)
        for row, threads in processes
    )
    return total, any(_is_capped(row) and "TID" not in row.cells for row, _ in processes)


def read_pidstat(text: Text) -> Report | None:
    """Reads the mean rates and busy CPUs of the processes that pidstat lists, added together."""
    if not text.has("Command") or not text.has("PID", "TGID"):
        return None
    warnings: list[str] = []
    rows = [row for row in _sysstat_samples(text, warnings) if "Command" in row.cells]
    count = sum(1 for _ in itertools.groupby(row.time for row in rows))
    values: Values = {}
    for name, (columns, _) in _PIDSTAT_SUMS.items():
        if not (own := [row for row in rows if columns[0] in row.cells]):
            continue
        # Tables of several kinds may come from runs of different lengths.
        samples = sum(1 for _ in itertools.groupby(row.time for row in own))
        if name != "busy_cpus":
            values[name] = sum(row.number(*columns) for row in _counted_once(own, name)) / samples
            continue
        percent, capped = _busy_percent(own)
        values[name] = percent / samples / 100
        if capped and not any(row.number("%CPU") > 100 for row in own):
            warnings.append(
                "A process shows exactly 100% CPU, which is the most that old versions of pidstat "
                "print. If it has several threads, its CPU time may be higher. Run pidstat with -t."
            )
    if not values:
        return None

    processes = {row.cells.get("PID") or row.cells.get("TGID") for row in rows} - {"-", "0"}
    if len(processes) > 1:
        warnings.append(
            f"pidstat's figures add up {len(processes)} processes. For one process alone, run "
            "pidstat with -p."
        )
    if any(row.since_boot for row in rows):
        warnings.append(
            "pidstat ran with no interval, so its one sample is the average since boot, not the "
            "current load. Run `pidstat 1` instead."
        )
    elif count == 1 and rows[0].time and rows[0].since_boot is None:
        warnings.append(
            "If pidstat had no interval, its one sample is the average since boot, not the current "
            "load. Run `pidstat 1` to be sure."
        )
    if "context_switches_per_s" in values and not any("TID" in row.cells for row in rows):
        warnings.append(
            "Without -t, pidstat counts only the context switches of each main thread, so the rate "
            "is too low for a program with several threads."
        )
    unknown = {
        name: f"pidstat was run without {option}" for name, (_, option) in _PIDSTAT_SUMS.items()
    }
    return Report("pidstat", values | {"samples": count} | _banner_values(text), unknown, warnings)


# vmstat

VMSTAT_MARK = re.compile(r"\bin cs us sy id\b", re.IGNORECASE)
_VMSTAT_NEEDED = ("in", "cs", "us", "sy", "id")
_VMSTAT_LAST_COLUMNS = ("id", "wa", "st", "gu")
_FIRST_YEAR = 1970
_NEARLY_IDLE = 0.05


def _vmstat_header(words: list[str]) -> list[str]:
    """Returns the names of the columns, without a clock before them or a time zone after."""
    names = [word.lower() for word in words[:40]]
    if not all(name in names for name in _VMSTAT_NEEDED):
        return []
    end = max(names.index(name) for name in _VMSTAT_LAST_COLUMNS if name in names) + 1
    return names[names.index("r") if "r" in names else 0 : end]


def _vmstat_figures(words: list[str], columns: int) -> list[str]:
    """Returns the longest run of whole numbers, which leaves out any date and time."""
    runs = (list(run) for is_whole, run in itertools.groupby(words, str.isdecimal) if is_whole)
    cells = max(runs, key=len, default=[])
    # A year, or the seconds since 1970.
    stamped = len(cells) == columns + 1 and read_number(cells[0]) >= _FIRST_YEAR
    return cells[1:] if stamped else cells


def _vmstat_samples(text: Text) -> tuple[list[dict[str, float]], int] | None:
    """Returns the rows of real intervals, and how many rows did not fit the header."""
    header: list[str] = []
    samples, misfits, since_boot = [], 0, True
    for words in text.words:
        has_words = not "".join(words).isdecimal()
        if has_words and (names := _vmstat_header(words)):
            header = names
        elif has_words and any(word.lower().endswith("vmstat") for word in words[:12]):
            given = dict(prompts.options(" ".join(words).partition("vmstat")[2], "Sp"))
            since_boot = not given.keys() & {"y", "no-first"}
        elif header and len(cells := _vmstat_figures(words, len(header))) > len(_VMSTAT_NEEDED):
            if len(cells) != len(header):
                misfits += 1
            elif not since_boot:
                row = dict(zip(header, cells, strict=True))
                samples.append({name: read_number(row[name]) for name in _VMSTAT_NEEDED})
            since_boot = False
    return (samples, misfits) if header else None


def read_vmstat(text: Text) -> Report | None:
    """Reads the whole host's mean rate of switches and busy share."""
    if not text.has("cs", "CS", "Cs") or not (found := _vmstat_samples(text)):
        return None
    samples, misfits = found
    warnings = (
        [f"Rows that do not fit vmstat's header are left out ({misfits} in all)."]
        if misfits
        else []
    )
    if not samples:
        reason = "vmstat's first row is the average since boot, and there is no other; run vmstat 1"
        return Report(
            "vmstat", {"samples": 0}, {"context_switches_per_s": reason}, warnings, "host"
        )
    values = {
        "samples": len(samples),
        "context_switches_per_s": statistics.fmean(row["cs"] for row in samples),
        "busy_share": statistics.fmean(row["us"] + row["sy"] for row in samples) / 100,
    }
    if any(row["us"] + row["sy"] + row["id"] > _MOST_PERCENT for row in samples):
        warnings.append(_OVER_100_PERCENT.format(tool="vmstat"))
    if values["busy_share"] < _NEARLY_IDLE:
        warnings.append(
            "The host was nearly idle, and vmstat prints CPU use in whole percentages, so the "
            "rates per CPU-second are rough."
        )
    return Report("vmstat", values, warnings=warnings, scope="host")
