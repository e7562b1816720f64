"""Reduces blocks to one figure per point and round, and those to an estimate per point."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from syscost.stats.blocks import grade_blocks, whole_block_grades
from syscost.stats.estimate import MIN_ROUNDS, Estimate, across_rounds

_ROUND = ["point", "round"]
_MIN_SETS = 3


def _least_disturbed(table: pd.DataFrame, keys: list[str], enough: int) -> pd.DataFrame:
    """In each group, the rows of the best grades that together make `enough` rows."""
    ordered = table.sort_values("grade", kind="stable")
    needed = ordered["grade"].where(ordered.groupby(keys).cumcount() < enough)
    return ordered[
        ordered["grade"] <= ordered.assign(needed=needed).groupby(keys)["needed"].transform("max")
    ]


@dataclass(frozen=True)
class PerRound:
    """A `value` and a `grade` for each point and round. Arithmetic keeps the worse grade."""

    table: pd.DataFrame

    def combine(
        self,
        other: "PerRound",
        operation: Callable[["pd.Series[float]", "pd.Series[float]"], "pd.Series[float]"],
    ) -> "PerRound":
        left, right = self.table.align(other.table, join="inner", axis=0)
        value, grade = (
            operation(left["value"], right["value"]),
            np.maximum(left["grade"], right["grade"]),
        )
        return PerRound(pd.DataFrame({"value": value, "grade": grade}))

    def __add__(self, other: "PerRound") -> "PerRound":
        return self.combine(other, lambda left, right: left + right)

    def __sub__(self, other: "PerRound") -> "PerRound":
        return self.combine(other, lambda left, right: left - right)

    def __truediv__(self, other: "PerRound") -> "PerRound":
        return self.combine(other, lambda left, right: left / right)

    def times(self, factor: float | Mapping[int, float]) -> "PerRound":
        """Scaled by one factor, or by one for each point."""
        points = self.table.index.get_level_values("point")
        factors = points.map(factor).to_numpy(float) if isinstance(factor, Mapping) else factor
        return PerRound(self.table.assign(value=self.table["value"] * factors))

    def only(self, points: set[int]) -> "PerRound":
        return PerRound(self.table[self.table.index.get_level_values("point").isin(points)])

    def replacing(self, points: set[int], other: "PerRound") -> "PerRound":
        kept = self.table[~self.table.index.get_level_values("point").isin(points)]
        return PerRound(pd.concat([kept, other.only(points).table]).sort_index())

    def shared_from(self, source: int, points: set[int]) -> "PerRound":
        """One point's figures, as if each of `points` had them in the same rounds."""
        own = self.only({source}).table.reset_index().drop(columns="point")
        spread = pd.DataFrame({"point": sorted(points)}, dtype="int32").merge(own, how="cross")
        return PerRound(spread.set_index(_ROUND))

    @functools.cached_property
    def trusted(self) -> pd.DataFrame:
        """The rounds that count: the quiet ones, unless they are too few for an interval."""
        return _least_disturbed(self.table.dropna().reset_index(), ["point"], MIN_ROUNDS)

    def estimates(self) -> dict[int, Estimate]:
        by_point = self.trusted.groupby("point")["value"]
        return {int(str(point)): across_rounds(values) for point, values in by_point}


class Blocks:
    """A run's samples, graded, from which any arm or pair of arms can be summarised."""

    def __init__(self, samples: pd.DataFrame) -> None:
        grades = grade_blocks(samples)
        graded = samples.assign(grade=grades, whole_grade=whole_block_grades(samples, grades))
        if "stalled_ns" in graded:
            graded["elapsed_ns"] -= graded["stalled_ns"].fillna(0)
        self.graded = graded.set_index([*_ROUND, "set"])

    def points_with(self, arm: str) -> set[int]:
        return set(self.graded[self.graded["arm"] == arm].index.get_level_values("point"))

    def _per_iteration(self, arm: str, metric: str) -> pd.DataFrame:
        blocks = self.graded[self.graded["arm"] == arm]
        totals = blocks.get(metric, np.nan)
        # The hot pages come last in a block, right beside the canary.
        grade = blocks["grade" if metric == "hot_ns" else "whole_grade"]
        return pd.DataFrame({"value": totals / blocks["iterations"], "grade": grade})

    @staticmethod
    def _median(sets: pd.DataFrame) -> PerRound:
        kept = _least_disturbed(sets.dropna().reset_index(), _ROUND, _MIN_SETS)
        return PerRound(kept.groupby(_ROUND).agg({"value": "median", "grade": "max"}))

    def level(self, arm: str, metric: str = "elapsed_ns") -> PerRound:
        """The median of one arm's blocks, per iteration."""
        return self._median(self._per_iteration(arm, metric))

    def difference(self, arm: str, reference: str, metric: str = "elapsed_ns") -> PerRound:
        """The median of the differences between two arms' blocks of the same set."""
        pairs = PerRound(self._per_iteration(arm, metric)) - PerRound(
            self._per_iteration(reference, metric)
        )
        return self._median(pairs.table)

    def in_cycles(self, ns: PerRound) -> PerRound:
        """Times at the clock speed that the same point showed in the same round."""
        khz = self.graded.groupby(_ROUND)["khz"].median() if "khz" in self.graded else pd.Series()
        ghz = khz.reindex(ns.table.index) / 1e6 if len(khz) else np.nan
        return PerRound(ns.table.assign(value=ns.table["value"] * ghz))
