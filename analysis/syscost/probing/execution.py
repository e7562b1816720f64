"""One execution of the user's command: under alternating arms, or traced."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os import environ
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from syscost.errors import SyscostError
from syscost.experiments.treatments import Args
from syscost.probing.board import Board
from syscost.probing.launched import Launched, Life, any_ends
from syscost.probing.usage import Usage
from syscost.probing.working_set import referenced_bytes

WORKING_SET_WINDOW_S = 0.1
_MOST_START_UP_S, _LOAD_START_UP_S = 10.0, 0.05
_ATTACHING_S, _TRACED_S = 0.03, 0.2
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
    # These three are of the time that it was watched.
    slices: pd.DataFrame
    seen_calls: Counter[int]
    usage: Usage
    life: Life
    loaded: bool
    why_untreated: str | None
    working_set_bytes: int | None


class Audit(NamedTuple):
    """Calls by number over one stretch, as the tracer and the shim each counted them."""

    traced: Counter[int]
    seen: Counter[int]
    # Whether that stretch is the command's whole life.
    whole: bool


class _Moment(NamedTuple):
    slice: int
    calls: Counter[int]
    usage: Usage


def _moment(board: Board, usage: Usage) -> _Moment:
    return _Moment(board.slice_now(), board.seen_calls(), usage.since(Usage(board.setup_s)))


def _wait_for_server(server: Launched) -> None:
    """A server is ready when it has nothing left to do but sleep."""
    deadline, naps = time.monotonic() + _MOST_START_UP_S, 0
    while naps < 3 and not any_ends([server], 0.01):
        naps = naps + 1 if server.is_asleep() else 0
        if time.monotonic() > deadline:
            raise SyscostError(
                f"The server had not gone to sleep after {_MOST_START_UP_S:g} s, so it may not be "
                "ready for its load. If it polls or starts slowly, say how long with a warm-up."
            )


@contextmanager
def _running(
    plan: Plan, tracing: Literal["never", "later", "always"] = "never"
) -> Iterator[tuple[Board, list[Launched]]]:
    """The command and then its load, if it has one, both past their warm-up."""
    awkward = set(tempfile.gettempdir()) & set(" :")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp" if awkward else None))
        if tracing == "never":
            span_s = 2 * _MOST_START_UP_S + plan.warm_up_s + plan.seconds
            board = Board(Path(folder), span_s, plan.tax_steps, plan.toggles)
        else:
            board = Board(Path(folder), _TRACED_SPAN_S, 0, None)
        trace = None if tracing == "never" else board.trace_file
        program = Launched(plan.command, board.environment(), trace, tracing == "always", folder)
        commands = [stack.enter_context(program)]
        if plan.load and not plan.warm_up_s:
            _wait_for_server(program)
        if any_ends(commands, plan.warm_up_s) and (plan.load or plan.warm_up_s):
            program.finish()
            raise SyscostError(
                "The server ended before its load began. Keep it in the foreground."
                if plan.load
                else "The command ended during its warm-up."
            )
        if plan.load:
            commands.append(stack.enter_context(Launched(plan.load, environ)))
            any_ends(commands, _LOAD_START_UP_S)
        yield board, commands


def _finish(commands: Sequence[Launched]) -> Life:
    """The load is told first, or it would fail without its server. A server's own error wins."""
    for command in reversed(commands):
        command.ask_to_end()
    try:
        for load in commands[1:]:
            load.finish()
    finally:
        life = commands[0].finish()
    return life


def _alternate(plan: Plan, board: Board, commands: list[Launched], seconds: float) -> bool:
    """Returns whether the commands still run afterwards."""
    board.schedule(ARMS[plan.treatment], seconds)
    return not any_ends(commands, seconds + _LAST_SLICES_S)


def _only_waited(middle: _Moment, end: _Moment) -> bool:
    cpu_s, calls = end.usage.cpu_s - middle.usage.cpu_s, (end.calls - middle.calls).total()
    return cpu_s < _LEAST_CPU_S and calls < _LEAST_CALLS


def execute(plan: Plan, look_at_s: float | None, tick: Callable[[], None]) -> Execution:
    """With `look_at_s`, pauses the arms that far in to take the working set."""
    start, end = _Moment(0, Counter(), Usage()), None
    working_set, first_part_s = None, look_at_s or plan.seconds / 2
    with _running(plan) as (board, commands):
        program = commands[0]
        if plan.load or plan.warm_up_s:
            start = _moment(board, program.usage())
        if _alternate(plan, board, commands, first_part_s):
            middle = _moment(board, program.usage())
            if look_at_s:
                window_s = min(WORKING_SET_WINDOW_S, look_at_s)
                working_set = referenced_bytes(program.processes(), window_s)
            tick()
            if _alternate(plan, board, commands, plan.seconds - first_part_s):
                end = _moment(board, program.usage())
        # A program that others keep off the CPU does next to nothing too.
        hangs = end and _only_waited(middle, end) and not program.wants_a_cpu()
        life = _finish(commands)
        if hangs:
            raise SyscostError(
                f"{Path(plan.command[0]).name} hangs, or waits: it did next to nothing after "
                f"{first_part_s:.2g} s, and was ended. Give a server a load, a slow starter a "
                "warm-up, and a quiet program more seconds."
            )
        end = end or _moment(board, life.usage)
        return Execution(
            board.slices().loc[start.slice : end.slice],
            end.calls - start.calls,
            end.usage._replace(switches=life.usage.switches).since(start.usage),
            life,
            board.loaded,
            board.why_untreated,
            working_set,
        )


def audit_whole(plan: Plan, patience_s: float) -> Audit | None:
    """Traces a command from its start to its end, if that comes soon enough."""
    with _running(plan, "always") as (board, commands):
        any_ends(commands, patience_s)
        stopped = _finish(commands).stopped
        return None if stopped else Audit(board.traced_calls(), board.seen_calls(), whole=True)


def audit_midway(plan: Plan, after_s: float) -> Audit:
    """Tracing slows a program many times over, so from the start it would see only its start."""
    with _running(plan, "later") as (board, commands):
        any_ends(commands, after_s)
        commands[0].start_tracing()
        any_ends(commands, _ATTACHING_S)
        traced, seen = board.traced_calls(), board.seen_calls()
        any_ends(commands, _TRACED_S)
        found = Audit(board.traced_calls() - traced, board.seen_calls() - seen, whole=False)
        _finish(commands)
        return found
