"""A command that runs under the launcher, and all the processes that it has started."""

import contextlib
import fcntl
import marshal
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil

from syscost.errors import SyscostError
from syscost.probing.usage import Usage, usage_of

_LAUNCHER = Path(__file__).with_name("launcher.py")
_COMPLAINT_BYTES, _TRIM_EVERY_S = 600, 0.2


class Life(NamedTuple):
    """The whole life of all the command's processes."""

    usage: Usage
    elapsed_s: float
    # Whether it had to be ended.
    stopped: bool


class Launched:
    """Leaving the `with` block ends every process that is left."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        trace: Path | None = None,
        traced_from_start: bool = False,
        folder: str | None = None,
    ) -> None:
        """`trace` is the file for the tracer's counts. `folder` goes if this process is killed."""
        self._name = Path(command[0]).name
        orders = {
            "command": list(command),
            "environment": dict(environment),
            "trace": str(trace) if trace else None,
            "traced_from_start": traced_from_start,
            "folder": folder,
            "parent": os.getpid(),
        }
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._last_errors = b""
        fcntl.fcntl(self._errors, fcntl.F_SETFL, os.O_APPEND)
        # In a session of its own, where Ctrl-C cannot reach it and it cannot take the terminal.
        with tempfile.TemporaryFile(buffering=0) as written:
            written.write(marshal.dumps(orders))
            written.seek(0)
            self._launcher = subprocess.Popen(
                [sys.executable, "-I", "-S", _LAUNCHER],
                stdin=written,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                bufsize=0,
                start_new_session=True,
            )
        assert self._launcher.stdout
        self._output = self._launcher.stdout
        try:
            self._said = self._output.readline()
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.ask_to_end()
        self._launcher.wait()
        self._output.close()
        self._errors.close()

    def fileno(self) -> int:
        """Readable once the command has ended."""
        return self._output.fileno()

    def ask_to_end(self) -> None:
        self._launcher.send_signal(signal.SIGTERM)

    def processes(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self._launcher.pid).children(recursive=True)
        return []

    def start_tracing(self) -> None:
        self._launcher.send_signal(signal.SIGUSR1)

    def usage(self) -> Usage:
        """So far. It lacks the switches of threads and processes that have already ended."""
        return usage_of([process.pid for process in self.processes()], self._launcher.pid)

    def is_asleep(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return all(p.status() == psutil.STATUS_SLEEPING for p in self.processes())
        return False

    def wants_a_cpu(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return any(p.status() == psutil.STATUS_RUNNING for p in self.processes())
        return False

    def finish(self) -> Life:
        """Ends the command if it is still running. It is an error if it failed by itself."""
        self.ask_to_end()
        _, reported, digits = (self._said + self._output.read()).partition(b"report ")
        if not reported:
            raise SyscostError(f"The launcher of {self._name} died.{self._complaint()}")
        report: dict[str, Any] = marshal.loads(bytes.fromhex(digits.decode()))
        if "error" in report:
            raise SyscostError(f"Cannot run {self._name}: {report['error']}.")
        if status := report["status"]:
            how = f"exit status {status}" if status > 0 else f"signal {signal.strsignal(-status)}"
            raise SyscostError(f"{self._name} failed, with {how}.{self._complaint()}")
        usage = Usage(*(report[name] for name in Usage._fields))
        return Life(usage, report["elapsed_s"], report["stopped"])

    def trim_errors(self) -> bytes:
        """Keeps only the end of its standard error, which could otherwise fill the disk."""
        file = self._errors.fileno()
        if size := os.fstat(file).st_size:
            latest = os.pread(file, _COMPLAINT_BYTES, max(size - _COMPLAINT_BYTES, 0))
            self._last_errors = (self._last_errors + latest)[-_COMPLAINT_BYTES:]
            os.ftruncate(file, 0)
        return self._last_errors

    def _complaint(self) -> str:
        text = self.trim_errors().decode(errors="replace")
        words = "".join(c if c.isprintable() else " " for c in text).strip()
        return f" It said: {words}" if words else ""


def any_ends(commands: Sequence[Launched], within_s: float) -> bool:
    poller, deadline = select.poll(), time.monotonic() + within_s
    for command in commands:
        poller.register(command, select.POLLIN)
    while (left_s := deadline - time.monotonic()) > _TRIM_EVERY_S:
        if poller.poll(_TRIM_EVERY_S * 1000):
            return True
        for command in commands:
            command.trim_errors()
    return bool(poller.poll(max(left_s, 0) * 1000))
