"""The package's shape: a lazy import, imports that point one way, an optional extension."""

import ast
import subprocess
import sys
from pathlib import Path

import syscost as sc

PACKAGE = Path(sc.__file__).parent
# A part imports only from its own line's left, or from the lines above.
LAYERS = [
    *(
        "version",
        "errors",
        "resources",
        "units",
        "files",
        "extension",
        "footprint",
        "counter_names",
        "schemas",
        "run",
    ),
    *("parameters", "host", "experiments", "guests", "probing", "readers", "simulator"),
    *("stats", "model", "display", "charts", "api", "course", "explorer", "magic"),
    *("publishing", "cli", "__main__"),
]


def python(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_loads_nothing_heavy():
    loaded = python("import sys, syscost.cli; print(*sys.modules)").split()
    assert not {"numpy", "pandas", "altair", "syscost._kernels"} & set(loaded)


def test_every_public_name_resolves_to_no_module():
    assert all(type(getattr(sc, name)).__name__ != "module" for name in sc.__all__)


def test_imports_point_one_way():
    for path in set(PACKAGE.glob("**/*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("syscost."):
                assert LAYERS.index(node.module.split(".")[1]) <= LAYERS.index(own), path


def test_without_the_extension_runs_replay_and_measuring_says_why_not():
    printed = python("""
import sys
sys.modules["syscost._kernels"] = None
import syscost as sc
run = sc.Study("reference")["seccomp"]
print(sc.fit(run).terms["direct"].status, type(run.chart()).__name__)
print(sc.doctor().capabilities["kernels"].available)
try:
    sc.measure("syscall")
except sc.SyscostError as error:
    print(error)
""")
    assert printed.startswith("fitted LayerChart\nFalse\nThe C kernels are not built")
