"""The committed notebooks are what the reference study gives, with no C kernels."""

import copy
import re

import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from sites import charts_in
from syscost import SyscostError
from syscost.charts.renderer import MIME_TYPE
from syscost.core.installation import REFERENCE_RUNS
from syscost.study.execution import (
    execute_notebooks,
    notebook_paths,
    reference_replay,
    solution_paths,
)
from syscost.study.notebooks import code_cells, notebook_differences, read_notebook

COMMITTED = [*notebook_paths(), *solution_paths()]
each_notebook = pytest.mark.parametrize("path", COMMITTED, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def replayed():
    tasks = list(map(reference_replay, COMMITTED))
    return {executed.task.name: executed for executed in execute_notebooks(tasks)}


@each_notebook
def test_its_outputs_are_not_stale(path, replayed):
    stale = dict(notebook_differences(read_notebook(path), replayed[path.name].notebook))
    assert not stale, f"Run `make notebooks`. These code cells differ: {stale}"


@each_notebook
def test_it_is_small_and_shows_pictures(path):
    assert charts_in(path) or path in solution_paths()
    assert all("image/png" in chart for chart in charts_in(path))
    assert path.stat().st_size < 600_000
    code = "\n".join(cell.source for cell in read_notebook(path).cells)
    assert ('\nSOURCE = "live"' in code) == ("Study(SOURCE)" in code)


def test_every_recorded_run_is_used(replayed):
    used = {use.file for executed in replayed.values() for use in executed.uses}
    assert used == {path.name for path in REFERENCE_RUNS.glob("cells/*")}


def test_one_changed_digit_makes_a_real_notebook_stale(replayed):
    fresh = replayed[COMMITTED[1].name].notebook
    stale = copy.deepcopy(fresh)
    number, data = next(
        (number, output.data)
        for number, cell in enumerate(code_cells(stale), 1)
        for output in cell.outputs
        if re.search(r"\d ns", output.get("data", {}).get("text/markdown", ""))
    )
    data["text/markdown"] = re.sub(r"(\d) ns", r"\g<1>1 ns", data["text/markdown"], count=1)
    assert list(dict(notebook_differences(stale, fresh))) == [number]


def test_a_replay_has_no_kernels_to_measure_with(tmp_path):
    task = reference_replay(COMMITTED[0])
    task.notebook.cells = [new_code_cell("import syscost._kernels")]
    with pytest.raises(SyscostError, match="ModuleNotFoundError"):
        list(execute_notebooks([task]))


def chart(value, title="Cost", hashed="1f"):
    spec = {"title": title, "data": {"name": f"data-{hashed}"}, "name": f"view_{hashed}_0"}
    return {
        MIME_TYPE: spec | {"datasets": {f"data-{hashed}": [{"ns": value}]}},
        "image/png": hashed,
    }


@pytest.mark.parametrize(
    ("before", "now", "same"),
    [
        ("It takes 138 ns.", "It takes 139 ns.", False),
        ("2.09 ns", "2.10 ns", False),
        ("1,000,001 calls", "1,000,002 calls", False),
        ("-3.5", "3.5", False),
        ("It is faster.", "It is slower.", False),
        ("It is faster.", "It is faster. Much.", False),
        ("0.30000000000000004", "0.3", True),
        ("<Thing at 0x7f01>", "<Thing at 0x7f02>", True),
        ({"text/html": "<td>12</td>"}, {"text/html": "<td>13</td>"}, False),
        ({"text/html": "<style>a{}</style><td>12</td>"}, {"text/html": "<td id=a>\n12</td>"}, True),
        (chart(138.21), chart(138.22, hashed="e2"), True),
        (chart(138.21), chart(138.4), False),
        (chart(0), chart(1e-17), True),
        (chart(1.0), chart(None), False),
        (chart(1.0), chart(1.0, title="Price"), False),
    ],
)
def test_a_changed_number_or_word_differs_and_a_last_digit_does_not(before, now, same):
    def notebook(data):
        output = new_output("display_data", {"text/markdown": data} if type(data) is str else data)
        return new_notebook(cells=[new_code_cell("shown", outputs=[output])])

    assert (not list(notebook_differences(notebook(before), notebook(now)))) == same
