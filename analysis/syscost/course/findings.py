"""`finding`: a notebook's main result, which a site repeats on its front page."""

from IPython.display import Markdown

from syscost.api.measurement import Measurement
from syscost.api.results import Results
from syscost.errors import SyscostError
from syscost.host.facts import host_line

# The key that marks such an output, in the metadata of its Markdown.
FINDING = "syscost_finding"


def finding(text: str, source: Results, *others: Results, predicted: bool = False) -> Markdown:
    """Shows a notebook's main result, and marks it for the site's front page and the terminal.

    Args:
        text: A sentence or two of Markdown that can stand alone, computed from the runs.
        source, others: The runs behind it, which give it its provenance.
        predicted: Whether its figures are a model's, which was only fitted to those runs.

    Example:
        >>> calls = sc.Study("reference")["calls"]
        >>> shown = finding(f"A call takes {calls.estimate('ns', call='getpid')} ns.", calls)
    """
    runs = (source, *others)
    if not all(isinstance(run, Results) for run in runs):
        raise SyscostError("finding takes one text, and then the runs that it comes from.")
    timed = [run for run in runs if isinstance(run, Measurement) and run._run.sampled]
    about = {
        "provenance": sorted({row.provenance for run in runs for row in run._summary.rows}),
        "predicted": predicted,
        "credits": sorted({run._summary.credit or "" for run in runs} - {""}),
        # A site knows its own runs by when they were made.
        "hosts": {str(run._run.created): host_line(run.host) for run in timed},
    }
    return Markdown(f"**Finding.** {text}", metadata={FINDING: about | {"text": text}})
