"""A run as users hold it."""

import copy
from typing import Any

import pandas as pd

from syscost.api.results import Results, not_one
from syscost.display.card import Card
from syscost.display.cards import results_card
from syscost.errors import SyscostError, unknown_name
from syscost.experiments.catalog import summarise
from syscost.experiments.reach import Tlb, analyse_reach
from syscost.files import PathLike, as_path
from syscost.parameters import where_filter
from syscost.readers.published import published_table
from syscost.run import Run, save_run
from syscost.schemas import Plan
from syscost.stats.estimate import Estimate
from syscost.stats.summary import FlushCheck, Summary


class Measurement(Results):
    """Raw samples, and the estimates that follow from them. Made by `measure` and `load`."""

    def __init__(self, run: Run, notes: tuple[str, ...] = ()) -> None:
        self._run = run
        self._notes = notes
        self._summarised: Summary | None = None

    @property
    def _summary(self) -> Summary:
        self._summarised = self._summarised or summarise(self._run)
        return self._summarised

    @property
    def complete(self) -> bool:
        """False if the run was stopped before its last round."""
        return self._run.complete

    @property
    def plan(self) -> Plan:
        """What was asked for and how it was timed, which is all that `repeat` needs."""
        return copy.deepcopy(self._run.plan)

    @property
    def warnings(self) -> list[str]:
        """The reasons to doubt the run, and the points that it could not measure."""
        return [*self._summary.warnings, *self._summary.derived.warnings, *self._notes]

    @property
    def table(self) -> pd.DataFrame:
        """One row per point. An estimate `x` has the columns `x`, `x_low` and `x_high`."""
        if not self._summary.rows:
            return pd.DataFrame(columns=list(self._run.points[0].params))
        return self._summary.table.copy()

    @property
    def per_round(self) -> pd.DataFrame:
        """The figure that each round gave for each quantity, with the point's settings."""
        return self._with_settings(self._summary.per_round)

    @property
    def samples(self) -> pd.DataFrame:
        """One row per timed block, with its point's settings. Metrics are totals for the block."""
        return self._with_settings(self._run.samples)

    def _with_settings(self, table: pd.DataFrame) -> pd.DataFrame:
        points = pd.DataFrame(
            [{"role": p.role, **p.params, "provenance": p.provenance} for p in self._run.points]
        )
        return table.join(points, on="point").reset_index(drop=True) if len(table) else table.copy()

    @property
    def tlb(self) -> Tlb:
        """The TLB levels of a reach run, and whether huge pages extend them."""
        return analyse_reach(self._summary)

    def derived(self, name: str, /, **where: object) -> Estimate:
        """Returns a figure that takes many points, such as a slope.

        It is unknown where the points were unavailable or too few; the run's display says why.

        Args:
            name: The figure's name. A wrong one gets the list.
            where: Settings that choose among several figures of that name.

        Example:
            >>> sc.Study("reference")["batching"].derived("fixed_ns", method="mmsg").value > 0
            True
        """
        if not (names := self._summary.analysis.figures):
            raise SyscostError(f"A {self.experiment} run has no derived figures; use estimate.")
        if name not in names:
            raise unknown_name("figure", name, names)
        figures = self._summary.derived.figures
        holders = [*(p.params for p in self._run.results.values()), *(f.settings for f in figures)]
        settings = dict.fromkeys(setting for holder in holders for setting in holder)
        matches = where_filter(where, settings if figures else None)
        found = [figure for figure in figures if figure.name == name and matches(figure.settings)]
        if not found and any(point.unavailable for point in self._run.results.values()):
            return Estimate()
        if len(found) != 1:
            differing = [n for n in settings if len({f.settings.get(n) for f in found}) > 1]
            raise not_one("figures", len(found), where, differing)
        return found[0].estimate

    @property
    def flush_checks(self) -> dict[str, FlushCheck]:
        """For each page size, whether the flush flushed and whether its control did."""
        return dict(self._summary.flush_checks)

    def save(self, path: PathLike) -> None:
        """Writes the raw samples, the plan and the host to one Parquet file, which `load` opens.

        Args:
            path: The file to write.

        Example:
            >>> sc.Study("reference")["calls"].save("calls.parquet")
        """
        save_run(self._run, as_path(path))

    def to_json(self) -> dict[str, Any]:
        """Returns what `syscost measure --json` prints."""
        unavailable = [p for p in self._run.results.values() if p.unavailable]
        return super().to_json() | {
            "complete": self.complete,
            "shared_core": self._summary.sharing and self._summary.sharing._asdict(),
            "queued_s": self._queued_s,
            "unavailable": [point.params | {"reason": point.unavailable} for point in unavailable],
            "flush_checks": [check.to_json() for check in self.flush_checks.values()],
            "derived": [figure.to_json() for figure in self._summary.derived.figures],
            **copy.deepcopy({**self._summary.derived.details, **self._summary.calibration}),
        }

    @property
    def _queued_s(self) -> float:
        return round(sum(log.get("queued_s", 0) for log in self._run.rounds), 3)

    def _card(self) -> Card:
        findings = [*self._summary.derived.sentences]
        if (sharing := self._summary.sharing) and sharing.notable:
            findings.append(str(sharing))
        if self._queued_s >= 1:
            findings.append(
                f"It waited {self._queued_s:.0f} s for its turns behind another syscost."
            )
        return results_card("Run", self._summary, len(self._run.rounds), findings, self.warnings)


def published(name: str) -> pd.DataFrame:
    """Returns a table of published figures, with its credit in every row.

    Args:
        name: The table's name. A wrong one gets the list.

    Example:
        >>> len(sc.published("invpcid-compiles"))
        24
    """
    return published_table(name)
