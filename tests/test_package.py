"""The package's shape: a lazy import, imports that point one way, an optional extension."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import syscost as sc
from syscost.study.execution import notebook_paths
from syscost.study.notebooks import code_cells, read_notebook

PACKAGE = Path(sc.__file__).parent
# A folder imports only from those before it.
LAYERS = [
    *("core", "host", "stats", "cards", "sampling", "treatments", "experiments", "charts"),
    *("readers", "results", "model", "simulator", "kpti", "programs", "machines", "study"),
    *("notebook", "course", "cli", "__main__"),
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


def imports_by_module():
    """Every import statement counts, in a function or for type checking too."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.glob("**/*.py")
    }
    modules = {name.removesuffix(".__init__"): name for name in paths}

    def imported(node, package):
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        if not isinstance(node, ast.ImportFrom):
            return []
        source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        members = (f"{source}.{alias.name}" for alias in node.names)
        return [member if member in modules else source for member in members]

    return {
        module: {
            name
            for node in ast.walk(ast.parse(paths[file].read_text()))
            for name in imported(node, file.rpartition(".")[0])
            if name in modules
        }
        for module, file in modules.items()
    }


def layer_of(module):
    """The package itself offers the public names, and so lies just above `notebook`."""
    part = module.partition(".")[2].partition(".")[0]
    return LAYERS.index(part) if part else LAYERS.index("notebook") + 0.5


def test_imports_point_one_way():
    imports = imports_by_module()
    assert "syscost.cli.measuring" in imports["syscost.cli"]
    del imports["syscost"]  # It loads each name on first use, from wherever that lives.
    upwards = [(m, i) for m in imports for i in imports[m] if layer_of(i) > layer_of(m)]
    assert upwards == []
    graphlib.TopologicalSorter(imports).prepare()  # names any cycle


def test_the_launcher_knows_neither_feature_and_a_trial_knows_no_probe():
    order = ["launch", "trial", "probe"]
    for module, imported in imports_by_module().items():
        parts = [name.split(".") for name in (module, *imported)]
        ranks = [order.index(p[2]) if p[1:2] == ["programs"] and p[2:] else -1 for p in parts]
        assert ranks[0] < 0 or ranks[0] == max(ranks), module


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


def test_no_code_decides_by_matching_a_phrase():
    """Those that read another program's words, such as the kernel's, are the exception."""
    of_others = ("readers/", "host/", "machines/boots/qemu.py", "study/pages/citation.py")
    matched = []
    for path in PACKAGE.rglob("*.py"):
        name = path.relative_to(PACKAGE).as_posix()
        for node in () if name.startswith(of_others) else ast.walk(ast.parse(path.read_text())):
            operands = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "").endswith("swith"):
                operands = node.args
            texts = (each.value for each in operands if isinstance(each, ast.Constant))
            matched += [(name, text) for text in texts if re.search(r"\w:? \w", str(text))]
    assert not matched


def test_no_lesson_imports_anything_slow_before_it_starts_to_measure():
    imports = set()
    for path in notebook_paths():
        cells = [cell.source for cell in code_cells(read_notebook(path))]
        opening = next(n for n, source in enumerate(cells) if "sc.Study(" in source)
        code = ast.parse(re.sub(r"(?m)^%.*", "", "\n".join(cells[: opening + 1])))
        imports |= {ast.unparse(n) for n in code.body if isinstance(n, ast.Import | ast.ImportFrom)}
    loaded = python("\n".join([*imports, "sc.Study; import sys; print(*sys.modules)"])).split()
    assert "syscost.course.outcomes" in loaded
    assert not {"altair", "jsonschema", "scipy.optimize", "scipy.special", "bs4"} & set(loaded)
