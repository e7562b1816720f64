"""`vmstat` with an interval: the whole host's context switches, and how busy its CPUs were."""

import itertools
import re
import statistics

from syscost.readers import prompts
from syscost.readers.numbers import read_number
from syscost.readers.report import OVER_100_PERCENT, Report
from syscost.readers.text import Text

MARK = re.compile(r"\bin cs us sy id\b", re.IGNORECASE)
_NEEDED = ("in", "cs", "us", "sy", "id")
_LAST_COLUMNS = ("id", "wa", "st", "gu")
_FIRST_YEAR = 1970
_NEARLY_IDLE = 0.05


def _header(words: list[str]) -> list[str]:
    """The names of the columns, without a clock before them or a time zone after."""
    names = [word.lower() for word in words[:40]]
    if not all(name in names for name in _NEEDED):
        return []
    end = max(names.index(name) for name in _LAST_COLUMNS if name in names) + 1
    return names[names.index("r") if "r" in names else 0 : end]


def _figures(words: list[str], columns: int) -> list[str]:
    """The longest run of whole numbers, which leaves out a date and a time on either side."""
    runs = (list(run) for is_whole, run in itertools.groupby(words, str.isdecimal) if is_whole)
    cells = max(runs, key=len, default=[])
    # A year, or the seconds since 1970.
    stamped = len(cells) == columns + 1 and read_number(cells[0]) >= _FIRST_YEAR
    return cells[stamped:]


def _samples(text: Text) -> tuple[list[dict[str, float]], int] | None:
    """The rows of real intervals, and how many rows did not fit the header."""
    header: list[str] = []
    samples, misfits, since_boot = [], 0, True
    for words in text.words:
        if set(_NEEDED) <= set(names := _header(words)):
            header = names
        elif any(word.lower().endswith("vmstat") for word in words[:12]):  # A prompt.
            given = dict(prompts.options(" ".join(words).partition("vmstat")[2], "Sp"))
            since_boot = not given.keys() & {"y", "no-first"}
        elif header and len(cells := _figures(words, len(header))) > len(_NEEDED):
            if len(cells) != len(header):
                misfits += 1
            elif not since_boot:
                row = dict(zip(header, cells, strict=True))
                samples.append({name: read_number(row[name]) for name in _NEEDED})
            since_boot = False
    return (samples, misfits) if header else None


def read(text: Text) -> Report | None:
    if not text.has("cs", "CS", "Cs") or not (found := _samples(text)):
        return None
    samples, misfits = found
    warnings = [f"Rows that do not fit vmstat's header are left out: {misfits}."] * bool(misfits)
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
    if any(row["us"] + row["sy"] + row["id"] > 105 for row in samples):
        warnings.append(OVER_100_PERCENT.format(tool="vmstat"))
    if values["busy_share"] < _NEARLY_IDLE:
        warnings.append("The host was nearly idle, so vmstat's whole percentages of CPU are rough.")
    return Report("vmstat", values, warnings=warnings, scope="host")
