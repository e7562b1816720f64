"""`Prediction`: a workload's overhead with its scenarios and advice, and its card."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from syscost.cards.card import Card, Shown
from syscost.cards.tables import Table
from syscost.cards.words import percent, source_line
from syscost.model.additive import Term
from syscost.model.predict.function import PredictionResults
from syscost.model.predict.overhead import Scenario
from syscost.model.predict.scenarios import Advice
from syscost.model.predict.workload import SETTINGS
from syscost.readers.reading import value_text
from syscost.stats.estimate import IN_A_PROGRAM, Estimate, throughput_loss

if TYPE_CHECKING:
    from syscost.charts.style import Chart


def _inputs_table(prediction: PredictionResults) -> Table:
    assumed, filled = prediction.assumed, vars(prediction.headline.workload)
    origins = prediction.sources | {name: why.reason for name, why in assumed.items()}
    blank = {name for name, why in assumed.items() if not why.has_value}
    # With nothing added, or nothing read between calls, these assumptions play no part.
    hidden = set() if filled["bytes_between_calls"] else {"pattern", "stride"}
    if not prediction.workload.pti and "pti" in prediction.sources:
        hidden = set(SETTINGS)
    return [
        {
            "input": name,
            "value": "-" if name in blank else value_text(name, filled[name]),
            "from": origins[name],
        }
        for name in SETTINGS
        if name in prediction.sources or (name in assumed and name not in hidden)
        if name != "batch"
    ]


def _terms_table(headline: Scenario) -> Table:
    shares = headline.shares
    return [
        {
            "term": name,
            "overhead": percent(term.estimate),
            "share": "-" if shares[name] is None else f"{shares[name]:.0%}",
            "status": term.status,
            "note": term.note,
        }
        for name, term in headline.terms.items()
    ]


def _scenarios_table(prediction: PredictionResults) -> Table:
    def source(scenario: Scenario) -> str:
        lacks_tlb = "tlb" in scenario.terms and scenario.terms["tlb"].status == "unknown"
        return f"{scenario.source}; no TLB term" if lacks_tlb else scenario.source

    return [
        {
            "scenario": name,
            "overhead": percent(scenario.overhead),
            "from": source(scenario),
        }
        for name, scenario in prediction.scenarios.items()
    ]


def _advice_table(advice: Sequence[Advice], current: str) -> Table:
    return [
        {
            f"advice ({current})": item.action,
            "CPU time saved": percent(item.saving),
            "note": item.note,
        }
        for item in advice
    ]


def prediction_card(prediction: PredictionResults) -> Card:
    headline, model = prediction.headline, prediction.model
    loss = percent(headline.overhead.map(throughput_loss))
    lines = [
        f"At {headline.workload.crossings_per_s:,.0f} kernel entries per CPU-second, that is a "
        f"throughput loss of {loss}.",
        f"From a model of data {source_line(model.provenance, model.host, model.credit, False)} "
        f"The interval includes its held-out error, and the {IN_A_PROGRAM.dearer:.0%} more that a "
        "kernel path can cost inside a real program.",
    ]
    if not model.compares_boots:
        own = "treatment, not PTI" if model.is_of_real_setting else "stand-in treatments"
        lines.append(
            f"That overhead is of the model's own {own}. The scenarios and the advice "
            "are of real PTI, and take its direct cost from Brendan Gregg's published boots."
        )
    if not prediction.workload.pti and "pti" not in prediction.sources:
        lines.append(
            "The model's host runs without PTI, so the workload pays none of this there, and the "
            "advice starts from that. Set pti=on for advice under PTI."
        )
    if not prediction.workload.pti:
        lines.append(
            "This is PTI's cost alone. Other mitigations are not free: `syscost bill` lists them."
        )
    tables = [
        _inputs_table(prediction),
        _terms_table(headline),
        _scenarios_table(prediction),
        _advice_table(prediction.advice, prediction.current),
    ]
    # The table of terms has the note of each one that has a value.
    warnings = prediction.warnings(
        without_terms=[
            name for name, term in headline.terms.items() if term.estimate.value is not None
        ]
    )
    title = f"Predicted overhead: {percent(headline.overhead)}"
    if not headline.workload.pti and "pti" in prediction.sources:
        title += " from PTI, which is off"
    if headline.lacks_refills:
        title += ", plus TLB refills of unknown cost"
    if headline.overhead.value is None:
        lines = lines[1:]
    if headline.workload.treatment == "ssbd":
        title += " in its calls, plus an unknown cost between them"
    return Card(title, lines, tables, warnings)


class Prediction(Shown):
    """A workload's overhead, with its terms, scenarios and advice. Made by `predict`.

    Example:
        >>> prediction = sc.predict("published:gregg", syscalls_per_s=50_000, hot_pages=60)
        >>> prediction.advice[0].action
        'Batch syscalls by 16'
    """

    def __init__(self, results: PredictionResults) -> None:
        self._results = results

    @property
    def overhead(self) -> Estimate:
        """Added time over the untreated time, with an interval that includes the model's error."""
        return self._results.headline.overhead

    @property
    def throughput_loss(self) -> Estimate:
        """The share of the work that is no longer done: overhead / (1 + overhead)."""
        return self.overhead.map(throughput_loss)

    @property
    def terms(self) -> dict[str, Term]:
        """Each term's part of the overhead, with its `estimate`, `status` and `note`."""
        return dict(self._results.headline.terms)

    @property
    def shares(self) -> dict[str, float | None]:
        """Each term's share of the overhead."""
        return self._results.headline.shares

    @property
    def scenarios(self) -> dict[str, Estimate]:
        """The overhead with no PTI, with PCID and without, on huge pages, and with batching."""
        return {name: scenario.overhead for name, scenario in self._results.scenarios.items()}

    @property
    def advice(self) -> list[Advice]:
        """Best first. Each has an `action`, a `saving` as a share of CPU time, and a `note`."""
        return list(self._results.advice)

    @property
    def warnings(self) -> list[str]:
        """Sentences about the inputs, the terms that are assumed, and any extrapolation."""
        return self._results.warnings()

    def chart(self) -> "Chart":
        """Charts the scenarios side by side, each split into its terms.

        Example:
            >>> chart = sc.predict("published:gregg", syscalls_per_s=50_000).chart()
        """
        from syscost.model.predict.chart import scenarios_chart

        return scenarios_chart(self._results)

    def sliders(self) -> "Chart":
        """Charts the overhead under PTI, with controls for rate, hot pages, PCID and page size.

        The controls work with no kernel running.

        Example:
            >>> chart = sc.predict("published:gregg", syscalls_per_s=50_000).sliders()
        """
        from syscost.model.predict.chart import what_if_chart

        return what_if_chart(self._results)

    def to_json(self) -> dict[str, Any]:
        """Returns what `syscost predict --json` prints.

        Example:
            >>> sc.predict("published:gregg", syscalls_per_s=50_000).to_json()["current_scenario"]
            'PTI without PCID'
        """
        return self._results.to_json()

    def _card(self) -> Card:
        return prediction_card(self._results)
