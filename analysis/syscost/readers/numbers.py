"""Reads numbers in any locale. What cannot be read raises ValueError, and is never guessed."""

import math
import re
from collections.abc import Iterable

# No count or time lies outside these, and within them no ratio or square overflows.
_LARGEST, _SMALLEST = 1e21, 1e-15
_PLAIN = re.compile(
    r"\+?(?:[0-9]{1,30}(?:[.,][0-9]{0,30})?|[.,][0-9]{1,30})(?:[eE][-+]?[0-9]{1,3})?"
)
# Groups of three, or of two before the last as in India.
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([., '’_])(?:[0-9]{2,3}\1){0,8}[0-9]{3}")
# What C, Rust and Python print after dividing by zero.
_NOT_FINITE = r"(?i:[-+]?(?:inf(?:inity)?|nan))"
# A pattern for what `read_figure` reads.
FIGURE = rf"(?:[0-9][0-9.,]{{0,30}}+|{_NOT_FINITE})"
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0}
_SECONDS |= {"m": 60.0, "min": 60.0, "h": 3600.0}


def quoted(word: str) -> str:
    """Returns a word in quotes for a message, cut short if it is long."""
    return repr(word if len(word) <= 40 else word[:40] + "…")


def is_number(word: str) -> bool:
    """Returns whether a word is a number that is not negative and has no grouped digits."""
    return bool(_PLAIN.fullmatch(word))


def read_number(word: str) -> float:
    """Reads a number from a tool that never groups digits, so that a comma is a decimal mark."""
    if not is_number(word) or (number := float(word.replace(",", "."))) > _LARGEST:
        raise ValueError(f"{quoted(word)} is not a count or a rate")
    return number if number >= _SMALLEST else 0.0


def is_not_finite(word: str) -> bool:
    return bool(re.fullmatch(_NOT_FINITE, word))


def read_figure(word: str) -> float:
    """Reads a number as `read_number` does, but gives NaN for one that is infinite or NaN."""
    return math.nan if is_not_finite(word) else read_number(word)


def read_grouped(word: str, decimal_mark: str | None = None) -> float:
    """Reads a number whose digits may be grouped, such as 1,234,567 or 1.234,5.

    Without a known `decimal_mark`, a last group of three digits is taken as thousands.
    """
    grouped = _GROUPED.fullmatch(word)
    if grouped and grouped[1] != decimal_mark:
        return read_number(word.replace(grouped[1], ""))
    cut = max(word.rfind("."), word.rfind(","))
    if cut > 0 and (whole := _GROUPED.fullmatch(word[:cut])) and whole[1] != word[cut]:
        return read_number(word[:cut].replace(whole[1], "") + word[cut:])
    return read_number(word)


def could_be_either(word: str) -> bool:
    """Returns whether the one mark in a number such as 1.234 may be for decimals or thousands."""
    return bool(re.fullmatch(r"[1-9][0-9]{0,2}[.,][0-9]{3}", word))


def decimal_marks(words: Iterable[str]) -> set[str]:
    """Returns the decimal marks that the numbers among `words` prove to be in use."""
    marks = set()
    for word in words:
        if could_be_either(word) or not re.fullmatch(r"[0-9][0-9., '’]{0,40}", word):
            continue
        if grouped := _GROUPED.fullmatch(word):
            marks |= {".": {","}, ",": {"."}}.get(grouped[1], set())
        elif (cut := max(word.rfind("."), word.rfind(","))) > 0 and word.count(word[cut]) == 1:
            marks.add(word[cut])
    return marks


def unit_seconds(unit: str) -> float:
    """Returns the seconds in a unit of time, such as `ms`."""
    if unit not in _SECONDS:
        raise ValueError(f"{quoted(unit)} is not a unit of time")
    return _SECONDS[unit]


def read_seconds(number: str, unit: str) -> float:
    """Reads a number with a unit of time as seconds."""
    return unit_seconds(unit) * read_number(number)


def read_clock(word: str) -> float:
    """Reads `1:02:03`, `4:15.52`, `4m15.520s` or `255.52` as seconds."""
    parts = re.split("[:hm]", word.removesuffix("s"))
    if len(parts) > 3:
        raise ValueError(f"{quoted(word)} is not a time")
    return sum(read_number(part) * 60.0**place for place, part in enumerate(reversed(parts)))


def last_place(word: str) -> float:
    """Returns what one unit in a number's last printed place is worth."""
    decimals = re.search(r"[.,]([0-9]{1,30})", word)
    return 10.0 ** -len(decimals[1]) if decimals else 1.0
