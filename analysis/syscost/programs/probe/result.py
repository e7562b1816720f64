"""`Probe`: what a probe found, and its card."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from syscost.cards.card import Card, CommandToCopy
from syscost.cards.tables import Table
from syscost.cards.words import CAUSE_NAMES, INTERVALS, percent
from syscost.core.errors import unknown_name
from syscost.core.records import in_json
from syscost.core.run import Run
from syscost.core.units import counted, format_size
from syscost.host.description import host_line
from syscost.model.predict.workload import Advice
from syscost.programs.probe import findings
from syscost.programs.probe.findings import CallCost, Memory, ProbeFindings, ProbeResults
from syscost.readers.own_json import probe_report
from syscost.readers.reading import WorkloadSource
from syscost.results.measurement import Measurement
from syscost.stats.estimate import Estimate

if TYPE_CHECKING:
    from syscost.charts.style import Chart

_COUNT_NAMES = {
    "syscalls_per_s": "syscalls per CPU-second",
    "context_switches_per_s": "switches per CPU-second",
    "page_faults_per_s": "faults per CPU-second",
    "touched_pages": "pages touched between calls",
    "hot_pages": "hot pages",
}
_TLB_WORDS = {
    "likely": "It is likely to be bound by the TLB",
    "possibly": "It may be bound by the TLB",
    "unlikely": "The TLB is unlikely to have held it back while it was measured",
    "unknown": "Whether it is bound by the TLB is unknown",
}


class Probe(Measurement, WorkloadSource):
    """A program's calls and memory, and a treatment's overhead in it. Made by `probe`.

    It is a run, so it can be saved and replayed. `predict` and `bill` take it.

    Example:
        >>> probe = sc.probe("dd if=/dev/zero of=/dev/null bs=512")
        >>> probe.costs.head(3)
    """

    def __init__(self, run: Run, notes: tuple[str, ...] = ()) -> None:
        super().__init__(run, notes)
        self._results = findings.from_run(run)
        self._found = self._results.found
        self._reports = [
            probe_report(
                self.values, self.methods, self._found.treatment, self.flush, self.measured
            )
        ]
        self._ghz = self._found.ghz

    @in_json
    def values(self) -> dict[str, float | None]:
        """Its rates per CPU-second and its sizes, named as a prediction's settings, or None."""
        return {name: count.estimate.value for name, count in self._found.counts.items()}

    @in_json
    def methods(self) -> dict[str, str]:
        """How each value was obtained and how complete it is, or why it is unknown."""
        return {name: count.method for name, count in self._found.counts.items()}

    @in_json
    def calls(self) -> dict[str, float]:
        """Each syscall's share of them all, most frequent first."""
        ranked = sorted(self._found.calls, key=lambda call: -call.share)
        return {call.name: call.share for call in ranked}

    @property
    def costs(self) -> pd.DataFrame:
        """A row for each syscall, with its time and size, and the costliest in total first."""
        columns = list(CallCost.__dataclass_fields__)
        return pd.DataFrame(map(vars, self._found.calls), columns=columns).set_index("name")

    @property
    def advice(self) -> list[Advice]:
        """The advice, best first. Each has an `action`, a `saving` and a `note`.

        The saving is a share of the program's CPU time.
        """
        return list(self._found.advice)

    @property
    def memory(self) -> Memory:
        """The working set's `windows`, the `huge_share`, and `tlb_bound` with its `reason`."""
        return self._found.memory

    @property
    def flush(self) -> Estimate:
        """The overhead that a TLB flush after every call is predicted to have."""
        return self._found.flush

    @property
    def predicted(self) -> Estimate:
        """The overhead that the probe's own treatment was predicted to have."""
        return self._found.predicted

    @in_json
    def measured(self) -> Estimate:
        """The CPU time that the treatment added, over the untreated CPU time."""
        return self._results.effect("overhead")

    @in_json
    def a_a(self) -> Estimate:
        """The overhead as it is measured between two untreated arms, which should be 0."""
        return self._results.effect("a_a")

    @in_json
    def verdict(self) -> str:
        """`agrees`, `disagrees`, `the program adapts`, `nothing to check` or `cannot resolve`."""
        return self._found.verdict.verdict

    @in_json
    def warnings(self) -> list[str]:
        """Sentences about the rounds, and about the calls that could not be treated."""
        return [*self._found.warnings, *self._notes]

    def estimate(self, quantity: str, /, **where: object) -> Estimate:
        """Returns one of the probe's figures with its interval.

        Args:
            quantity: `overhead`, which is the measured one, `a_a`, `throughput_loss`, `predicted`,
                `flush`, `ns` for the CPU time per call, or a name in `values`.
            where: Not needed, since a probe has one point.

        Example:
            >>> sc.probe("dd if=/dev/zero of=/dev/null bs=512").estimate("syscalls_per_s")
        """
        found = {name: self._results.effect(name) for name in findings.EFFECTS}
        found |= {name: getattr(self, name) for name in ("measured", "predicted", "flush")}
        found |= {name: count.estimate for name, count in self._found.counts.items()}
        if quantity == "ns":
            return super().estimate(quantity, **where)
        if quantity not in found:
            raise unknown_name("quantity", quantity, [*found, "ns"])
        return found[quantity]

    def chart(self, part: str | None = None) -> "Chart":  # type: ignore[override]
        """Charts the prediction beside the measurement, or another part of the probe.

        Args:
            part: `overhead`, `calls` for their CPU time, or `memory` for the working set. By
                default, the first of these that the probe has.

        Example:
            >>> chart = sc.probe("dd if=/dev/zero of=/dev/null bs=512").chart("calls")
        """
        from syscost.programs.probe.chart import probe_chart

        return probe_chart(self._results, part)

    def _more_json(self) -> dict[str, Any]:
        found = self._found
        return found.to_json() | {
            "throughput_loss": self._results.effect("throughput_loss"),
            "estimates": {name: count.estimate for name, count in found.counts.items()},
            "costs": found.calls,
            "trial": _trial_command(found),
            "reason": found.verdict.reason,
            "next_step": found.verdict.next_step or None,
            "tax_ns": found.tax and found.tax.ns,
            "tax_is_default": found.tax and found.tax.is_default,
            "provenance": self._run.provenance,
            "rounds": len(self._results.rounds),
        }

    def _card(self) -> Card:
        return _probe_card(self._results, self.warnings)


