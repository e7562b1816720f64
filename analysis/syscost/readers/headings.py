"""Cuts a paste into its cases, such as before and after, by the headings and prompts above them."""

import bisect
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from syscost.readers.prompts import Prompt, read_prompt
from syscost.readers.report import Label, failure_in, folded, usual_spellings
from syscost.readers.text import LETTER, Text

_LONGEST_HEADING, _DEEPEST = 200, 4
_NO_HEADING = "(no heading)"
_DECORATION = " #*=-_~+/[]<>:`"
_MARKED = re.compile(r"(?:#+ |//|\*|==|--|__|~~).*|.*:[*_]*|\[.*\]")
_UNDERLINE = re.compile(r"[-=~]{3,}")
# These make a heading of a line that has no mark of one.
_CASE = re.compile(
    r"(?:[0-9a-z][.)] |- )?(?:before|after|with|without|w/o?|base(?:line)?|treated|(?:un)?patched|"
    r"vanilla|old|new|native|bare.metal|host|guest|container|docker|kernel|linux|ubuntu|debian|rhel|"
    r"(?:no)?k?pti|"
    r"mitigations?|v?[0-9]+\.[0-9]+(?:\.[0-9]+|-rc[0-9]+))(?![a-z])",
    re.IGNORECASE,
)
_SETTING = re.compile(r"[A-Z_]{2,}=\S+")
_UNAME = re.compile(r"(Linux \S+ [0-9]\S+) #")
# Words that may be a heading, or may be what the program printed, but name no columns.
_PLAIN = re.compile(r"(?!.*(?:/s\b| %[a-z]))(?:- |[0-9][.)] )?[^\W\d_]")
_FIGURE = re.compile(r"[^\s0-9]*+[0-9]\S*+")
# As in "Before: real 0m1.000s" and "real 0m1.000s <- before".
_BESIDE = re.compile(r"^([^:]{1,40}): |(?:<-+ ?|# |\()([^()]{1,40})\)?$")
# What the tools themselves print, and times of day, which differ between any two repeats.
_NOT_A_HEADING = re.compile(
    r"```|Performance counter stats|summary for|^Summary|^Latency |^Cumulative |^====== .* ======$|"
    r"^# (?:[Tt]ime |Running '|Executed |Table of|Final result|[0-9]+ (?:sender|groups))|"
    r"statistics:$|^host configuration|^- statement|^Vulnerabilities|^Virtualization|^Caches|"
    r"^Benchmark #?[0-9]+: .|^Command |^Running \S+ test|^transaction type|: rps=|^Detaching|"
    r"^NUMA|^power management|CPU\)$|--memory--|^\[sudo|[0-9]:[0-9]{2}:[0-9]{2}|"
    r"^Warning: |^Traceback \(| ran$| times (?:faster|slower) than |[0-9] ± [0-9]|"
    r", [0-9]+ events, |^\[cols=|Percentile spectrum"
)
_REPEAT_WORD = r"(?:run|try|trial|round|iter(?:ation)?|attempt|pass|repeat|rep|sample)"
_REPEAT = re.compile(
    rf"\b(?:{_REPEAT_WORD}[ _#-]{{0,2}}[0-9]+(?:(?:/| of )[0-9]+)?|(?:[0-9]+(?:st|nd|rd|th)|first|"
    rf"second|third|fourth|fifth|another|next) {_REPEAT_WORD}|^again$)\b",
    re.IGNORECASE,
)
# A command that changes the machine parts the runs before it from those after it.
_CHANGE = re.compile(r"(?:>|tee) ?/(?:sys|proc)/|sysctl .*=|\breboot\b|git (?:checkout|switch)")
# What a tool is asked to count, and where it writes that, do not make another case.
_TOOL_OPTION = re.compile(r" (?:-[eo] ?|--event[ =])\S+| -d+\b")


class _Heading(NamedTuple):
    row: int
    words: str
    certain: bool
    # Whether it follows a blank line, or has a prompt or a fence under it.
    apart: bool = True


class _Place(NamedTuple):
    """What stands above some output."""

    headings: tuple[str, ...] = ()
    prompt: Prompt = Prompt("", "")


def names_a_case(words: str) -> bool:
    """Returns whether the words start as the name of a case does, such as `before` or `nopti`."""
    return bool(_CASE.match(words))


def _plain_words(line: str) -> str:
    """Returns a heading without its decoration, and without a number of a repeat."""
    words = _REPEAT.sub("", line).replace("()", "").strip(_DECORATION + ",")
    return " ".join(words.split())


def _plain_prompt(prompt: Prompt) -> Prompt:
    """Returns a prompt without what may differ between two runs of one case."""
    command = _REPEAT.sub("", prompt.command.removeprefix("sudo "))
    counts = "perf stat" in command or "strace " in command
    return prompt._replace(command=_TOOL_OPTION.sub("", command) if counts else command)


def _spelt_alike(headings: list[_Heading]) -> list[_Heading]:
    spellings = usual_spellings(heading.words for heading in headings)
    return [heading._replace(words=spellings[folded(heading.words)]) for heading in headings]


