"""`syscost publish`: makes a site of a study, replays a site, or measures its plan again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from syscost.core.errors import SyscostError
from syscost.core.files import as_path, claim
from syscost.core.installation import REFERENCE_RUNS
from syscost.experiments.catalog import EXPERIMENTS, repeat_request
from syscost.readers.run_files import open_run_file
from syscost.results.recording import CELL_RUNS
from syscost.sampling.request import Request
from syscost.study.assembly import SiteInputs
from syscost.study.building import build_site, check_destination
from syscost.study.contents import (
    Entry,
    course_entries,
    gather_attachments,
    loose_notebooks,
    site_attachments,
    site_entries,
    to_record_again,
    with_own,
)
from syscost.study.execution import Say
from syscost.study.make import measure_and_build, remove_pending
from syscost.study.notebooks import read_notebook, source_setting
from syscost.study.pages.citation import DEFAULT_TITLE, Imprint
from syscost.study.plan import LATER_RUNS, QUOTED, STUDY, quickened
from syscost.study.privacy import Scrubber
from syscost.study.site_folder import (
    PENDING_RUNS,
    PUBLISHED_RUNS,
    RUNS,
    Destination,
    Site,
    read_site,
    run_files,
)

_REFERENCE, _USUAL_STUDY = "reference", "study"


@dataclass(frozen=True)
class PublishOptions:
    """The arguments and options of `syscost publish`."""

    # None means ./study. If that has no runs, the user's own notebooks may do without.
    study: str | None
    out: Path
    notebooks: Sequence[Path] = ()
    attachments: Sequence[Path] = ()
    title: str | None = None
    course: bool = True
    remeasure: bool = False
    quick: bool = False
    resume: bool = False
    authors: Sequence[str] = ()
    date: str | None = None
    url: str | None = None
    code_url: str | None = None
    # Whether attached files are published without being scrubbed.
    verbatim: bool = False


def _without_cell_runs(runs: Mapping[str, Path]) -> dict[str, Path]:
    return {name: path for name, path in runs.items() if not name.startswith(f"{CELL_RUNS}/")}


def _choose_study(options: PublishOptions) -> tuple[Path | None, bool]:
    """Returns the study's folder, or None and whether the notebooks ask to measure quickly."""
    if options.study is not None:
        return REFERENCE_RUNS if options.study == _REFERENCE else as_path(options.study), False
    usual = Path(_USUAL_STUDY)
    if options.course or options.remeasure or run_files(usual / RUNS) or run_files(usual):
        return usual, False
    sources = {path: source_setting(read_notebook(path)) for path in options.notebooks}
    folders = {
        REFERENCE_RUNS if source == _REFERENCE else (path.parent / as_path(source)).resolve()
        for path, source in sources.items()
        if source and source not in ("live", "quick")
    }
    any_live = any(source in ("live", "quick") for source in sources.values())
    if len(folders) > 1 or (folders and any_live):
        raise SyscostError("The notebooks differ in their SOURCE. Name the study to publish with.")
    return next(iter(folders), None), "quick" in sources.values()


def _study_runs(study: Path, site: Site | None) -> dict[str, Path]:
    """Returns a study's run files. Raises a SyscostError if it has none and is no site."""
    if (runs := run_files(study / RUNS) or run_files(study)) or site:
        return runs
    if any(study.glob(f"{RUNS}/*.partial")):
        raise SyscostError(f"The study in {study} is unfinished. Finish it with --resume.")
    raise SyscostError(
        f"There is no study in {study}. Name a folder that `syscost study` or `syscost publish` "
        f"wrote, or {_REFERENCE}. Your own notebooks need none, with --no-course."
    )


def _entries(
    options: PublishOptions,
    study: Path | None,
    site: Site | None,
    runs: Mapping[str, Path],
    scrubber: Scrubber,
) -> list[Entry]:
    """Returns the notebooks to publish: the site's or the course's, and then the user's."""
    reference = study == REFERENCE_RUNS
    entries = site_entries(site) if site else course_entries(recorded=reference)
    entries = [entry for entry in entries if options.course or not entry.course]
    missing = [n for n in STUDY if f"{n}.parquet" not in runs and n not in LATER_RUNS]
    if entries and missing and not site:
        raise SyscostError(
            f"The course needs runs that {study} lacks: {', '.join(missing)}. "
            "Add --no-course to publish only your own notebooks."
        )
    if study and not reference:
        entries = with_own(entries, loose_notebooks(study, site), scrubber)
    if not (entries := with_own(entries, options.notebooks, scrubber)):
        raise SyscostError("There is no notebook to publish. Name one after the study.")
    return entries


def _imprint(options: PublishOptions, site: Site | None) -> Imprint:
    """Returns the imprint that was asked for, with its gaps filled from the site's."""
    earlier = dict(site.manifest) if site else {}
    if options.remeasure:
        # Whoever published it did not make the new runs.
        earlier = {name: earlier.get(name) for name in ("title", "code_url")}
    if not options.course and earlier.get("title") == DEFAULT_TITLE:
        del earlier["title"]
    return Imprint(
        options.title, options.authors, options.date, options.url, options.code_url
    ).over(earlier)


def _same_runs(first: Mapping[str, Path], second: Mapping[str, Path], scrubber: Scrubber) -> bool:
    """Returns whether two sets of files hold the same runs, whether scrubbed or not."""

    def identity(path: Path) -> object:
        run = scrubber.run(open_run_file(path))
        return run.created, run.plan, run.host, run.samples.to_numpy(str).tobytes()

    return first.keys() == second.keys() and all(
        first[n].read_bytes() == second[n].read_bytes() or identity(first[n]) == identity(second[n])
        for n in first
    )


