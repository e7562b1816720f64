"""`syscost study`: measures once, executes the notebooks on those runs, and writes the site."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from syscost.core.errors import SyscostError, unknown_name
from syscost.core.files import claim, write_atomically
from syscost.core.installation import require_extension
from syscost.core.run import load_run
from syscost.core.units import counted
from syscost.host.description import describe_host, machine_differences
from syscost.host.limits import CPU_VARIABLE, choose_cpu
from syscost.results.recording import CELL_RUNS, budget_share
from syscost.results.standing import UNSETTLED
from syscost.sampling.counting import COUNTERS_VARIABLE
from syscost.sampling.request import Request
from syscost.study.assembly import SiteInputs
from syscost.study.building import build_site, check_destination
from syscost.study.contents import (
    Entry,
    course_entries,
    loose_notebooks,
    site_attachments,
    site_entries,
    to_record_again,
    with_own,
)
from syscost.study.execution import Say
from syscost.study.notebooks import notebook_code
from syscost.study.pages.book import FRONT_PAGE
from syscost.study.pages.citation import Imprint
from syscost.study.plan import STUDY, kernel_requests, spaced_out, study_request, study_requests
from syscost.study.privacy import Scrubber
from syscost.study.runs import measure_together
from syscost.study.site_folder import (
    PENDING_RUNS,
    PUBLISHED_RUNS,
    RUNS,
    Destination,
    Site,
    run_files,
)

# How many times its usual budget a run gets when its finding is measured again.
_EFFORT_AGAIN = 3


def remove_pending(folder: Path, runs: Mapping[str, Path]) -> None:
    """Removes waiting runs that are in the site now, and their folder if that empties it."""
    for path in runs.values():
        path.unlink(missing_ok=True)
    for emptied in (folder / CELL_RUNS, folder):
        with contextlib.suppress(OSError):
            emptied.rmdir()


def _holds_runs(folder: Path) -> bool:
    """Returns whether a folder has any run, whole or unfinished, of a study or of its cells."""
    return bool(run_files(folder)) or any(folder.glob("*.parquet.partial"))


def _runs_folder(destination: Destination, resume: bool) -> Path:
    """Returns the folder to measure into. An earlier site keeps its runs until it is replaced.

    To resume where nothing is waiting, it first copies that site's runs to the folder.
    """
    runs, pending = destination.folder / RUNS, destination.folder / PENDING_RUNS
    if not (destination.folder / FRONT_PAGE).exists():
        return runs
    if resume and not _holds_runs(pending):
        unfinished = {path.name: path for path in runs.glob("*.parquet.partial")}
        for name, path in (run_files(runs) | unfinished).items():
            write_atomically(pending / name, path.read_bytes())
    return pending


def _refuse_to_lose_points(folder: Path, site_runs: Path) -> None:
    """Raises a SyscostError if a run in `folder` measured fewer points than the site's own run."""

    def obstacles(path: Path) -> list[str | None]:
        return [point.unavailable for point in load_run(path).results.values()]

    measured, before = run_files(folder), run_files(site_runs)
    for name in sorted(measured.keys() & before.keys()):
        if (now := obstacles(measured[name])).count(None) < obstacles(before[name]).count(None):
            remove_pending(folder, measured)
            raise SyscostError(
                f"The study is left as it was, because some points of {name} could not be "
                f"measured this time. {' '.join(dict.fromkeys(filter(None, now)))}".rstrip()
            )


def measure_and_build(
    requests: Mapping[str, Request],
    inputs: SiteInputs,
    destination: Destination,
    resume: bool,
    scrubber: Scrubber,
    say: Say,
    again: str | None = None,
) -> dict[str, Any]:
    """Measures the requests, builds the site on them, and returns what `build_site` does.

    The runs that `inputs` already has are not measured, and are only carried along. The runs
    of a page that is measured `again` wait in a folder of their own, apart from any study's.
    """
    check_destination(destination, inputs.entries)
    runs = destination.folder / RUNS
    folder = (
        runs.with_name(f"{RUNS}.{again}.partial") if again else _runs_folder(destination, resume)
    )
    if not resume:
        for path in folder.glob(f"{CELL_RUNS}/*.parquet"):
            path.unlink()
    what = counted(len(requests), "run") if requests else "in the notebooks"
    say(f"Measuring {what}. Leave the machine quiet.")
    try:
        started = time.monotonic()
        measure_together(requests, folder, resume)
        seconds, measured = time.monotonic() - started, run_files(folder)
        if again:
            _refuse_to_lose_points(folder, runs)
        inputs = replace(inputs, runs={**measured, **inputs.runs}, measuring_s=seconds)
        destination.claim_runs()
        built = build_site(inputs, destination, folder, scrubber, say)
    except BaseException:
        if _holds_runs(folder):
            say(f"The rounds that finished are in {folder}. Add --resume to carry on.")
        raise
    if folder != runs:
        remove_pending(folder, measured)
    return built


