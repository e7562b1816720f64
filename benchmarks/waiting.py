"""How long does a user wait for a lesson to start, or for a long log to be read?"""

import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from jupyter_client.manager import start_new_kernel

from common import Result, listed, syscost
from syscost.study.execution import notebook_paths
from syscost.study.notebooks import code_cells, read_notebook

_REPEATS, _LOG_LINES = 7, 60_000
_VMSTAT = """\
procs -----------memory---------- ---swap-- -----io---- -system-- ------cpu-----
 r  b   swpd   free   buff  cache   si   so    bi    bo   in   cs us sy id wa st"""


def _until_shown(cells: Sequence[str], text: str) -> float:
    """The seconds from Run All in a fresh kernel until an output has that text."""
    manager, client = start_new_kernel()
    try:
        started = time.monotonic()
        for source in cells:
            client.execute(source)
        while text not in str(client.get_iopub_msg(timeout=60)["content"].get("data")):
            pass
        return time.monotonic() - started
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def tour_start() -> Iterator[Result]:
    tour = [cell.source for cell in code_cells(read_notebook(notebook_paths()[0]))]
    turns = [
        (_until_shown(["import pandas", "'done'"], "done"), _until_shown(tour, "Measuring"))
        for _ in range(_REPEATS)
    ]
    pandas, ours = map(median, zip(*turns, strict=True))
    figure = f"{ours:.2f} s, where importing pandas takes {pandas:.2f} s"
    yield Result("From Run All to the progress bar", figure, "1 s more", ours <= pandas + 1)


def long_log() -> Iterator[Result]:
    """The rows are made up. vmstat repeats its header as on a terminal of 24 lines."""
    dice, lines = random.Random(1), list[str]()
    while len(lines) < _LOG_LINES:
        free, switches = dice.randrange(10**6, 10**7), dice.randrange(10**3, 10**5)
        lines += _VMSTAT.splitlines() if len(lines) % 23 == 0 else []
        lines.append(f" 1  0  0 {free} 123456 2345678  0  0  0  12 4321 {switches} 20 10 70  0  0")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "vmstat.txt")).write_text("\n".join(lines))
        seconds = [syscost("read", path)[1] for _ in range(3)]
    figure = f"{listed(seconds, '.1f')} s"
    yield Result("60,000 lines of vmstat, whole command", figure, "3 s", max(seconds) <= 3)
