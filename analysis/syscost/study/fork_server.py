"""Has Jupyter take its kernels from a fork server, which saves each of them seconds of imports."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psutil
from jupyter_client.connect import KernelConnectionInfo
from jupyter_client.provisioning.local_provisioner import LocalProvisioner

from syscost.study import kernel_launcher

LAUNCHER = [sys.executable, "-P", "-m", kernel_launcher.__name__]


class ForkServer:
    """The process that forks the kernels. They end within a second of it."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._one_at_a_time = threading.Lock()
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        self._process = subprocess.Popen(
            LAUNCHER, env=environment, text=True, start_new_session=True, **pipes
        )

    def fork(self, **order: object) -> int:
        """Returns the pid of a new kernel. Raises a RuntimeError if the server has died."""
        assert self._process.stdin and self._process.stdout
        with self._one_at_a_time, suppress(OSError, ValueError):
            print(json.dumps(order), file=self._process.stdin, flush=True)
            return int(self._process.stdout.readline())
        raise RuntimeError("the fork server has died")

    def close(self) -> None:
        self._process.kill()
        with self._one_at_a_time, suppress(OSError):
            self._process.__exit__(None, None, None)


class _ForkedKernel:
    """As much of `subprocess.Popen` as Jupyter uses, for a process that is the server's child."""

    stdin = stdout = stderr = None

    def __init__(self, pid: int) -> None:
        self.pid, self._process = pid, psutil.Process(pid)

    def poll(self) -> int | None:
        with suppress(psutil.Error):
            if self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE:
                return None
        return 1

    # Jupyter waits only once `poll` has seen the end.
    wait = poll

    def send_signal(self, number: int) -> None:
        with suppress(psutil.Error):
            self._process.send_signal(number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


class ForkingProvisioner(LocalProvisioner):
    """Launches a kernel by asking its `server` to fork one."""

    server: ForkServer

    async def launch_kernel(self, cmd: list[str], **kwargs: Any) -> KernelConnectionInfo:
        self.pid = self.pgid = self.server.fork(
            arguments=cmd[len(LAUNCHER) :],
            cwd=os.path.abspath(kwargs["cwd"]),  # noqa: PTH100
            env=kwargs["env"],
            log=kwargs["stderr"].name,
        )
        self.process = _ForkedKernel(self.pid)  # type: ignore[assignment]
        return self.connection_info
