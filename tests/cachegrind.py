"""Runs the same reads through cachegrind and through the simulator."""

import subprocess
import time
from pathlib import Path

import numpy as np

from syscost.simulator.machine import CacheLevel, Geometry, Simulator, cache


def build_subject(folder: Path) -> Path:
    source = Path(__file__).parent / "subjects" / "cachegrind_subject.c"
    flags = ["-O2", "-g", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *flags, source, "-o", folder / "subject"], check=True)
    return folder / "subject"


def with_cachegrind(
    subject: Path, work: tuple[int, int, int], l1: tuple[int, int], llc: tuple[int, int]
) -> tuple[list[int], float]:
    """The reads and the misses at each level, and the seconds taken. Caches are (bytes, ways)."""
    out = subject.with_name("counts")
    geometry = [f"--{name}={size},{ways},64" for name, (size, ways) in (("D1", l1), ("LL", llc))]
    tool = ["valgrind", "--tool=cachegrind", "--cache-sim=yes", f"--cachegrind-out-file={out}"]
    started = time.perf_counter()
    subprocess.run([*tool, *geometry, subject, *map(str, work)], check=True, capture_output=True)
    seconds = time.perf_counter() - started

    totals, function, events = dict.fromkeys(("Dr", "D1mr", "DLmr"), 0), "", []
    for line in out.read_text().splitlines():
        if line.startswith("events:"):
            events = line.split()[1:]
        elif line.startswith("fn="):
            function = line[3:]
        elif function == "subject" and line[:1].isdigit():
            counts = dict(zip(events, map(int, line.split()[1:]), strict=False))
            totals = {name: total + counts.get(name, 0) for name, total in totals.items()}
    return list(totals.values()), seconds


def with_simulator(
    work: tuple[int, int, int], l1: tuple[int, int], llc: tuple[int, int]
) -> tuple[list[int], float]:
    reads, size, random_every = work
    mixed = np.arange(reads // random_every, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> 32
    starts = (mixed * mixed >> 16) % (size // 64 - random_every)
    addresses = 64 * (starts[:, None] + np.arange(random_every, dtype=np.uint64)).ravel()

    absent = CacheLevel(0, 1, 0)
    geometry = Geometry("two caches", (cache(*l1, 1), absent, cache(*llc, 1)), (absent,) * 2, 1, 1)
    started = time.perf_counter()
    simulator = Simulator(geometry, translate=False)
    simulator.read(addresses)
    seconds = time.perf_counter() - started
    counts = simulator.take_counts()
    return [counts["reads"], counts["misses"][0], counts["misses"][2]], seconds
