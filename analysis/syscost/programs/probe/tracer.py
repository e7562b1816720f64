"""Follows a program's system calls with ptrace.

It notes their names, arguments, results and CPU times, and for a few of them the pages that are
referenced before the next.

The tracer is a thread. When that ends, or syscost is killed, the kernel lets go of any thread that
is still traced, without waking one that sleeps. So no signal is ever needed.
"""

import contextlib
import ctypes
import errno
import functools
import math
import os
import random
import signal
import stat
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import system_calls

from syscost.core.errors import SyscostError
from syscost.programs.launch import procfs
from syscost.programs.launch.procfs import SYSCALLS, Usage
from syscost.programs.probe import memory
from syscost.programs.probe.calibration import CALLS_BY_LOOP

_PEEKTEXT, _PEEKUSER, _POKEUSER, _DETACH, _SYSCALL = 1, 3, 6, 17, 24
_SEIZE, _INTERRUPT, _GET_SYSCALL_INFO = 0x4206, 0x4207, 0x420E
_EVENT_FORK, _EVENT_VFORK, _EVENT_STOP = 1, 2, 128
# Mark syscall stops, and follow clones; or forks, vforks and execs too.
_THREADS_ONLY, _WHOLE_FAMILY = 0x09, 0x1F
# __WALL and __WNOTHREAD: every tracee, and none of the children of syscost's other threads.
_OWN_TRACEES = 0x60000000
# The values of ptrace_syscall_info.arch whose calls have other numbers.
_32_BIT_TABLES = {0x40000003: "i386", 0x40000028: "arm"}
# Where x86-64 keeps a call's result, its first and third arguments, and its number.
_RAX, _RDI, _RDX, _ORIG_RAX = 80, 112, 96, 120
_RESTART_UNLESS_HANDLED = -514
# A thread that is woken from one of these sees a failure, a short count, or a fresh timeout.
_FRAGILE_CALLS = """write writev pwrite64 sendto sendmsg sendmmsg sendfile splice vmsplice tee
    recvfrom recvmsg recvmmsg connect accept accept4 epoll_wait epoll_pwait epoll_pwait2
    rt_sigtimedwait semop semtimedop io_getevents io_pgetevents io_uring_enter""".split()  # noqa: SIM905
_ENDLESS_FILES = ("/dev/zero", "/dev/urandom", "/dev/random")
# What follows the syscall instructions in kernels_c/probe/entry.c.
_FOR_THE_PROGRAM, _FOR_THE_SHIM = b"scPG", b"scOW"
# A sample is given up once other threads have stopped this often: its own thread is asleep.
_PATIENCE_STOPS, _MOST_SAMPLES = 400, 1024
_BURSTS, _BURST_S, _ATTACH_EVERY_S, _MOST_LETTING_GO_S = 8, 0.09, 0.015, 0.2
# A stop usually follows within microseconds, so the tracer looks this often before it naps.
_LOOKS_BEFORE_A_NAP, _NAP_S = 50, 0.00002
# One call in this many is followed by an empty stop.
_CALLS_PER_EMPTY_STOP = 8
# `arguments` are a call's first four. `file` is the path that it opened, which is never stored,
# or the kind of file that it read or wrote. `call_ns` and `gap_ns` each include one stop for the
# tracer, and `stop_ns` is the time of the empty stop after the call, if there was one.
_CALL_COLUMNS = [
    *("name", "by_shim", "thread", "arguments", "gap_ns"),
    *("file", "result", "call_ns", "slept", "stop_ns"),
]
_SAMPLE_COLUMNS = ["private", "of_files", "code", "huge", "mappings", "others_ns"]
READING = (*CALLS_BY_LOOP["read"], *CALLS_BY_LOOP["recv"])
WRITING = (*CALLS_BY_LOOP["write"], *CALLS_BY_LOOP["send"])
# Kinds of file: one that only holds bytes, a stream with a peer, and one that keeps messages apart.
STORED, STREAM, MESSAGES = "stored", "stream", "messages"
_STREAM_PROTOCOLS = (b"TCP", b"MPTCP", b"UNIX-STREAM")
# The major number of /dev/null, /dev/zero and /dev/urandom.
_MEMORY_DEVICES = 1


