"""Helpers for tests of sites: tiny notebooks, and charts in the browser."""

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from syscost.study.notebooks import chart_outputs, read_notebook

FADED = ".role-mark [opacity='0.12']"


def write_notebook(path, prose, *code):
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(new_notebook(cells=[new_markdown_cell(prose), *map(new_code_cell, code)]), path)
    return path


def snapshot(folder):
    paths = filter(lambda path: path.is_file(), folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def charts_in(path):
    return [output.data for output in chart_outputs(read_notebook(path))]


def open_page(page, path, charts):
    page.goto(path.as_uri())
    page.wait_for_function(
        "count => document.querySelectorAll('.chart[data-done] svg.marks').length == count",
        arg=charts,
    )


def slider_steps(chart, name):
    """The places to click along a slider."""
    return chart.locator(f".mark-rect[class*=slide_{name}_view] path")
