"""The commands that run the notebooks, and publish results."""

import atexit
import gc
import json
import sys
from pathlib import Path
from typing import Any

import click

from syscost.cli.shared import DIFFERENT, PATH, counters_option, cpu_option, json_option
from syscost.core.errors import SyscostError
from syscost.core.files import as_path

_STUDY_FOLDER, _LAB_FOLDER = "study", "syscost-notebooks"


def _say(text: str) -> None:
    click.echo(text, err=True)


def _prepare_to_build() -> None:
    """Spares this process the costs of building a site that bring it nothing."""
    from syscost.study.kernel_launcher import SLOW_TO_IMPORT, hide

    hide(SLOW_TO_IMPORT)
    # Sphinx makes millions of objects, which the collector would keep on searching, even at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _show_site(built: dict[str, Any], as_json: bool) -> None:
    """Tells a site's headlines, warnings and verdict, and prints its front page's path or JSON."""
    from syscost.cards.card import INDENT, wrap

    for line in built["headlines"]:
        text = wrap(f"{line['text']} [{line['provenance']}]", len(INDENT))
        _say(f"\n{wrap(line['topic'])}\n{INDENT}{text}")
        if line["standing"]:
            again = ["To measure just this again, run:"] if line["command"] else []
            _say(INDENT + wrap(" ".join([line["remark"], *line["warnings"], *again]), len(INDENT)))
        if line["command"]:
            _say(2 * INDENT + line["command"])
    if built["headlines"]:
        _say("")
    for warning in built["warnings"]:
        _say(f"Warning: {warning}")
    if (replay := built["replay"]) and not replay["same"]:
        _say("The replay is not the same as what was published. The warnings say where.")
    elif replay and replay["compared"]:
        _say("The checksums match, and every replayed output is the same as the published one.")
    if built["verdict"]:
        _say(f"Verdict: {built['verdict']}")
    click.echo(json.dumps(built) if as_json else built["report"])


@click.command()
@click.option("--quick", is_flag=True, help="Measure fewer points, and in less time.")
@click.option(
    "--out",
    type=PATH,
    default=_STUDY_FOLDER,
    show_default=True,
    metavar="DIR",
    help="Where to put it.",
)
@click.option("--resume", is_flag=True, help="Keep the rounds that are in DIR already.")
@click.option(
    "--again",
    metavar="PAGE",
    help="Measure only one page's findings again, on a larger budget, in the study that DIR holds.",
)
@cpu_option
@counters_option
@json_option
def study(
    quick: bool,
    out: Path,
    resume: bool,
    again: str | None,
    cpu: int | None,
    counters: bool,
    as_json: bool,
) -> None:
    """Measure this machine, run the notebooks, and write them as a site."""
    _prepare_to_build()
    from syscost.study.make import make_study, measure_again, measuring_with

    if again is not None and quick:
        raise SyscostError("--again takes longer over a finding, so it cannot go with --quick.")
    with measuring_with(cpu, counters):
        if again is None:
            built = make_study(out, quick, resume, _say)
        else:
            built = measure_again(out, again, resume, _say)
    _show_site(built, as_json)


