"""Reads, trims, compares and writes notebooks, and gives their charts pictures."""

import base64
import copy
import hashlib
import json
import math
import re
import warnings
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import nbformat
from bs4 import BeautifulSoup
from nbformat import NotebookNode

from syscost.charts.renderer import small_png
from syscost.core.errors import SyscostError
from syscost.host.limits import why_no_drawing

# The line that says where a notebook's runs come from, and the call that obeys it.
_SOURCE_LINE = re.compile(r"""^SOURCE = ("[^"\n]*"|'[^'\n]*')""", re.MULTILINE)
_USES_SOURCE = re.compile(r"Study\(\s*(source\s*=\s*)?SOURCE\b")
_CHART_TYPE = re.compile(r"application/vnd\.vegalite\.v\d+[+.]json")
_WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"
_PNG = "image/png"
_WIDGET_NOTE = "This is a widget. Run the notebook in JupyterLab to use it."
_KERNELSPEC = {"display_name": "Python 3", "language": "python", "name": "python3"}
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
# The file name that the kernel makes up for a cell, which holds its process number.
_CELL_FILE = re.compile(r"[^\s\"']*ipykernel_\d+[/\\]\d+\.py")
# Outputs are compared token by token. A fraction is a float, and anything else is text.
Token = str | float
_TOKEN = re.compile(r"(-?\d+(?:\.\d+)?e[-+]?\d+|-?\d+\.\d+)|\d+|[^\W\d]+|\S")
# Addresses of objects, and the names that Altair makes up.
_ARBITRARY = re.compile(r"(?<= at )0x[0-9a-fA-F]+|\b(?:param|view)_[0-9a-f]+(?:_\d+)*")
# Another CPU or library may move the fifth figure of a fraction, and nothing else.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 2e-4, 1e-9
# How many are quoted on either side of a difference.
_CONTEXT_TOKENS = 5


