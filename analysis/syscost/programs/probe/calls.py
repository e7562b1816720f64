"""Prices each of a program's syscalls, and ranks them by the CPU time that they take."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from syscost.programs.probe.calibration import CALLS_BY_LOOP, EMPTY_LOOP, LoopCalibration, loop_like
from syscost.programs.probe.findings import CallCost
from syscost.programs.probe.shim import Tally
from syscost.programs.probe.tracer import READING, WRITING, Trace

IN_PLACE, _TRACED, PRICED = "timed in place", "timed under ptrace", "priced from a loop"
# The calls whose result is a count of bytes.
_SIZED = (*READING, *WRITING, "getdents64", "sendfile", "splice", "copy_file_range", "getrandom")
# The calls that do little but wait.
WAITING = (
    *(*CALLS_BY_LOOP["poll"], *CALLS_BY_LOOP["epoll_wait"]),
    *("futex", "nanosleep", "clock_nanosleep", "sched_yield"),
)
# The calls that start a process or a thread.
STARTING = ("fork", "vfork", "clone", "clone3")
_FEWEST_TIMINGS = 10
# Copying this much costs less than a context switch.
_LIGHT_BYTES = 4096
# Tracing's own time for each call varies by up to this share, which hides any cheaper call.
TRACING_NOISE = 0.3


def steady_mean(times: "pd.Series[int]") -> float:
    """Returns the known times' mean, or NaN. The longest are cut back, as they hold interrupts."""
    known = times[times >= 0].astype(float)
    return float(known.clip(upper=float(known.quantile(0.99))).mean())


def hot_price(name: str, loops: LoopCalibration) -> float:
    """Returns the ns of the most similar call in a tight loop, or 0 if that was not timed."""
    return loops.call_ns.get(loop_like(name), loops.call_ns.get(EMPTY_LOOP, 0))


class _Price(NamedTuple):
    """A call's own ns and their source, and the mean ns of the context switches inside it."""

    ns: float | None
    method: str
    switch_ns: float | None = None


@dataclass(frozen=True)
class CallPricer:
    """All that is known of what a program's calls cost."""

    loops: LoopCalibration
    tally: Tally
    trace: Trace | None
    # How many times costlier than in a tight loop the work between its calls makes them.
    coldness: float = 1.0
    # What the probe's own filter added to each call.
    filter_ns: float = 0.0

    def _in_place(self, name: str, is_light: bool) -> _Price:
        """Returns the shim's timing, parted into the call itself and the switches within it.

        A light call does as much whether it sleeps or not, so all that sleeping adds is the switch.
        Any other may sleep because it does more, and its switches get a loop's price.
        """
        tally, own_ns = self.tally, hot_price(name, self.loops) * self.coldness
        whole_ns = tally.weighted_ns[name] / tally.weight[name] - self.filter_ns
        if not is_light:
            switched = tally.switched_weight[name] / tally.weight[name]
            own_ns = max(whole_ns - switched * (self.loops.switch_ns or 0), own_ns)
        elif tally.timed[name] - tally.switched[name] >= _FEWEST_TIMINGS:
            weight = tally.weight[name] - tally.switched_weight[name]
            own_ns = (tally.weighted_ns[name] - tally.switched_ns[name]) / weight - self.filter_ns
        own_ns = max(min(own_ns, whole_ns), hot_price(EMPTY_LOOP, self.loops))
        return _Price(own_ns, IN_PLACE, max(whole_ns - own_ns, 0))

    def _price(self, name: str, rows: pd.DataFrame, size: float | None, stop_ns: float) -> _Price:
        """Returns the best price that there is: in place, under ptrace or from a loop."""
        if self.tally.timed[name] >= _FEWEST_TIMINGS:
            return self._in_place(name, name in WAITING or 0 < (size or 0) <= _LIGHT_BYTES)
        # Under ptrace a sleep costs more than it would, and cannot be parted from the call.
        times = rows["call_ns"][~rows["slept"].astype(bool)]
        if (beyond_ns := steady_mean(times) - stop_ns) > 2 * TRACING_NOISE * stop_ns:
            return _Price(beyond_ns + hot_price(EMPTY_LOOP, self.loops), _TRACED)
        if price := hot_price(name, self.loops):
            return _Price(price * self.coldness, PRICED)
        return _Price(None, "not timed")

    def rank(self, shares: Mapping[str, float], rate: float | None) -> list[CallCost]:
        """Returns every call, ordered by the total time that it takes. That order needs no rate."""
        traced, found = (self.trace or Trace(Counter(), Counter(), False)).calls, []
        by_name, stop_ns = dict(list(traced.groupby("name"))), steady_mean(traced["stop_ns"])
        for name, share in shares.items():
            rows, size, failing = by_name.get(name, traced[:0]), None, None
            if len(results := rows["result"]):
                # The kernel's codes for a restart, from -512 down, never reach the program.
                failing = float(results.between(-511, -1).mean())
                if name in _SIZED and results.ge(0).any():
                    size = float(results[results >= 0].median())
            ns, method, switch_ns = self._price(name, rows, size, stop_ns)
            per_cpu_s = None if rate is None else rate * share
            cpu_share = None if per_cpu_s is None or ns is None else per_cpu_s * ns / 1e9
            found.append(
                CallCost(name, share, per_cpu_s, ns, cpu_share, size, failing, method, switch_ns)
            )
        return sorted(found, key=lambda call: -call.share * (call.ns or 0))
