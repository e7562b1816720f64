"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from syscost.host.limits import CPU_VARIABLE

SYSCOST = [sys.executable, "-m", "syscost"]
SPINNER = [sys.executable, "-c", "while True: pass"]
# The reads per call of Brendan Gregg's KPTI sweep.
GREGG_READS = [
    0,
    1,
    8,
    16,
    32,
    64,
    128,
    256,
    *sorted(n << s for n in (384, 512) for s in range(13)),
][:33]


class Result(NamedTuple):
    what: str
    figure: str
    target: str = "none"
    # None for a figure that is only there to inform.
    met: bool | None = None


def syscost(*words: object, then: Sequence[str] = ()) -> tuple[dict[str, Any], float]:
    """A command's JSON, and its wall time in a fresh process."""
    started = time.monotonic()
    command = [*SYSCOST, *map(str, words), "--json", *(("--", *then) if then else ())]
    done = subprocess.run(command, capture_output=True, check=True)
    return json.loads(done.stdout), time.monotonic() - started


def sets(**settings: object) -> list[str]:
    texts = {n: ",".join(map(str, v)) if isinstance(v, list) else v for n, v in settings.items()}
    return [word for name, text in texts.items() for word in ("--set", f"{name}={text}")]


def listed(values: Iterable[float], spec: str) -> str:
    return ", ".join(format(value, spec) for value in values)


def pin_to_workers_cpu() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


@contextmanager
def streamer() -> Iterator[list[str]]:
    """Yields the command of a neighbour that streams through memory."""
    with tempfile.TemporaryDirectory() as folder:
        program, source = f"{folder}/streamer", Path(__file__).with_name("streamer.c")
        subprocess.run(["cc", "-O2", source, "-o", program], check=True)
        yield [program]


@contextmanager
def beside(command: list[str], cpu: int | None = None) -> Iterator[None]:
    """Keeps a neighbour, if there is one, running on that CPU.

    By default it is on the worker's CPU, and the worker may not move away from it.
    """
    if not command:
        yield
        return
    pin = pin_to_workers_cpu if cpu is None else lambda: os.sched_setaffinity(0, {cpu})
    held = {CPU_VARIABLE: str(max(os.sched_getaffinity(0)))} if cpu is None else {}
    with mock.patch.dict(os.environ, held), subprocess.Popen(command, preexec_fn=pin) as neighbour:
        try:
            yield
        finally:
            neighbour.kill()
