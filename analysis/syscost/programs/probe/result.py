"""`Probe`: what a probe found."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from syscost.cards.card import Card
from syscost.core.errors import unknown_name
from syscost.core.records import in_json
from syscost.core.run import Run
from syscost.programs.probe import findings
from syscost.programs.probe.card import perf_command, probe_card, trial_command
from syscost.programs.probe.findings import CallCost, Memory, Tip
from syscost.readers.own_json import probe_report
from syscost.readers.reading import WorkloadSource
from syscost.results.measurement import Measurement
from syscost.stats.estimate import Estimate

if TYPE_CHECKING:
    from syscost.charts.style import Chart


class Probe(Measurement, WorkloadSource):
    """Where a program's CPU time goes, its memory, and a treatment's overhead. Made by `probe`.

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

    @property
    def account(self) -> dict[str, Estimate]:
        """The shares of its CPU time in `user`, `calls`, `faults`, `switches` and `other_kernel`.

        They sum to 1. The time of a part that is unknown is in `other_kernel`.
        """
        return dict(self._found.account)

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
    def advice(self) -> list[Tip]:
        """The advice, best first. Each has an `action`, a `saving`, a `note` and a `change`.

        The saving is a share of the program's CPU time. The change is for a `trial` to test it
        with, and is None where the program itself has to be mended.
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
        """Charts the account, the prediction beside the measurement, or another part.

        Args:
            part: `overhead`, `account`, `calls` for their CPU time, or `memory` for the working
                set. By default, the first of these that the probe has.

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
            "trial": trial_command(found, found.memory.change),
            "perf_record": perf_command(found),
            "reason": found.verdict.reason,
            "next_step": found.verdict.next_step or None,
            "tax_ns": found.tax and found.tax.ns,
            "tax_is_default": found.tax and found.tax.is_default,
            "provenance": self._run.provenance,
            "rounds": len(self._results.rounds),
        }

    def _card(self) -> Card:
        return probe_card(self._results, self.warnings)
