"""Describes a machine, and answers questions from a description.

Runs get published, so a description holds no host name, user or path. One that was recorded
elsewhere or published may be partial.
"""

import hmac
import mmap
import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import cast

from syscost.core.installation import __version__, find_extension
from syscost.core.schemas import Cache, Host
from syscost.core.units import MIB, parse_size
from syscost.host.cpu import OPTIONAL_EVENTS, core_kind, cpu_name, describe_pmu, stated_tlb_entries
from syscost.host.limits import cpu_quota
from syscost.host.procfs import (
    ROOT,
    meminfo_bytes,
    parse_fields,
    read_choice,
    read_integer,
    read_text,
)

# The lines of /proc/PID/status that show the mitigations which can be on for one process.
STORE_BYPASS, INDIRECT_BRANCH = "Speculation_Store_Bypass", "SpeculationIndirectBranch"
SOFTWARE_EMULATOR = "QEMU TCG"
# These answer syscalls in Linux's place, and make up what /proc says.
_GVISOR, _WSL_1 = NOT_LINUX = "gVisor", "WSL 1"
_WSL_2 = "WSL 2"
# What each has in /proc/version. gVisor always claims the same moment for its build.
_RUNTIMES = {
    "#1 SMP Sun Jan 10 15:06:54 PST 2016": _GVISOR,
    "-gvisor ": _GVISOR,
    "-Microsoft ": _WSL_1,
    "-microsoft-standard": _WSL_2,
}
# By the signature that CPUID gives.
_HYPERVISORS = {
    "KVMKVMKVM": "KVM",
    "TCGTCGTCGTCG": SOFTWARE_EMULATOR,
    "Microsoft Hv": "Hyper-V",
    "VMwareVMware": "VMware",
    "XenVMMXenVMM": "Xen",
    "VBoxVBoxVBox": "VirtualBox",
}
# Only these are kept. The rest of the kernel's command line may name disks, addresses and hosts.
_BOOT_PARAMETERS = (
    *("mitigations", "pti", "nopti", "kpti", "nopcid", "noinvpcid", "spectre", "nospectre"),
    *("spec_", "nospec_", "retbleed", "mds", "l1tf", "tsx", "tsa", "mmio_stale_data", "nosmt"),
    *("transparent_hugepage", "hugepages", "default_hugepagesz", "nohz", "isolcpus", "preempt"),
)
# What `describe_host` reads of /proc and /sys, and so what a guest must send of itself.
DESCRIBED_FILES = (
    *("proc/cpuinfo", "proc/meminfo", "proc/cmdline", "proc/self/status", "proc/version"),
    "proc/sys/kernel/perf_event_paranoid",
    *(f"sys/bus/event_source/devices/*/{name}" for name in ("type", "cpus")),
    *(f"sys/bus/event_source/devices/*/events/{name}" for name in OPTIONAL_EVENTS),
    "sys/devices/system/cpu/cpu0/cpu_capacity",
    "sys/devices/system/clocksource/clocksource0/current_clocksource",
    "sys/devices/system/cpu/vulnerabilities/*",
    *(
        f"sys/devices/system/cpu/cpu0/cache/index*/{name}"
        for name in ("level", "type", "size", "ways_of_associativity", "coherency_line_size")
    ),
    *(
        f"sys/kernel/mm/transparent_hugepage/{name}"
        for name in ("enabled", "defrag", "hpage_pmd_size")
    ),
    "sys/hypervisor/type",
)

# The facts that must agree for two hosts to have the same costs.
_SAME_MACHINE = (
    *("cpu", "core_kind", "architecture", "caches"),
    *("kernel", "runtime", "mitigations", "pti", "pcid"),
)


