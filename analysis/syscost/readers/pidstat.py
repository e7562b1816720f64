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


def _counted_once(rows: list[sysstat.Row], name: str) -> list[sysstat.Row]:
    """With -t, a process's row sums its threads' rows, except for switches: it has only its own."""
    threads = [row for row in rows if row.cells.get("TID", "-") not in ("-", "0")]
    processes = [row for row in rows if row.cells.get("TID", "-") in ("-", "0")]
    return (threads or processes) if name == "context_switches_per_s" else (processes or threads)


def read(text: Text) -> Report | None:
    if not text.has("Command") or not text.has("PID", "TGID"):
        return None
    rows = [row for row in sysstat.samples(text) if "Command" in row.cells]
    count = sum(1 for _ in itertools.groupby(row.time for row in rows))
    values: Values = {}
    for name, (columns, _) in _SUMS.items():
        if own := [row for row in rows if columns[0] in row.cells]:
            values[name] = sum(row.number(*columns) for row in _counted_once(own, name)) / count
    if not values:
        return None
    if "busy_cpus" in values:
        values["busy_cpus"] /= 100

    warnings = []
    processes = {row.cells.get("PID") or row.cells.get("TGID") for row in rows} - {"-", "0"}
    if len(processes) > 1:
        warnings.append(f"The figures add up {len(processes)} processes. Choose one with -p.")
    if count == 1 and rows[0].time:
        warnings.append("With no interval, pidstat's one sample is the average since boot.")
    if "context_switches_per_s" in values and not any("TID" in row.cells for row in rows):
        warnings.append("Without -t, pidstat counts only the switches of each main thread.")
    unknown = {name: f"pidstat was run without {option}" for name, (_, option) in _SUMS.items()}
    return Report("pidstat", values | {"samples": count} | sysstat.banner(text), unknown, warnings)
