"""The commands that analyse runs and other tools' output."""

from pathlib import Path

import click

import syscost
from syscost.cli.shared import PATH, json_option, set_option, settings_from, show
from syscost.core.errors import SyscostError

_reach_option = click.option(
    "--reach", type=PATH, metavar="RUN", help="A reach run, for the TLB's size."
)


@click.command()
@click.argument("runs", nargs=-1, required=True, type=PATH, metavar="RUN...")
@click.option(
    "--baseline",
    "baselines",
    multiple=True,
    type=PATH,
    metavar="RUN",
    help="The untreated side, if it was measured apart. Give one, or one for each RUN.",
)
@_reach_option
@click.option(
    "--formula",
    metavar="FORMULA",
    help='Fit your own model to runs of any experiment, such as "ns ~ pages + helpers".',
)
@click.option("--out", type=PATH, metavar="MODEL", help="Save the model here.")
@json_option
def fit(
    runs: tuple[Path, ...],
    baselines: tuple[Path, ...],
    reach: Path | None,
    formula: str | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """Fit the additive model to sweeps, or your own formula to any runs.

    A RUN is a run file, an s1bench series log, a run's table as CSV, or published:NAME.
    """
    from syscost.core.files import as_path

    inputs = {as_path(run).resolve() for run in (*runs, *baselines, reach) if run}
    if out and as_path(out).resolve() in inputs:
        raise SyscostError(f"--out {out} would overwrite one of the runs.")
    shared = baselines[0] if baselines else None
    model = syscost.fit(
        *runs,
        baseline=list(baselines) if len(baselines) > 1 else shared,
        reach=reach,
        formula=formula,
    )
    if out:
        model.save(out)
    show(model, as_json)


@click.command()
@click.argument("run", type=PATH)
@click.option(
    "--baseline", type=PATH, metavar="RUN", help="The untreated side, if it was measured apart."
)
@_reach_option
@set_option("A size that the run lacks or has wrong: l1, l2, llc or tlb_entries.")
@json_option
def explain(
    run: Path, baseline: Path | None, reach: Path | None, pairs: tuple[str, ...], as_json: bool
) -> None:
    """Find the steps in a sweep, and name their causes."""
    from syscost.core.parameters import parse_single_settings
    from syscost.model.explain.function import SIZE_PARSERS

    sizes = parse_single_settings(SIZE_PARSERS, settings_from(pairs))
    show(syscost.explain(run, baseline=baseline, reach=reach, **sizes), as_json)


@click.command()
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="FILE...")
@json_option
def read(files: tuple[Path, ...], as_json: bool) -> None:
    """Read a workload's rates from other tools' output.

    A FILE holds the output of perf stat, perf trace -s, perf bench, strace -c, syscount, time,
    hyperfine, wrk, pgbench, sysbench, redis-benchmark, lat_syscall, pidstat, sar, mpstat, vmstat,
    tlbstat, pmcarch, s1bench or lscpu; or /proc/cpuinfo, the vulnerabilities listing, the JSON of
    probe or read, or a CSV of your own. - is standard input. Several files of one workload are
    combined.
    """
    show(syscost.read(*files), as_json)


@click.command()
@click.argument("model", type=PATH)
@click.argument("files", nargs=-1, type=PATH, metavar="[FILE]...")
@set_option(
    "One of syscalls_per_s, context_switches_per_s, page_faults_per_s, cpu_s, wss, touched_pages, "
    "hot_pages, bytes_between_calls, pattern, stride, treatment, pages, pti, pcid and batch. Rates "
    "are per CPU-second."
)
@json_option
def predict(model: Path, files: tuple[Path, ...], pairs: tuple[str, ...], as_json: bool) -> None:
    """Predict a workload's overhead, with scenarios and advice.

    MODEL is a file from fit, or published:gregg. A FILE is whatever read takes. Either the files
    or --set must give the rate of syscalls, and --set replaces what the files say.
    """
    show(syscost.predict(model, *files, **settings_from(pairs)), as_json)


@click.command()
@click.argument("base", type=PATH)
@click.argument("treated", type=PATH, required=False)
@json_option
def compare(base: Path, treated: Path | None, as_json: bool) -> None:
    """Give the overhead of one set of timings, or one run, over another.

    Timings are the output of time, hyperfine, perf stat, or a benchmark that read knows. Without
    TREATED, the first heading, command or label in BASE is the baseline for the others there.
    """
    show(syscost.compare(base, treated), as_json)


@click.command()
@click.argument("files", nargs=-1, type=PATH, metavar="[FILE]...")
@click.option("--boot", multiple=True, type=PATH, metavar="RUN", help="A boot's run of getpid.")
@json_option
def bill(files: tuple[Path, ...], boot: tuple[Path, ...], as_json: bool) -> None:
    """List the mitigations that are on, with the event that each taxes and its cost.

    A FILE is a saved probe, or whatever read takes, and gives that program's bill. Repeat --boot
    for each boot, or give it the folder that boots wrote.
    """
    is_folder = len(boot) == 1 and boot[0].is_dir()
    show(syscost.bill(*files, boots=syscost.load_boots(boot[0]) if is_folder else boot), as_json)
