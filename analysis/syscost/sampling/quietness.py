"""Judges which rounds had a quiet core, by this run's canary and by those of earlier runs.

It also chooses the CPU on which the next round is most likely to have one.
"""

import hashlib
import json
import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from syscost.core.errors import SyscostError
from syscost.core.files import as_path, write_atomically
from syscost.core.run import Run
from syscost.core.schemas import Host
from syscost.host.claims import alike_cpus
from syscost.stats.estimate import MIN_ROUNDS
from syscost.stats.rounds import (
    CANARY_LIMIT,
    canary_cycles,
    canary_floor,
    floors_needed,
    own_floor,
    share_of_time,
    was_preempted,
)

# Names the folder in which floors are kept. If it is empty, nothing is remembered.
CACHE_VARIABLE = "SYSCOST_CACHE"
# All that could change the canary's cycles, which include one reading of the clock.
_KIND_OF_CORE = (
    *("cpu", "core_kind", "architecture", "hypervisor", "runtime", "kernel", "clocksource"),
    *("compiler", "compiler_flags", "syscost"),
)
_MOST_RUNS, _MOST_AGE_S = 512, 30 * 24 * 3600
# The lowest floor of every so many is ignored, so that a freak cannot mark all runs as contended.
_RUNS_PER_FREAK = 8
# The cache is written again only if the run's floor has moved by more than this.
_FLOOR_MOVED = 0.01
# Quiet rounds that are assumed before any is seen, so that a run begins by expecting quiet.
_HOPED_FOR_ROUNDS = 2
# A run warns only if more of its points than this lack quiet rounds.
_UNLUCKY = 0.1
# Rounds stay on a CPU that is disturbed for no more than this share of the time.
_TOLERABLE = 0.2
# Another process on the CPU is worse than one on the core's other thread, and it stays longer.
_PREEMPTION_WEIGHT = 3
# What is known of the other CPUs fades by this factor with each round, so they are tried again.
_FADING = 0.9


class _Seen(msgspec.Struct, array_like=True):
    """One run's floor, as the cache keeps it. A run is known by its seed."""

    run: int
    time: float
    cycles: Annotated[float, msgspec.Meta(ge=100, le=1e9)]


def _floor_file(host: Host) -> Path | None:
    """Returns the cache file for this kind of core, or None if nothing is to be remembered."""
    usual = as_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "syscost"
    if not (folder := os.environ.get(CACHE_VARIABLE, usual)):
        return None
    kind = json.dumps([host.get(key) for key in _KIND_OF_CORE], sort_keys=True)
    return as_path(folder) / f"canary-{hashlib.sha256(kind.encode()).hexdigest()[:16]}.json"


def _earlier_floors(path: Path | None, run: int) -> list[_Seen]:
    with suppress(OSError, ValueError, msgspec.DecodeError):
        if path and path.is_file():
            seen = msgspec.json.decode(path.read_bytes(), type=list[_Seen])
            return [s for s in seen if s.run != run and abs(time.time() - s.time) < _MOST_AGE_S]
    return []


def known_floor(host: Host, run: int) -> float | None:
    """Returns the canary's cycles on a quiet core of this kind, by the runs other than `run`."""
    floors = sorted(seen.cycles for seen in _earlier_floors(_floor_file(host), run))
    return floors[len(floors) // _RUNS_PER_FREAK] if floors else None


def remember_floor(host: Host, run: int, cycles: float) -> None:
    """Adds a run's floor to the cache, if that can be written."""
    if path := _floor_file(host):
        seen = [*_earlier_floors(path, run), _Seen(run, round(time.time()), round(cycles))]
        with suppress(SyscostError):
            write_atomically(path, msgspec.json.encode(seen[-_MOST_RUNS:]))


class CpuChoice:
    """Steers the rounds of one schedule away from a CPU that is busy, to one that is like it."""

    def __init__(self) -> None:
        self._disturbed: dict[int, float] = {}

    def note(self, cpu: int, held: float, shared: float, preempted: float) -> None:
        """Takes in how a round went: its share that waited for quiet, and `latest_shares`."""
        self._disturbed = {other: _FADING * old for other, old in self._disturbed.items()}
        self._disturbed[cpu] = held + (1 - held) * shared + _PREEMPTION_WEIGHT * preempted

    def best(self, usual: int) -> int:
        """Returns the `usual` CPU or the nearest like it that is tolerable, or else the best."""
        tried = []
        for cpu in alike_cpus(usual):
            if self._disturbed.get(cpu, 0) <= _TOLERABLE:
                return cpu
            tried.append(cpu)
        return min(tried, key=self._disturbed.__getitem__)


class Quietness:
    """A count of each point's quiet rounds, kept as a run goes on.

    It looks at each round once, since grading the whole run after each would eat the budget.
    """

    def __init__(self, run: Run, remembers: bool) -> None:
        """Takes in the run's rounds so far.

        With `remembers`, it learns the canary's floor from other runs, and adds its own.
        """
        self._host, self._seed, self._remembers = run.host, run.plan["seed"], remembers
        self._results = [n for n, point in run.results.items() if not point.unavailable]
        self._canaries: list[NDArray[np.float64]] = []
        self._needed: list[pd.Series[float]] = []
        self._remembered = math.inf
        self._quiet = pd.Series(0, self._results)
        # The share of all the blocks so far that had a quiet core.
        self.quiet_share = 1.0
        # The shares of the latest round's timing that had a shared core, and that were preempted.
        self.latest_shares = 0.0, 0.0
        self.known_floor = known_floor(self._host, self._seed) if remembers else None
        for _, blocks in run.samples.dropna(subset="elapsed_ns").groupby("round"):
            self.add(blocks)

    def add(self, blocks: pd.DataFrame) -> None:
        """Takes in the timed blocks of one round."""
        if blocks.empty:
            return
        canary = canary_cycles(blocks)
        self._canaries.append(np.asarray(canary, np.float64))
        needed = floors_needed(blocks, canary)
        # A result may be corrected by a check of the same round, and is then as disturbed as that.
        of_checks = needed.drop(self._results, errors="ignore").to_numpy().max(initial=0)
        self._needed.append(needed.reindex(self._results).clip(lower=of_checks))

        canaries = np.concatenate(self._canaries)
        if self._remembers and blocks["khz"].notna().any():
            self.known_floor = known_floor(self._host, self._seed)
            own, was_quiet = own_floor(canaries)
            if was_quiet and abs(self._remembered / own - 1) > _FLOOR_MOVED:
                self._remembered = own
                remember_floor(self._host, self._seed, own)
        floor = canary_floor(canaries, self.known_floor)
        self.quiet_share = float(np.mean(canaries <= CANARY_LIMIT * floor))
        self.latest_shares = (
            share_of_time(blocks, canary > CANARY_LIMIT * floor),
            share_of_time(blocks, was_preempted(blocks)),
        )
        self._quiet = (pd.concat(self._needed, axis=1) <= floor).sum(axis=1)

    @property
    def lacking(self) -> set[int]:
        """The points with too few quiet rounds for an interval."""
        return set(self._quiet.index[self._quiet < MIN_ROUNDS])

    @property
    def rounds_needed(self) -> float:
        """How many more rounds nearly every point will need, if the core stays as it has been."""
        quiet = (
            float(self._quiet.quantile(_UNLUCKY, interpolation="lower"))
            if self._results
            else MIN_ROUNDS
        )
        chance = (quiet + _HOPED_FOR_ROUNDS) / (len(self._needed) + _HOPED_FOR_ROUNDS)
        # Dividing once would give the average, which is too few half of the time.
        return max(MIN_ROUNDS - quiet, 0) / chance**2
