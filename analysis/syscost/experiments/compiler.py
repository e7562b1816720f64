"""Compiles a user's C through cffi, in a process of its own, into a library for the worker."""

import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from syscost.errors import SyscostError
from syscost.extension import why_no_compiling

_TIME_LIMIT_S = 60
_MOST_MESSAGE_LINES = 40

_BEFORE = """\
#define _GNU_SOURCE 1
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The seccomp treatment reads a syscall's sixth argument, so the unused ones carry its tag. */
static uint64_t sc_tag __attribute__((unused));
#define sc_seven(number, a, b, c, d, e, f, ...) (syscall)(number, a, b, c, d, e, f)
#define syscall(...) sc_seven(__VA_ARGS__, sc_tag, sc_tag, sc_tag, sc_tag, sc_tag, sc_tag, 0)
{variables}
#line 1 "cell"
"""
_AFTER = """
#line 1 "syscost"
void sc_own_open(const long *sc_values) {{ (void)sc_values; {assignments} {setup} }}
void sc_own_close(void) {{ {cleanup} }}

uint64_t sc_own_run(uint64_t sc_iterations, uint64_t sc_wanted_tag)
{{
    uint64_t sc_checksum = 0;
    sc_tag = sc_wanted_tag;
    while (sc_iterations--) {{
        sc_checksum += (uint64_t)step();
        /* The compiler must assume that memory has changed, and so cannot merge two steps. */
        __asm__ volatile("" : "+r"(sc_checksum) : : "memory");
    }}
    return sc_checksum;
}}
"""
_BUILD = '''\
import sys
from cffi import FFI, VerificationError
declarations = """
    void sc_own_open(const long *);
    void sc_own_close(void);
    uint64_t sc_own_run(uint64_t, uint64_t);
"""
ffi = FFI()
ffi.cdef(declarations)
ffi.set_source(
    "own_kernel", "#include <stdint.h>" + declarations, sources=["cell.c"], libraries=["m"],
    extra_compile_args=sys.argv[1:],
)
try:
    ffi.compile(target="own_kernel.so")
except VerificationError as error:
    sys.exit(f"cffi: {error}")
'''
FLAGS = [
    *("-O2", "-std=gnu11", "-g0", "-fno-semantic-interposition"),
    *("-Wall", "-Werror=implicit-function-declaration"),
]
_FOR_READING = ["-save-temps", "-fno-asynchronous-unwind-tables", "-fdiagnostics-color=never"]


class Compiled(NamedTuple):
    library: Path
    # The timed loop, and the user's functions that were not inlined into it.
    assembly: str
    warnings: str


def _code_alone(source: str) -> str:
    """Without its comments, strings and characters."""
    return re.sub(r"""/\*.*?\*/|//[^\n]*|(["'])(?:\\.|(?!\1)[^\\\n])*\1""", " ", source, flags=re.S)


def defines(source: str, function: str) -> bool:
    return bool(re.search(rf"\b{function}\s*\(\s*(void)?\s*\)\s*\{{", _code_alone(source)))


def calls_syscall(source: str) -> bool:
    return bool(re.search(r"\bsyscall\s*\(", _code_alone(source)))


def _whole_source(source: str, settings: Sequence[str]) -> str:
    before = _BEFORE.replace("{variables}", "".join(f"static long {n};\n" for n in settings))
    after = _AFTER.format(
        assignments=" ".join(f"{name} = sc_values[{i}];" for i, name in enumerate(settings)),
        **{name: f"{name}();" * defines(source, name) for name in ("setup", "cleanup")},
    )
    return before + source + after


def _readable(assembly: str) -> str:
    """Instructions and the labels that they jump to, without the set-up or the directives."""
    lines, shown = [], False
    for line in assembly.splitlines():
        if label := re.match(r"([A-Za-z_][\w.]*):", line):
            shown = label[1].partition(".")[0] not in (
                "sc_own_open",
                "sc_own_close",
                "setup",
                "cleanup",
            )
            lines += ["", f"{label[1]}:"] * shown
        elif shown and re.match(r"\.L(BB)?[\d_]+:|\s+[a-z]", line):
            lines.append(line.expandtabs(8).replace(".localalias", ""))
    # A label with no instructions under it is data.
    return "\n\n".join(b for b in "\n".join(lines).strip().split("\n\n") if "\n" in b)


def _message(output: str, folder: Path) -> str:
    lines = output.replace(f"{folder}/", "").splitlines()
    # cffi's own line only says that the compiler failed, unless there was none to run.
    own = [line for line in lines if not line.startswith("cffi: ")] or lines
    return "\n".join(own[:_MOST_MESSAGE_LINES])


def compile_kernel(source: str, settings: Sequence[str], folder: Path) -> Compiled:
    if not defines(source, "step") or re.search(r"\bvoid\s+step\b", _code_alone(source)):
        raise SyscostError(
            "The code must define step, which is what gets timed, to return a result of its work: "
            "long step(void) { return getppid(); }"
        )
    if lacking := why_no_compiling():
        raise SyscostError(f"The code cannot be compiled. {lacking}")
    (folder / "cell.c").write_text(_whole_source(source, settings), encoding="utf-8")
    # The compiler quotes the lines of the file that #line names.
    (folder / "cell").write_text(source, encoding="utf-8")
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-W", "ignore", "-c", _BUILD, *FLAGS, *_FOR_READING],
            cwd=folder,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIME_LIMIT_S,
        )
    except subprocess.TimeoutExpired:
        raise SyscostError(f"The compiler took more than {_TIME_LIMIT_S} s.") from None
    message = _message(done.stderr, folder)
    if done.returncode:
        raise SyscostError(f"The code did not compile.\n{message}")
    assembly = (folder / "cell.s").read_text(encoding="utf-8", errors="replace")
    return Compiled(folder / "own_kernel.so", _readable(assembly), message)
