"""Identifies a CPU: its generation, its kinds of core, its PMU and the size of its TLB."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from syscost.core.installation import find_extension
from syscost.core.schemas import Host, Pmu
from syscost.host.procfs import read_integer, read_text

INTEL, AMD, ARM = "GenuineIntel", "AuthenticAMD", "0x41"

# Models of family 6.
_INTEL_MODELS = {
    "Sandy Bridge": (0x2A, 0x2D),
    "Ivy Bridge": (0x3A, 0x3E),
    "Haswell": (0x3C, 0x3F, 0x45, 0x46),
    "Broadwell": (0x3D, 0x47, 0x4F, 0x56),
    "Skylake": (0x4E, 0x5E, 0x55),
    "Kaby or Coffee Lake": (0x8E, 0x9E),
    "Comet Lake": (0xA5, 0xA6),
    "Ice Lake": (0x6A, 0x6C, 0x7D, 0x7E),
    "Tiger Lake": (0x8C, 0x8D),
    "Rocket Lake": (0xA7,),
    "Sapphire Rapids": (0x8F,),
    "Emerald Rapids": (0xCF,),
    "Granite Rapids": (0xAD, 0xAE),
    "Alder Lake": (0x97, 0x9A),
    "Raptor Lake": (0xB7, 0xBA, 0xBF),
    "Meteor Lake": (0xAA, 0xAC),
    "Arrow Lake": (0xB5, 0xC5, 0xC6),
    "Lunar Lake": (0xBD,),
    "Panther Lake": (0xCC, 0xD5, 0xE5),
    "Tremont": (0x86, 0x96, 0x9C),
    "Gracemont": (0xBE,),
    "Crestmont": (0xAF, 0xB6),
    "Darkmont": (0xDD,),
}
# The steppings of model 0x55 from which each name applies.
_SKYLAKE_SERVERS = {10: "Cooper Lake", 5: "Cascade Lake"}
# By family, the first and last model of each range.
_AMD_MODELS = {
    (0x17, "Zen 1"): ((0x00, 0x2F), (0x50, 0x5F)),
    (0x17, "Zen 2"): ((0x30, 0x4F), (0x60, 0x7F), (0x90, 0x91), (0xA0, 0xAF)),
    (0x19, "Zen 3"): ((0x00, 0x0F), (0x20, 0x5F)),
    (0x19, "Zen 4"): ((0x10, 0x1F), (0x60, 0xAF)),
    (0x1A, "Zen 5"): ((0x00, 0x2F), (0x40, 0x4F), (0x60, 0x7F), (0xD0, 0xD7)),
    (0x1A, "Zen 6"): ((0x50, 0x5F), (0x80, 0xAF), (0xC0, 0xCF), (0xD8, 0xEF)),
}
_ARM_PARTS = {
    0xD03: "Cortex-A53",
    0xD05: "Cortex-A55",
    0xD07: "Cortex-A57",
    0xD08: "Cortex-A72",
    0xD0B: "Cortex-A76",
    0xD41: "Cortex-A78",
    0xD0C: "Neoverse N1",
    0xD49: "Neoverse N2",
    0xD8E: "Neoverse N3",
    0xD40: "Neoverse V1",
    0xD4F: "Neoverse V2",
    0xD84: "Neoverse V3",
}

# Arm's driver accepts any raw event, and lists by name only those that the core has.
OPTIONAL_EVENTS = ("dtlb_walk", "itlb_walk")
_INTEL_KINDS = {"cpu_core": "P-core", "cpu_atom": "E-core", "cpu_lowpower": "low-power E-core"}
# The scheduler gives the fastest core this capacity. Favoured cores differ by a few percent.
_FULL_CAPACITY, _LITTLE_SHARE = 1024, 0.9
_LITTLE = "little core"
SLOW_KINDS = ("E-core", "low-power E-core", _LITTLE)

# Takes a leaf and a subleaf, and returns EAX, EBX, ECX and EDX. An absent leaf gives zeros.
Cpuid = Callable[[int, int], tuple[int, ...]]
# QEMU answers with 255 first-level entries and 512 second-level ones, whatever the CPU is.
_QEMU_L1_TLB_ENTRIES = 255
# No second-level TLB is smaller.
_FEWEST_TLB_ENTRIES = 512
_ZEN_5_FAMILY = 0x1A
# The descriptors of a second-level TLB in Intel's leaf 2, which leaf 0x18 has since replaced.
_INTEL_TLB_DESCRIPTORS = {0xCA: 512, 0xC1: 1024, 0xC3: 1536}
_INTEL_DATA_TLB, _INTEL_UNIFIED_TLB = 1, 3
_MOST_SUBLEAVES = 32


def cpu_number(host: Host, key: str) -> int:
    """Returns the CPU's family, model or stepping, or -1 if it is not known."""
    try:
        return int(host.get("cpu", {}).get(key) or "", 0)
    except ValueError:
        return -1


def generation(host: Host) -> str | None:
    """Returns the CPU's microarchitecture, such as `Zen 3`, or None if the tables lack it."""
    vendor = host.get("cpu", {}).get("vendor")
    family, model, stepping = (cpu_number(host, key) for key in ("family", "model", "stepping"))
    if vendor == INTEL and family == 6:
        later = [name for first, name in _SKYLAKE_SERVERS.items() if stepping >= first]
        if model == 0x55 and later:
            return later[0]
        return next((name for name, models in _INTEL_MODELS.items() if model in models), None)
    if vendor == AMD:
        for (own_family, name), ranges in _AMD_MODELS.items():
            if family == own_family and any(first <= model <= last for first, last in ranges):
                return name
    return _ARM_PARTS.get(model) if vendor == ARM else None


