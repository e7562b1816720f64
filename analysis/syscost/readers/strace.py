"""The summary of `strace -c`, whose columns may be in any order and whose cells may be blank."""

from collections import Counter
from dataclasses import dataclass, field

from syscost.readers.numbers import is_number, read_number
from syscost.readers.report import Report
from syscost.readers.text import Text

_USUAL_COLUMNS = ["time", "seconds", "usecs/call", "calls", "errors", "syscall"]
_COLUMNS = {*_USUAL_COLUMNS, "longest", "shortest"}
_NO_TIME = (
    "strace slows the program, and its seconds are only those inside calls; "
    "add GNU time's output for an untraced run of the same work"
)


@dataclass
class _Table:
    columns: list[str]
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
    for words in text.words:
        names = [word.lower().lstrip("%") for word in words[:12] if word != "%"]
        if {"calls", "syscall"} <= set(names) <= _COLUMNS:
            tables.append(_Table(names))
        elif tables and (table := tables[-1]).total is None:
            if "total" in words and any(word.isdigit() for word in words):
                table.total = table.read_total(words)
            elif cells := table.cells(words) or table.cells(words, "errors"):
                table.calls[cells["syscall"]] += int(read_number(cells["calls"]))
    return tables


def read(text: Text) -> Report | None:
    if not text.has("calls", "CALLS", "Calls") or not (tables := _tables(text)):
        return None
    calls: Counter[str] = Counter()
    warnings = []
    for table in tables:
        calls.update(table.calls)
        if table.total is None and not table.calls:
            raise ValueError("its table has no rows")
        if table.total is None:
            warnings.append("strace's table has no total row. If it was cut, calls are missing.")
        elif table.total > table.calls.total():
            warnings.append("Some of strace's rows are missing, so its total row is used.")
    if len(tables) > 1 + text.content.count("summary for"):
        warnings.append(f"The {len(tables)} strace tables are added up, as parts of one run.")
    total = sum(table.total or table.calls.total() for table in tables)
    unknown = {"elapsed_s": _NO_TIME, "cpu_s": _NO_TIME}
    said = list(dict.fromkeys(warnings))
    return Report("strace -c", {"syscalls": total}, unknown, said, calls=dict(calls))
