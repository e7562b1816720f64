"""Joins executed notebooks into one HTML page, whose charts work with no network."""

import copy
import html
import json
from collections.abc import Sequence
from pathlib import Path
from string import Template

import vl_convert
from nbconvert import HTMLExporter
from nbformat import NotebookNode
from pygments.formatters import HtmlFormatter

from syscost.charts.renderer import MIME_TYPE, VEGA_LITE

_PAGE = Path(__file__).with_name("report.html")


def _with_chart_stubs(notebook: NotebookNode) -> NotebookNode:
    notebook = copy.deepcopy(notebook)
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if spec := output.get("data", {}).get(MIME_TYPE):
                # In an attribute, where no label can close a tag.
                stub = f'<div class="chart" data-spec="{html.escape(json.dumps(spec))}"></div>'
                output["data"] = {"text/html": stub}
    return notebook


def _title(notebook: NotebookNode) -> str:
    return str(notebook.cells[0].source.splitlines()[0].lstrip("# "))


def render_report(notebooks: Sequence[NotebookNode], subtitle: str) -> str:
    exporter = HTMLExporter(
        template_name="basic",
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
    contents, chapters = [], []
    for number, notebook in enumerate(notebooks, 1):
        body, _ = exporter.from_notebook_node(_with_chart_stubs(notebook))
        contents.append(f'<li><a href="#chapter-{number}">{html.escape(_title(notebook))}</a></li>')
        chapters.append(f'<section id="chapter-{number}">{body}</section>')
    bundle = vl_convert.javascript_bundle(vl_version=VEGA_LITE)  # type: ignore[call-arg]
    return Template(_PAGE.read_text(encoding="utf-8")).substitute(
        subtitle=html.escape(subtitle),
        contents="\n".join(contents),
        chapters="\n".join(chapters),
        code_style=HtmlFormatter(style="friendly").get_style_defs(".highlight"),
        vega=bundle.replace("</script", "<\\/script"),
    )
