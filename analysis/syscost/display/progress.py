"""A progress bar with the time left: an updating cell in a notebook, tqdm in a terminal."""

import html
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

# Called with the seconds spent and the seconds left.
Report = Callable[[float, float], None]


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return bool(ipython and hasattr(ipython.get_ipython(), "kernel"))


def _time_left(seconds: float) -> str:
    return f"about {tqdm.format_interval(round(seconds))} left"


@contextmanager
def _notebook_bar(label: str) -> Iterator[Report]:
    from IPython.display import display

    handle = display({"text/plain": label}, raw=True, display_id=True)

    def report(spent: float, left: float) -> None:
        bar = f'<progress value="{spent:.2f}" max="{spent + left:.2f}"></progress>'
        handle.update({"text/html": f"{html.escape(label)} {bar} {_time_left(left)}"}, raw=True)

    try:
        yield report
    finally:
        handle.update({"text/plain": ""}, raw=True)


@contextmanager
def _terminal_bar(label: str) -> Iterator[Report]:
    layout = "{desc} {percentage:3.0f}% |{bar}|{postfix}"
    # disable=None hides the bar where standard error is not a terminal.
    with tqdm(desc=label, total=1.0, bar_format=layout, leave=False, disable=None) as bar:

        def report(spent: float, left: float) -> None:
            bar.n = spent / max(spent + left, 1e-9)
            bar.set_postfix_str(_time_left(left))

        yield report


@contextmanager
def progress_bar(label: str, shown: bool = True) -> Iterator[Report]:
    if not shown:
        yield lambda _spent, _left: None
        return
    with (_notebook_bar if _in_notebook() else _terminal_bar)(label) as report:
        yield report