def _format_size_estimate(estimate: Estimate) -> str:
    value, low, high = (None if n is None else format_size(n) for n in vars(estimate).values())
    return f"{value} ({low} to {high})" if low and high else value or "unknown"


def _counts_table(found: ProbeFindings) -> Table:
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
    treatment = f"with {findings.TREATMENT_WORDS[results.found.treatment]}"
    return [{treatment: name, "value": value} for name, value in rows.items()]


def _calls_table(found: ProbeFindings) -> Table:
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
        for call in found.calls[: findings.MOST_CALLS]
    ]


def _advice_table(found: ProbeFindings) -> Table:
    return [
        {"advice": advice.action, "CPU time saved": percent(advice.saving), "why": advice.note}
        for advice in found.advice
    ]


def _memory_table(memory: Memory) -> Table:
    def larger_than(names: Sequence[str]) -> str:
        return ", ".join(f"{CAUSE_NAMES[n]} ({format_size(memory.sizes[n])})" for n in names)

    return [
        {
            "window": f"{window.seconds * 1000:g} ms",
            "working set, in whole pages": _format_size_estimate(window.wss),
            "larger than": larger_than(window.exceeds) or "-",
        }
        for window in memory.windows
    ]


def _trial_command(found: ProbeFindings) -> str:
    """Returns the command that settles whether huge pages matter to the program."""
    return f"syscost trial --set change={found.memory.change} {found.trial_arguments}"


def _how_line(results: ProbeResults) -> str:
    """Returns the card's first line: the host, the rounds, and how the program was run."""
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
        f"{counted(len(results.rounds), 'round')}.{how} {INTERVALS}"
    )


def _kernel_lines(found: ProbeFindings) -> list[str]:
    """Returns the sentences on what its system calls cost, and what a flush would add."""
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


def _memory_lines(found: ProbeFindings) -> list[str]:
    """Returns the sentences on its memory and the TLB, and the trial that would settle it."""
    memory, lines = found.memory, []
    if memory.resident_bytes is not None:
        resident, huge = format_size(memory.resident_bytes), memory.huge_share or 0
        lines.append(f"It holds {resident} in memory, {huge:.0%} of it on huge pages.")
    return [
        " ".join([*lines, f"{_TLB_WORDS[memory.tlb_bound]}: {memory.reason}."]),
        "If you give it a set amount of work, this trial settles it:",
        CommandToCopy(_trial_command(found)),
    ]


def _probe_card(results: ProbeResults, warnings: Sequence[str]) -> Card:
    found = results.found
    lines = [_how_line(results), *_kernel_lines(found), *findings.tax_lines(found)]
    if found.twins:
        lines.append(f"It was measured with {found.twins}.")
    if found.treatment != "none":
        lines.append(str(found.verdict))
    tables = [
        _effects_table(results),
        _counts_table(found),
        _calls_table(found),
        _advice_table(found),
        _memory_table(found.memory),
    ]
    return Card(f"Probe: {found.name}", lines, tables, warnings, _memory_lines(found))
