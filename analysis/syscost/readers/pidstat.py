"""`pidstat -u`, `-r` and `-w`: sums over the listed processes, averaged over the samples."""

import itertools

from syscost.readers import sysstat
from syscost.readers.report import Report, Values
from syscost.readers.text import Text

# %CPU is left alone, because -I divides it by the number of CPUs.
_SUMS = {
    "context_switches_per_s": (("cswch/s", "nvcswch/s"), "-w"),
    "page_faults_per_s": (("minflt/s", "majflt/s"), "-r"),
    "busy_cpus": (("%usr", "%system", "%guest"), "-u"),
}


def _is_thread(row: sysstat.Row) -> bool:
    return row.cells.get("TID", "-") not in ("-", "0")


def _counted_once(rows: list[sysstat.Row], name: str) -> list[sysstat.Row]:
    """With -t, a process's row sums its threads' rows, except for switches: it has only its own."""
    threads = [row for row in rows if _is_thread(row)]
    processes = [row for row in rows if not _is_thread(row)]
    return (threads or processes) if name == "context_switches_per_s" else (processes or threads)


def _is_capped(row: sysstat.Row) -> bool:
    """Old versions print no more than 100 for a process, however many threads it keeps busy."""
    return any(row.number(column) == 100 for column in ("%usr", "%system", "%CPU"))


def _busy_percent(rows: list[sysstat.Row]) -> tuple[float, bool]:
    """The sum over the rows, and whether it may be too low because of that cap."""
    columns = _SUMS["busy_cpus"][0]
    processes: list[tuple[sysstat.Row, list[float]]] = []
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


def read(text: Text) -> Report | None:
    if not text.has("Command") or not text.has("PID", "TGID"):
        return None
    warnings: list[str] = []
    rows = [row for row in sysstat.samples(text, warnings) if "Command" in row.cells]
    count = sum(1 for _ in itertools.groupby(row.time for row in rows))
    values: Values = {}
    for name, (columns, _) in _SUMS.items():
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
                "A process shows exactly 100%, which is the most that old versions of pidstat "
                "print. If it has several threads, its CPU time may be higher: add -t."
            )
    if not values:
        return None

    processes = {row.cells.get("PID") or row.cells.get("TGID") for row in rows} - {"-", "0"}
    if len(processes) > 1:
        warnings.append(f"The figures add up {len(processes)} processes. Choose one with -p.")
    if any(row.since_boot for row in rows):
        warnings.append("With no interval, pidstat's one sample is the average since boot.")
    elif count == 1 and rows[0].time and rows[0].since_boot is None:
        warnings.append("If pidstat had no interval, its one sample is the average since boot.")
    if "context_switches_per_s" in values and not any("TID" in row.cells for row in rows):
        warnings.append("Without -t, pidstat counts only the switches of each main thread.")
    unknown = {name: f"pidstat was run without {option}" for name, (_, option) in _SUMS.items()}
    return Report("pidstat", values | {"samples": count} | sysstat.banner(text), unknown, warnings)
