"""Judges a finding by its own figures: whether each is resolved, and survived a shared core."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from syscost.cards.words import in_a_list
from syscost.core.errors import Kind, of_kind
from syscost.results.measurement import Measurement, ResultTable
from syscost.stats.estimate import Estimate
from syscost.stats.quality import WIDE_INTERVAL
from syscost.stats.rounds import share_of_time, was_preempted
from syscost.stats.summary import HARMLESS

# A number has no interval to judge. A claim is true, false, or None if it is too noisy to tell.
Figures = Mapping[str, Estimate | float | bool | None]
HOLDS, TOO_HIGH, UNSETTLED = "holds", "too high", "unsettled"

# A figure whose name ends in this is a time.
_TIME = " (ns)"
# A figure that is no time survives a shared core if it moves by less than this share of itself.
_SURVIVES = 0.1
# A fraction may be near zero, so it also has a margin for moving.
_FEW_POINTS = 0.02
# And its interval may be this wide on each side: if it holds zero, and if it is clear of zero.
_POINTS_ABOUT_ZERO, _POINTS_CLEAR_OF_ZERO = 0.05, 0.1
# The kernel's own threads preempt a few percent of a run's timing, and a busy process about half.
_RIVALS_SHARE = 0.25
# Faults in the method, which can change any figure of the run that has them.
_OF_THE_METHOD = (Kind.TREATMENT, Kind.PAGES)


class Standing(NamedTuple):
    """How far a finding can be trusted."""

    # None if this study measured nothing for it.
    standing: str | None = None
    remark: str = ""
    # Each figure as it is stated and, under `if_quiet`, as a quiet core would have given it.
    figures: Mapping[str, dict[str, Any]] = {}
    warnings: Sequence[str] = ()


class _Figure(NamedTuple):
    """One figure, as it is stated and as a quiet core would have given it."""

    name: str
    stated: Estimate | float | bool | None
    if_quiet: float | bool | None

    @property
    def words(self) -> str:
        return self.name.removesuffix(_TIME)

    @property
    def value(self) -> float | bool | None:
        return _value(self.stated)

    @property
    def excess(self) -> float:
        return (self.value or 0) / (self.if_quiet or math.nan) - 1

    @property
    def lacks_interval(self) -> bool:
        return isinstance(self.stated, Estimate) and self.stated.low is None

    @property
    def is_resolved(self) -> bool:
        if not isinstance(stated := self.stated, Estimate):
            return stated is not None
        if stated.low is None or stated.high is None:
            return False
        points = _POINTS_ABOUT_ZERO if stated.contains(0) else _POINTS_CLEAR_OF_ZERO
        allowed = max(WIDE_INTERVAL * abs(float(stated)), points)
        return stated.high - stated.low <= 2 * allowed

    @property
    def is_too_high(self) -> bool:
        return self.name.endswith(_TIME) and self.excess > HARMLESS

    @property
    def survives(self) -> bool:
        """Whether a quiet core would have given the same, or a time that is known to be lower."""
        value, quiet = self.value, self.if_quiet
        # A claim is judged against its own controls, which share the core too. So it stands unless
        # the quiet rounds go against it.
        if isinstance(value, bool):
            return quiet is None or quiet == value
        if value is None or quiet is None:
            return False
        is_inside = isinstance(self.stated, Estimate) and self.stated.contains(quiet)
        is_near = math.isclose(value, quiet, rel_tol=_SURVIVES, abs_tol=_FEW_POINTS)
        return is_inside or is_near or self.is_too_high

    def to_json(self) -> dict[str, Any]:
        stated = self.stated.to_json() if isinstance(self.stated, Estimate) else {}
        return stated | {"value": self.value, "if_quiet": self.if_quiet}


def _value(figure: Estimate | float | bool | None) -> float | bool | None:
    return figure.value if isinstance(figure, Estimate) else figure


def _doubts(figures: Sequence[_Figure]) -> Iterator[str]:
    """Yields each reason why the figures settle nothing."""
    if not figures:
        yield "the measurements gave no figure for it"
    if bare := [figure.words for figure in figures if figure.lacks_interval]:
        yield f"there were too few rounds to give {in_a_list(bare)} an interval"
    if noisy := [f.words for f in figures if not (f.is_resolved or f.lacks_interval)]:
        yield f"the measurements of {in_a_list(noisy)} are too noisy"
    if moved := [f.words for f in figures if f.is_resolved and not f.survives]:
        yield f"too few rounds had a quiet core to be sure of {in_a_list(moved)}"


def _standing(figures: Sequence[_Figure]) -> tuple[str, str]:
    """Returns the standing that some figures give their finding, and that as a sentence."""
    if doubts := list(_doubts(figures)):
        return UNSETTLED, f"This could not be settled, because {', and '.join(doubts)}."
    high = [figure for figure in figures if figure.is_too_high]
    if not high:
        return HOLDS, "This holds."
    by_size = defaultdict(list)
    for figure in high:
        by_size[5 * round(figure.excess / 0.05)].append(figure.words)
    times = "; and ".join(f"about {n}% too high for {in_a_list(own)}" for n, own in by_size.items())
    return TOO_HIGH, f"This holds, but another thread shared the core, so the time is {times}."


def _typical_times(runs: Sequence[ResultTable]) -> Callable[..., Figures]:
    """Returns the figures of a finding that names none: each run's time at its median point.

    That point is chosen once, so that a quiet core's time is of the same one.
    """
    ordered = [sorted(r._summary.rows, key=lambda w: w.estimates["ns"].value or 0) for r in runs]
    points = [rows[len(rows) // 2].point if rows else None for rows in ordered]
    names = [f"the {run.experiment} loop" for run in runs]
    if len(set(names)) < len(names):
        names = [f"{name} of run {number}" for number, name in enumerate(names, 1)]
    return lambda *given: {
        f"{name}{_TIME}": row.estimates["ns"]
        for run, name, point in zip(given, names, points, strict=True)
        for row in run._summary.rows
        if row.point == point
    }


def _had_a_rival(run: ResultTable) -> bool:
    """Returns whether another process on its CPU disturbed much of a run's timing."""
    if not (isinstance(run, Measurement) and "preemptions" in (blocks := run._run.samples)):
        return False
    return share_of_time(blocks, was_preempted(blocks)) > _RIVALS_SHARE


