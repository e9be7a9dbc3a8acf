"""The `lyot` command, and its exit codes."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from lyot_ray import __version__
from lyot_ray.cli import audit, bench, evaluate, models, replay, results, runs, tune
from lyot_ray.cli.output import say
from lyot_ray.cli.streams import command_streams
from lyot_ray.errors import InputError

RUN = "star2x5/s2x5r-coverage/0"
EXAMPLES: dict[Callable[..., None], str] = {
    tune.tune: "tune star2x5 --arm s2x5r-coverage --seeds 3",
    results.compare: "compare --sweep star2x5 --versus s2x5r-adaptive --versus s2x5r-clock",
    results.report: "report --sweep thresholds --arm coverage --out report",
    results.query: 'query "SELECT arm, avg(test_acc) FROM runs GROUP BY arm"',
    runs.ls: "ls --sweep star2x5",
    runs.show_runs: f"show {RUN} star2x5/s2x5r-clock/0",
    runs.rm: "rm 'star2x5/s2x5-clock/*' --checkpoints",
    evaluate.evaluate: "eval 'star2x5/s2x5r-coverage/*' --set task.length=4",
    models.predict: f"predict {RUN} tasks.txt",
    models.probe: f"probe {RUN} --picture task.png",
    models.export: f"export {RUN} --out model",
    audit.audit: "audit train.jsonl valid.jsonl",
    replay.replay: "replay --sweep star2x5-scratch-unpruned",
    bench.bench: "bench --part laptop",
}
"""All commands. An example's first word is the command's name."""

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command, example in EXAMPLES.items():
    app.command(example.split()[0], epilog=f"\b\nExample:\n  lyot {example}")(command)


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, typer.Option("--version", help="Print it.")] = False) -> None:
    """Run and compare latent-reasoning experiments."""
    if version:
        print(__version__)
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ["MPLBACKEND"] = "agg"  # we only write files, and a notebook's may not load here
    with command_streams():
        try:
            app(arguments, prog_name="lyot", obj=arguments or sys.argv[1:])
        except (InputError, OSError) as error:
            say(f"error: {error}")
            sys.exit(2)
