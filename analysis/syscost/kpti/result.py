"""`kpti_curves`: the main figure of Gregg's article, from any source."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from syscost.cards.card import Card, Result
from syscost.cards.words import source_line
from syscost.core.errors import SyscostError
from syscost.core.records import in_json
from syscost.kpti.curves import (
    RATES,
    WORKING_SETS,
    CurveSet,
    model_curves,
    published_curves,
    simulated_curves,
)
from syscost.model.models import Model
from syscost.model.storage import BOOTS
from syscost.results.comparison import effects_of
from syscost.results.measurement import Measurement
from syscost.simulator.sweeps import simulate
from syscost.stats.summary import Row

if TYPE_CHECKING:
    from syscost.charts.style import Chart


class KptiCurves(Result):
    """KPTI's overhead against the syscall rate, from one or more sources. Made by `kpti_curves`.

    Example:
        >>> sorted(set(sc.kpti_curves("published").table["curve"]))
        ['PCID', 'no PCID']
    """

    def __init__(self, sets: list[CurveSet]) -> None:
        self._sets = sets

    def _rows(self) -> list[Row]:
        return [
            Row(0, {"source": own.name} | row, own.provenance, {"overhead": row["overhead"]})
            for own in self._sets
            for row in own.rows
        ]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each `source`, `wss`, `curve` and rate, with `overhead` and its bounds."""
        table = pd.DataFrame([row.flat() for row in self._rows()])
        return table.drop(columns=["rounds", "conditions"], errors="ignore")

    @in_json
    def lacking(self) -> list[dict[str, Any]]:
        """The `source`, `wss` and `curve` of each curve that is absent, with the `reason`."""
        return [
            {"source": own.name, "wss": wss, "curve": curve, "reason": reason}
            for own in self._sets
            for (wss, curve), reason in own.lacking.items()
        ]

    @in_json
    def warnings(self) -> list[str]:
        """Where a model had to go beyond its data."""
        return [warning for own in self._sets for warning in own.warnings]

    def chart(self) -> "Chart":
        """Charts each source's curves on log axes, above a linear zoom where losses become gains.

        Example:
            >>> chart = sc.kpti_curves("published").chart()
        """
        from syscost.kpti.chart import kpti_chart

        return kpti_chart(self._sets)

    def _more_json(self) -> dict[str, Any]:
        return {"rows": self.table}

    def _card(self) -> Card:
        lines = []
        for own in self._sets:
            source = source_line(own.provenance, own.host, own.credit)
            lines.append(" ".join([f"From {own.name}.", source, own.note, *own.gaps()]))
        return Card("KPTI's overhead against the syscall rate", lines, warnings=self.warnings)


def _curves_of(source: object) -> CurveSet:
    if isinstance(source, Model):
        return model_curves(source)
    if isinstance(source, Measurement):
        return simulated_curves(source._summary)
    if source == "simulated":
        both = {"pcid": [False, True], "pages": ["base", "thp"]}
        return _curves_of(simulate("c5", wss=WORKING_SETS, rate=RATES[::2], **both))
    if source == "published":
        untreated = "published:gregg-nopti"
        return published_curves(
            {p: effects_of(untreated, f"published:{n}") for p, n in BOOTS.items()}
        )
    raise SyscostError(
        f'A source is "published", "simulated", a fitted model or a simulated run, not {source!r}.'
    )


def kpti_curves(*sources: "str | Model | Measurement") -> KptiCurves:
    """Gives the main figure of Brendan Gregg's article on KPTI: overhead against syscall rate.

    There are curves for no PCID, PCID, and PCID with huge pages, at working sets of 0 and
    100 MiB. Each source is labelled, and says which curves it lacks.

    Args:
        sources: "published" for his logs, which is the default; a model from `fit`; "simulated"
            for the simulator's model of his machine; or a run from `simulate`.

    Example:
        >>> model = sc.fit(*sc.Study("reference").runs("flush", "hot-pages", "reach"))
        >>> chart = sc.kpti_curves("published", model, "simulated").chart()
    """
    return KptiCurves([_curves_of(source) for source in sources or ["published"]])
