"""The sizes and latencies of a simulated machine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from syscost.errors import SyscostError
from syscost.host.description import Host
from syscost.host.facts import host_line
from syscost.units import KIB, LINE_BYTES, MIB


class Level(NamedTuple):
    """A cache, whose entries are lines, or a TLB. With no entries it is absent."""

    entries: int
    ways: int
    hit_cycles: int

    def resized(self, entries: int) -> "Level":
        """As many whole sets as fit."""
        ways = max(min(self.ways, entries), 1)
        return self._replace(entries=entries // ways * ways, ways=ways)


def cache(size: int, ways: int, hit_cycles: int) -> Level:
    return Level(0, ways, hit_cycles).resized(size // LINE_BYTES)


@dataclass(frozen=True)
class Geometry:
    name: str
    caches: tuple[Level, ...]
    tlbs: tuple[Level, ...]
    memory_cycles: int
    ghz: float

    def with_cache_bytes(self, sizes: Sequence[int]) -> "Geometry":
        levels = zip(self.caches, sizes, strict=True)
        return replace(self, caches=tuple(c.resized(size // LINE_BYTES) for c, size in levels))

    @property
    def cache_bytes(self) -> list[int]:
        return [level.entries * LINE_BYTES for level in self.caches]

    def as_host(self) -> Host:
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
        (Level(64, 4, 0), Level(1536, 12, 9)),
        memory_cycles=270,
        ghz=3.0,
    ),
    "m4": Geometry(
        "Broadwell-EP (EC2 m4)",
        (cache(32 * KIB, 8, 4), cache(256 * KIB, 8, 12), cache(45 * MIB, 20, 55)),
        (Level(64, 4, 0), Level(1536, 6, 8)),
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
