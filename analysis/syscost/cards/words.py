"""How settings, causes, sources and shares are worded for readers."""

from collections.abc import Mapping, Sequence
from typing import Any

from syscost.core.quantities import Quantity
from syscost.core.schemas import Host
from syscost.core.units import CACHES, SIZE_SETTINGS, format_number, format_size
from syscost.host.description import host_line
from syscost.stats.estimate import Estimate

FACTOR_NAMES = {
    "direct": "direct",
    "tlb": "TLB refill",
    "cache": "cache steps",
    "background": "background",
}
CAUSE_NAMES = {"l1": "L1", "l2": "L2", "llc": "LLC", "tlb-reach": "TLB reach", "unknown": "unknown"}
_PAGE_NAMES = {"base": "base pages", "thp": "huge pages (THP)", "hugetlb": "huge pages (hugetlb)"}
SETTING_PHRASES = {
    ("treatment", "placebo"): "a placebo that flushes nothing",
    ("treatment", "none"): "no treatment (the A/A test)",
    ("treatment", "seccomp"): "a seccomp filter on each call",
    ("treatment", "ssbd"): "SSBD on",
    ("tables", "cold"): "the page tables left alone",
    ("tables", "reread"): "the page tables re-read",
    ("pattern", "stream"): "sequential reads",
    ("pattern", "reuse"): "sequential reads that reuse each cache line",
    ("pattern", "random"): "random reads",
    ("pattern", "chase"): "a pointer chase",
    ("pattern", "sparse"): "reads of one cache line in each page",
    ("pattern", "code"): "code run between calls",
}
_UNITS = {"s": 1e9, "ms": 1e6, "µs": 1e3, "ns": 1.0}
INTERVALS = "Ranges in brackets are 95% confidence intervals."


def in_a_list(items: Sequence[str]) -> str:
    """Returns words such as `a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def percent(estimate: Estimate) -> str:
    """Writes an estimate of a fraction as a percentage, with more decimals if it is small."""
    spec = "z.2%" if abs(estimate.value or 0) < 0.1 else "z.1%"
    return format(Estimate(estimate.value) if estimate.low == estimate.high else estimate, spec)


def setting_value(name: str, value: Any) -> str:
    """Writes a setting's value for a table, such as `64 KiB`."""
    if value is None:
        return "-"
    if name in SIZE_SETTINGS:
        return format_size(value)
    if name == "pcid":
        return "on" if value else "off"
    return value if isinstance(value, str) else f"{value:,.0f}"


def setting_label(name: str, value: Any, declared: Quantity | None = None) -> str:
    """Writes a setting for a legend: as its experiment declares, or else by its name."""
    if declared and declared.legend:
        return declared.legend.replace("{}", setting_value(name, value))
    if name == "pages" and value in _PAGE_NAMES:
        return _PAGE_NAMES[value]
    if name == "treatment" and value == "none":
        return "none (A/A)"
    if name == "call" and value == "none":
        return "no call (A/A)"
    if name == "cores":
        return "one core" if value == 1 else "two cores"
    if name == "touch_every":
        return "every page" if value == 1 else f"one page in {value:,}"
    if name in ("pcid", *CACHES):
        return f"{name.upper()} {setting_value(name, value)}"
    if name in ("prefetch", "frames", "tables"):
        return f"{name}: {value}"
    if isinstance(value, str) or name in ("wss", "size", "footprint", "message_bytes"):
        return setting_value(name, value)
    if name in ("hot_pages", "reads", "pages"):
        return f"{setting_value(name, value)} {name.replace('_', ' ')}"
    return f"{name} {setting_value(name, value)}"


def setting_phrase(name: str, value: Any, experiment: str) -> str:
    """Writes a setting as it follows "With" in a sentence, such as `a working set of 4 MiB`."""
    if name == "treatment" and value == "flush":
        when = "between batches of reads" if experiment == "wss" else "after each call"
        return f"a TLB flush {when}"
    if (name, value) in SETTING_PHRASES:
        return SETTING_PHRASES[name, value]
    if name == "work":
        return f"{setting_value(name, value)} multiplies after each read"
    if name == "wss":
        return f"a working set of {setting_value(name, value)}"
    if name in ("pages", "hot_pages", "reads", "pcid", *CACHES):
        return setting_label(name, value)
    return f"the setting {name}={setting_value(name, value)}"


def source_line(provenance: str, host: Host, credit: str | None, capital: bool = True) -> str:
    """Returns the sentence that says where some figures come from."""
    where = f"by {credit}, from {host_line(host)}" if credit else f"on {host_line(host)}"
    return f"{provenance.capitalize() if capital else provenance} {where}."


def time_unit(ns: float) -> tuple[str, float]:
    """Returns the unit that suits a time, and its size in nanoseconds."""
    return next((unit for unit in _UNITS.items() if ns >= unit[1]), ("ns", 1.0))


def unknown_latencies(reasons: Mapping[str, str]) -> list[str]:
    """Returns a sentence for each reason why some latencies, such as `p99`, are unknown."""
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(name)
    return [
        f"The latency ({', '.join(own)}) is unknown: {reason}." for reason, own in names.items()
    ]


def throttling_words(host: Host, when: str) -> str:
    """Returns a clause which says that a CPU quota paused a user's program, and what to change."""
    size = f" of {format_number(quota)} CPUs" if (quota := host.get("cpu_quota")) else ""
    return (
        f"a CPU quota{size} throttled the program {when}, which lengthens its elapsed time and its "
        "slowest requests; raise the cgroup's cpu.max (in Docker, --cpus)"
    )
