"""Judges from the runs that were made alone whether twins would be safe, and true to a program."""

import statistics
from collections.abc import Iterator, Sequence

from syscost.host.limits import Headroom
from syscost.programs.launch.command import FOLDER, PORT
from syscost.programs.trial.runs import Outcome
from syscost.units import format_size

# The most that a twin's program may wait, besides the moment that it takes to start and end.
_MOST_WAITING, _STARTING_S = 0.01, 0.0005
# The CPUs that it may keep busy: by its CPU time, and by the cruder count of runnable threads.
_MOST_BUSY, _MOST_RUNNABLE, _FEWEST_STEPS = 1.03, 1.25, 8
_MEMORY_SHARE = 0.8
# A twin's CPU time over a lone run's. Turns cool the caches, so it may be more. Less is suspicious
# above all in a program that has asked how many CPUs it has.
_LEAST_TIME, _LEAST_TIME_IF_SIZED, _MOST_TIME, _SLACK_S = 0.7, 0.9, 1.35, 0.002
# A crowded run that loses this share of its CPU time, and takes no longer, was racing a clock.
_LOST_TIME, _NO_LONGER = 0.2, 1.08


def clashes(pilot: Outcome) -> Iterator[str]:
    """Yields each reason why twins could harm each other, or anything of the user's."""
    if pilot.effects:
        own = f" (each run has a folder of its own, {FOLDER})" if pilot.effects.files else ""
        yield f"it {pilot.effects}{own}"
    if pilot.preparation_effects:
        yield f"its preparation {pilot.preparation_effects}"
    for address in pilot.effects.addresses[:1]:
        yield f"it binds {address} (each run has a port of its own, {PORT})"


def _waiting_share(pilot: Outcome) -> float:
    """Returns the share of its time for which it slept. A wait for a CPU does not count."""
    off_cpu = 1 - (pilot.life.usage.cpu_s + _STARTING_S) / pilot.life.elapsed_s
    steps = pilot.seen.runnable
    return min(off_cpu, steps.count(0) / len(steps)) if steps else off_cpu


def distortions(pilots: Sequence[Outcome], is_server: bool) -> Iterator[str]:
    """Yields each reason why a twin's CPU time would not stand for the program's elapsed time."""
    pilot = pilots[0]
    if is_server:
        yield "a server waits for its load"
    elif not pilot.life.usage.cpu_s >= 0:
        yield "the CPU time of its children cannot be counted"
    elif (share := min(map(_waiting_share, pilots))) > _MOST_WAITING:
        yield f"it waits for {share:.0%} of its time"
    if pilot.effects.sets_affinity:
        yield "it chooses its own CPUs"
    runnable = pilot.seen.runnable
    crowd = statistics.fmean(runnable) if len(runnable) >= _FEWEST_STEPS else 1
    if (
        pilot.life.usage.cpu_s > _MOST_BUSY * pilot.life.elapsed_s + _STARTING_S
        or crowd > _MOST_RUNNABLE
    ):
        yield "it keeps more than one CPU busy"


def lack_of_memory(pilots: Sequence[Outcome], headroom: Headroom | None) -> str | None:
    needed = sum(pilot.life.peak_bytes for pilot in pilots)
    if headroom is None or needed <= _MEMORY_SHARE * headroom.bytes:
        return None
    return (
        f"there is too little memory for twins: they need {format_size(needed)}, and "
        f"{headroom.limited_by} leaves {format_size(headroom.bytes)}"
    )


def how_twins_differ(twins: Sequence[Outcome], alone: Sequence[Outcome]) -> str | None:
    """Returns how the twins did other work than the same command alone, if they did."""
    outputs = {run.life.digest for run in alone}
    if len(outputs) == 1 and any(twin.life.digest not in outputs for twin in twins):
        return "its output as a twin differed from its output alone"

    is_sized = any(run.effects.reads_affinity for run in alone)
    # A look may miss a brief thread, which matters only if a pool was sized to the CPUs.
    usual = max if is_sized else statistics.median_low
    ours, theirs = (
        [usual(r.seen.threads) for r in rs if r.seen.looks > 2] for rs in (twins, alone)
    )
    if ours and theirs and (max(ours) < min(theirs) or min(ours) > max(theirs)):
        return f"its number of threads was {ours[-1]} as a twin on one CPU, and {theirs[-1]} alone"

    twin_s = statistics.median(twin.life.usage.cpu_s for twin in twins)
    least_s, most_s = (extreme(run.life.usage.cpu_s for run in alone) for extreme in (min, max))
    least = _LEAST_TIME_IF_SIZED if is_sized else _LEAST_TIME
    if not least * least_s - _SLACK_S <= twin_s <= _MOST_TIME * most_s + _SLACK_S:
        alone_s = min(max(twin_s, least_s), most_s)
        return f"it took {twin_s:.3g} s of CPU time as a twin on one CPU, and {alone_s:.3g} s alone"
    return None


def runs_for_a_set_time(crowded: Outcome, alone: Sequence[Outcome]) -> bool:
    lost_time = crowded.life.usage.cpu_s < (1 - _LOST_TIME) * max(
        run.life.usage.cpu_s for run in alone
    )
    return lost_time and crowded.life.elapsed_s < _NO_LONGER * min(
        run.life.elapsed_s for run in alone
    )
