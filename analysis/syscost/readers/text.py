"""Opens text as people save, paste and mail it."""

import functools
import json
import os
import re
import sys
from dataclasses import dataclass
from typing import Any

import charset_normalizer

from syscost.core.errors import SyscostError
from syscost.core.files import PathLike, as_path, read_start
from syscost.core.units import MIB, format_size

MAX_LOG_BYTES, MAX_OUTPUT_BYTES = 64 * MIB, 16 * MIB
MAX_LINES = 250_000
_LONGEST_PATH = 200
_STDIN = "-"
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# A terminal's colours, and characters of no width.
_INVISIBLE = re.compile(r"\x1b\[[\d;?]{0,20}[A-Za-z]|[\ufeff\u200b]")
_ODD_SPACE = re.compile(r"[\xa0\u2002-\u200a\u202f\u3000]")
_FULL_WIDTH = re.compile(r"[\uff01-\uff5e]")
_TO_FULL_WIDTH = 0xFEE0
# What a mail client puts before quoted lines, and a word processor before a list's.
_MARGIN = " >•"
LETTER = re.compile(r"[^\W\d]")
_FILE_ENDING = re.compile(r"\.[A-Za-z]{1,8}$")


@dataclass(frozen=True)
class Text:
    """Some decoded text, and the name by which messages call it."""

    name: str
    content: str

    def has(self, *phrases: str) -> bool:
        """Returns whether any of the phrases is in the text."""
        return any(phrase in self.content for phrase in phrases)

    @functools.cached_property
    def rows(self) -> list[str]:
        """The lines without their margins, but with the tabs that may stand for empty cells."""
        return [line.lstrip(_MARGIN) for line in self.content.splitlines()]

    @functools.cached_property
    def words(self) -> list[list[str]]:
        """The words of each line that has any."""
        return [words for row in self.rows if (words := row.lstrip(_MARGIN + "\t").split())]

    @functools.cached_property
    def lines(self) -> list[str]:
        """Each line that is not blank, with single spaces between its words."""
        return [" ".join(words) for words in self.words]

    def json_object(self) -> dict[str, Any]:
        """Returns the first object that starts a line, whatever stands above or below it."""
        start = next((i for i, line in enumerate(self.lines) if line.startswith("{")), None)
        if start is None:
            return {}
        try:
            return dict(json.JSONDecoder().raw_decode(" ".join(self.lines[start:]))[0])
        except (ValueError, RecursionError):
            raise ValueError("it is not valid JSON, and may have been cut") from None


def _decode(name: str, content: bytes) -> str:
    found = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if found is None:
        raise SyscostError(
            f"{name} is not text in UTF-8, UTF-16, UTF-32 or Windows-1252. "
            "If it is a run's Parquet file, give it to load, fit, explain or compare."
        )
    return str(found)


def is_pasted(source: object) -> bool:
    """Returns whether a source is the text itself, and not a path.

    One line is a path, unless it has spaces, no file name's ending, and no file.
    """
    if not isinstance(source, str):
        return False
    if not source or any(mark in source for mark in "\n\r\0"):
        return True
    is_named_as_a_file = " " not in source or _FILE_ENDING.search(source)
    return not is_named_as_a_file and not os.path.lexists(as_path(source))


def check_size(name: str, size: int, limit: int) -> None:
    """Raises SyscostError if a text is larger than `limit`."""
    if size > limit:
        raise SyscostError(f"{name} is larger than the limit of {format_size(limit)} for text.")


def open_text(source: PathLike, limit: int = MAX_OUTPUT_BYTES) -> Text:
    """Opens a path, `-` for standard input, or the text itself, and drops invisible characters."""
    content: str | bytes
    if not isinstance(source, str | os.PathLike):
        raise SyscostError(f"Expected a path or pasted text, not {type(source).__name__}.")
    if str(source) == _STDIN:
        name, content = "Standard input", sys.stdin.buffer.read(limit + 1)
    elif is_pasted(source):
        content = str(source)
        might_be_a_path = content and content.isprintable() and len(content) < _LONGEST_PATH
        name = f"{content!r}, which names no file," if might_be_a_path else "The pasted text"
    else:
        name, content = str(source), read_start(as_path(source), limit + 1)
    check_size(name, len(content), limit)
    decoded = content if isinstance(content, str) else _decode(name, content)
    visible = _ODD_SPACE.sub(" ", _INVISIBLE.sub("", decoded))
    return Text(name, _FULL_WIDTH.sub(lambda wide: chr(ord(wide[0]) - _TO_FULL_WIDTH), visible))
