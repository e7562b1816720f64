"""The notebook that syscost may be running in, and how errors and interrupts work there."""

import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any

from syscost.core.errors import SyscostError

# Set for the kernels that execute a study's notebooks.
RECORDING_VARIABLE = "SYSCOST_RECORDING"
# In the metadata of a Markdown output, this key marks it as a finding.
FINDING = "syscost_finding"

_STOPPED = (
    "Stopped before this cell had finished. Run the cell again to start afresh, "
    "or run %tb to see where it stopped."
)
# A statement that starts later than this after an interrupt was asked for after it.
_BETWEEN_STATEMENTS_S = 0.5
_IMPORTER = "<frozen importlib._bootstrap>"
# The standard library's, and this package's, which may be a checkout.
_LIBRARY_FOLDERS = {Path(os.__file__).parent, Path(__file__).parents[1]}


def notebook_shell() -> Any:
    """Returns IPython's shell if this is a notebook's kernel, and otherwise None."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return shell if hasattr(shell, "kernel") else None


def prepare_notebook() -> None:
    """Makes an interrupt safe in a notebook, and shows it or a SyscostError as one line.

    It leaves alone any handler that the user chose. `%tb` still shows the whole traceback.
    """
    if not (shell := notebook_shell()):
        return
    if not shell.custom_exceptions:
        shell.set_custom_exc((SyscostError, KeyboardInterrupt), _show)
    # The kernel puts Python's own handler back before every cell.
    shell.events.register("pre_execute", _take_interrupts)
    _take_interrupts()


def _take_interrupts() -> None:
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)


def _interrupt(_number: int, frame: FrameType | None) -> None:
    """Raises KeyboardInterrupt, at once or at the next moment that is safe."""
    stack = [caller for caller, _ in traceback.walk_stack(frame)]
    cell_names = notebook_shell().user_global_ns
    if not any(caller.f_globals is cell_names for caller in stack):
        _interrupt_next_statement(cell_names)
    elif importing := _outermost_library_import(stack):
        # Python forgets a package whose import fails, but keeps its finished submodules. A second
        # import then gives a package that lacks them, until the kernel is restarted.
        importing.f_trace = _interrupt_on_return
        # A frame's own trace function is called only while the thread has one too.
        sys.settrace(lambda *_: None)
    else:
        raise KeyboardInterrupt


def _interrupt_next_statement(cell_names: object) -> None:
    """Carries an interrupt past the kernel's own code, which would show a traceback or drop it."""
    deadline = time.monotonic() + _BETWEEN_STATEMENTS_S

    def watch(frame: FrameType, _event: str, _value: object) -> None:
        if time.monotonic() > deadline:
            sys.settrace(None)
        elif frame.f_globals is cell_names:
            raise KeyboardInterrupt

    # If the kernel is stuck, a second interrupt gets through.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.settrace(watch)


def _interrupt_on_return(_frame: FrameType, event: str, _value: object) -> Any:
    if event == "return":
        raise KeyboardInterrupt  # This also ends the tracing.
    return _interrupt_on_return


def _outermost_library_import(stack: list[FrameType]) -> FrameType | None:
    """Returns the frame of the import to wait for. A user's own module might never finish."""
    found = None
    for frame in stack:
        file = frame.f_code.co_filename
        if file == _IMPORTER:
            found = frame
        elif frame.f_code.co_name == "<module>" and not _is_library(file):
            break
    return found


def _is_library(file: str) -> bool:
    path = Path(file)
    is_installed = "-packages" in file or not _LIBRARY_FOLDERS.isdisjoint(path.parents)
    # Code that a library generates has a name such as <string>.
    return is_installed or not path.is_absolute()


def _show(shell: Any, kind: type, error: Any, trace: TracebackType, **_options: object) -> None:
    line = f"SyscostError: {error}" if isinstance(error, SyscostError) else _STOPPED
    vars(error)["_render_traceback_"] = lambda: [line]
    try:
        # It is still an error, and so stops Run All.
        shell.showtraceback((kind, error, trace))
    finally:
        vars(error).pop("_render_traceback_", None)