class Outline:
    """The headings and prompts of a text."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self._lines = [" ".join(row.split()) for row in text.rows]
        # Most of a long log is bare figures, which are neither a prompt nor a tool's mark.
        self._worded = {row: line for row, line in enumerate(self._lines) if LETTER.search(line)}
        self._prompts = {
            row: prompt for row, line in self._worded.items() if (prompt := read_prompt(line))
        }
        headings = [h for row in range(len(self._lines)) if (h := self._heading(row))]
        self._headings = _spelt_alike(headings)

    def _heading(self, row: int) -> _Heading | None:
        """Returns the heading on a row, if the row could be one."""
        line = self._lines[row]
        if prompt := self._prompts.get(row):
            changes = _CHANGE.search(prompt.command)
            return _Heading(row, f"after {prompt.command}", True) if changes else None
        if not line or len(line) > _LONGEST_HEADING:
            return None
        if uname := _UNAME.match(line):
            return _Heading(row, uname[1], True)
        below = "".join(self._lines[row + 1 : row + 2])
        certain = bool(
            _MARKED.fullmatch(line)
            or _SETTING.fullmatch(line)
            or (line.count(" ") < 10 and (names_a_case(line) or _UNDERLINE.fullmatch(below)))
        )
        # A row of a table has several figures, or one after a name in lower case.
        most_figures = 1 if line[0].isupper() else 0
        if not certain and (not _PLAIN.match(line) or len(_FIGURE.findall(line)) > most_figures):
            return None
        words = _plain_words(line)
        if _NOT_A_HEADING.search(line) or not re.search(r"[^\W\d_]|[0-9]\.[0-9]", words):
            return None
        if failure_in(line) and not (_MARKED.fullmatch(line) or names_a_case(line)):
            return None
        apart = not row or not self._lines[row - 1] or row + 1 in self._prompts
        return _Heading(row, words, certain, certain or apart or below.startswith("```"))

    def has_before_and_after(self) -> bool:
        first_words = {heading.words.partition(" ")[0].lower() for heading in self._headings}
        return {"before", "after"} <= first_words

    def _is_above(self, row: int, marks: set[int]) -> bool:
        return row + 1 in marks or (row + 2 in marks and not self._lines[row + 1])

    def _telling_headings(self, marks: list[int]) -> list[_Heading]:
        """Returns the headings that may tell the runs on the marked rows apart.

        The program's own lines do not: they come with every run, or differ only in their figures.
        """
        own, counts = set(marks), Counter(heading.words for heading in self._headings)
        shapes = Counter(_FIGURE.sub("0", words) for words in counts)
        headings = [
            heading
            for heading in self._headings
            if heading.row not in own
            and counts[heading.words] < len(marks)
            and (heading.apart or self._is_above(heading.row, own))
            and (heading.certain or shapes[_FIGURE.sub("0", heading.words)] == 1)
        ]
        if not headings or headings[0].row > marks[0]:
            headings = [heading for heading in headings if heading.certain]
        for row in marks:
            beside = (found[1] or found[2] for found in _BESIDE.finditer(self._lines[row]))
            names = [words for words in beside if names_a_case(words) and "connection" not in words]
            headings += [_Heading(row, _plain_words(words), True) for words in names]
        return _spelt_alike(sorted(headings))

    def _places(self, marks: list[int]) -> Iterator[tuple[int, _Place]]:
        """Yields each row at which the headings or the prompt above the marked rows change."""
        headings = self._telling_headings(marks)
        heading_rows, prompt_rows = [heading.row for heading in headings], list(self._prompts)
        place = _Place()
        for previous, mark in zip([-1, *marks], marks, strict=False):
            first, last = (bisect.bisect(heading_rows, row) for row in (previous, mark))
            new = tuple(heading.words for heading in headings[first:last][-_DEEPEST:])
            starts = heading_rows[last - 1 : last] if new else []
            prompt = place.prompt
            latest = bisect.bisect(prompt_rows, mark) - 1
            if latest >= 0 and prompt_rows[latest] > previous:
                prompt = _plain_prompt(self._prompts[prompt_rows[latest]])
                starts.append(prompt_rows[latest])
            if starts or previous < 0:
                # New headings replace as many of the innermost, so that outer ones still hold.
                outer = place.headings[: max(len(place.headings) - len(new), 0)]
                place = _Place(outer + new, prompt)
                yield (min(starts) if previous >= 0 else 0), place

    def cases(self, mark: re.Pattern[str]) -> dict[Label, Text]:
        """Returns the text of each case, if there are several. `mark` finds a line in each run."""
        marks = [row for row, line in self._worded.items() if mark.search(line)]
        places = list(self._places(marks)) if len(marks) > 1 else []
        labels = _labels({place for _, place in places})
        if len(set(labels.values())) < 2:
            return {}
        rows: dict[Label, list[str]] = {}
        ends = [start for start, _ in places[1:]] + [len(self._lines)]
        for (start, place), end in zip(places, ends, strict=True):
            rows.setdefault(labels[place], []).extend(self._text.rows[start:end])
        return {label: Text(self._text.name, "\n".join(own)) for label, own in rows.items()}


def _labels(places: set[_Place]) -> dict[_Place, Label]:
    """Returns a label for each place, with only what is needed to tell it from the others."""
    if not places:
        return {}
    paths = {place.headings for place in places}
    shared = set.intersection(*map(set, paths))
    unheaded = (_NO_HEADING,) if len(paths) > 1 else ()
    labels = {
        place: tuple(words for words in place.headings if words not in shared) or unheaded
        for place in places
    }
    for part in range(len(Prompt._fields)):
        told_apart = {(label, place.prompt[part]) for place, label in labels.items()}
        if len(told_apart) > len(set(labels.values())):
            labels = {
                place: (*label, place.prompt[part] or _NO_HEADING)
                for place, label in labels.items()
            }
    return labels
