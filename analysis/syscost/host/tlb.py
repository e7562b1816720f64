"""The size of the last-level data TLB: as the CPU states it, and as timing finds it."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from syscost.extension import find_extension

# Takes a leaf and a subleaf, and returns EAX, EBX, ECX and EDX. An absent leaf gives zeros.
Cpuid = Callable[[int, int], tuple[int, ...]]

# QEMU answers with 255 first-level entries and 512 second-level ones, whatever the CPU is.
_QEMU_FIRST_LEVEL = 255
# No second-level TLB is smaller.
_FEWEST_ENTRIES = 512
_ZEN_5_FAMILY = 0x1A
# The descriptors of a second-level TLB in Intel's leaf 2, which leaf 0x18 has since replaced.
_INTEL_DESCRIPTORS = {0xCA: 512, 0xC1: 1024, 0xC3: 1536}
_INTEL_DATA, _INTEL_UNIFIED = 1, 3
_MOST_SUBLEAVES = 32


class TlbSize(NamedTuple):
    """Two different things, either of which may be unknown."""

    # The entries that the TLB has, by CPUID or by whoever described the machine.
    stated: int | None = None
    # The most pages that a reach run could read with few misses. It is usually fewer, since the
    # TLB's sets fill unevenly, and a thread that shares the core takes entries too.
    knee: int | None = None

    @property
    def entries(self) -> int | None:
        """The stated size, or else the knee."""
        return self.stated or self.knee

    def __str__(self) -> str:
        size = f"the TLB has {self.stated:,} entries" if self.stated else ""
        if not self.knee:
            return size or "the TLB's size is unknown"
        knee = f"misses begin beyond {self.knee:,} pages"
        return (
            f"{size}, and timing finds that its {knee}" if size else f"timing finds that TLB {knee}"
        )


def _bits(word: int, lowest: int, count: int) -> int:
    return word >> lowest & (1 << count) - 1


def _of_amd(cpuid: Cpuid) -> int:
    if _bits(cpuid(0x8000_0005, 0)[1], 16, 8) == _QEMU_FIRST_LEVEL:
        return 0
    entries, signature = _bits(cpuid(0x8000_0006, 0)[1], 16, 12), cpuid(1, 0)[0]
    # From Zen 5 on the figure counts 32 entries. KVM hides the bit that says so, L2TlbSizeX32.
    is_recent = _bits(signature, 8, 4) + _bits(signature, 20, 8) >= _ZEN_5_FAMILY
    return entries * 32 if is_recent and entries < _FEWEST_ENTRIES else entries


def _of_intel(cpuid: Cpuid) -> int:
    entries = 0
    # A second level may be several structures, each for base pages and one size of huge page.
    for subleaf in range(min(cpuid(0x18, 0)[0], _MOST_SUBLEAVES) + 1):
        _, shape, sets, kind = cpuid(0x18, subleaf)
        holds_data = _bits(kind, 0, 5) in (_INTEL_DATA, _INTEL_UNIFIED)
        if holds_data and _bits(kind, 5, 3) == 2 and shape & 1:
            entries += _bits(shape, 16, 16) * sets
    # A register whose top bit is set holds no descriptors.
    listed = b"".join(word.to_bytes(4, "little") for word in cpuid(2, 0) if not word >> 31)
    return entries or max((_INTEL_DESCRIPTORS.get(code, 0) for code in listed), default=0)


def entries_by(cpuid: Cpuid) -> int | None:
    """Returns the last-level data TLB's entries for base pages, if CPUID gives a true figure."""
    entries = _of_amd(cpuid) or _of_intel(cpuid)
    return entries if entries >= _FEWEST_ENTRIES else None


def stated_entries(cpu: int | None = None) -> int | None:
    """Returns what this machine's CPUID states. Give `cpu` where the cores are not all alike."""
    if not (extension := find_extension()):
        return None

    def cpuid(leaf: int, subleaf: int) -> tuple[int, ...]:
        registers = extension.ffi.new("unsigned[4]")
        extension.lib.sc_cpuid(leaf, subleaf, registers)
        return tuple(registers)

    if cpu is None:
        return entries_by(cpuid)
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {cpu})
        return entries_by(cpuid)
    except OSError:
        return None
    finally:
        with suppress(OSError):
            os.sched_setaffinity(0, allowed)
