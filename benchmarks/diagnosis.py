"""Does a probe find a program's rates and touched pages, and predict what a flush costs it?"""

import math
import os
import re
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import syscost as sc
from common import SPINNER, Result, beside, listed, syscost
from programs import Program, eight_programs, kinds_of_program, other_programs

_SUBJECT = Path(__file__).parents[1] / "tests" / "subjects" / "probe_subject.c"
_MOST_SECONDS, _FACTOR, _RATE_ERROR = 15, 1.5, 0.15


def _probe(program: Program, treatment: str, rounds: int = 6) -> sc.Probe:
    options: dict[str, Any] = {"load": program.load, "rounds": rounds, "treatment": treatment}
    return sc.probe(program.command, seconds=0.25, progress=False, **options)


def flush_prediction(which: str = "held out") -> Iterator[Result]:
    """The prediction comes from a probe that treats nothing, and a later probe measures it.

    With `seen`, the programs are those that the prediction's form was worked out on.
    """
    near = inside = 0
    with tempfile.TemporaryDirectory() as folder:
        for program in (other_programs if which == "seen" else eight_programs)(Path(folder)):
            first, later = _probe(program, "none", rounds=3), _probe(program, "flush")
            predicted, measured = first.flush, later.measured
            ratio = float(measured) / float(predicted)
            near += 1 / _FACTOR <= ratio <= _FACTOR
            inside += predicted.contains(float(measured))
            yield Result(
                program.name,
                f"{first.values['touched_pages']:.0f} pages; predicted {predicted:.1%}, measured "
                f"{measured:.1%}; {ratio:.2f} times",
            )
    yield Result("Within a factor of 1.5", f"{near} of 8", "6", near >= 6)
    yield Result("Inside the interval", f"{inside} of 8", "7", inside >= 7)


def nginx_refill() -> Iterator[Result]:
    """Does a server pay more for a page when its kernel work or its client fills the caches?"""
    first, last = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        server = eight_programs(Path(folder))[3]
        for size, clients, cpu in [(1000, 16, first), (1000, 400, last), (30_000, 400, first)]:
            (Path(folder) / "page").write_text("x" * size)
            load = f"taskset -c {cpu} {server.load}".replace("-c 16", f"-c {clients}")
            probe = _probe(server._replace(load=load), "flush")
            pages_per_s = math.prod(
                probe.values[n] or 0 for n in ("syscalls_per_s", "touched_pages")
            )
            where = "its own CPU" if cpu == last else "another CPU"
            yield Result(
                f"{size:,} bytes to {clients} clients on {where}",
                f"{probe.measured.map((1e9 / pages_per_s).__mul__):.1f} ns a page",
            )


def touched_pages() -> Iterator[Result]:
    """The truth is the loop's own pages. Its code and stack, a few more, count as error."""
    counts = [20, 50, 100, 400, 1000]
    with tempfile.TemporaryDirectory() as folder:
        subject = str(Path(folder) / "subject")
        subprocess.run(["cc", "-O1", "-pthread", _SUBJECT, "-o", subject], check=True)
        for label, neighbour in (("Alone", []), ("Beside a busy neighbour", SPINNER)):
            with beside(neighbour), beside(neighbour):
                probes = [
                    _probe(Program("", [subject, "touch", str(n)]), "none", rounds=1)
                    for n in counts
                ]
            found = [probe.values["touched_pages"] or 0 for probe in probes]
            met = all(abs(f - n) <= max(0.1 * n, 8) for f, n in zip(found, counts, strict=True))
            what = f"{label}: loops of {listed(counts, 'd')}"
            yield Result(what, listed(found, ".1f"), "10% or 8 pages", met)


def _cpu_s(program: Program) -> float:
    """Returns its CPU time with its output going to a pipe, as it does in a probe."""
    words = ["bash", "-c", 'TIMEFORMAT="%3U %3S"; time "$@"', "-", *program.command]
    done = subprocess.run(words, capture_output=True, check=True)
    return sum(map(float, done.stderr.split()[-2:]))


def _straces_count(program: Program, log: Path) -> int:
    traced = ["strace", "-f", "-c", "-U", "calls,name", "-o", str(log), *program.command]
    subprocess.run(traced, stdout=subprocess.DEVNULL, check=True)
    (calls,) = re.findall(r"(\d+) total", log.read_text())
    return int(calls)


def probe_rates(*only: str) -> Iterator[Result]:
    """Default probes, in fresh processes. `only` are the starts of the programs' names."""
    with tempfile.TemporaryDirectory() as folder:
        for program in kinds_of_program(Path(folder)):
            if only and not program.name.startswith(only):
                continue
            calls = _straces_count(program, Path(folder) / "log")
            before = [_cpu_s(program) for _ in range(3)]
            found, seconds = syscost("probe", then=program.command)
            after = [_cpu_s(program) for _ in range(3)]
            truth = calls / statistics.median([*before, *after])
            a_a = statistics.median(after) / statistics.median(before) - 1
            rate = found["values"]["syscalls_per_s"]
            error = None if rate is None else rate / truth - 1
            yield Result(
                f"{program.name}: rate over strace's {truth:,.0f}",
                "unknown" if error is None else f"{error:+.1%}; A/A of its CPU time {a_a:+.1%}",
                "15%",
                error is not None and abs(error) <= _RATE_ERROR,
            )
            yield Result(
                f"{program.name}: time", f"{seconds:.1f} s", "15 s", seconds <= _MOST_SECONDS
            )
            if found["twins"]:
                predicted, measured = (sc.Estimate(**found[n]) for n in ("predicted", "measured"))
                figures = f"predicted {predicted:.1%}, measured {measured:.1%}; {found['verdict']}"
                yield Result(f"{program.name}: twins under a filter", figures)


BENCHMARKS = (flush_prediction, nginx_refill, touched_pages, probe_rates)
