"""Ranks a program's syscalls by the CPU time that they take, and says which to make fewer of."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pandas as pd

from syscost.model.predict.workload import Advice
from syscost.programs.probe.calibration import CALLS_BY_LOOP, EMPTY_LOOP
from syscost.programs.probe.findings import CallCost
from syscost.programs.probe.shim import Tally
from syscost.programs.probe.tracer import Trace
from syscost.stats.estimate import Estimate

_IN_PLACE, _TRACED, _PRICED = "timed in place", "timed under ptrace", "priced from a loop"
_READING = (*CALLS_BY_LOOP["read"], *CALLS_BY_LOOP["recv"])
_WRITING = (*CALLS_BY_LOOP["write"], *CALLS_BY_LOOP["send"])
# The calls whose result is a count of bytes.
_SIZED = (*_READING, *_WRITING, "getdents64", "sendfile", "splice", "copy_file_range", "getrandom")
_LOOP_OF = {call: loop for loop, calls in CALLS_BY_LOOP.items() for call in calls}
_FEWEST_TIMINGS, _FEWEST_SIZES = 10, 20
# Tracing's own time for each call varies by up to this share, which hides any cheaper call.
TRACING_NOISE = 0.3
# Calls that move less than one of these sizes are advised to go in batches of this many.
_SMALL_BYTES, _BATCH = (100, 1000), 16
# Advice must save at least this share of the CPU time.
_WORTHWHILE = 0.005


class EmptyTrace(NamedTuple):
    """The CPU time that tracing adds within a call, and between two."""

    call_ns: float
    gap_ns: float


def steady_mean(times: "pd.Series[int]") -> float:
    """Returns the mean of the known times. The longest are cut back, since they hold interrupts."""
    known = times[times >= 0].astype(float)
    return float(known.clip(upper=float(known.quantile(0.99))).mean())


def _traced_by_name(trace: Trace | None) -> dict[str, pd.DataFrame]:
    return {str(name): rows for name, rows in trace.calls.groupby("name")} if trace else {}


def _time_of(
    name: str,
    tally: Tally,
    rows: pd.DataFrame | None,
    empty: EmptyTrace | None,
    loop_ns: Mapping[str, float],
) -> tuple[float | None, str]:
    """Returns a call's ns, and how that was found: in place, under ptrace or from a loop."""
    least_ns = loop_ns.get(EMPTY_LOOP, 0)
    if tally.timed[name] >= _FEWEST_TIMINGS:
        return max(tally.weighted_ns[name] / tally.weight[name], least_ns), _IN_PLACE
    if rows is not None and empty and rows["call_ns"].ge(0).any():
        beyond_ns = steady_mean(rows["call_ns"]) - empty.call_ns
        if beyond_ns > TRACING_NOISE * empty.call_ns:
            return beyond_ns + least_ns, _TRACED
    if (price := loop_ns.get(_LOOP_OF.get(name, EMPTY_LOOP), least_ns)) <= 0:
        return None, "not timed"
    return price, _PRICED


def rank_calls(
    shares: Mapping[str, float],
    rate: float | None,
    tally: Tally,
    trace: Trace | None,
    empty: EmptyTrace | None,
    loop_ns: Mapping[str, float],
) -> list[CallCost]:
    """Returns every call, ordered by the total time that it takes. That order needs no rate."""
    traced, found = _traced_by_name(trace), []
    for name, share in shares.items():
        rows, size, failing = traced.get(name), None, None
        ns, method = _time_of(name, tally, rows, empty, loop_ns)
        if rows is not None:
            results = rows["result"]
            # The kernel's codes for a restart, from -512 down, never reach the program.
            failing = float(results.between(-511, -1).mean())
            if name in _SIZED and results.ge(0).any():
                size = float(results[results >= 0].median())
        per_cpu_s = None if rate is None else rate * share
        cpu_share = None if per_cpu_s is None or ns is None else per_cpu_s * ns / 1e9
        found.append(CallCost(name, share, per_cpu_s, ns, cpu_share, size, failing, method))
    return sorted(found, key=lambda call: -call.share * (call.ns or 0))


def _saving(calls_per_s: float, ns: float, empty_ns: float) -> Estimate:
    """Returns the share of CPU time that avoiding those calls saves: at least their entry's."""
    least, most = (min(calls_per_s * each / 1e9, 1) for each in (min(empty_ns, ns), ns))
    return Estimate(most, least, most)


def _advice_on(
    call: CallCost, rows: pd.DataFrame, loop_ns: Mapping[str, float]
) -> Iterator[Advice]:
    """Yields advice for a call that mostly moves few bytes, or often fails."""
    if not (call.per_cpu_s and call.ns) or len(rows) < _FEWEST_SIZES:
        return
    empty_ns, failing = loop_ns.get(EMPTY_LOOP, 0), call.failing_share or 0
    price = min(loop_ns.get(_LOOP_OF.get(call.name, EMPTY_LOOP), call.ns), call.ns)

    def cost_of(share: float) -> tuple[float, str]:
        """Returns the ns of each call in a share of them, and words for that.

        A minority of the calls may be far cheaper than their mean, so it is priced from a loop.
        """
        ns, how = (call.ns or 0, call.method) if share >= 0.8 else (price, _PRICED)
        return ns, f"at {ns:,.0f} ns each, {how}"

    for limit in _SMALL_BYTES if call.name in (*_READING, *_WRITING) else ():
        if (small := float(rows["result"].between(1, limit - 1).mean())) >= 0.5:
            ns, priced = cost_of(small)
            yield Advice(
                f"Batch {call.name} by {_BATCH}",
                _saving(call.per_cpu_s * small * (1 - 1 / _BATCH), ns, empty_ns),
                f"{small:.0%} of its {call.name} calls move under {limit:,} bytes, {priced}.",
            )
            break
    if failing >= 0.25:
        ns, priced = cost_of(failing)
        yield Advice(
            f"Avoid the {call.name} calls that fail",
            _saving(call.per_cpu_s * failing, ns, empty_ns),
            f"{failing:.0%} of its {call.name} calls fail or would block, {priced}.",
        )


def advice_on_calls(
    calls: list[CallCost], trace: Trace | None, loop_ns: Mapping[str, float]
) -> list[Advice]:
    """Returns the advice that is worth following, with the largest saving first."""
    traced = _traced_by_name(trace)
    with_rows = (call for call in calls if call.name in traced)
    found = (
        advice for call in with_rows for advice in _advice_on(call, traced[call.name], loop_ns)
    )
    useful = [advice for advice in found if (advice.saving.value or 0) >= _WORTHWHILE]
    return sorted(useful, key=lambda advice: -(advice.saving.value or 0))