def judge(runs: Sequence[ResultTable], figures: Callable[..., Figures] | None = None) -> Standing:
    """Returns the standing of a finding, whose `figures` are a function of its runs.

    That is called again on the runs as a quiet core would have given them, to see what moves.
    """
    if not any(isinstance(run, Measurement) and run._run.sampled for run in runs):
        return Standing()
    figures = figures or _typical_times(runs)
    quiet_runs = [run._as_if_quiet() for run in runs]
    stated = quiet = figures(*runs)
    if any(run is not other for run, other in zip(runs, quiet_runs, strict=True)):
        quiet = {}
        # They may lack points, and whatever that breaks, the figures cannot be vouched for.
        with suppress(Exception):
            quiet = figures(*quiet_runs)
    # A finding says for itself what it could not measure.
    known = [
        _Figure(name, figure, _value(quiet.get(name)))
        for name, figure in stated.items()
        if figure != Estimate()
    ]
    # Close rounds miss the machine's drift, which moves a time and falls on both sides of a ratio.
    has_times = any(figure.name.endswith(_TIME) for figure in known)
    kinds = [*_OF_THE_METHOD, *([Kind.ROUNDS_TOO_CLOSE] if has_times else [])]
    warnings = (w for run in runs for kind in kinds for w in of_kind(kind, run.warnings))
    as_json = {figure.name: figure.to_json() for figure in known}
    standing, remark = _standing(known)
    if standing == UNSETTLED and any(map(_had_a_rival, runs)):
        remark += (
            " Another process was busy on the same CPU, so stop that before you measure again."
        )
    return Standing(standing, remark, as_json, list(dict.fromkeys(map(str, warnings))))
