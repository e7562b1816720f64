"""Keeps the rounds that have finished, whatever stops a measurement."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from syscost.core.errors import SyscostError

_Result = TypeVar("_Result")
_ENDINGS = [number.value for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
# A closed terminal, `timeout` and systemd each send two signals for one request to stop.
_REPEAT_S = 1.0
_RESEND_S = 0.01


@contextmanager
def _handling(numbers: list[int], handler: Callable[[int, object], None]) -> Iterator[list[int]]:
    """Gives signals to `handler` for a while, and yields those that it took over.

    Only the main thread can take any.
    """
    taken = numbers if threading.current_thread() is threading.main_thread() else []
    with ExitStack() as restore:
        for number in taken:
            restore.callback(signal.signal, number, signal.signal(number, handler))
        yield taken


@contextmanager
def signals_interrupt() -> Iterator[list[int]]:
    """Makes SIGTERM and SIGHUP raise KeyboardInterrupt, so that they clean up as Ctrl-C does.

    A repeat within a second is dropped. A signal that has a handler already, or is ignored as
    under nohup, is left as it is. The list that it gives gains each signal that was received.
    """
    raised: KeyboardInterrupt | None = None
    raised_at, received, report = -math.inf, list[int](), sys.unraisablehook

    def interrupt(number: int, _frame: object) -> None:
        nonlocal raised, raised_at
        if time.monotonic() - raised_at > _REPEAT_S:
            raised, raised_at = KeyboardInterrupt(), time.monotonic()
            received.append(number)
            raise raised

    def resend(dropped: "sys.UnraisableHookArgs") -> None:
        """Sends the signal again if its interrupt was dropped.

        Python drops what is raised in a finaliser, and nobody will hang up a second time.
        """
        nonlocal raised_at
        if raised is None or dropped.exc_value is not raised:
            report(dropped)
            return
        raised_at = -math.inf
        timer = threading.Timer(
            _RESEND_S, signal.pthread_kill, (threading.get_ident(), received[-1])
        )
        restore.callback(timer.cancel)
        timer.start()

    unhandled = [number for number in _ENDINGS if signal.getsignal(number) == signal.SIG_DFL]
    with _handling(unhandled, interrupt) as handled, ExitStack() as restore:
        if handled:
            restore.callback(setattr, sys, "unraisablehook", report)
            sys.unraisablehook = resend
        yield received


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds back an interrupt until the block ends, so that saving or tidying is not half done."""
    held: list[int] = []
    handled = [n for n in (signal.SIGINT, *_ENDINGS) if callable(signal.getsignal(n))]
    try:
        with _handling(handled, lambda number, _frame: held.append(number)):
            yield
    finally:
        if held:
            signal.raise_signal(held[0])


@dataclass
class Attempt:
    """Calls `measure` and notes what stopped it, for a result that depends on that."""

    measure: Callable[[], object]
    interrupted: bool = False
    failed: bool = False

    def __call__(self) -> None:
        try:
            self.measure()
        except BaseException as stop:
            self.interrupted = isinstance(stop, KeyboardInterrupt)
            self.failed = not self.interrupted
            raise


def keeping_rounds(
    measure: Callable[[], object],
    so_far: Callable[[], _Result | None],
    save: Callable[[_Result], object] = lambda _result: None,
) -> _Result:
    """Calls `measure`, and then saves and returns what `so_far` makes of its rounds.

    `so_far` gives None if no round has finished. Otherwise nothing is lost: an interrupt returns
    the result, and an error, in measuring or in saving, is raised with the result as its `run`.
    After SIGTERM or SIGHUP it prints the result and lets the signal end the process, unless the
    caller has taken those signals over.
    """
    errors: list[Exception] = []
    with signals_interrupt() as received:
        try:
            measure()
        except (KeyboardInterrupt, SyscostError, OSError) as stop:
            if (result := so_far()) is None:
                raise
            if isinstance(stop, Exception):
                errors.append(stop)
        else:
            result = so_far()
            assert result is not None
        # An interrupt now has nothing left to stop.
        with suppress(KeyboardInterrupt), uninterrupted():
            try:
                save(result)
            except (SyscostError, OSError) as error:
                errors.append(error)
    if received:
        # A script that was told to end must not go on to its next measurement.
        with suppress(OSError):
            print(result, *errors, sep="\n", flush=True)
        signal.raise_signal(received[0])
    if errors:
        failure = SyscostError(" ".join(map(str, errors)))
        failure.run = result
        raise failure
    return result
