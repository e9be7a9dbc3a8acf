"""`lyot ls`, `lyot show` and `lyot rm`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from lyot_ray.analysis.tables import Table, printable
from lyot_ray.cli import run_tables
from lyot_ray.cli.options import DEFAULT_RESULTS, RUN_HELP, Endpoint, Form, Results, Runs
from lyot_ray.cli.output import Format, say, show, show_json, size_text
from lyot_ray.errors import InputError

if TYPE_CHECKING:
    from lyot_ray.runs.removal import Deletion


def ls(
    sweep: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="List this sweep's runs.")
    ] = None,
    results: Results = DEFAULT_RESULTS,
    endpoint: Endpoint = None,
    form: Form = Format.TABLE,
) -> None:
    """List the sweeps with their disk use, or a sweep's runs."""
    from lyot_ray.runs.listing import run_records, sweep_records
    from lyot_ray.store.location import Location

    location = Location.parse(results, endpoint)
    records = run_records(location, *sweep) if sweep else sweep_records(location)
    if not records:
        say(f"There are no {'runs' if sweep else 'sweeps'} in {location}.")
    readable = run_tables.of_runs(records) if sweep else run_tables.of_sweeps(records)
    show(Table.of(records), form, readable, wraps=False)


def show_runs(
    run: Annotated[str | None, typer.Argument(metavar="RUN", help=RUN_HELP)] = None,
    other: Annotated[
        str | None, typer.Argument(metavar="RUN", help="Another, to see what differs.")
    ] = None,
    recipes: Annotated[
        bool, typer.Option("--recipes", help="Show each method's recipe, and no run.")
    ] = False,
    results: Results = DEFAULT_RESULTS,
    endpoint: Endpoint = None,
    form: Form = Format.TABLE,
) -> None:
    """Show one run in full, or what differs between two."""
    if recipes == (run is not None):
        raise InputError("give either a RUN or --recipes")
    if run is None:
        from lyot_ray.runs.recipes import recipes as all_recipes

        return show(table := all_recipes(), form, [table])

    from lyot_ray.runs.description import describe_pair, describe_run
    from lyot_ray.runs.lookup import find_run
    from lyot_ray.store.location import Location

    location = Location.parse(results, endpoint)
    if other is None:
        found = describe_run(find_run(location, run))
    else:
        found = describe_pair(find_run(location, run), find_run(location, other))
    if form is Format.JSON:
        return show_json(found)
    readable = run_tables.of_one_run(found) if other is None else run_tables.of_two_runs(found)
    show(Table.of([found]), form, readable)
    if other is None and form is Format.TABLE:  # on one line, so that it can be copied
        print(f"\nTo repeat it:\n{printable(found['command'])}")


def rm(
    runs: Runs,
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Keep the runs' records and scores.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Don't ask first.")] = False,
    results: Results = DEFAULT_RESULTS,
    endpoint: Endpoint = None,
) -> None:
    """Delete runs, or only their checkpoints."""
    from lyot_ray.runs.lookup import find_runs
    from lyot_ray.runs.removal import remove_runs
    from lyot_ray.store.location import Location

    def agrees(plan: Sequence["Deletion"]) -> bool:
        show(table := run_tables.of_deletions(plan, checkpoints), Format.TABLE, [table])
        return yes or typer.confirm("Delete them?", abort=True, err=True)

    found = find_runs(Location.parse(results, endpoint), runs, even_damaged=True)
    if gone := remove_runs(found, only_checkpoints=checkpoints, agrees=agrees, notify=say):
        say(f"Deleted {size_text(sum(deletion.bytes for deletion in gone))}.")
    else:
        say("There are no checkpoints to delete.")
