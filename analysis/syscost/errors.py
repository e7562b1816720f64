"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable
from typing import Any


class SyscostError(Exception):
    """Bad input or a missing capability. The message names the cause."""

    # Where a measurement failed part-way, the rounds that had finished.
    run: Any = None


def unknown_name(kind: str, name: object, known: Iterable[str]) -> SyscostError:
    choices = list(known)
    close = difflib.get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return SyscostError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")