def read_notebook(path: Path) -> NotebookNode:
    """Returns a notebook in format 4. Raises a SyscostError if it is unreadable or invalid."""
    try:
        with warnings.catch_warnings(action="ignore"):
            notebook: NotebookNode = nbformat.reads(path.read_text(encoding="utf-8"), as_version=4)
            nbformat.validate(notebook, relax_add_props=True)
    except OSError as error:
        raise SyscostError(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception as error:  # nbformat raises whatever a malformed file happens to cause.
        cause = str(error).partition("\n")[0][:120] or "it is malformed."
        raise SyscostError(f"{path} is not a notebook: {cause}") from None
    return notebook


def notebook_bytes(notebook: NotebookNode) -> bytes:
    """Returns the content of the notebook's file."""
    return f"{nbformat.writes(notebook)}\n".encode(errors="replace")


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def notebook_code(notebook: NotebookNode) -> str:
    """Returns the source of all its code cells as one text."""
    return "\n".join(cell.source for cell in code_cells(notebook))


def with_source(notebook: NotebookNode, source: str) -> NotebookNode:
    """Returns a copy whose SOURCE, which says where its runs come from, has another value."""
    notebook = copy.deepcopy(notebook)
    cells = code_cells(notebook)
    if any(_USES_SOURCE.search(cell.source) for cell in cells):
        for cell in cells:
            cell.source = _SOURCE_LINE.sub(lambda _: f"SOURCE = {json.dumps(source)}", cell.source)
    return notebook


def source_setting(notebook: NotebookNode) -> str | None:
    """Returns the value of the notebook's SOURCE, or None if it opens no study by that."""
    code = notebook_code(notebook)
    found = _USES_SOURCE.search(code) and _SOURCE_LINE.search(code)
    return found[1][1:-1] if found else None


def measures(notebook: NotebookNode) -> bool:
    """Returns whether the notebook says that it times things in its own cells."""
    settings = notebook.metadata.get("syscost")
    return isinstance(settings, dict) and bool(settings.get("measures"))


def cells_digest(notebook: NotebookNode) -> str:
    """Returns a hash that changes when a cell is edited, and not when it is only run."""
    cells = with_source(notebook, "").cells
    sources = [(cell.cell_type, cell.source) for cell in cells if cell.source.strip()]
    return hashlib.sha256(json.dumps(sources).encode()).hexdigest()


def chart_type(output: NotebookNode) -> str | None:
    """Returns the MIME type of an output's chart, or None if it has no chart."""
    return next(filter(_CHART_TYPE.fullmatch, output.get("data", {})), None)


def chart_outputs(notebook: NotebookNode) -> Iterator[NotebookNode]:
    """Yields each output that holds a chart."""
    return (
        output for cell in code_cells(notebook) for output in cell.outputs if chart_type(output)
    )


def _plain(text: str) -> str:
    return _CELL_FILE.sub("<cell>", _COLOUR_CODE.sub("", text))


def _tidy_output(output: NotebookNode) -> None:
    if "text" in output:
        output.text = _plain(output.text)
    if "traceback" in output:
        output.traceback = [_plain(line) for line in output.traceback]
    data = output.get("data", {})
    # Without its kernel a widget is only a random name, and its text a list of its parts.
    if data.pop(_WIDGET_TYPE, None) and re.match(r"\w+\(|$", data.get("text/plain", "")):
        data["text/plain"] = _WIDGET_NOTE
    if "text/plain" in data:
        data["text/plain"] = _plain(data["text/plain"])


def tidy(notebook: NotebookNode) -> None:
    """Drops finished progress bars, and what differs from one execution or editor to another."""
    own = {name: value for name, value in notebook.metadata.items() if name == "syscost"}
    notebook.metadata = {"kernelspec": _KERNELSPEC, "language_info": {"name": "python"}, **own}
    for cell in notebook.cells:
        cell.metadata = {k: v for k, v in cell.metadata.items() if k in ("tags", "jupyter")}
    for cell in code_cells(notebook):
        cell.outputs = [o for o in cell.outputs if o.get("data") != {"text/plain": ""}]
        for output in cell.outputs:
            _tidy_output(output)


def loads_an_address(spec: Any) -> bool:
    """Returns whether a chart takes its data or its images from a URL."""
    if isinstance(spec, list):
        return any(map(loads_an_address, spec))
    if not isinstance(spec, dict):
        return False
    parts = [part for name, part in spec.items() if name not in ("datasets", "values")]
    return "url" in spec or loads_an_address(parts)


def add_pictures(notebook: NotebookNode, earlier: NotebookNode | None = None) -> list[str]:
    """Gives each chart a PNG, in place, and returns any warnings.

    It takes the picture from `earlier` where that has the same chart.
    """
    drawn = [o for o in chart_outputs(earlier) if _PNG in o.data] if earlier else []
    problems = []
    for output in chart_outputs(notebook):
        kind = chart_type(output)
        spec = output.data[kind]
        output.data.pop(_PNG, None)
        if same := next((o for o in drawn if o.data.get(kind) == spec), None):
            output.data[_PNG], size = same.data[_PNG], same.metadata.get(_PNG, {})
        elif loads_an_address(spec):
            continue
        elif reason := why_no_drawing():
            problems = [f"its charts are not drawn. {reason}"]
            continue
        else:
            try:
                png, size = small_png(spec)
            except ValueError as error:
                problems.append(f"a chart cannot be drawn: {' '.join(str(error).split())[:200]}")
                continue
            output.data[_PNG] = base64.b64encode(png).decode()
        output.metadata[_PNG] = size
    return problems


def _tokens(text: str) -> list[Token]:
    found = _TOKEN.finditer(_ARBITRARY.sub("_", text))
    return [float(match[1]) if match[1] else match[0] for match in found]


def _spec_tokens(part: Any, datasets: dict[str, Any]) -> Iterator[Token]:
    """Yields a chart's tokens, with its data in place of their name, a hash of every digit."""
    if isinstance(part, dict):
        for name in sorted(part.keys() - {"datasets", "$schema"}):
            yield name
            yield from _spec_tokens(part[name], datasets)
    elif isinstance(part, list):
        for item in part:
            yield from _spec_tokens(item, datasets)
    elif isinstance(part, str):
        yield from _spec_tokens(datasets[part], {}) if part in datasets else _tokens(part)
    else:
        yield part if isinstance(part, float) else str(part)


def _output_tokens(output: NotebookNode) -> list[Token]:
    data = output.get("data", {})
    if kind := chart_type(output):
        return list(_spec_tokens(data[kind], data[kind].get("datasets", {})))
    if "text/html" in data:
        return _tokens(BeautifulSoup(data["text/html"], "html.parser").get_text(" "))
    if output.output_type == "error":
        return _tokens(f"{output.ename}: {output.evalue}")
    # Standard error is where a newer library says that something is deprecated.
    if output.output_type == "stream":
        return _tokens(output.text) if output.name == "stdout" else []
    kinds = ("text/markdown", "text/latex", "text/plain")
    return _tokens(next((data[kind] for kind in kinds if kind in data), ""))


def _same(first: Token | None, second: Token | None) -> bool:
    if first == second:
        return True
    if not (isinstance(first, float) or isinstance(second, float)):
        return False
    try:
        return math.isclose(
            float(str(first)),
            float(str(second)),
            rel_tol=_RELATIVE_TOLERANCE,
            abs_tol=_ABSOLUTE_TOLERANCE,
        )
    except ValueError:
        return False


def _around(tokens: list[Token], index: int) -> str:
    near = tokens[max(index - _CONTEXT_TOKENS, 0) : index + _CONTEXT_TOKENS]
    return f'"{" ".join(map(str, near))}"' if near else "nothing"


def notebook_differences(before: NotebookNode, now: NotebookNode) -> Iterator[tuple[int, str]]:
    """Yields the number of each code cell whose outputs differ, and where they first do."""
    cells = [[cell for cell in code_cells(n) if cell.source.strip()] for n in (before, now)]
    for number, pair in enumerate(zip(*cells, strict=True), 1):
        old, new = ([token for o in cell.outputs for token in _output_tokens(o)] for cell in pair)
        for index, tokens in enumerate(zip_longest(old, new)):
            if not _same(*tokens):
                yield number, f"{_around(old, index)} became {_around(new, index)}"
                break
