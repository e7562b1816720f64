"""Gathers executed notebooks and their runs into the files of a site."""

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

from syscost.core.schemas import Host
from syscost.host.description import host_differences
from syscost.results.measurement import Measurement, load
from syscost.results.recording import CELL_RUNS
from syscost.results.standing import UNSETTLED, Standing
from syscost.study.contents import Entry
from syscost.study.execution import Executed
from syscost.study.notebooks import add_pictures, cells_digest, notebook_bytes, notebook_differences
from syscost.study.pages.book import COMPARISON_PAGE, FIXED_FILES, FRONT_PAGE, site_pages
from syscost.study.pages.chapters import Chapter, Finding
from syscost.study.pages.citation import DEFAULT_TITLE, Imprint
from syscost.study.pages.report import JUMP_RUNS, Jump, study_verdict, study_warnings, the_jump
from syscost.study.pages.side_by_side import side_by_side
from syscost.study.privacy import Scrubber
from syscost.study.site_folder import (
    ARCHIVE,
    CHECKSUMS,
    COMMANDS,
    FORMAT,
    FORMAT_VERSION,
    MANIFEST,
    PUBLISHED_RUNS,
    RUNS,
    Destination,
    archive,
    checksums,
    command_to_repeat,
    describe_run,
    package_versions,
    run_files,
)

# Without this file, GitHub Pages leaves out the folder _static.
_NO_JEKYLL = ".nojekyll"
# A notebook goes in the first, unless a file of the user's is in its way there.
_NOTEBOOK_FOLDERS = ("notebooks", "executed")


@dataclass(frozen=True)
class SiteInputs:
    """What a site is made from. Runs are named by their path within a folder of runs."""

    imprint: Imprint
    entries: Sequence[Entry]
    runs: Mapping[str, Path]
    quick: bool
    # The site will be the only home of its runs.
    original: bool
    # When a site is measured again: its runs, which the new ones are set beside.
    published_runs: Mapping[str, Path] = field(default_factory=dict)
    attachments: Mapping[str, bytes] = field(default_factory=dict)
    measuring_s: float = 0
    # For a replay: the published files that have changed since.
    changed: Sequence[str] | None = None
    # There is no study, so the notebooks measure whatever they ask for.
    standalone: bool = False
    # Whether a notebook that readers could not replay is an error, or only a warning.
    must_replay: bool = True
    # How many times its usual time a notebook's new run gets.
    effort: float = 1

    @property
    def has_course(self) -> bool:
        return any(entry.course for entry in self.entries)


def page_names(entries: Sequence[Entry]) -> dict[str, str]:
    """Returns a distinct file name for each notebook's page, by the notebook's name."""
    taken, names = set(FIXED_FILES), {}
    for entry in entries:
        stem = re.sub(r"\W+", "-", Path(entry.name).stem.lower()).strip("-") or "notebook"
        while f"{stem}.html" in taken:
            stem += "-notebook"
        names[entry.name] = f"{stem}.html"
        taken.add(f"{stem}.html")
    return names


def _differences(name: str, before: NotebookNode, now: NotebookNode) -> list[dict[str, Any]]:
    found = notebook_differences(before, now)
    return [{"notebook": name, "cell": cell, "difference": what} for cell, what in found]


def _provenance(finding: Finding, runs: Mapping[str, Measurement], host: Host) -> str:
    """Returns a finding's label, which says so if its runs are another study's or machine's."""
    hosts, about = {run._run.identity: run.host for run in runs.values()}, finding.about
    words = [" and ".join(about["provenance"]) or "not measured"]
    if about.get("predicted"):
        words[0] = f"predicted, from runs that were {words[0]}"
    words += [f"by {credit}" for credit in about["credits"]]
    for made, line in about["hosts"].items():
        if made not in hosts:
            words.append(f"in another study, on {line}")
        elif host_differences(host, hosts[made]):
            words.append(f"on another machine: {line}")
    return ", ".join(dict.fromkeys(words))


