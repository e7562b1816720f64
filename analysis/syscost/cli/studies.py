"""The commands that run the notebooks."""

import json
from pathlib import Path

import click

from syscost.cli.shared import PATH, json_option


@click.command()
@click.option("--quick", is_flag=True, help="Measure fewer points, for under 30 seconds.")
@click.option(
    "--out", type=PATH, default="study", show_default=True, metavar="DIR", help="Where to put it."
)
@click.option("--resume", is_flag=True, help="Keep the rounds that are in DIR already.")
@json_option
def study(quick: bool, out: Path, resume: bool, as_json: bool) -> None:
    """Measure this machine, run the notebooks, and write an HTML report."""
    from syscost.publishing.study import conduct_study

    outcome = conduct_study(out, quick, resume, say=lambda text: click.echo(text, err=True))
    for warning in outcome["warnings"]:
        click.echo(f"Warning: {warning}", err=True)
    click.echo(json.dumps(outcome) if as_json else outcome["report"])
