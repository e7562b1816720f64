"""One command under the starter (kernels_c/launch), with all the processes that it has started."""

import contextlib
import importlib.util
import math
import os
import select
import signal
import struct
import subprocess
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from syscost.core.errors import SyscostError
from syscost.core.installation import build_remedy
from syscost.core.units import KIB, counted
from syscost.programs.launch import procfs
from syscost.programs.launch.procfs import Usage
from syscost.programs.launch.secrets import mask

# The orders of `obey` in starter.c.
GO, SEAL, TREAT_AS_WRITER, TERMINATE, KILL, END, QUIT = "gswtkeq"
_NAMED_FILES = 5
# From here up, shells and wrappers report that a command could not be run, or was killed.
_LEAST_WRAPPER_STATUS = 125
# A struct perf_event_attr for the task clock: off until the exec, inherited, and for any user.
_TASK_CLOCK = struct.pack("=IIQ24xQ16x", 1, 64, 1, 1 | 1 << 1 | 1 << 5 | 1 << 6 | 1 << 12)


@dataclass(frozen=True)
class Effects:
    """What the watch saw. It is true if the command may have changed things outside its folder."""

    files: tuple[str, ...] = ()
    connections: tuple[str, ...] = ()
    # Other calls that reach outside, such as a signal to another process.
    calls: tuple[str, ...] = ()
    # Why that may not be all, as what the command does.
    hidden: tuple[str, ...] = ()
    # The rest change nothing. They are the fixed addresses that it bound; whether it asked or chose
    # its CPUs; and whether it has the kernel reap its children, which rusage then misses.
    addresses: tuple[str, ...] = ()
    reads_affinity: bool = False
    sets_affinity: bool = False
    ignores_children: bool = False

    def __bool__(self) -> bool:
        return any((self.files, self.connections, self.calls, self.hidden))

    def with_load(self, load: "Effects") -> "Effects":
        names = ("files", "connections", "calls", "hidden", "addresses")
        return replace(self, **{name: getattr(self, name) + getattr(load, name) for name in names})

    def __str__(self) -> str:
        """Returns what follows the command's name in a sentence."""
        files, more = ", ".join(self.files[:_NAMED_FILES]), len(self.files) - _NAMED_FILES
        clauses = [f"writes {files}"] if files else []
        clauses += [f"writes at least {counted(more, 'more file')}"] if more > 0 else []
        clauses += [f"connects to {address}" for address in self.connections[:2]]
        clauses += [f"reaches outside itself with {call}" for call in self.calls[:2]]
        clauses += [f"{cause}, so what it changes cannot be seen" for cause in self.hidden[:1]]
        return mask(" and ".join(clauses))


class Life(NamedTuple):
    """The whole life of all a command's processes."""

    usage: Usage
    elapsed_s: float
    # Of the largest process.
    peak_bytes: int
    # Whether syscost ended it.
    stopped: bool
    # How many of its calls the watch held.
    held_calls: int = 0
    # A digest of its standard output, its exit status, and whether a complaint came with that.
    digest: str = ""


class RunFailed(SyscostError):
    """A command failed. `cause` says how, without its standard error, and so may be stored."""

    def __init__(self, cause: str, said: str = "") -> None:
        super().__init__(f"{cause} It said: {said}" if said else cause)
        self.cause, self.said = cause, said


class RunHung(RunFailed):
    """A command did not end, or did nothing. Unlike a failure, that is not the watch's doing."""


def starter_path() -> str:
    found = importlib.util.find_spec("syscost._starter")
    if not (found and found.origin):
        raise SyscostError(f"The program that starts your command is not built. {build_remedy()}")
    return found.origin


