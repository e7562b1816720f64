"""The summary of the HTTP load generator wrk, or of its fork wrk2, once or repeated."""

import re

from syscost.readers import prompts
from syscost.readers.failures import Failure
from syscost.readers.numbers import read_figure, read_number, read_seconds
from syscost.readers.report import Report
from syscost.readers.text import Text
from syscost.readers.throughput import HELD_RATE, check_rate, throughput_report
from syscost.readers.tool_runs import ToolRun

MARK = re.compile(r"^Requests/sec: ")
_TIME = r"([0-9.,]++)(us|ms|s|m|h)"
_START = re.compile(rf"Running (?:{_TIME}|\S++) test @ (\S++)")
_TOTALS = re.compile(r"([0-9]++) requests in ([0-9.,]++)([a-z]++),")
_LOAD = re.compile(r"(?P<threads>[0-9]++) threads and (?P<connections>[0-9]++) connections")
_LATENCY = re.compile(rf"Latency {_TIME} \S++ {_TIME} ")
_PERCENTILE = re.compile(rf"([0-9.]++%) {_TIME}$")
# Only wrk2 prints these, and it always holds a rate. It has no Req/Sec until it has calibrated.
_OF_WRK2 = re.compile(r"Thread calibration: |Latency Distribution \(Hdr|Req/Sec -?nan ")
_OPTIONS = {HELD_RATE: ("-R|--rate", "0")}
# wrk prints the length that it was asked for in whole units, and takes a larger unit from here.
_LEAST_OF_A_UNIT = 0.85


def _check_totals(run: ToolRun, least_s: float, errors: float) -> None:
    """`errors` counts the responses with an error's status, which wrk's rate includes."""
    check_rate(run, 0.01)
    answered, elapsed_s = run.values.get("requests", 0), run.values.get("elapsed_s", least_s)
    if elapsed_s < least_s:
        run.failure = Failure(f"was interrupted after {elapsed_s:g} s, and did not finish")
    elif errors > answered / 2:
        run.failure = Failure(f"failed: {errors:,.0f} of its {answered:,.0f} responses were errors")
    elif failed := run.values.get("failed_requests"):
        run.warnings.append(
            f"wrk saw {failed:,.0f} errors and {answered:,.0f} responses. Its rate counts error "
            "responses too, so it may not be that of real work."
        )


def _runs(text: Text) -> list[ToolRun]:
    runs, given = [], prompts.parameters(text, "wrk2?", _OPTIONS)
    run, least_s, errors = ToolRun(parameters=dict(given)), 0.0, 0.0
    latencies: dict[str, float] = {}
    is_wrk2 = given.get(HELD_RATE, "0") != "0" or bool(prompts.arguments(text, "wrk2"))
    for number, line in enumerate(text.lines, 1):
        key, _, rest = line.partition(": ")
        run.is_held |= is_wrk2 or bool(_OF_WRK2.match(line))
        if start := _START.match(line):
            run = ToolRun(start[3], command=start[3], parameters=dict(given))
            if start[1]:
                units = max(read_number(start[1]) - 0.5, _LEAST_OF_A_UNIT)
                least_s = units * read_seconds("1", start[2])
        elif load := _LOAD.match(line):
            run.parameters |= load.groupdict()
            run.values["connections"] = read_number(load["connections"])
        elif latency := _LATENCY.match(line):
            mean, most = read_seconds(*latency.group(1, 2)), read_seconds(*latency.group(3, 4))
            run.check_order({"mean latency": mean, "max latency": most})
        elif line.startswith("Latency Distribution"):
            latencies = {}
        elif (share := _PERCENTILE.match(line)) and len(latencies) < 10:
            latencies[f"{share[1]} latency"] = read_seconds(share[2], share[3])
            run.check_order(latencies)
        elif totals := _TOTALS.match(line):
            run.values["requests"] = read_number(totals[1])
            run.values["elapsed_s"] = read_seconds(totals[2], totals[3])
            run.values["failed_requests"] = 0
        elif key in ("Non-2xx or 3xx responses", "Socket errors"):
            failed = sum(map(read_number, re.findall("[0-9]+", rest)))
            run.values["failed_requests"] = run.values.get("failed_requests", 0) + failed
            errors = errors if key == "Socket errors" else failed
        elif key == "Requests/sec":
            run.values["requests_per_s"], run.end = read_figure(rest), number
            _check_totals(run, least_s, errors)
            runs.append(run)
            run = ToolRun(run.label, command=run.command, parameters=dict(given))
            least_s, errors, latencies = 0.0, 0.0, {}
    if "requests" in run.values or (run.label and not runs):
        raise ValueError("it stops before its Requests/sec line, so the run did not finish")
    return runs


def read(text: Text) -> Report | None:
    if not text.has("Requests/sec:", " test @ "):
        return None
    runs = _runs(text)
    is_wrk2 = any(run.is_held for run in runs)
    return throughput_report("wrk2" if is_wrk2 else "wrk", text, runs)
