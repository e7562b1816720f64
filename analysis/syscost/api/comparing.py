"""`compare`: runs against a baseline that was measured apart."""

from collections.abc import Mapping

from syscost.api.measurement import RunLike, summary_of
from syscost.api.results import Results
from syscost.display.card import Card
from syscost.display.cards import results_card
from syscost.errors import SyscostError
from syscost.stats.comparison import compare_summaries
from syscost.stats.summary import Summary


class Comparison(Results):
    """Treated minus baseline, in the columns of a live sweep. Made by `compare`."""

    def __init__(self, summary: Summary) -> None:
        self._compared = summary

    @property
    def _summary(self) -> Summary:
        return self._compared

    def _card(self) -> Card:
        return results_card("Comparison", self._summary, 0, [], self.warnings)


def compare(baseline: RunLike, treated: RunLike | Mapping[str, RunLike]) -> Comparison:
    """Compares the plain loops of two runs of one sweep, such as two boots or s1bench logs.

    Give several treated runs as a dictionary, whose keys become the setting `label`.
    """
    runs: Mapping[str | None, RunLike]
    runs = (
        {str(k): run for k, run in treated.items()}
        if isinstance(treated, Mapping)
        else {None: treated}
    )
    if not runs:
        raise SyscostError("A comparison needs a treated run.")
    summaries = {label: summary_of(run) for label, run in runs.items()}
    return Comparison(compare_summaries(summary_of(baseline), summaries))


def against(baseline: RunLike | None, run: RunLike) -> Summary:
    """A run's own effects or, with a baseline, its difference from that."""
    return summary_of(run if baseline is None else compare(baseline, run))
