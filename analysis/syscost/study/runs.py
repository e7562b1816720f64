"""`Study`: the runs that the notebooks read, measured live or replayed from a folder."""

import html
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from syscost.core.errors import SyscostError
from syscost.core.files import PathLike, as_path
from syscost.core.installation import REFERENCE_RUNS, build_remedy, find_extension, why_no_compiling
from syscost.core.ipython import notebook_shell
from syscost.experiments.kernel import Kernel
from syscost.results.measure import measure_source
from syscost.results.measurement import Measurement, load
from syscost.results.recording import (
    CELL_RUNS,
    Recording,
    Use,
    budget_share,
    imposed_recording,
    make_now,
)
from syscost.sampling.job import Job
from syscost.sampling.request import Request
from syscost.sampling.schedule import Journal, run_jobs
from syscost.study.plan import LATER_RUNS, STUDY, not_recorded, study_requests

# The sources that measure this machine, and whether each is quick.
_LIVE = {"live": False, "quick": True}
# The SOURCE of a site's notebooks. It is relative, so that the site can be moved.
SITE_SOURCE = "../runs"


def _run_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.parquet"


def measure_study(
    names: Sequence[str], quick: bool, folder: Path | None = None, resume: bool = False
) -> dict[str, Measurement]:
    """Measures the named runs of the study's plan on one schedule, and returns them by name."""
    return measure_together(study_requests(names, quick), folder, resume)


def measure_together(
    requests: Mapping[str, Request], folder: Path | None, resume: bool
) -> dict[str, Measurement]:
    """Measures the requests on one schedule, and saves them by name in `folder`, if any.

    A run that cannot be measured here is kept, with no rows and with the reason.
    """
    journals = {name: Journal(_run_file(folder, name)) if folder else None for name in requests}
    jobs = {}
    for name, journal in journals.items():
        earlier = journal.earlier() if resume and journal and journal.started else None
        jobs[name] = Job(requests[name], earlier)
    run_jobs({job: journals[name] for name, job in jobs.items()}, "Measuring", progress=True)

    runs = {}
    for name, job in jobs.items():
        assert job.run
        if journal := journals[name]:
            journal.close(job.run)
        runs[name] = Measurement(job.run)
    return runs


class Study:
    """Where a notebook's runs come from. Index it by a run's name.

    Args:
        source: "live" to measure this machine, "quick" to measure it roughly, "reference" for the
            study that ships with syscost, or the folder that `syscost study` wrote. In a
            notebook that cannot measure, the first two replay the reference, and say so.

    Example:
        >>> sc.Study("reference")["calls"].experiment
        'syscall'
    """

    def __init__(self, source: PathLike = "live") -> None:
        self._source = source
        self._runs: dict[str, Measurement] = {}
        self._recording = _recording_for(source)
        if not self._recording and notebook_shell() and not find_extension():
            self._source = "reference"
            self._recording = _stand_in("measure", "this notebook", build_remedy())

    def runs(self, *names: str) -> list[Measurement]:
        """Returns several of the study's runs. Those still to be measured share one schedule.

        Args:
            names: Their names, such as `calls`, `reach` and `jump`.

        Example:
            >>> calls, reach = sc.Study("reference").runs("calls", "reach")
        """
        missing = [name for name in dict.fromkeys(names) if name not in self._runs]
        if self._recording:
            _ask_for(missing, self._recording)
            self._runs |= {name: _recorded(self._recording.folder, name) for name in missing}
        elif missing:
            self._runs |= measure_study(missing, _LIVE[str(self._source)])
        return [self._runs[name] for name in names]

    def run(
        self, make: Callable[..., Measurement], /, *args: object, **kwargs: object
    ) -> Measurement:
        """Makes a run if the study is live, or else returns the run that this call recorded.

        A recording is found by the arguments and the function's own text, so pass as arguments
        whatever else it depends on.

        Args:
            make: `measure`, `simulate`, or any function that returns a run.
            args, kwargs: Its arguments. A quick study gives it an eighth of its `budget`, but
                does not cut that below a second. It also shortens a probe's `seconds`.

        Example:
            >>> sc.Study("quick").run(sc.measure, "syscall", call="getpid", budget=8)
        """
        if self._recording:
            return self._recording.run(make, args, kwargs)
        compiles = make is measure_source or any(isinstance(arg, Kernel) for arg in args)
        if compiles and notebook_shell() and (lacking := why_no_compiling()):
            return _stand_in("compile C", "this cell", lacking).run(make, args, kwargs)
        return make_now(make, args, kwargs, budget_share(_LIVE[str(self._source)]))

    def __getitem__(self, name: str) -> Measurement:
        return self.runs(name)[0]

    def __repr__(self) -> str:
        return f"Study({str(self._source)!r})"


def _stand_in(cannot: str, what: str, remedy: str) -> Recording:
    """Shows a note that the reference study stands in for this machine, and returns it.

    This is only for a notebook, whose reader sees the note. A script gets an error.
    """
    from IPython.display import display

    opening = f"This machine cannot {cannot}, so {what} replays the reference study."
    rest = f"Its figures are another machine's, and not yours. {remedy}"
    look = "border-left:4px solid #E69F00;padding-left:.6em"
    note = f'<p role="note" style="{look}"><strong>{opening}</strong> {html.escape(rest)}</p>'
    display({"text/html": note, "text/plain": f"{opening} {rest}"}, raw=True)
    return Recording(REFERENCE_RUNS, remedy=remedy)


def _ask_for(names: Sequence[str], recording: Recording) -> None:
    """Notes that a notebook uses these runs. Where there is no study, it first measures them."""
    files = {name: _run_file(recording.folder, name) for name in names}
    absent = [name for name in names if recording.standalone and not files[name].exists()]
    started = time.monotonic()
    for name, run in (measure_study(absent, recording.quick) if absent else {}).items():
        run.save(files[name])
    each_s = (time.monotonic() - started) / max(len(absent), 1)
    for name in names:
        added = name in absent
        recording.note(Use(files[name].name, added, each_s if added else 0, named=True))


def _recorded(folder: Path, name: str) -> Measurement:
    """Loads one of a study's runs.

    A study that is older than a run has it as unavailable, so that its lessons go on.
    """
    path = _run_file(folder, name)
    if name in LATER_RUNS and not path.exists():
        for other in STUDY:
            if _run_file(folder, other).exists():
                return Measurement(not_recorded(name, load(_run_file(folder, other)).host))
    return load(path)


def _recording_for(source: PathLike) -> Recording | None:
    """Returns the recording that a source replays, or None if it is to measure.

    While a study's notebooks are executed, that study stands in for this machine.
    """
    imposed = imposed_recording()
    if source in _LIVE or (imposed and source == SITE_SOURCE):
        return imposed
    folder = _recorded_folder(source)
    return imposed if imposed and imposed.folder == folder.resolve() else Recording(folder)


def _recorded_folder(source: PathLike) -> Path:
    given = as_path(source)
    for folder in [REFERENCE_RUNS] if source == "reference" else [given / "runs", given]:
        if any(folder.glob("*.parquet")) or any(folder.glob(f"{CELL_RUNS}/*.parquet")):
            return folder
    raise SyscostError(
        f"There is no recorded study in {str(source)!r}. Use 'live', 'quick', 'reference', "
        "or a folder that `syscost study --out` wrote."
    )
