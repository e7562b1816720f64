"""`sar -w`, `-B` and `-u`, and mpstat: the whole host's switches, faults and busy time."""

import statistics

from syscost.readers import sysstat
from syscost.readers.report import OVER_100_PERCENT, Report
from syscost.readers.text import Text

# fault/s includes the major faults.
_RATES = {"context_switches_per_s": ("cswch/s", "-w"), "page_faults_per_s": ("fault/s", "-B")}
_SHARES = ("%user", "%usr", "%nice", "%system", "%sys", "%iowait", "%irq", "%soft", "%idle")


def read(text: Text) -> Report | None:
    if not text.has("proc/s", "fault/s", "%idle"):
        return None
    warnings: list[str] = []
    every = [row for row in sysstat.samples(text, warnings) if "Command" not in row.cells]
    # Both print these columns, but sar has %steal between them.
    tool = "mpstat" if any("%iowait %irq" in " ".join(row.cells) for row in every) else "sar"
    rows = [row for row in every if not row.since_boot]
    if every and not rows:
        reason = f"with no interval, {tool} gives the average since boot; run it with an interval"
        unknown = dict.fromkeys(
            (*_RATES, "busy_share") if tool == "sar" else ["busy_share"], reason
        )
        warning = f"The one sample from {tool} is the average since boot, and is left out."
        return Report(tool, {"samples": 0} | sysstat.banner(text), unknown, [warning], "host")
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
    if any(row.number(*_SHARES) > 105 for row in rows):
        warnings.append(OVER_100_PERCENT.format(tool=tool))
    values |= sysstat.banner(text)
    return Report(tool, values, unknown if tool == "sar" else {}, warnings, "host")
