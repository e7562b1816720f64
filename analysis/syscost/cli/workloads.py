"""The commands about a user's own program."""

from pathlib import Path

import click

import syscost
from syscost.cli.shared import PATH, json_option, set_option, settings_from, show


@click.command()
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="FILE...")
@json_option
def read(files: tuple[Path, ...], as_json: bool) -> None:
    """Read a workload's rates from other tools' output.

    A FILE holds the output of perf stat, strace -c, GNU time, hyperfine, wrk, pidstat, sar,
    vmstat, tlbstat, pmcarch, s1bench or lscpu; or /proc/cpuinfo, the vulnerabilities listing, or
    a CSV of your own. - is standard input. Several files of one workload are combined.
    """
    show(syscost.read(*files), as_json)


@click.command()
@click.argument("model", type=PATH)
@set_option(
    "One of syscalls_per_s (required), context_switches_per_s, page_faults_per_s, wss, "
    "hot_pages, bytes_between_calls, pages, pti and pcid. Rates are per CPU-second."
)
@json_option
def predict(model: Path, pairs: tuple[str, ...], as_json: bool) -> None:
    """Predict a workload's overhead from a fitted model."""
    show(syscost.predict(model, **settings_from(pairs)), as_json)


@click.command()
@click.argument("base", type=PATH)
@click.argument("treated", type=PATH)
@json_option
def compare(base: Path, treated: Path, as_json: bool) -> None:
    """Give the overhead of one run over another, point by point."""
    show(syscost.compare(base, treated), as_json)
