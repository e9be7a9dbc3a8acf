"""`lyot compare`, `lyot query` and `lyot report`: the commands that only read the store."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lyot_ray.analysis.tables import Table
from lyot_ray.cli.options import DEFAULT_RESULTS, Endpoint, Form, Results, sweeps_at
from lyot_ray.cli.output import Format, say, show
from lyot_ray.errors import InputError

if TYPE_CHECKING:
    from lyot_ray.analysis.questions import Question
    from lyot_ray.store.folder import SweepFolder

Sweeps = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only these sweeps.")]
Arms = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Only these arms, or rows such as 'gate threshold=0.3'."),
]
By = Annotated[list[str] | None, typer.Option(metavar="KEY", help="A row per value of a setting.")]


def compare(
    sweep: Sweeps = None,
    at_step: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Compare on validation at this step.")
    ] = None,
    arm: Arms = None,
    by: By = None,
    versus: Annotated[
        list[str] | None,
        typer.Option(metavar="ARM", help="Give twice or more: the first arm against the others."),
    ] = None,
    on: Annotated[
        str,
        typer.Option(metavar="NAME", help="What --versus judges: test_acc, steps or a benchmark."),
    ] = "test_acc",
    paired: Annotated[bool, typer.Option("--paired", help="Pair --versus by seed.")] = False,
    stages: Annotated[
        bool, typer.Option("--stages", help="Each stage's scores, with chance and ceiling.")
    ] = False,
    results: Results = DEFAULT_RESULTS,
    endpoint: Endpoint = None,
    form: Form = Format.TABLE,
) -> None:
    """Print the comparison table."""
    from lyot_ray.analysis.questions import Question, first_against_the_rest

    folders = sweeps_at(results, endpoint, sweep, starting=True)
    if stages and versus:
        raise InputError("--stages gives no verdicts: choose its arms with --arm, not --versus")
    pairs = first_against_the_rest(versus or (), on, paired)
    show_comparison(folders, form, Question(at_step, by or (), pairs, arm or ()), stages=stages)


def show_comparison(
    folders: Sequence["SweepFolder"],
    form: Format,
    question: "Question",
    *,
    stages: bool = False,
    only: Sequence[str] | None = None,
) -> None:
    from lyot_ray.analysis.comparing import compare_sweeps
    from lyot_ray.analysis.stage_scores import StageScores

    found = [StageScores(each) if stages else each for each in compare_sweeps(folders, question)]
    if form in (Format.JSON, Format.CSV):
        show(Table.of([record for each in found for record in each.records()]), form)
    elif tables := [
        t for each in found for name, t in each.tables().items() if name in (only or [name])
    ]:
        show(Table((), ()), form, tables)
    else:
        say("No run has a score yet.")


def query(
    sql: Annotated[
        str, typer.Argument(help="One SELECT over runs, metrics, predictions, evaluations.")
    ],
    sweep: Sweeps = None,
    results: Results = DEFAULT_RESULTS,
    endpoint: Endpoint = None,
    form: Form = Format.TABLE,
) -> None:
    """Run SQL on the store."""
    from lyot_ray.store import query as store

    found = store.query(sweeps_at(results, endpoint, sweep), sql)
    names: list[str] = []
    for name in found.column_names:  # a join repeats names, and JSON would keep only one
        while name in names:
            name += "_"
        names.append(name)
    rows = list(zip(*(column.to_pylist() for column in found.columns), strict=True))
    show(Table(names, rows), form)


def report(
    sweep: Annotated[
        list[str], typer.Option(metavar="NAME", help="A sweep to report on; repeat it.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the files go.")],
    arm: Arms = None,
    by: By = None,
    results: Results = DEFAULT_RESULTS,
    endpoint: Endpoint = None,
) -> None:
    """Write an HTML page, PDF figures and LaTeX tables."""
    folders = sweeps_at(results, endpoint, sweep, starting=True)
    from lyot_ray.analysis.questions import Question
    from lyot_ray.analysis.report import write_report

    print(write_report(folders, out, Question(by=by or (), arms=arm or ())))
