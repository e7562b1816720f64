"""`syscost lab`: gives the user a copy of the course, and opens it in JupyterLab."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from syscost.errors import SyscostError
from syscost.files import write_atomically
from syscost.resources import NOTEBOOKS


def copy_course(folder: Path, solutions: bool) -> dict[str, Any]:
    """Adds the files that are missing, and replaces none."""
    patterns = ["*.ipynb", "figures/*.svg", *["solutions/*.ipynb"] * solutions]
    outcome: dict[str, list[str]] = {"copied": [], "unchanged": [], "kept": []}
    for source in (path for pattern in patterns for path in sorted(NOTEBOOKS.glob(pattern))):
        name, content = source.relative_to(NOTEBOOKS).as_posix(), source.read_bytes()
        target = folder / name
        if not os.path.lexists(target):
            write_atomically(target, content)
            outcome["copied"].append(name)
        else:
            same = (
                target.is_file() and os.access(target, os.R_OK) and target.read_bytes() == content
            )
            outcome["unchanged" if same else "kept"].append(name)
    return {"folder": str(folder.resolve()), **outcome, "warnings": []}


def check_jupyterlab() -> None:
    if not importlib.util.find_spec("jupyterlab"):
        raise SyscostError(
            "JupyterLab is not installed. Run `pip install jupyterlab`, or add --copy-only and "
            "open the notebooks in an editor of your own."
        )


def start_jupyterlab(folder: Path, options: Sequence[str]) -> NoReturn:
    command = [sys.executable, "-P", "-m", "jupyterlab", *options]
    os.chdir(folder)
    if os.name == "posix":
        # So that Ctrl-C reaches JupyterLab alone.
        os.execv(sys.executable, command)
    sys.exit(subprocess.call(command))
