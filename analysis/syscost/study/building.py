"""Executes a site's notebooks on a copy of its runs, and only then replaces what was there."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from syscost.core.errors import SyscostError
from syscost.core.files import write_atomically
from syscost.core.installation import NOTEBOOKS
from syscost.core.run import save_run
from syscost.readers.run_files import open_run_file
from syscost.results.recording import CELL_RUNS, Recording
from syscost.sampling.stopping import uninterrupted
from syscost.study.assembly import SiteAssembler, SiteInputs, page_names
from syscost.study.contents import Entry, paths_of_this_machine
from syscost.study.execution import Executed, Say, Task, execute_notebooks
from syscost.study.notebooks import measures, notebook_code
from syscost.study.pages.book import FIXED_FILES, FRONT_PAGE
from syscost.study.privacy import Scrubber
from syscost.study.runs import SITE_SOURCE
from syscost.study.site_folder import (
    MANIFEST,
    PUBLISHED_RUNS,
    RUNS,
    Destination,
    command_to_repeat,
    run_files,
)


def check_destination(destination: Destination, entries: Sequence[Entry]) -> None:
    """Raises a SyscostError now if the site could not be written after all the work."""
    destination.check([*FIXED_FILES, *page_names(entries).values()])
    destination.check_writable()


def _copy_runs(runs: Mapping[str, Path], folder: Path, scrubber: Scrubber) -> None:
    """Copies runs into a folder, with their headers scrubbed."""
    (folder / CELL_RUNS).mkdir(parents=True, exist_ok=True)
    for name, path in runs.items():
        if scrubber.text(name) != name:
            raise SyscostError(f"The name of {path} holds your user or host name. Rename it.")
        run = open_run_file(path)
        if (clean := scrubber.run(run, name)) is not run:
            save_run(clean, folder / name)
        elif path != folder / name:
            shutil.copyfile(path, folder / name)


def _task(entry: Entry, inputs: SiteInputs, work: Path) -> Task:
    may_add = not entry.recorded
    standalone = may_add and inputs.standalone
    recording = Recording(
        work / RUNS, may_add, inputs.quick, standalone=standalone, effort=inputs.effort
    )
    folder = work / "notebooks" if entry.borrowed else entry.path.parent
    alone = not entry.recorded and (measures(entry.notebook) or not entry.course)
    return Task(entry.name, entry.notebook, SITE_SOURCE, folder, recording, alone)


def _prepare(inputs: SiteInputs, work: Path, scrubber: Scrubber) -> None:
    """Fills the work folder with the runs, the course's figures and the attached files."""
    _copy_runs(inputs.runs, work / RUNS, scrubber)
    _copy_runs(inputs.published_runs, work / PUBLISHED_RUNS, scrubber)
    (work / "notebooks").mkdir()
    if (figures := NOTEBOOKS / "figures").exists():
        shutil.copytree(figures, work / "notebooks/figures", copy_function=shutil.copyfile)
    for name, content in inputs.attachments.items():
        write_atomically(work / "notebooks" / name, content)


def _new_runs(inputs: SiteInputs, work: Path) -> dict[str, Path]:
    return {name: path for name, path in run_files(work / RUNS).items() if name not in inputs.runs}


@uninterrupted()
def _keep_new_runs(inputs: SiteInputs, work: Path, folder: Path, say: Say) -> None:
    """Saves the runs that the notebooks made, as far as there is room.

    It only reports a failure to save, since an error would hide the one that led here.
    """
    kept = False
    for name, path in _new_runs(inputs, work).items():
        try:
            write_atomically(folder / name, path.read_bytes())
            kept = True
        except SyscostError as error:
            say(f"A run that a notebook made could not be saved. {error}")
    if kept:
        say(f"The runs that the notebooks made are kept in {folder}.")


@contextmanager
def _work_folder() -> Iterator[Path]:
    """Yields a temporary folder, whose removal Ctrl-C cannot cut short."""
    scratch = tempfile.TemporaryDirectory(prefix="syscost-", ignore_cleanup_errors=True)
    try:
        yield Path(scratch.name).resolve()
    finally:
        with uninterrupted():
            scratch.cleanup()


