"""Grades blocks by what disturbed them, and reduces them to a figure for each point and round."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from syscost.stats.estimate import MIN_ROUNDS, Estimate, across_rounds

# The fewest sets whose median stands for a round.
MIN_SETS = 3
# The canary doubles beside a busy sibling thread, and wanders by a few percent when alone.
CANARY_LIMIT = 1.15
_CANARY_FLOOR_QUANTILE = 0.02
# The floors of quiet runs differ by less than this.
_FLOORS_DIFFER = 1.05
# After a reading at its floor, a quiet canary's next is typically within this factor of it.
_AT_THE_FLOOR, _STEADY, _FEWEST_DIPS = 1.02, 1.045, 10
_LONG_BLOCK_NS = 300_000

_ROUND = ["point", "round"]

Array = NDArray[Any]


class Grade(IntEnum):
    """What disturbed a block or a round, from best to worst."""

    QUIET = 0
    # Another thread, perhaps another guest's, shared the physical core.
    CONTENDED = 1
    # Another process took the CPU, or was waiting for it while a loop switched contexts.
    PREEMPTED = 2


def canary_cycles(samples: pd.DataFrame) -> "pd.Series[float]":
    """Returns each block's canary in cycles, or in ns if the clock speed is unknown.

    In cycles, a change of clock speed does not look like contention.
    """
    khz = samples.groupby(["round", "point"])["khz"].transform("median")
    return samples["canary_ns"] * (khz / 1e6 if khz.notna().any() else 1)


def own_floor(cycles: ArrayLike) -> tuple[float, bool | None]:
    """Returns the canary's floor in some consecutive blocks, and whether the core was quiet then.

    On a quiet core the canary stays at its floor. Beside a busy thread it only dips that low. The
    answer is None if the blocks are too few to tell.
    """
    readings = np.asarray(cycles, float)
    readings = readings[np.isfinite(readings)]
    floor = float(np.quantile(readings, _CANARY_FLOOR_QUANTILE)) if len(readings) else math.nan
    following = readings[1:][readings[:-1] <= floor * _AT_THE_FLOOR]
    if len(following) < _FEWEST_DIPS:
        return floor, None
    return floor, bool(np.median(following) <= floor * _STEADY)


def canary_floor(cycles: ArrayLike, known: float | None = None) -> float:
    """Returns what the canary takes on a quiet core, or 0 if no such core has been seen.

    `cycles` is pooled over a whole run, as one round may never be quiet. Nor may a run, so the
    floor that is `known` from other runs caps the answer.
    """
    own, was_quiet = own_floor(cycles)
    if known:
        return min(own, _FLOORS_DIFFER * known)
    return 0 if was_quiet is False else own


def was_preempted(samples: pd.DataFrame) -> "pd.Series[bool]":
    """Returns, for each block, whether another process on its CPU disturbed it."""
    return samples.filter(["preemptions", "rival_runnable"]).gt(0).any(axis=1)


def share_of_time(samples: pd.DataFrame, chosen: "pd.Series[bool]") -> float:
    """Returns the share of the blocks' time that the chosen ones took."""
    return float((samples["elapsed_ns"] / samples["elapsed_ns"].sum())[chosen].sum())


def _grade_blocks(samples: pd.DataFrame, known_floor: float | None = None) -> "pd.Series[int]":
    """Grades each block by its canary and its preemptions.

    A block's own time plays no part, or one lucky process would set the standard for all.
    """
    grades = pd.Series(int(Grade.QUIET), index=samples.index)
    if "canary_ns" in samples:
        canary = canary_cycles(samples)
        grades[canary > CANARY_LIMIT * canary_floor(canary, known_floor)] = int(Grade.CONTENDED)
    grades[was_preempted(samples)] = int(Grade.PREEMPTED)
    return grades


def floors_needed(samples: pd.DataFrame, canary: "pd.Series[float]") -> "pd.Series[float]":
    """Returns, for each point of one round, the lowest floor by which that round is quiet."""
    needed = (canary / CANARY_LIMIT).mask(was_preempted(samples), np.inf)
    of_sets = needed.groupby([samples["point"], samples["set"]]).transform("max")
    blocks = samples[["point", "arm", "elapsed_ns"]].assign(needed=of_sets).sort_values("needed")
    arms = blocks.groupby(["point", "arm"], observed=True)["elapsed_ns"]
    enough = _sets_that_decide(arms.transform("size").to_numpy(), arms.transform("min").to_numpy())
    return blocks[arms.cumcount() < enough].groupby("point")["needed"].max()


