"""What every command shares: its options, its exit statuses and how it prints a result."""

import functools
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from syscost.core.errors import SyscostError
from syscost.core.files import as_path

if TYPE_CHECKING:
    from syscost.cards.card import Result

# Exit statuses.
DIFFERENT, BAD_INPUT, INTERRUPTED = 1, 2, 130


def show(result: "Result", as_json: bool) -> None:
    """Prints a result as JSON, or as its card with the warnings on standard error."""
    from syscost.cards.card import wrap

    if as_json:
        click.echo(json.dumps(result.to_json(), allow_nan=False))
        return
    card = result._card()
    click.echo(card.text(with_warnings=False))
    for warning in card.warnings:
        click.echo(wrap(f"Warning: {warning}"), err=True)


def settings_from(pairs: tuple[str, ...], repeats_add: bool = False) -> dict[str, str]:
    """Returns the text of each --set NAME=VALUE, by its name.

    A name that is given twice is an error, unless `repeats_add`, which joins its values.
    """
    settings: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise SyscostError(f"--set takes name=value, not {pair!r}.")
        if name in settings and not repeats_add:
            raise SyscostError(f"--set gives {name} twice, and it takes one value.")
        settings[name] = f"{settings[name]}, {value}" if name in settings else value
    return settings


def set_option(help_text: str) -> Callable[[Any], Any]:
    """Returns the --set option, which a command receives as `pairs`."""
    return click.option("--set", "pairs", multiple=True, metavar="NAME=VALUE", help=help_text)


cpu_option = click.option("--cpu", type=int, help="The CPU to pin to [a fast one that is free].")
counters_option = click.option(
    "--counters/--no-counters", default=True, help="Count hardware events, where possible."
)


class UserPath(click.Path):
    """A path that expands the `~` that a shell leaves alone, in quotes or after `--out=`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(as_path(value), param, ctx)


PATH = UserPath(path_type=Path)


def json_option(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command --json. If the command fails with rounds finished, it prints them too."""

    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    @functools.wraps(command)
    def showing_what_finished(**params: Any) -> None:
        try:
            command(**params)
        except SyscostError as error:
            if error.run is not None:
                # A failure to print must not hide the error, which says where the rounds are.
                with suppress(SyscostError, OSError):
                    show(error.run, params["as_json"])
            raise

    return showing_what_finished
