"""The command line. Each command imports what it needs as it runs, so that --help is instant."""

import os
import sys
import warnings

import click

import syscost
from syscost.cli import booting, measuring, modelling, programs, studies, workloads
from syscost.cli.shared import BAD_INPUT, INTERRUPTED
from syscost.errors import SyscostError

_COMMANDS = [
    booting.boots,
    booting.fleet,
    booting.reboots,
    booting.repeat,
    measuring.doctor,
    measuring.measure,
    measuring.simulate,
    modelling.explain,
    modelling.fit,
    programs.probe,
    studies.lab,
    studies.publish,
    studies.study,
    studies.table,
    programs.trial,
    workloads.bill,
    workloads.compare,
    workloads.predict,
    workloads.read,
]


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(syscost.__version__, prog_name="syscost")
def commands() -> None:
    """Measure, model and explain what system calls and TLB misses cost."""


def main() -> None:
    # The analysis is small, and idle BLAS threads would spin beside the worker.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        commands.main(prog_name="syscost", standalone_mode=False)
    # Such as a full /tmp, or a folder that may not be read.
    except (SyscostError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(BAD_INPUT)
    except MemoryError:
        click.echo("Error: Out of memory. Free some, or raise ulimit -v and -d.", err=True)
        sys.exit(BAD_INPUT)
    except click.ClickException as error:
        error.show()
        sys.exit(BAD_INPUT)
    except click.Abort:
        click.echo("Interrupted.", err=True)
        sys.exit(INTERRUPTED)
