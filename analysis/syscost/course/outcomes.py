"""Judges the course's predictions about the TLB and the jump, and words what a study showed."""

import functools
from collections.abc import Mapping
from enum import StrEnum

import pandas as pd
from IPython.display import Markdown

from syscost.core.errors import SyscostError
from syscost.course.sentences import bullets, if_known, literal, say
from syscost.host.description import base_page_bytes, cache_bytes
from syscost.model.explain.function import explain
from syscost.model.explain.result import Anomaly, Explanation, tlb_among
from syscost.results.measurement import Measurement
from syscost.stats.estimate import Estimate, unpaired_difference

_REFILL, _BYTES = "refill_ns_per_page", "bytes_between_calls"
# A change of less than this share of a cost is no step.
_SMALLEST_STEP = 0.25
# On a shared core, the step can lie at a size this many times smaller than L2.
_EARLIEST = 8
# Gregg's hit ratio fell by five points. Less than two is within the method's own error.
_GREGGS_FALL, _SMALLEST_MOVE = 0.05, 0.02


class Outcome(StrEnum):
    """What a run showed of one prediction. "Not seen" is as firm a result as "seen"."""

    SEEN = "seen"
    NOT_SEEN = "not seen"
    NOISY = "too noisy to tell"
    UNTRIED = "not measured"


def beyond(estimate: Estimate, mark: float) -> Outcome:
    """Judges the prediction that an estimate is above a mark, by its whole interval.

    Args:
        estimate: The effect.
        mark: The least effect that would count.

    Example:
        >>> print(outcomes.beyond(sc.Estimate(3, 1, 5), 2))
        too noisy to tell
    """
    if estimate.value is None:
        return Outcome.UNTRIED
    if estimate.contains(mark):
        return Outcome.NOISY
    return Outcome.SEEN if estimate.value > mark else Outcome.NOT_SEEN


def listed(claims: Mapping[str, Outcome]) -> str:
    """Returns a Markdown list with a sentence on what this study showed of each prediction.

    Args:
        claims: Each outcome, by its prediction. Further sentences may give the figures.

    Example:
        >>> outcomes.listed({"the cost rises. It doubles.": outcomes.Outcome.SEEN})
        '- This study **shows** that the cost rises. It doubles.'
    """
    openings = {
        Outcome.SEEN: "This study **shows** that",
        Outcome.NOT_SEEN: "This study **goes against** the prediction that",
        Outcome.NOISY: "This study is **too noisy to tell** whether",
        Outcome.UNTRIED: "This study **did not measure** whether",
    }
    return bullets(
        f"{openings[outcome]} {claim[:1].lower()}{claim[1:].rstrip('. ')}."
        for claim, outcome in claims.items()
    )


@functools.lru_cache(maxsize=16)
def explained(run: Measurement, reach: Measurement | None = None) -> Explanation | Markdown:
    """Returns what `explain` finds, or a paragraph that says why it could not look.

    Args:
        run: A sweep, wss or cold run.
        reach: A reach run of the same machine.

    Example:
        >>> found = outcomes.explained(*sc.Study("reference").runs("wss", "reach"))
    """
    try:
        return explain(run, reach=reach)
    except SyscostError as error:
        why = run.warnings[0] if run.table.empty and run.warnings else error
        return say(f"This run cannot be searched for steps. {literal(why)}")


def _along_line(
    run: Measurement, found: Explanation | Markdown, line: Mapping[str, str]
) -> tuple[pd.DataFrame, list[Anomaly], dict[str, int]]:
    """Returns a line's points that have intervals, its steps, and the sizes of the caches.

    The line has the flush as its treatment, unless it names another.
    """
    line = {"treatment": "flush", **line}
    if not isinstance(found, Explanation) or _REFILL not in run.table:
        return pd.DataFrame(), [], {}
    points = run.table.dropna(subset=f"{_REFILL}_low")
    for name, value in line.items():
        points = points[points[name] == value] if name in points else points
    steps = [s for s in found.anomalies if all(s.line.get(n, v) == v for n, v in line.items())]
    return points, steps, found.landmarks


def _near(points: pd.DataFrame, column: str, size: float, quantity: str = _REFILL) -> Estimate:
    """Returns a quantity at the nearest point, if that is within a factor of 1.5."""
    factors = (points[column] / size).map(lambda factor: max(factor, 1 / max(factor, 1e-9)))
    if factors.min() > 1.5:
        return Estimate()
    nearest = points.iloc[factors.argmin()]
    return Estimate.of(*(nearest[quantity + end] for end in ("", "_low", "_high")))


