"""What docs/teaching.md offers a lecturer: labs that fit, and marks from nbgrader."""

import csv
import os
import re
import shlex
import subprocess
import sys
import sysconfig

import nbformat

from support import CHECKOUT, cli_here

GUIDE = (CHECKOUT / "docs/teaching.md").read_text()
SETTLING_IN_MIN = 10
# Each passes the check that a student sees, and fails a hidden one.
SLIPS = {
    "cores": "def cores_needed(requests, each, ns):\n    return round(requests * each * ns / 1e9)",
    "dearer": "def clearly_dearer(first, second):\n    return first.value > second.value",
}


def numbers(text):
    return [int(number) for number in re.findall(r"\d+", text)]


def test_each_lab_fits_in_two_hours_and_skips_no_prerequisite():
    rows = re.findall(r"^\| (\d+)\. [^|]+\|([^|]*)\| (\d+) min \| (\d+) s \|", GUIDE, re.M)
    needs = {int(lesson): numbers(before) for lesson, before, *_ in rows}
    minutes = {int(lesson): int(read) + int(measure) / 60 for lesson, _, read, measure in rows}
    labs = re.findall(r"^\| (?:First|Second|Third) \|([^|]+)\| (\d+) min \|", GUIDE, re.M)
    assert len(labs) == 3
    taken = []
    for lessons, stated in labs:
        for lesson in numbers(lessons):
            assert set(needs[lesson]) <= set(taken), lesson
            taken.append(lesson)
        total = SETTLING_IN_MIN + sum(minutes[lesson] for lesson in numbers(lessons))
        assert total <= int(stated) <= 120


def hand_in(folder, student, cells):
    notebook = nbformat.read(folder / "release/costs/costs.ipynb", 4)
    for cell in notebook.cells:
        cell.source = cells.get(cell.metadata.nbgrader.grade_id, cell.source)
    (folder / "inbox/costs").mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, folder / f"inbox/costs/{student}_costs.ipynb")


def test_the_guides_commands_hand_out_the_assignment_and_mark_a_folder(tmp_path, monkeypatch):
    assert cli_here("lab", tmp_path, "--assignment", "--copy-only").returncode == 0
    folder = tmp_path / "assignment"
    # As in an activated environment: nbgrader looks for alembic on the PATH.
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    generate, *marking = re.findall(r"^nbgrader [^#\n]+", GUIDE, re.M)

    def run(command):
        words = [sys.executable, "-m", *shlex.split(command)]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    run(generate)
    released = (folder / "release/costs/costs.ipynb").read_text()
    assert released.count("raise NotImplementedError") == 3
    assert not re.search(r"HIDDEN|SOLUTION|math\.ceil|sc\.Estimate", released)

    source = nbformat.read(folder / "source/costs/costs.ipynb", 4).cells
    right = {cell.id: cell.source for cell in source if cell.metadata.nbgrader.solution}
    hand_in(folder, "s_1", right)
    # Emptying a check earns nothing, since the marking puts it back.
    hand_in(folder, "s2", right | SLIPS | {"cores-checks": "pass"})
    for command in marking:
        run(command)
    with (folder / "marks.csv").open() as file:
        marks = {
            row["student_id"]: (row["score"], row["max_score"]) for row in csv.DictReader(file)
        }
    assert marks == {"s_1": ("10.0", "10.0"), "s2": ("3.0", "10.0")}
