"""Keeps the runs that a notebook makes in its own cells, so that it can be replayed."""

import functools
import hashlib
import inspect
import itertools
import json
import numbers
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

from syscost.cards.progress import tell
from syscost.core.errors import SyscostError
from syscost.core.installation import REFERENCE_RUNS
from syscost.core.ipython import RECORDING_VARIABLE
from syscost.core.parameters import MAX_POINTS
from syscost.experiments.kernel import Kernel
from syscost.host.description import host_line
from syscost.results.measurement import Measurement, load, result_of

# Beside a study's named runs.
CELL_RUNS = "cells"
# These change how a run is watched or kept, and not what is measured.
_NOT_THE_REQUEST = ("progress", "out", "resume")
# The arguments that give a run its time, and the least that each is cut to. Starting the rounds
# would use up a shorter budget, and each would end within one time slice.
_LEAST_SECONDS = {"budget": 1.0, "seconds": 0.1}

_Arguments = ParamSpec("_Arguments")
_Made = TypeVar("_Made", bound=Measurement)
Maker = Callable[..., Measurement]

_making = ContextVar("making", default=False)


def _plain(value: Any) -> Any:
    """Returns what stands for an argument in the hash of a call."""
    if isinstance(value, Measurement):
        # Not its estimates, whose last digits depend on the CPU that works them out.
        run = value._run
        points = [point.params for point in run.points]
        return [run.experiment, run.created, run.plan.get("seed"), len(run.samples), points]
    if isinstance(value, Kernel):
        return [value.name, value.source, value.metrics, value.time_limit]
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, range):
        return list(value)
    for method in ("to_json", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    return str(value)


def _listed(value: Any) -> Any:
    """Returns an iterator's items, so that they can be hashed. `measure` refuses an endless one."""
    if not isinstance(value, Iterator):
        return value
    first = list(itertools.islice(value, MAX_POINTS + 1))
    return first if len(first) <= MAX_POINTS else itertools.chain(first, value)


def _name(make: Maker) -> str:
    return getattr(make, "__name__", type(make).__name__)


def _own_code(make: Maker) -> list[str]:
    """Returns the source of a user's function, so that editing it makes another run."""
    with suppress(OSError, TypeError):
        if not str(getattr(make, "__module__", "")).startswith("syscost."):
            return [inspect.getsource(make)]
    return []


def _call_name(make: Maker, args: Sequence[object], kwargs: Mapping[str, object]) -> str:
    """Returns the name under which a call's run is kept. It is part of the site format."""
    request = {name: value for name, value in kwargs.items() if name not in _NOT_THE_REQUEST}
    text = json.dumps([args, request, *_own_code(make)], default=_plain, sort_keys=True)
    text = json.dumps(json.loads(text, parse_float=lambda number: float(f"{float(number):.9g}")))
    label = "".join(c for c in _name(make) if c.isascii() and (c.isalnum() or c == "_"))
    return f"{label}-{hashlib.sha256(text.encode()).hexdigest()[:12]}"


@contextmanager
def _really_making() -> Iterator[None]:
    token = _making.set(True)
    try:
        yield
    finally:
        _making.reset(token)


def making_for_a_study() -> bool:
    """Returns whether the run that is being made will be recorded, or used by a lesson."""
    return _making.get()


def budget_share(quick: bool) -> float:
    """Returns the share of its budget that a run gets in a study, which may be a quick one."""
    return 0.125 if quick else 1


def make_now(
    make: Maker, args: Sequence[object], kwargs: Mapping[str, Any], effort: float
) -> Measurement:
    """Calls `make` for real, with `effort` times the time that its arguments give it."""
    for name, least in _LEAST_SECONDS.items():
        if effort != 1 and isinstance(seconds := kwargs.get(name), numbers.Real):
            kwargs = {**kwargs, name: max(float(seconds) * effort, min(float(seconds), least))}
    with _really_making():
        return make(*args, **kwargs)


def _cell_number() -> int | None:
    ipython = sys.modules.get("IPython")
    return getattr(ipython and ipython.get_ipython(), "execution_count", None)


def _borrowed(path: Path) -> Measurement:
    """Returns the reference study's run of a cell that this study lacks, with a warning."""
    run = load(path)._run
    note = (
        "This study has no recording of this cell. The run shown is the reference study's, on "
        f'{host_line(run.host)}. Set SOURCE = "live" to make your own run.'
    )
    if run.sampled:
        tell(note)
    return result_of(run, (note,) if run.sampled else ())


class Use(NamedTuple):
    """A cell's request for a run."""

    file: str
    added: bool
    measuring_s: float
    # It is one of the study's own runs, and so is not under `CELL_RUNS`.
    named: bool = False


@dataclass
class Recording:
    """A folder of runs. Each run of a cell is named for its function and arguments."""

    folder: Path
    # Whether a call that is not there yet is made and kept, or is an error.
    may_add: bool = False
    quick: bool = False
    # A file that gets a line for each run that is asked for; see `read_uses`.
    log: Path | None = None
    # There is no study, so its named runs are measured as they are asked for.
    standalone: bool = False
    # How many times its usual time a new run gets.
    effort: float = 1
    # What to do about a call that is not there.
    remedy: str = 'If you changed the call, set SOURCE = "live" to run it on this machine.'
    _asked: Counter[str] = field(default_factory=Counter, init=False)
    _asked_in: dict[str, int | None] = field(default_factory=dict, init=False)

    def run(self, make: Maker, args: Sequence[object], kwargs: Mapping[str, Any]) -> Measurement:
        """Returns the run that this call recorded, and first makes and keeps it if it may."""
        if isinstance(make, functools.partial):
            return self.run(make.func, [*make.args, *args], {**make.keywords, **kwargs})
        args, kwargs = list(map(_listed, args)), {k: _listed(v) for k, v in kwargs.items()}
        name = _call_name(make, args, kwargs)
        # The same call twice is two runs, as an A/A test needs.
        self._asked[name] += 1
        path = self._path(name)
        cell = _cell_number()
        if not path.exists() and not self.may_add and cell != self._asked_in.get(name):
            # A cell that is run again starts afresh. A longer loop must not get its runs twice.
            self._asked[name] = 1
            path = self._path(name)
        self._asked_in[name] = cell
        started, added = time.monotonic(), not path.exists()
        if not added:
            if out := kwargs.get("out"):
                load(path).save(out)
        elif self.may_add:
            make_now(make, args, kwargs, self.effort * budget_share(self.quick)).save(path)
        elif (lent := REFERENCE_RUNS / CELL_RUNS / path.name).exists():
            return _borrowed(lent)
        else:
            raise SyscostError(
                f"The study has no recording of this call to {_name(make)}, so the call cannot be "
                f"replayed. {self.remedy}"
            )
        seconds, run = time.monotonic() - started, load(path)
        self.note(Use(path.name, added, seconds if added and run._run.sampled else 0))
        return run

    def note(self, use: Use) -> None:
        """Adds a request for a run to the log, if there is one."""
        if self.log:
            with self.log.open("a", encoding="utf-8") as file:
                print(json.dumps(use), file=file)

    def _path(self, name: str) -> Path:
        return self.folder / CELL_RUNS / f"{name}-{self._asked[name]}.parquet"

    def environment(self) -> dict[str, str]:
        """Returns the variables that make a new process use this recording for all its runs."""
        folder, log = str(self.folder.resolve()), str(self.log or "")
        settings = [folder, self.may_add, self.quick, log, self.standalone, self.effort]
        return {RECORDING_VARIABLE: json.dumps(settings)}


@functools.cache
def _parsed(text: str) -> Recording:
    folder, may_add, quick, log, *others = json.loads(text)
    return Recording(Path(folder), may_add, quick, Path(log) if log else None, *others)


def read_uses(log: Path) -> list[Use]:
    """Returns the requests for runs that a notebook's log holds."""
    lines = log.read_text(encoding="utf-8").splitlines() if log.exists() else []
    return [Use(*json.loads(line)) for line in lines]


def imposed_recording() -> Recording | None:
    """Returns the recording that `syscost study` or `publish` gave this process, if any."""
    text = os.environ.get(RECORDING_VARIABLE)
    return _parsed(text) if text and not _making.get() else None


def recordable(make: Callable[_Arguments, _Made]) -> Callable[_Arguments, _Made]:
    """Lets `syscost publish` replay a notebook that was not written to be replayed."""

    @functools.wraps(make)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Made:
        recording = imposed_recording()
        return (
            cast(_Made, recording.run(make, args, kwargs)) if recording else make(*args, **kwargs)
        )

    return call
