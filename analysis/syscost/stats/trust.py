"""A study's verdict: which of its runs can be trusted, and the warnings that put one at risk."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from statistics import mean, median
from typing import NamedTuple

from syscost.notices import Kind, of_kind
from syscost.stats.sharing import Sharing
from syscost.stats.summary import Summary

# The results allow for these, so they endanger no conclusion.
_HARMLESS = (Kind.ALLOWED_FOR, Kind.MISSED_TARGET)


class Trust(NamedTuple):
    # None where there are no runs to judge.
    verdict: str | None
    warnings: list[str]


def _risks(summary: Summary) -> list[str]:
    """Rounds that disagree on a shared core are no second fault, so only the sharing is told."""
    warnings = [*summary.warnings, *summary.derived.warnings]
    dropped = [*_HARMLESS, Kind.SPREAD] if of_kind(Kind.SHARED_CORE, warnings) else _HARMLESS
    return [w for w in warnings if not any(of_kind(kind, [w]) for kind in dropped)]


def _typical_sharing(summaries: list[Summary]) -> Sharing | None:
    watched = [summary.sharing for summary in summaries if summary.sharing]
    if not watched:
        return None
    slowdowns = [sharing.slowdown for sharing in watched if sharing.slowdown]
    return Sharing(mean(s.share for s in watched), median(slowdowns) if slowdowns else None)


def _warnings(risks: Mapping[str, list[str]], runs: Mapping[str, Summary]) -> Iterator[str]:
    """Each cause is told once, after the names of the runs that it touched."""
    shared, givers = [], defaultdict(list)
    for name, warnings in risks.items():
        for warning in warnings:
            if of_kind(Kind.SHARED_CORE, [warning]):
                rows = runs[name].rows
                shared.append(f"{name} ({sum(row.at_risk for row in rows)} of {len(rows)} points)")
            else:
                givers[warning].append(name)
    for warning, names in givers.items():
        yield f"{'Every run' if len(names) == len(runs) > 1 else ', '.join(names)}: {warning}"
    if shared:
        yield (
            f"Too few rounds found the core quiet in {', '.join(shared)}. Those times lie between "
            "the quiet and the shared cost. To settle one, measure it with a larger budget."
        )


def judge_study(runs: Mapping[str, Summary], others: int = 0) -> Trust:
    """Returns the verdict on a study's main runs, which also counts the `others` beside them."""
    if not runs:
        return Trust(None, [])
    risks = {name: _risks(summary) for name, summary in runs.items()}
    empty = [name for name, summary in runs.items() if not summary.rows]
    # Points that were left out do no harm to the others.
    doubtful = [
        name
        for name, warnings in risks.items()
        if name not in empty and len(warnings) > len(of_kind(Kind.UNAVAILABLE, warnings))
    ]
    sound, kind = len(runs) - len(empty) - len(doubtful), "main run" if others else "run"
    sentences = [f"{sound} of the {len(runs)} {kind}s passed every check."]
    if sound == len(runs):
        sentences = [f"Every {kind} passed its checks."]
    elif not sound:
        sentences = [f"Every {kind} has a warning to read before you rely on it."]
    elif doubtful:
        sentences.append(f"Read the warnings before you rely on {', '.join(doubtful)}.")
    if empty:
        sentences.append(f"There are no results for {', '.join(empty)}.")
    if others:
        total = len(runs) + others
        sentences.append(f"The site has {total} runs in all, and this judges only the main ones.")
    if (sharing := _typical_sharing(list(runs.values()))) and sharing.notable:
        sentences += [
            str(sharing),
            "That is no fault: ns is the cost on a quiet core, and shared_ns on a shared one.",
        ]
    return Trust(" ".join(sentences), list(_warnings(risks, runs)))
