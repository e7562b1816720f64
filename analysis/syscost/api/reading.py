"""`read`: other tools' output, from files or pasted."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from syscost.display.card import Card, Shown
from syscost.display.reading_card import reading_card
from syscost.errors import SyscostError
from syscost.files import PathLike
from syscost.readers.combined import USUAL_VALUES, combine
from syscost.readers.detect import is_run_file, read_run
from syscost.readers.report import Report
from syscost.readers.text import open_text
from syscost.readers.tools import read_reports
from syscost.result_kinds import result_class


class Evidence(Shown):
    """Whatever knows something of a workload, and so can be given to a prediction."""

    _reports: list[Report]
    # The clock rate of its host, if it timed that.
    _ghz: float | None = None


class Reading(Evidence):
    """What other tools' output says about a workload and its host. Made by `read`."""

    def __init__(self, reports: list[Report]) -> None:
        self._reports = reports
        self._combined = combine(reports)

    @property
    def tool(self) -> str:
        """The tools whose output was recognised, such as "strace -c and bash time"."""
        return " and ".join(self._combined.tools)

    @property
    def values(self) -> dict[str, Any]:
        """None where unknown. A rate `_per_s` is by the clock, and `_per_cpu_s` by CPU time."""
        return dict.fromkeys((*USUAL_VALUES, *self._combined.unknown)) | self._combined.values

    @property
    def unknown(self) -> dict[str, str]:
        """Why each unknown value is unknown."""
        reasons, usual = self._combined.unknown, f"it is not in the output of {self.tool}"
        return {name: reasons.get(name, usual) for name, v in self.values.items() if v is None}

    @property
    def groups(self) -> dict[str, dict[str, Any]]:
        """Each group's means, where the output has several headings, commands or tests."""
        return {label: dict(group.values) for label, group in self._combined.groups.items()}

    @property
    def calls(self) -> dict[str, int]:
        """The syscalls by name, most frequent first, where the output names them."""
        return dict(Counter(self._combined.calls).most_common())

    @property
    def warnings(self) -> list[str]:
        """What was doubtful or left out in reading it."""
        return list(self._combined.warnings)

    def to_json(self) -> dict[str, Any]:
        """What `syscost read --json` prints."""
        names = ("tool", "values", "unknown", "groups", "calls", "warnings")
        sources = dict(self._combined.sources)
        return {name: getattr(self, name) for name in names} | {
            "sources": sources,
            "scope": self._combined.scope,
        }

    def _card(self) -> Card:
        return reading_card(self._combined)


ReadingLike = Evidence | PathLike


def _reports_in(source: ReadingLike) -> list[Report]:
    if isinstance(source, Evidence):
        return source._reports
    kind = result_class(run := read_run(source)) if is_run_file(source) else None
    if kind and issubclass(kind, Evidence):
        return _reports_in(kind(run))
    return read_reports(open_text(source))


def reports_of(sources: Iterable[ReadingLike]) -> list[Report]:
    return [report for source in sources for report in _reports_in(source)]


def read(*sources: ReadingLike) -> Reading:
    """Reads the output of perf stat, strace -c, time, lscpu and others, or a CSV.

    Several sources, or several tools' output in one, are taken to be of one workload: a count from
    one may get its CPU time from another. Runs under different headings in one source, such as
    Before and After, become its `groups`.

    Args:
        sources: Paths, or the text itself.

    Example:
        >>> reading = sc.read("syscalls_per_s,page_faults_per_s\\n50000,200\\n")
        >>> reading.values["syscalls_per_s"] == 50_000
        True
    """
    if not sources:
        raise SyscostError("There is nothing to read. Give a path, or pasted text.")
    return Reading(reports_of(sources))
