"""A command that runs under the launcher, and all the processes that it has started."""

import contextlib
import marshal
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil

from syscost.errors import SyscostError

_LAUNCHER = Path(__file__).with_name("launcher.py")
_COMPLAINT_BYTES = 600


class Totals(NamedTuple):
    """What the kernel counted over the whole life of all the command's processes."""

    elapsed_s: float
    cpu_s: float
    switches: int
    faults: int
    reads_and_writes: int | None
    # Whether it had to be ended.
    stopped: bool


class Launched:
    """Leaving the `with` block ends every process that is left."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], trace: Path | None = None
    ) -> None:
        self._name = Path(command[0]).name
        orders = {
            "command": list(command),
            "environment": dict(environment),
            "trace": str(trace) if trace else None,
            "parent": os.getpid(),
        }
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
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

    def cpu_seconds(self) -> float:
        """So far, in the kernel's coarse ticks."""
        total = 0.0
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])
        return total

    def is_asleep(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return all(p.status() == psutil.STATUS_SLEEPING for p in self.processes())
        return False

    def finish(self) -> Totals:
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
        return Totals(*(report[name] for name in Totals._fields))

    def _complaint(self) -> str:
        self._errors.seek(max(self._errors.seek(0, os.SEEK_END) - _COMPLAINT_BYTES, 0))
        text = self._errors.read().decode(errors="replace")
        words = "".join(c if c.isprintable() else " " for c in text).strip()
        return f" It said: {words}" if words else ""


def any_ends(commands: Sequence[Launched], within_s: float) -> bool:
    poller = select.poll()
    for command in commands:
        poller.register(command, select.POLLIN)
    return bool(poller.poll(max(within_s, 0) * 1000))
