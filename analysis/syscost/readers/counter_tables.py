"""The tables of Brendan Gregg's tlbstat and pmcarch: one row of counts per second."""

from collections.abc import Sequence

from syscost.counter_names import TOOL_COUNTS
from syscost.readers.text import read_number

Counts = dict[str, float]

# Below this share of the busiest row's cycles, the benchmark was not running.
_IDLE = 0.05


def _tables(lines: Sequence[list[str]]) -> list[list[Counts]]:
    tables: list[list[Counts]] = []
    header: list[str] = []
    for words in lines:
        if words[:1] == ["K_CYCLES"]:
            if words != header:  # The tools repeat their header every few rows.
                tables.append([])
            header = words
        elif header and len(words) == len(header) and words[0].isdigit():
            cells = zip(header, map(read_number, words), strict=True)
            known = [
                (TOOL_COUNTS[column], value) for column, value in cells if column in TOOL_COUNTS
            ]
            tables[-1].append({metric: value * scale for (metric, scale), value in known})
        elif words:
            header = []
    return tables


def steady_rows(lines: Sequence[list[str]]) -> list[list[Counts]]:
    """Each table's rows, without the first and last busy ones, which hold start-up and exit."""
    steady = []
    for table in _tables(lines):
        busiest = max((row["cpu_cycles"] for row in table), default=0)
        steady.append([row for row in table if row["cpu_cycles"] > _IDLE * busiest][1:-1])
    return steady
