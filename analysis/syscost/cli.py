"""The command line. Each command imports what it needs, so that --help is instant."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import click

import syscost
from syscost.errors import SyscostError

if TYPE_CHECKING:
    from syscost.display.card import Card

BAD_INPUT, INTERRUPTED = 2, 130


class _Result(Protocol):
    def to_json(self) -> dict[str, Any]: ...
    def _card(self) -> "Card": ...


def _show(result: _Result, as_json: bool) -> None:
    from syscost.display.card import wrap

    if as_json:
        click.echo(json.dumps(result.to_json(), allow_nan=False))
        return
    card = result._card()
    click.echo(card.text(with_warnings=False))
    for warning in card.warnings:
        click.echo(wrap(f"Warning: {warning}"), err=True)


def _settings(pairs: tuple[str, ...], repeats_add: bool = False) -> dict[str, str]:
    settings: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise SyscostError(f"--set takes name=value, not {pair!r}.")
        if name in settings and not repeats_add:
            raise SyscostError(f"--set gives {name} twice, and it takes one value.")
        settings[name] = f"{settings[name]},{value}" if name in settings else value
    return settings


def _set_option(help_text: str) -> Callable[[Any], Any]:
    return click.option("--set", "pairs", multiple=True, metavar="NAME=VALUE", help=help_text)


_json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
_PATH = click.Path(path_type=Path)
_baseline_option = click.option(
    "--baseline", type=_PATH, metavar="RUN", help="The untreated side, if it was measured apart."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(syscost.__version__, prog_name="syscost")
def commands() -> None:
    """Measure, model and explain what system calls and TLB misses cost."""


@commands.command()
@_json_option
def doctor(as_json: bool) -> None:
    """Say what this machine can and cannot show."""
    _show(syscost.doctor(), as_json)


class _MeasureCommand(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from syscost.experiments.catalog import EXPERIMENTS

        for name, experiment in EXPERIMENTS.items():
            with formatter.section(f"{name}, {experiment.summary}"):
                formatter.write_dl([(p.name, p.help) for p in experiment.parameters])


@commands.command(cls=_MeasureCommand)
@click.argument("experiment")
@_set_option("A parameter's values, as in wss=1MiB,100MiB. Repeat it to make a grid.")
@click.option("--budget", type=float, metavar="SECONDS", help="The most time to spend [2 a round].")
@click.option("--rounds", type=int, default=9, show_default=True, help="Fresh processes to use.")
@click.option("--cpu", type=int, help="The CPU to pin to [the last one allowed].")
@click.option(
    "--counters/--no-counters", default=True, help="Count hardware events, where possible."
)
@click.option("--out", type=_PATH, metavar="RUN", help="Save the run here, round by round.")
@click.option("--resume", is_flag=True, help="Carry on with the stopped run at --out.")
@_json_option
def measure(
    experiment: str,
    pairs: tuple[str, ...],
    budget: float | None,
    rounds: int,
    cpu: int | None,
    counters: bool,
    out: Path | None,
    resume: bool,
    as_json: bool,
) -> None:
    """Run an experiment on this machine."""
    from syscost.api.measuring import measure_request
    from syscost.experiments.request import make_request

    request = make_request(
        experiment, _settings(pairs, repeats_add=True), budget, rounds, cpu, counters
    )
    run = measure_request(request, out, resume, progress=True)
    _show(run, as_json)
    if not run.complete:
        sys.exit(INTERRUPTED)


@commands.command()
@click.argument("runs", nargs=-1, required=True, type=_PATH, metavar="RUN...")
@_baseline_option
@click.option("--out", type=_PATH, metavar="MODEL", help="Save the model here.")
@_json_option
def fit(runs: tuple[Path, ...], baseline: Path | None, out: Path | None, as_json: bool) -> None:
    """Fit the additive model to sweeps.

    A RUN is a run file, an s1bench series log, or published:NAME.
    """
    if out and out.resolve() in {run.resolve() for run in (*runs, baseline) if run}:
        raise SyscostError(f"--out {out} would overwrite one of the runs.")
    model = syscost.fit(*runs, baseline=baseline)
    if out:
        model.save(out)
    _show(model, as_json)


@commands.command()
@click.argument("model", type=_PATH)
@_set_option(
    "One of syscalls_per_s (required), context_switches_per_s, page_faults_per_s, wss, "
    "hot_pages, bytes_between_calls, pages, pti and pcid. Rates are per CPU-second."
)
@_json_option
def predict(model: Path, pairs: tuple[str, ...], as_json: bool) -> None:
    """Predict a workload's overhead from a fitted model."""
    _show(syscost.predict(model, **_settings(pairs)), as_json)


@commands.command()
@click.argument("run", type=_PATH)
@_baseline_option
@click.option("--reach", type=_PATH, metavar="RUN", help="A reach run, for the TLB's size.")
@_set_option("A size that the run lacks or has wrong: l1, l2, llc or tlb_entries.")
@_json_option
def explain(
    run: Path, baseline: Path | None, reach: Path | None, pairs: tuple[str, ...], as_json: bool
) -> None:
    """Find the steps in a sweep, and name their causes."""
    from syscost.model.anomalies import SETTINGS
    from syscost.parameters import parse_single_settings

    sizes = parse_single_settings(SETTINGS, _settings(pairs))
    _show(syscost.explain(run, baseline=baseline, reach=reach, **sizes), as_json)


@commands.command()
@click.argument("base", type=_PATH)
@click.argument("treated", type=_PATH)
@_json_option
def compare(base: Path, treated: Path, as_json: bool) -> None:
    """Give the overhead of one run over another, point by point."""
    _show(syscost.compare(base, treated), as_json)


@commands.command()
@click.argument("machine", default="host")
@_set_option(
    "A parameter's values: pcid, pages, l1, l2, llc, policy, prefetch, frames, wss, stride, "
    "pattern, kernel_pages, hot_pages or reads. Repeat it to make a grid."
)
@click.option("--out", type=_PATH, metavar="RUN", help="Save the run here.")
@_json_option
def simulate(machine: str, pairs: tuple[str, ...], out: Path | None, as_json: bool) -> None:
    """Simulate a sweep under KPTI on MACHINE: host, c5, m4 or a run file."""
    from syscost.files import check_writable

    if out:
        check_writable(out)
    run = syscost.simulate(machine, **_settings(pairs, repeats_add=True))
    if out:
        run.save(out)
    _show(run, as_json)


@commands.command()
@click.option("--quick", is_flag=True, help="Measure fewer points, for under 30 seconds.")
@click.option(
    "--out", type=_PATH, default="study", show_default=True, metavar="DIR", help="Where to put it."
)
@click.option("--resume", is_flag=True, help="Keep the rounds that are in DIR already.")
@_json_option
def study(quick: bool, out: Path, resume: bool, as_json: bool) -> None:
    """Measure this machine, run the notebooks, and write an HTML report."""
    from syscost.publishing.study import conduct_study

    outcome = conduct_study(out, quick, resume, say=lambda text: click.echo(text, err=True))
    for warning in outcome["warnings"]:
        click.echo(f"Warning: {warning}", err=True)
    click.echo(json.dumps(outcome) if as_json else outcome["report"])


def main() -> None:
    # The analysis is small, and idle BLAS threads would spin beside the worker.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        commands.main(prog_name="syscost", standalone_mode=False)
    except SyscostError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(BAD_INPUT)
    except click.ClickException as error:
        error.show()
        sys.exit(BAD_INPUT)
    except click.Abort:
        click.echo("Interrupted.", err=True)
        sys.exit(INTERRUPTED)
