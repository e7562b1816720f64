"""The shim, a library that is preloaded into a probed program, and the memory it shares with us.

It also says why the shim may miss a program's calls.
"""

import importlib.util
import mmap
import operator
import os
import random
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from syscost.core.errors import SyscostError
from syscost.core.installation import build_remedy, require_extension
from syscost.programs.launch.command import Command
from syscost.programs.launch.procfs import memory_file
from syscost.programs.probe.tracer import call_name
from syscost.sampling.plan import Args
from syscost.sampling.worker import plan_line

# Long enough to hold many calls, and short enough that neighbours see the same machine.
_SLICE_S = 0.002
SLICE_COLUMNS = [
    *("cpu_ns", "calls", "waits", "bytes", "sleeps", "preemptions", "faults", "sibling_calls"),
    *("toggling_ns", "set", "arm", "wall_ns"),
]


@dataclass(frozen=True)
class Tally:
    """The calls that the shim has seen, by name, and sums over those of them that it timed."""

    calls: Counter[str] = field(default_factory=Counter)
    timed: Counter[str] = field(default_factory=Counter)
    # The calls that the timed ones stand for, and the time of that many.
    weight: Counter[str] = field(default_factory=Counter)
    weighted_ns: Counter[str] = field(default_factory=Counter)
    # The same three, of only those during which the thread was switched out.
    switched: Counter[str] = field(default_factory=Counter)
    switched_weight: Counter[str] = field(default_factory=Counter)
    switched_ns: Counter[str] = field(default_factory=Counter)

    def since(self, earlier: "Tally") -> "Tally":
        return Tally(*map(operator.sub, vars(self).values(), vars(earlier).values()))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(operator.add, vars(self).values(), vars(other).values()))


class ShimCost(NamedTuple):
    """What the shim adds to a call that it does not treat: in user code, and by its filter."""

    wrapper_ns: float = 0.0
    filter_ns: float = 0.0


