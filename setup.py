import platform
import runpy
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("kernels_c")
SHARED = ["failure.c", "filter.c", "flush.c", "mapping.c", "plan.c"]
HEADERS = sorted(map(str, SOURCES.rglob("*.h")))
KERNELS = runpy.run_path(str(SOURCES / "build.py"))

# No Python module: the probe preloads it into the user's program.
SHIM = Extension(
    "syscost._shim",
    sources=sorted(map(str, [*SOURCES.glob("probe/*.c"), *(SOURCES / name for name in SHARED)])),
    depends=HEADERS,
    extra_compile_args=["-O2", "-std=gnu11", "-fvisibility=hidden", "-fasynchronous-unwind-tables"],
    libraries=["pthread"],
    optional=True,
)

# A static program, which `syscost boots` puts in its guests. As an extension, it is built and
# installed wherever the others are.
GUEST = Extension(
    "syscost._guest",
    sources=sorted(map(str, [*SOURCES.glob("*.c"), *SOURCES.glob("guest/*.c")])),
    depends=HEADERS,
    define_macros=[("SC_FLAGS", f'"{KERNELS["recorded_flags"]()}"')],
    extra_compile_args=KERNELS["FLAGS"],
    extra_link_args=["-static", "-s"],
    libraries=["dl", "pthread"],
    optional=True,
)

# A program too, which starts, watches and ends a user's command.
STARTER = Extension(
    "syscost._starter",
    sources=sorted(map(str, SOURCES.glob("launch/*.c"))),
    depends=HEADERS,
    extra_compile_args=["-O2", "-std=gnu11"],
    libraries=["pthread"],
    optional=True,
)


class BuildWithPrograms(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if ext.name not in (GUEST.name, STARTER.name):
            super().build_extension(ext)
            return
        objects = self.compiler.compile(
            ext.sources,
            output_dir=str(Path(self.build_temp) / ext.name),
            macros=ext.define_macros,
            extra_postargs=ext.extra_compile_args,
        )
        program = Path(self.get_ext_fullpath(ext.name))
        program.unlink(missing_ok=True)
        self.compiler.link_executable(
            objects, str(program), libraries=ext.libraries, extra_postargs=ext.extra_link_args
        )


BOOTS_GUESTS = (sys.platform, platform.machine()) == ("linux", "x86_64")
setup(
    cffi_modules=["kernels_c/build.py:ffi"],
    ext_modules=[SHIM, STARTER, GUEST] if BOOTS_GUESTS else [SHIM, STARTER],
    cmdclass={"build_ext": BuildWithPrograms},
)
