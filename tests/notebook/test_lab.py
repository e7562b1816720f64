"""`syscost lab` copies the course, and never replaces a file."""

import re
import subprocess
import sys

import nbformat
from nbformat.sign import NotebookNotary

from sites import snapshot
from support import cli, cli_here, cli_json
from syscost.core.installation import NOTEBOOKS


def test_it_adds_what_is_missing_and_keeps_what_was_edited(tmp_path):
    folder = tmp_path / "my course"
    first, second, *_ = cli_json("lab", folder, "--copy-only")["copied"]
    course = {
        n: c for n, c in snapshot(NOTEBOOKS).items() if not re.search("checkpoint|pycache", n)
    }
    answers = ("solutions/", "assignment/")
    assert snapshot(folder) == {n: c for n, c in course.items() if not n.startswith(answers)}

    (folder / first).write_text("edited")
    (folder / second).unlink()
    done = cli("lab", folder, "--copy-only", "--solutions", "--assignment")
    assert done.stderr.count("Kept your own") == done.stderr.count(first) == 1
    assert snapshot(folder) == course | {first: b"edited"}


def test_it_trusts_its_own_notebooks_and_no_others(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "new" / "jupyter"))
    planted = nbformat.read(NOTEBOOKS / "00-tour.ipynb", 4)
    planted.cells.pop()
    nbformat.write(planted, tmp_path / "00-tour.ipynb")
    copied = cli_json("lab", tmp_path, "--copy-only", run=cli_here)["copied"]
    notary = NotebookNotary()
    trusted = [
        notary.store.check_signature(notary.compute_signature(notebook), notary.algorithm)
        for notebook in (nbformat.read(tmp_path / copied[0], 4), planted)
    ]
    assert trusted == [True, False]

    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "00-tour.ipynb" / "no folder"))
    done = cli_here("lab", tmp_path, "--copy-only")
    assert (done.returncode, "will not trust" in done.stderr) == (0, True)


def test_it_starts_jupyterlab_with_the_options_or_says_that_it_is_missing(tmp_path):
    assert cli("lab", "--version", cwd=tmp_path).stdout.splitlines()[-1][0].isdigit()
    assert any(tmp_path.glob("syscost-notebooks/*.ipynb"))

    script = "import sys; sys.modules['jupyterlab'] = None; from syscost.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "lab"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, b"pip install jupyterlab" in done.stderr) == (2, True)
