"""Names and home folders go, and ordinary words stay."""

from dataclasses import replace

import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

import syscost as sc
from syscost import SyscostError
from syscost.core.installation import REFERENCE_RUNS
from syscost.core.run import load_run
from syscost.study.execution import notebook_paths
from syscost.study.notebooks import read_notebook
from syscost.study.privacy import Scrubber

QUENBY = Scrubber("quenby", "orrery7.example.org", "/srv/people/q")


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ('File "/srv/people/q/work/a.py", line 3', 'File "~/work/a.py", line 3'),
        ("by quenby on orrery7 (orrery7.example.org)", "by USER on HOST (HOST)"),
        ("/tmp/quenby_data, file:///home/other/x", "/tmp/USER_data, file://~/x"),
        (r"b'1\norrery7\tquenby\n/srv/people/q'", r"b'1\nHOST\tUSER\n~'"),
        (r"C:\Users\other\x", r"~\x"),
        ("/srv/people/quentin, orrery77, example.org/home/page", None),
    ],
)
def test_a_name_goes_wherever_it_is(text, clean):
    assert QUENBY.text(text) == (clean or text)


@pytest.mark.parametrize("name", ["root", "test", "cache", "flush"])
def test_a_name_that_is_a_word_goes_only_where_it_is_the_name(name):
    scrubber = Scrubber(name, "linux", f"/{name}")
    prose = f"The {name} of it on linux: treatment={name}, /proc/1/{name}, /{name}s, '{name}'."
    assert scrubber.text(prose) == prose
    assert scrubber.text(f"{name}@linux:/{name}/a USER={name}") == "USER@HOST:~/a USER=USER"

    cells = {"!whoami; hostname": f"I am {name} on linux", "print(me)": name, "print(why)": prose}
    notebook = new_notebook()
    for code, text in cells.items():
        notebook.cells.append(new_code_cell(code, outputs=[new_output("stream", text=text)]))
    warnings = scrubber.notebook(notebook, own=True)
    assert [cell.outputs[0].text for cell in notebook.cells] == ["I am USER on HOST", "USER", prose]
    assert "cell 3 shows a word" in warnings[1]


def test_a_file_that_cannot_be_mended_is_refused(tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG\0made in /srv/people/q/art\0")
    with pytest.raises(SyscostError, match=r"a.png holds your"):
        QUENBY.file(tmp_path / "a.png")


@pytest.mark.parametrize("name", ["huber", "welch", "scrubber"])
def test_a_name_that_only_the_source_uses_goes_wherever_it_is(name):
    scrubber = Scrubber(name, "orrery7", "/srv/people/q")
    assert scrubber.text(f"by {name}, in /tmp/{name}_data") == "by USER, in /tmp/USER_data"

    run = load_run(REFERENCE_RUNS / "calls.parquet")
    plan = run.plan | {"source": f"// by {name}", "metrics": {f"{name}_calls": "calls"}}
    clean = scrubber.run(replace(run, plan=plan)).plan
    assert (clean["source"], clean["metrics"]) == ("// by USER", {"USER_calls": "calls"})


@pytest.fixture(scope="module")
def reference_runs():
    return [load_run(path) for path in sorted(REFERENCE_RUNS.rglob("*.parquet"))]


@pytest.mark.parametrize(
    ("user", "host"), [("cache", "epyc"), ("flush", "EPYC"), ("sweep", "toggle"), ("mark", "jump")]
)
def test_a_name_that_syscost_says_damages_no_run_page_or_card(user, host, reference_runs):
    scrubber = Scrubber(user, host, f"/home/{user}")
    assert all(scrubber.run(run) is run for run in reference_runs)
    for path in notebook_paths():
        assert scrubber.notebook(read_notebook(path), own=False) == [], path.name
    card = str(sc.Study("reference")["seccomp"])
    assert scrubber.text(card) == card


@pytest.mark.parametrize("name", ["crowded", "geometry", "hugetlb", "preempted", "stibp", "kvm"])
def test_a_key_or_a_choice_is_safe_even_if_the_course_never_shows_it(name):
    run = load_run(REFERENCE_RUNS / "calls.parquet")
    run = replace(run, plan=run.plan | {name: name})
    assert Scrubber(name, name, "/srv/people/q").run(run) is run
