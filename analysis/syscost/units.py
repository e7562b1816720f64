"""Reads and writes sizes and counts."""

import math
import numbers
import re

from syscost.errors import SyscostError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
LINE_BYTES = 64
CACHES = ("l1", "l2", "llc")
# The settings whose values are bytes.
SIZE_SETTINGS = (
    *("wss", "stride", "bytes_between_calls", "size", "footprint", "message_bytes"),
    *CACHES,
)

_PREFIXES = "kmgt"
_SIZE = re.compile(
    r"(?P<number>\d+(?:\.\d+)?(?:e\d+)?)\s*(?:(?P<prefix>[kmgt])(?P<suffix>ib|i|b)?|b)?"
)


def parse_number(value: object) -> float:
    """A finite number that is not negative."""
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise SyscostError(f"{value!r} is not a number")
    try:
        number = float(value)
    except (ValueError, OverflowError):
        raise SyscostError(f"{value!r} is not a number") from None
    if not math.isfinite(number) or number < 0:
        raise SyscostError(f"{value!r} must be finite and not negative")
    return number


def parse_count(value: object) -> int:
    number = parse_number(value)
    if not number.is_integer():
        raise SyscostError(f"{value!r} is not a whole number")
    return int(number)


def parse_size(value: object) -> int:
    """Bytes, from a number or from text such as `4096`, `64KiB` or `1.5 MiB`."""
    if not isinstance(value, str):
        return parse_count(value)
    match = _SIZE.fullmatch(value.strip().lower().replace("_", ""))
    if not match:
        raise SyscostError(f"{value!r} is not a size; write it like 4096, 64KiB or 100MiB")
    number, prefix = match["number"], match["prefix"]
    if match["suffix"] == "b":
        raise SyscostError(
            f"{value!r} could be decimal or binary; write {number}{prefix.upper()}iB or plain bytes"
        )
    if not prefix:
        return parse_count(number)
    return round(parse_number(parse_number(number) * KIB ** (_PREFIXES.index(prefix) + 1)))


def parse_switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in {"true", "on", "yes", "1", "false", "off", "no", "0"}:
        raise SyscostError(f"{value!r} is neither on nor off")
    return word in {"true", "on", "yes", "1"}


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < KIB:
            return f"{format_number(size)} {unit}"
        size /= KIB
    return f"{format_number(size)} TiB"


def format_number(number: float) -> str:
    """Three significant figures, or every figure before the point."""
    if abs(number) >= 100:
        return f"{number:,.0f}"
    return f"{number:.3g}" if abs(number) >= 0.1 else f"{round(number, 3) + 0.0:g}"