def _sets_that_decide(sets: Array, block_ns: Array) -> Array:
    """Returns how many of a round's sets must be quiet for the round to count as quiet.

    A point with long blocks may have only three sets, and two of those make its median a quiet one.
    """
    return np.where(block_ns > _LONG_BLOCK_NS, np.minimum(sets // 2 + 1, MIN_SETS), MIN_SETS)


def _least_disturbed(groups: Array, grades: Array, enough: Array | int) -> Array:
    """Marks, in each numbered group, the rows of the best grades that together make `enough`."""
    kept = np.zeros(len(groups), bool)
    for grade in range(grades.max(initial=0) + 1):
        kept |= (grades == grade) & (np.bincount(groups, weights=kept)[groups] < enough)
    return kept


@dataclass(frozen=True)
class PerRound:
    """A `value` and a `grade` for each point and round. Arithmetic keeps the worse grade."""

    table: pd.DataFrame

    @property
    def points(self) -> set[int]:
        return set(self.table.index.get_level_values("point"))

    def combine(
        self,
        other: "PerRound",
        operation: Callable[["pd.Series[float]", "pd.Series[float]"], "pd.Series[float]"],
    ) -> "PerRound":
        """Applies `operation` to the values of each point and round that both have."""
        left, right = self.table.align(other.table, join="inner", axis=0)
        value = operation(left["value"], right["value"])
        grade = np.maximum(left["grade"], right["grade"])
        return PerRound(pd.DataFrame({"value": value, "grade": grade}))

    def __add__(self, other: "PerRound") -> "PerRound":
        return self.combine(other, operator.add)

    def __sub__(self, other: "PerRound") -> "PerRound":
        return self.combine(other, operator.sub)

    def __truediv__(self, other: "PerRound") -> "PerRound":
        return self.combine(other, operator.truediv)

    def times(self, factor: float | Mapping[int, float]) -> "PerRound":
        """Returns the figures scaled by one factor, or by one for each point."""
        points = self.table.index.get_level_values("point")
        factors = points.map(factor).to_numpy(float) if isinstance(factor, Mapping) else factor
        return PerRound(self.table.assign(value=self.table["value"] * factors))

    def only(self, points: set[int]) -> "PerRound":
        """Returns the figures of `points` alone."""
        return PerRound(self.table[self.table.index.get_level_values("point").isin(points)])

    def replacing(self, points: set[int], other: "PerRound") -> "PerRound":
        """Returns these figures, with those of `points` taken from `other`."""
        kept = self.only(self.points - points)
        return PerRound(pd.concat([kept.table, other.only(points).table]).sort_index())

    def shared_from(self, source: int, points: set[int]) -> "PerRound":
        """Returns the figures of point `source`, as if each of `points` had them."""
        own = self.only({source}).table.reset_index().drop(columns="point")
        spread = pd.DataFrame({"point": sorted(points)}, dtype="int32").merge(own, how="cross")
        return PerRound(spread.set_index(_ROUND))

    @functools.cached_property
    def trusted(self) -> pd.DataFrame:
        """The rounds that count: the quiet ones, unless they are too few for an interval.

        Four or five quiet ones that the others would outvote are only topped up, by the earliest.
        """
        index, values = self.table.index, self.table["value"].to_numpy(float)
        points, grades = (
            index.get_level_values("point").to_numpy(),
            self.table["grade"].to_numpy(int),
        )
        rows = np.flatnonzero(~np.isnan(values))
        rows = rows[np.lexsort((grades[rows], points[rows]))]
        points, is_quiet = points[rows], grades[rows] == Grade.QUIET
        is_late = np.arange(len(rows)) - np.searchsorted(points, points) >= MIN_ROUNDS
        quiet, others = (np.bincount(points, kind)[points] for kind in (is_quiet, ~is_quiet))
        is_spare = is_late & ~is_quiet & (quiet > MIN_ROUNDS / 2) & (others >= quiet)
        kept = rows[_least_disturbed(points, grades[rows], MIN_ROUNDS) & ~is_spare]
        columns = {name: index.get_level_values(name).to_numpy()[kept] for name in _ROUND}
        return pd.DataFrame(columns | {"value": values[kept], "grade": grades[kept]})

    def estimates(self) -> dict[int, Estimate]:
        """Returns each point's estimate across its trusted rounds."""
        by_point: dict[int, list[float]] = {}
        points, values = self.trusted["point"].tolist(), self.trusted["value"].tolist()
        for point, value in zip(points, values, strict=True):
            by_point.setdefault(point, []).append(value)
        return {point: across_rounds(by_point[point]) for point in sorted(by_point)}


class Blocks:
    """A run's samples, graded, from which any arm or pair of arms can be summarised."""

    def __init__(self, samples: pd.DataFrame, known_floor: float | None = None) -> None:
        graded = samples.assign(grade=_grade_blocks(samples, known_floor))
        if "stalled_ns" in graded:
            graded["elapsed_ns"] -= graded["stalled_ns"].fillna(0)
        self._graded = graded
        # Numbers for each point's rounds and sets, since pandas is slow to match several keys.
        by_round = graded.groupby(_ROUND)
        self._rounds, self._round_of = by_round.size().index, by_round.ngroup().to_numpy()
        sets = graded["set"].to_numpy(int)
        self._set_of = self._round_of * (sets.max() + 1) + sets
        self._khz = by_round["khz"].median() if "khz" in graded else None

    def _rows(self, arm: str) -> Array:
        return np.flatnonzero(self._graded["arm"] == arm)

    def points_with(self, arm: str) -> set[int]:
        """Returns the points that have blocks of `arm`."""
        return set(self._graded["point"].take(self._rows(arm)).unique().tolist())

    def _per_iteration(self, rows: Array, metric: str) -> tuple[Array, Array]:
        """Returns the values per iteration and the grades of some blocks."""
        blocks = self._graded
        totals = blocks[metric].to_numpy()[rows] if metric in blocks else np.nan
        grades = blocks["grade"].to_numpy(int)[rows]
        with np.errstate(all="ignore"):
            return totals / blocks["iterations"].to_numpy()[rows], grades

    def _median(self, rows: Array, values: Array, grades: Array) -> PerRound:
        """Returns the median of the least disturbed blocks, for each point and round."""
        known = ~np.isnan(values)
        rounds, values, grades = self._round_of[rows][known], values[known], grades[known]
        kept = _least_disturbed(rounds, grades, MIN_SETS)
        shortest = np.full(len(self._rounds), np.inf)
        np.fmin.at(shortest, rounds, self._graded["elapsed_ns"].to_numpy(float)[rows][known])
        enough = _sets_that_decide(np.bincount(rounds)[rounds], shortest[rounds])
        deciding = _least_disturbed(rounds, grades, enough)
        medians = pd.Series(values[kept]).groupby(rounds[kept]).median()
        worst = np.zeros(len(self._rounds), int)
        np.maximum.at(worst, rounds[deciding], grades[deciding])
        figures = {"value": medians.to_numpy(), "grade": worst[medians.index]}
        return PerRound(pd.DataFrame(figures, self._rounds.take(medians.index.to_numpy())))

    def level(self, arm: str, metric: str = "elapsed_ns") -> PerRound:
        """Returns the median of one arm's blocks, per iteration."""
        rows = self._rows(arm)
        return self._median(rows, *self._per_iteration(rows, metric))

    def shared_level(self, arm: str) -> PerRound:
        """Returns `level` on a shared core, for the rounds that have enough such blocks."""
        rows = self._rows(arm)
        values, grades = self._per_iteration(rows, "elapsed_ns")
        shared, rounds = (grades == Grade.CONTENDED) & ~np.isnan(values), self._round_of[rows]
        shared &= np.bincount(rounds, weights=shared)[rounds] >= MIN_SETS
        return self._median(rows[shared], values[shared], np.zeros(shared.sum(), int))

    def shared_share(self) -> "pd.Series[float]":
        """Returns, for each round, the share of its timed blocks that had a shared core."""
        timed = self._graded.loc[self._graded["elapsed_ns"].notna(), ["round", "grade"]]
        return (timed["grade"] == Grade.CONTENDED).astype(float).groupby(timed["round"]).mean()

    def difference(self, arm: str, reference: str, metric: str = "elapsed_ns") -> PerRound:
        """Returns the median of the differences between two arms' blocks of the same set."""
        rows, others = self._rows(arm), self._rows(reference)
        _, own, paired = np.intersect1d(
            self._set_of[rows], self._set_of[others], return_indices=True
        )
        values, grades = self._per_iteration(rows[own], metric)
        less, other_grades = self._per_iteration(others[paired], metric)
        return self._median(rows[own], values - less, np.maximum(grades, other_grades))

    def share(self, arm: str, part: str, whole: str) -> PerRound:
        """Returns one count over another.

        Each is summed over a round, as a median would lose small shares.
        """
        blocks = self._graded.take(self._rows(arm)).reindex(columns=[*_ROUND, part, whole])
        sums = blocks.dropna().groupby(_ROUND).sum()
        return PerRound(pd.DataFrame({"value": sums[part] / sums[whole], "grade": 0}))

    def in_cycles(self, ns: PerRound) -> PerRound:
        """Converts times to cycles, at the clock speed of the same point in the same round."""
        ghz = np.nan if self._khz is None else self._khz.reindex(ns.table.index) / 1e6
        return PerRound(ns.table.assign(value=ns.table["value"] * ghz))