def _continues(earlier: Site, inputs: SiteInputs, scrubber: Scrubber) -> bool:
    """Returns whether an earlier site is of the same study, so that its cells' runs hold."""
    there, ours = (
        _without_cell_runs(run_files(earlier.folder / RUNS)),
        _without_cell_runs(inputs.runs),
    )
    if inputs.standalone:
        manifest = earlier.manifest
        return bool(manifest.get("standalone")) and manifest["quick"] == inputs.quick
    if not earlier.manifest["original"]:
        # It may hold only the runs that its notebooks used.
        ours = {name: path for name, path in ours.items() if name in there}
    return _same_runs(there, ours, scrubber)


def _refuse_to_lose_runs(destination: Destination) -> None:
    """Raises a SyscostError if the destination is the only home of a study's runs."""
    site = destination.earlier
    holds_originals = site.manifest["original"] if site else run_files(destination.folder / RUNS)
    if holds_originals:
        raise SyscostError(
            f"{destination.folder} holds another study, whose runs would be lost. "
            "Choose another --out."
        )


def _requests(inputs: SiteInputs, quick: bool) -> dict[str, Request]:
    """Returns a request to repeat each of the study's runs that has a plan, by its name."""
    requests = {}
    for name, path in _without_cell_runs(inputs.runs).items():
        run = open_run_file(path)
        if run.experiment in EXPERIMENTS and run.sampled:
            request = repeat_request(run, cpu=None)
            request = replace(request, quoted=QUOTED.get(Path(name).stem))
            requests[Path(name).stem] = (
                quickened(request) if quick and not inputs.quick else request
            )
    return requests


def _remeasure(
    options: PublishOptions,
    inputs: SiteInputs,
    destination: Destination,
    scrubber: Scrubber,
    say: Say,
) -> dict[str, Any]:
    """Measures the study's plan again, and builds a site that shows both machines."""
    earlier = destination.earlier
    resuming = options.resume and (not earlier or earlier.manifest["comparison"])
    if not resuming:
        _refuse_to_lose_runs(destination)
    requests = _requests(inputs, options.quick)
    inputs = replace(
        inputs,
        entries=to_record_again(inputs.entries),
        # Simulations and imported runs have no plan to repeat.
        runs={
            n: path
            for n, path in _without_cell_runs(inputs.runs).items()
            if Path(n).stem not in requests
        },
        published_runs=inputs.runs,
        quick=inputs.quick or options.quick,
        original=True,
        changed=None,
    )
    return measure_and_build(requests, inputs, destination, options.resume, scrubber, say)


def _republish(
    inputs: SiteInputs, in_place: bool, destination: Destination, scrubber: Scrubber, say: Say
) -> dict[str, Any]:
    """Builds a site on the study's runs, and on any at the destination that still hold."""
    earlier, there = destination.earlier, run_files(destination.folder / RUNS)
    pending = destination.folder / PENDING_RUNS
    # What a failed attempt had measured, unless an unfinished study is waiting there.
    unfinished = any(pending.glob("*.parquet*")) and not inputs.standalone
    waiting = {} if unfinished else run_files(pending)
    if in_place or (earlier and _continues(earlier, inputs, scrubber)):
        destination.claim_runs()
        original = in_place or bool(earlier and earlier.manifest["original"])
        runs = {**inputs.runs, **there} if original else {**there, **inputs.runs}
        inputs = replace(inputs, runs=runs, original=original)
    else:
        _refuse_to_lose_runs(destination)
    waiting = {name: path for name, path in waiting.items() if name not in inputs.runs}
    check_destination(destination, inputs.entries)
    inputs = replace(inputs, runs={**inputs.runs, **waiting})
    built = build_site(inputs, destination, pending, scrubber, say)
    left_out = _without_cell_runs(waiting).keys() - run_files(destination.folder / RUNS).keys()
    remove_pending(pending, {name: path for name, path in waiting.items() if name not in left_out})
    return built


def publish(
    options: PublishOptions, say: Say = lambda _: None, scrubber: Scrubber | None = None
) -> dict[str, Any]:
    """Writes the site that `options` asks for, and returns what `--json` prints of it."""
    if (options.quick or options.resume) and not options.remeasure:
        raise SyscostError("--quick and --resume go with --remeasure.")
    scrubber = scrubber or Scrubber.for_this_machine()
    study, quick = _choose_study(options)
    site = read_site(study) if study else None
    if site:
        site.check_runs()
    runs = _study_runs(study, site) if study else {}
    entries = _entries(options, study, site, runs, scrubber)
    own = [entry.path for entry in entries if not entry.course]
    attached = gather_attachments(options.attachments, own, scrubber, options.verbatim)
    inputs = SiteInputs(
        imprint=_imprint(options, site),
        entries=entries,
        runs=runs,
        quick=bool(site.manifest["quick"]) if site else quick,
        original=False,
        published_runs=run_files(study / PUBLISHED_RUNS) if study else {},
        attachments=site_attachments(site) | attached,
        changed=site.changed if site else None,
        standalone=study is None,
    )
    in_place = study is not None and options.out.resolve() == study.resolve()
    with claim(options.out):
        destination = Destination(options.out)
        if not options.remeasure:
            return _republish(inputs, in_place, destination, scrubber, say)
        if in_place:
            raise SyscostError(
                "Measuring again would replace the published runs. Choose another --out."
            )
        return _remeasure(options, inputs, destination, scrubber, say)
