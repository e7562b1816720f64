"""Executes a notebook against one source of runs."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from nbformat import NotebookNode

from syscost.errors import SyscostError
from syscost.resources import NOTEBOOKS

_SETTING = re.compile(r'^SOURCE = "[^"]*"', re.MULTILINE)
_CELL_TIMEOUT_S = 600
# Each takes about half a GiB.
_MOST_KERNELS = 3
# Altair's jsonschema loads this optional checker of addresses if JupyterLab has brought it along.
# No chart needs it, and it takes seconds to build its grammar.
_SKIP_SLOW_IMPORT = "__import__('sys').modules.setdefault('rfc3987_syntax', None)"


def notebook_paths() -> list[Path]:
    return sorted(NOTEBOOKS.glob("*.ipynb"))


def reads_a_study(path: Path) -> bool:
    """The other notebooks measure in their own cells, and so cannot be replayed."""
    cells = nbformat.read(path, as_version=4).cells
    return any(cell.cell_type == "code" and _SETTING.search(cell.source) for cell in cells)


def set_source(notebook: NotebookNode, source: str) -> None:
    """Changes the notebook's one setting: where its runs come from."""
    literal = '"' + source.replace("\\", "\\\\").replace('"', '\\"') + '"'
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.source = _SETTING.sub(lambda _: f"SOURCE = {literal}", cell.source)


def execute_notebook(path: Path, source: str, folder: Path) -> NotebookNode:
    """Returns the executed notebook, leaving the file alone. The kernel starts in `folder`."""
    notebook: NotebookNode = nbformat.read(path, as_version=4)
    set_source(notebook, source)
    with tempfile.TemporaryDirectory() as sockets:
        # With no folders to search, the kernel is this interpreter, whatever else is installed.
        manager = AsyncKernelManager(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            transport="ipc",
            ip=str(Path(sockets) / "kernel"),
        )
        client = NotebookClient(
            notebook,
            km=manager,
            timeout=_CELL_TIMEOUT_S,
            record_timing=False,
            extra_arguments=[f"--IPKernelApp.exec_lines={_SKIP_SLOW_IMPORT}"],
        )
        try:
            client.execute(cwd=str(folder), cleanup_kc=True)
        except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
            cause = (
                f"{error.ename}: {error.evalue}" if isinstance(error, CellExecutionError) else error
            )
            raise SyscostError(
                f"{path.name} failed in code cell {client.code_cells_executed}. {cause}"
            ) from None
    notebook.metadata["language_info"] = {"name": "python"}
    return notebook


def execute_notebooks(
    paths: Sequence[Path], source: str, folder: Path, say: Callable[[str], None]
) -> list[NotebookNode]:
    """Several at a time, so none of them may measure."""

    def execute(path: Path) -> NotebookNode:
        say(f"Executing {path.name}")
        return execute_notebook(path, source, folder)

    pool = ThreadPoolExecutor(min(_MOST_KERNELS, len(os.sched_getaffinity(0))))
    try:
        return list(pool.map(execute, paths))
    finally:
        pool.shutdown(cancel_futures=True)


def notebook_bytes(notebook: NotebookNode) -> bytes:
    return f"{nbformat.writes(notebook)}\n".encode()
