"""Keeps the host's name, the user's name and the home folder out of what is published.

A name that is also a word, such as root or cache, goes only where it stands for the account or
the machine. Any other name goes wherever it is.
"""

import contextlib
import functools
import getpass
import os
import re
import socket
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from syscost.core.errors import SyscostError
from syscost.core.files import read_start
from syscost.core.installation import NOTEBOOKS
from syscost.core.run import Point, Run
from syscost.core.units import counted

_STOCK_NAMES = """
    admin arch build centos debian default desktop dev docker fedora guest home host jovyan laptop
    linux localhost main node root runner server student test ubuntu user worker
"""

# Code that prints who or where it is.
_ASKS = re.compile(
    r"getuser|getlogin|getpw|whoami|hostname|getfqdn|uname|node\(|username|\.owner\(|environ|getenv"
    r"|\b(USER|LOGNAME|HOSTNAME)\b|^\s*[!%](id|ls|ps|env|who|w|top|stat)\b",
    re.MULTILINE,
)

_ANY_HOME = r"(?:/var)?/home/[\w.-]+|/Users/[\w.-]+|[A-Z]:\\+Users\\+[\w.-]+"

# As in the repr of several lines, where a letter comes just before a line's first word.
_AFTER_ESCAPE = r"(?<=\\[nrt])"

# Not within a longer path or an address, but perhaps after an option such as -I.
_PATH_STARTS = rf"(?:(?<![\w.~-])|(?<=-[A-Za-z])|{_AFTER_ESCAPE})"

_IS = r"""['"]?(?:=|: )['"]?"""

# What marks the next word as a name.
_LABELS = {
    "USER": rf"\b(?:(?i:user(?: ?name)?)|LOGNAME){_IS}|/home/|pytest-of-|\b[ug]id=\d+\(",
    "HOST": rf"\b(?:HOSTNAME|[Hh]ost ?name|host|nodename|node){_IS}|\w@",
}

_BEFORE, _AFTER = rf"(?:(?<![^\W_])|{_AFTER_ESCAPE})", r"(?![^\W_])"


@functools.cache
def _own_text() -> str:
    """Everything that syscost can say by itself."""
    package = NOTEBOOKS.parent
    paths = [
        *package.rglob("*.py"),
        *package.glob("study/pages/*/*.html"),
        *package.glob("data/*.*"),
    ]
    paths += NOTEBOOKS.glob("figures/*.svg")
    texts = [path.read_text(encoding="utf-8", errors="replace") for path in paths]
    for path in NOTEBOOKS.glob("*.ipynb"):
        cells = nbformat.reader.reads(path.read_text(encoding="utf-8")).cells
        texts += ["".join(cell.source) for cell in cells]
    return "\n".join(texts)


def _word(name: str) -> str:
    return f"{_BEFORE}{re.escape(name)}{_AFTER}"


def _is_ordinary(name: str) -> bool:
    if len(name) < 3 or name.isdigit() or name in _STOCK_NAMES.split():
        return True
    return name in _own_text() and bool(re.search(_word(name), _own_text()))


