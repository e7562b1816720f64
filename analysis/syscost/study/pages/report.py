"""The front page's report: what a study found, on which host, and how far to trust it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from syscost.cards.words import CAUSE_NAMES
from syscost.core.errors import Kind, SyscostError, of_kind
from syscost.core.schemas import Host
from syscost.core.units import counted, format_size
from syscost.host.cpu import cpu_name
from syscost.host.description import cache_bytes
from syscost.host.mitigations import mitigated_flaws
from syscost.model.explain.function import explain
from syscost.results.measurement import Measurement
from syscost.results.standing import HOLDS, TOO_HIGH, UNSETTLED
from syscost.stats.sharing import typical_sharing
from syscost.stats.summary import Summary
from syscost.study.pages.chapters import chart_html

JUMP_RUNS = ["jump.parquet", "reach.parquet"]
# Any other warning is shown beside the figures that it could change.
_OF_WHOLE_RUNS = (Kind.UNAVAILABLE, Kind.TOO_FEW_ROUNDS, Kind.HOST)

_SWITCH = {True: "on", False: "off", None: None}


class Jump(NamedTuple):
    """The front page's account of the jump, and its chart as HTML if it has one."""

    text: str
    provenance: str
    chart: str = ""


def the_jump(jump: Measurement, reach: Measurement) -> Jump:
    """Returns what the study's runs of those two names show of the jump."""
    try:
        found = explain(jump, reach=reach)
        chart = jump.chart("refill_ns", "bytes_between_calls", reach=reach)
    except SyscostError as error:
        return Jump(f"This study cannot look for the jump. {error}", jump.provenance)
    drawn = (step for step in found.anomalies if step.quantity == "refill_ns")
    steps = [step for step in drawn if step.line.get("treatment") == "flush"]
    sentences = [
        "The loop in this chart reads some data, makes a system call, and then revisits the same "
        "few pages, its hot pages. A TLB flush after each call stands in for KPTI."
    ]
    for step in steps:
        cause = CAUSE_NAMES[step.cause] if step.cause != "unknown" else "no known cache or TLB"
        sentences += [found.sentence(step), f"The place of that change points to {cause}."]
    if not any(step.direction == "up" for step in steps):
        sentences.append("This run shows no jump that is clearly larger than its noise.")
    return Jump(" ".join(sentences), "emulated", chart_html(chart.to_dict()))


def study_warnings(runs: Mapping[str, Summary]) -> list[str]:
    """Returns each warning that bears on a whole run, once, after the runs that have it."""
    runs_with = defaultdict(list)
    for name, summary in runs.items():
        for warning in (w for kind in _OF_WHOLE_RUNS for w in of_kind(kind, summary.warnings)):
            runs_with[warning].append(name)
    return [
        f"{'Every run' if len(names) == len(runs) > 1 else ', '.join(names)}: {warning}"
        for warning, names in runs_with.items()
    ]


def study_verdict(standings: Sequence[str | None], runs: Mapping[str, Summary]) -> str | None:
    """Returns how a study's findings stand, and how busy its machine was, if there is either."""
    counts, sentences = Counter(filter(None, standings)), []
    if counts:
        holding, high = counts[HOLDS] + counts[TOO_HIGH], counts[TOO_HIGH]
        sentences.append(
            f"Of the {counted(counts.total(), 'finding')} that this study measured, {holding} "
            + ("holds" if holding == 1 else "hold")
            + (f", though in {high} the times are too high" if high else "")
            + (f", and {counts[UNSETTLED]} could not be settled." if counts[UNSETTLED] else ".")
        )
    if empty := [name for name, summary in runs.items() if not summary.rows]:
        sentences.append(f"These runs have no results: {', '.join(empty)}.")
    sharing = typical_sharing(summary.sharing for summary in runs.values())
    return " ".join([*sentences, *([str(sharing)] if sharing and sharing.notable else [])]) or None


def host_facts(host: Host) -> dict[str, str]:
    """Returns what a site shows of a machine, as text by its label."""
    caches = (f"{name.upper()} {format_size(size)}" for name, size in cache_bytes(host).items())
    cpu, memory, words = host.get("cpu", {}), host.get("memory_bytes"), host.get("boot_parameters")
    identity = (f"{key} {cpu[key]}" for key in ("family", "model", "stepping") if cpu.get(key))
    facts = {
        "CPU": ", ".join(filter(None, [cpu_name(host), *identity])),
        "Architecture": host.get("architecture"),
        "CPUs": host.get("cpus"),
        "Data caches": ", ".join(caches),
        "Memory": memory and f"{memory / 2**30:.1f} GiB",
        "Kernel": ", under ".join(filter(None, [host.get("kernel"), host.get("runtime")])),
        "Boot parameters": None if words is None else " ".join(words) or "none that matter here",
        "Hypervisor": host.get("hypervisor"),
        "PTI": _SWITCH[host.get("pti")],
        "PCID": _SWITCH[host.get("pcid")],
        "Mitigations in force": host.get("mitigations")
        and (", ".join(mitigated_flaws(host)) or "none"),
        "Transparent huge pages": host.get("thp", {}).get("enabled"),
        "Compiler": host.get("compiler"),
        "Measured by": host.get("syscost") and f"syscost {host['syscost']}",
    }
    return {name: str(fact or "unknown") for name, fact in facts.items()}