class Started:
    """A command that has been set up, and waits for the order to go."""

    def __init__(
        self,
        name: str,
        words: Sequence[str],
        environment: Mapping[str, str],
        passed: Sequence[int],
        ok_status: Sequence[int] | None,
    ) -> None:
        """`words` are the starter's. `ok_status` is None if the user cannot accept any other."""
        self.name, self._ok_status = name, ok_status
        self.is_server = "-S" in words[: words.index("--")]
        self._said: dict[str, list[str]] = defaultdict(list)
        self._unread, self._clock = b"", -1
        # In a session of its own, where Ctrl-C cannot reach it and it cannot take the terminal.
        self._starter = subprocess.Popen(
            [starter_path(), *words],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=passed,
            bufsize=0,
            start_new_session=True,
        )
        assert self._starter.stdin and self._starter.stdout
        self.orders, self._reports = self._starter.stdin, self._starter.stdout

    def fileno(self) -> int:
        return self._reports.fileno()

    def hear(self) -> None:
        """Waits for more of the starter's report."""
        if not (more := os.read(self.fileno(), 1 << 20)):
            self._said["died"].append("")
        *lines, self._unread = (self._unread + more).split(b"\n")
        for kind, _, rest in (line.decode().partition(" ") for line in lines):
            self._said[kind].append(rest)

    def _reply(self, kind: str) -> str:
        while not self._said[kind]:
            if self._said["died"]:
                raise RunFailed(self._refusal() or f"The starter of {self.name} died.")
            self.hear()
        return self._said[kind].pop()

    def texts(self, kind: str) -> tuple[str, ...]:
        """Returns the lines of one kind. `output` and `errors` are the ends of those streams."""
        return tuple(bytes.fromhex(text).decode(errors="replace") for text in self._said[kind])

    def order(self, letter: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            self.orders.write(letter.encode())

    def await_ready(self, with_clock: bool = False) -> int:
        """Returns the id of its first process. A clock counts children that nobody waits for."""
        first = int(self._reply("ready"))
        if with_clock:
            self._clock = procfs.syscall("perf_event_open", _TASK_CLOCK, first, -1, -1, 8)
        return first

    def seal(self) -> tuple[bool, bool]:
        """Bars it from changing anything outside, if it has not yet: it would be killed instead.

        Returns whether that was done, and whether it may now be ended.
        """
        self.order(SEAL)
        sealed, may_end = map(int, self._reply("sealed").split())
        return bool(sealed), bool(may_end)

    def close(self) -> None:
        self.order(QUIT)
        self.orders.close()
        self._reports.close()
        self._starter.wait()
        if self._clock >= 0:
            os.close(self._clock)

    @property
    def has_ended(self) -> bool:
        return bool(self._said["ended"] or self._said["died"])

    @property
    def exit_code(self) -> int | None:
        """That of its first process, if that ended by itself. A signal's is negative."""
        return next((os.waitstatus_to_exitcode(int(s)) for s in self._said["exited"]), None)

    @property
    def has_failed(self) -> bool:
        return self.exit_code not in (None, 0, *(self._ok_status or ()))

    @property
    def effects(self) -> Effects:
        causes = (os.strerror(int(number)) for number in self._said["unwatched"])
        refused = (f"runs on a kernel that refuses the watch ({cause})" for cause in causes)
        files, connections, calls, hidden, addresses = map(
            self.texts, ("file", "connection", "call", "hidden", "address")
        )
        habits = (
            bool(self._said[kind]) for kind in ("reads_affinity", "sets_affinity", "unwaited")
        )
        return Effects(files, connections, calls, (*hidden, *refused), addresses, *habits)

    @property
    def clock_s(self) -> float:
        """The CPU time of every process that it has had, or NaN if it has no clock."""
        return (
            struct.unpack("=Q", os.read(self._clock, 8))[0] / 1e9 if self._clock >= 0 else math.nan
        )

    def is_starter_busy(self) -> bool:
        """Returns whether the starter wants a CPU, as it does while it holds the command up."""
        return "R" in procfs.threads(self._starter.pid).values()

    def processes(self) -> list[int]:
        return procfs.descendants(self._starter.pid)

    def usage(self) -> Usage:
        """Returns what it has used so far, without the switches of threads that have ended."""
        living = map(procfs.usage_of, self.processes())
        return procfs.total([*living, procfs.usage_of(self._starter.pid, own=False)])

    def life(self) -> Life:
        """Returns what it used, once it has ended."""
        if not self._said["ended"]:
            raise RunFailed(f"The starter of {self.name} died.")
        stopped, elapsed_ns, setup_ns, user_us, system_us, peak, faults, switches, held = map(
            int, self._said["ended"][0].split()
        )
        own = max(1 - setup_ns / 1e3 / max(user_us + system_us, 1), 0.01) / 1e6
        calls = procfs.usage_of(self._starter.pid, own=False).reads_and_writes
        user_s, system_s, code = user_us * own, system_us * own, self.exit_code
        digest = f"{self._said['digest'][0]} {code} {bool(code) and any(self.texts('errors'))}"
        usage = Usage(user_s + system_s, user_s, system_s, switches, faults, calls)
        return Life(usage, elapsed_ns / 1e9, peak * KIB, bool(stopped), held, digest)

    def _refusal(self) -> str | None:
        for number, _, what in (line.partition(" ") for line in self._said["refused"]):
            cause = os.strerror(int(number))
            return f"{self.name} could not be started. The kernel refused {what}: {cause}."
        return None

    def check(self, secrets: set[str]) -> None:
        """Raises an error if it failed, or if the kernel refused to set it up."""
        if refusal := self._refusal():
            raise RunFailed(refusal)
        if not self.has_failed:
            return
        if (code := self.exit_code or 0) in (-signal.SIGSYS, 128 + signal.SIGSYS):
            how = "was killed by a seccomp filter, for a call that it forbids."
        elif code < 0:
            why = ", as when memory runs out" if code == -signal.SIGKILL else ""
            how = f"was ended by signal {-code} ({signal.strsignal(-code)}){why}."
        else:
            how = f"failed, with exit status {code}."
            if self._ok_status is not None and code < _LEAST_WRAPPER_STATUS:
                how += f" If that is normal, give --ok-status {code} (ok_status= in Python)."
        text = mask("".join(self.texts("errors")), secrets)[-600:]
        said = "".join(c if c.isprintable() else " " for c in text).strip()
        raise RunFailed(f"{self.name} {how}", said)


def listen(commands: Sequence[Started], within_s: float) -> None:
    """Hears the next report of any of them, or waits that long."""
    running, poller = {c.fileno(): c for c in commands if not c.has_ended}, select.poll()
    for descriptor in running:
        poller.register(descriptor, select.POLLIN)
    # poll counts in whole milliseconds.
    if not (ready := poller.poll(int(max(within_s, 0) * 1000))) and 0 < within_s < 0.001:
        time.sleep(within_s)
    for descriptor, _ in ready:
        running[descriptor].hear()
