"""The summary of `strace -c`, whose columns may be in any order and whose cells may be blank."""

import re
from collections import Counter
from dataclasses import dataclass, field

from syscost.readers import prompts
from syscost.readers.call_counts import ONLY_SOME, UNLISTED, counts_report, cut_short
from syscost.readers.numbers import is_number, read_number
from syscost.readers.report import Report
from syscost.readers.text import Text

MARK = re.compile(r"^(?=.{0,80}\bcalls\b)(?=.{0,80}\bsyscall\b)[%a-z/ ]++$", re.IGNORECASE)
_USUAL_COLUMNS = ["time", "seconds", "usecs/call", "calls", "errors", "syscall"]
_COLUMNS = {*_USUAL_COLUMNS, "longest", "shortest"}
_WITH_VALUES = "abeEIoOpPsSuUX"
_FILTERS = {"P", "z", "Z", "trace-path", "trace-fds", "successful-only", "failed-only"}
_FILTERING_QUALIFIERS = {"t", "trace", "status", "trace-fds"}
_FOLLOWS = {"f", "F", "follow-forks"}
_CLONES = ("clone", "clone3", "fork", "vfork")


@dataclass
class _Table:
    columns: list[str]
    # Whether it counts the calls of another mode, such as 32-bit, in the run above it.
    continues: bool
    calls: Counter[str] = field(default_factory=Counter)
    total: int | None = None

    def cells(self, words: list[str], *blank: str) -> dict[str, str] | None:
        """The row, if it fits the columns with those that are named left blank."""
        columns = [column for column in self.columns if column not in blank]
        if len(columns) != len(words):
            return None
        cells = dict(zip(columns, words, strict=True))
        numbers = all(is_number(cell) for name, cell in cells.items() if name != "syscall")
        return cells if numbers and cells["calls"].isdigit() else None

    def read_total(self, words: list[str]) -> int:
        """Old versions leave usecs/call blank, so five cells have two readings."""
        blanks = [(), ("errors",), ("usecs/call",), ("usecs/call", "errors")]
        readings = [cells for blank in blanks if (cells := self.cells(words, *blank))]
        listed = self.calls.total()
        if any(int(cells["calls"]) == listed for cells in readings):
            return listed
        totals = {int(cells["calls"]) for cells in readings if _is_consistent(cells)}
        if len(totals := {total for total in totals if total > listed}) != 1:
            raise ValueError(f"its rows add up to {listed:,} calls, and its total does not agree")
        return totals.pop()


def _is_consistent(cells: dict[str, str]) -> bool:
    calls = int(cells["calls"])
    if calls and "usecs/call" in cells and "seconds" in cells:
        each = read_number(cells["seconds"]) * 1e6 / calls
        return abs(each - read_number(cells["usecs/call"])) <= 1
    return read_number(cells.get("errors", "0")) <= calls


def _tables(text: Text) -> list[_Table]:
    tables: list[_Table] = []
    for above, words in zip(["", *text.lines], text.words, strict=False):
        names = [word.lower().lstrip("%") for word in words[:12] if word != "%"]
        if {"calls", "syscall"} <= set(names) <= _COLUMNS:
            tables.append(_Table(names, "summary for" in above))
        elif tables and (table := tables[-1]).total is None:
            if "total" in words and any(word.isdigit() for word in words):
                table.total = table.read_total(words)
            elif cells := table.cells(words) or table.cells(words, "errors"):
                table.calls[cells["syscall"]] += int(read_number(cells["calls"]))
    return tables


def _is_filter(name: str, value: str) -> bool:
    if name == "e":
        name, value = value.split("=", 1) if "=" in value else ("trace", value)
    return name in _FILTERS or (name in _FILTERING_QUALIFIERS and value not in ("", "all"))


def _missing_calls(calls: Counter[str], commands: list[str]) -> list[str]:
    """Warnings of calls that strace was not asked to count."""
    given = [prompts.options(command, _WITH_VALUES) for command in commands]
    filtered = any(_is_filter(*option) for own in given for option in own)
    warnings = [ONLY_SOME.format(tool="strace")] * filtered
    unfollowed = [names for own in given if not (names := dict(own).keys()) & _FOLLOWS]
    clones = sum(calls[name] for name in _CLONES)
    if unfollowed and (clones or any(names & {"p", "attach"} for names in unfollowed)):
        warnings.append(
            "strace ran without -f, so it counted one thread, and not the program's other threads "
            "or its children. The count is a lower bound."
        )
    # Under glibc each new thread and process calls set_robust_list, so -f would have shown that.
    elif not given and clones and calls["set_robust_list"] <= clones:
        warnings.append(
            "The program started threads or children. Unless strace ran with -f, their calls are "
            "missing."
        )
    return warnings


def read(text: Text) -> Report | None:
    if not text.has("calls", "CALLS", "Calls") or not (tables := _tables(text)):
        return None
    runs: list[Counter[str]] = []
    warnings = cut_short(text)
    for table in tables:
        if table.total is None and not table.calls:
            raise ValueError("its table has no rows")
        if table.total is None:
            warnings.append("strace's table has no total row. If it was cut, calls are missing.")
        elif table.total > table.calls.total():
            warnings.append("Some of strace's rows are missing, so its total row is used.")
            table.calls[UNLISTED] = table.total - table.calls.total()
        if not runs or not table.continues:
            runs.append(Counter())
        runs[-1].update(table.calls)
    commands = prompts.arguments(text, "strace")
    warnings += _missing_calls(runs[0], commands)
    # A table is a whole run if it has a command of its own, or saw the program start.
    if len(runs) > max(len(commands), 1) and not all(run["execve"] for run in runs):
        warnings.append(f"The {len(runs)} strace tables are added up, as parts of one run.")
        runs = [sum(runs, Counter())]
    return counts_report("strace -c", runs, commands, warnings)
