"""A notebook's stop button, pressed at awkward moments in a real kernel."""

import pytest
from jupyter_client.manager import start_new_kernel

STOPPED = "Stopped before this cell had finished."
# The button signals the kernel's whole process group.
PRESS = "import os, signal; os.killpg(0, signal.SIGINT)"
PRESS_WHILE_LOADING = f"""
import sys

class Presser:
    def find_spec(self, name, *_):
        if name == "{{}}":
            sys.meta_path.remove(self)
            {PRESS}

sys.meta_path.insert(0, Presser())
"""


@pytest.fixture
def cell(tmp_path):
    """Runs code in a new kernel, and returns the errors and the standard error that it shows."""
    manager, client = start_new_kernel(startup_timeout=120, cwd=tmp_path)

    def run(code):
        messages = []
        client.execute_interactive(
            code, output_hook=messages.append, timeout=180, stop_on_error=False
        )
        contents = [message["content"] for message in messages]
        errors = [line for content in contents for line in content.get("traceback", [])]
        errors += [content["text"] for content in contents if content.get("name") == "stderr"]
        return [STOPPED if error.startswith(STOPPED) else error for error in errors]

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.parametrize(
    ("earlier", "code"),
    [
        ("", "from syscost.course import styled"),
        ("import syscost", "import altair"),
        ('import syscost as sc; run = sc.Study("reference")["calls"]', "run.chart()"),
    ],
)
def test_a_stop_during_an_import_is_one_line_and_the_cell_runs_again(cell, earlier, code):
    assert cell(earlier + PRESS_WHILE_LOADING.format("jsonschema.validators")) == []
    assert cell(f"{code}\nwent_on = True") == [STOPPED]
    assert cell("assert 'went_on' not in dir() and sys.gettrace() is None") == []
    assert cell(f"{code}\nimport jsonschema; jsonschema.exceptions") == []


def test_a_stop_ends_the_users_own_code_at_once_even_in_an_import(cell, tmp_path):
    (tmp_path / "mine.py").write_text(f"{PRESS}\nopen('went on', 'w').close()")
    assert cell(f"import syscost; {PRESS}") == [STOPPED]
    assert cell("import mine") == [STOPPED]
    assert not (tmp_path / "went on").exists()
    assert "mine.py" in "".join(cell("%tb"))


def test_a_stop_in_the_kernels_own_code_ends_the_next_statement(cell, tmp_path):
    (tmp_path / "hook.py").write_text(f"def press(_info):\n    {PRESS}")
    cell("import hook, syscost; syscost.core.ipython._BETWEEN_STATEMENTS_S = 600")
    cell("get_ipython().events.register('pre_run_cell', hook.press)")
    assert cell("1 / 0") == [STOPPED]


def test_a_stop_does_not_reach_the_spinning_neighbour(cell):
    code = f"""
import psutil
from syscost.course import props

def measure(*_, **__):
    (neighbour,) = psutil.Process().children()
    try:
        {PRESS}
    finally:
        assert os.getpgid(neighbour.pid) != os.getpgid(0)

props.measure = measure
props.beside_a_neighbour("sweep")
"""
    assert cell(code) == [STOPPED]
    assert cell("assert not psutil.Process().children()") == []
