"""The serial link to the program inside a guest, and what the console says when it fails."""

import os
import re
import select
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from syscost.errors import SyscostError

_TICK_S = 0.25
# QEMU writes a byte at a time, and waking a reader for each would slow it severalfold.
_GATHER_S = 0.01
_LOG_LINES, _LOG_BYTES = 12, 1 << 16


class GuestError(SyscostError):
    """A guest hung, panicked or never started."""


def _last_lines(log: IO[bytes]) -> list[str]:
    size = os.fstat(log.fileno()).st_size
    text = os.pread(log.fileno(), _LOG_BYTES, max(size - _LOG_BYTES, 0)).decode(errors="replace")
    # Without control characters, which would drive the user's terminal.
    lines = (re.sub(r"[\x00-\x1f\x7f-\x9f]", "", line).rstrip() for line in text.splitlines())
    return [line for line in lines if line]


class Link:
    """Bytes to and from a guest, each within the time last allowed."""

    def __init__(
        self,
        process: "subprocess.Popen[bytes]",
        console: IO[bytes],
        complaints: IO[bytes],
        accel: str,
        cmdline: str,
        tick: Callable[[], None],
    ) -> None:
        assert process.stdin and process.stdout
        self._to_guest, self._from_guest = process.stdin.fileno(), process.stdout.fileno()
        self._console, self._complaints = console, complaints
        self._process, self._accel, self._cmdline, self._tick = process, accel, cmdline, tick
        self._received = bytearray()
        self._task, self._allowed_s, self._deadline = "", 0.0, 0.0
        os.set_blocking(self._to_guest, False)

    def pin(self, cpus: Sequence[int]) -> None:
        for thread in Path(f"/proc/{self._process.pid}/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cpus)

    def end(self) -> None:
        self._process.kill()

    def allow(self, seconds: float, task: str) -> None:
        self._task, self._allowed_s, self._deadline = task, seconds, time.monotonic() + seconds

    def send(self, data: bytes) -> None:
        while data:
            self._wait_for(self._to_guest, select.POLLOUT)
            try:
                data = data[os.write(self._to_guest, data) :]
            except BrokenPipeError:
                raise self._ended() from None

    def read(self, size: int) -> bytes:
        while len(self._received) < size:
            self._receive()
        data = bytes(self._received[:size])
        del self._received[:size]
        return data

    def read_line(self) -> bytes:
        while b"\n" not in self._received:
            self._receive()
        return self.read(self._received.index(b"\n") + 1)

    def _receive(self) -> None:
        self._wait_for(self._from_guest, select.POLLIN)
        time.sleep(_GATHER_S)
        if not (data := os.read(self._from_guest, 1 << 16)):
            raise self._ended()
        self._received += data

    def _wait_for(self, pipe: int, event: int) -> None:
        poller = select.poll()
        poller.register(pipe, event)
        while time.monotonic() < self._deadline:
            if poller.poll(_TICK_S * 1000):
                return
            self._tick()
        other = "use --accel tcg, since KVM can hang inside another virtual machine"
        raise self.failure(
            f"did not {self._task} within {self._allowed_s:.3g} s",
            f"Raise --timeout, or {other if self._accel == 'kvm' else 'check that command line'}.",
        )

    def _ended(self) -> GuestError:
        console = _last_lines(self._console)
        if panic := next((line for line in console if "Kernel panic" in line), None):
            return self.failure(
                f"panicked ({panic.partition('not syncing: ')[2] or panic})",
                "Check that command line. The kernel needs an initramfs, devtmpfs and the 8250 "
                "serial driver built in, as distributions' kernels have.",
            )
        remedy = "try --accel tcg" if self._accel == "kvm" else "that QEMU works"
        return self.failure(
            f"ended before it could {self._task}", f"Check the kernel image, and {remedy}."
        )

    def failure(self, what: str, remedy: str) -> GuestError:
        """An error with the end of what the machine printed."""
        which = repr(self._cmdline) if self._cmdline else "the kernel's defaults"
        cause = f"The {self._accel.upper()} guest with {which} {what}. {remedy}"
        console = _last_lines(self._console)[-_LOG_LINES:]
        lines = ["The console log ends:" if console else "The console log is empty."]
        lines += [f"  {line}" for line in console]
        if complaints := _last_lines(self._complaints)[-_LOG_LINES:]:
            lines += ["QEMU said:", *(f"  {line}" for line in complaints)]
        return GuestError("\n".join([cause, *lines]))
