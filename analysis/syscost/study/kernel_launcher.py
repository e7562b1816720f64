"""Starts a notebook's kernel, without the slow parts that only an interactive one needs."""

import gc
import os
import sys

# The environment variable that names more modules for the kernel not to find.
HIDDEN_VARIABLE = "SYSCOST_HIDDEN_MODULES"
# The debugger, and an optional checker of addresses that takes seconds to build its grammar.
_NOT_NEEDED = ("debugpy", "rfc3987_syntax")


def main() -> None:
    hidden = (*_NOT_NEEDED, *os.environ.get(HIDDEN_VARIABLE, "").split())
    # Importing a module that is None here raises an ImportError.
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    # Imports make many objects and no garbage.
    gc.disable()
    import altair as alt
    from altair.utils.schemapi import disable_debug_mode
    from ipykernel.kernelapp import IPKernelApp

    from syscost.charts.renderer import interactive

    # A chart is still checked as a whole, but no longer each time that a part of it is made.
    disable_debug_mode()
    # The pictures are added afterwards, and Altair's own renderer would need the network.
    alt.renderers.register("without pictures", lambda spec, **_options: interactive(spec))
    alt.renderers.enable("without pictures")
    gc.freeze()
    gc.enable()
    IPKernelApp.launch_instance()


if __name__ == "__main__":
    main()