@functools.cache
def call_name(number: int, table: str = "") -> str:
    """Returns the name of a call's number, on this architecture or in the `table` of another."""
    with contextlib.suppress(system_calls.NoSuchSystemCall, system_calls.NoSuchArchitecture):
        return str(SYSCALLS.get_name(number, table))
    return f"syscall {number}"


class Trace(NamedTuple):
    """What a tracer found."""

    # Calls by name: all that were traced, and those of them that the shim made.
    traced: Counter[str]
    seen: Counter[str]
    # Whether it is of the command's whole life, and what the command used while it was traced.
    whole: bool
    usage: Usage | None = None
    # A row for each call, and for each sample of the pages between two calls.
    calls: pd.DataFrame = pd.DataFrame(columns=_CALL_COLUMNS)
    samples: pd.DataFrame = pd.DataFrame(columns=_SAMPLE_COLUMNS)
    # How many programs loaded the shim.
    programs: int = 0


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.ptrace.argtypes, libc.ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long
    return libc


def _ptrace(request: int, thread: int, address: int = 0, data: int = 0) -> int:
    return int(_libc().ptrace(request, thread, address, data))


def _schedstat(thread: int) -> tuple[int, int]:
    """Returns a thread's CPU time, or -1 if that is unknown, and how often it was given a CPU."""
    cpu_ns, _, turns = map(int, procfs.read_file(thread, "schedstat").split() or (0, 0, 0))
    return cpu_ns or -1, turns


def _file(thread: int, descriptor: int) -> str:
    """Returns the path of a descriptor, or a name such as `pipe:[7]`. It is empty if unknown."""
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{thread}/fd/{descriptor & 0xFFFFFFFF}")  # noqa: PTH115
    return ""


def _kind_of_file(thread: int, descriptor: int) -> str:
    """Returns the kind of a descriptor's file. An eventfd, or what is unknown, has messages."""
    link = Path(f"/proc/{thread}/fd/{descriptor & 0xFFFFFFFF}")
    with contextlib.suppress(OSError):
        mode, device = (found := link.stat()).st_mode, os.major(found.st_rdev)
        if stat.S_ISSOCK(mode):
            protocol = os.getxattr(link, "system.sockprotoname")
            return STREAM if protocol.startswith(_STREAM_PROTOCOLS) else MESSAGES
        if stat.S_ISFIFO(mode) or (stat.S_ISCHR(mode) and device != _MEMORY_DEVICES):
            return STREAM
        return MESSAGES if _file(thread, descriptor).startswith("anon_inode:") else STORED
    return MESSAGES


def _undo_interruption(thread: int) -> None:
    """Has a call made again if stopping the thread gave it EINTR, or cut an endless read short."""
    if os.uname().machine != "x86_64":
        return
    number, result, descriptor, wanted = (
        _ptrace(_PEEKUSER, thread, place) for place in (_ORIG_RAX, _RAX, _RDI, _RDX)
    )
    reads = call_name(number) in ("read", "readv")
    again = result == -errno.EINTR and (reads or call_name(number) in _FRAGILE_CALLS)
    if reads and 0 < result < wanted:
        again = _file(thread, descriptor) in _ENDLESS_FILES
    if again:
        _ptrace(_POKEUSER, thread, _RAX, _RESTART_UNLESS_HANDLED)


@dataclass
class _Thread:
    """The tracer's state for one traced thread."""

    interrupted: bool = False
    # The row of the call that it is in.
    row: dict[str, Any] | None = None
    # How often it had been given a CPU when it entered that call.
    turns: int = 0
    # CPU times are -1 where they are unknown, or hold more than the program's own work.
    entered_ns: int = -1
    left_ns: int = -1
    # The row of the call that it has just left, if an empty stop is to follow.
    stopping_after: dict[str, Any] | None = None


