"""What a probe shows of itself."""

from collections.abc import Sequence

from syscost.display.card import Card, Command, Table
from syscost.display.words import CAUSE_NAMES, percent
from syscost.host.facts import host_line
from syscost.programs.probe.findings import Findings, Memory, ProbeResults
from syscost.stats.estimate import Estimate
from syscost.units import counted, format_size

_COUNT_NAMES = {
    "syscalls_per_s": "syscalls per CPU-second",
    "context_switches_per_s": "switches per CPU-second",
    "page_faults_per_s": "faults per CPU-second",
    "touched_pages": "pages touched between calls",
    "hot_pages": "hot pages",
}
TREATMENT_WORDS = {
    "none": "no treatment",
    "seccomp": "a seccomp filter's work on each call",
    "flush": "a TLB flush after each call",
}
_TLB_WORDS = {
    "likely": "It is likely to be bound by the TLB",
    "possibly": "It may be bound by the TLB",
    "unlikely": "The TLB is unlikely to have held it back while it was measured",
    "unknown": "Whether it is bound by the TLB is unknown",
}
MOST_CALLS = 8


def _size(estimate: Estimate) -> str:
    value, low, high = (None if n is None else format_size(n) for n in vars(estimate).values())
    return f"{value} ({low} to {high})" if low and high else value or "unknown"


def _counts_table(found: Findings) -> Table:
    counts = {name: found.counts[name] for name in _COUNT_NAMES}
    return [
        {"count": _COUNT_NAMES[name], "value": f"{count.estimate:,.0f}", "how": count.method}
        for name, count in counts.items()
        if name != "hot_pages" or found.treatment == "flush"
    ]


def _effects_table(results: ProbeResults) -> Table:
    if results.found.treatment == "none":
        return []
    rows = {
        "predicted overhead": percent(results.found.predicted),
        "measured overhead": percent(results.effect("overhead")),
        "A/A": percent(results.effect("a_a")),
    }
    if (loss := results.effect("throughput_loss")).value is not None:
        rows["throughput lost, by the clock"] = percent(loss)
    treatment = f"with {TREATMENT_WORDS[results.found.treatment]}"
    return [{treatment: name, "value": value} for name, value in rows.items()]


def _calls_table(found: Findings) -> Table:
    def written(number: float | None, spec: str) -> str:
        return "-" if number is None else format(number, spec)

    return [
        {
            "syscall": call.name,
            "of CPU time": written(call.cpu_share, ".1%"),
            "of calls": f"{call.share:.1%}",
            "ns each": written(call.ns, ",.0f"),
            "typical bytes": written(call.typical_bytes, ",.0f"),
            "how": call.method,
        }
        for call in found.calls[:MOST_CALLS]
    ]


def _advice_table(found: Findings) -> Table:
    return [
        {"advice": tip.action, "CPU time saved": percent(tip.saving), "why": tip.note}
        for tip in found.advice
    ]


def _memory_table(memory: Memory) -> Table:
    def larger_than(names: Sequence[str]) -> str:
        return ", ".join(f"{CAUSE_NAMES[n]} ({format_size(memory.sizes[n])})" for n in names)

    return [
        {
            "window": f"{window.seconds * 1000:g} ms",
            "working set, in whole pages": _size(window.wss),
            "larger than": larger_than(window.exceeds) or "-",
        }
        for window in memory.windows
    ]


def tax_lines(found: Findings) -> list[str]:
    """A reader could otherwise take the overhead for a cost that this machine really has."""
    if found.tax is None:
        return []
    added = f"The filter is set to add {found.tax.ns:,} ns to each call"
    if not found.tax.is_default:
        return [f"{added}, as you asked."]
    return [
        f"{added}. That figure is syscost's own example, and not the cost of any mitigation on "
        "this machine; set tax_ns to try another."
    ]


def trial_command(found: Findings) -> str:
    """Returns the command that settles whether huge pages matter to the program."""
    return f"syscost trial --set change={found.memory.change} {found.trial_arguments}"


def _how_line(results: ProbeResults) -> str:
    found = results.found
    if found.pid:
        traced = ", and then in short bursts under ptrace" if found.traced else " alone"
        how = f" Process {found.pid} was only observed, through /proc{traced}."
    else:
        how = f" Its first {found.warm_up_s:.2g} s are left out." if found.warm_up_s else ""
        how += "" if found.cpu is None else f" It was held to CPU {found.cpu}."
    stand_in = "" if found.treatment == "none" else "; the treatment is emulated"
    return (
        f"Measured on {host_line(results.host)}{stand_in}. "
        f"{counted(len(results.rounds), 'round')}.{how} Brackets hold 95% intervals."
    )


def _kernel_lines(found: Findings) -> list[str]:
    if not found.is_settled:
        return ["It had not settled, so the figures below may not hold for the rest of its life."]
    if found.counts["syscalls_per_s"].estimate.value == 0:
        later = " If it has a later phase, reach that with --warm-up." if found.outlasted else ""
        return [f"It made no system calls while it was measured, so none cost it anything.{later}"]
    lines, shares = [], [call.cpu_share for call in found.calls if call.cpu_share is not None]
    if shares:
        lines.append(
            f"System calls take about {min(sum(shares), 1):.1%} of its CPU time, and "
            f"{found.calls[0].name} takes the most."
        )
    if (flush := found.flush).value is not None:
        lines.append(
            f"A TLB flush after every call, as under PTI without PCID, is predicted to add "
            f"{percent(flush)}, from overlapped to dependent walks."
        )
    return lines


def _memory_lines(found: Findings) -> list[str]:
    memory, lines = found.memory, []
    if memory.resident_bytes is not None:
        resident, huge = format_size(memory.resident_bytes), memory.huge_share or 0
        lines.append(f"It holds {resident} in memory, {huge:.0%} of it on huge pages.")
    return [
        " ".join([*lines, f"{_TLB_WORDS[memory.tlb_bound]}: {memory.reason}."]),
        "If you give it a set amount of work, this trial settles it:",
        Command(trial_command(found)),
    ]


def probe_card(results: ProbeResults, warnings: Sequence[str]) -> Card:
    found = results.found
    lines = [_how_line(results), *_kernel_lines(found), *tax_lines(found)]
    if found.twins:
        lines.append(f"It was measured with {found.twins}.")
    if found.treatment != "none":
        lines.append(str(found.verdict))
    tables = [
        *(_effects_table(results), _counts_table(found), _calls_table(found)),
        *(_advice_table(found), _memory_table(found.memory)),
    ]
    return Card(f"Probe: {found.name}", lines, tables, warnings, _memory_lines(found))
