"""Keeps each finished round on disk, so that a sweep can be stopped, watched and resumed."""

from pathlib import Path

from syscost.core.errors import SyscostError
from syscost.core.files import check_writable
from syscost.core.run import Run, load_run, save_run


class Journal:
    """The files of one run. While unfinished it is an ordinary run file beside its destination.

    Whoever records rounds must `claim` the destination, or its folder, meanwhile.
    """

    def __init__(self, destination: Path) -> None:
        check_writable(destination)
        self.destination = destination
        self.partial = destination.with_name(destination.name + ".partial")
        check_writable(self.partial)
        # Where this run's rounds are, and how many. A file that is there may be another run's.
        self.kept: tuple[Path, int] | None = None

    @property
    def started(self) -> bool:
        return self.partial.exists() or self.destination.exists()

    def earlier(self) -> Run:
        """Loads the run to resume: the unfinished one if there is one."""
        for path in (self.partial, self.destination):
            if path.exists():
                run = load_run(path)
                self.kept = path, len(run.rounds)
                return run
        raise SyscostError(f"Cannot resume: there is no {self.destination} or {self.partial.name}.")

    def record(self, run: Run) -> None:
        """Saves the rounds so far, beside the destination."""
        save_run(run, self.partial)
        self.kept = self.partial, len(run.rounds)

    def close(self, run: Run) -> Path:
        """Saves the run and returns where. An unfinished run never replaces an existing file."""
        if run.rounds and not run.complete and self.destination.exists():
            self.record(run)
            return self.partial
        save_run(run, self.destination)
        self.partial.unlink(missing_ok=True)
        return self.destination