class _Sampler:
    """Samples the pages between one call's entry and the same thread's next.

    It skips a random number of calls, and not a time, so that long gaps are no likelier than short
    ones. That number is chosen so that sampling takes about half of the trace.
    """

    def __init__(self) -> None:
        self.rows: list[tuple[int, ...]] = []
        self.is_on, self.has_cleared_bits, self._skip = True, False, 3
        self.give_up()

    def give_up(self) -> None:
        self._thread, self._skipped, self._ended_at = 0, 0, time.monotonic()

    def _others_ns(self, own_ns: int) -> int:
        return round(procfs.cpu_clock_s(self._process) * 1e9) - own_ns

    def at_entry(self, thread: int, cpu_ns: int) -> bool:
        """Begins or ends a sample if one is due as the thread enters a call.

        Returns whether it did, since that disturbs the call's times.
        """
        if not self._thread:
            self._skipped += 1
            if not self.is_on or self._skipped <= self._skip or len(self.rows) == _MOST_SAMPLES:
                return False
            self._began_at, self._stops = time.monotonic(), 0
            with contextlib.suppress(OSError, KeyError):
                self._process = int(procfs.read_fields(thread, "status")["Tgid"])
                self._before_ns = self._others_ns(cpu_ns)
                if memory.clear_referenced(thread, flush=True):
                    self._thread, self.has_cleared_bits = thread, True
                    return True
        elif thread == self._thread:
            with contextlib.suppress(OSError):
                if any(pages := memory.referenced_pages(thread)):
                    self.rows.append((*pages, self._others_ns(cpu_ns) - self._before_ns))
        else:
            self._stops += 1
            if self._stops > _PATIENCE_STOPS:
                self.give_up()
            return False
        each_s = (self._began_at - self._ended_at) / max(self._skipped, 1)
        calls = (time.monotonic() - self._began_at) / max(each_s, 1e-6)
        self._skip = random.randrange(2 * int(calls) + 3)
        self.give_up()
        return True


