"""A guest's whole file system: the static worker, and the list of files that describe it."""

import importlib.util
import platform
import stat
import sys
from pathlib import Path

from syscost.errors import SyscostError
from syscost.host.description import DESCRIBED_FILES


def guest_program() -> bytes:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise SyscostError(
            "Guests can be booted only on x86-64 Linux. Elsewhere, see syscost reboots."
        )
    found = importlib.util.find_spec("syscost._guest")
    if not (found and found.origin):
        raise SyscostError(
            "The guests' program was not built, which takes a static C library. Install one "
            "(libc6-dev on Debian, glibc-static on Fedora), then reinstall syscost."
        )
    return Path(found.origin).read_bytes()


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def _entry(inode: int, name: str, mode: int, content: bytes) -> bytes:
    """One member of a `newc` cpio archive, as Linux's "initramfs buffer format" describes it."""
    owner, links, modified, devices, checksum = (0, 0), 1, 0, (0, 0, 0, 0), 0
    fields = (inode, mode, *owner, links, modified, len(content), *devices, len(name) + 1, checksum)
    header = "070701" + "".join(f"{field:08x}" for field in fields)
    return _padded(f"{header}{name}\0".encode()) + _padded(content)


def build_initramfs() -> bytes:
    wanted = "".join(f"/{pattern}\n" for pattern in DESCRIBED_FILES)
    members = [
        ("init", stat.S_IFREG | 0o755, guest_program()),
        ("wanted", stat.S_IFREG | 0o644, wanted.encode()),
        ("TRAILER!!!", 0, b""),
    ]
    return b"".join(_entry(inode, *member) for inode, member in enumerate(members, 1))
