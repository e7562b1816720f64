"""The summary of `perf trace -s`, which has a table for each thread."""

import re
from collections import Counter
from dataclasses import replace

from syscost.readers import prompts
from syscost.readers.call_counts import ONLY_SOME, counts_report, cut_short
from syscost.readers.report import Report
from syscost.readers.text import Text

MARK = re.compile(r"^syscall calls (?:errors )?(?:total )?min avg")
_ROW = re.compile(r"(\w++) ([0-9]{1,18})(?: [0-9.,]++){3,5} [0-9.,]++%")
_FILTERS = {"e", "expr", "event", "failure", "duration", "filter"}


def read(text: Text) -> Report | None:
    if not text.has("stddev"):
        return None
    runs: list[Counter[str]] = [Counter()]
    in_table = False
    for line in text.lines:
        if line.startswith("Summary of events"):
            runs.append(Counter())
        elif MARK.match(line):
            in_table = True
        elif in_table and (row := _ROW.fullmatch(line)):
            runs[-1][row[1]] += int(row[2])
    if not in_table:
        return None
    given = prompts.arguments(text, "perf trace")
    names = {name for own in given for name, _ in prompts.options(own, "eoptCuGmiDF")}
    warnings = cut_short(text)
    if names & _FILTERS:
        warnings.append(ONLY_SOME.format(tool="perf trace"))
    if re.search(r"LOST [0-9]+ events", text.content):
        warnings.append("perf trace lost events, so its count is a lower bound. Raise its -m.")
    report = counts_report("perf trace -s", [run for run in runs if run], given, warnings)
    return replace(report, scope="host") if names & {"a", "all-cpus", "C", "cpu"} else report
