"""Is the sampler right, precise and quick?"""

import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from statistics import mean, median
from typing import Any

from common import (
    GREGG_READS,
    SPINNER,
    SYSCOST,
    Result,
    beside,
    listed,
    pin_to_workers_cpu,
    sets,
    syscost,
)

REPEATS = 5


def _bare_loop_ns(program: Path, calls: int) -> float:
    """The bare loop has no canary, so loops over 15% above the fastest count as disturbed."""
    command = [str(program), str(calls), str(12_000_000 // calls)]
    loops = list(
        map(float, subprocess.check_output(command, preexec_fn=pin_to_workers_cpu).split())
    )
    limit = 1.15 * min(loops)
    return median(ns for ns in loops if ns < limit)


def _bracketed(
    treated: Callable[[], float], baseline: Callable[[], float], times: int
) -> tuple[list[float], list[float]]:
    """Each treated figure against the baselines on its two sides, and those against each other.

    The machine's clock speed drifts by more than the targets allow, so neighbours in time are
    compared, and the second list shows how much drift is left.
    """
    baselines, figures = [baseline()], []
    for _ in range(times):
        figures.append(treated())
        baselines.append(baseline())
    around = list(pairwise(baselines))
    shifts = [figure / mean(pair) - 1 for figure, pair in zip(figures, around, strict=True)]
    return shifts, [after / before - 1 for before, after in around]


def _shift(what: str, shifts: list[float], drifts: list[float], limit: float) -> Result:
    figure = (
        f"{median(shifts):+.1%}, the median of {len(shifts)} from {min(shifts):+.1%} to "
        f"{max(shifts):+.1%}; A/A from {min(drifts):+.1%} to {max(drifts):+.1%}"
    )
    return Result(what, figure, f"within {limit:.0%}", abs(median(shifts)) <= limit)


def null_syscall() -> Iterator[Result]:
    def sampled_ns() -> float:
        return float(
            syscost("measure", "syscall", *sets(call="invalid"))[0]["rows"][0]["ns"]["value"]
        )

    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "bare_loop"
        subprocess.run(
            ["cc", "-O2", Path(__file__).with_name("bare_loop.c"), "-o", program], check=True
        )
        short = _bracketed(sampled_ns, lambda: _bare_loop_ns(program, 500), 9)
        long = _bracketed(sampled_ns, lambda: _bare_loop_ns(program, 100_000), 3)
    yield _shift("Empty syscall against bare C loops of 500 calls", *short, 0.02)
    with_interrupts = "Against loops of 100,000, which cannot escape interrupts"
    yield _shift(with_interrupts, *long, 0.02)._replace(target="none", met=None)


def _median_half_width(rows: list[dict[str, Any]]) -> float:
    small = [row["overhead"] for row in rows if row["overhead"]["value"] < 0.05]
    return float(median(50 * (estimate["high"] - estimate["low"]) for estimate in small))


def gregg_sweep() -> Iterator[Result]:
    runs = [syscost("measure", "sweep", *sets(reads=GREGG_READS)) for _ in range(REPEATS)]
    seconds, widths = [s for _, s in runs], [_median_half_width(run["rows"]) for run, _ in runs]
    yield Result(
        "33-point sweep, whole command", f"{listed(seconds, '.1f')} s", "20 s", max(seconds) <= 20
    )
    yield Result(
        "Its median interval under 5% overhead",
        f"±{listed(widths, '.2f')} points",
        "±0.5",
        max(widths) <= 0.5,
    )
    bare = [syscost("measure", "sweep", *sets(reads=GREGG_READS, work=0))[0] for _ in range(2)]
    yield Result(
        "The same with work=0",
        f"±{listed((_median_half_width(run['rows']) for run in bare), '.2f')} points",
    )


def quiet_runs() -> Iterator[Result]:
    sweeps = [
        syscost("measure", "sweep", *sets(reads=GREGG_READS, treatment="none"))[0]
        for _ in range(10)
    ]
    runs = sweeps + [syscost("measure", "syscall")[0] for _ in range(10)]
    warned = sum(any(w.startswith("Noise") for w in run["warnings"]) for run in runs)
    yield Result(
        "Quiet runs that warn of noise",
        f"{warned} of {len(runs)}",
        "1 in 10",
        warned <= len(runs) / 10,
    )


def _flush_cost() -> float:
    return float(
        syscost("measure", "sweep", *sets(reads=0, hot_pages=256))[0]["rows"][0]["added_ns"][
            "value"
        ]
    )


def _flush_cost_beside_spinner() -> float:
    with beside(SPINNER):
        return _flush_cost()


def spinner() -> Iterator[Result]:
    shifts, drifts = _bracketed(_flush_cost_beside_spinner, _flush_cost, REPEATS)
    yield _shift("Flush cost beside a spinner on its core", shifts, drifts, 0.05)


def interrupt() -> Iterator[Result]:
    delays = []
    for after_s in (5.0, 8.3, 11.6, 15.9):
        command = [*SYSCOST, "measure", "sweep", *sets(reads=GREGG_READS)]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as sweep:
            time.sleep(after_s)
            sweep.send_signal(signal.SIGINT)
            sent = time.monotonic()
            sweep.wait()
            delays.append(time.monotonic() - sent)
    yield Result(
        "Ctrl-C to exit, results printed", f"{listed(delays, '.2f')} s", "1 s", max(delays) <= 1
    )
