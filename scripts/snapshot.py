"""Writes out every kind of result on recorded runs, so that two versions of the code can be diffed.

Each result gets a folder, with a file for its JSON, text, HTML, chart specification and each public
attribute. Nothing is measured, so the same code always writes the same files.

Usage: snapshot.py OUT [FOLDER]...

A FOLDER is a further study, or holds further output of other tools.
"""

import inspect
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import syscost as sc
from syscost import course

CHECKOUT = Path(__file__).resolve().parents[1]
FIXTURES = CHECKOUT / "tests" / "fixtures"
# A file's name, and how to make what goes in it.
Cases = Iterator[tuple[str, Callable[[], Any]]]


def run_cases(folder: Path) -> Cases:
    """Yields each run, probe and trial in a folder, and what can be made of one alone."""
    for path in sorted([*folder.glob("*.parquet"), *folder.glob("cells/*.parquet")]):
        name, run = path.stem, sc.load(path)
        yield name, partial(sc.load, path)
        yield f"{name}.counters", partial(getattr, run, "counters")
        yield f"{name}.compared", partial(sc.compare, run, run)
        if isinstance(run, sc.Probe):
            yield f"{name}.read", partial(sc.read, path)
            yield f"{name}.bill", partial(sc.bill, run)
            yield f"{name}.predicted", partial(sc.predict, "published:gregg", run)
            for part in ("overhead", "calls", "memory"):
                yield f"{name}.{part}", partial(run.chart, part)
        elif isinstance(run, sc.Trial):
            yield f"{name}.faults", partial(run.chart, "treated_faults")
        else:
            for x in list(run.table.columns)[1:3]:
                yield f"{name}.by-{x}", partial(run.chart, "ns", x)


def study_cases(folder: Path) -> Cases:
    """Yields the results that take several runs of one study."""
    runs = {path.stem: sc.load(path) for path in sorted(folder.glob("*.parquet"))}
    reach, jump, calls = runs["reach"], runs["jump"], runs["calls"]
    model = sc.fit(*(runs[name] for name in ("flush", "seccomp", "hot-pages", "mixed", "reach")))
    yield "model", lambda: model
    yield "kpti", partial(sc.kpti_curves, "published", model)
    workload = {"syscalls_per_s": 1e5, "page_faults_per_s": 1e4, "hot_pages": 32, "wss": "8MiB"}
    yield "prediction", partial(model.predict, **workload)
    yield "sliders", model.predict(**workload).sliders
    formula = sc.fit(runs["seccomp"], formula="ns ~ reads")
    yield "formula", lambda: formula
    yield "formula.predicted", partial(formula.predict, reads=100)
    yield "formula.categories", partial(sc.fit, calls, formula="ns ~ call")
    for name in sorted(runs.keys() & {"jump", "tables", "hot-pages", "wss", "wss-flush", "calls"}):
        yield f"{name}.explained", partial(sc.explain, runs[name], reach=reach)
    yield "jump.marked", partial(jump.chart, "refill_ns", "bytes_between_calls", reach=reach)
    yield "jump.zoomed", partial(jump.chart, zoom=True)
    yield "jump.panels", partial(jump.panels, "overhead", "refill_ns", sliders="treatment")
    yield "recovery", partial(runs["pollution"].chart, x="after_ns", footprint="128KiB")
    yield "fleet", partial(sc.fleet, folder)
    yield "bill", partial(sc.bill, calls, FIXTURES / "outputs" / "perf-plain.txt")
    times = {call: calls.estimate("ns", call=call) for call in calls.table["call"]}
    yield "intervals", partial(course.intervals_chart, times, "Calls", calls)
    yield "intervals.log", partial(course.intervals_chart, times, "Calls", calls, log=True)
    yield "blocks", partial(course.blocks_chart, calls.samples, "Blocks", calls)


def output_cases(folder: Path) -> Cases:
    """Yields the reading and the comparison of each file of another tool's output."""
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        name = "-".join(path.relative_to(folder).parts)
        if path.name not in ("README.md", "expected.json"):
            yield f"{name}.read", partial(sc.read, path)
            yield f"{name}.compared", partial(sc.compare, path)
            yield f"{name}.predicted", partial(sc.predict, "published:gregg", path)


