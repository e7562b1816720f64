"""Chooses hardware events for this CPU, and counts them apart from the timed rounds."""

import errno
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from syscost.core.parameters import parse_named
from syscost.core.run import BLOCK_COLUMNS
from syscost.core.schemas import CounterPlan, Host
from syscost.core.units import parse_switch
from syscost.host.cpu import AMD, INTEL, OPTIONAL_EVENTS, cpu_number, generation
from syscost.sampling.allocation import LONG_SET_NS, Cost, in_running_order
from syscost.sampling.plan import BLOCK_NS, Event, Group, Visit
from syscost.stats.counters import COUNTS
from syscost.stats.rounds import MIN_SETS

# Set to 0 or off, it switches counters off everywhere, as for the notebooks of a study.
COUNTERS_VARIABLE = "SYSCOST_COUNTERS"
# The share of a round's time for sampling that goes to counting.
COUNTING_SHARE = 0.2
# Under PTI without PCID, reading a counter empties the TLB. A block this long dilutes the refill.
_FLUSHED_BLOCK_NS = 1_000_000
_FOR_GRADING = ("canary_ns", "khz", "preemptions", "rival_runnable")
_NO_PMU = "this machine has no PMU (hardware performance counters), as in most virtual machines"

# perf_event_open's types of event, its generic hardware events, and its generic cache events.
_HARDWARE, _CACHE, _RAW = 0, 3, 4
_CYCLES, _INSTRUCTIONS, _CACHE_REFERENCES, _CACHE_MISSES, _BRANCHES, _BRANCH_MISSES = range(6)
_LAST_LEVEL, _DTLB, _ITLB = 2, 3, 4
_MISS = 1 << 16
# Counts cycles with at least one walk under way, and not each walker's cycles.
_AT_LEAST_ONE = 1 << 24
_ARM_WALKS = dict(zip(OPTIONAL_EVENTS, (0x34, 0x35), strict=True))
# Each event's metric, type and config, by group.
_EventGroups = dict[str, list[tuple[str, int, int]]]


class _WalkEvents(NamedTuple):
    """Intel's event codes for loads, stores and instructions, and its masks for them."""

    events: tuple[int, int, int]
    walk_mask: int
    # None where no event counts the cycles with a walk under way.
    cycle_mask: int | None
    load_bits: int = 0


_OLD_CODES, _NEW_CODES = (0x08, 0x49, 0x85), (0x12, 0x13, 0x11)
_ACTIVE = 0x1000 | _AT_LEAST_ONE
_E_CORE = _WalkEvents(_OLD_CODES, 0x0E00, None)
_INTEL_WALKS = {
    ("Sandy Bridge",): _WalkEvents(_OLD_CODES, 0x0100, 0x0400),
    ("Ivy Bridge",): _WalkEvents(_OLD_CODES, 0x0100, 0x0400, load_bits=0x8000),
    ("Haswell", "Broadwell"): _WalkEvents(_OLD_CODES, 0x0100, 0x1000),
    ("Skylake", "Cascade Lake", "Cooper Lake", "Kaby or Coffee Lake", "Comet Lake"): _WalkEvents(
        _OLD_CODES, 0x0100, _ACTIVE
    ),
    ("Ice Lake", "Tiger Lake", "Rocket Lake"): _WalkEvents(_OLD_CODES, 0x0E00, _ACTIVE),
    (
        *("Sapphire Rapids", "Emerald Rapids", "Granite Rapids", "Alder Lake", "Raptor Lake"),
        *("Meteor Lake", "Lunar Lake", "Arrow Lake", "Panther Lake"),
    ): _WalkEvents(_NEW_CODES, 0x0E00, _ACTIVE),
    ("Tremont", "Gracemont", "Crestmont", "Darkmont"): _E_CORE,
}


def _intel_events(host: Host) -> _EventGroups:
    """Returns the events of an Intel core.

    A core that is not in the table gets no walks: on Atoms the generic iTLB event counts fills.
    """
    chosen: _EventGroups = {
        "llc": [
            ("llc_references", _HARDWARE, _CACHE_REFERENCES),
            ("llc_misses", _HARDWARE, _CACHE_MISSES),
        ]
    }
    walks = next((w for names, w in _INTEL_WALKS.items() if generation(host) in names), None)
    if not walks:
        return chosen
    if host["pmu"]["name"] in ("cpu_atom", "cpu_lowpower"):
        walks = _E_CORE
    load, store, fetch = walks.events
    for side, events in (("dtlb", (load | walks.load_bits, store)), ("itlb", (fetch,))):
        masks = {f"{side}_walks": walks.walk_mask, f"{side}_walk_cycles": walks.cycle_mask}
        chosen[side] = [(m, _RAW, e | mask) for m, mask in masks.items() if mask for e in events]
    return chosen


