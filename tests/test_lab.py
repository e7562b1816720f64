"""`syscost lab` copies the course, and never replaces a file."""

import subprocess
import sys

from sites import snapshot
from support import cli, cli_json
from syscost.resources import NOTEBOOKS


def test_it_adds_what_is_missing_and_keeps_what_was_edited(tmp_path):
    folder = tmp_path / "my course"
    first, second, *_ = cli_json("lab", folder, "--copy-only")["copied"]
    course = {n: c for n, c in snapshot(NOTEBOOKS).items() if "checkpoint" not in n}
    assert snapshot(folder) == {n: c for n, c in course.items() if not n.startswith("solutions/")}

    (folder / first).write_text("edited")
    (folder / second).unlink()
    done = cli("lab", folder, "--copy-only", "--solutions")
    assert done.stderr.count("Kept your own") == done.stderr.count(first) == 1
    assert snapshot(folder) == course | {first: b"edited"}


def test_it_starts_jupyterlab_with_the_options_or_says_that_it_is_missing(tmp_path):
    assert cli("lab", "--version", cwd=tmp_path).stdout.splitlines()[-1][0].isdigit()
    assert any(tmp_path.glob("syscost-notebooks/*.ipynb"))

    script = "import sys; sys.modules['jupyterlab'] = None; from syscost.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "lab"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, b"pip install jupyterlab" in done.stderr) == (2, True)
