"""The plain data that says what a worker is to time."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from syscost.core.run import Params

# The keys and words of an arm's line in a plan.
Args = dict[str, int | str]
# Short enough that a block is rarely interrupted, and long enough to dwarf the clock's cost.
BLOCK_NS = 50_000
_SLOW_TO_PRIME_BYTES = 16 << 20


@dataclass(frozen=True)
class Region:
    """Memory for arms to read. Regions of one name are one mapping, as large as the largest."""

    name: str
    pages: str
    page_bytes: int
    bytes: int


@dataclass(frozen=True)
class Arm:
    """One variant of a loop: a C kernel and its arguments."""

    name: str
    kernel: str
    args: Args
    regions: dict[str, Region] = field(default_factory=dict)


@dataclass(frozen=True)
class Group:
    """Arms that are timed in interleaved blocks, so that they can be compared in pairs."""

    arms: tuple[Arm, ...]
    # Later stages change the process for good, as a seccomp filter does, and so run last.
    stage: int = 0
    # Its claim on a round's time, beside other groups.
    weight: float = 1.0
    point: int = 0
    # Whether it costs so much to set up that a round should come to it only once.
    visited_once: bool = False
    # A group that gives a guess at the time of one set is optional. It gets one set in the rounds
    # that can afford it, and none in the pilot.
    optional_ns: float = 0.0

    @property
    def slow_to_prime(self) -> frozenset[tuple[str, int | str]]:
        """The large working sets that a visit reads in full first, unless the last visit did."""
        primed = (arm for arm in self.arms if arm.args.get("priming_passes"))
        sets = ((arm.regions["data"].name, arm.args["wss"]) for arm in primed)
        return frozenset((name, wss) for name, wss in sets if int(wss) >= _SLOW_TO_PRIME_BYTES)


@dataclass(frozen=True)
class Check:
    """A point that a run adds to verify or correct its results."""

    role: str
    params: Params
    groups: list[Group]


@dataclass(frozen=True)
class Visit:
    """One stretch of a group's sets. It ends at `max_sets` or when its time is spent."""

    group: int
    min_sets: int
    max_sets: int
    budget_ns: int = 0
    # By default the sampler fills a block.
    iterations: int | None = None
    block_ns: int = BLOCK_NS


@dataclass(frozen=True)
class Event:
    """A counter, as perf_event_open names it. Events of one metric are added together."""

    group: str
    metric: str
    type: int
    config: int


@dataclass(frozen=True)
class Waiting:
    """How long a round may sit out contention, and the most that a quiet canary takes."""

    patience_ns: int
    quiet_cycles: int
    # From the start of one set to the next, while the patience lasts.
    gap_ns: int = 0


def other_cpus(groups: Iterable[Group]) -> list[int]:
    """Returns the CPUs on which the arms run partners or helpers."""
    arms = (arm for group in groups for arm in group.arms)
    lists = (str(arm.args.get(key, "")) for arm in arms for key in ("partner_cpu", "helper_cpus"))
    return sorted({int(cpu) for listed in lists for cpu in listed.split(",") if cpu})


def regions_of(groups: Iterable[Group]) -> list[Region]:
    """Returns the regions that the groups map: the largest of each name."""
    found = (region for group in groups for arm in group.arms for region in arm.regions.values())
    return list({r.name: r for r in sorted(found, key=lambda region: region.bytes)}.values())
