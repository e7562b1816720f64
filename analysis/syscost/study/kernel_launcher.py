"""Starts notebooks' kernels, without the slow parts that only an interactive one needs.

Given a kernel's arguments, it becomes that kernel. Given none, it is a fork server: it imports the
libraries once, and then forks a kernel for each line of JSON on its standard input.
"""

import gc
import importlib
import json
import os
import sys
import tempfile
from typing import Any

# The environment variable that names more modules for the kernel not to find.
HIDDEN_VARIABLE = "SYSCOST_HIDDEN_MODULES"
# An optional checker of addresses, which takes seconds to build its grammar as jsonschema loads.
SLOW_TO_IMPORT = "rfc3987_syntax"
# What most notebooks would import for themselves.
_SHARED = ("results.drawing", "results.panels", "model.chart", "model.solver", "study.runs")


def hide(*modules: str) -> None:
    """Makes any later import of these modules raise an ImportError."""
    sys.modules.update(dict.fromkeys(modules))  # type: ignore[arg-type]


def _import_libraries() -> None:
    hide("debugpy", SLOW_TO_IMPORT)
    # Imports make many objects and no garbage.
    gc.disable()
    import altair as alt
    import ipykernel.kernelapp  # noqa: F401
    import scipy.optimize  # noqa: F401
    from altair.utils.schemapi import disable_debug_mode

    from syscost.charts.renderer import interactive

    # A chart is still checked as a whole, but no longer each time that a part of it is made.
    disable_debug_mode()
    # The pictures are added afterwards, and Altair's own renderer would need the network.
    alt.renderers.register("without pictures", lambda spec, **_options: interactive(spec))
    alt.renderers.enable("without pictures")
    for module in _SHARED:
        importlib.import_module(f"syscost.{module}")
    gc.freeze()
    gc.enable()


def _take_on(order: dict[str, Any]) -> None:
    """Gives a forked process all that it would have had if it had been started afresh."""
    import numpy as np

    os.setsid()
    nothing, log = os.open(os.devnull, os.O_RDWR), os.open(order["log"], os.O_WRONLY)
    for stream, file in enumerate((nothing, nothing, log)):
        os.dup2(file, stream)
    os.chdir(order["cwd"])
    os.environ.clear()
    os.environ.update(order["env"])
    tempfile.tempdir = None
    np.random.seed()
    sys.argv[1:] = [*order["arguments"], f"--IPKernelApp.parent_handle={os.getppid()}"]


def _serve() -> None:
    """Forks a process for each order and prints its pid. It returns only in those processes.

    It never waits for them, so that no other process can be given a pid that is still in use.
    """
    for line in sys.stdin:
        if not (pid := os.fork()):
            _take_on(json.loads(line))
            return
        print(pid, flush=True)
    os._exit(0)


def main() -> None:
    _import_libraries()
    if not sys.argv[1:]:
        _serve()
    hide(*os.environ.get(HIDDEN_VARIABLE, "").split())
    from ipykernel.kernelapp import IPKernelApp

    IPKernelApp.launch_instance()


if __name__ == "__main__":
    main()