@click.command("publish")
@click.argument("source", metavar="[STUDY]", required=False)
@click.argument("notebooks", metavar="[NOTEBOOK]...", nargs=-1, type=PATH)
@click.option(
    "--out", type=PATH, default="site", show_default=True, metavar="DIR", help="Where to put it."
)
@click.option("--title", help="The site's title.")
@click.option("--author", "authors", multiple=True, metavar="NAME", help="Once for each author.")
@click.option("--date", metavar="YYYY-MM-DD", help="The site's date [that of its latest run].")
@click.option("--url", help="Where the site will be, for its citation.")
@click.option("--code-url", help="Where its readers can get syscost.")
@click.option("--no-course", is_flag=True, help="Leave out the course's notebooks.")
@click.option(
    "--attach",
    "attachments",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help="Publish a file, or a folder, that your notebooks read or link to.",
)
@click.option("--verbatim", is_flag=True, help="Leave your name and paths in attached files.")
@click.option("--fail-on-difference", is_flag=True, help="Exit with 1 unless a replay is the same.")
@click.option("--remeasure", is_flag=True, help="Repeat the plan here, and show both machines.")
@click.option("--quick", is_flag=True, help="With --remeasure: spend less time on each point.")
@click.option("--resume", is_flag=True, help="With --remeasure: keep the rounds that are in DIR.")
@json_option
def publish_site(
    source: str | None,
    notebooks: tuple[Path, ...],
    no_course: bool,
    fail_on_difference: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Make a static site of a study and your own notebooks.

    STUDY is a study's folder (by default ./study), a published site, or `reference`. A site is
    checked and replayed, which runs the code in its notebooks. With --no-course, your own
    notebooks need no study.
    """
    _prepare_to_build()
    from syscost.study.publish import PublishOptions, publish

    if source and source.endswith(".ipynb"):
        notebooks, source = (as_path(source), *notebooks), None
    order = PublishOptions(source, notebooks=notebooks, course=not no_course, **options)
    built = publish(order, _say)
    _show_site(built, as_json)
    replays = [replay for replay in (built["replay"], built["rehearsal"]) if replay]
    if fail_on_difference and not all(replay["same"] for replay in replays):
        sys.exit(DIFFERENT)
    if fail_on_difference and not any(replay["compared"] for replay in replays):
        raise SyscostError("Nothing was replayed, so nothing was checked. Name a published site.")


@click.command()
@click.argument("source", metavar="RUN")
@click.option("--out", type=PATH, metavar="FILE", help="A .csv, .md or .tex file to write.")
@click.option("--style", default="markdown", help="What to print: csv, markdown or latex.")
@click.option("--column", "columns", multiple=True, metavar="NAME", help="Keep only this one.")
@json_option
def table(source: str, out: Path | None, style: str, columns: tuple[str], as_json: bool) -> None:
    """Write a run's estimates and intervals as a table for a paper or a spreadsheet."""
    from syscost.results.measurement import load

    run = load(source)
    if out and out.resolve() == as_path(source).resolve():
        raise SyscostError(f"--out would overwrite {source}, which is the run itself.")
    text = run.format_table(style, columns=columns)
    if out:
        run.save_table(out, columns=columns)
    if as_json:
        click.echo(json.dumps({"table": text, "warnings": run.warnings}))
    else:
        click.echo(out or text.rstrip())


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument(
    "words", metavar="[FOLDER] [JUPYTERLAB OPTION]...", nargs=-1, type=click.UNPROCESSED
)
@click.option("--solutions", is_flag=True, help="Copy the worked solutions too.")
@click.option("--assignment", is_flag=True, help="Copy the worked nbgrader assignment too.")
@click.option("--copy-only", is_flag=True, help="Do not start JupyterLab.")
@json_option
def lab(
    words: tuple[str, ...], solutions: bool, assignment: bool, copy_only: bool, as_json: bool
) -> None:
    """Copy the notebooks to a folder, and open the tour in JupyterLab.

    FOLDER is ./syscost-notebooks by default. A file that is there already is never replaced.
    """
    from syscost.notebook.lab import check_jupyterlab, copy_course, start_jupyterlab

    folder, *options = words if words and not words[0].startswith("-") else (_LAB_FOLDER, *words)
    if copy_only and options:
        raise SyscostError(
            f"{options[0]} would go to JupyterLab, which --copy-only does not start."
        )
    if not copy_only:
        check_jupyterlab()
    files = copy_course(as_path(folder), solutions, assignment)
    _say(f"Files copied: {len(files['copied'])}. Already there: {len(files['unchanged'])}.")
    for name in files["kept"]:
        _say(f"Kept your own {name}. To get the original, rename yours and run this again.")
    for warning in files["warnings"]:
        _say(f"Warning: {warning}")
    click.echo(json.dumps(files) if as_json else files["folder"])
    if not copy_only:
        start_jupyterlab(as_path(folder), options)
