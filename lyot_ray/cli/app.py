"""The `lyot` command, and its exit codes."""

import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from lyot_ray import __version__
from lyot_ray.cli import audit, bench, models, replay, results, tune
from lyot_ray.cli.output import say
from lyot_ray.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (
    *(tune.tune, results.compare, results.query, results.report, replay.replay),
    *(models.predict, models.probe, models.export, audit.audit, bench.bench),
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, typer.Option("--version", help="Print it.")] = False) -> None:
    """Run and compare latent-reasoning experiments."""
    if version:
        print(__version__)
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(arguments, prog_name="lyot")
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        say(f"error: {error}")
        sys.exit(2)
