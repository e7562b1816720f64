"""A script that starts one command, and outlives everything that the command starts.

It adopts orphans, so each process of the command is its child when it is ended, and no process
number can have passed to a stranger. It imports as little as it can, so that it starts
at once: that is why its orders and its report are marshalled, and not JSON.
"""

from __future__ import annotations

import contextlib
import ctypes
import marshal
import mmap
import os
import resource
import signal
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SET_PDEATHSIG, _SET_CHILD_SUBREAPER = 1, 36
_TRACEME, _SYSCALL, _SETOPTIONS, _GET_SYSCALL_INFO = 0, 24, 0x4200, 0x420E
_SEIZE, _INTERRUPT = 0x4206, 0x4207
# Mark syscall stops, follow forks, vforks, clones and execs, and kill them all with the tracer.
_TRACE_OPTIONS = 0x1F | 1 << 20
_ALL_CHILDREN = 0x40000000
_GRACE_S, _RETRY_S = 1.0, 0.02
# Counted and not timed, so that a pause of the whole machine cannot use them up.
_MOST_KILLS = 100
_USUAL_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT)

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long] * 4
_libc.prctl.argtypes = [ctypes.c_int, ctypes.c_long]


def _children(of: int) -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
            if int(stat.read().rpartition(b")")[2].split()[1]) == of:
                found.append(int(name))
    return found


class _Stopper:
    """Asks each child to end, and kills those that have not after a grace period."""

    def __init__(self) -> None:
        self.since: float | None = None
        self._asked: set[int] = set()
        self._kills = 0
        for number in (signal.SIGTERM, signal.SIGALRM):
            signal.signal(number, self.stop)

    def stop(self, *_: object) -> None:
        self.since = self.since or time.monotonic()
        waited, children = time.monotonic() - self.since, _children(os.getpid())
        self._kills += waited > _GRACE_S
        if self._kills > _MOST_KILLS:
            raise TimeoutError(f"process {children} could not be ended")
        for child in children:
            with contextlib.suppress(OSError):
                if waited > _GRACE_S or child not in self._asked:
                    os.kill(child, signal.SIGKILL if waited > _GRACE_S else signal.SIGTERM)
        self._asked.update(children)
        signal.setitimer(signal.ITIMER_REAL, _RETRY_S)


class _Tracer:
    """Counts every syscall by its number, in a file that the probe reads meanwhile."""

    def __init__(self, path: str) -> None:
        self._counts = memoryview(mmap.mmap(os.open(path, os.O_RDWR), 0)).cast("Q")
        self._info = (ctypes.c_uint64 * 11)()
        self._known: set[int] = set()

    def attach(self, parent: int) -> int:
        """Starts to trace every thread of every descendant. Returns the errno of a refusal."""
        refusal = 0
        for child in _children(parent):
            with contextlib.suppress(OSError):
                for thread in map(int, os.listdir(f"/proc/{child}/task")):  # noqa: PTH208
                    if _libc.ptrace(_SEIZE, thread, 0, _TRACE_OPTIONS):
                        refusal = ctypes.get_errno()
                    else:
                        self._known.add(thread)
                        _libc.ptrace(_INTERRUPT, thread, 0, 0)
            refusal = self.attach(child) or refusal
        return 0 if self._known else refusal

    def resume(self, process: int, status: int) -> None:
        received = os.WSTOPSIG(status)
        if process not in self._known:  # Its first stop is the tracer's own doing.
            self._known.add(process)
            _libc.ptrace(_SETOPTIONS, process, 0, _TRACE_OPTIONS)
            received = 0
        elif received == signal.SIGTRAP | 0x80:
            info = self._info
            known = _libc.ptrace(_GET_SYSCALL_INFO, process, 88, ctypes.addressof(info)) > 0
            if known and info[0] & 0xFF == 1 and info[3] < len(self._counts):
                self._counts[info[3]] += 1
            received = 0
        _libc.ptrace(_SYSCALL, process, 0, 0 if status >> 16 else received)


def _start(orders: dict[str, Any]) -> int:
    command, environment = orders["command"], orders["environment"]
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in (0, 1)]
    # In a group of its own, so that a script's `kill 0` does not reach this process.
    if not orders["traced_from_start"]:
        return os.posix_spawnp(
            command[0],
            command,
            environment,
            file_actions=quiet,
            setsigdef=_USUAL_SIGNALS,
            setpgroup=0,
        )
    if child := os.fork():
        return child
    try:
        os.setpgid(0, 0)
        for stream in (0, 1):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        for number in _USUAL_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        if _libc.ptrace(_TRACEME, 0, 0, 0):
            raise OSError(f"ptrace was refused ({os.strerror(ctypes.get_errno())})")
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
    os._exit(126)


def _reads_and_writes(path: str) -> int:
    with open(path) as counts:  # noqa: PTH123
        return sum(int(line.split()[1]) for line in counts if line.startswith("sysc"))


def _supervise(orders: dict[str, Any], report: dict[str, Any]) -> None:
    stopper = _Stopper()
    tracer = _Tracer(orders["trace"]) if orders["trace"] else None

    def start_tracing(*_: object) -> None:
        if tracer and (refusal := tracer.attach(os.getpid())):
            report["error"] = f"ptrace was refused ({os.strerror(refusal)})"
            stopper.stop()

    signal.signal(signal.SIGUSR1, start_tracing)
    started, first = time.monotonic(), _start(orders)
    print("started", flush=True)
    with contextlib.suppress(ChildProcessError):
        while True:
            process, status = os.waitpid(-1, _ALL_CHILDREN)
            if tracer and os.WIFSTOPPED(status):
                tracer.resume(process, status)
            elif process == first and stopper.since is None:
                report["status"] = os.waitstatus_to_exitcode(status)
                if report["status"]:
                    stopper.stop()
    report |= {"elapsed_s": time.monotonic() - started, "stopped": stopper.since is not None}


def _clear_up_if_abandoned(orders: dict[str, Any]) -> bool:
    """A probe that was killed cannot remove its own folder."""
    abandoned = bool(os.getppid() != orders["parent"])
    if abandoned and orders["folder"]:
        import shutil

        shutil.rmtree(orders["folder"], ignore_errors=True)
    return abandoned


def main() -> None:
    orders = marshal.load(sys.stdin.buffer)
    _libc.prctl(_SET_CHILD_SUBREAPER, 1)
    _libc.prctl(_SET_PDEATHSIG, signal.SIGTERM)
    if _clear_up_if_abandoned(orders):
        return
    report: dict[str, Any] = {"status": None}
    try:
        _supervise(orders, report)
    except OSError as error:
        report["error"] = error.strerror or str(error)
    for number in (signal.SIGTERM, signal.SIGALRM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    if _clear_up_if_abandoned(orders):
        return

    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    report |= {
        "cpu_s": usage.ru_utime + usage.ru_stime,
        "switches": usage.ru_nvcsw + usage.ru_nivcsw,
        "faults": usage.ru_minflt + usage.ru_majflt,
        "reads_and_writes": 0,
    }
    with contextlib.suppress(OSError):  # The process's count includes its reaped children's.
        both, own = (_reads_and_writes(f"/proc/{name}/io") for name in ("self", "thread-self"))
        report["reads_and_writes"] = max(both - own, 0)
    print("report", marshal.dumps(report).hex(), flush=True)


if __name__ == "__main__":
    main()
