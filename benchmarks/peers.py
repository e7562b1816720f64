"""The null syscall by syscost and by its peers, in turn: quiet, and beside two neighbours."""

import math
import random
import re
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import median, stdev
from typing import NamedTuple

from common import (
    SPINNER,
    SYSCOST,
    Result,
    beside,
    listed,
    pin_to_workers_cpu,
    sets,
    streamer,
    syscost,
)

REPEATS = 9
_TURNS_WITH_PERF, _FEWEST_QUIET = 15, 5
# Starting Python and printing the result.
_UNBUDGETED_S = 0.3
_OURS, _PERF = "syscost", "perf bench"


class Timing(NamedTuple):
    ns: float
    wall_s: float
    cycles: float = math.nan
    conditions: str = ""


def _printed(command: Sequence[str], pattern: str) -> tuple[float, float]:
    """Peers run on the CPU that our worker takes."""
    started = time.monotonic()
    output = subprocess.check_output(
        command, stderr=subprocess.STDOUT, text=True, preexec_fn=pin_to_workers_cpu
    )
    found = re.search(pattern, output)
    assert found, output
    return float(found[1]), time.monotonic() - started


def _syscost(budget_s: float = 3) -> Timing:
    run, wall_s = syscost("measure", "syscall", *sets(call="getppid"), "--budget", budget_s)
    (row,) = run["rows"]
    return Timing(row["ns"]["value"], wall_s, row["cycles"]["value"], row["conditions"])


def _perf() -> Timing:
    microseconds, wall_s = _printed(["perf", "bench", "syscall", "basic"], r"([\d.]+) usecs/op")
    return Timing(1000 * microseconds, wall_s)


def _stress_ng() -> Timing:
    """It has no bare getppid on every CPU. Its nearest is a write of 4 KiB to /dev/null."""
    command = ["stress-ng", "--null", "1", "--timeout", "1", "--metrics-brief"]
    mib_per_s, wall_s = _printed(command, r"([\d.]+) MB per sec")
    return Timing(1e9 * 4096 / 2**20 / mib_per_s, wall_s)


def _lmbench() -> Timing:
    """It is told how long to time for, since on a busy host it takes long to find that out."""
    command = ["env", "ENOUGH=100000", "lat_syscall", "null"]
    microseconds, wall_s = _printed(command, r"([\d.]+) microseconds")
    return Timing(1000 * microseconds, wall_s)


_PEERS: dict[str, tuple[str, Callable[[], Timing]]] = {
    _PERF: ("perf", _perf),
    "stress-ng": ("stress-ng", _stress_ng),
    "lmbench": ("lat_syscall", _lmbench),
}


def _take_turns(tools: dict[str, Callable[[], Timing]]) -> dict[tuple[str, str], list[Timing]]:
    """Every tool in every condition in each pass, so that the host's drift falls on all."""
    timings = defaultdict(list)
    with streamer() as streaming:
        neighbours = {"quiet": [], "spinner": SPINNER, "streamer": streaming}
        for repeat in range(REPEATS):
            turns = [(tool, condition) for tool in tools for condition in neighbours]
            # A peer beside a neighbour is slow, and so far off that three runs show it.
            turns = [t for t in turns if t[0] == _OURS or t[1] == "quiet" or repeat % 3 == 0]
            for tool, condition in random.sample(turns, len(turns)):
                with beside(neighbours[condition]):
                    timings[tool, condition].append(tools[tool]())
    return timings


def peers() -> Iterator[Result]:
    tools: dict[str, Callable[[], Timing]] = {_OURS: _syscost}
    for name, (program, run) in _PEERS.items():
        if shutil.which(program):
            tools[name] = run
        else:
            yield Result(name, f"unknown: {program} is not on the PATH")
    timings = _take_turns(tools)
    ns = {key: [timing.ns for timing in runs] for key, runs in timings.items()}
    wall_s = {key: median(timing.wall_s for timing in runs) for key, runs in timings.items()}
    for (tool, condition), values in sorted(ns.items()):
        yield Result(
            f"{tool}, {condition}",
            f"{median(values):,.0f} ns, sd {stdev(values):.1f}, from runs of "
            f"{wall_s[tool, condition]:.1f} s that gave {listed(sorted(values), '.0f')}; "
            f"{median(values) / median(ns[_OURS, 'quiet']) - 1:+.1%} on our quiet figure",
        )
    cycles = sorted(timing.cycles for timing in timings[_OURS, "quiet"])
    yield Result("Our quiet runs in cycles, which the clock cannot move", listed(cycles, ".0f"))
    for condition in ("spinner", "streamer"):
        shift = median(ns[_OURS, condition]) / median(ns[_OURS, "quiet"]) - 1
        yield Result(f"Ours beside the {condition}", f"{shift:+.1%}", "5%", abs(shift) <= 0.05)


def against_perf() -> Iterator[Result]:
    """The two take turns, and ours gets the wall time that perf has just taken."""
    if not shutil.which("perf"):
        yield Result(_PERF, "unknown: perf is not on the PATH")
        return
    ours, theirs = [], []
    for _ in range(_TURNS_WITH_PERF):
        theirs.append(_perf())
        ours.append(_syscost(round(theirs[-1].wall_s - _UNBUDGETED_S, 2)))
    quiet = [timing for timing in ours if timing.conditions == "quiet"]
    for name, runs in ((_PERF, theirs), ("Ours", ours)):
        figure = listed(sorted(timing.ns for timing in runs), ".0f")
        yield Result(f"{name}, ns, in {median(t.wall_s for t in runs):.1f} s each", figure)
    yield Result("Our runs that were not quiet", f"{len(ours) - len(quiet)} of {len(ours)}")

    def spread(runs: list[Timing]) -> float:
        return stdev(timing.ns for timing in runs) / stdev(timing.ns for timing in theirs)

    yield Result("The spread of all our runs, over perf's", f"{spread(ours):.2f}")
    if len(quiet) < _FEWEST_QUIET:
        yield Result("The spread of our quiet runs", "unknown: too few", "a third", False)
        return
    cycles, perfs = [t.cycles for t in quiet], [t.ns for t in theirs]
    in_cycles = stdev(cycles) / median(cycles) / (stdev(perfs) / median(perfs))
    figure = f"{spread(quiet):.2f} in ns, and {in_cycles:.2f} in cycles"
    is_met = spread(quiet) <= 1 / 3 or in_cycles <= 1 / 5
    yield Result("That of our quiet runs", figure, "a third, or a fifth in cycles", is_met)
    high = max(t.cycles for t in quiet) / min(t.cycles for t in quiet) - 1
    yield Result("Their most cycles over their fewest", f"{high:+.1%}", "5%", high <= 0.05)


def start_up() -> Iterator[Result]:
    def median_ms(command: list[str]) -> float:
        times = []
        for _ in range(21):
            started = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            times.append(1000 * (time.perf_counter() - started))
        return median(times)

    bare, imported = (median_ms([sys.executable, "-c", code]) for code in ("", "import syscost"))
    figure = f"{imported:.0f} ms, of which Python itself takes {bare:.0f}"
    yield Result("`import syscost`, whole process", figure, "50 ms", imported < 50)
    helped = median_ms([*SYSCOST, "--help"])
    yield Result("`syscost --help`", f"{helped:.0f} ms", "200 ms", helped < 200)
