"""Sets two tools' timings of a program against each other."""

import math
from collections.abc import Iterator, Mapping, Sequence

from syscost.errors import SyscostError
from syscost.readers.report import Group, Report, Timing
from syscost.stats.estimate import Estimate, throughput_loss
from syscost.stats.row import Row
from syscost.stats.summary import Summary

TIMINGS = "timings"
# The times that can be compared, the most telling first.
TIME_NAMES = {
    "request_s": "per request",
    "call_s": "per call",
    "elapsed_s": "elapsed",
    "cpu_s": "cpu",
    "user_s": "user",
    "system_s": "system",
}
_ROUGH = 0.05

# A label, a baseline and a treated group.
Pair = tuple[str, Group, Group]


def _variance(timing: Timing) -> float | None:
    """Of the mean. Runs that all print alike are still no surer than their last digit."""
    if timing.error is None or (timing.runs or 0) < 2:
        return None
    return timing.error**2 + timing.resolution**2 / 12


def _welch(value: float, *parts: tuple[Timing, float]) -> Estimate:
    """Welch's interval about `value`, which moves by each part's scale times its timing's error."""
    variances = []
    for timing, scale in parts:
        if (variance := _variance(timing)) is None:
            return Estimate.of(value)
        variances.append((variance * scale**2, (timing.runs or 2) - 1))
    if not (total := sum(variance for variance, _ in variances)):
        return Estimate.of(value, value, value)
    from scipy.special import stdtrit  # Slow to load, and comparing two runs does not need it.

    freedom = 1 / sum((variance / total) ** 2 / degrees for variance, degrees in variances)
    margin = float(stdtrit(freedom, 0.975)) * math.sqrt(total)
    return Estimate.of(value, value - margin, value + margin)


def _estimates(base: Timing, treated: Timing) -> dict[str, Estimate]:
    # In logarithms, so that the interval of a ratio cannot pass zero.
    ratio = _welch(
        math.log(treated.mean / base.mean), (base, 1 / base.mean), (treated, 1 / treated.mean)
    )
    overhead = ratio.map(lambda logarithm: math.expm1(min(max(logarithm, -30), 300)))
    seconds = {
        "ns": _welch(base.mean, (base, 1)),
        "treated_ns": _welch(treated.mean, (treated, 1)),
        "added_ns": _welch(treated.mean - base.mean, (base, 1), (treated, 1)),
    }
    times = {name: estimate.map(lambda s: s * 1e9) for name, estimate in seconds.items()}
    return times | {"overhead": overhead, "throughput_loss": overhead.map(throughput_loss)}


def _timed_groups(reports: Sequence[Report], side: str) -> dict[str, Group]:
    for report in reports:
        if any(group.timings for group in report.groups.values()):
            return report.groups
    tools = " and ".join(report.tool for report in reports)
    raise SyscostError(
        f"The {side} side is the output of {tools}, which has no time to compare. "
        "Use GNU time, hyperfine, wrk or perf stat."
    )


def _pairs(base: dict[str, Group], treated: dict[str, Group]) -> list[Pair]:
    if len(base) == 1:
        only, several = next(iter(base.values())), len(treated) > 1
        return [(label if several else "", only, group) for label, group in treated.items()]
    if not (shared := [label for label in base if label in treated]):
        raise SyscostError(
            f"The baseline has {len(base)} groups of runs, and none has the same command or label "
            "on the treated side. Keep one group in it, or give it alone to compare its groups."
        )
    return [(label, base[label], treated[label]) for label in shared]


def _doubts(pair: Pair, headline: str) -> Iterator[str]:
    _, base, treated = pair
    sides = (base.timings[headline], treated.timings[headline])
    if any(_variance(timing) is None for timing in sides):
        yield (
            "There is no interval, which takes a known number of repeats on both sides. "
            "Without one, the difference may be noise."
        )
    if any(timing.resolution > _ROUGH * timing.mean for timing in sides):
        yield "The times are printed too coarsely for runs this short. Time more work."
    if base.values.get("connections") != treated.values.get("connections"):
        yield "The two sides have different numbers of connections, which may be the cause."


def _summary(pairs: list[Pair], warnings: list[str]) -> Summary:
    rows: list[Row] = []
    labelled = any(label for label, _, _ in pairs)
    for pair in pairs:
        label, base, treated = pair
        shared = [name for name in TIME_NAMES if name in base.timings and name in treated.timings]
        if not shared:
            raise SyscostError(
                "The two sides have no kind of time in common. Use one tool for both."
            )
        usable = [name for name in shared if base.timings[name].mean and treated.timings[name].mean]
        if not usable:
            raise SyscostError("On one side the times are 0, too short to show. Time more work.")
        warnings += _doubts(pair, usable[0])
        for name in usable:
            sides = base.timings[name], treated.timings[name]
            params = ({"label": label} if labelled else {}) | {"time": TIME_NAMES[name]}
            runs = min(timing.runs or 0 for timing in sides)
            rows.append(Row(len(rows), params, "measured", _estimates(*sides), {}, runs, "unknown"))
    return Summary(TIMINGS, {}, rows, list(dict.fromkeys(warnings)))


def compare_timings(
    baseline: Sequence[Report], treated: Mapping[str | None, Sequence[Report]]
) -> Summary:
    """Keys label the treated sides. With none, the baseline's later groups are the treated."""
    base = _timed_groups(baseline, "baseline")
    reports = [*baseline, *(report for side in treated.values() for report in side)]
    warnings = [warning for report in reports for warning in report.warnings]
    if len({report.tool for report in reports if report.groups}) > 1:
        warnings.append("The times come from different tools, which may be the cause.")
    pairs: list[Pair] = []
    if not treated:
        (first_label, first), *others = base.items()
        if not others:
            raise SyscostError("A comparison needs a treated side, or a second command or label.")
        pairs = [(label, first, group) for label, group in others]
        warnings.append(f"The baseline is the first group, {first_label!r}.")
    for name, side in treated.items():
        groups = _timed_groups(side, "treated")
        own = _pairs(base, groups)
        if len(own) < max(len(base), len(groups)):
            warnings.append("Groups of runs that only one side has are left out.")
        pairs += [(": ".join(filter(None, (name, label))), old, new) for label, old, new in own]
    return _summary(pairs, warnings)
