"""One execution of the user's command: under alternating arms, or traced."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os import environ
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from syscost.errors import SyscostError
from syscost.experiments.treatments import Args
from syscost.probing.board import Board
from syscost.probing.launched import Launched, Totals, any_ends
from syscost.probing.working_set import referenced_bytes

WORKING_SET_WINDOW_S = 0.1
_MOST_START_UP_S, _LOAD_START_UP_S, _TRACED_S = 10.0, 0.05, 0.3
_LAST_SLICES_S = 0.005
# So long that the shim's own calls, at the start of each slice, play no part in a trace.
_TRACED_SPAN_S = 1e6
# In the second half of its time, a command that does less than both of these is only waiting.
_LEAST_CPU_S, _LEAST_CALLS = 0.015, 50

ARMS = {
    "none": ("plain", "twin"),
    "seccomp": ("plain", "twin", "taxed"),
    "flush": ("plain", "twin", "flushed", "inert"),
}


@dataclass(frozen=True)
class Plan:
    command: list[str]
    load: list[str] | None
    treatment: str
    seconds: float
    warm_up_s: float
    tax_steps: int = 0
    # The mprotect that flushes, and the one that invalidates nothing.
    toggles: tuple[Args, Args] | None = None


@dataclass(frozen=True)
class Execution:
    slices: pd.DataFrame
    seen_calls: Counter[int]
    totals: Totals
    loaded: bool
    why_untreated: str | None
    working_set_bytes: int | None


class Audit(NamedTuple):
    """Calls by number over one stretch, as the tracer and the shim each counted them."""

    traced: Counter[int]
    seen: Counter[int]
    # Whether that stretch is the command's whole life.
    whole: bool


def _wait_for_server(server: Launched) -> None:
    """A server is ready when it has nothing left to do but sleep."""
    deadline, naps = time.monotonic() + _MOST_START_UP_S, 0
    while naps < 3 and time.monotonic() < deadline and not any_ends([server], 0.01):
        naps = naps + 1 if server.is_asleep() else 0


@contextmanager
def _running(plan: Plan, traced: bool) -> Iterator[tuple[Board, list[Launched]]]:
    """The command and then its load, if it has one, both past their warm-up."""
    awkward = set(tempfile.gettempdir()) & set(" :")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp" if awkward else None))
        span_s = 2 * _MOST_START_UP_S + plan.warm_up_s + plan.seconds
        layout = (_TRACED_SPAN_S, 0, None) if traced else (span_s, plan.tax_steps, plan.toggles)
        board = Board(Path(folder), *layout)
        trace = board.trace_file if traced else None
        commands = [stack.enter_context(Launched(plan.command, board.environment(), trace))]
        if plan.load:
            _wait_for_server(commands[0])
        any_ends(commands, plan.warm_up_s)
        if plan.load and any_ends(commands, 0):
            commands[0].finish()
            raise SyscostError("The server ended before its load began. Keep it in the foreground.")
        if plan.load:
            commands.append(stack.enter_context(Launched(plan.load, environ)))
            any_ends(commands, _LOAD_START_UP_S)
        yield board, commands


def _finish(commands: Sequence[Launched]) -> Totals:
    """The load is told first, or it would fail without its server. A server's own error wins."""
    for command in reversed(commands):
        command.ask_to_end()
    try:
        for load in commands[1:]:
            load.finish()
    finally:
        totals = commands[0].finish()
    return totals


def _alternate(plan: Plan, board: Board, commands: list[Launched], seconds: float) -> bool:
    """Returns whether the commands still run afterwards."""
    board.schedule(ARMS[plan.treatment], seconds)
    return not any_ends(commands, seconds + _LAST_SLICES_S)


def execute(plan: Plan, look_at_s: float | None, tick: Callable[[], None]) -> Execution:
    """With `look_at_s`, pauses the arms that far in to take the working set."""
    working_set, first_part_s = None, look_at_s or plan.seconds / 2
    with _running(plan, traced=False) as (board, commands):
        program = commands[0]
        if running := _alternate(plan, board, commands, first_part_s):
            cpu_s, calls = program.cpu_seconds(), board.seen_calls().total()
            if look_at_s:
                window_s = min(WORKING_SET_WINDOW_S, look_at_s)
                working_set = referenced_bytes(program.processes(), window_s)
            tick()
            running = _alternate(plan, board, commands, plan.seconds - first_part_s)
        waiting = (
            running
            and program.cpu_seconds() - cpu_s < _LEAST_CPU_S
            and board.seen_calls().total() - calls < _LEAST_CALLS
        )
        totals = _finish(commands)
        if waiting:
            raise SyscostError(
                f"{Path(plan.command[0]).name} hangs, or waits: it had stopped working within "
                f"{first_part_s:.2g} s, and was ended. A server needs a load, and a slow starter a "
                "warm-up."
            )
        return Execution(
            board.slices(),
            board.seen_calls(),
            totals,
            board.loaded,
            board.why_untreated,
            working_set,
        )


def audit(plan: Plan, patience_s: float) -> Audit:
    """Tracing slows a program many times over, so it gives counts and never times."""
    with _running(plan, traced=True) as (board, commands):
        any_ends(commands, _TRACED_S / 3)
        traced, seen = board.traced_calls(), board.seen_calls()
        any_ends(commands, max(_TRACED_S, patience_s))
        now = Audit(board.traced_calls(), board.seen_calls(), whole=True)
        if _finish(commands).stopped:
            return Audit(now.traced - traced, now.seen - seen, whole=False)
        return now
