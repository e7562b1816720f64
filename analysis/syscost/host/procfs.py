"""Reads the small text files of /proc and /sys, any of which may be missing."""

import re
from pathlib import Path

ROOT = Path("/")


def read_text(path: Path) -> str | None:
    """Returns a file's text without the space around it, or None if it cannot be read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None


def read_integer(path: Path) -> int | None:
    """Returns the whole number that a file holds, or None for anything else, such as `max`."""
    text = read_text(path)
    return int(text) if text and re.fullmatch(r"-?\d+", text) else None


def parse_fields(text: str | None, separator: str = ":") -> dict[str, str]:
    """Returns the names and values of lines such as `MemTotal: 4096 kB`."""
    pairs = (line.partition(separator) for line in (text or "").splitlines())
    return {name.strip(): value.strip() for name, found, value in pairs if found}


def read_choice(path: Path) -> str | None:
    """Returns the bracketed word of a line such as `always [madvise] never`."""
    match = re.search(r"\[(.+?)\]", read_text(path) or "")
    return match[1] if match else None


def meminfo_bytes(name: str, root: Path = ROOT) -> int | None:
    """Returns one figure of /proc/meminfo in bytes, or None if it is not there."""
    value = parse_fields(read_text(root / "proc/meminfo")).get(name)
    return int(value.split()[0]) * 1024 if value else None