@contextlib.contextmanager
def measuring_with(cpu: int | None, counters: bool) -> Iterator[None]:
    """Sets the CPU and counters in the environment, so that notebooks' measurements obey too."""
    chosen = {} if cpu is None else {CPU_VARIABLE: str(choose_cpu(cpu))}
    if not counters:
        chosen[COUNTERS_VARIABLE] = "off"
    before = {name: os.environ[name] for name in chosen if name in os.environ}
    os.environ.update(chosen)
    try:
        yield
    finally:
        for name in chosen:
            del os.environ[name]
        os.environ.update(before)


def _course_code(entries: Sequence[Entry]) -> str:
    return "\n".join(notebook_code(entry.notebook) for entry in entries if entry.course)


def make_study(out: Path, quick: bool, resume: bool, say: Say) -> dict[str, Any]:
    """Measures the study's plan and writes its site in `out`. Returns what `--json` prints.

    An earlier site there passes on the user's notebooks, runs and attached files.
    """
    destination, scrubber = Destination(out), Scrubber.for_this_machine()
    site = destination.earlier
    own = [entry for entry in site_entries(site) if not entry.course] if site else []
    entries = {entry.name: entry for entry in (*course_entries(recorded=False), *own)}
    chosen = with_own(list(entries.values()), loose_notebooks(out, site), scrubber)
    others = {p.name: p for p in (out / RUNS).glob("*.parquet") if p.stem not in STUDY}
    inputs = SiteInputs(
        imprint=replace(Imprint().over(site.manifest if site else {}), date=None),
        entries=to_record_again(chosen),
        runs=others,
        quick=quick,
        original=True,
        must_replay=False,
        attachments=site_attachments(site),
    )
    check_destination(destination, chosen)
    require_extension()
    requests = study_requests(list(STUDY), quick)
    requests |= kernel_requests(_course_code(chosen), quick)
    with claim(out):
        return measure_and_build(requests, inputs, destination, resume, scrubber, say)


def _runs_behind(site: Site, page: str) -> set[str]:
    """Returns the runs of a page's unsettled findings, or else of all its findings."""
    by_page = defaultdict(list)
    for line in site.manifest["headlines"]:
        if line.get("runs"):
            by_page[Path(line["page"]).stem].append(line)
    if not by_page:
        raise SyscostError(
            f"The site in {site.folder} does not say which runs its findings rest on. Measure a "
            "whole study, without --again."
        )
    if page not in by_page:
        raise unknown_name("page with a measured finding", page, by_page)
    lines = [line for line in by_page[page] if line["standing"] == UNSETTLED] or by_page[page]
    return {name for line in lines for name in line["runs"]}


def measure_again(out: Path, page: str, resume: bool, say: Say) -> dict[str, Any]:
    """Measures the runs behind one page's findings afresh, and writes the site in `out` again."""
    destination = Destination(out)
    if not (site := destination.earlier):
        raise SyscostError(f"There is no study in {out}. Give its folder with --out.")
    site.check_runs()
    stale, manifest = _runs_behind(site, page), site.manifest
    require_extension()
    if differences := machine_differences(manifest["host"], describe_host(choose_cpu())):
        raise SyscostError(
            f"That study is of another machine, which differs in: {', '.join(differences)}. To "
            "repeat all of it here, use `syscost publish --remeasure`."
        )
    scrubber = Scrubber.for_this_machine()
    entries = with_own(site_entries(site), loose_notebooks(out, site), scrubber)
    quick = manifest["quick"]
    effort = _EFFORT_AGAIN / budget_share(quick)
    named = {
        name: study_request(name, quick, effort) for name in STUDY if f"{name}.parquet" in stale
    }
    kernels = kernel_requests(_course_code(entries), quick, effort)
    requests = spaced_out(
        named | {n: kernel for n, kernel in kernels.items() if f"{n}.parquet" in stale}
    )
    # A run that was put among the study's by hand cannot be made again.
    renewed = {n for n in stale if n.startswith(f"{CELL_RUNS}/") or Path(n).stem in requests}
    inputs = SiteInputs(
        imprint=replace(Imprint().over(manifest), date=None),
        entries=to_record_again(entries),
        runs={name: path for name, path in run_files(out / RUNS).items() if name not in renewed},
        quick=quick,
        original=True,
        published_runs=run_files(out / PUBLISHED_RUNS),
        attachments=site_attachments(site),
        standalone=bool(manifest.get("standalone")),
        must_replay=False,
        effort=effort,
    )
    with claim(out):
        return measure_and_build(requests, inputs, destination, resume, scrubber, say, page)
