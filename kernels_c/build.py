"""Builds the C sources into the cffi extension `syscost._kernels`."""

import os
import sysconfig
from pathlib import Path

from cffi import FFI

# Relative to the project's root, where setuptools runs this file.
SOURCES = Path("kernels_c")
# These come last on the compiler's command line, so they override Python's own flags.
FLAGS = ["-O2", "-std=gnu11", "-fvisibility=hidden"]


def recorded_flags() -> str:
    """The flags that shape the code, without any that could hold a path."""
    inherited = f"{sysconfig.get_config_var('CFLAGS') or ''} {os.environ.get('CFLAGS', '')}"
    shaping = [
        flag
        for flag in inherited.split()
        if flag.startswith(("-f", "-m")) and not set(flag) & set('/"\\')
    ]
    return " ".join(dict.fromkeys([*shaping, *FLAGS]))


ffi = FFI()
ffi.cdef("""
    int sc_run_round(void);
    const char *sc_compiler(void);
    const char *sc_compiler_flags(void);
    const char *sc_hypervisor(void);
    void sc_cpuid(unsigned leaf, unsigned subleaf, unsigned registers[4]);
    double sc_ns_per_tick(void);
    int64_t sc_clock_step_ns(void);
    uint64_t sc_ticks(void);
    unsigned sc_write_tax(void *program, unsigned steps);
""")
ffi.cdef((SOURCES / "probe/board.h").read_text())
ffi.cdef((SOURCES / "simulator/simulator.h").read_text())
ffi.set_source(
    "syscost._kernels",
    '#include "syscost.h"\n#include "simulator/simulator.h"\n#include "probe/board.h"',
    sources=sorted(map(str, [*SOURCES.glob("*.c"), *SOURCES.glob("simulator/*.c")])),
    depends=sorted(map(str, SOURCES.rglob("*.h"))),
    include_dirs=[str(SOURCES)],
    define_macros=[("SC_FLAGS", f'"{recorded_flags()}"')],
    extra_compile_args=FLAGS,
    libraries=["dl", "pthread"],
    # Without a compiler or Linux, recorded runs can still be loaded, fitted and charted.
    optional=True,
)
