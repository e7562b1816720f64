"""Is the sampler right, precise and quick?"""

import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from common import GREGG_READS, SYSCOST, Result, listed, pin_to_workers_cpu, sets, syscost

REPEATS = 5


def _bare_loop_ns(program: Path) -> list[float]:
    runs = (subprocess.check_output(program, preexec_fn=pin_to_workers_cpu) for _ in range(400))
    return [float(output) for output in runs]


def null_syscall() -> Iterator[Result]:
    """The bare loop has no canary, so its runs over 15% above the fastest count as disturbed."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "bare_loop"
        subprocess.run(
            ["cc", "-O2", Path(__file__).with_name("bare_loop.c"), "-o", program], check=True
        )
        bare, ours = _bare_loop_ns(program), []
        for _ in range(REPEATS):
            ours.append(
                syscost("measure", "syscall", *sets(call="invalid"))[0]["rows"][0]["ns"]["value"]
            )
            bare += _bare_loop_ns(program)
    quiet = median(ns for ns in bare if ns < 1.15 * min(bare))
    gap = median(ours) / quiet - 1
    figure = (
        f"{gap:+.1%}: {listed(ours, '.0f')} ns against {quiet:.0f} ({median(bare):.0f} unfiltered)"
    )
    yield Result("Empty syscall against a bare C loop", figure, "within 2%", abs(gap) <= 0.02)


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
    added = [row["added_ns"] for run in sweeps for row in run["rows"]]
    covered = sum(estimate["low"] <= 0 <= estimate["high"] for estimate in added)
    figure = f"{covered} of {len(added)} ({covered / len(added):.1%})"
    yield Result("A/A intervals that contain 0", figure, "90%", covered >= 0.9 * len(added))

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


def spinner() -> Iterator[Result]:
    shifts = []
    for _ in range(REPEATS):
        quiet = _flush_cost()
        with subprocess.Popen(
            [sys.executable, "-c", "while True: pass"], preexec_fn=pin_to_workers_cpu
        ) as spinning:
            try:
                shifts.append(_flush_cost() / quiet - 1)
            finally:
                spinning.kill()
    met = max(map(abs, shifts)) <= 0.05
    yield Result(
        "Flush cost beside a spinner on its core", listed(shifts, "+.1%"), "within 5%", met
    )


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
