"""`sar -w`, `-B` and `-u`: the whole host's switches, faults and busy time."""

import statistics

from syscost.readers import sysstat
from syscost.readers.report import Report
from syscost.readers.text import Text

# fault/s includes the major faults.
_RATES = {"context_switches_per_s": ("cswch/s", "-w"), "page_faults_per_s": ("fault/s", "-B")}


def read(text: Text) -> Report | None:
    if not text.has("proc/s", "fault/s", "%idle"):
        return None
    rows = [row for row in sysstat.samples(text) if "Command" not in row.cells]
    columns = {
        name: [row.number(column) for row in rows if column in row.cells]
        for name, (column, _) in _RATES.items()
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
    unknown = {name: f"sar was run without {option}" for name, (_, option) in _RATES.items()}
    return Report("sar", values | sysstat.banner(text), unknown, scope="host")
