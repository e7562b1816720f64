"""`syscost study`: measures once, executes the notebooks on those runs, and writes the report."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from syscost.api.studies import measure_study, run_file
from syscost.errors import SyscostError
from syscost.experiments.study_plan import STUDY
from syscost.files import check_writable, write_atomically
from syscost.host.facts import host_line
from syscost.publishing.execution import (
    execute_notebooks,
    notebook_bytes,
    notebook_paths,
    reads_a_study,
)
from syscost.publishing.report import render_report


def _check_folder(out: Path, paths: list[Path]) -> None:
    """A study replaces an earlier study's files, and nobody else's."""
    ours = any((out / "runs").glob("*.parquet*"))
    names = ["index.html", *(f"notebooks/{path.name}" for path in paths)]
    if not ours and (taken := [name for name in names if (out / name).exists()]):
        raise SyscostError(
            f"{out} is not a study, and its {taken[0]} would be overwritten. Choose another --out."
        )
    for name in names:
        check_writable(out / name)


def conduct_study(
    out: Path, quick: bool, resume: bool, say: Callable[[str], None]
) -> dict[str, Any]:
    paths = list(filter(reads_a_study, notebook_paths()))
    _check_folder(out, paths)
    say(f"Measuring {len(STUDY)} runs. Leave the machine quiet.")
    started = time.monotonic()
    try:
        runs = measure_study(list(STUDY), quick, out / "runs", resume)
    except KeyboardInterrupt:
        say(f"The rounds that finished are in {out / 'runs'}. Add --resume to carry on.")
        raise
    measuring_s = time.monotonic() - started

    # The source is relative, so that the folder can be moved or published.
    notebooks = execute_notebooks(paths, "../runs", out / "notebooks", say)
    executed = {out / "notebooks" / p.name: n for p, n in zip(paths, notebooks, strict=True)}
    # Only now, so that a failed notebook leaves an earlier report and its notebooks whole.
    for path, notebook in executed.items():
        write_atomically(path, notebook_bytes(notebook))
    host = next(iter(runs.values())).host
    subtitle = (
        f"A {'quick ' if quick else ''}study of {host_line(host)}, by syscost {host['syscost']}."
    )
    write_atomically(out / "index.html", render_report(list(executed.values()), subtitle).encode())
    return {
        "report": str((out / "index.html").resolve()),
        "runs": {name: str(run_file(out / "runs", name).resolve()) for name in runs},
        "notebooks": [str(path.resolve()) for path in executed],
        "measuring_s": round(measuring_s, 1),
        "warnings": [
            f"{name}: {warning}" for name, run in runs.items() for warning in run.warnings
        ],
    }