def cpu_name(host: Host) -> str | None:
    """Returns a name such as `AMD EPYC (Zen 3)`.

    A CPU that is newer than the tables is given its numbers.
    """
    cpu = host.get("cpu", {})
    name, detail = cpu.get("name"), generation(host)
    if name == "unknown":  # As gVisor has it.
        name = cpu.get("vendor")
    if not detail and cpu.get("family") and cpu.get("model"):
        x86 = f"family {cpu['family']} model {cpu['model']}"
        detail = x86 if name else f"implementer {cpu.get('vendor')} part {cpu['model']}"
    detail = " ".join(filter(None, [detail, host.get("core_kind")]))
    return f"{name} ({detail})" if name and detail else name or detail or None


def _in_cpu_list(cpu_list: str, cpu: int) -> bool:
    """Returns whether a list such as `0-3,8` holds `cpu`."""
    ranges = (part.partition("-") for part in cpu_list.split(",") if part)
    return any(int(first) <= cpu <= int(last or first) for first, _, last in ranges)


def _pmu_serves(device: Path, cpu: int) -> bool:
    """Returns whether a PMU serves `cpu`.

    An empty list is that of a kind of core which is switched off.
    """
    listed = read_text(device / "cpus")
    return listed is None or _in_cpu_list(listed, cpu)


def describe_pmu(cpu: int, root: Path) -> Pmu:
    """Describes the performance monitoring unit that serves `cpu`.

    Hybrid CPUs have a PMU for each kind of core, and each lists its own in `cpus`.
    """
    devices = sorted((root / "sys/bus/event_source/devices").glob("*"))
    cores = [path for path in devices if path.name == "cpu" or (path / "cpus").exists()]
    own = next((path for path in cores if _pmu_serves(path, cpu)), None)
    return {
        "name": own.name if own else None,
        "type": read_integer(own / "type") if own else None,
        "hybrid": len(cores) > 1,
        "paranoid": read_integer(root / "proc/sys/kernel/perf_event_paranoid"),
        "events": [name for name in OPTIONAL_EVENTS if own and (own / "events" / name).exists()],
    }


def core_kind(cpu: int, root: Path) -> str | None:
    """Returns `cpu`'s kind of core, such as `E-core`.

    It is None where the cores are all alike, and for the big cores of an Arm CPU.
    """
    for name, kind in _INTEL_KINDS.items():
        if _in_cpu_list(
            read_text(root / "sys/bus/event_source/devices" / name / "cpus") or "", cpu
        ):
            return kind
    capacity = read_integer(root / f"sys/devices/system/cpu/cpu{cpu}/cpu_capacity")
    return _LITTLE if capacity and capacity < _LITTLE_SHARE * _FULL_CAPACITY else None


class TlbSize(NamedTuple):
    """The size of the last-level data TLB, as stated and as timed. Either may be unknown."""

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


def _amd_tlb_entries(cpuid: Cpuid) -> int:
    """Returns the second-level data TLB's entries by AMD's leaves, or 0 if they do not say."""
    if _bits(cpuid(0x8000_0005, 0)[1], 16, 8) == _QEMU_L1_TLB_ENTRIES:
        return 0
    entries, signature = _bits(cpuid(0x8000_0006, 0)[1], 16, 12), cpuid(1, 0)[0]
    # From Zen 5 on the figure counts 32 entries. KVM hides the bit that says so, L2TlbSizeX32.
    is_recent = _bits(signature, 8, 4) + _bits(signature, 20, 8) >= _ZEN_5_FAMILY
    return entries * 32 if is_recent and entries < _FEWEST_TLB_ENTRIES else entries


def _intel_tlb_entries(cpuid: Cpuid) -> int:
    """Returns the second-level data TLB's entries by Intel's leaves, or 0 if they do not say."""
    entries = 0
    # A second level may be several structures, each for base pages and one size of huge page.
    for subleaf in range(min(cpuid(0x18, 0)[0], _MOST_SUBLEAVES) + 1):
        _, shape, sets, kind = cpuid(0x18, subleaf)
        holds_data = _bits(kind, 0, 5) in (_INTEL_DATA_TLB, _INTEL_UNIFIED_TLB)
        if holds_data and _bits(kind, 5, 3) == 2 and shape & 1:
            entries += _bits(shape, 16, 16) * sets
    # A register whose top bit is set holds no descriptors.
    listed = b"".join(word.to_bytes(4, "little") for word in cpuid(2, 0) if not word >> 31)
    return entries or max((_INTEL_TLB_DESCRIPTORS.get(code, 0) for code in listed), default=0)


def tlb_entries_by(cpuid: Cpuid) -> int | None:
    """Returns the last-level data TLB's entries for base pages, if CPUID gives a true figure."""
    entries = _amd_tlb_entries(cpuid) or _intel_tlb_entries(cpuid)
    return entries if entries >= _FEWEST_TLB_ENTRIES else None


def stated_tlb_entries(cpu: int | None = None) -> int | None:
    """Returns the entries of the last-level data TLB, as this machine's CPUID states them.

    Give `cpu` where the cores are not all alike.
    """
    if not (extension := find_extension()):
        return None

    def cpuid(leaf: int, subleaf: int) -> tuple[int, ...]:
        registers = extension.ffi.new("unsigned[4]")
        extension.lib.sc_cpuid(leaf, subleaf, registers)
        return tuple(registers)

    if cpu is None:
        return tlb_entries_by(cpuid)
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {cpu})
        return tlb_entries_by(cpuid)
    except OSError:
        return None
    finally:
        with suppress(OSError):
            os.sched_setaffinity(0, allowed)
