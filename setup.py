from pathlib import Path

from setuptools import Extension, setup

SOURCES = Path("kernels_c")
SHARED = ["failure.c", "filter.c", "flush.c", "mapping.c", "plan.c"]

# No Python module: the probe preloads it into the user's program.
SHIM = Extension(
    "syscost._shim",
    sources=sorted(map(str, [*SOURCES.glob("probe/*.c"), *(SOURCES / name for name in SHARED)])),
    depends=sorted(map(str, SOURCES.rglob("*.h"))),
    extra_compile_args=["-O2", "-std=gnu11", "-fvisibility=hidden", "-fasynchronous-unwind-tables"],
    libraries=["pthread"],
    optional=True,
)

setup(cffi_modules=["kernels_c/build.py:ffi"], ext_modules=[SHIM])
