"""Turns an executed notebook into the body of a page."""

import base64
import html
import json
import mimetypes
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from bs4 import BeautifulSoup
from latex2mathml.converter import convert
from mistune import HTMLRenderer
from nbconvert.filters.markdown_mistune import MarkdownWithMath
from nbformat import NotebookNode
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import TextLexer, get_lexer_by_name
from pygments.util import ClassNotFound

from syscost.study.notebooks import FINDING, chart_type, loads_an_address
from syscost.study.pages.cleaning import JUPYTER_ONLY, Cleaner
from syscost.study.privacy import Scrubber

_PICTURE_TYPES = ("image/svg+xml", "image/png", "image/jpeg", "image/gif", "image/webp")
# A lesson's place for the reader's guess.
_BLANK_GUESS = re.compile(r"guess = None( +#.*)?")


def _code_html(code: str, language: str) -> str:
    try:
        lexer = get_lexer_by_name(language)
    except ClassNotFound:
        lexer = TextLexer()
    return highlight(code, lexer, HtmlFormatter())


def _cell_html(source: str) -> str:
    if source.startswith("%%kernel"):
        line, _, code = source.partition("\n")
        magic = f'<pre><span class="nd">{html.escape(line)}</span>\n'
        return _code_html(code, "c").replace("<pre>", magic, 1)
    return _code_html(source, "ipython3")


def code_styles() -> str:
    """Returns the CSS that colours code, in both the light and the dark theme."""

    def rules(style: str) -> str:
        return "\n".join(HtmlFormatter(style=style).get_token_style_defs(".highlight"))

    themes = {
        "not (prefers-color-scheme: dark)": "xcode",
        "(prefers-color-scheme: dark)": "github-dark",
    }
    return "".join(f"@media {query} {{\n{rules(style)}\n}}\n" for query, style in themes.items())


class _Renderer(HTMLRenderer):
    """Renders Markdown with highlighted code, and with LaTeX as MathML."""

    def __init__(self, warnings: list[str]) -> None:
        # `Cleaner` removes whatever is harmful afterwards.
        super().__init__(escape=False, allow_harmful_protocols=True)
        self._warnings = warnings

    def block_code(self, code: str, info: str | None = None) -> str:
        return _code_html(code, next(iter((info or "").split()), "text"))

    def inline_math(self, body: str, display: str = "inline") -> str:
        try:
            return convert(body, display=display)
        except Exception:  # latex2mathml's errors have no base class.
            self._warnings.append(
                f"the formula {body.strip()} is not understood, and is shown as it is."
            )
            return f"<code>{html.escape(body)}</code>"

    def block_math(self, body: str) -> str:
        return f'<span class="formula">{self.inline_math(body, "block")}</span>'

    def latex_environment(self, name: str, body: str) -> str:
        whole = body if name.startswith("equation") else f"\\begin{{{name}}}{body}\\end{{{name}}}"
        return self.block_math(whole)


def markdown_html(text: str, warnings: list[str]) -> str:
    """Returns Markdown as HTML, not yet cleaned, and adds any problems to `warnings`.

    It follows Jupyter's rules for where maths begins and ends.
    """
    return str(MarkdownWithMath(renderer=_Renderer(warnings)).render(text))


class Finding(NamedTuple):
    """What a cell stated with `finding`, as the front page and the terminal show it."""

    html: str
    text: str
    # What `finding` recorded of its runs.
    about: dict[str, Any]


class Chapter(NamedTuple):
    """One notebook as the body of a page, with what the contents show of it."""

    title: str
    findings: list[Finding]
    # What the contents say of it where it has no finding.
    blurb: str
    # The id and text of each section's heading.
    sections: list[tuple[str, str]]
    body: str
    # The pictures that belong beside the notebook, by their relative path.
    pictures: dict[str, bytes]
    warnings: list[str]


def chart_html(spec: dict[str, Any]) -> str:
    """Returns the figure that the site's script draws a chart in, with its description."""
    # The specification goes in an attribute, where no label can close a tag.
    stub = f'<div class="chart" data-spec="{html.escape(json.dumps(spec))}"></div>'
    description = html.escape(str(spec.get("description") or "A chart with no description."))
    words = f"<details><summary>In words</summary><p>{description}</p></details>"
    return f"<figure>{stub}<figcaption>{words}</figcaption></figure>"


def _data_address(kind: str, content: bytes | str) -> str:
    """Returns a picture as a data URL. A notebook has all but SVG in base64 already."""
    if isinstance(content, str) and content.lstrip().startswith("<"):
        content = content.encode()
    encoded = content if isinstance(content, str) else base64.b64encode(content).decode()
    return f"data:{kind};base64,{''.join(encoded.split())}"


def _text_html(text: str, kind: str = "text") -> str:
    return f'<pre class="{kind}">{html.escape(text.rstrip())}</pre>'


