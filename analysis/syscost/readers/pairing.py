"""Finds each treated group's baseline: the group that has its name and did the same work."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from syscost.readers.failures import Cause
from syscost.readers.labels import NAMED_BASELINE, folded
from syscost.readers.report import Group, Label

Groups = dict[str, Group]
_MOST_SHOWN = 4
_LEFT_OUT = "Groups of runs that only the baseline has are left out."
_NO_NAMESAKE = (
    "The baseline has {count} of runs, and none has the same command or label as the treated "
    "side. Keep one group in it, or give it alone to compare its groups"
)
_NAMED_ALIKE = (
    "Several results have the same name, and no parameters that tell them apart. Give each its own "
    "name, or use hyperfine's --export-json, which records the parameters"
)


class Pair(NamedTuple):
    label: str
    base: Group
    treated: Group


class Unpaired(NamedTuple):
    label: str
    # Whole sentences, without the last full stop.
    reason: str


def _differing(base: Group, treated: Group) -> list[str]:
    """Names the parameters that both groups show, with different values."""
    own = treated.parameters
    return [name for name, value in base.parameters.items() if own.get(name, value) != value]


def differences(bases: Iterable[Group], treated: Group) -> str:
    """Says in which parameters the groups differ, or returns "" if in none."""
    values: dict[str, dict[str, None]] = {}
    for base in bases:
        for name in _differing(base, treated):
            values.setdefault(name, {})[base.parameters[name]] = None
    return " and ".join(
        f"{name} ({' or '.join(list(own)[:_MOST_SHOWN])} against {treated.parameters[name]})"
        for name, own in values.items()
    )


def _other_work(label: str, bases: Iterable[Group], treated: Group) -> Unpaired:
    return Unpaired(
        label,
        "The two sides have different parameters, and so did different work. They differ in "
        f"{differences(bases, treated)}. Run both alike. To compare the parameters themselves, put "
        "the runs in one text, under headings that give their values",
    )


def _by_name(groups: Groups, exact: bool) -> dict[Label, list[Group]]:
    named: dict[Label, list[Group]] = {}
    for group in groups.values():
        named.setdefault(_name(group, exact), []).append(group)
    return named


def _name(group: Group, exact: bool) -> Label:
    return group.label if exact else tuple(map(folded, group.label))


def pairs_between(base: Groups, treated: Groups, warnings: list[str]) -> list[Pair | Unpaired]:
    """Pairs groups by name and parameters. If no name is on both sides, the parameters decide."""
    exact = any(len(_by_name(own, False)) < len(_by_name(own, True)) for own in (base, treated))
    bases, treateds = _by_name(base, exact), _by_name(treated, exact)
    by_name = not bases.keys().isdisjoint(treateds)
    found: list[Pair | Unpaired] = []
    for label, group in treated.items():
        name = _name(group, exact)
        candidates = bases.get(name, []) if by_name else list(base.values())
        alike = [other for other in candidates if not _differing(other, group)]
        twins = [other for other in treateds[name] if not _differing(other, group)]
        if candidates and not alike:
            found.append(_other_work(label, candidates, group))
        elif len(alike) == len(twins) == 1:
            found.append(Pair(label, alike[0], group))
        elif len({other.label for other in alike}) == 1:
            found.append(Unpaired(label, _NAMED_ALIKE))
        else:
            count = f"{len(base)} groups" if len(base) > 1 else "one group"
            found.append(Unpaired(label, _NO_NAMESAKE.format(count=count)))
    if 0 < len({id(pair.base) for pair in found if isinstance(pair, Pair)}) < len(base):
        warnings.append(_LEFT_OUT)
    return found


def _is_shown(value: str, label: str) -> bool:
    return bool(re.search(rf"(?<![0-9.]){re.escape(value)}(?![0-9]|\.[0-9])", label, re.IGNORECASE))


def _against_one(first: str, groups: Groups) -> list[Pair | Unpaired]:
    """Pairs each group with `first`. A parameter may differ in a scan, or if a label gives it."""
    base = groups[first]
    is_scan = all(group.label == (group.command,) for group in groups.values())
    return [
        Pair(label, base, group)
        if is_scan
        or all(
            _is_shown(base.parameters[name], first) or _is_shown(group.parameters[name], label)
            for name in _differing(base, group)
        )
        else _other_work(label, [base], group)
        for label, group in groups.items()
        if label != first
    ]


def pairs_within(groups: Groups, warnings: list[str]) -> list[Pair | Unpaired]:
    """Pairs one text's groups with those under its baseline heading, and says which that is."""
    cases: dict[str, Groups] = {}
    for label, group in groups.items():
        heading, *rest = group.label or (label,)
        # Commands that are the headings differ on purpose, and need no warning.
        command = "" if group.command in heading else group.command
        cases.setdefault(heading, {})[label] = replace(group, label=tuple(rest), command=command)
    named = next(filter(NAMED_BASELINE.match, cases), None)
    first = next(iter(cases)) if named is None else named
    baselines, used = [first], []
    found: list[Pair | Unpaired] = []
    for heading in (heading for heading in cases if heading != first):
        for base in reversed(baselines):
            own = pairs_between(cases[base], cases[heading], warnings)
            if any(isinstance(pair, Pair) for pair in own):
                used.append(base)
                break
        else:
            # A scan of several commands has a baseline for each value of its parameters.
            baselines += [heading] if named is None else []
        found += own
    if not used and len(cases) in (1, len(groups)):
        only = next(iter(cases[first]))
        used, found = [only], _against_one(only, groups)
    if found:
        warnings += [f"The baseline is the group {heading!r}." for heading in used]
    as_baselines = {label for heading in set(used) - {first} for label in cases.get(heading, ())}
    return [pair for pair in found if pair.label not in as_baselines]


def if_finished(pair: Pair) -> Pair | Unpaired:
    """Returns the pair, unless a side failed. The same exit status on both may be the usual one."""
    base, treated = pair.base.failure, pair.treated.failure
    if base and base == treated and base.cause is Cause.STATUS:
        return pair
    sides = {"baseline": base, "treated": treated}
    reasons = [f"The {side} run {failure.reason}" for side, failure in sides.items() if failure]
    if not reasons:
        return pair
    return Unpaired(
        pair.label, ". ".join([*reasons, "Such a run shows no overhead, so run it again"])
    )
