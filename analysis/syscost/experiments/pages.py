"""Page sizes: the memory that they take, and what to do when one is refused."""

from collections.abc import Sequence

from syscost.errors import SyscostError
from syscost.experiments.plan import Group, Region, regions_of
from syscost.host.description import Host
from syscost.host.facts import page_bytes
from syscost.host.limits import memory_headroom
from syscost.parameters import PAGE_KINDS, Parameter, one_of
from syscost.units import MIB, format_size

# The worker's interpreter, and the samples that the parent collects.
_FIXED_BYTES = 64 * MIB
# Page tables, and the scratch array that lays out a chase.
_OVERHEAD = 1.1


def pages_parameter(*default: str) -> Parameter:
    return Parameter("pages", one_of(*PAGE_KINDS), default, "page size: " + ", ".join(PAGE_KINDS))


def region(purpose: str, pages: str, size: int, host: Host) -> Region:
    page = page_bytes(host, pages)
    return Region(f"{purpose}-{pages}", pages, page, -(-size // page) * page)


def own_memory(groups: Sequence[Group]) -> list[Region]:
    """The most that any arm maps for itself, and gives back, on each size of page."""
    mapping = (arm.args for group in groups for arm in group.arms if "own_bytes" in arm.args)
    found = [
        Region("own", str(a["pages"]), int(a["page_bytes"]), int(a["own_bytes"])) for a in mapping
    ]
    return list({r.pages: r for r in sorted(found, key=lambda region: region.bytes)}.values())


def check_memory(groups: Sequence[Group]) -> None:
    """A round keeps all its regions mapped. Hugetlb pages come from a pool of their own."""
    kept, passing = (
        [region.bytes for region in regions if region.pages != "hugetlb"]
        for regions in (regions_of(groups), own_memory(groups))
    )
    mapped = sum(kept) + max(passing, default=0)
    needed, headroom = mapped * _OVERHEAD + _FIXED_BYTES, memory_headroom()
    if headroom and needed > headroom.bytes:
        raise SyscostError(
            f"The grid needs {format_size(needed)} of memory, but {headroom.limited_by} leaves "
            f"{format_size(headroom.bytes)}. Use smaller or fewer working sets or page sizes."
        )


def remedy(pages: str, regions: Sequence[Region], host: Host) -> str:
    if pages == "hugetlb":
        count = sum(r.bytes // r.page_bytes for r in regions if r.pages == "hugetlb")
        return f"Ask root to reserve them (sysctl vm.nr_hugepages={count}), or use pages=thp."
    if pages == "base":
        return "Use a smaller working set, or raise the limit on address space (ulimit -v)."
    if host["thp"]["disabled_for_process"]:
        return "A parent process set PR_SET_THP_DISABLE; start syscost from another shell."
    if host["thp"]["enabled"] in ("always", "madvise"):
        return "Memory is short or fragmented: free some, or use a smaller working set."
    return "Ask root to write madvise to /sys/kernel/mm/transparent_hugepage/enabled."
