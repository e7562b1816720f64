"""The summary of sysbench, whose events stand for requests."""

import math
import re

from syscost.readers import prompts
from syscost.readers.numbers import FIGURE, read_figure
from syscost.readers.report import Report
from syscost.readers.text import Text
from syscost.readers.throughput import HELD_RATE, throughput_report
from syscost.readers.tool_runs import ToolRun

MARK = re.compile(r"^total number of events: ")
# Version 1.1 calls the total time "time elapsed".
_VALUES = {
    "Number of threads": "threads",
    "total time": "elapsed_s",
    "time elapsed": "elapsed_s",
    "total number of events": "requests",
}
_PARAMETERS = {
    "threads": r"Number of threads: ([0-9]++)",
    HELD_RATE: r"Target transaction rate: ([0-9]++)",
    "test": r"(?:Running )?(CPU|memory|SQL|File) (?:speed|statistics|operations)\b",
    "prime limit": r"Prime numbers limit: ([0-9]++)",
    "block size": r"[Bb]lock size:? ([0-9]\S*+)",
    "operation": r"(?:operation:|Doing) (read$|write$|none$|(?:random|sequential) \S++)",
    "scope": r"scope: (global|local)$",
}
_PATTERNS = {name: re.compile(pattern) for name, pattern in _PARAMETERS.items()}
_OPTIONS = {
    HELD_RATE: ("--rate|--tx-rate", "0"),
    "tables": ("--tables", "1"),
    "table size": ("--table[-_]size", "10000"),
}
_SCRIPT = re.compile(r"\b(?:oltp|select_random)_[a-z_]++(?=\.lua| |$)")
_RATE = re.compile(
    rf"(?:events per second: |events/s \(eps\): |(?:transactions|Total operations): [0-9]++ \( ?)"
    rf"({FIGURE})"
)
_LATENCY = re.compile(rf"(min|avg|max|[0-9]++th percentile): ({FIGURE})(?:ms)?$")


def _runs(text: Text) -> list[ToolRun]:
    given = prompts.parameters(text, "sysbench", _OPTIONS)
    for script in _SCRIPT.findall(" ".join(prompts.arguments(text, "sysbench")[-1:])):
        given["script"] = script
    runs: list[ToolRun] = []
    run, stated_rate = ToolRun(parameters=dict(given)), None
    latencies: dict[str, float] = {}
    for number, line in enumerate(text.lines, 1):
        key, _, word = line.partition(": ")
        if line.startswith("Running the test with"):
            run = ToolRun(parameters=dict(given))
        run.parameters |= {
            n: found[1] for n, own in _PATTERNS.items() if (found := own.match(line))
        }
        if key in _VALUES:
            run.values[_VALUES[key]] = read_figure(word.removesuffix("s"))
        elif rate := _RATE.match(line):
            stated_rate = read_figure(rate[1])
        elif runs and (latency := _LATENCY.match(line)):
            latencies[name := f"{latency[1]} latency"] = read_figure(latency[2])
            order = (name,) if "percentile" in name else ("min latency", "avg latency")
            runs[-1].check_order(latencies, *order, "max latency", rounding=0.01)
        if "requests" in run.values:
            if "elapsed_s" not in run.values:
                raise ValueError("it has a number of events, and no total time above it")
            events, elapsed_s = run.values["requests"], run.values["elapsed_s"]
            run.values["requests_per_s"] = per_s = events / elapsed_s if elapsed_s else math.inf
            # The time includes starting the threads, which the stated rate leaves out.
            if stated_rate is not None and elapsed_s > 0.1:
                run.check_close("rate", stated_rate, "its events and time", per_s, 0.01)
            run.end = number
            runs.append(run)
            run, stated_rate, latencies = ToolRun(parameters=dict(given)), None, {}
    return runs


def read(text: Text) -> Report | None:
    if not text.has("number of events:"):
        return None
    return throughput_report("sysbench", text, _runs(text), "events")
