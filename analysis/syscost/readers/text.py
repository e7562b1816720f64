"""Reads a text file as people save it, and the numbers in it."""

import codecs
import math
import re
from pathlib import Path

from syscost.errors import SyscostError
from syscost.files import read_start
from syscost.units import MIB, format_size

MAX_BYTES = 64 * MIB
# Indentation, and the marks that a mail client puts before quoted lines.
_MARGIN = re.compile(r"^[\s>]+")


def read_lines(path: Path) -> list[str]:
    content = read_start(path, MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise SyscostError(f"{path} is larger than the limit of {format_size(MAX_BYTES)} for text.")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    return [_MARGIN.sub("", line).rstrip() for line in text.splitlines()]


def read_number(word: str) -> float:
    """For tools that never group digits, so that a comma can only be a decimal one."""
    number = float(word.replace(",", "."))
    if not math.isfinite(number) or number < 0:
        raise ValueError(f"{word!r} is not a count or a rate")
    return number
