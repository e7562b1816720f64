"""The `%%kernel` cell magic, which `%load_ext syscost` adds to a notebook."""

import sys

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import MagicArgumentParser

from syscost.api.measurement import Measurement
from syscost.api.own_kernel import DEFAULT_TIME_LIMIT_S, measure_source
from syscost.errors import SyscostError
from syscost.experiments.compiler import Compiled
from syscost.experiments.request import DEFAULT_ROUNDS

_PARSER = MagicArgumentParser(prog="%%kernel")
_PARSER.add_argument("settings", nargs="*")
_PARSER.add_argument("--assembly", action="store_true")
_PARSER.add_argument("--into")
_PARSER.add_argument("--budget", type=float)
_PARSER.add_argument("--rounds", type=int, default=DEFAULT_ROUNDS)
_PARSER.add_argument("--time-limit", type=int, default=DEFAULT_TIME_LIMIT_S)


def _settings(words: list[str]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for word in words:
        name, equals, values = word.partition("=")
        if not equals or name in settings:
            raise SyscostError(f"Give each setting once, as name=a,b, and not {word!r}.")
        settings[name] = values
    return settings


@magics_class
class KernelMagic(Magics):
    @cell_magic
    def kernel(self, line: str, cell: str) -> Measurement | None:
        """Times the C function `step`, after `setup` and before `cleanup` if they are defined.

        NAME=A,B       treatment, tax_ns, or a `long` variable of your own, taking each value
        --assembly     print the timed loop's assembly
        --into NAME    keep the run in this variable, and do not show it
        --budget S     the most seconds to spend
        --rounds N     fresh processes to use
        --time-limit S end the code if a few steps take this many seconds
        """
        options = _PARSER.parse_intermixed_args(line.split())

        def show(compiled: Compiled) -> None:
            if compiled.warnings:
                print(compiled.warnings, file=sys.stderr)
            if options.assembly:
                print(compiled.assembly)

        try:
            if options.into is not None and not options.into.isidentifier():
                raise SyscostError(f"--into takes the name of a variable, not {options.into!r}.")
            settings = _settings(options.settings)
            run = measure_source(
                cell, settings, options.budget, options.rounds, options.time_limit, show
            )
        except SyscostError as error:
            # IPython shows these without a traceback, which would bury the compiler's message.
            raise UsageError(str(error)) from None
        if options.into is None or self.shell is None:
            return run
        self.shell.user_ns[options.into] = run
        return None