def _runs_used(executed: Executed) -> set[str]:
    """Returns the runs that a notebook made or asked for, and any that it names by path."""
    code = notebook_code(executed.notebook)
    return {
        *(f"{CELL_RUNS}/{use.file}" for use in executed.uses),
        *(use.file for use in executed.named),
        *re.findall(rf"{RUNS}/([^\"'\n]+\.parquet)", code),
    }


def _drop_unused_runs(inputs: SiteInputs, work: Path, used: set[str]) -> None:
    """Removes the runs that no notebook used.

    A site keeps them all if it shows the course or a comparison, or is their only home.
    """
    if not (inputs.original or inputs.has_course or inputs.published_runs):
        for name, path in run_files(work / RUNS).items():
            if name not in used:
                path.unlink()


def _rehearse(inputs: SiteInputs, assembler: SiteAssembler, work: Path, say: Say) -> None:
    """Replays a user's own notebooks as a reader will, with only the files that are published."""
    for entry in inputs.entries:
        if entry.borrowed:
            continue
        say(f"Replaying {entry.name}, as a reader would")
        notebook, recording = assembler.notebooks[entry.name], Recording(work / RUNS)
        task = Task(entry.name, notebook, SITE_SOURCE, work / "notebooks", recording)
        try:
            (again,) = execute_notebooks([task])
        except SyscostError as error:
            problem = (
                f"A reader will have only the published files. With only those, {error}\nIf it "
                "reads a file, keep that in the notebook's folder or below, and publish with "
                "--attach."
            )
            if inputs.must_replay:
                raise SyscostError(problem) from None
            assembler.warnings.append(problem)
            continue
        assembler.add_rehearsal(entry.name, again.notebook)
        assembler.warnings += [
            f"{entry.name}: readers will not have {path}. If it reads that, give it a relative "
            "path and --attach it."
            for path in paths_of_this_machine(entry.notebook)
        ]


def build_site(
    inputs: SiteInputs, destination: Destination, pending: Path, scrubber: Scrubber, say: Say
) -> dict[str, Any]:
    """Executes the notebooks, writes the site, and returns what `--json` prints of it.

    If it fails, the runs that the notebooks had made are put in `pending`.
    """
    with _work_folder() as work:
        _prepare(inputs, work, scrubber)
        entries = {_task(entry, inputs, work): entry for entry in inputs.entries}
        assembler, used = SiteAssembler(inputs, scrubber), set()
        try:
            with closing(execute_notebooks(list(entries), say)) as finished:
                for executed in finished:
                    assembler.add(entries[executed.task], executed)
                    used |= _runs_used(executed)
            _copy_runs(_new_runs(inputs, work), work / RUNS, scrubber)
            _drop_unused_runs(inputs, work, used)
            _rehearse(inputs, assembler, work, say)
            destination.look_again()
            files, manifest = assembler.finish(work, destination)
            destination.replace_with(files)
        except BaseException:
            _keep_new_runs(inputs, work, pending, say)
            raise

    out = destination.folder.resolve()
    runs = {
        run["file"].removeprefix(f"{RUNS}/").removesuffix(".parquet"): run
        for run in manifest["runs"]
    }
    named = {name: run for name, run in runs.items() if "/" not in name}
    return {
        "report": str(out / FRONT_PAGE),
        "manifest": str(out / MANIFEST),
        "runs": {name: str(out / run["file"]) for name, run in named.items()},
        "notebooks": [str(out / notebook["file"]) for notebook in manifest["notebooks"]],
        "pages": [str(out / notebook["page"]) for notebook in manifest["notebooks"]],
        "comparison": manifest["comparison"] and str(out / manifest["comparison"]),
        "headlines": [
            line
            | {"command": line["command"] and command_to_repeat(line["page"], destination.folder)}
            for line in manifest["headlines"]
        ],
        "rehearsal": manifest["rehearsal"],
        "replay": manifest["replay"],
        "measuring_s": round(inputs.measuring_s + assembler.measuring_s, 1),
        "verdict": manifest["verdict"],
        "warnings": assembler.warnings,
    }
