"""Are the experiments quick, does the switch agree with perf, and do events' costs add?"""

import re
import statistics
import subprocess
from collections.abc import Iterator
from typing import Any

from common import Result, listed, pin_to_workers_cpu, sets, syscost
from syscost.experiments.catalog import EXPERIMENTS

_PERF_LOOPS = 50_000


def default_times() -> Iterator[Result]:
    for name in EXPERIMENTS:
        seconds = [syscost("measure", name)[1] for _ in range(2)]
        yield Result(f"`{name}`", f"{listed(seconds, '.1f')} s", "20 s", max(seconds) <= 20)


def _perf_round_trip_ns(between: str) -> float:
    command = ["perf", "bench", "sched", "pipe", "-l", str(_PERF_LOOPS)]
    command += ["--threaded"] * (between == "threads")
    done = subprocess.run(
        command, capture_output=True, text=True, check=True, preexec_fn=pin_to_workers_cpu
    )
    return float(re.findall(r"([\d.]+) usecs/op", done.stdout)[0]) * 1000


def switch_against_perf() -> Iterator[Result]:
    """Each of our runs lies between two sets of perf's, whose own difference is the A/A."""
    for between in ("threads", "processes"):

        def perf(between: str = between) -> float:
            return statistics.median(_perf_round_trip_ns(between) for _ in range(3))

        errors, drifts, before = [], [], perf()
        for _ in range(9):
            words = sets(between=between, cores=1, wss=0)
            ours = syscost("measure", "switches", *words, "--budget", 4)[0]["rows"][0]["ns"][
                "value"
            ]
            after = perf()
            errors.append(ours / statistics.mean((before, after)) - 1)
            drifts.append(after / before - 1)
            before = after
        error = statistics.median(errors)
        figure = (
            f"{error:+.1%}, the median of {listed(errors, '+.1%')}; A/A {listed(drifts, '+.1%')}"
        )
        yield Result(f"A round trip between {between}", figure, "within 10%", abs(error) <= 0.1)


def _derived(run: dict[str, Any], name: str, **where: str) -> float:
    (figure,) = (f for f in run["derived"] if f["name"] == name and where.items() <= f.items())
    return float(figure["value"])


def additivity() -> Iterator[Result]:
    runs = [syscost("measure", "mixed")[0] for _ in range(3)]
    for rule, what in (("time", "Mixed loops' time"), ("added", "What the flush adds to them")):
        errors = [_derived(run, "median_error", rule=rule) for run in runs]
        yield Result(f"{what}, median error", listed(errors, ".1%"), "10%", max(errors) <= 0.1)
    for name in ("median_error", "worst_error"):
        errors = [_derived(run, name, rule="added_as_syscalls") for run in runs]
        yield Result(f"Every event priced as a syscall, {name}", listed(errors, ".0%"))
    for between in ("threads", "processes"):
        ratios = [_derived(run, "switch_refill", between=between) for run in runs]
        yield Result(f"Refill after a switch between {between}", listed(ratios, "z.2f"))
    yield Result("After a fault", listed((_derived(run, "fault_refill") for run in runs), ".2f"))

    pure = sets(treatment=["flush", "placebo", "none"], syscalls=1, switches=0, faults=1)
    rows = syscost("measure", "mixed", *pure)[0]["rows"]
    for quantity in ("refill_ns", "added_ns"):
        faulting = [row for row in rows if row["faults"] and not row["syscalls"]]
        figures = ", ".join(
            f"{row['treatment']} {row[quantity]['value']:z,.0f}" for row in faulting
        )
        yield Result(f"A fault's {quantity} beside the controls", figures)
