"""Puts a site in a folder, in place of an earlier one, and touches no file of anyone else's."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from syscost.core.errors import SyscostError
from syscost.core.files import check_writable, write_through
from syscost.results.recording import CELL_RUNS
from syscost.sampling.stopping import uninterrupted
from syscost.study.manifest import CHECKSUMS, RUNS, Site, read_site
from syscost.study.notebooks import cells_digest, read_notebook

# New runs wait here until there is a site to go with them.
PENDING_RUNS = f"{RUNS}.partial"


def run_files(folder: Path) -> dict[str, Path]:
    """A study's runs, by their path within its folder of runs."""
    paths = [*sorted(folder.glob("*.parquet")), *sorted(folder.glob(f"{CELL_RUNS}/*.parquet"))]
    return {path.relative_to(folder).as_posix(): path for path in paths}


class Destination:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if folder.exists() and not folder.is_dir():
            raise SyscostError(f"Cannot write {folder}: it is not a folder.")
        self.earlier = read_site(folder)
        self._replaceable_runs: set[str] = set()
        self._ours = self._find_ours(self.earlier)

    def _find_ours(self, site: Site | None) -> set[str]:
        if not site:
            return set(self._replaceable_runs)
        ours = {CHECKSUMS, *site.intact} - set(site.changed)
        for entry in site.manifest["notebooks"]:
            # Running a notebook and saving it is no edit.
            with contextlib.suppress(SyscostError):
                path = self.folder / entry["file"]
                if (
                    entry["file"] not in ours
                    and cells_digest(read_notebook(path)) == entry["cells"]
                ):
                    ours.add(entry["file"])
        return ours | self._replaceable_runs

    def claim_runs(self) -> None:
        """For when the runs in the folder are the very ones that are being published or renewed."""
        self._replaceable_runs = {f"{RUNS}/{name}" for name in run_files(self.folder / RUNS)}
        self._ours |= self._replaceable_runs

    def is_free(self, name: str) -> bool:
        return name in self._ours or not os.path.lexists(self.folder / name)

    def check(self, names: Iterable[str]) -> None:
        for name in names:
            if not self.is_free(name):
                raise SyscostError(
                    f"{self.folder / name} would be overwritten, and it is not as syscost wrote "
                    "it. Move it, or choose another --out."
                )

    def check_writable(self) -> None:
        made = not self.folder.exists()
        check_writable(self.folder / "index.html")
        if made:
            self.folder.rmdir()

    def look_again(self) -> None:
        """The user may have edited a notebook while the others were executed."""
        self._ours = self._find_ours(read_site(self.folder))

    @uninterrupted()
    def replace_with(self, files: Mapping[str, bytes]) -> None:
        """Writes everything aside, and then only renames. A failure puts back what was there."""
        self.check(files)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            aside = Path(tempfile.mkdtemp(prefix=".building-", dir=self.folder))
            moves = [(self.folder / name, aside / "old" / name) for name in sorted(self._ours)]
            moves += [(aside / "new" / name, self.folder / name) for name in files]
            done: list[tuple[Path, Path]] = []
            try:
                for name, content in files.items():
                    _write(aside / "new" / name, content)
                for source, target in moves:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    done.append((source, target))
                    source.replace(target)
            except BaseException:
                for source, target in reversed(done):
                    if not os.path.lexists(source) and os.path.lexists(target):
                        target.replace(source)
                # Not in a `finally`: if putting back fails, the old files are still in there.
                shutil.rmtree(aside)
                raise
            shutil.rmtree(aside)
        except OSError as error:
            raise SyscostError(f"Cannot write {self.folder}: {error.strerror or error}.") from None


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        write_through(file, content)
