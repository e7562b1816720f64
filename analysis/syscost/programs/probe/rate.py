"""Finds a program's rate of system calls, from whichever counts of them can be trusted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from syscost.programs.probe.calibration import CALLS_BY_LOOP
from syscost.programs.probe.calls import TRACING_NOISE, steady_mean
from syscost.programs.probe.runs import Round
from syscost.programs.probe.tracer import Trace
from syscost.stats.estimate import Estimate, across_rounds

# The calls that /proc/PID/io counts, once each.
_COUNTED_IN_PROC_IO = {*CALLS_BY_LOOP["read"], *CALLS_BY_LOOP["write"]}
_SLEEPS = ("nanosleep", "clock_nanosleep")
# One to sleep and one to wake. More than the untraced runs' switches allow are the tracer's doing.
_FUTEXES_PER_SWITCH = 2
# A count that holds this share of the calls is nearly complete.
COMPLETE = 0.9
# A count is scaled up to the whole only from at least this share of it.
_ENOUGH_TO_SCALE = 0.25
# The kernel's count of reads and writes is exact, so less of a share will do, in a long trace.
_ENOUGH_IO, _FEWEST_IO = 0.05, 50
# A rate from the trace's own times is given only if its bounds are within this factor.
_WIDEST = 2.0
# Less time than this without a call does not show that a program makes none.
_LEAST_CPU_S = 0.05


class SyscallRate(NamedTuple):
    """A program's system calls per CPU-second, their mix, and how they were counted."""

    per_cpu_s: Estimate
    # Each call's share of them all, most frequent first.
    shares: dict[str, float]
    # The share that the shim saw, and so could treat; None if no trace could check it.
    seen_share: float | None
    # How the rate was obtained or, if it is unknown, why.
    method: str

    def without(self, ns: float) -> "SyscallRate":
        """Returns the rate if each call took `ns` less. At most half the time is taken off."""
        return self._replace(per_cpu_s=self.per_cpu_s.map(lambda r: r / max(1 - r * ns / 1e9, 0.5)))


def _shares(counts: Counter[str]) -> dict[str, float]:
    total = counts.total()
    return {name: count / total for name, count in counts.most_common()}


def _without_waiting(traced: Counter[str], seen: Counter[str], switches: float) -> Counter[str]:
    """Returns the traced counts, without the futex calls and sleeps that tracing added.

    Under a trace, threads queue for their locks, and one that wakes by the clock does so more often
    for the same work. `switches` are those that the same work takes untraced.
    """
    most = {"futex": _FUTEXES_PER_SWITCH * switches} | dict.fromkeys(_SLEEPS, switches)
    capped = {name: min(traced[name], seen[name] + round(count)) for name, count in most.items()}
    return +Counter({**traced, **capped})


def _from_traced_times(trace: Trace, empty_ns: float) -> Estimate:
    """Returns one over the CPU time from each call to the next, less what tracing adds."""
    times = trace.calls[["call_ns", "gap_ns", "stop_ns"]]
    if not (trace.usage and times.ge(0).any().all()):
        return Estimate()
    call_ns, gap_ns, stop_ns = (steady_mean(times[name]) for name in times)
    traced_ns, added_ns = call_ns + gap_ns, 2 * stop_ns
    # Threads that make no calls run on at full speed, so their share cannot be known.
    if traced_ns * trace.traced.total() < 0.5 * trace.usage.cpu_s * 1e9:
        return Estimate()
    ns, doubt = traced_ns - added_ns + empty_ns, TRACING_NOISE * added_ns
    if ns + doubt > _WIDEST * (ns - doubt):
        return Estimate()
    return Estimate(1e9 / ns, 1e9 / (ns + doubt), 1e9 / (ns - doubt))


def find_rate(
    rounds: Sequence[Round],
    seen_per_cpu_s: Estimate,
    switches_per_cpu_s: Estimate,
    trace: Trace | None,
    why: str,
    empty_ns: float = 0.0,
) -> SyscallRate:
    """Returns the best rate that the counts allow.

    `why` is the reason that the shim would miss calls, and `empty_ns` an empty call's time.
    """
    seen = sum((done.tally.calls for done in rounds), Counter[str]())
    usages = [done.usage for done in rounds if done.usage.cpu_s]
    rates = [u.reads_and_writes / u.cpu_s for u in usages if u.reads_and_writes]
    if trace is None or not trace.traced:
        if trace and trace.usage and trace.usage.cpu_s > _LEAST_CPU_S and not (seen or rates):
            method = (
                f"the program made no calls in {trace.usage.cpu_s:.2g} s of CPU time under ptrace"
            )
            return SyscallRate(Estimate(0.0), {}, None, method)
        if not seen_per_cpu_s.value:
            least = across_rounds(rates).value
            known = (
                f". The program's reads and writes alone come to {least:,.0f} per CPU-second"
                if least
                else ""
            )
            return SyscallRate(Estimate(), {}, None, f"{why}, and no call was traced{known}")
        method = "counted in libc's wrappers: a lower bound, since no trace could check it"
        return SyscallRate(seen_per_cpu_s, _shares(seen), None, method)

    traced, also_seen = trace.traced, trace.seen
    in_io = sum(traced[name] for name in _COUNTED_IN_PROC_IO)
    # The untraced CPU time of the traced work, from whichever count both kinds of run have.
    counts = [(also_seen.total(), seen_per_cpu_s.value), (in_io, across_rounds(rates).value)]
    count, per_cpu_s = max(counts, key=lambda pair: pair[0] if pair[1] else 0)
    if count and per_cpu_s:
        switches = (switches_per_cpu_s.value or 0) * count / per_cpu_s
        traced = _without_waiting(traced, also_seen, switches)
    share = min(also_seen.total() / traced.total(), 1)
    # Tracing changes the mix, so the shim's own is used where it is nearly whole.
    shares = _shares(seen if share >= COMPLETE else traced)
    if share >= COMPLETE or (share >= _ENOUGH_TO_SCALE and not trace.whole):
        method = (
            f"counted in libc's wrappers, which saw {share:.1%} of the calls in bursts under "
            "ptrace, and scaled up by that; the lower bound is not scaled"
        )
        rate = replace(seen_per_cpu_s.map(lambda rate: rate / share), low=seen_per_cpu_s.low)
        return SyscallRate(rate, shares, share, method)

    if trace.whole and usages:
        rate = across_rounds(traced.total() / usage.cpu_s for usage in usages)
        method = "all counted by ptrace in one run, over the CPU time of the untraced runs"
        return SyscallRate(rate, shares, share, method)

    by_io = in_io / traced.total()
    if rates and by_io >= (_ENOUGH_IO if in_io >= _FEWEST_IO else _ENOUGH_TO_SCALE):
        method = (
            f"reads and writes from /proc/PID/io, scaled up since they were {by_io:.0%} of the "
            "calls under ptrace; a rough figure if tracing changes the mix"
        )
        return SyscallRate(across_rounds(rate / by_io for rate in rates), shares, share, method)
    if (rate := _from_traced_times(trace, empty_ns)).value:
        method = (
            "from the CPU time between calls under ptrace, less what tracing adds; a rough figure"
        )
        return SyscallRate(rate, shares, share, method)
    unknown = (
        "the program's calls come too fast to time under ptrace, few are reads or writes, and "
        f"{why}"
    )
    return SyscallRate(Estimate(), shares, share, unknown)
