"""Prepares an executed notebook for MyST-NB, and reads its title, findings and pictures."""

import base64
import html
import json
import mimetypes
import re
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

from bs4 import BeautifulSoup
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from syscost.cards.tables import markdown_text
from syscost.core.ipython import FINDING
from syscost.study.notebooks import chart_type, loads_an_address
from syscost.study.pages.cleaning import (
    JUPYTER_ONLY,
    clean_output,
    contained,
    has_title,
    markdown_html,
)
from syscost.study.pages.glossary import BIBLIOGRAPHY, GLOSSARY
from syscost.study.privacy import Scrubber

_PICTURE_TYPES = ("image/svg+xml", "image/png", "image/jpeg", "image/gif", "image/webp")


class Finding(NamedTuple):
    """What a cell stated with `finding`, as the front page and the terminal show it."""

    text: str
    # What `finding` recorded of its runs, with its Markdown under "text".
    about: dict[str, Any]


def chart_html(spec: dict[str, Any]) -> str:
    """Returns the figure that the site's script draws a chart in, with its description."""
    # The specification goes in an attribute, where no label can close a tag.
    stub = f'<div class="chart" data-spec="{html.escape(json.dumps(spec))}"></div>'
    description = " ".join(str(spec.get("description") or "A chart with no description.").split())
    words = f"<details><summary>In words</summary><p>{html.escape(description)}</p></details>"
    return f"<figure>{stub}<figcaption>{words}</figcaption></figure>"


def _data_address(kind: str, content: bytes | str) -> str:
    """Returns a picture as a data URL. A notebook has all but SVG in base64 already."""
    if isinstance(content, str) and content.lstrip().startswith("<"):
        content = content.encode()
    encoded = content if isinstance(content, str) else base64.b64encode(content).decode()
    return f"data:{kind};base64,{''.join(encoded.split())}"


def _tags(cell: NotebookNode) -> set[str]:
    """Returns a cell's tags, with MyST-NB's tag for folded code if Jupyter has it folded."""
    is_folded = cell.metadata.get("jupyter", {}).get("source_hidden")
    return {*cell.metadata.get("tags", ()), *(["hide-input"] if is_folded else [])}


def _is_shown(cell: NotebookNode) -> bool:
    """Returns False for a cell that is only for Jupyter, or that would be an empty panel."""
    is_bare = cell.cell_type == "code" and "hide-input" in _tags(cell) and not cell.outputs
    return bool(cell.source.strip()) and not is_bare and JUPYTER_ONLY not in _tags(cell)


def _blurb(prose: BeautifulSoup) -> str:
    """Returns the first point of a list that ends the notebook, or the first sentence."""
    last = prose.select_one("h2 + ul:last-child > li")
    paragraph = prose.find("p")
    opening = re.split(r"(?<=[.?!])\s", paragraph.get_text())[0] if paragraph else ""
    return last.get_text() if last else opening


class Chapter:
    """One executed notebook, as its page and the front page show it.

    `folder` is where the notebook's pictures are.
    """

    def __init__(self, name: str, executed: NotebookNode, folder: Path, scrubber: Scrubber) -> None:
        self._folder, self._scrubber = folder, scrubber
        self.findings: list[Finding] = []
        self.warnings: list[str] = []
        # Each picture as a data URL, by the address that the notebook gives it.
        self.images: dict[str, str] = {}
        # The files that belong beside the notebook, by their relative path.
        self.beside: dict[str, bytes] = {}
        cells = [
            self._cell(number, cell)
            for number, cell in enumerate(executed.cells)
            if _is_shown(cell)
        ]
        written = [cell.source for cell in cells if cell.cell_type == "markdown"]
        prose = BeautifulSoup("".join(map(markdown_html, written)), "html.parser")
        self._gather_pictures(prose)
        for path in (GLOSSARY, BIBLIOGRAPHY):
            if prose.select_one(f'a[href^="{path.name}"]'):
                self.beside[path.name] = path.read_bytes()
        heading = prose.find("h1")
        self.title = (heading and heading.get_text().strip()) or name.removesuffix(".ipynb")
        # What the front page says of a notebook that has no finding.
        self.blurb = _blurb(prose)
        if not has_title(written):
            cells.insert(0, new_markdown_cell(f"# {markdown_text(self.title)}"))
        self.notebook = new_notebook(cells=cells, metadata=executed.metadata)

    def _gather_pictures(self, soup: BeautifulSoup) -> None:
        for source in (unquote(str(image.get("src", ""))) for image in soup.find_all("img")):
            kind, path = mimetypes.guess_type(source)[0], self._folder / source
            if (
                kind in _PICTURE_TYPES
                and not re.match(r"data:|(\w+:)?//", source)
                and path.is_file()
            ):
                content, relative = self._scrubber.file(path), PurePosixPath(source)
                self.images[source] = _data_address(kind, content)
                if not (relative.is_absolute() or ".." in relative.parts):
                    self.beside[str(relative)] = content

    def _cell(self, number: int, cell: NotebookNode) -> Any:
        source = cell.source
        if cell.cell_type == "code":
            tags = sorted(_tags(cell))
            outputs = [
                new_output("display_data", self._shown(output)) if "data" in output else output
                for output in cell.outputs
            ]
            return new_code_cell(source, metadata={"tags": tags}, outputs=outputs)
        if cell.cell_type == "raw":
            source = f"<pre>{html.escape(source)}</pre>"
        # Jupyter gives every pasted picture the same name, so each needs its cell's number.
        for name, content in cell.get("attachments", {}).items():
            self.images[f"attachment:{number}/{name}"] = _data_address(*next(iter(content.items())))
        source = re.sub(r"(?<=[(\"']attachment:)", f"{number}/", source)
        return new_markdown_cell(contained(source))

    def _shown(self, output: NotebookNode) -> dict[str, str]:
        """Returns the one form of an output's data that the page shows."""
        data, plain = output.data, output.data.get("text/plain", "")
        if kind := chart_type(output):
            if not loads_an_address(data[kind]):
                return {"text/html": chart_html(data[kind])}
            self.warnings.append(
                "a chart that loads its data from an address was left out of its page."
            )
            return {"text/plain": "[A chart whose data is not in the notebook]"}
        if "text/html" in data:
            soup = BeautifulSoup(data["text/html"], "html.parser")
            self._gather_pictures(soup)
            return {"text/html": clean_output(soup, self.warnings)}
        if text := data.get("text/markdown") or data.get("text/latex"):
            self._gather_pictures(BeautifulSoup(markdown_html(text), "html.parser"))
            if about := output.metadata.get("text/markdown", {}).get(FINDING):
                words = BeautifulSoup(markdown_html(about["text"]), "html.parser").get_text()
                self.findings.append(Finding(" ".join(words.split()), about))
            return {"text/markdown": contained(text)}
        if kind := next((kind for kind in _PICTURE_TYPES if kind in data), None):
            address = html.escape(_data_address(kind, data[kind]))
            return {"text/html": f'<img src="{address}" alt="{html.escape(plain)}">'}
        if "application/javascript" in data:
            self.warnings.append("a script was left out of its page, since a site runs no scripts.")
            return {"text/html": ""}
        return {"text/plain": plain}
