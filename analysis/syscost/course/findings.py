"""`finding`: states a notebook's main result, and how far it can be trusted."""

from collections.abc import Callable, Mapping

import numpy as np
from IPython.display import Markdown

from syscost.core.errors import SyscostError
from syscost.core.ipython import FINDING
from syscost.course.outcomes import Outcome
from syscost.course.sentences import literal
from syscost.host.description import host_line
from syscost.results.measurement import Measurement, ResultTable
from syscost.results.standing import UNSETTLED, Figures, judge
from syscost.stats.estimate import Estimate

_AGAIN = 'To measure it again, run this notebook with `SOURCE = "live"`.'
_CLAIMS: dict[Outcome, Estimate | bool | None] = {
    Outcome.SEEN: True,
    Outcome.NOT_SEEN: False,
    Outcome.NOISY: None,
    Outcome.UNTRIED: Estimate(),
}


def _plain(name: str, figure: object) -> Estimate | float | bool | None:
    """Returns a figure as `judge` takes it."""
    if isinstance(figure, np.generic):
        figure = figure.item()
    if isinstance(figure, Outcome):
        return _CLAIMS[figure]
    if figure is None or isinstance(figure, Estimate):
        return figure or Estimate()
    if not isinstance(figure, int | float):
        raise SyscostError(
            f"The figure {name!r} must be an estimate, a number or an outcome, and not "
            f"{type(figure).__name__}."
        )
    return Estimate() if (number := Estimate.of(figure).value) is None else number


def finding(
    text: str,
    source: ResultTable,
    *others: ResultTable,
    figures: Callable[..., Mapping[str, object]] | None = None,
    predicted: bool = False,
) -> Markdown:
    """Shows a notebook's main result, and marks it for the site's front page and the terminal.

    It adds whether the result holds, holds with times that are too high, or could not be settled.

    Args:
        text: A sentence or two of Markdown that can stand alone, computed from the runs.
        source, others: The runs behind it, which give it its provenance.
        figures: A function that takes those runs, and returns the estimates, numbers and outcomes
            that the text rests on, by name. A time's name ends in `(ns)`. By default each run is
            judged by the time of its median point.
        predicted: Whether its figures are a model's, which was only fitted to those runs.

    Example:
        >>> def figures(run):
        ...     return {"a call (ns)": run.estimate("ns", call="getpid")}
        >>> calls = sc.Study("reference")["calls"]
        >>> text = f"A call takes {figures(calls)['a call (ns)']} ns."
        >>> finding(text, calls, figures=figures).data.endswith("This holds.*")
        True
    """
    runs = (source, *others)
    if not all(isinstance(run, ResultTable) for run in runs):
        raise SyscostError("finding takes one text, and then the runs that it comes from.")
    if not (figures is None or callable(figures)):
        raise SyscostError(
            "figures must be a function of the runs, so that it can be tried on their quiet rounds."
        )

    def plain_figures(*given: ResultTable) -> Figures:
        assert figures
        return {name: _plain(name, figure) for name, figure in figures(*given).items()}

    judged = judge(runs, plain_figures if figures else None)
    timed = [run for run in runs if isinstance(run, Measurement) and run._run.sampled]
    about = {
        "text": text,
        "provenance": sorted({row.provenance for run in runs for row in run._summary.rows}),
        "predicted": predicted,
        "credits": sorted({run._summary.credit or "" for run in runs} - {""}),
        "hosts": {run._run.identity: host_line(run.host) for run in timed},
        "judged": judged._asdict(),
    }
    remarks = [literal(sentence) for sentence in (judged.remark, *judged.warnings) if sentence]
    remarks += [_AGAIN] if judged.standing == UNSETTLED else []
    shown = f"**Finding.** {text}" + (f"\n\n*{' '.join(remarks)}*" if remarks else "")
    return Markdown(shown, metadata={FINDING: about})
