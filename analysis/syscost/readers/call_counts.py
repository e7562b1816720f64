"""What the tracers have in common: syscalls counted by name, in a run that they slowed."""

import statistics
from collections import Counter
from collections.abc import Sequence

from syscost.readers import prompts
from syscost.readers.failures import Cause, failure_in
from syscost.readers.report import Report
from syscost.readers.text import Text
from syscost.readers.tool_runs import unlike_runs

ONLY_SOME = (
    "{tool} was given a filter such as -e, and counted only some of the calls. "
    "The count, and any rate or prediction from it, is a lower bound."
)
_NO_TIME = (
    "{tool} slows the program, and its seconds are only those inside calls; "
    "add GNU time's output for an untraced run of the same work"
)
# Stands for the calls that a total has and its rows do not.
UNLISTED = ""


def cut_short(text: Text) -> list[str]:
    """Returns a warning for each traced run that died, and so made only some of its calls."""
    return [
        f"A run {failure.reason}. Take care with its figures."
        for failure in filter(None, map(failure_in, text.lines))
        if failure.cause is Cause.DIED
    ]


def counts_report(
    tool: str, runs: Sequence[Counter[str]], commands: Sequence[str], warnings: Sequence[str]
) -> Report:
    """The mean of the runs. `commands` holds the tool's arguments, where the text shows them."""
    if not runs:
        raise ValueError("its table has no rows")
    totals = [{"syscalls": run.total()} for run in runs]
    values = {"syscalls": statistics.fmean(run.total() for run in runs)}
    calls: Counter[str] = Counter()
    for run in runs:
        calls.update(run)
    return Report(
        tool,
        values | ({"runs": len(runs)} if len(runs) > 1 else {}),
        dict.fromkeys(("elapsed_s", "cpu_s"), _NO_TIME.format(tool=tool.partition(" -")[0])),
        list(dict.fromkeys([*warnings, *unlike_runs(totals, "syscalls")])),
        calls={name: round(n / len(runs)) for name, n in calls.items() if name != UNLISTED},
        no_rates=prompts.OF_A_CLIENT if any(map(prompts.is_client, commands)) else None,
    )
