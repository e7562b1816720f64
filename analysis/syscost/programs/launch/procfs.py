"""Reads what /proc shows of running processes, and makes the system calls that Python lacks.

A process may end while it is being read. Its files then read as empty.
"""

import contextlib
import ctypes
import os
import re
import signal
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
import system_calls

from syscost.host.procfs import parse_fields, read_text

_MAPPING = re.compile(
    r"^([0-9a-f]+)-([0-9a-f]+) (\S+) \S+ \S+ (\d+) *(.*)\n((?:[A-Z].*\n?)*)", re.M
)
SYSCALLS = system_calls.syscalls()


def syscall(name: str, *arguments: int | bytes) -> int:
    """Makes a system call that Python lacks. Returns its result, or minus its errno."""
    words = (a if isinstance(a, bytes) else ctypes.c_long(a) for a in (SYSCALLS[name], *arguments))
    result = int(ctypes.CDLL(None, use_errno=True).syscall(*words))
    return result if result >= 0 else -ctypes.get_errno()


def memory_file(name: str) -> int:
    """Returns the descriptor of a new file that has no path, and so cannot be left behind."""
    if (descriptor := syscall("memfd_create", name.encode(), 1)) < 0:
        raise OSError(-descriptor, os.strerror(-descriptor))
    return descriptor


def read_file(process: int, name: str) -> str:
    """Returns the text of /proc/PID/NAME, which is empty if it cannot be read."""
    return read_text(Path(f"/proc/{process}/{name}")) or ""


def read_fields(process: int, name: str) -> dict[str, str]:
    """Returns the `name: value` lines of /proc/PID/NAME."""
    return parse_fields(read_file(process, name))


def bytes_in(text: str, *names: str) -> int:
    """Returns the sum, in bytes, of those fields in a text from smaps, which gives them in kB."""
    starts = (at + len(name) + 2 for name in names if (at := text.find(f"\n{name}:")) >= 0)
    return 1024 * sum(int(text[start : text.find("kB", start)]) for start in starts)


class MemoryMapping(NamedTuple):
    """One entry of /proc/PID/smaps."""

    start: int
    end: int
    permissions: str
    is_file: bool
    name: str
    # Its fields, for `bytes_in`.
    sizes: str


def mappings(process: int) -> Iterator[MemoryMapping]:
    for start, end, access, inode, name, sizes in _MAPPING.findall(read_file(process, "smaps")):
        yield MemoryMapping(int(start, 16), int(end, 16), access, inode != "0", name, f"\n{sizes}")


def named_shared_memory(processes: Iterable[int]) -> set[str]:
    """Returns the id of each System V segment, and the name of each POSIX object, that they map."""
    maps = "\n".join(read_file(process, "maps") for process in processes)
    return set(re.findall(r"\d+(?= +/SYSV)|/dev/shm/[^/\s]+(?= |$)", maps, re.M))


def _tasks(process: int) -> list[int]:
    with contextlib.suppress(OSError):
        return list(map(int, os.listdir(f"/proc/{process}/task")))  # noqa: PTH208
    return []


def _stat(process: int, name: str = "stat") -> list[str]:
    """Returns the fields after the name, which may hold anything. The first is the state."""
    return read_file(process, name).rpartition(")")[2].split()


def threads(process: int) -> dict[int, str]:
    """Returns the state of each of its threads that has not ended."""
    states = {task: _stat(process, f"task/{task}/stat")[:1] for task in _tasks(process)}
    return {task: state[0] for task, state in states.items() if state and state[0] not in "ZX"}


def descendants(ancestor: int) -> list[int]:
    """Returns its descendants, with each parent before its children."""
    if not Path("/proc/thread-self/children").exists():  # psutil reads every process, and is slow.
        with contextlib.suppress(psutil.Error):
            return [child.pid for child in psutil.Process(ancestor).children(recursive=True)]
    found = [ancestor]
    for process in found:
        for task in _tasks(process):
            found += map(int, read_file(process, f"task/{task}/children").split())
    return found[1:]


def has_sigchld(process: int, signal_set: str) -> bool:
    """Returns whether SIGCHLD is in one of the sets in its status, such as `SigIgn`."""
    return bool(
        int(read_fields(process, "status").get(signal_set, "0"), 16) >> (signal.SIGCHLD - 1) & 1
    )


def resident_bytes(processes: Iterable[int]) -> int:
    """Returns the sum of their resident set sizes."""
    pages = (int((read_file(process, "statm") or "0 0").split()[1]) for process in processes)
    return sum(pages) * os.sysconf("SC_PAGE_SIZE")


def bound_ports(processes: Iterable[int]) -> set[int]:
    """Returns the ports on which they listen or receive."""
    ports = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            sockets = psutil.Process(process).net_connections()
            ports |= {each.laddr.port for each in sockets if each.laddr and not each.raddr}
    return ports


class Usage(NamedTuple):
    """The CPU time and the events that some processes have used, much as in a struct rusage."""

    cpu_s: float = 0.0
    # The kernel's split of that time, which is coarser.
    user_s: float = 0.0
    system_s: float = 0.0
    switches: int = 0
    faults: int = 0
    # 0 where the kernel does not count them.
    reads_and_writes: int = 0

    def since(self, earlier: "Usage") -> "Usage":
        return Usage._make(max(now - then, 0) for now, then in zip(self, earlier, strict=True))


def total(usages: Iterable[Usage]) -> Usage:
    """Adds up the usages, field by field."""
    return Usage._make(map(sum, zip(Usage(), *usages, strict=True)))


def cpu_clock_s(process: int) -> float:
    """Returns a process's CPU time by clock_getcpuclockid, far finer than the ticks in /proc."""
    return time.clock_gettime(~process << 3 | 2)


def _sum_of(process: int, file: str, *names: str) -> int:
    found = read_fields(process, file)
    return sum(int(found.get(name, 0)) for name in names)


def usage_of(process: int, own: bool = True) -> Usage:
    """Returns the usage of a process's reaped children, plus its own unless `own` is false."""
    try:
        minor, child_minor, major, child_major, *ticks = map(int, _stat(process)[7:15])
        own_s = cpu_clock_s(process)
    except (OSError, ValueError):
        return Usage()
    user, system, child_user, child_system = (count / os.sysconf("SC_CLK_TCK") for count in ticks)
    calls = _sum_of(process, "io", "syscr", "syscw")
    reaped = Usage(
        child_user + child_system, child_user, child_system, 0, child_minor + child_major, calls
    )
    if not own:
        own_calls = _sum_of(process, f"task/{process}/io", "syscr", "syscw")
        return reaped.since(Usage(reads_and_writes=own_calls))
    kinds = ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
    switches = sum(_sum_of(process, f"task/{task}/status", *kinds) for task in _tasks(process))
    return total([reaped, Usage(own_s, user, system, switches, minor + major)])
