"""Writes files so that a failure never damages what was there."""

import os
import secrets
from pathlib import Path

from syscost.errors import SyscostError

PathLike = str | os.PathLike[str]


def _scratch_beside(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(6)}.tmp")


def _cannot_write(path: Path, error: OSError) -> SyscostError:
    return SyscostError(f"Cannot write {path}: {error.strerror or error}.")


def check_writable(path: Path) -> None:
    """Fails now, before any work is done, if `path` could not be written later."""
    if path.is_dir():
        raise SyscostError(f"Cannot write {path}: it is a folder.")
    if path.exists() and not path.is_file():
        raise SyscostError(f"Cannot write {path}: it is not a regular file.")
    scratch = _scratch_beside(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
        scratch.unlink()
    except OSError as error:
        raise _cannot_write(path, error) from None


def write_atomically(path: Path, content: bytes) -> None:
    check_writable(path)
    target = path.resolve()
    scratch = _scratch_beside(target)
    try:
        with scratch.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        raise _cannot_write(path, error) from None
    finally:
        scratch.unlink(missing_ok=True)


def read_start(path: Path, size: int) -> bytes:
    """At most the first `size` bytes of a file."""
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise SyscostError(f"Cannot read {path}: {error.strerror or error}.") from None
