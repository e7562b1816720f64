"""The notebook that syscost may be running in, and how errors and interrupts show there."""

import sys
import traceback
from types import TracebackType
from typing import Any

from syscost.core.errors import SyscostError

_STOPPED = "Stopped before this cell had finished. Run it again to start afresh."


def notebook_shell() -> Any:
    """Returns IPython's shell if this is a notebook's kernel, and otherwise None."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return shell if hasattr(shell, "kernel") else None


def shorten_tracebacks() -> None:
    """Makes a notebook show syscost's errors and interrupts as one line.

    It leaves alone any handler that the user chose. `%tb` still shows the whole traceback.
    """
    shell = notebook_shell()
    if shell and not shell.custom_exceptions:
        shell.set_custom_exc((SyscostError, KeyboardInterrupt), _show)


def _show(shell: Any, kind: type, error: Any, trace: TracebackType, **_options: object) -> None:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(trace))
    if isinstance(error, SyscostError):
        vars(error)["_render_traceback_"] = lambda: [f"SyscostError: {error}"]
    # Whoever interrupts their own code wants to know where it was.
    elif any(str(module).startswith("syscost.") for module in modules):
        vars(error)["_render_traceback_"] = lambda: [_STOPPED]
    try:
        # It is still an error, and so stops Run All.
        shell.showtraceback((kind, error, trace))
    finally:
        vars(error).pop("_render_traceback_", None)
