"""How long does a study take, and in how much memory?"""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from common import SYSCOST, Result, listed, syscost


def _resident_bytes(process: psutil.Process) -> int:
    try:
        return sum(p.memory_info().rss for p in (process, *process.children(recursive=True)))
    except psutil.Error:
        return 0


def study() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        started, peak = time.monotonic(), 0
        command = [*SYSCOST, "study", "--out", folder]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as running:
            process = psutil.Process(running.pid)
            while running.poll() is None:
                peak = max(peak, _resident_bytes(process))
                time.sleep(0.2)
        seconds, finished = time.monotonic() - started, running.returncode == 0
        verdict = json.loads(Path(folder, "manifest.json").read_text())["verdict"]
        quick = [syscost("study", "--quick", "--out", folder)[0]["measuring_s"] for _ in range(2)]
    yield Result("Full study", f"{seconds:.0f} s", "150 s", finished and seconds <= 150)
    yield Result("Its verdict", verdict)
    yield Result(
        "Its peak memory, all processes", f"{peak / 2**30:.2f} GiB", "2 GiB", peak < 2 << 30
    )
    yield Result("Quick study, measuring", f"{listed(quick, '.1f')} s", "30 s", max(quick) <= 30)


def replay() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        _, publishing_s = syscost("publish", "reference", "--out", f"{folder}/site")
        outcome, seconds = syscost("publish", f"{folder}/site", "--out", f"{folder}/replayed")
    same, count = outcome["replay"]["same"], len(outcome["replay"]["compared"])
    yield Result("Publishing the reference study", f"{publishing_s:.0f} s")
    yield Result(
        f"Replaying its {count} notebooks into a new site",
        f"{seconds:.0f} s, {'the same' if same else 'different'}",
        "120 s, the same",
        same and seconds <= 120,
    )