def _vendor_events(host: Host) -> _EventGroups:
    """Returns the TLB and cache events, which each vendor defines differently."""
    if host["cpu"]["vendor"] == INTEL:
        return _intel_events(host)
    if host["cpu"]["vendor"] == AMD and cpu_number(host, "family") >= 0x17:
        # On Zen these are misses of the second-level TLBs, each of which starts a walk.
        return {
            "dtlb": [("dtlb_walks", _CACHE, _DTLB | _MISS)],
            "itlb": [("itlb_walks", _CACHE, _ITLB | _MISS)],
        }
    if host["architecture"] == "aarch64":
        walks = host["pmu"].get("events", [])
        return {name: [(f"{name}s", _RAW, _ARM_WALKS[name])] for name in walks} | {
            "llc": [
                ("llc_references", _CACHE, _LAST_LEVEL),
                ("llc_misses", _CACHE, _LAST_LEVEL | _MISS),
            ],
        }
    return {}


def counters_allowed() -> bool:
    """Returns False if the environment switches counters off."""
    setting = os.environ.get(COUNTERS_VARIABLE) or "on"
    return bool(parse_named(COUNTERS_VARIABLE, parse_switch, setting))


def choose_events(host: Host) -> list[Event]:
    """Returns the events to count on this host, in groups.

    No group needs more than four counters, the fewest that a hyperthread has.
    """
    pmu = host["pmu"]
    if not pmu["name"]:
        return []
    chosen: _EventGroups = {
        "core": [("cpu_cycles", _HARDWARE, _CYCLES), ("instructions", _HARDWARE, _INSTRUCTIONS)],
        "branch": [
            ("branches", _HARDWARE, _BRANCHES),
            ("branch_misses", _HARDWARE, _BRANCH_MISSES),
        ],
    }

    def addressed(kind: int, config: int) -> tuple[int, int]:
        if kind == _RAW:
            return pmu["type"], config
        return kind, config | (pmu["type"] << 32 if pmu["hybrid"] else 0)

    return [
        Event(group, metric, *addressed(kind, config))
        for group, events in (chosen | _vendor_events(host)).items()
        for metric, kind, config in events
    ]


def _why_refused(code: int, host: Host) -> str:
    if code in (errno.EACCES, errno.EPERM):
        return (
            "perf_event_open is forbidden; a container needs CAP_PERFMON, and "
            f"kernel.perf_event_paranoid, now {host['pmu']['paranoid']}, must be 2 or less"
        )
    return f"the kernel refused the event ({os.strerror(code)})"


def counter_plan(
    host: Host, events: Sequence[Event] | None, reports: Sequence[dict[str, Any]]
) -> CounterPlan:
    """Returns what was counted, and why each other count is unknown.

    `events` is None if counters were switched off. `reports` say whether each group of them opened.
    """
    if events is None:
        return {"scope": None, "unknown": dict.fromkeys(COUNTS, "counters were switched off")}
    absent = "syscost knows no matching event on this CPU" if host["pmu"]["name"] else _NO_PMU
    unknown = {metric: absent for metric in COUNTS if metric not in {e.metric for e in events}}
    errors = {report["group"]: report["errno"] for report in reports if report["errno"]}
    unknown |= {e.metric: _why_refused(errors[e.group], host) for e in events if e.group in errors}
    user_only = [report["user_only"] for report in reports if not report["errno"]]
    scope = None if not user_only else "user" if any(user_only) else "user and kernel"
    return {"scope": scope, "unknown": unknown}


def counting_visits(
    groups: Sequence[Group],
    costs: dict[int, Cost],
    events: Sequence[Event],
    sampling_s: float,
    host: Host,
) -> list[Visit]:
    """Returns the visits that count events: one to each group of arms that is not optional.

    A set counts one group of events, and those take turns.
    """
    turns = len({event.group for event in events})
    block_ns = _FLUSHED_BLOCK_NS if host.get("pti") and not host.get("pcid") else BLOCK_NS
    needed = {number: cost for number, cost in costs.items() if not groups[number].optional_ns}
    visits = [
        Visit(
            number,
            min_sets=1 if cost.set_ns > LONG_SET_NS else turns,
            max_sets=MIN_SETS * turns,
            budget_ns=max(round(sampling_s * 1e9 / len(needed) - cost.set_ns / 2), 0),
            iterations=1 if cost.iterations == 1 and block_ns == BLOCK_NS else None,
            block_ns=block_ns,
        )
        for number, cost in needed.items()
    ]
    return in_running_order(visits, groups)


def counts_only(
    counted: pd.DataFrame, timed: pd.DataFrame, events: Sequence[Event]
) -> pd.DataFrame:
    """Returns the counted blocks without their times, numbered after the sets that were timed."""
    metrics = [name for name in counted if name in {event.metric for event in events}]
    if not metrics or timed.empty:
        return pd.DataFrame()
    kept = counted.dropna(subset=metrics, how="all").filter(
        [*BLOCK_COLUMNS, *_FOR_GRADING, *metrics]
    )
    return kept.assign(set=(kept["set"] + timed["set"].max() + 1).astype("int32"))
