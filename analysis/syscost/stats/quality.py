"""Says in plain words why a result is doubtful, and what to do about it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from syscost.core.errors import NOISY, Kind, Notice
from syscost.core.run import Point, Run
from syscost.host.cpu import SLOW_KINDS
from syscost.host.description import NOT_LINUX
from syscost.stats.estimate import MIN_ROUNDS
from syscost.stats.summary import Analysis, FlushCheck, Row

_NOTABLE_SHARE = 0.1
# Points on a knee disagree by nature, so only many wide intervals suggest noise.
WIDE_INTERVAL, _WIDE_SHARE = 0.25, 0.25
_CLOSE_ROUNDS_S = 0.8
_SLOW_CLOCKS = ("hpet", "acpi_pm", "jiffies")


def warnings_for(
    run: Run, analysis: Analysis, rows: Sequence[Row], checks: dict[str, FlushCheck]
) -> list[str]:
    """Returns the common warnings about a run and its experiment's own, sorted by kind."""
    common = {
        Kind.UNAVAILABLE: _unavailable(run),
        Kind.TOO_FEW_ROUNDS: _too_few_rounds(run, rows),
        Kind.ROUNDS_TOO_CLOSE: _close_rounds(run),
        Kind.PAGES: _pages(run),
        Kind.NOISE: _noise(run, analysis, rows),
        Kind.SHARED_CORE: _shared_core(run, analysis, rows),
        Kind.SPREAD: _spread(rows),
        Kind.IMPRECISE: _imprecise(run, analysis, rows),
        Kind.HOST: _host(run),
    }
    notices = [
        Notice(f"Noise: {text}" if kind in NOISY else text, kind)
        for kind, texts in common.items()
        for text in texts
    ]
    notices += analysis.notices(run, rows, checks)
    return [*sorted(notices, key=lambda notice: notice.kind)]


def imprecise_points(rows: Sequence[Row], times: Sequence[str], precision: float) -> set[int]:
    """Returns the points with one of `times` not known to within `precision`, a share of it.

    An effect that may be zero can never be known to a share of itself, so `ns` is its scale.
    """

    def is_wide(row: Row, name: str) -> bool:
        time = row.estimates.get(name)
        if not time or time.value is None:
            return False
        if time.low is None or time.high is None:
            return True
        scale = row.estimates["ns"].value if time.contains(0) else time.value
        return time.high - time.low > 2 * precision * abs(scale or 0)

    return {row.point for row in rows if any(is_wide(row, name) for name in times)}


def _imprecise(run: Run, analysis: Analysis, rows: Sequence[Row]) -> Iterator[str]:
    precision = run.plan.get("precision")
    if precision and (wide := imprecise_points(rows, analysis.times, precision)):
        yield (
            f"{len(wide)} of {len(rows)} points are not known to ±{100 * precision:g}%, the "
            f"precision that was asked for, after {len(run.rounds)} rounds. Raise the time budget "
            "to allow more rounds."
        )


def _what_they_share(points: list[Point], others: list[Point]) -> str:
    """Returns words such as ` with pages=thp`, if one setting sets `points` apart from `others`."""
    for name in ("pages", "call", "method", "cores", "treatment", "wss") if others else ():
        values = {point.params.get(name) for point in points}
        if len(values) == 1 and not any(other.params.get(name) in values for other in others):
            value = values.pop()
            return f" with {name}={value}" if value else ""
    return ""


def _unavailable(run: Run) -> Iterator[str]:
    by_reason = defaultdict(list)
    for point in run.results.values():
        by_reason[point.unavailable].append(point)
    measured = by_reason.pop(None, [])
    for reason, points in by_reason.items():
        count = f"{len(points)} of {len(run.results)} points"
        yield (
            f"Unavailable: {count}{_what_they_share(points, measured)} could not be measured. "
            f"{reason}"
        )


def _too_few_rounds(run: Run, rows: Sequence[Row]) -> Iterator[str]:
    for reason in sorted({reason for log in run.rounds for reason in log["refusals"]}):
        yield f"Some rounds had to leave points out, so those points rest on fewer rounds. {reason}"
    if rows and not run.complete:
        yield (
            f"The run stopped after {len(run.rounds)} of {run.plan['rounds']} rounds, so its "
            "results are less certain than planned."
        )
    if unbounded := sum(row.estimates["ns"].low is None for row in rows):
        yield (
            f"{unbounded} of {len(rows)} points have no interval, because a confidence interval "
            f"needs at least {MIN_ROUNDS} rounds. Times from only a few processes can be "
            "consistently wrong, so measure with more rounds."
        )