class Tracer:
    """Traces processes from a thread of its own, either from their exec or in bursts."""

    def __init__(self, launched: bool = True) -> None:
        """Makes a tracer, which follows forks and execs only in a process that was `launched`.

        A setuid program that starts under ptrace loses its privileges.
        """
        self._options = _WHOLE_FAMILY if launched else _THREADS_ONLY
        self._info, self._code_at = (ctypes.c_int64 * 11)(), dict[int, bytes]()
        self._rows: list[dict[str, Any]] = []
        self._sampler, self._refusal = _Sampler(), 0
        self._threads: dict[int, _Thread] = {}
        # While this is false, each thread is let go when it next leaves a call.
        self.is_on = True
        self._has_followed = self.has_let_a_parent_go = False

    @contextlib.contextmanager
    def _following(self, find: Callable[[], list[int]], interrupts: bool) -> Iterator[None]:
        """Traces the processes that `find` returns, for as long as the block lasts."""
        self._interrupts, attached, stop = interrupts, threading.Event(), threading.Event()

        def follow() -> None:
            attach_at, misses = 0.0, 0
            while not stop.is_set():
                if self.is_on and (began := time.monotonic()) > attach_at:
                    self._seize(find())
                    # On a busy host a search is slow, and would leave no time for tracing.
                    pause_s = max(_ATTACH_EVERY_S, 4 * (time.monotonic() - began))
                    attach_at = began + pause_s if interrupts else math.inf
                    attached.set()
                misses = 0 if self._handle_a_stop() else misses + 1
                if misses > _LOOKS_BEFORE_A_NAP:
                    time.sleep(_NAP_S if self.is_on else 50 * _NAP_S)

        tracer = threading.Thread(target=follow, daemon=True)
        try:
            tracer.start()
            attached.wait()
            yield
        finally:
            self.is_on, deadline = False, time.monotonic() + _MOST_LETTING_GO_S
            try:
                while self._threads and time.monotonic() < deadline:
                    time.sleep(0.001)
            finally:
                stop.set()
                tracer.join()

    def from_start(self, process: int) -> contextlib.AbstractContextManager[None]:
        """Traces a process that is about to exec. This interrupts no call, so it can do no harm."""
        return self._following(lambda: [process], interrupts=False)

    def in_bursts(
        self,
        find: Callable[[], list[int]],
        ends: Callable[[float], bool],
        usage: Callable[[], Usage],
    ) -> Trace:
        """Interrupts running processes to trace them, which can cut a call short.

        They are let go between bursts, to move on. `ends` waits, and says whether they have ended.
        """
        used = []
        with self._following(find, interrupts=True):
            for number in range(2 * _BURSTS):
                if number >= _BURSTS and (self._has_followed or self._refusal):
                    break
                self._sampler.is_on = number >= _BURSTS / 2 or not memory.flush_write_protects()
                before, self.is_on = usage(), True
                ended, self.is_on = ends(_BURST_S), False
                used.append(usage().since(before))
                if ended or ends(0.03):
                    break
        return self.trace(False, procfs.total(used) if self._has_followed else None)

    @property
    def mark(self) -> tuple[int, int]:
        """How far the trace has come, for `trace`."""
        return len(self._rows), len(self._sampler.rows)

    def trace(self, whole: bool, usage: Usage | None, since: tuple[int, int] = (0, 0)) -> Trace:
        """Returns what was traced since a `mark`. Raises an error if ptrace was refused."""
        if self._refusal and not self._rows:
            raise SyscostError(f"ptrace was refused ({os.strerror(self._refusal)}).")
        calls = pd.DataFrame(self._rows[since[0] :], columns=_CALL_COLUMNS)
        samples = pd.DataFrame(self._sampler.rows[since[1] :], columns=_SAMPLE_COLUMNS)
        counts = Counter(calls["name"]), Counter(calls["name"][calls["by_shim"].astype(bool)])
        return Trace(
            *counts, whole, usage, calls.dropna(subset="result").astype({"result": float}), samples
        )

    def _seize(self, processes: list[int]) -> None:
        """Attaches to their threads, except those that are stopped or that it could harm."""
        for thread, state in (each for p in processes for each in procfs.threads(p).items()):
            if thread in self._threads or state in "Tt":
                continue
            number = procfs.read_file(thread, "syscall").partition(" ")[0]
            if self._interrupts and number.isdecimal() and call_name(int(number)) in _FRAGILE_CALLS:
                continue
            if not _ptrace(_SEIZE, thread, 0, self._options):
                self._threads[thread] = _Thread(interrupted=self._interrupts)
                if self._interrupts:
                    _ptrace(_INTERRUPT, thread)
            elif ctypes.get_errno() != errno.ESRCH:
                self._refusal = ctypes.get_errno()

    def _time_ns(self, thread: int) -> tuple[int, int]:
        """Returns a thread's `_schedstat`, or no time once sampling has write-protected pages.

        From then on, a time may hold the faults that this causes.
        """
        is_spoilt = self._sampler.has_cleared_bits and memory.flush_write_protects()
        return (-1, 0) if is_spoilt else _schedstat(thread)

    def _entered(self, thread: int, state: _Thread, name: str, address: int) -> None:
        if (code := self._code_at.get(address)) is None:
            word = _ptrace(_PEEKTEXT, thread, address)
            code = self._code_at[address] = word.to_bytes(8, "little", signed=True)
        # The first call after an interruption may only be the old one, restarted.
        if state.interrupted or _FOR_THE_SHIM in code:
            state.interrupted, state.row, state.left_ns = False, None, -1
            return
        now, state.turns = self._time_ns(thread)
        gap_ns = now - state.left_ns if min(now, state.left_ns) >= 0 else -1
        arguments = self._info[4:8]
        row = {
            "name": name,
            "by_shim": _FOR_THE_PROGRAM in code,
            "thread": thread,
            "gap_ns": gap_ns,
            "arguments": arguments,
            "file": _kind_of_file(thread, arguments[0]) if name in (*READING, *WRITING) else "",
        }
        self._rows.append(row)
        is_disturbed = self._sampler.at_entry(thread, now if now >= 0 else _schedstat(thread)[0])
        state.row, state.entered_ns = row, -1 if is_disturbed else now

    def _left(self, thread: int, state: _Thread, result: int) -> None:
        if row := state.row:
            state.left_ns, turns = self._time_ns(thread) if state.entered_ns >= 0 else (-1, 0)
            call_ns = state.left_ns - state.entered_ns if state.left_ns >= 0 else -1
            # One turn is for going on from the tracer's stop.
            row |= {"result": result, "call_ns": call_ns, "slept": turns > state.turns + 1}
            if row["name"] in ("open", "openat") and result >= 0:
                row["file"] = _file(thread, result)
            if state.left_ns >= 0 and len(self._rows) % _CALLS_PER_EMPTY_STOP == 1:
                state.stopping_after = row
                _ptrace(_INTERRUPT, thread)
            state.row = None

    def _time_empty_stop(self, thread: int, state: _Thread, row: dict[str, Any]) -> None:
        """Notes the CPU time of a stop that came before the thread ran any more of its own code.

        That time varies tenfold with where the tracer runs and how fast an idle CPU wakes, so no
        other trace can tell it. The call is over by then, so this interrupts nothing.
        """
        now, _ = self._time_ns(thread)
        row["stop_ns"], state.left_ns = now - state.left_ns, now

    def _handle_a_stop(self) -> bool:
        """Notes what one stopped thread is doing, and lets it go on. Returns whether one was."""
        try:
            thread, status = os.waitpid(-1, _OWN_TRACEES | os.WNOHANG)
        except ChildProcessError:
            return False
        if not (thread and os.WIFSTOPPED(status)):
            self._threads.pop(thread, None)
            return bool(thread)
        received, event, info = os.WSTOPSIG(status), status >> 16, self._info
        state, let_go = self._threads.setdefault(thread, _Thread()), not self.is_on
        after, state.stopping_after = state.stopping_after, None
        if event == _EVENT_STOP:
            # With any other signal, someone else has stopped it, and it must stay stopped.
            let_go |= received != signal.SIGTRAP
            if received == signal.SIGTRAP and state.interrupted:
                _undo_interruption(thread)
            elif after:
                self._time_empty_stop(thread, state, after)
        elif event in (_EVENT_FORK, _EVENT_VFORK) and not self._interrupts:
            # A traced thread is woken even by a SIGCHLD that it ignores, which cuts calls short.
            let_go |= not procfs.has_sigchld(thread, "SigCgt")
            self.has_let_a_parent_go |= let_go
        elif received == signal.SIGTRAP | 0x80:
            received = 0
            _ptrace(_GET_SYSCALL_INFO, thread, ctypes.sizeof(info), ctypes.addressof(info))
            if info[0] & 0xFF == 1:
                name = call_name(info[3], _32_BIT_TABLES.get(info[0] >> 32 & 0xFFFFFFFF, ""))
                if self.is_on:
                    self._entered(thread, state, name, info[1])
                # A thread that is let go as it enters a call takes that for a signal, as EINTR.
                let_go = self._options == _THREADS_ONLY and name in ("execve", "execveat")
            else:
                self._left(thread, state, info[3])
        if let_go:
            del self._threads[thread]
            self._sampler.give_up()
        self._has_followed = True
        _ptrace(_DETACH if let_go else _SYSCALL, thread, 0, 0 if event else received)
        return True
