"""Writes files so that a failure never damages what was there."""

import hashlib
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from syscost.core.errors import SyscostError

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """Returns a path that a user gave, with a leading `~` read as a shell would read it."""
    if not isinstance(path, str | os.PathLike):
        raise SyscostError(f"Expected a path, not {type(path).__name__}.")
    # Unlike Path.expanduser, this leaves the name of an unknown user as it is.
    found = Path(os.path.expanduser(path))  # noqa: PTH111
    # Path drops the dot of ./~, which a second reading would then take for the home folder.
    return found.absolute() if str(found).startswith("~") else found


def _cannot_write(path: Path, error: OSError) -> SyscostError:
    return SyscostError(f"Cannot write {path}: {error.strerror or error}.")


def _followed(path: Path) -> Path:
    """Returns a path with its links followed.

    Unlike `resolve`, this treats a loop of links alike in every Python.
    """
    return Path(os.path.realpath(path))


def check_writable(path: Path) -> None:
    """Fails now, before any work is done, if `path` could not be written later."""
    try:
        if path.is_dir():
            raise SyscostError(f"Cannot write {path}: it is a folder.")
        if path.exists() and not path.is_file():
            raise SyscostError(f"Cannot write {path}: it is not a regular file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=_followed(path).parent).close()
        with suppress(FileNotFoundError):
            os.close(os.open(path, os.O_WRONLY))
    except OSError as error:
        raise _cannot_write(path, error) from None


def write_through(file: IO[bytes], content: bytes) -> None:
    """Writes to a file, and waits until the bytes are on its disk."""
    file.write(content)
    file.flush()
    os.fsync(file.fileno())


def _create(path: Path, content: bytes) -> None:
    """Writes a new file.

    Where it can, it names the file only when it is whole, so that a kill leaves nothing.
    """
    with suppress(AttributeError, OSError):
        unnamed = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
        with os.fdopen(unnamed, "wb") as file:
            write_through(file, content)
            # Any src_dir_fd makes Python call linkat, which alone follows the link.
            os.link(f"/proc/self/fd/{unnamed}", path, src_dir_fd=unnamed)
        return
    with path.open("xb") as file:
        write_through(file, content)


def write_atomically(path: Path, content: bytes) -> None:
    """Replaces a file's content in one step, so that a failure leaves the old content."""
    check_writable(path)
    target = _followed(path)
    scratch = target.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        _create(scratch, content)
        with suppress(OSError):
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        raise _cannot_write(path, error) from None
    finally:
        with suppress(OSError):
            scratch.unlink()


def _lock_file(target: Path) -> Path:
    """Returns a file far from the target, since a lock's file stays after its release."""
    # Not under TMPDIR, which a notebook and a shell may set differently.
    locks = Path(f"/tmp/syscost-locks-{os.getuid()}")
    locks.mkdir(mode=0o700, exist_ok=True)
    return locks / hashlib.sha256(bytes(target)).hexdigest()


@contextmanager
def claim(path: Path) -> Iterator[None]:
    """Makes this the only writer of a file or folder, until the block or the process ends."""
    from filelock import FileLock, Timeout

    target = _followed(path)
    with ExitStack() as held:
        try:
            if sys.platform == "linux":
                target.parent.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(_lock_file(target), timeout=0))
        except Timeout:
            raise SyscostError(
                f"Cannot write {path}: another syscost is writing it. "
                "Wait for that one, or choose another path."
            ) from None
        except (OSError, NotImplementedError):
            pass  # The work is worth doing even where no lock can be had.
        yield


def read_start(path: Path, size: int) -> bytes:
    """Returns at most the first `size` bytes of a file."""
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise SyscostError(f"Cannot read {path}: {error.strerror or error}.") from None
