"""Keeps the workers of every syscost on a machine off each other's cores.

A claim is an flock on the core's own folder in sysfs. Every user can open that, nothing is
written, and the kernel lets go when the holder ends, however it ends. A claim lasts for one
round. Cores are taken in ascending order, so two waiters never block each other.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from syscost.host.cpu import core_kind
from syscost.host.description import data_caches
from syscost.host.limits import core_of, other_cores
from syscost.host.procfs import ROOT

# A holder that was suspended would never let go.
LONGEST_WAIT_S = 60.0
_POLL_S = 0.05


class Turn(NamedTuple):
    """The CPU that a claim got, and how long it waited for it."""

    cpu: int
    waited_s: float = 0.0
    # Whether the wait ran out, so that another syscost still has the core.
    crowded: bool = False


class _ThisThread(threading.local):
    """The cores that this thread holds, so that a nested claim does not wait for itself."""

    held: frozenset[int] = frozenset()
    # Once a wait has run out, there is no other until a core has come free.
    gave_up = False


_ours = _ThisThread()


def _lock(folder: Path, held: ExitStack, shared: bool = False) -> bool:
    """Tries to lock `folder` for as long as `held` lasts.

    Returns False only if another has it: the work is worth doing even where no lock can be had.
    """
    import fcntl  # Windows lacks it, and only replays runs.

    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError:
        return True
    with ExitStack() as opened:
        opened.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        # Closing alone would leave the lock with any child that was forked meanwhile.
        opened.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        held.push(opened.pop_all())
    return True


def _folder(cpu: int, root: Path) -> Path:
    return root / f"sys/devices/system/cpu/cpu{core_of(cpu, root)}"


def _queue(cpu: int, root: Path) -> Path:
    """Returns the folder on which whoever waits for `cpu`'s core holds a shared lock."""
    return _folder(cpu, root) / "topology"


def _is_wanted(cpu: int, root: Path) -> bool:
    """Returns whether another syscost is waiting for `cpu`'s core."""
    with ExitStack() as briefly:
        return not _lock(_queue(cpu, root), briefly)


def alike_cpus(cpu: int, root: Path = ROOT) -> Iterator[int]:
    """Yields `cpu`, and then the other cores that a run's description would fit as well."""
    yield cpu
    own = core_kind(cpu, root), data_caches(cpu, root)
    for other in other_cores(cpu, root):
        if (core_kind(other, root), data_caches(other, root)) == own:
            yield other


def _take_one(
    choices: Iterable[int], held: ExitStack, tick: Callable[[], None], root: Path
) -> Turn:
    """Locks the first of `choices` that is free, or else queues for all of them."""

    def take(cpu: int) -> bool:
        return core_of(cpu, root) in _ours.held or _lock(_folder(cpu, root), held)

    began, tried = time.monotonic(), []
    for cpu in choices:
        if not _is_wanted(cpu, root) and take(cpu):
            _ours.gave_up = False
            return Turn(cpu)
        tried.append(cpu)
    with ExitStack() as queued:
        for cpu in tried:
            _lock(_queue(cpu, root), queued, shared=True)
        # Longer than a poll, so that those who were waiting already go first.
        time.sleep(1.5 * _POLL_S)
        while (free := next(filter(take, tried), None)) is None:
            if _ours.gave_up or time.monotonic() - began > LONGEST_WAIT_S:
                break
            tick()
            time.sleep(_POLL_S)
    _ours.gave_up = free is None
    return Turn(tried[0] if free is None else free, time.monotonic() - began, free is None)


@contextmanager
def claim_cores(
    cpus: Sequence[int],
    movable: bool = False,
    waiting: Callable[[], None] = lambda: None,
    root: Path = ROOT,
) -> Iterator[Turn]:
    """Holds the cores of `cpus`, and gives the CPU on which to time: the first, unless it moved.

    A lone CPU that is `movable` gives way to a free one like it. `waiting` is called now and
    then until the turn comes.
    """
    before = _ours.held
    with ExitStack() as held:
        if movable and len(cpus) == 1:
            turn = _take_one(alike_cpus(cpus[0], root), held, waiting, root)
            cpus = [turn.cpu]
        else:
            cores = sorted({core_of(cpu, root) for cpu in cpus})
            turns = [_take_one([core], held, waiting, root) for core in cores]
            turn = Turn(cpus[0], sum(t.waited_s for t in turns), any(t.crowded for t in turns))
        _ours.held = before | {core_of(cpu, root) for cpu in cpus}
        try:
            yield turn
        finally:
            _ours.held = before