def describe_host(cpu: int, root: Path = ROOT) -> Host:
    """Describes this machine as `cpu` sees it. What cannot be read is None."""
    info = _cpuinfo(cpu, root)
    version = read_text(root / "proc/version") or ""
    runtime = next((name for mark, name in _RUNTIMES.items() if mark in version), None)
    # Only x86 has `flags`; arm64 reveals KPTI in the kernel log alone.
    flags = set(info["flags"].split()) if "flags" in info and runtime not in NOT_LINUX else None
    status = parse_fields(read_text(root / "proc/self/status"))
    thp = root / "sys/kernel/mm/transparent_hugepage"
    vulnerabilities = root / "sys/devices/system/cpu/vulnerabilities"
    clocksource = root / "sys/devices/system/clocksource/clocksource0/current_clocksource"
    kind = core_kind(cpu, root)
    return {
        "machine": _machine_tag(root),
        "cpu": _identity(info),
        "core_kind": kind,
        "architecture": platform.machine(),
        "cpus": os.cpu_count(),
        "cpu_quota": cpu_quota(root),
        "caches": data_caches(cpu, root),
        # A guest's files are a copy, and its CPU is not this one.
        "tlb_entries": stated_tlb_entries(cpu if kind else None) if root == ROOT else None,
        "memory_bytes": meminfo_bytes("MemTotal", root),
        "page_bytes": mmap.PAGESIZE,
        "kernel": platform.release(),
        "runtime": runtime,
        "boot_parameters": _boot_parameters(root),
        "mitigations": {path.name: read_text(path) for path in sorted(vulnerabilities.glob("*"))},
        "pti": None if flags is None else "pti" in flags,
        "pcid": None if flags is None else "pcid" in flags,
        "invpcid": None if flags is None else "invpcid" in flags,
        "thp": {
            "enabled": read_choice(thp / "enabled"),
            "defrag": read_choice(thp / "defrag"),
            "page_bytes": read_integer(thp / "hpage_pmd_size"),
            "disabled_for_process": status.get("THP_enabled") == "0",
        },
        "hugetlb_page_bytes": meminfo_bytes("Hugepagesize", root),
        "clocksource": read_text(clocksource),
        "pmu": describe_pmu(cpu, root),
        "hypervisor": _hypervisor(flags, root),
        "compiler": _compiled_text("sc_compiler"),
        "compiler_flags": _compiled_text("sc_compiler_flags"),
        "python": platform.python_version(),
        "syscost": __version__,
        **describe_process("self", root),
    }


def describe_process(pid: int | str, root: Path = ROOT) -> Host:
    """Returns the facts of a host that differ between its processes, and that children inherit."""
    status = parse_fields(read_text(root / f"proc/{pid}/status"))
    lines = (STORE_BYPASS, INDIRECT_BRANCH)
    return {
        "seccomp": status.get("Seccomp", "0") != "0",
        "speculation": {line: status[line] for line in lines if line in status},
    }


def describe_guest(root: Path, facts: Mapping[str, str]) -> Host:
    """Describes a guest of this machine, from a copy of its files and the facts that none holds."""
    signature = facts["hypervisor"]
    return describe_host(0, root) | {
        "architecture": facts["architecture"],
        "cpus": int(facts["cpus"]),
        "page_bytes": int(facts["page_bytes"]),
        "kernel": facts["kernel"],
        "compiler": facts["compiler"],
        "compiler_flags": facts["compiler_flags"],
        "hypervisor": _HYPERVISORS.get(signature, signature or "unidentified"),
        "machine": _machine_tag(ROOT),
    }


def _machine_tag(root: Path) -> str | None:
    """Returns a tag that tells like machines apart.

    It is a keyed hash, as machine-id(5) asks, and names nothing.
    """
    identity = read_text(root / "etc/machine-id")
    if not identity or identity == "uninitialized":
        return None
    return hmac.new(identity.encode(), b"syscost", "sha256").hexdigest()[:8]


def _cpuinfo(cpu: int, root: Path) -> dict[str, str]:
    stanzas = [parse_fields(s) for s in (read_text(root / "proc/cpuinfo") or "").split("\n\n")]
    return next((s for s in stanzas if s.get("processor") == str(cpu)), stanzas[0])


def _identity(info: dict[str, str]) -> dict[str, str | None]:
    return {
        "name": info.get("model name"),
        "vendor": info.get("vendor_id") or info.get("CPU implementer"),
        "family": info.get("cpu family") or info.get("CPU architecture"),
        "model": info.get("model") or info.get("CPU part"),
        "stepping": info.get("stepping") or info.get("CPU revision"),
        "microcode": info.get("microcode"),
    }


