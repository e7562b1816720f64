"""Keeps the rounds that have finished, whatever stops a measurement."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from syscost.errors import SyscostError

_Result = TypeVar("_Result")


@contextmanager
def signals_interrupt() -> Iterator[None]:
    """Makes SIGTERM and SIGHUP raise KeyboardInterrupt, so that they clean up as Ctrl-C does.

    A signal that has a handler already, or is ignored as under nohup, is left as it is.
    """
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP")):
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, signal.default_int_handler)
                    restore.callback(signal.signal, number, signal.SIG_DFL)
        yield


def keeping_rounds(
    measure: Callable[[], object],
    so_far: Callable[[], _Result | None],
    save: Callable[[_Result], object] = lambda _result: None,
) -> _Result:
    """Calls `measure`, and then saves and returns what `so_far` makes of its rounds.

    `so_far` gives None if no round has finished. Otherwise nothing is lost: an interrupt returns
    the result, and an error, in measuring or in saving, is raised with the result as its `run`.
    """
    errors: list[Exception] = []
    with signals_interrupt():
        try:
            measure()
        except (KeyboardInterrupt, SyscostError, OSError) as stop:
            if (result := so_far()) is None:
                raise
            errors += [stop] if isinstance(stop, Exception) else []
        else:
            result = so_far()
            assert result is not None
        try:
            save(result)
        except SyscostError as error:
            errors.append(error)
    if errors:
        failure = SyscostError(" ".join(map(str, errors)))
        failure.run = result
        raise failure
    return result
