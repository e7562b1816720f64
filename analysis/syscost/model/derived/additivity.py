"""Predicts mixed loops from the loops of one kind of event, and says how far off that is."""

from collections import Counter
from collections.abc import Hashable

import numpy as np
import pandas as pd

from syscost.footprint import EVENT_KINDS, PURE_LOOPS
from syscost.model.derived.figure import Derived, lines_of, resampled
from syscost.model.terms import Floats
from syscost.run import Params
from syscost.stats.estimate import Estimate
from syscost.stats.summary import Summary

# What each rule predicts, and whether it prices every event as a syscall.
RULES = {
    "time": ("ns", False),
    "added": ("added_ns", False),
    "added_as_syscalls": ("added_ns", True),
}
_RULE_WORDS = {
    "time": "Adding up its events predicts a mixed loop's time",
    "added": "It predicts what the flush adds",
    "added_as_syscalls": "Pricing every event as a syscall predicts what the flush adds",
}
_SHAPE = ("between", *EVENT_KINDS)


def pure_loops(loops: pd.DataFrame, kind: str) -> pd.DataFrame:
    """The loops of that kind alone: one, or for switches one for each kind of partner."""
    return loops[(loops[list(EVENT_KINDS)] == pd.Series(PURE_LOOPS[kind])).all(axis=1)]


def _recipes(loops: pd.DataFrame, as_syscalls: bool) -> pd.DataFrame:
    """For each mixed loop that can be predicted, how many of each pure loop it holds."""
    pure = {
        (kind, between if kind == "switches" else None): point
        for kind in EVENT_KINDS
        for point, between in pure_loops(loops, kind)["between"].items()
    }
    recipes = {}
    for point, loop in loops.iterrows():
        kinds = [kind for kind in EVENT_KINDS if loop[kind]]
        amounts: Counter[Hashable] = Counter()
        for kind in kinds:
            priced_as = "syscalls" if as_syscalls else kind
            source = pure.get((priced_as, loop["between"] if priced_as == "switches" else None))
            amounts[source] += loop[kind] / PURE_LOOPS[priced_as][priced_as]
        if len(kinds) > 1 and None not in amounts:
            recipes[point] = [amounts[source] for source in loops.index]
    return pd.DataFrame.from_dict(recipes, orient="index")


def _errors(summary: Summary, loops: pd.DataFrame, rule: str) -> tuple[pd.Series, list[Estimate]]:
    """Each mixed loop's relative error, and then the median and the worst of their sizes."""
    quantity, as_syscalls = RULES[rule]
    loops = loops.dropna(subset=quantity)
    recipes = _recipes(loops, as_syscalls)
    if recipes.empty:
        return pd.Series(dtype=object), [Estimate(), Estimate()]
    amounts, own = recipes.to_numpy(), loops.index.get_indexer(recipes.index)

    def compute(ns: Floats) -> list[float]:
        errors = (amounts @ ns - ns[own]) / np.abs(ns[own])
        return [*errors, np.median(np.abs(errors)), np.abs(errors).max()]

    *each, median, worst = resampled(summary, loops, quantity, compute)
    return pd.Series(each, recipes.index), [median, worst]


def refill_ratio(summary: Summary, loops: pd.DataFrame, kind: str, point: int) -> Estimate:
    """The hot pages' refill after the event of one pure loop, over that after a syscall."""
    pair = pd.concat([loops.loc[[point]], pure_loops(loops, "syscalls")]).dropna(subset="refill_ns")
    if len(pair) < 2 or not pair["refill_ns"].iloc[1] > 0 or pair["refill_ns_low"].iloc[1] <= 0:
        return Estimate()
    count = PURE_LOOPS[kind][kind]
    return resampled(summary, pair, "refill_ns", lambda ns: [ns[0] / count / ns[1]])[0]


def _add_ratios(derived: Derived, summary: Summary, settings: Params, loops: pd.DataFrame) -> None:
    for kind, event in (("switches", "switch"), ("faults", "fault")):
        for point, between in pure_loops(loops, kind)["between"].items():
            partner = {"between": between} if kind == "switches" else {}
            ratio = refill_ratio(summary, loops, kind, int(str(point)))
            derived.add(settings | partner, **{f"{event}_refill": ratio})
            if ratio.value is not None:
                derived.sentences.append(
                    f"After a {event}{f' between {between}' if partner else ''}, the flush costs "
                    f"the hot pages {ratio:z.2f} times what it does after a syscall."
                )


def derive_additivity(summary: Summary) -> Derived:
    derived = Derived()
    for settings, loops in lines_of(summary, *_SHAPE):
        flushed = settings["treatment"] == "flush"
        if varied := [name for name in summary.varied_settings if name in settings]:
            derived.sentences.append(f"With {', '.join(f'{n}={settings[n]}' for n in varied)}:")
        for rule in RULES if flushed else ["time"]:
            each, (median, worst) = _errors(summary, loops, rule)
            derived.add(settings | {"rule": rule}, median_error=median, worst_error=worst)
            for row in (row for row in summary.rows if row.point in each.index):
                derived.add(row.params | {"rule": rule}, error=each[row.point])
            if median.value is not None:
                derived.sentences.append(
                    f"{_RULE_WORDS[rule]} within {median:.1%} at the median, "
                    f"and {worst.value:.1%} at worst."
                )
        if flushed:
            _add_ratios(derived, summary, settings, loops)
    return derived
