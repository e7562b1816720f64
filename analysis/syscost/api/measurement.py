"""A run as users hold it."""

import copy
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from syscost.display.card import Card, Shown
from syscost.display.cards import run_card
from syscost.errors import SyscostError, unknown_name
from syscost.files import PathLike
from syscost.model.tlb import Tlb, analyse_reach
from syscost.run import Run, load_run, save_run
from syscost.stats.estimate import Estimate
from syscost.stats.flush_checks import FlushCheck
from syscost.stats.summary import Summary, summarise
from syscost.units import parse_size

if TYPE_CHECKING:
    from syscost.charts.style import Chart


class Measurement(Shown):
    """Raw samples, and the estimates that follow from them. Made by `measure` and `load`."""

    def __init__(self, run: Run, notes: tuple[str, ...] = ()) -> None:
        self._run = run
        self._notes = notes

    @functools.cached_property
    def _summary(self) -> Summary:
        return summarise(self._run)

    @property
    def experiment(self) -> str:
        return self._run.experiment

    @property
    def provenance(self) -> str:
        return self._run.provenance

    @property
    def complete(self) -> bool:
        """False if the run was stopped before its last round."""
        return self._run.complete

    @property
    def host(self) -> dict[str, Any]:
        return copy.deepcopy(self._run.host)

    @property
    def plan(self) -> dict[str, Any]:
        return copy.deepcopy(self._run.plan)

    @property
    def warnings(self) -> list[str]:
        of_levels = self.tlb.warnings if self.experiment == "reach" else []
        return [*self._summary.warnings, *of_levels, *self._notes]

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
        if self.experiment != "reach":
            raise SyscostError(f"TLB levels come from a reach run, and this is {self.experiment}.")
        return analyse_reach(self._summary)

    @property
    def flush_checks(self) -> dict[str, FlushCheck]:
        """For each page size, whether the flush flushed and whether its control did."""
        return dict(self._summary.flush_checks)

    def _select(self, where: Mapping[str, object]) -> pd.DataFrame:
        table = self.table
        for name, wanted in where.items():
            if name not in table:
                raise unknown_name("setting", name, self._run.points[0].params)
            values = wanted if isinstance(wanted, list | tuple) else [wanted]
            if name in ("wss", "stride", "bytes_between_calls"):
                values = [parse_size(value) for value in values]
            table = table[table[name].isin(values)]
        return table

    def estimate(self, quantity: str, /, **where: object) -> Estimate:
        """One estimate of one point, as in `run.estimate("ns", call="getpid")`.

        It is unknown where the point was unavailable; `warnings` has the reason.
        """
        table = self._select(where)
        if table.empty and any(point.unavailable for point in self._run.results.values()):
            return Estimate()
        if len(table) != 1:
            raise SyscostError(f"{len(table)} points match {where or 'no settings'}; one must.")
        estimates = next(r.estimates for r in self._summary.rows if r.point == table.index[0])
        if quantity not in estimates:
            raise unknown_name("quantity", quantity, estimates)
        return estimates[quantity]

    def chart(
        self,
        y: str | None = None,
        x: str | None = None,
        *,
        zoom: bool = False,
        log: bool | None = None,
        **where: object,
    ) -> "Chart":
        """An Altair chart of the points that match `where`.

        `y` and `x` name columns of `table`. `zoom` is a linear view of the values near zero,
        which keeps the negative ones that a log axis must drop.
        """
        from syscost.charts.runs import run_chart

        return run_chart(self._summary, self._select(where), x, y, zoom, log)

    def save(self, path: PathLike) -> None:
        save_run(self._run, Path(path))

    def to_json(self) -> dict[str, Any]:
        """What `syscost measure --json` prints."""
        unavailable = [p for p in self._run.results.values() if p.unavailable]
        return {
            "experiment": self.experiment,
            "host": self.host,
            "complete": self.complete,
            "rows": [row.to_json() for row in self._summary.rows],
            "unavailable": [point.params | {"reason": point.unavailable} for point in unavailable],
            **({"tlb": self.tlb.to_json()} if self.experiment == "reach" else {}),
            "flush_checks": [check.to_json() for check in self.flush_checks.values()],
            "warnings": self.warnings,
        }

    def _card(self) -> Card:
        findings = self.tlb.sentences() if self.experiment == "reach" else []
        return run_card(self._summary, len(self._run.rounds), findings, self.warnings)


RunLike = Measurement | PathLike


def load(path: PathLike) -> Measurement:
    """Opens a run file. It needs neither Linux nor the compiled kernels."""
    return Measurement(load_run(Path(path)))


def summary_of(run: RunLike) -> Summary:
    if not isinstance(run, Measurement | str | Path):
        raise SyscostError(f"Expected a run or the path of one, not {type(run).__name__}.")
    return (run if isinstance(run, Measurement) else load(run))._summary
