"""Times the barrier that a process can ask for at each context switch, by asking for it."""

import ctypes
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from syscost.experiments.catalog import make_request, summarise
from syscost.run import Run
from syscost.sampling.job import Job
from syscost.sampling.schedule import Schedule
from syscost.sampling.wire import Records
from syscost.stats.estimate import Estimate, unpaired_difference

_GET_SPECULATION, _SET_SPECULATION, _INDIRECT_BRANCH = 52, 53, 1
_PER_THREAD, _ENABLE, _DISABLE = 1, 2, 4
_BUDGET_S, _ROUNDS = 0.3, 12
# The rounds fall within a second and share its load, so their interval is widened by this share
# of the cost. On a shared Zen 5 guest, 30 fresh processes gave from 4,810 to 6,280 ns.
_DRIFT = 0.15


def _prctl(option: int, value: int = 0) -> int:
    arguments = map(ctypes.c_ulong, (_INDIRECT_BRANCH, value, 0, 0))
    return int(ctypes.CDLL(None).prctl(option, *arguments))


def _opted_in(worker: Callable[..., Records]) -> Callable[..., Records]:
    """Returns a worker that runs with IBPB on, which it inherits from this thread alone."""

    def run(*args: Any, **kwargs: Any) -> Records:
        _prctl(_SET_SPECULATION, _DISABLE)
        try:
            return worker(*args, **kwargs)
        finally:
            _prctl(_SET_SPECULATION, _ENABLE)

    return run


def _switch_ns(run: Run) -> Estimate:
    rows = summarise(run).rows
    return rows[0].estimates.get("switch_ns", Estimate()) if rows else Estimate()


def barrier_ns() -> Estimate | None:
    """Returns what IBPB adds to a switch between processes, or None if it cannot be switched.

    The estimate is unknown if too few rounds were undisturbed to give it an interval.
    """
    if _prctl(_GET_SPECULATION) != _PER_THREAD | _ENABLE or _prctl(_SET_SPECULATION, _ENABLE):
        return None
    settings = {"cores": 1, "between": "processes", "wss": 0}
    asked = make_request("switches", settings, _BUDGET_S, _ROUNDS, counters=False)
    asked = replace(asked, is_incidental=True)
    jobs = [Job(asked), Job(replace(asked, worker=_opted_in(asked.worker)))]
    Schedule(jobs).run()
    runs = [job.run for job in jobs if job.run and not job.obstacles]
    if len(runs) < len(jobs):
        return None
    off, on = (_switch_ns(run) for run in runs)
    added = unpaired_difference(on, off)
    if added.low is None or added.high is None:
        return Estimate()
    margin = _DRIFT * abs(float(added))
    return Estimate(added.value, added.low - margin, added.high + margin)
