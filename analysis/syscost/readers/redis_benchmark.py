"""redis-benchmark in its full, -q and --csv layouts. Each of its tests is a group."""

import re

from syscost.readers import prompts
from syscost.readers.delimited import find_table
from syscost.readers.labels import folded
from syscost.readers.numbers import FIGURE, quoted, read_figure, read_number
from syscost.readers.report import Report
from syscost.readers.text import Text
from syscost.readers.throughput import HELD_RATE, check_rate, throughput_report
from syscost.readers.tool_runs import ToolRun

MARK = re.compile(r'[0-9fn] requests per second|^"[^"]++","[0-9i]|^[A-Z_0-9]++,[0-9.]++,')
_TEST = re.compile(r"====== (.+) ======")
_TOTALS = re.compile(r"([0-9]++) requests completed in ([0-9.]++) seconds")
_SETTING = re.compile(
    r"(?P<clients>[0-9]++) parallel clients|(?P<payload>[0-9]++) bytes payload|"
    r"keep alive: (?P<keepalive>[01])|threads: (?P<threads>[0-9]++)|"
    r"multi-thread: (?P<multithreading>yes|no)"
)
_RATE = re.compile(rf"(?:(.+): )?({FIGURE}) requests per second(?:, p50=.*)?")
_LATENCIES = ("avg", "min", "p50", "p95", "p99", "max")
_OPTIONS = {
    "clients": ("-c", "50"),
    "payload": ("-d", "3"),
    "pipeline": ("-P", "1"),
    "keyspace": ("-r", "0"),
    "keepalive": ("-k", "1"),
    "threads": ("--threads", "0"),
    HELD_RATE: ("--rps", "0"),
}
_CSV_HEADER = re.compile(r'(?:^|[,;\t]) ?"?rps"? ?(?:[,;\t]|$)', re.IGNORECASE)
# Before version 6.2 the CSV has no header, and only two columns. Quotes in a name are not escaped.
_CSV_ROW = re.compile(r'"([A-Za-z].*)","([0-9]++\.[0-9]{2}|inf)"((?:,"[^",]++"){6})?')


def _check_latencies(run: ToolRun, figures: dict[str, float]) -> None:
    latencies = {f"{name} latency": figure for name, figure in figures.items()}
    for order in (_LATENCIES[1:], ("min", "avg", "max")):
        run.check_order(latencies, *(f"{name} latency" for name in order), rounding=0.01)


def _from_spreadsheet(text: Text, header: str) -> list[ToolRun]:
    # Other tools' lines, which may stand between the rows, have fewer separators.
    separator = max(",;\t", key=header.count)
    own = (row for row in text.rows if row.count(separator) >= header.count(separator))
    table = find_table(Text(text.name, "\n".join(own)), {"test", "rps"}.issubset)
    if table is None:
        return []
    runs = []
    for row in table.rows:
        run = ToolRun(row.texts.get("test", ""))
        if "rps" not in row.cells:
            raise ValueError(f"its test {quoted(run.label)} has no rps")
        run.values["requests_per_s"] = table.figure(row, "rps")
        runs.append(run)
    return runs


def _from_csv(text: Text) -> list[ToolRun]:
    header = next(filter(_CSV_HEADER.search, text.rows), None)
    runs = []
    for number, line in enumerate(text.lines, 1):
        # With no header, only a name in capitals shows that the row is this tool's.
        if (row := _CSV_ROW.fullmatch(line)) and (header or row[1][0].isupper()):
            runs.append(ToolRun(row[1], {"requests_per_s": read_figure(row[2])}, end=number))
            figures = map(read_figure, re.findall('[^",]+', row[3] or ""))
            _check_latencies(runs[-1], dict(zip(_LATENCIES, figures, strict=False)))
    is_whole = len(runs) >= sum(line.startswith('"') for line in text.lines if "rps" not in line)
    return _from_spreadsheet(text, header) if header and not (runs and is_whole) else runs


def _from_terminal(text: Text) -> list[ToolRun]:
    runs: list[ToolRun] = []
    run, above = ToolRun(), ""
    for number, line in enumerate(text.lines, 1):
        if start := _TEST.fullmatch(line):
            run = ToolRun(start[1])
        elif totals := _TOTALS.fullmatch(line):
            run.values |= {"requests": read_number(totals[1]), "elapsed_s": read_number(totals[2])}
        elif setting := _SETTING.fullmatch(line):
            run.parameters |= {name: v for name, v in setting.groupdict().items() if v}
            if setting["clients"]:
                run.values["connections"] = read_number(setting["clients"])
        elif rate := _RATE.fullmatch(line):
            test = run.label
            run.label = test if rate[1] in (None, "throughput summary") else rate[1]
            run.values["requests_per_s"], run.end = read_figure(rate[2]), number
            check_rate(run, 0.01)
            runs.append(run)
            run = ToolRun(test)
        elif runs and not runs[-1].is_held and above == " ".join(_LATENCIES):
            figures = map(read_figure, re.findall(FIGURE, line))
            _check_latencies(runs[-1], dict(zip(_LATENCIES, figures, strict=False)))
        elif runs and line.startswith("target RPS"):
            runs[-1].is_held = True
        above = line
    return runs


def read(text: Text) -> Report | None:
    runs = _from_terminal(text) if text.has("per second") else []
    runs += _from_csv(text) if text.has("rps", "Rps", "RPS", '","') else []
    given = prompts.parameters(text, "(?:redis|valkey)-benchmark", _OPTIONS) if runs else {}
    for run in runs:
        test = {"test": folded(run.label)} if run.label else {}
        run.parameters = test | given | run.parameters
    return throughput_report("redis-benchmark", text, runs)
