"""The types of the host, the plan and the other parts of a run's header.

They are plain dicts, which msgspec checks as a file loads. A key that is not listed here is kept,
and may hold anything: it is only shown or compared.
"""

import json
import math
from typing import Annotated, Any, NotRequired, Required, TypedDict

import msgspec
from msgspec import Meta

from syscost.core.units import SIZE_SETTINGS

Amount = Annotated[float, Meta(ge=0, le=2.0**64)]
Positive = Annotated[float, Meta(gt=0, le=2.0**64)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Size = Annotated[int, Meta(gt=0, le=2**63 - 1)]
Scalar = str | int | float | bool | None
NOT_EMPTY = Meta(min_length=1)
# Tables and charts treat these settings as numbers, whatever the experiment.
_AMOUNTS = (*SIZE_SETTINGS, "rate", "tax_ns", "hot_pages")


class Cache(TypedDict):
    level: Count | None
    bytes: Count
    ways: NotRequired[int | None]
    line_bytes: NotRequired[int | None]


class HugePages(TypedDict, total=False):
    enabled: str | None
    defrag: str | None
    page_bytes: Size | None
    disabled_for_process: bool


class Pmu(TypedDict, total=False):
    name: str | None
    type: Any  # A number wherever there is a name.
    hybrid: bool
    paranoid: int | None
    # Those that it has, of the events that some cores lack.
    events: list[str]


class Host(TypedDict, total=False):
    """A machine. What could not be read is None, and an imported run has only a few keys."""

    machine: str | None
    cpu: dict[str, str | None]
    core_kind: str | None
    architecture: str | None
    cpus: Count | None
    cpu_quota: Amount | None
    caches: list[Cache]
    # Of the last-level data TLB, as CPUID or the machine's makers state them.
    tlb_entries: Count | None
    memory_bytes: Count | None
    page_bytes: Size
    kernel: str | None
    # gVisor or WSL.
    runtime: str | None
    boot_parameters: list[str]
    mitigations: dict[str, str | None] | None
    pti: bool | None
    pcid: bool | None
    invpcid: bool | None
    thp: HugePages
    hugetlb_page_bytes: Count | None
    seccomp: bool | None
    # The lines of /proc/PID/status on speculation, by their names there.
    speculation: dict[str, str]
    clocksource: str | None
    pmu: Pmu
    hypervisor: str | None
    compiler: str | None
    compiler_flags: str | None
    python: str
    syscost: str
    # In a model of two boots: the baseline ran PTI too.
    baseline_pti: bool


class _Region(TypedDict):
    name: str
    pages: str
    bytes: Size


class _PlannedRegion(_Region):
    page_bytes: Size


class GrantedRegion(_Region):
    """A mapping that a worker made, with how much of it was on huge pages before and after."""

    huge_before: Amount
    huge_after: Amount


class _PlannedArm(TypedDict):
    name: str
    kernel: str
    args: dict[str, Any]
    regions: dict[str, _PlannedRegion]


class PlannedGroup(TypedDict):
    """The arms that are timed in turn for one point, as they were calibrated."""

    arms: Annotated[list[_PlannedArm], NOT_EMPTY]
    stage: Count
    weight: Positive
    point: Count
    visited_once: NotRequired[bool]
    optional_ns: NotRequired[Amount]


class CounterPlan(TypedDict, total=False):
    """The hardware events that a run asked for, and why any could not be counted."""

    scope: str | None
    # Why each count is unknown.
    unknown: dict[str, str]
    wanted: bool
    events: list[dict[str, Any]]


class BootRecord(TypedDict):
    """Which guest a run was made in."""

    cmdline: str
    accel: str
    started: str
    name: str
    order: list[Count]


class Plan(TypedDict, total=False):
    """What a run was asked to do. A simulated or imported run has only a few keys."""

    settings: dict[str, list[Scalar]]
    seed: Count
    groups: list[PlannedGroup]
    rounds: Count
    budget_s: Amount
    precision: Positive
    # The canary's cycles on a quiet core, as other runs found them.
    canary_floor: Positive
    cpu: int
    counters: CounterPlan
    boot: BootRecord
    # For a user's own C.
    source: str
    source_flags: str
    # The unit of each of its metrics.
    metrics: dict[str, str]
    assembly: str
    compiler_warnings: str
    # Whether the figures are a table's own, and whether they are free of noise.
    reported: bool
    exact: bool
    # The simulated machine.
    geometry: dict[str, Any]
    # What a probe found, which is checked as it is opened.
    probe: dict[str, Any]
    # What a trial found of its program and its changes.
    trial: dict[str, Any]


class RoundLog(TypedDict):
    """When a round started, what disturbed it, and what its worker was granted or refused."""

    started_s: float
    seconds: NotRequired[float]
    throttled_periods: float
    stolen_s: NotRequired[float | None]
    # The time that it spent waiting for a shared core to fall quiet.
    held_s: NotRequired[Amount]
    # Where it ran, how long it queued behind another syscost, and whether it gave up queueing.
    cpu: NotRequired[int]
    queued_s: NotRequired[Amount]
    crowded: NotRequired[bool]
    regions: list[GrantedRegion]
    refusals: list[str]


class _Point(TypedDict):
    params: dict[str, Any]
    provenance: str
    role: NotRequired[str]
    unavailable: NotRequired[str | None]


class _Header(TypedDict, total=False):
    experiment: Required[str]
    points: Required[Annotated[list[_Point], NOT_EMPTY]]
    host: Required[Host]
    rounds: Required[list[RoundLog]]
    plan: Plan
    created: str | None
    credit: str | None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def parse_json(content: bytes) -> Any:
    """Parses JSON, and raises a ValueError for NaN or an infinite number."""
    return json.loads(content, parse_float=_finite, parse_constant=_finite)


def check_type(value: object, kind: Any, place: str) -> Any:
    """Returns a stored value as the type `kind`, without any keys that the type lacks.

    Raises a ValueError that names the first wrong part of the value, which is at `place`.
    """
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem, _, within = str(error).partition(" - at `$")
        raise ValueError(f"{place}{within.rstrip('`')} is wrong. {problem}") from None


def check_header(header: dict[str, Any]) -> None:
    """Raises a ValueError that names the first wrong part of a run's header."""
    check_type(header, _Header, "header")
    for number, point in enumerate(header["points"]):
        for name, value in point["params"].items():
            kind: object = Amount | None if name in _AMOUNTS else Scalar
            check_type(value, kind, f"header.points[{number}].params.{name}")
    plan = header.get("plan", {})
    if "groups" in plan and (missing := {"settings", "seed", "rounds", "budget_s"} - set(plan)):
        raise ValueError(f"header.plan has groups, but no {min(missing)}")
    for number, group in enumerate(plan.get("groups", [])):
        for name, value in (item for arm in group["arms"] for item in arm["args"].items()):
            kind = Count if name in ("tax_steps", "partner_cpu") else Scalar
            check_type(value, kind, f"the argument {name} in header.plan.groups[{number}]")
