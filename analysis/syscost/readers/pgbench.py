"""The summary of PostgreSQL's pgbench, whose transactions stand for requests."""

import re
from dataclasses import dataclass, field, replace

from syscost.readers import prompts
from syscost.readers.failures import Failure
from syscost.readers.numbers import FIGURE, read_figure, read_number
from syscost.readers.report import Report
from syscost.readers.text import Text
from syscost.readers.throughput import HELD_RATE, check_rate, throughput_report
from syscost.readers.tool_runs import ToolRun

# A run that processed nothing prints no rate.
MARK = re.compile(rf"(?:^|: )tps = {FIGURE}|actually processed: 0\b")
_TPS = re.compile(rf"(?:^|: )tps = ({FIGURE})(?: \((\w++(?: \w++)?)|$)")
_FIELD = re.compile(r"([a-z ]++)[:=] (.++)")
_VALUES = {
    "number of clients": "connections",
    "duration": "elapsed_s",
    "number of transactions actually processed": "requests",
    "number of failed transactions": "failed_requests",
}
_PARAMETERS = {
    "transaction type": "test",
    "scaling factor": "scale",
    "query mode": "query mode",
    "number of clients": "clients",
    "number of threads": "threads",
}
_OPTIONS = {HELD_RATE: ("-R|--rate", "0")}
_CUT_SHORT = "the run did not last for the duration that pgbench was asked for and prints"


@dataclass
class _Summary(ToolRun):
    # The whole numbers or decimals on each line, by the line's name.
    fields: dict[str, list[float]] = field(default_factory=dict)

    def first(self, name: str) -> float:
        return next(iter(self.fields.get(name, ())), 0.0)

    def add(self, name: str, words: str) -> None:
        self.fields[name] = [
            read_number(w) for w in re.findall(r"[0-9]{1,18}(?:[.,][0-9]{1,9})?", words)
        ]
        if name in _VALUES and words[0].isdigit():
            self.values[_VALUES[name]] = self.first(name)
        if name in _PARAMETERS:
            self.parameters[_PARAMETERS[name]] = words.strip("<>")
        self.is_held |= name == "rate limit schedule lag"

    def check(self) -> None:
        """Checks the figures above a rate against it and each other."""
        check_rate(self, self.first("initial connection time") / 1000)
        failed = self.first("number of failed transactions")
        done, *asked = self.fields.get("number of transactions actually processed") or [0]
        if asked and done + failed + self.first("number of transactions skipped") < asked[0]:
            self.failure = Failure(
                f"was aborted, and did not finish: it processed only {done:,.0f} of "
                f"{asked[0]:,.0f} transactions"
            )
        elif failed:
            self.warnings.append("Some of pgbench's transactions failed. Its rate leaves them out.")
        # With no deviation beside it, the latency was worked out from the rate, and not measured.
        latency_ms, clients = self.first("latency average"), self.first("number of clients")
        if latency_ms and clients and not (failed or self.is_held or self.first("latency stddev")):
            implied = 1000 * clients / (self.values["requests_per_s"] or 1)
            self.check_close("latency in ms", latency_ms, "its clients and rate", implied, 0.001)


def _runs(text: Text) -> list[_Summary]:
    given = prompts.parameters(text, "pgbench", _OPTIONS)
    runs: list[_Summary] = []
    run, previous = _Summary(parameters=dict(given)), ""
    for number, line in enumerate(text.lines, 1):
        tps = _TPS.search(line)
        # Before version 14 a second line gives the rate without connecting, as is usual since.
        if tps and runs and "(excluding" in line and "(including connections" in previous:
            runs[-1].values["requests_per_s"] = read_figure(tps[1])
        elif tps:
            run.values["requests_per_s"] = read_figure(tps[1])
            if tps[2] in ("without initial", "including reconnection"):
                run.parameters["reconnecting"] = "off" if "without" in tps[2] else "on"
            run.check()
        elif runs and "Run was aborted" in line:
            runs[-1].end = number
        elif found := _FIELD.fullmatch(line):
            run.add(found[1].strip(), found[2][:200])
        if "requests_per_s" in run.values or run.values.get("requests") == 0:
            script = run.parameters.get("test", runs[-1].label if runs else "")
            runs.append(replace(run, label=script, end=number))
            run = _Summary(parameters=dict(given))
        previous = line
    return runs


def read(text: Text) -> Report | None:
    if not text.has("tps =", "actually processed:"):
        return None
    report = throughput_report("pgbench", text, _runs(text), "transactions")
    if report is None:
        return None
    # With one group, its values are also the report's.
    for group in report.groups.values():
        if group.failure and group.values.pop("elapsed_s", None):
            report.unknown["elapsed_s"] = _CUT_SHORT
    return report