def _unless_ruled_out(change: Estimate, level: Estimate) -> Outcome:
    """Judges a step that `explain` did not name.

    It is "not seen" only if the interval of the change leaves no room for one.
    """
    # Where the flush costs nothing to begin with, as under KPTI without PCID, a nanosecond counts.
    outcome = beyond(change, max(_SMALLEST_STEP * (level.value or 0), 1))
    return Outcome.NOISY if outcome is Outcome.SEEN else outcome


def rise_at_l2(run: Measurement, reach: Measurement, **line: str) -> Outcome:
    """Judges whether a flush costs more where the reads between calls outgrow L2.

    Args:
        run: A sweep over the reads between calls.
        reach: A reach run of the same machine.
        line: The settings of one line, where the run has several.

    Example:
        >>> print(outcomes.rise_at_l2(*sc.Study("reference").runs("jump", "reach")))
        seen
    """
    return _rise_at_l2(run, explained(run, reach), line)


def _rise_at_l2(
    run: Measurement, found: Explanation | Markdown, line: Mapping[str, str]
) -> Outcome:
    points, steps, sizes = _along_line(run, found, line)
    if any((step.cause, step.direction) == ("l2", "up") for step in steps):
        return Outcome.SEEN
    if points.empty or "l2" not in sizes:
        return Outcome.UNTRIED
    # A thread that shared the core unseen may have brought the step this far forward.
    early = (s for s in steps if sizes["l2"] / _EARLIEST <= s.high_bytes <= sizes["l2"])
    if any((step.cause, step.direction) == ("unknown", "up") for step in early):
        return Outcome.NOISY
    within, outside = (_near(points, _BYTES, sizes["l2"] * times) for times in (0.25, 2))
    return _unless_ruled_out(unpaired_difference(outside, within), within)


def the_jump(run: Measurement, reach: Measurement) -> str:
    """Returns a sentence that gives the step at L2 in its chart's figures, or says it is missing.

    Args:
        run: A sweep over the reads between calls.
        reach: A reach run of the same machine.

    Example:
        >>> words = outcomes.the_jump(*sc.Study("reference").runs("jump", "reach"))
    """
    claim = "a TLB flush costs more once the data read between system calls outgrows the L2 cache"
    found = explained(run, reach)
    if isinstance(found, Explanation):
        flushed = (s for s in found.anomalies if s.line.get("treatment", "flush") == "flush")
        for step in flushed:
            if (step.cause, step.direction, step.quantity) == ("l2", "up", "refill_ns"):
                pages = "The test loop revisits a few hot pages after each call."
                return f"This study shows that {claim}. {pages} {found.sentence(step)}"
    outcome, figures = _rise_at_l2(run, found, {}), across_l2(run, "refill_ns", treatment="flush")
    if outcome is Outcome.SEEN:
        figures = "The rise is in the loop's whole time, and not clearly in its hot pages."
    return listed({f"{claim}. {figures}": outcome}).removeprefix("- ")


def fall_at_reach(run: Measurement, reach: Measurement, along: str = _BYTES) -> Outcome:
    """Judges whether a flush's cost falls where the bytes or hot pages outgrow the TLB.

    Args:
        run: A sweep with a flush.
        reach: A reach run of the same machine.
        along: "bytes_between_calls" or "hot_pages", whichever the sweep varies.

    Example:
        >>> print(outcomes.fall_at_reach(*sc.Study("reference").runs("jump", "reach")))
        seen
    """
    points, steps, sizes = _along_line(run, explained(run, reach), {})
    if any((step.cause, step.direction) == ("tlb-reach", "down") for step in steps):
        return Outcome.SEEN
    if points.empty or not (entries := tlb_among(sizes).entries):
        return Outcome.UNTRIED
    full = entries * (base_page_bytes(run.host) if along == _BYTES else 1)
    if (last := points[along].max()) < 1.5 * full:
        return Outcome.UNTRIED
    inside = points[along][points[along] <= full / 2].max()
    within, outside = (_near(points, along, size) for size in (inside, last))
    return _unless_ruled_out(unpaired_difference(within, outside), within)


