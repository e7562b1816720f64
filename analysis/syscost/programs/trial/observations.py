"""What /proc shows of a run, from which a trial verifies that a change took hold."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from syscost.core.units import KIB, MIB
from syscost.host.description import INDIRECT_BRANCH, STORE_BYPASS
from syscost.host.procfs import parse_fields, read_choice, read_integer
from syscost.programs.launch import procfs
from syscost.programs.launch.procfs import MemoryMapping, bytes_in

THP_SETTINGS = Path("/sys/kernel/mm/transparent_hugepage")
# The line of /proc/PID/status that is 0 under PR_SET_THP_DISABLE.
THP_ENABLED = "THP_enabled"
# A program with less data than this is too small for huge pages.
LEAST_DATA_BYTES = 4 * MIB
# Reading every mapping is slow, so that is done again only once the data has grown by this factor.
_SURVEY_GROWTH = 1.25


def mthp_counters() -> dict[Path, int]:
    """Returns the kernel's counter for each size of mTHP that is on, with that size in bytes.

    mTHP are the transparent huge pages below the usual size. /proc/PID does not show them.
    """
    usual, counters = read_integer(THP_SETTINGS / "hpage_pmd_size"), {}
    for folder in THP_SETTINGS.glob("hugepages-*kB"):
        size = int(folder.name.removeprefix("hugepages-").removesuffix("kB")) * KIB
        if size != usual and read_choice(folder / "enabled") not in ("never", None):
            counters[folder / "stats/nr_anon"] = size
    return counters


def is_shared_memory(mapping: MemoryMapping) -> bool:
    """Returns whether a mapping is shared memory that is no file of the user's."""
    is_named_so = mapping.name.startswith(("/dev/zero", "/SYSV", "/memfd:", "[anon_shmem:"))
    return is_named_so and mapping.permissions == "rw-s"


def _mthp_room(mapping: MemoryMapping) -> int:
    """Returns the bytes of a mapping that could be on mTHP."""
    if parse_fields(mapping.sizes).get("THPeligible") != "1":
        return 0
    return bytes_in(mapping.sizes, "Anonymous") - bytes_in(mapping.sizes, "AnonHugePages")


@dataclass
class Observations:
    """What /proc showed of one run, over all the looks at it."""

    looks: int = 0
    # Each value that a line of any process's status has had.
    states: dict[str, set[str]] = field(default_factory=dict)
    # The seccomp filters that it started with, besides the watch's.
    filters: int = 0
    # The files that it executed and mapped, and the libraries that it was told to preload.
    programs: set[str] = field(default_factory=set)
    mapped: set[str] = field(default_factory=set)
    preloads: set[str] = field(default_factory=set)
    # The peak of each. Its data are its anonymous, shared and hugetlb memory. In `own_bytes`, a
    # page that a fork shares counts once.
    own_bytes: int = 0
    data_bytes: int = 0
    shared_bytes: int = 0
    hugetlb_bytes: int = 0
    huge_bytes: int = 0
    huge_shared_bytes: int = 0
    huge_file_bytes: int = 0
    # The size of its shared mappings, touched or not, and the memory that has MADV_NOHUGEPAGE.
    reserved_shared_bytes: int = 0
    refusing_bytes: int = 0
    # How many threads it had at each look, and how many wanted a CPU at each step of a pilot.
    threads: list[int] = field(default_factory=list)
    runnable: list[int] = field(default_factory=list)
    # The CPU time that collapsing its pages took this process, and why that was not allowed.
    collapsing_s: float = 0.0
    why_not_collapsed: str | None = None

    def __post_init__(self) -> None:
        self._counters, self._surveyed_bytes = mthp_counters(), 0
        self._mthp_before = self._systems_mthp_bytes()

    def _systems_mthp_bytes(self) -> int:
        return sum((read_integer(path) or 0) * size for path, size in self._counters.items())

    @property
    def huge_share(self) -> float:
        return self.huge_bytes / self.data_bytes if self.data_bytes else 0.0

    def note_status(self, process: int) -> dict[str, str]:
        """Notes the lines of a process's status that a change may alter, and returns them all."""
        status = procfs.read_fields(process, "status")
        for name in status.keys() & {STORE_BYPASS, INDIRECT_BRANCH, THP_ENABLED}:
            self.states.setdefault(name, set()).add(status[name])
        return status

    def look(self, processes: Sequence[int]) -> None:
        """Notes the threads, files and memory that the processes have now."""
        self.looks += 1
        self.threads.append(sum(int(self.note_status(p).get("Threads", 0)) for p in processes))
        for process in processes:
            lines = (
                line.split(maxsplit=5) for line in procfs.read_file(process, "maps").split("\n")
            )
            files = [words[5] for words in lines if words[5:] and words[5].startswith("/")]
            if files and "/_starter." not in files[0]:  # Until its exec, it is the starter.
                self.mapped.update(files)
                self.programs.add(files[0])
            for setting in procfs.read_file(process, "environ").split("\0"):
                if setting.startswith("LD_PRELOAD="):
                    self.preloads.update(setting.partition("=")[2].replace(":", " ").split())
        self._note_memory(processes)

    def _note_memory(self, processes: Sequence[int]) -> None:
        rollups = [procfs.read_file(process, "smaps_rollup") for process in processes]

        def each(name: str) -> list[int]:
            return [bytes_in(text, name) for text in rollups]

        shared = sum(each("Pss_Shmem"))
        # Every process that maps a shared huge page counts it, so only the largest count is taken.
        hugetlb = sum(each("Private_Hugetlb")) + max(each("Shared_Hugetlb"))
        huge_shared = min(max(each("ShmemPmdMapped")), shared)
        data = sum(each("Anonymous")) + shared + hugetlb
        huge = sum(each("AnonHugePages")) + huge_shared + hugetlb
        new_mthp = self._systems_mthp_bytes() - self._mthp_before
        if new_mthp > 0 or data > max(_SURVEY_GROWTH * self._surveyed_bytes, LEAST_DATA_BYTES):
            self._surveyed_bytes = data
            huge += min(self._survey(processes), max(new_mthp, 0))
        self.own_bytes = max(self.own_bytes, sum(each("Pss_Anon")) + shared + hugetlb)
        self.data_bytes = max(self.data_bytes, data)
        self.shared_bytes = max(self.shared_bytes, shared)
        self.hugetlb_bytes = max(self.hugetlb_bytes, hugetlb)
        self.huge_bytes = max(self.huge_bytes, min(huge, data))
        self.huge_shared_bytes = max(self.huge_shared_bytes, huge_shared)
        self.huge_file_bytes = max(self.huge_file_bytes, sum(each("FilePmdMapped")))

    def _survey(self, processes: Sequence[int]) -> int:
        """Notes what only single mappings show, and returns the bytes that could be on mTHP."""
        room = 0
        for process in processes:
            mappings = list(procfs.mappings(process))
            room += sum(map(_mthp_room, mappings))
            reserved = sum(m.end - m.start for m in mappings if is_shared_memory(m))
            refusing = sum(bytes_in(m.sizes, "Rss") for m in mappings if " nh" in m.sizes)
            self.reserved_shared_bytes = max(self.reserved_shared_bytes, reserved)
            self.refusing_bytes = max(self.refusing_bytes, refusing)
        return room


class Verification(NamedTuple):
    """Whether a change took hold, and what showed that."""

    applied: bool
    # What was seen, as a clause.
    text: str