class SiteAssembler:
    """Takes a site's notebooks as they finish, and then makes all its files in memory."""

    def __init__(self, inputs: SiteInputs, scrubber: Scrubber) -> None:
        self._inputs, self._scrubber = inputs, scrubber
        self._pages = page_names(inputs.entries)
        self.notebooks: dict[str, NotebookNode] = {}
        self._chapters: dict[str, Chapter] = {}
        self._files: dict[str, bytes] = {}
        self._run_titles: dict[str, str] = {}
        self._rehearsed: dict[str, list[dict[str, Any]]] = {}
        self.warnings: list[str] = []
        self.measuring_s = 0.0

    def add(self, entry: Entry, executed: Executed) -> None:
        """Scrubs an executed notebook, draws its charts and writes its chapter."""
        notebook = executed.notebook
        notes = self._scrubber.notebook(notebook, own=not entry.course)
        notes += add_pictures(notebook, entry.notebook)
        chapter = Chapter(entry.name, notebook, entry.path.parent, self._scrubber)
        notes += dict.fromkeys(chapter.warnings)
        seconds = sum(use.measuring_s for use in (*executed.uses, *executed.named))
        if seconds and not executed.task.alone:
            notes.append("it measured while other notebooks ran, so its times may be noisy.")
        self.measuring_s += seconds
        for number, use in enumerate(executed.uses, 1):
            self._run_titles[f"{CELL_RUNS}/{use.file}"] = f"Run {number} of {entry.name}"
        self.warnings += [f"{entry.name}: {note}" for note in notes]
        self.notebooks[entry.name], self._chapters[entry.name] = notebook, chapter

    def add_rehearsal(self, name: str, again: NotebookNode) -> None:
        """Compares a notebook with its own replay from what is about to be published."""
        self._scrubber.notebook(again, own=True)
        self._rehearsed[name] = _differences(name, self.notebooks[name], again)
        self.warnings += [
            "{notebook}: code cell {cell} changes in a replay: {difference}.".format(**each)
            for each in self._rehearsed[name]
        ]

    def _place(self, entry: Entry, destination: Destination) -> dict[str, Any]:
        """Adds a notebook and the files beside it, and returns its entry in the manifest."""
        notebook, chapter = self.notebooks[entry.name], self._chapters[entry.name]
        attachments = {} if entry.course else self._inputs.attachments
        files = {entry.name: notebook_bytes(notebook), **chapter.beside, **attachments}
        free = (f for f in _NOTEBOOK_FOLDERS if all(destination.is_free(f"{f}/{n}") for n in files))
        folder = next(free, _NOTEBOOK_FOLDERS[-1])
        for name, content in files.items():
            if self._files.setdefault(f"{folder}/{name}", content) != content:
                self.warnings.append(
                    f"{entry.name}: another notebook has a different file called {name}, and the "
                    "site keeps only that one."
                )
        if not destination.is_free(own := f"notebooks/{entry.name}"):
            self.warnings.append(
                f"{own} is your own file, so it is left as it is and is no part of the site. "
                f"The site's copy is in {folder}/."
            )
        return {
            "file": f"{folder}/{entry.name}",
            "page": self._pages[entry.name],
            "title": chapter.title,
            "course": entry.course,
            "cells": cells_digest(notebook),
        }

    def _compare_with_published(self) -> dict[str, Any] | None:
        """Returns the manifest's `replay`, or None unless a site is being replayed."""
        if (changed := self._inputs.changed) is None:
            return None
        replayed = [(e.name, e.published) for e in self._inputs.entries if e.published]
        found = [d for name, old in replayed for d in _differences(name, old, self.notebooks[name])]
        self.warnings += [f"{name} has changed or gone since it was published." for name in changed]
        self.warnings += [
            "{notebook}: the output of code cell {cell} is not as published: {difference}.".format(
                **each
            )
            for each in found
        ]
        return {
            "same": not (found or changed),
            "compared": [name for name, _ in replayed],
            "differences": found,
            "changed_files": list(changed),
        }

    def _rehearsal_summary(self) -> dict[str, Any] | None:
        if not self._rehearsed:
            return None
        found = [each for differences in self._rehearsed.values() for each in differences]
        return {"same": not found, "compared": list(self._rehearsed), "differences": found}

    def _imprint(self, runs: Mapping[str, Measurement]) -> dict[str, Any]:
        """Returns the imprint's fields, with the default title and date where it has none.

        The date is the latest run's. Without the course, the title is the first notebook's.
        """
        inputs, imprint = self._inputs, self._inputs.imprint
        first = DEFAULT_TITLE if inputs.has_course else self._chapters[inputs.entries[0].name].title
        days = [run._run.created[:10] for run in runs.values() if run._run.created]
        return asdict(imprint) | {
            "title": self._scrubber.name(imprint.title or first),
            "date": imprint.date or max(days, default=datetime.date.today().isoformat()),
        }

    def _headlines(
        self, jump: Jump | None, runs: Mapping[str, Measurement], host: Host
    ) -> list[dict[str, Any]]:
        """Returns the front page's account of the jump, and then each notebook's findings."""

        def headline(topic: str, page: str, found: Jump | Finding) -> dict[str, Any]:
            if isinstance(found, Jump):
                provenance, judged, files = found.provenance, Standing()._asdict(), []
            else:
                provenance, judged = _provenance(found, runs, host), found.about["judged"]
                files = [n for n, run in runs.items() if run._run.identity in found.about["hosts"]]
            can_repeat = judged["standing"] == UNSETTLED and files
            return {
                **{"topic": topic, "text": found.text, "provenance": provenance, "page": page},
                **judged,
                "runs": files,
                "command": command_to_repeat(page) if can_repeat else None,
            }

        lines = [headline("The jump", FRONT_PAGE, jump)] if jump else []
        for name, page in self._pages.items():
            chapter = self._chapters[name]
            lines += [headline(chapter.title, page, finding) for finding in chapter.findings]
        return lines

    def _add_runs(self, work: Path, folder: str) -> dict[str, Measurement]:
        """Adds one folder of runs to the site's files, and returns them loaded."""
        paths = run_files(work / folder)
        self._files |= {f"{folder}/{name}": path.read_bytes() for name, path in paths.items()}
        return {name: load(path) for name, path in paths.items()}

    def finish(
        self, work: Path, destination: Destination
    ) -> tuple[dict[str, bytes], dict[str, Any]]:
        """Returns the site's files by their paths, and its manifest. `work` holds the runs."""
        inputs, files = self._inputs, self._files
        runs, published = self._add_runs(work, RUNS), self._add_runs(work, PUBLISHED_RUNS)
        timed = {name: run for name, run in runs.items() if run._run.sampled} or runs
        host = next(iter(timed.values())).host if timed else Host()
        if foreign := [name for name, run in timed.items() if host_differences(host, run.host)]:
            self.warnings.append(
                f"These runs are from another machine than the study's: {', '.join(foreign)}."
            )
        named = {Path(name).stem: run._summary for name, run in runs.items() if "/" not in name}
        self.warnings[:0] = study_warnings(named)
        notebooks = [self._place(entry, destination) for entry in inputs.entries]
        attached = (f"{f}/{name}" for f in _NOTEBOOK_FOLDERS for name in inputs.attachments)
        needed = [runs[name] for name in JUMP_RUNS if name in runs]
        jump = the_jump(*needed) if inputs.has_course and len(needed) == 2 else None
        headlines = self._headlines(jump, runs, host)
        manifest = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            **self._imprint(runs),
            "headlines": headlines,
            "standalone": inputs.standalone,
            "quick": inputs.quick,
            "original": inputs.original,
            "host": host,
            "verdict": study_verdict([line["standing"] for line in headlines], named),
            "packages": package_versions(),
            "commands": COMMANDS,
            "notebooks": notebooks,
            "attachments": [name for name in attached if name in files],
            "runs": [
                describe_run(f"{folder}/{name}", files[f"{folder}/{name}"], run)
                for folder, group in ((RUNS, runs), (PUBLISHED_RUNS, published))
                for name, run in group.items()
            ],
            "comparison": COMPARISON_PAGE if published else None,
            "replay": self._compare_with_published(),
            "rehearsal": self._rehearsal_summary(),
        }
        self.warnings += dict.fromkeys(self._scrubber.changes)
        chapters = [self._chapters[entry.name] for entry in inputs.entries]
        comparison = side_by_side(published, runs, self._run_titles) if published else {}
        pages, warnings = site_pages(manifest, chapters, jump, comparison)
        files |= pages | ({_NO_JEKYLL: b""} if destination.is_free(_NO_JEKYLL) else {})
        self.warnings += warnings
        files[MANIFEST] = f"{json.dumps(manifest, indent=1)}\n".encode()
        files[ARCHIVE] = archive(files)
        return files | {CHECKSUMS: checksums(files)}, manifest