def gone_when_reread(run: Measurement, reach: Measurement) -> Outcome:
    """Judges whether re-reading the page tables removes the step at L2, where decoys do not.

    Args:
        run: A sweep with tables="cold,reread".
        reach: A reach run of the same machine.

    Example:
        >>> print(outcomes.gone_when_reread(*sc.Study("reference").runs("tables", "reach")))
        seen
    """
    found = explained(run, reach)
    _, steps, _ = _along_line(run, found, {})
    tried = [s.evidence["intervention"] for s in steps if "intervention" in s.evidence]
    if not tried:
        rise = _rise_at_l2(run, found, {"tables": "cold"})
        return Outcome.UNTRIED if rise in (Outcome.NOT_SEEN, Outcome.UNTRIED) else Outcome.NOISY
    outcomes = {"cause": Outcome.SEEN, "part": Outcome.NOT_SEEN, "no cause": Outcome.NOT_SEEN}
    return outcomes.get(tried[-1]["shows"], Outcome.NOISY)


def about_l2(run: Measurement, quantity: str, **line: str) -> tuple[Estimate, Estimate]:
    """Returns a quantity with a quarter of L2's size read between calls, and with twice its size.

    Each is unknown if the run has no point within a factor of 1.5 of that.

    Args:
        run: A cold run, or a sweep over the reads between calls.
        quantity: One of its times.
        line: The settings of one line, where the run has several.

    Example:
        >>> within, beyond = outcomes.about_l2(sc.Study("reference")["cold"], "ns", pattern="reuse")
    """
    points, l2 = run.table, cache_bytes(run.host).get("l2")
    for name, value in line.items():
        points = points[points[name] == value] if name in points else points
    if points.empty or quantity not in points or not l2:
        return Estimate(), Estimate()
    return _near(points, _BYTES, l2 / 4, quantity), _near(points, _BYTES, 2 * l2, quantity)


def across_l2(run: Measurement, quantity: str, **line: str) -> str:
    """Returns a sentence with the two times that `about_l2` finds, or "" if either is unknown.

    Args:
        run, quantity, line: As for `about_l2`.

    Example:
        >>> words = outcomes.across_l2(sc.Study("reference")["cold"], "ns", pattern="reuse")
    """
    within, past = about_l2(run, quantity, **line)
    words = (
        f"The cost is {within} ns when the data read between calls fills about a quarter of L2, "
        f"and {past} ns when it is twice L2's size."
    )
    return if_known(words, within, past)


def at_far_end(run: Measurement, quantity: str, along: str) -> Estimate:
    """Returns a quantity under a flush, at the largest value of a setting.

    Args:
        run: A sweep with a flush.
        quantity: One of its estimates.
        along: The setting that it varies.

    Example:
        >>> hot = sc.Study("reference")["hot-pages"]
        >>> refill = outcomes.at_far_end(hot, "refill_ns_per_page", "hot_pages")
    """
    points = run.table.query("treatment == 'flush'") if quantity in run.table else pd.DataFrame()
    return Estimate() if points.empty else _near(points, along, points[along].max(), quantity)


def slower_past_l2(run: Measurement, quantity: str, **line: str) -> Outcome:
    """Judges whether a time of a cold run rises once the work outgrows L2, by that work's doing.

    Args:
        run, quantity, line: As for `about_l2`.

    Example:
        >>> print(outcomes.slower_past_l2(sc.Study("reference")["cold"], "ns", pattern="reuse"))
        seen
    """
    within, outside = about_l2(run, quantity, **line)
    outcome = beyond(unpaired_difference(outside, within), _SMALLEST_STEP * (within.value or 0))
    first, waited = (
        unpaired_difference(*about_l2(run, name, **line)[::-1]) for name in ("ns", "waited_ns")
    )
    # Where waiting alone brings most of the rise, a neighbour hides what the work would do.
    is_hidden = outcome is Outcome.SEEN and (waited.value or 0) > (first.value or 0) / 2
    return Outcome.NOISY if is_hidden else outcome


def moves_cached_share(run: Measurement) -> Outcome:
    """Judges whether the treatment lowers the cached share by as much as Gregg's hit ratio fell.

    Args:
        run: A sweep or a wss run with a treatment.

    Example:
        >>> outcome = outcomes.moves_cached_share(sc.Study("reference")["hit-ratio"])
    """
    ends = run.table.reindex(columns=["added_cached_share_low", "added_cached_share_high"])
    low, high = (column.dropna() for _, column in ends.items())
    if low.empty:
        return Outcome.UNTRIED
    if (high < -_SMALLEST_MOVE).any():
        return Outcome.SEEN
    return Outcome.NOT_SEEN if (low > -_GREGGS_FALL).all() else Outcome.NOISY