class _Writer:
    """Turns one notebook's cells into HTML, and gathers its pictures, findings and warnings."""

    def __init__(self, folder: Path, addresses: Mapping[str, str], scrubber: Scrubber) -> None:
        self._folder, self._scrubber = folder, scrubber
        self._cleaner = Cleaner(addresses, self._picture)
        self._attachments: dict[str, dict[str, str]] = {}
        self.pictures: dict[str, bytes] = {}
        self.findings: list[Finding] = []
        self.warnings = self._cleaner.warnings

    def _picture(self, source: str) -> str | None:
        if attached := self._attachments.get(source.removeprefix("attachment:")):
            return _data_address(*next(iter(attached.items())))
        kind, path = mimetypes.guess_type(source)[0], self._folder / source
        if kind not in _PICTURE_TYPES or re.match(r"(\w+:)?//", source) or not path.is_file():
            return None
        content, relative = self._scrubber.file(path), PurePosixPath(source)
        if not (relative.is_absolute() or ".." in relative.parts):
            self.pictures[str(relative)] = content
        return _data_address(kind, content)

    def _markdown(self, text: str) -> str:
        return self._cleaner.clean(markdown_html(text, self.warnings), prose=True)

    def cell(self, cell: NotebookNode) -> str:
        if JUPYTER_ONLY in cell.metadata.get("tags", ()) or _BLANK_GUESS.fullmatch(cell.source):
            return ""
        self._attachments = cell.get("attachments", {})
        if cell.cell_type == "markdown":
            return f'<div class="prose">{self._markdown(cell.source)}</div>'
        if cell.cell_type != "code" or not cell.source.strip():
            return _text_html(cell.source) if cell.source.strip() else ""
        code = _cell_html(cell.source)
        if cell.metadata.get("jupyter", {}).get("source_hidden"):
            code = f"<details><summary>Code</summary>{code}</details>"
        outputs = "".join(f'<div class="output">{self._output(o)}</div>' for o in cell.outputs)
        return f'<div class="cell">{code}{outputs}</div>'

    def _output(self, output: NotebookNode) -> str:
        if output.output_type == "stream":
            return _text_html(output.text, "text" if output.name == "stdout" else "stderr")
        if output.output_type == "error":
            return _text_html("\n".join(output.traceback), "stderr")
        data = output.data
        if kind := chart_type(output):
            if not loads_an_address(data[kind]):
                return chart_html(data[kind])
            self.warnings.append("a chart that loads from an address was left out.")
            return _text_html("[A chart whose data is not in the notebook]")
        if "text/html" in data:
            return self._cleaner.clean(data["text/html"], prose=False)
        if about := output.metadata.get("text/markdown", {}).get(FINDING):
            markup = self._markdown(about["text"])
            words = " ".join(BeautifulSoup(markup, "html.parser").get_text().split())
            self.findings.append(Finding(markup, words, about))
        if text := data.get("text/markdown") or data.get("text/latex"):
            return f'<div class="computed">{self._markdown(text)}</div>'
        text = data.get("text/plain", "")
        if kind := next((kind for kind in _PICTURE_TYPES if kind in data), None):
            address = html.escape(_data_address(kind, data[kind]))
            return f'<img src="{address}" alt="{html.escape(text)}">'
        if "application/javascript" in data:
            self.warnings.append("a script was left out.")
            return ""
        return _text_html(text)


def _blurb(prose: BeautifulSoup) -> str:
    """Returns the first point of a list that ends the last section, or the first sentence."""
    last = prose.select_one(".prose:last-child > h2 + ul > li")
    paragraph = prose.find("p")
    opening = re.split(r"(?<=[.?!])\s", paragraph.get_text())[0] if paragraph else ""
    return last.get_text() if last else opening


def write_chapter(
    name: str,
    notebook: NotebookNode,
    folder: Path,
    addresses: Mapping[str, str],
    scrubber: Scrubber,
) -> Chapter:
    """Returns an executed notebook as a chapter.

    `folder` is where its pictures are, and `addresses` where its links may lead.
    """
    writer = _Writer(folder, addresses, scrubber)
    cells = [writer.cell(cell) for cell in notebook.cells]
    written = (
        text for text, c in zip(cells, notebook.cells, strict=True) if c.cell_type == "markdown"
    )
    prose = BeautifulSoup("".join(written), "html.parser")
    heading = prose.find("h1")
    title = (heading and heading.get_text().strip()) or name.removesuffix(".ipynb")
    if not heading:
        cells.insert(0, f"<h1>{html.escape(title)}</h1>")
    sections = [(str(tag["id"]), tag.get_text()) for tag in prose.find_all("h2")]
    warnings = list(dict.fromkeys(writer.warnings))
    body = "\n".join(cells)
    return Chapter(title, writer.findings, _blurb(prose), sections, body, writer.pictures, warnings)
