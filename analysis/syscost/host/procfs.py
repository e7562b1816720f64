"""Reads the small text files of /proc and /sys, any of which may be missing."""

import re
from pathlib import Path

ROOT = Path("/")


def read_text(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None


def read_integer(path: Path) -> int | None:
    text = read_text(path)
    return int(text) if text and re.fullmatch(r"-?\d+", text) else None


def parse_fields(text: str | None, separator: str = ":") -> dict[str, str]:
    pairs = (line.partition(separator) for line in (text or "").splitlines())
    return {name.strip(): value.strip() for name, found, value in pairs if found}


def read_choice(path: Path) -> str | None:
    """The bracketed word of a line such as `always [madvise] never`."""
    match = re.search(r"\[(.+?)\]", read_text(path) or "")
    return match[1] if match else None


def meminfo_bytes(name: str, root: Path = ROOT) -> int | None:
    value = parse_fields(read_text(root / "proc/meminfo")).get(name)
    return int(value.split()[0]) * 1024 if value else None
