"""A probe as users hold it."""

from typing import TYPE_CHECKING, Any

import msgspec
import pandas as pd

from syscost.api.measurement import Measurement
from syscost.api.reading import Evidence
from syscost.display.card import Card
from syscost.errors import unknown_name
from syscost.programs.probe.card import probe_card, trial_command
from syscost.programs.probe.findings import EFFECTS, CallCost, Memory, Tip, from_run
from syscost.readers.own_json import probe_report
from syscost.run import Run
from syscost.stats.estimate import Estimate

if TYPE_CHECKING:
    from syscost.charts.style import Chart


class Probe(Measurement, Evidence):
    """A program's calls and memory, and a treatment's overhead in it. Made by `probe`.

    It is a run, so it can be saved and replayed. `predict` and `bill` take it.

    Example:
        >>> probe = sc.probe("dd if=/dev/zero of=/dev/null bs=512")
        >>> probe.costs.head(3)
    """

    def __init__(self, run: Run, notes: tuple[str, ...] = ()) -> None:
        super().__init__(run, notes)
        self._results = from_run(run)
        self._found = self._results.found
        self._reports = [
            probe_report(
                self.values, self.methods, self._found.treatment, self.flush, self.measured
            )
        ]
        self._ghz = self._found.ghz

    @property
    def values(self) -> dict[str, float | None]:
        """Named as the settings of a prediction, so rates are per CPU-second. None if unknown."""
        return {name: count.estimate.value for name, count in self._found.counts.items()}

    @property
    def methods(self) -> dict[str, str]:
        """How each value was obtained and how complete it is, or why it is unknown."""
        return {name: count.method for name, count in self._found.counts.items()}

    @property
    def calls(self) -> dict[str, float]:
        """Each syscall's share of them all, most frequent first."""
        ranked = sorted(self._found.calls, key=lambda call: -call.share)
        return {call.name: call.share for call in ranked}

    @property
    def costs(self) -> pd.DataFrame:
        """A row for each syscall, with its time and size, and the costliest in all first."""
        columns = list(CallCost.__dataclass_fields__)
        return pd.DataFrame(map(vars, self._found.calls), columns=columns).set_index("name")

    @property
    def advice(self) -> list[Tip]:
        """Best first. Each has an `action`, a `saving` as a share of CPU time, and a `note`."""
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

    @property
    def measured(self) -> Estimate:
        """The CPU time that the treatment added, over the untreated CPU time."""
        return self._results.effect("overhead")

    @property
    def a_a(self) -> Estimate:
        """The same, between two untreated arms."""
        return self._results.effect("a_a")

    @property
    def verdict(self) -> str:
        """`agrees`, `disagrees`, `the program adapts`, `nothing to check` or `cannot resolve`."""
        return self._found.verdict.verdict

    @property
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
        found = {name: self._results.effect(name) for name in EFFECTS}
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

    def to_json(self) -> dict[str, Any]:
        """Returns what `syscost probe --json` prints.

        Example:
            >>> sc.probe("true").to_json()["values"]["page_faults_per_s"]
        """
        found = self._found
        estimates = {
            name: getattr(self, name) for name in ("predicted", "measured", "a_a", "flush")
        }
        estimates["throughput_loss"] = self._results.effect("throughput_loss")
        kept = ("seen_share", "treatment", "advice", "memory", "flush_ns", "walk_ns", "code_pages")
        how = ("warm_up_s", "pid", "cpu", "twins", "is_settled")
        return {
            **{name: getattr(self, name) for name in ("values", "methods", "calls", "verdict")},
            **{name: estimate.to_json() for name, estimate in estimates.items()},
            **{name: msgspec.to_builtins(getattr(found, name)) for name in (*kept, *how)},
            "estimates": {name: count.estimate.to_json() for name, count in found.counts.items()},
            "costs": msgspec.to_builtins(found.calls),
            "trial": trial_command(found),
            "reason": found.verdict.reason,
            "next_step": found.verdict.next_step or None,
            "tax_ns": found.tax and found.tax.ns,
            "tax_is_default": found.tax and found.tax.is_default,
            "complete": self.complete,
            "provenance": self._run.provenance,
            "rounds": len(self._results.rounds),
            "host": self.host,
            "warnings": self.warnings,
        }

    def _card(self) -> Card:
        return probe_card(self._results, self.warnings)
