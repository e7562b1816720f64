"""Checks a kernel image and its command lines, by the header of Linux's x86 boot protocol."""

import struct
from dataclasses import dataclass
from pathlib import Path

from syscost.errors import SyscostError
from syscost.files import read_start

_REMEDY = (
    "Give an x86-64 vmlinuz that you can read. It need not be installed: unpack a "
    "linux-image package with dpkg-deb -x, and take the one in its boot folder."
)
# From offset 0x1f1: setup_sects, syssize, the magic, xloadflags and cmdline_size.
_HEADER = struct.Struct("<497x B 2x I 10x 4s 48x H I")
_MAGIC, _IS_64_BIT = b"HdrS", 1
_SECTOR_BYTES, _PARAGRAPH_BYTES = 512, 16


@dataclass(frozen=True)
class KernelImage:
    path: Path
    cmdline_bytes: int


def open_image(path: Path) -> KernelImage:
    try:
        if path.exists() and not path.is_file():
            raise SyscostError(f"{path} is not a file.")
        start = read_start(path, _HEADER.size)
    except OSError as error:
        raise SyscostError(f"Cannot read {path}: {error.strerror}. {_REMEDY}") from None
    except SyscostError as error:
        raise SyscostError(f"{error} {_REMEDY}") from None
    sectors, paragraphs, magic, flags, cmdline_bytes = _HEADER.unpack(start.ljust(_HEADER.size))
    if magic != _MAGIC:
        raise SyscostError(f"{path} is not an x86 Linux kernel image (a bzImage). {_REMEDY}")
    whole = (sectors + 1) * _SECTOR_BYTES + (paragraphs - 1) * _PARAGRAPH_BYTES
    if (size := path.stat().st_size) < whole:
        raise SyscostError(f"{path} is cut short: it has {size:,} of {whole:,} bytes. {_REMEDY}")
    if not flags & _IS_64_BIT:
        raise SyscostError(f"{path} is not a 64-bit kernel. {_REMEDY}")
    return KernelImage(path, cmdline_bytes)


def check_cmdline(cmdline: str, room_bytes: int) -> None:
    if not cmdline.isprintable():
        raise SyscostError(f"Bad cmdline: {cmdline!r} holds a character that is not printable.")
    if (size := len(cmdline.encode())) > room_bytes:
        raise SyscostError(
            f"Bad cmdline: it has {size:,} bytes, and this kernel has room for {room_bytes:,}."
        )