class Scrubber:
    def __init__(self, user: str, host: str, home: str) -> None:
        # A sentence for each file, run or name that it has changed.
        self.changes: list[str] = []
        names = {host: "HOST", host.partition(".")[0]: "HOST", user: "USER"}
        names.pop("", None)
        homes = [re.escape(path) for path in (home, os.path.realpath(home)) if len(path) > 3]
        anywhere = [(_word(name), mark) for name, mark in names.items()]
        self._rules = [(rf"{_PATH_STARTS}(?:{'|'.join([*homes, _ANY_HOME])})(?![\w-])", "~")]
        for name, mark in names.items():
            if _is_ordinary(name):
                self._rules.append((f"({_LABELS[mark]}){re.escape(name)}{_AFTER}", rf"\1{mark}"))
            else:
                self._rules.append((_word(name), mark))
        if user:
            self._rules.append((rf"{_word(user)}(?=@\w)", "USER"))
        self._strict_rules = [*self._rules, *anywhere]
        self._alone_rules = [
            (rf"""(?m)^(['"]?){re.escape(name)}\1$""", rf"\1{mark}\1")
            for name, mark in names.items()
        ]

    @classmethod
    def for_this_machine(cls) -> "Scrubber":
        user = ""
        # A container's user may have no name.
        with contextlib.suppress(KeyError, OSError):
            user = getpass.getuser()
        return cls(user, socket.gethostname(), os.path.expanduser("~"))  # noqa: PTH111

    def text(self, text: str, rules: list[tuple[str, str]] | None = None) -> str:
        for pattern, mark in rules or self._rules:
            text = re.sub(pattern, mark, text)
        return text

    def _json(self, value: Any, rules: list[tuple[str, str]]) -> Any:
        if isinstance(value, dict):
            return {
                self.text(k): v if _is_base64(k) else self._json(v, rules) for k, v in value.items()
            }
        if isinstance(value, list | tuple):
            return type(value)(self._json(item, rules) for item in value)
        return self.text(value, rules) if isinstance(value, str) else value

    def _changed(self, where: str) -> None:
        self.changes.append(f"Your user name, host name or home folder was replaced in {where}.")

    def name(self, name: str) -> str:
        """A title, or the name of a file."""
        if (clean := self.text(name)) != name:
            self._changed(f"the name {clean}")
        return clean

    def file(self, path: Path, name: str = "") -> bytes:
        """A file's content. One that is not text cannot be mended, and may be refused."""
        content = read_start(path, -1)
        try:
            text = content.decode()
        except UnicodeDecodeError:
            # Shorter runs of letters turn up in any compressed file.
            text = b"\n".join(re.findall(rb"[ -~]{12,}", content)).decode()
            if self.text(text) != text:
                raise SyscostError(
                    f"{path} holds your user name, host name or home folder."
                ) from None
            return content
        clean = self.text(text)
        pairs = enumerate(zip(text.split("\n"), clean.split("\n"), strict=True), 1)
        if lines := [number for number, (before, now) in pairs if before != now]:
            self._changed(
                f"{counted(len(lines), 'line')} of {name or self.text(path.name)}, from line "
                f"{lines[0]}, so the published file is not your own"
            )
        return clean.encode()

    def run(self, run: Run, name: str = "") -> Run:
        """The same object, if it holds nothing private. With a `name`, a change is noted."""
        header = {name: getattr(run, name) for name in ("host", "plan", "rounds", "credit")}
        header["points"] = [asdict(point) for point in run.points]
        clean = self._json(header, self._rules)
        if clean == header:
            return run
        if name:
            parts = " and ".join(part for part in header if clean[part] != header[part])
            self._changed(f"the {parts} of {name}. Its samples are untouched")
        return replace(run, **clean | {"points": tuple(Point(**p) for p in clean["points"])})

    def notebook(self, notebook: NotebookNode, own: bool) -> list[str]:
        """Scrubs it in place, and returns warnings. `own` is for a user's notebook."""
        notebook.metadata = self._json(notebook.metadata, self._rules)
        asking = own and any(_ASKS.search(cell.source) for cell in notebook.cells)
        changed, doubtful = [], []
        for number, cell in enumerate(notebook.cells, 1):
            clean = nbformat.from_dict(self._json(cell, self._rules))
            if own and "outputs" in clean:
                self._outputs(clean.outputs, strict=bool(_ASKS.search(cell.source)))
                if asking and self._json(clean.outputs, self._strict_rules) != clean.outputs:
                    doubtful.append(str(number))
            if clean != cell:
                changed.append(str(number))
                cell.update(clean)
        notes = {
            "your user name, host name or home folder was replaced in cell {}.": changed,
            "cell {} shows a word that is also your user or host name. Check it.": doubtful,
        }
        return [note.format(", ".join(cells)) for note, cells in notes.items() if cells]

    def _outputs(self, outputs: list[NotebookNode], strict: bool) -> None:
        for output in outputs:
            for key in {"text", "data", "evalue", "traceback"} & set(output):
                if strict:
                    output[key] = self._json(output[key], self._strict_rules)
                elif key == "text":
                    output[key] = self.text(output[key], self._alone_rules)
                elif key == "data" and list(output[key]) == ["text/plain"]:
                    output[key] = self._json(output[key], self._alone_rules)


def _is_base64(kind: str) -> bool:
    return kind.startswith("image/") and "svg" not in kind