def _close_rounds(run: Run) -> Iterator[str]:
    gaps = np.diff([log["started_s"] for log in run.rounds])
    if len(gaps) and np.median(gaps) < _CLOSE_ROUNDS_S:
        yield (
            f"The rounds were only {np.median(gaps):.2f} s apart, so they saw the machine in much "
            "the same state and the confidence intervals may be too narrow. Raise the time budget "
            "to at least one second for each round."
        )


def _pages(run: Run) -> Iterator[str]:
    granted = defaultdict(list)
    for log in run.rounds:
        for region in log["regions"]:
            huge = (region["huge_before"] / region["bytes"], region["huge_after"] / region["bytes"])
            granted[region["pages"]].append(
                1 - max(huge) if region["pages"] == "base" else min(huge)
            )
    for pages, shares in granted.items():
        if min(shares) < 1:
            yield (
                f"In the worst round only {min(shares):.0%} of a memory region was on the {pages} "
                "pages that were asked for. The results will understate the difference between "
                "page sizes."
            )


def _noise(run: Run, analysis: Analysis, rows: Sequence[Row]) -> Iterator[str]:
    preempted = (row for row in rows if row.conditions == "preempted")
    if at_risk := sum(bool(row.moved(analysis.times)) for row in preempted):
        yield (
            f"at {at_risk} of {len(rows)} points, another process was busy on the same CPU in "
            "rounds that had to be used, so the times at those points may be too high. Stop that "
            "process, or choose another CPU with the cpu option."
        )
    if crowded := sum(log.get("crowded", False) for log in run.rounds):
        yield (
            f"in {crowded} of {len(run.rounds)} rounds, another syscost process held the CPU core "
            "for too long, so this run stopped waiting and shared the core. The times may be too "
            "high. Check whether the other syscost is suspended."
        )
    if throttled := sum(log["throttled_periods"] > 0 for log in run.rounds):
        yield (
            f"a cgroup CPU quota paused the measuring process in {throttled} of {len(run.rounds)} "
            "rounds. The timings that were paused are left out. To avoid the pauses, raise the "
            "quota to a whole CPU."
        )


def _shared_core(run: Run, analysis: Analysis, rows: Sequence[Row]) -> Iterator[str]:
    shared = (row for row in rows if row.conditions == "contended")
    at_risk = sum(bool(row.moved(analysis.times)) for row in shared)
    if at_risk > _NOTABLE_SHARE * len(rows):
        who = (
            "a program on the core's other hyperthread"
            if run.host.get("hypervisor") == "none"
            else "another thread, perhaps in another virtual machine,"
        )
        yield (
            f"at {at_risk} of {len(rows)} points, {who} shared the physical core in so many rounds "
            "that some of those rounds had to be used. The times at those points may be too high. "
            "Raise the time budget, so that more rounds can find the core quiet."
        )


def _spread(rows: Sequence[Row]) -> Iterator[str]:
    times = [row.estimates["ns"] for row in rows]
    wide = sum(
        bool(t.value and t.low and t.high and t.high - t.low > 2 * WIDE_INTERVAL * t.value)
        for t in times
    )
    if wide > _WIDE_SHARE * len(rows):
        yield (
            f"at {wide} of {len(rows)} points the rounds disagree by more than "
            f"±{WIDE_INTERVAL:.0%}, so those times are imprecise. Close other programs, or use "
            "more rounds."
        )


def _host(run: Run) -> Iterator[str]:
    if not run.rounds:
        return
    if "simulated" in run.provenance:
        yield (
            "This run was made in a software emulator, so its times say nothing about any real "
            "hardware."
        )
    if (runtime := run.host.get("runtime")) in NOT_LINUX:
        yield (
            f"This run was made under {runtime}, which handles syscalls in place of the Linux "
            f"kernel. The times are the costs of {runtime}, and say nothing about Linux's."
        )
    if (kind := run.host.get("core_kind")) in SLOW_KINDS:
        yield (
            f"This run used one of the CPU's slower cores ({kind}). Its costs and TLB sizes do not "
            "apply to the faster cores. To measure one of those, choose it with the cpu option."
        )
    if run.host.get("clocksource") in _SLOW_CLOCKS:
        yield (
            f"The clock source is {run.host['clocksource']}, so reading the clock is a slow "
            "syscall. Times are a little high, and call=vdso enters the kernel."
        )
