"""Executes notebooks, each in a Jupyter kernel of its own, against a folder of runs."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError
from nbformat import NotebookNode

from syscost.core.errors import SyscostError
from syscost.core.installation import NOTEBOOKS, REFERENCE_RUNS
from syscost.host.limits import memory_headroom
from syscost.results.recording import Recording, Use, read_uses
from syscost.study import kernel_launcher
from syscost.study.fork_server import LAUNCHER, ForkingProvisioner, ForkServer
from syscost.study.notebooks import code_cells, read_notebook, tidy, with_source

# Takes a line of progress for the user.
Say = Callable[[str], None]

_CELL_TIMEOUT_S = 600
# A cell that measures may be given an hour's budget.
_MEASURING_TIMEOUT_S = 4000
# How many kernels may run at once, and the memory to allow for each.
_MOST_KERNELS, _KERNEL_BYTES = 3, 512 << 20
# A Unix socket's whole path must fit in about 100 bytes.
_LONGEST_SOCKET_FOLDER = 80
_EXTENSION = "syscost._kernels"
# So that an output depends on neither the terminal nor the order of a set.
_ENVIRONMENT = {"COLUMNS": "100", "PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"}


def notebook_paths() -> list[Path]:
    """Returns the course's notebooks, in order."""
    return sorted(NOTEBOOKS.glob("*.ipynb"))


def solution_paths() -> list[Path]:
    """Returns the notebooks of worked solutions."""
    return sorted(NOTEBOOKS.glob("solutions/*.ipynb"))


@dataclass(frozen=True, eq=False)
class Task:
    """A notebook to execute, and how."""

    name: str
    notebook: NotebookNode
    # Its SOURCE, and the folder that its kernel starts in.
    source: str
    folder: Path
    recording: Recording | None = None
    # It times things, so nothing else may run meanwhile.
    alone: bool = False
    # The C extension is hidden from it, as on a machine that can only replay.
    without_extension: bool = False


def reference_replay(path: Path) -> Task:
    """Returns the task that gives a committed notebook its outputs, from the reference study."""
    recording = Recording(REFERENCE_RUNS)
    return Task(
        path.name, read_notebook(path), "reference", path.parent, recording, without_extension=True
    )


class Executed(NamedTuple):
    """A task's notebook with its outputs, and the runs that it used."""

    task: Task
    # Its charts have no pictures yet.
    notebook: NotebookNode
    # The runs that its cells made, and the study's own that they read.
    uses: list[Use]
    named: list[Use]


class _ThisInterpreter(KernelSpecManager):
    """Starts this Python as the kernel, whatever other kernels are installed."""

    def get_kernel_spec(self, *_args: Any, **_kwargs: Any) -> KernelSpec:
        command = [*LAUNCHER, "-f", "{connection_file}"]
        return KernelSpec(argv=command, language="python", display_name="Python 3")


def _manager(scratch: Path, server: ForkServer | None) -> AsyncKernelManager:
    """Returns a kernel's manager, which uses Unix sockets where it can, and otherwise TCP."""
    has_sockets = os.name == "posix" and len(os.fsencode(scratch)) <= _LONGEST_SOCKET_FOLDER
    address = {"transport": "ipc", "ip": str(scratch / "kernel")} if has_sockets else {}
    file = str(scratch / "kernel.json")
    manager = AsyncKernelManager(
        kernel_spec_manager=_ThisInterpreter(), connection_file=file, **address
    )
    if server:
        manager.provisioner = ForkingProvisioner(kernel_spec=manager.kernel_spec, parent=manager)
        manager.provisioner.server = server
    return manager


def _environment(task: Task, scratch: Path) -> dict[str, str]:
    recording = task.recording and replace(task.recording, log=scratch / "uses")
    return {
        **os.environ,
        **_ENVIRONMENT,
        **(recording.environment() if recording else {}),
        # Leaves out the user's start-up files, which a reader will not have.
        "IPYTHONDIR": str(scratch),
        # A kernel is killed, and so removes nothing that it made.
        "TMPDIR": str(scratch / "tmp"),
        kernel_launcher.HIDDEN_VARIABLE: _EXTENSION if task.without_extension else "",
    }