class Board(ExitStack):
    """The memory that the shim shares with syscost. Close it after the run.

    It has no file that could be left behind.
    """

    def __init__(self, span_s: float, tax_steps: int = 0, toggles: Sequence[Args] = ()) -> None:
        """Makes the memory, with slices that are long enough to last for `span_s`."""
        super().__init__()
        shim = importlib.util.find_spec("syscost._shim")
        if shim is None or shim.origin is None:
            raise SyscostError(
                f"The probe's library is not built; it needs x86-64 or arm64. {build_remedy()}"
            )
        self._ffi, self._lib = require_extension().ffi, require_extension().lib
        # LD_PRELOAD has no way to quote a space or a colon.
        is_plain = not set(shim.origin) & set(" :")
        self._shim = shim.origin if is_plain else self._lend(os.open(shim.origin, os.O_RDONLY))
        self._file = self._lend(descriptor := memory_file("syscost-board"))
        # Allocated now, or a lack of memory would end the user's program with SIGBUS.
        os.posix_fallocate(descriptor, 0, size := self._ffi.sizeof("struct sc_board"))
        memory = mmap.mmap(descriptor, size)
        self._board = self._ffi.from_buffer("struct sc_board *", memory)
        layout = [(name, np.uint64) for name, _ in self._ffi.typeof("struct sc_slice").fields]
        self._slices = np.frombuffer(self._ffi.buffer(self._board.slices), layout)
        self._turns: dict[int, tuple[int, str]] = {}
        self._slice_s = max(_SLICE_S, span_s / len(self._slices))
        self._board.ns_per_tick = self._lib.sc_ns_per_tick()
        self._board.ticks_per_slice = round(self._slice_s * 1e9 / self._board.ns_per_tick)
        self._board.tax_steps = tax_steps
        if toggles:
            self._board.flushing, self._board.inert = (
                plan_line("arm", t).encode() for t in toggles
            )

    def _lend(self, descriptor: int) -> str:
        """Returns a path by which the program can open one of this process's descriptors."""
        self.callback(os.close, descriptor)
        return f"/proc/{os.getpid()}/fd/{descriptor}"

    def start(self) -> None:
        """Starts the first slice now."""
        self._board.first_tick = self._lib.sc_ticks()

    def environment(self, traced: bool) -> dict[str, str]:
        """Returns the variables that load the shim, after any libraries of the user's own."""
        preloads = f"{os.environ.get('LD_PRELOAD', '')} {self._shim}".strip()
        # AddressSanitizer refuses to start unless it is loaded first, and fails at its exit if it
        # looks for leaks under ptrace. The last of its options wins.
        asan = ":verify_asan_link_order=0" + (":detect_leaks=0" if traced else "")
        return {
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + asan,
            "LD_PRELOAD": preloads,
            "SYSCOST_PROBE_BOARD": self._file,
        }

    def slice_now(self) -> int:
        """Returns the number of the current slice."""
        now = (self._lib.sc_ticks() - self._board.first_tick) // self._board.ticks_per_slice
        return min(int(now), len(self._slices) - 1)

    def schedule(self, arms: Sequence[str], seconds: float) -> None:
        """Gives the arms their turns for about that long, in sets of a fresh random order."""
        self._board.timing = True
        first, count = self.slice_now() + 2, int(seconds / self._slice_s) // len(arms)
        for start in range(first, len(self._slices) - len(arms), len(arms))[:count]:
            for number, arm in enumerate(random.sample(arms, len(arms)), start):
                self._slices["arm"][number] = getattr(self._lib, f"SC_{arm.upper()}")
                self._turns[number] = (start, arm)

    def slices(self) -> pd.DataFrame:
        """Returns what was done in each slice so far, with the set and arm of any turn in it."""
        table = pd.DataFrame(self._slices[: self.slice_now() + 1]).astype(float)
        table["toggling_ns"] = table.pop("toggling_ticks") * self._lib.sc_ns_per_tick()
        turns = pd.DataFrame.from_dict(self._turns, orient="index", columns=["set", "arm"])
        return table.drop(columns="arm").join(turns).assign(wall_ns=self._slice_s * 1e9)

    def tally(self) -> Tally:
        """Returns the calls that the shim has counted and timed so far."""
        counts = np.frombuffer(self._ffi.buffer(self._board.calls), np.int64)
        counts = counts.reshape(-1, self._lib.SC_CALL_NUMBERS).sum(axis=0)
        timings = np.frombuffer(self._ffi.buffer(self._board.timings), np.int64).reshape(-1, 2, 3)
        numbers = np.flatnonzero(counts).tolist()
        columns = (counts, *timings.sum(axis=1).T, *timings[:, 1].T)
        return Tally(*(Counter({call_name(n): int(c[n]) for n in numbers}) for c in columns))

    def stop(self) -> None:
        """Ends the arms' turns and the timing of calls, so that a trace disturbs neither."""
        self._slices["arm"][self.slice_now() + 1 :] = self._lib.SC_IDLE
        self._board.timing = False

    def time_the_shim(self) -> None:
        """Has the next program that loads the shim find the `own_cost`."""
        self._board.times_itself = True

    @property
    def own_cost(self) -> ShimCost:
        return ShimCost(max(self._board.wrapper_ns, 0), max(self._board.filter_ns, 0))

    @property
    def setup_s(self) -> float:
        """The time that the shim took to set itself up, which is no part of the program's."""
        return float(self._board.setup_ns / 1e9)

    @property
    def programs(self) -> int:
        """How many programs have loaded the shim."""
        return int(self._board.programs)

    @property
    def why_untreated(self) -> str | None:
        """The error with which the shim failed to set up the treatment, if it did."""
        return os.strerror(self._board.untreated_errno) if self._board.untreated_errno else None


def _holds(command: Command, mark: bytes, within: int = sys.maxsize) -> bool:
    """Returns whether the start of its file has those bytes."""
    with suppress(OSError, ValueError), Path(command.path).open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ).find(mark, 0, within) >= 0
    return False


def is_go(command: Command) -> bool:
    """Returns whether it has the mark that Go's linker leaves, even in a stripped program."""
    return _holds(command, b"\xff Go buildinf:")


def why_unseen(command: Command, loaded: bool) -> str:
    """Returns why the shim saw few of the program's calls, or none."""
    name = command.name
    if is_go(command):
        return f"{name} is a Go program, which makes its calls without libc"
    if loaded:
        return (
            f"{name} makes calls that a preloaded library cannot see, as stdio, mutexes and the "
            "loader do"
        )
    if command.is_setuid:
        return f"{name} is setuid or setgid, so the loader ignores LD_PRELOAD"
    # A dynamic program names its loader in its first page.
    if _holds(command, b"\x7fELF", 4) and not _holds(command, b"/ld-", mmap.PAGESIZE):
        return f"{name} is statically linked, so no library can be preloaded into it"
    return f"{name} did not load the probe's library"
