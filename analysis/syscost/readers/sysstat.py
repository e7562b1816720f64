"""The layout of sar, mpstat and pidstat: a banner, then tables whose rows start with a time."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from syscost.readers.numbers import is_not_finite, is_number, read_number
from syscost.readers.report import Values
from syscost.readers.text import Text

# A header of sar, mpstat or pidstat.
MARK = re.compile(r" (?:%usr|%user|cswch/s|fault/s|minflt/s)\b")
_BANNER = re.compile(r"_([a-z]\w{1,20})_ \(([0-9]{1,6}) CPU\)$")
# A time of day in any locale, or seconds since 1970.
_TIME = re.compile(r"[0-9]{1,2}[^0-9][0-9]{2}[^0-9][0-9]{2}[^0-9]?|[0-9]{10}")
_HALF_DAYS = ("AM", "PM", "A.M.", "P.M.")


class Row(NamedTuple):
    # None in a row of averages.
    time: str | None
    cells: dict[str, str]
    # The row of an interval has a later time than its header. None if either has no time.
    since_boot: bool | None = None

    def number(self, *columns: str) -> float:
        """The sum of those of the columns that the table has."""
        return sum(read_number(self.cells[c].rstrip("%")) for c in columns if c in self.cells)


def banner(text: Text) -> Values:
    for line in text.lines:
        if line.startswith("Linux ") and (match := _BANNER.search(line[-50:])):
            return {"arch": match[1], "cpus": int(match[2])}
    return {}


def _split(words: list[str]) -> tuple[str | None, list[str]] | None:
    if _TIME.fullmatch(words[0]):
        return words[0], words[2 if "".join(words[1:2]).upper() in _HALF_DAYS else 1 :]
    if words[:2] == ["#", "Time"]:
        return None, words[2:]
    # "Average:", in the user's language.
    label = next((i for i, word in enumerate(words[:2], 1) if word.endswith(":")), None)
    return (None, words[label:]) if label else None


def _is_same(time: str | None, started: str | None) -> bool | None:
    return time == started if time and started else None


def _rows(text: Text) -> Iterator[Row]:
    header: list[str] = []
    started = None
    for time, cells in filter(None, map(_split, text.words)):
        if not any(is_number(cell.rstrip("%")) for cell in cells):
            if any(cell.startswith("%") or cell.endswith("/s") for cell in cells) or time:
                header, started = (header, None) if "RESTART" in cells else (cells, time)
        elif len(cells) == len(header) or (len(cells) > len(header) and "Command" in header[-1:]):
            yield Row(time, dict(zip(header, cells, strict=False)), _is_same(time, started))
        elif time and header and "RESTART" not in cells and len(cells) < len(header):
            raise ValueError(f"its row at {time} is shorter than its header, as if cut or folded")


def _is_finite(row: Row) -> bool:
    return not any(is_not_finite(cell) for name, cell in row.cells.items() if name != "Command")


def samples(text: Text, warnings: list[str]) -> list[Row]:
    """The timed rows; or the averages, where only those were kept."""
    every = list(_rows(text))
    if len(rows := list(filter(_is_finite, every))) < len(every):
        warnings.append("Rows with a figure that is infinite or not a number are left out.")
    return [row for row in rows if row.time] or rows
