"""Names and home folders go, and ordinary words stay."""

import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from syscost import SyscostError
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
