"""Checks a command before it runs, and says why the shim may be unable to enter it."""

import os
import shlex
import shutil
import stat
import struct
from collections.abc import Sequence
from pathlib import Path

from syscost.errors import SyscostError

Command = str | Sequence[str | os.PathLike[str]]

_INTERPRETER_SEGMENT = 3
_SHELL_WORDS = {"|", "||", "&&", ";", ">", ">>", "<", "&"}


def parse_command(command: Command, what: str) -> list[str]:
    """A string is split into words as a shell would split it, but no shell runs."""
    try:
        words = (
            shlex.split(command) if isinstance(command, str) else [os.fspath(w) for w in command]
        )
    except (ValueError, TypeError) as error:
        raise SyscostError(f"Bad {what}: {error}.") from None
    if not words or any("\0" in word for word in words):
        raise SyscostError(f"Bad {what}: it is empty, or holds a null character.")
    if isinstance(command, str) and (found := _SHELL_WORDS & set(command.split()) & set(words)):
        raise SyscostError(
            f"No shell runs the {what}, so {min(found)} would not work. Use sh -c '…'."
        )
    if not shutil.which(words[0]):
        raise SyscostError(f"Cannot run {words[0]}: it is not found, or not executable.")
    return words


def is_setuid(program: str) -> bool:
    return bool(
        Path(shutil.which(program) or program).stat().st_mode & (stat.S_ISUID | stat.S_ISGID)
    )


def _is_static(program: str) -> bool:
    try:
        with Path(shutil.which(program) or program).open("rb") as file:
            start = file.read(1 << 16)
        if not start.startswith(b"\x7fELF\x02"):
            return False
        offset, size, count = struct.unpack_from("=Q14xHH", start, 32)
        kinds = (struct.unpack_from("=I", start, offset + i * size)[0] for i in range(count))
        return _INTERPRETER_SEGMENT not in kinds
    except (OSError, struct.error):
        return False


def why_unseen(program: str, loaded: bool) -> str:
    """Why the shim saw few of the program's calls, or none."""
    name = Path(program).name
    if loaded:
        return (
            "the others are made by the loader, inside libc (as by stdio), without libc (as by "
            "Go), or through a function that the probe does not wrap"
        )
    if is_setuid(program):
        return f"{name} is setuid or setgid, so the loader ignores LD_PRELOAD"
    if _is_static(program):
        return f"{name} is statically linked, so no library can be preloaded into it"
    return f"{name} did not load the probe's library"