def command(*words: str) -> str:
    """Returns what a command prints without the C kernels, which would measure something."""
    script = "import sys; sys.modules['syscost._kernels'] = None; import syscost.__main__"
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    return done.stdout + done.stderr


def shipped_cases() -> Cases:
    """Yields the results that need only what ships with syscost, or its fixtures."""
    for path in sorted(FIXTURES.glob("*model-format-*.json")):
        yield path.stem, partial(sc.load_model, path)
    untreated, treated = "published:gregg-nopti", "published:gregg-nopcid"
    yield "gregg.compared", partial(sc.compare, untreated, treated)
    yield "gregg.explained", partial(sc.explain, treated, baseline=untreated)
    yield "gregg.model", partial(sc.load_model, "published:gregg")
    yield "gregg.no-pti", partial(sc.predict, "published:gregg", syscalls_per_s=1e5, pti=False)
    boots = sc.load_boots("reference")
    yield "boots", lambda: boots
    yield "boots.compared", boots.compare
    yield "boots.bill", partial(sc.bill, boots.run("nopti"), boots=boots)
    timings = sc.compare(FIXTURES / "outputs" / "hyperfine.json")
    yield "timings.ns", partial(timings.chart, "treated_ns")
    flushes, compiles = sc.published("invpcid-flushes"), sc.published("invpcid-compiles")
    yield "invpcid.flushes", partial(course.flush_cost_chart, flushes)
    yield "invpcid.compiles", partial(course.compile_chart, compiles)
    yield "invpcid.break-even", partial(course.break_even_chart, flushes, 256, 20)
    for name, flags in itertools.product(("doctor", "reboots"), ([], ["--json"])):
        yield "".join([name, *flags]), partial(command, name, *flags)


def as_text(value: Any) -> str:
    if isinstance(value, pd.DataFrame):
        return f"{list(value.columns)}, {len(value)} rows\n{value.head(200).to_csv()}"
    return repr(value)


def parts_of(result: Any) -> Iterator[tuple[str, str]]:
    """Yields each form that a result takes, after the ending of its file's name."""
    if isinstance(result, str):
        yield "txt", result
        return
    if hasattr(result, "to_dict"):
        yield "chart.json", json.dumps(result.to_dict(), indent=1, sort_keys=True)
        return
    yield "txt", repr(result)
    yield "html", result._repr_html_()
    with suppress(sc.SyscostError):
        yield "md", result.format_table()
    if hasattr(result, "to_json"):
        yield "json", json.dumps(result.to_json(), indent=1, sort_keys=True)
    for name in (name for name in dir(result) if not name.startswith("_")):
        with suppress(sc.SyscostError):
            value = getattr(result, name)
            yield name, "a method" if inspect.ismethod(value) else as_text(value)
    if isinstance(result, sc.Model | sc.FormulaModel):
        with tempfile.NamedTemporaryFile() as file:
            result.save(file.name)
            saved = json.loads(Path(file.name).read_bytes())
            yield "saved", json.dumps(saved, indent=1, sort_keys=True)
    if hasattr(result, "chart"):
        yield from parts_of(result.chart())


def write(folder: Path, cases: Cases) -> None:
    for name, make in cases:
        (folder / name).mkdir(parents=True)
        try:
            for part, text in parts_of(make()):
                (folder / name / part).write_text(text, encoding="utf-8")
        except sc.SyscostError as error:
            (folder / name / "refusal").write_text(str(error), encoding="utf-8")


def main(out: Path, *others: Path) -> None:
    os.environ["COLUMNS"] = "100"
    write(out / "shipped", shipped_cases())
    write(out / "fixtures", run_cases(FIXTURES))
    ours = [CHECKOUT / "data" / "reference", FIXTURES / "contended-study", FIXTURES / "outputs"]
    for folder in [*ours, *others]:
        if any(folder.glob("*.parquet")):
            write(out / folder.name, itertools.chain(run_cases(folder), study_cases(folder)))
        else:
            write(out / folder.name, output_cases(folder))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
