"""A trial as users hold it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from syscost.api.measurement import Measurement
from syscost.display.card import Card
from syscost.programs.trial.analysis import summarise_trial
from syscost.programs.trial.card import trial_card
from syscost.programs.trial.changes import masked_name

if TYPE_CHECKING:
    from syscost.charts.style import Chart


class Trial(Measurement):
    """What each change did to a program, with a row for each. Made by `trial`.

    Example:
        >>> sc.trial("xz -c data.tar", "thp").table[["change", "elapsed_change", "verdict"]]
    """

    _summarise = staticmethod(summarise_trial)

    def _select(self, where: Mapping[str, object]) -> pd.DataFrame:
        """A change may be chosen as it was given, although its secret is stored masked."""
        name = where.get("change")
        if isinstance(name, str) and name not in set(self.table["change"]):
            where = {**where, "change": masked_name(name)}
        return super()._select(where)

    def chart(self, y: str | None = None, x: str | None = None, **options: Any) -> "Chart":
        """Returns a chart of the changes side by side, each with its verdict.

        Args:
            y: A column of `table`. By default it shows the changes in time and in memory.
            x: Another column to draw that against, in place of the changes.
            options: As for any run's chart, such as `change` to choose some.

        Example:
            >>> chart = sc.trial("xz -c data.tar", ["thp", "ssbd"]).chart("treated_faults")
        """
        from syscost.programs.trial.chart import trial_chart

        if x not in (None, "change") or options.keys() - {"change"}:
            return super().chart(y, x, **options)
        if y:
            self._check_quantity(y)
        return trial_chart(self._summary, self._select(options), y)

    def _card(self) -> Card:
        return trial_card(self._summary, self.warnings)
