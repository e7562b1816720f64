"""Says beforehand that a measurement will take well over its budget."""

import sys
from collections.abc import Sequence

from tqdm import tqdm

from syscost.sampling.job import Job
from syscost.sampling.plan import regions_of
from syscost.sampling.request import declare
from syscost.units import MIB, format_number, format_size

# Well short of half as long again, since the forecast is rough.
_NOTABLE = 1.2
# About the least that a fresh worker takes to start, and to map and fill a byte.
_START_S, _FILL_S = 0.02, 0.5e-9


def _memory_bytes(job: Job) -> int:
    groups = job.groups or declare(job.request, job.request.grid)[1]
    return sum(region.bytes for region in regions_of(groups))


def _expected_s(job: Job) -> float:
    """Until the pilot has timed a round, this goes by the memory alone."""
    least_s = job.least_round_s or _START_S + _FILL_S * _memory_bytes(job)
    rounds = 0 if job.obstacles else job.rounds_left + (not job.least_round_s)
    return job.spent_s + rounds * least_s


class Overshoot:
    """Watches some jobs, and speaks at most once."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs
        self._said = all(job.request.is_incidental for job in jobs)

    def check(self) -> None:
        budget_s = sum(job.request.budget_s for job in self._jobs)
        expected_s = sum(map(_expected_s, self._jobs))
        if self._said or expected_s <= _NOTABLE * budget_s:
            return
        self._said = True
        memory = max(map(_memory_bytes, self._jobs))
        fills = f", fills up to {format_size(memory)}" if memory >= MIB else ""
        tqdm.write(
            f"Expect this to take {format_number(round(expected_s, 1))} s or more, on a budget of "
            f"{format_number(budget_s)} s: every round starts a fresh process{fills} and times "
            "each point. Fewer points or rounds would be quicker.",
            file=sys.stderr,
        )
