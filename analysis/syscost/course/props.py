"""What lessons use besides their runs: listings, a neighbour, a server and a stand-in model."""

import inspect
import re
import sys
from typing import Any

from IPython.display import Markdown, display

from syscost.core.errors import SyscostError, unknown_name
from syscost.core.installation import C_SOURCES, require_extension
from syscost.course import small_server
from syscost.course.sentences import literal, say
from syscost.host.limits import choose_cpu
from syscost.host.spinner import spinning_on
from syscost.model.models import Model, fit, load_model
from syscost.results.measure import measure
from syscost.results.measurement import Measurement

# A definition starts in the first column, perhaps under a comment, and ends at a brace there.
_FUNCTION = re.compile(
    r"^(?:/\*(?:(?!\*/).)*\*/\n)?\w[^\n;{}]*?\b(\w+)\([^;{}]*\)\n\{\n.*?^\}", re.MULTILINE | re.S
)
# Places that the notebooks of stored sites name, and where each function is now.
_MOVED = {"sweep.c:stream": "working_set.c:stream"}


def c_source(*places: str) -> Markdown:
    """Shows functions from syscost's own C.

    Args:
        places: Each is `FILE:FUNCTION`.

    Example:
        >>> "checksum" in c_source("calls.c:run").data
        True
    """
    files = {path.name: path for path in sorted(C_SOURCES.glob("*.[ch]"))}
    pieces, last = [], None
    for place in places:
        file, _, function = _MOVED.get(place, place).partition(":")
        if file not in files:
            raise unknown_name("C file", file, files)
        found = {m[1]: m[0] for m in _FUNCTION.finditer(files[file].read_text(encoding="utf-8"))}
        if function not in found:
            raise unknown_name("function", function, found)
        heading = f"// kernels_c/{file}\n" if file != last else ""
        pieces.append(heading + found[function])
        last = file
    return Markdown("```c\n" + "\n\n".join(pieces) + "\n```")


def server_source() -> Markdown:
    """Shows the small server of lesson 15.

    Example:
        >>> "os.fork()" in server_source().data
        True
    """
    return Markdown(f"```python\n{inspect.getsource(small_server.serve)}```")


def server_commands(fork_every: int = 0) -> tuple[list[str], list[str]]:
    """Returns the commands of that server and of its load, for a trial.

    Args:
        fork_every: The number of requests from one fork to the next. With 0 it never forks.

    Example:
        >>> server, load = server_commands()
        >>> sc.trial(server, "env:TIDY_EVERY=50", load=load).estimate("p99_change")
    """
    script = [sys.executable, "-IS", small_server.__file__]
    return [*script, "serve", "{port}", str(fork_every)], [*script, "ask", "{port}"]


def beside_a_neighbour(experiment: str, /, **options: Any) -> Measurement:
    """Measures while another process spins on the same CPU.

    Args:
        experiment, options: As for `measure`.

    Example:
        >>> beside_a_neighbour("syscall", call="getpid", budget=2)
    """
    require_extension()
    cpu = choose_cpu(options.pop("cpu", None))
    with spinning_on(cpu) as spinner:
        assert spinner.stdout
        spinner.stdout.readline()
        return measure(experiment, cpu=cpu, **options)


def fit_or_borrow(*runs: Measurement) -> Model:
    """Returns the runs' model, or else Gregg's published one with a paragraph that says so.

    Args:
        runs: As for `fit`.

    Example:
        >>> fit_or_borrow(sc.Study("reference")["seccomp"]).terms["direct"].status
        'fitted'
    """
    try:
        return fit(*runs)
    except SyscostError as error:
        borrowed = "The rest of this lesson uses **Brendan Gregg's** model of KPTI without PCID."
        display(say(f"No model could be fitted to these runs. {literal(error)} {borrowed}"))
        return load_model("published:gregg-nopcid")
