"""Finds where two executions of a notebook would tell a reader different things."""

import math
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from bs4 import BeautifulSoup
from nbformat import NotebookNode

from syscost.publishing.notebooks import chart_type, code_cells

# Another CPU or library may move the fifth figure of a fraction, and nothing else.
_RELATIVE, _ABSOLUTE = 2e-4, 1e-9
_TOKEN = re.compile(r"(-?\d+(?:\.\d+)?e[-+]?\d+|-?\d+\.\d+)|\d+|[^\W\d]+|\S")
# Addresses of objects, and the names that Altair makes up.
_ARBITRARY = re.compile(r"(?<= at )0x[0-9a-fA-F]+|\b(?:param|view)_[0-9a-f]+(?:_\d+)*")
_CONTEXT = 5

Token = str | float


def _words(text: str) -> list[Token]:
    found = _TOKEN.finditer(_ARBITRARY.sub("_", text))
    return [float(match[1]) if match[1] else match[0] for match in found]


def _spec_words(part: Any, datasets: dict[str, Any]) -> Iterator[Token]:
    """With the data in place of its name, which is a hash of every digit."""
    if isinstance(part, dict):
        for name in sorted(part.keys() - {"datasets", "$schema"}):
            yield name
            yield from _spec_words(part[name], datasets)
    elif isinstance(part, list):
        for item in part:
            yield from _spec_words(item, datasets)
    elif isinstance(part, str):
        yield from _spec_words(datasets[part], {}) if part in datasets else _words(part)
    else:
        yield part if isinstance(part, float) else str(part)


def _output_words(output: NotebookNode) -> list[Token]:
    data = output.get("data", {})
    if kind := chart_type(output):
        return list(_spec_words(data[kind], data[kind].get("datasets", {})))
    if "text/html" in data:
        return _words(BeautifulSoup(data["text/html"], "html.parser").get_text(" "))
    if output.output_type == "error":
        return _words(f"{output.ename}: {output.evalue}")
    # Standard error is where a newer library says that something is deprecated.
    if output.output_type == "stream":
        return _words(output.text) if output.name == "stdout" else []
    kinds = ("text/markdown", "text/latex", "text/plain")
    return _words(next((data[kind] for kind in kinds if kind in data), ""))


def _same(first: Token | None, second: Token | None) -> bool:
    if first == second:
        return True
    if not (isinstance(first, float) or isinstance(second, float)):
        return False
    try:
        return math.isclose(
            float(str(first)), float(str(second)), rel_tol=_RELATIVE, abs_tol=_ABSOLUTE
        )
    except ValueError:
        return False


def _around(words: list[Token], index: int) -> str:
    near = words[max(index - _CONTEXT, 0) : index + _CONTEXT]
    return f'"{" ".join(map(str, near))}"' if near else "nothing"


def differences(before: NotebookNode, now: NotebookNode) -> Iterator[tuple[int, str]]:
    """The number of each code cell whose outputs differ, and the first place where they do."""
    cells = [[cell for cell in code_cells(n) if cell.source.strip()] for n in (before, now)]
    for number, pair in enumerate(zip(*cells, strict=True), 1):
        old, new = ([word for o in cell.outputs for word in _output_words(o)] for cell in pair)
        for index, words in enumerate(zip_longest(old, new)):
            if not _same(*words):
                yield number, f"{_around(old, index)} became {_around(new, index)}"
                break
