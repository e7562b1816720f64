"""The command that runs a user's own program."""

from typing import Any

import click

import syscost
from syscost.cli.shared import json_option, set_option, settings_from, show


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@set_option("treatment (seccomp, flush or none), tax_ns, or hot_pages for the flush's prediction.")
@click.option("--load", metavar="COMMAND", help="For a server: the command that keeps it busy.")
@click.option("--seconds", type=float, help="How long to watch it in each round [0.65].")
@click.option("--warm-up", type=float, metavar="SECONDS", help="How long to let it start first.")
@click.option("--rounds", type=int, help="How many times to run it, besides under ptrace [9].")
@json_option
def probe(
    command: tuple[str, ...],
    pairs: tuple[str, ...],
    load: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Count a program's syscalls, and measure a treatment inside it.

    COMMAND is run several times, and ended when its time is up, so it must bear both.
    It reads no input, and its output is discarded.
    """
    from syscost.api.probing import SETTINGS
    from syscost.parameters import parse_single_settings

    given = {name: value for name, value in options.items() if value is not None}
    settings = parse_single_settings(SETTINGS, settings_from(pairs)) | given
    show(syscost.probe(command, load=load, **settings), as_json)