def data_caches(cpu: int, root: Path) -> list[Cache]:
    """Returns `cpu`'s caches that hold data, smallest first."""
    return [
        {
            "level": read_integer(folder / "level"),
            "bytes": parse_size(size),
            "ways": read_integer(folder / "ways_of_associativity"),
            "line_bytes": read_integer(folder / "coherency_line_size"),
        }
        for folder in sorted(root.glob(f"sys/devices/system/cpu/cpu{cpu}/cache/index*"))
        if read_text(folder / "type") != "Instruction" and (size := read_text(folder / "size"))
    ]


def _boot_parameters(root: Path) -> list[str]:
    words = (read_text(root / "proc/cmdline") or "").partition(" -- ")[0].split()
    return [word for word in words if word.startswith(_BOOT_PARAMETERS) and "/" not in word]


def _hypervisor(flags: set[str] | None, root: Path) -> str | None:
    if signature := _compiled_text("sc_hypervisor"):
        return _HYPERVISORS.get(signature, signature)
    if kind := read_text(root / "sys/hypervisor/type"):
        return kind.capitalize()
    if flags is None:
        return None
    return "unidentified" if "hypervisor" in flags else "none"


def _compiled_text(function: str) -> str | None:
    """Returns the string that a function of the C extension gives, or None if it is not built."""
    extension = find_extension()
    if extension is None:
        return None
    return str(extension.ffi.string(getattr(extension.lib, function)()).decode(errors="replace"))


def cache_bytes(host: Host) -> dict[str, int]:
    """Returns the sizes of the data caches that are known, named `l1`, `l2` and `llc`."""
    sizes = {cache["level"]: cache["bytes"] for cache in host.get("caches", [])}
    named = {f"l{level}": sizes[level] for level in (1, 2) if level in sizes}
    return named | ({"llc": sizes[3]} if 3 in sizes else {})


def base_page_bytes(host: Host) -> int:
    """Returns the size of a base page, which is taken as 4 KiB if it is not known."""
    return int(host.get("page_bytes") or 4096)


def page_bytes(host: Host, pages: str) -> int:
    """Returns the size of a `base`, `thp` or `hugetlb` page. An unknown huge page is 2 MiB."""
    if pages == "base":
        return base_page_bytes(host)
    known = host.get("thp", {}).get("page_bytes") if pages == "thp" else None
    return int(known or host.get("hugetlb_page_bytes") or 2 * MIB)


def host_differences(first: Host, second: Host) -> list[str]:
    """Returns the keys in which two hosts differ, among those that change these costs."""
    return [key for key in _SAME_MACHINE if first.get(key) != second.get(key)]


def shared_facts(hosts: Sequence[Host]) -> Host:
    """Returns what all the hosts agree on."""
    facts = hosts[0].items()
    return cast(Host, {k: v for k, v in facts if all(host.get(k) == v for host in hosts)})


def machines_among(hosts: Iterable[Host]) -> set[str]:
    """Returns the tags of the machines that can be told apart, however alike they are."""
    return {tag for host in hosts if (tag := host.get("machine"))}


def machine_differences(first: Host, second: Host) -> list[str]:
    """Returns `host_differences`, and "machine" too if the hosts are two, however alike."""
    are_two = len(machines_among([first, second])) > 1
    return [*host_differences(first, second), *(["machine"] if are_two else [])]


def host_line(host: Host) -> str:
    """Returns a host in one line, such as `AMD EPYC (Zen 3), Linux 6.12, KVM guest, PTI off`."""
    parts = [cpu_name(host) or host.get("architecture") or "unknown CPU"]
    if (runtime := host.get("runtime")) in NOT_LINUX:
        parts.append(f"{runtime} in place of Linux")
    elif host.get("kernel"):
        parts.append(f"Linux {host['kernel']}{f' under {runtime}' if runtime else ''}")
    if host.get("hypervisor") not in (None, "none"):
        parts.append(f"{host['hypervisor']} guest")
    if host.get("pti") is not None:
        parts.append(f"PTI {'on' if host['pti'] else 'off'}")
    return ", ".join(parts)


def kernel_version(release: str) -> tuple[int, ...]:
    """Returns the major and minor version in a kernel's release, such as (6, 12)."""
    return tuple(int(part) for part in re.findall(r"\d+", release)[:2])
