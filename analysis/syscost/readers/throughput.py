"""What load generators have in common: runs that each give a number of requests per second."""

from collections.abc import Sequence

from syscost.readers.failures import Cause
from syscost.readers.report import Group, Report, Timing, Values, group_of
from syscost.readers.text import Text
from syscost.readers.tool_runs import ToolRun, note_failures, report_of_runs

# The parameter that holds the rate at which a tool was told to send requests.
HELD_RATE = "held rate"


def request_timings(runs: Sequence[Values]) -> dict[str, Timing]:
    """Such a tool may run for a set time, so the time that can differ is that of one request."""
    rates = [run.get("requests_per_s", 0) for run in runs]
    return {"request_s": Timing.of([1 / rate for rate in rates])} if all(rates) else {}


def check_rate(run: ToolRun, rounding_s: float) -> None:
    """Warns if a run's count, rate and duration do not fit together."""
    values = run.values
    if values.keys() >= {"requests", "elapsed_s"} and values.get("requests_per_s"):
        implied = values["requests"] / values["requests_per_s"]
        run.check_close("duration", values["elapsed_s"], "its count and rate", implied, rounding_s)


def _group(runs: list[ToolRun]) -> Group:
    each = [run.values for run in runs]
    return Group(group_of(each).values, request_timings(each))


def throughput_report(
    tool: str, text: Text, runs: Sequence[ToolRun], unit: str = "requests"
) -> Report | None:
    """Returns the report of a load generator's runs. `unit` is its own word for requests."""
    if not runs:
        return None
    warnings = note_failures(text.lines, runs, [Cause.BENCHMARK])
    for run in runs:
        run.check_work(unit, run.values.get("requests"), run.values.get("requests_per_s"))
        if run.parameters.get(HELD_RATE) == "0":
            del run.parameters[HELD_RATE]
        run.is_held |= HELD_RATE in run.parameters
    if any(run.is_held for run in runs):
        warnings.append(f"{tool} was held to a fixed rate, so its rate cannot show an overhead.")
    return report_of_runs(tool, runs, _group, warnings, headline="requests_per_s")
