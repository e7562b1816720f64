"""A simulated machine: its sizes and latencies, and the C simulator that runs on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from syscost.core.errors import SyscostError
from syscost.core.installation import require_extension
from syscost.core.schemas import Host
from syscost.core.units import KIB, LINE_BYTES, MIB
from syscost.host.description import host_line
from syscost.treatments.loops import HOT_PAGE_SPACING

PREFETCHERS = ("off", "l2", "llc")
_HOT_SPACING_BYTES = HOT_PAGE_SPACING * 4 * KIB
# About a tenth of a second of C, after which Python can see an interrupt.
_READS_PER_C_CALL = 2_000_000


class CacheLevel(NamedTuple):
    """A cache, whose entries are lines, or a TLB. With no entries it is absent."""

    entries: int
    ways: int
    hit_cycles: int

    def resized(self, entries: int) -> "CacheLevel":
        """Returns this level with as many whole sets as fit in that many entries."""
        ways = max(min(self.ways, entries), 1)
        return self._replace(entries=entries // ways * ways, ways=ways)


def cache(size: int, ways: int, hit_cycles: int) -> CacheLevel:
    """Returns a cache of at most `size` bytes, in whole sets."""
    return CacheLevel(0, ways, hit_cycles).resized(size // LINE_BYTES)


@dataclass(frozen=True)
class Geometry:
    """A simulated machine's caches, TLBs, memory latency and clock."""

    name: str
    # From the first level to the last.
    caches: tuple[CacheLevel, ...]
    tlbs: tuple[CacheLevel, ...]
    memory_cycles: int
    ghz: float

    def with_cache_bytes(self, sizes: Sequence[int]) -> "Geometry":
        levels = zip(self.caches, sizes, strict=True)
        return replace(self, caches=tuple(c.resized(size // LINE_BYTES) for c, size in levels))

    @property
    def cache_bytes(self) -> list[int]:
        return [level.entries * LINE_BYTES for level in self.caches]

    def as_host(self) -> Host:
        """Returns the description that a simulated run stores as its host."""
        caches = zip(self.caches, self.cache_bytes, strict=True)
        return {
            "cpu": {"name": f"a model of {self.name}"},
            "page_bytes": 4 * KIB,
            "caches": [
                {"level": level, "bytes": size, "ways": c.ways, "line_bytes": LINE_BYTES}
                for level, (c, size) in enumerate(caches, 1)
                if size
            ],
            "tlb_entries": self.tlbs[-1].entries,
        }


# The two EC2 types of Gregg's article. Latencies are round figures for such cores, not measured.
PRESETS = {
    "c5": Geometry(
        "Skylake-SP (EC2 c5)",
        (cache(32 * KIB, 8, 4), cache(MIB, 16, 14), cache(25344 * KIB, 11, 70)),
        (CacheLevel(64, 4, 0), CacheLevel(1536, 12, 9)),
        memory_cycles=270,
        ghz=3.0,
    ),
    "m4": Geometry(
        "Broadwell-EP (EC2 m4)",
        (cache(32 * KIB, 8, 4), cache(256 * KIB, 8, 12), cache(45 * MIB, 20, 55)),
        (CacheLevel(64, 4, 0), CacheLevel(1536, 6, 8)),
        memory_cycles=210,
        ghz=2.3,
    ),
}


def geometry_of(host: Host, tlb_entries: Sequence[int] = ()) -> Geometry:
    """Returns a host's caches and TLBs, where they are stated or timed. The rest is the c5's."""
    known = {found["level"]: found for found in host.get("caches", [])}
    if not known:
        raise SyscostError(
            f"That host's cache sizes are unknown. Use a preset: {', '.join(PRESETS)}."
        )
    usual = PRESETS["c5"]
    caches = tuple(
        cache(known[n]["bytes"], known[n].get("ways") or c.ways, c.hit_cycles)
        if n in known
        else c.resized(0)
        for n, c in enumerate(usual.caches, 1)
    )
    timed = tlb_entries if len(tlb_entries) == len(usual.tlbs) else (None, None)
    first, last = timed[0], host.get("tlb_entries") or timed[1]
    tlbs = (
        usual.tlbs[0].resized(first) if first else usual.tlbs[0],
        usual.tlbs[1]._replace(ways=8).resized(last) if last else usual.tlbs[1],
    )
    return replace(usual, name=host_line(host).partition(",")[0], caches=caches, tlbs=tlbs)


@dataclass(frozen=True)
class SimulatedLoop:
    """The sweep's loop, in the fields of the C's `struct sim_loop`."""

    wss: int
    stride: int
    reads: int
    hot_pages: int = 0
    kernel_pages: int = 0
    random_reads: bool = False


class Simulator:
    """One machine in the C simulator. Its caches and TLBs keep their state between calls."""

    def __init__(
        self,
        geometry: Geometry,
        *,
        prefetch: str = "off",
        adaptive_llc: bool = False,
        translate: bool = True,
        huge_pages: bool = False,
        scattered_frames: bool = False,
        kpti: bool = False,
        pcid: bool = False,
        entry_lines: int = 0,
    ) -> None:
        extension = require_extension()
        self._ffi, self._lib = extension.ffi, extension.lib
        config = {
            "caches": [tuple(level) for level in geometry.caches],
            "tlbs": [tuple(level) for level in geometry.tlbs],
            "memory_cycles": geometry.memory_cycles,
            "prefetch": PREFETCHERS.index(prefetch),
            "adaptive_llc": adaptive_llc,
            "translate": translate,
            "huge_pages": huge_pages,
            "scattered_frames": scattered_frames,
            "kpti": kpti,
            "pcid": pcid,
            "entry_lines": entry_lines,
        }
        handle = self._lib.sim_new(self._ffi.new("struct sim_config *", config))
        if not handle:
            raise SyscostError("There is not enough memory to simulate caches of that size.")
        self._handle = self._ffi.gc(handle, self._lib.sim_free)

    def read(self, addresses: ArrayLike) -> None:
        """Simulates a read of each virtual address, in order."""
        array = np.ascontiguousarray(addresses, np.uint64)
        self._lib.sim_read(self._handle, self._ffi.from_buffer("uint64_t[]", array), len(array))

    def syscall(self, kernel_pages: int = 0) -> None:
        """Simulates a system call that touches that many of the kernel's pages."""
        self._lib.sim_syscall(self._handle, kernel_pages, _HOT_SPACING_BYTES)

    def run(self, loop: SimulatedLoop, iterations: int) -> None:
        """Simulates the loop, in batches so that Ctrl-C is seen between them."""
        fields = self._ffi.new(
            "struct sim_loop *", vars(loop) | {"hot_spacing": _HOT_SPACING_BYTES}
        )
        batch = max(_READS_PER_C_CALL // (loop.reads + loop.hot_pages + loop.kernel_pages + 2), 1)
        for done in range(0, iterations, batch):
            self._lib.sim_run(self._handle, fields, min(batch, iterations - done))

    def take_counts(self) -> dict[str, Any]:
        """Returns and resets the counts. `references` and `misses` are by cache level."""
        counts = self._lib.sim_take_counts(self._handle)
        values = {name: getattr(counts, name) for name in dir(counts)}
        return {
            name: value if isinstance(value, int) else list(value) for name, value in values.items()
        }
