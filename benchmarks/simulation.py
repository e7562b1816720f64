"""Does the simulator agree with cachegrind, and is it quick enough for a notebook?"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nbformat
import pandas as pd

import syscost as sc
from common import Result, listed
from syscost.core.units import KIB, MIB
from syscost.study.execution import notebook_paths

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from cachegrind import build_subject, with_cachegrind, with_simulator

_L1, _LLC = (32 * KIB, 8), (8 * MIB, 16)
_READS = 30_000_000
# Bytes read from, and the length of each streamed stretch.
_PATTERNS = [(48 * KIB, 1), (12 * MIB, 1), (48 * MIB, 1000)]


def cachegrind() -> Iterator[Result]:
    """Cachegrind's start-up is timed on an empty run and taken off."""
    gaps, speeds = [], []
    with tempfile.TemporaryDirectory() as folder:
        subject = build_subject(Path(folder))
        start_up = min(with_cachegrind(subject, (0, MIB, 1), _L1, _LLC)[1] for _ in range(3))
        for size, stretch in _PATTERNS:
            work = (_READS, size, stretch)
            theirs = [with_cachegrind(subject, work, _L1, _LLC) for _ in range(3)]
            ours = [with_simulator(work, _L1, _LLC) for _ in range(3)]
            gaps.append(max(abs(a / b - 1) for a, b in zip(ours[0][0], theirs[0][0], strict=True)))
            speeds.append((min(s for _, s in theirs) - start_up) / min(s for _, s in ours))
    yield Result(
        "Misses against cachegrind's, three patterns", listed(gaps, ".3%"), "1%", max(gaps) <= 0.01
    )
    yield Result(
        "Speed, as a multiple of cachegrind's", listed(speeds, ".1f"), "1", min(speeds) >= 1
    )


def notebook_simulation() -> Iterator[Result]:
    """Runs the notebooks' own cells that simulate."""
    cells = [cell for path in notebook_paths() for cell in nbformat.read(path, 4).cells]
    sources = [c.source for c in cells if c.cell_type == "code" and "sc.simulate" in c.source]
    names: dict[str, Any] = {"sc": sc, "pd": pd, "say": str, "study": sc.Study("live")}
    started = time.perf_counter()
    for source in sources:
        exec(source, names)
    seconds = time.perf_counter() - started
    yield Result(
        f"The notebooks' {len(sources)} simulating cells",
        f"{seconds:.1f} s",
        "15 s",
        bool(sources) and seconds <= 15,
    )
