"""Moves another process's memory onto huge pages, as khugepaged would (Linux 6.1)."""

import ctypes
import errno
import os
import time
from collections.abc import Iterator
from typing import Literal

from syscost.programs.launch.procfs import bytes_in, mappings, syscall
from syscost.units import GIB, MIB

Part = Literal["data", "code"]

_MADV_COLLAPSE = 25
_LEAST_BYTES, _BASE_PAGES_IN_HUGE = 2 * MIB, 512


def _ranges(process: int, part: Part, spare_bytes: float) -> Iterator[tuple[int, int]]:
    for start, end, access, is_file, _, sizes in mappings(process):
        wanted = "x" in access if part == "code" else access == "rw-p" and not is_file
        if not wanted or end - start < _LEAST_BYTES:
            continue
        small = bytes_in(sizes, "Rss") - bytes_in(sizes, "AnonHugePages", "FilePmdMapped")
        # One touched page is enough for a whole huge one, so a sparse range could fill the memory.
        could_take = min(end - start, small * _BASE_PAGES_IN_HUGE)
        if small >= (1 if part == "code" else _LEAST_BYTES / 2) and could_take < spare_bytes:
            yield from ((at, min(GIB, end - at)) for at in range(start, end, GIB))


def collapse(process: int, part: Part, spare_bytes: float) -> tuple[float, str | None]:
    """Collapses what the kernel allows. Returns the CPU time that this took, and the reason if the
    kernel may not be asked at all."""
    spent_s = 0.0
    if (handle := syscall("pidfd_open", process, 0)) < 0:
        return 0, None if handle == -errno.ESRCH else "this kernel or sandbox lacks pidfd_open"
    try:
        for extent in _ranges(process, part, spare_bytes):
            vector = bytes((ctypes.c_size_t * 2)(*extent))
            began_s = time.thread_time()
            result = syscall("process_madvise", handle, vector, 1, _MADV_COLLAPSE, 0)
            spent_s += time.thread_time() - began_s
            if result in (-errno.EPERM, -errno.EACCES):
                return 0, "only a process with CAP_SYS_NICE may collapse another's pages"
            if result == -errno.ENOSYS:
                return 0, "this kernel or sandbox lacks process_madvise"
    finally:
        os.close(handle)
    return spent_s, None