def _cause(error: Exception, log: Path) -> str:
    if isinstance(error, CellExecutionError):
        return f"{error.ename}: {error.evalue}"
    if isinstance(error, CellTimeoutError):
        return "The cell ran out of time."
    last_words = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-1:]
    return " ".join(["Its kernel died.", *last_words])


def _end_with_its_children(process: "subprocess.Popen[bytes]") -> None:
    """Kills a kernel's process group, which is its own and so out of Ctrl-C's reach."""
    if os.name == "posix":
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()


class _Executor:
    """Executes tasks from any thread, until it is stopped."""

    def __init__(self, say: Say) -> None:
        self._say = say
        self._managers: list[AsyncKernelManager] = []
        self._stopped = threading.Event()
        # Elsewhere, a process that has loaded these libraries cannot safely fork.
        self._server = ForkServer(os.environ | _ENVIRONMENT) if sys.platform == "linux" else None

    def execute(self, task: Task) -> Executed:
        """Executes a copy of the task's notebook. Raises a SyscostError if it fails."""
        how = ", alone, as it may measure" if task.alone else ""
        self._say(f"Executing {task.name}{how}")
        notebook = with_source(task.notebook, task.source)
        for cell in code_cells(notebook):
            cell.outputs, cell.execution_count = [], None
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            self._run(task, notebook, Path(folder))
            uses = read_uses(Path(folder) / "uses")
        tidy(notebook)
        own, named = [use for use in uses if not use.named], [use for use in uses if use.named]
        return Executed(task, notebook, own, named)

    def _run(self, task: Task, notebook: NotebookNode, scratch: Path) -> None:
        begun: list[str] = []

        def begin(cell: NotebookNode, **_: object) -> None:
            if self._stopped.is_set():
                raise RuntimeError("stopped")
            begun.append(cell.source)

        (scratch / "tmp").mkdir()
        self._managers.append(manager := _manager(scratch, self._server))
        client = NotebookClient(
            notebook,
            km=manager,
            timeout=_MEASURING_TIMEOUT_S if task.alone else _CELL_TIMEOUT_S,
            startup_timeout=_CELL_TIMEOUT_S,
            record_timing=False,
            store_widget_state=False,
            coalesce_streams=True,
            shutdown_kernel="immediate",
            on_cell_execute=begin,
            extra_arguments=["--HistoryManager.enabled=False"],
        )
        try:
            with (scratch / "log").open("wb") as log:
                streams = {"stdout": subprocess.DEVNULL, "stderr": log}
                environment = _environment(task, scratch)
                client.execute(cwd=str(task.folder), env=environment, cleanup_kc=True, **streams)
        except (CellExecutionError, CellTimeoutError, RuntimeError) as error:
            where = "before its first cell"
            if begun:
                where = f"in code cell {len(begun)} ({begun[-1].strip().splitlines()[0][:60]})"
            cause = _cause(error, scratch / "log")
            raise SyscostError(f"{task.name} failed {where}. {cause}") from None

    def stop(self) -> None:
        self._stopped.set()
        for manager in self._managers:
            if process := getattr(manager.provisioner, "process", None):
                _end_with_its_children(process)
        if self._server:
            self._server.close()


def _cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def execute_notebooks(
    tasks: Sequence[Task], say: Say = lambda _: None
) -> Generator[Executed, None, None]:
    """Executes the tasks, and yields each as it finishes.

    Those that must be alone go first, and none is yielded until they have all finished. The first
    failure, or an interrupt, ends them all.
    """
    fitting = room.bytes // _KERNEL_BYTES if (room := memory_headroom()) else _MOST_KERNELS
    pool = ThreadPoolExecutor(max(min(_MOST_KERNELS, _cpus(), fitting), 1))
    executor = _Executor(say)
    try:
        # In the pool too, since on the main thread nbclient would take over Ctrl-C.
        measured = [pool.submit(executor.execute, task).result() for task in tasks if task.alone]
        others = [pool.submit(executor.execute, task) for task in tasks if not task.alone]
        yield from measured
        yield from (future.result() for future in as_completed(others))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        executor.stop()
        pool.shutdown()
