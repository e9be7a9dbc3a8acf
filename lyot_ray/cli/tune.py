"""`lyot tune`."""

import math
import os
import time
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from lyot_ray.analysis.tables import Table
from lyot_ray.cli.options import (
    DEFAULT_RESULTS,
    Endpoint,
    Form,
    Overrides,
    Results,
    parse_overrides,
)
from lyot_ray.cli.output import Format, say, show, size_text
from lyot_ray.cli.records import show_first_records
from lyot_ray.config.profiles import PROFILES
from lyot_ray.durations import duration, parse_duration
from lyot_ray.errors import InputError

if TYPE_CHECKING:
    from lyot_ray.sweep.sweep import Sweep

COLUMNS = ("run_id", "arm", "seed", "profile", "curriculum", "loss", "staging", "threshold")


Profile = StrEnum("Profile", ["auto", *PROFILES])  # type: ignore[misc]


def tune(
    context: typer.Context,
    space: Annotated[
        str, typer.Argument(help="A search-space file, a bundled one's name, or a sweep's folder.")
    ],
    profile: Annotated[
        Profile, typer.Option(help="auto: the first of the space's that the hardware suits.")
    ] = Profile["auto"],
    arm: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only these arms.")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, metavar="N", help="Seeds 0 to N-1.")] = None,
    seed: Annotated[
        list[int] | None, typer.Option(min=0, metavar="N", help="Only these seeds.")
    ] = None,
    until_verdict: Annotated[
        bool,
        typer.Option("--until-verdict", help="Add seeds to open comparisons, up to --seeds or 32."),
    ] = False,
    overrides: Overrides = None,
    limit: Annotated[
        str | None,
        typer.Option("--time", metavar="90s|30m|2h", help="End by then. The runs take turns."),
    ] = None,
    classes: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Another space, whose own classes --set may name."),
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="SWEEP", help="Its name, if not the file's.")
    ] = None,
    results: Results = DEFAULT_RESULTS,
    endpoint: Endpoint = None,
    address: Annotated[str | None, typer.Option(metavar="RAY", help="A cluster to join.")] = None,
    wait: Annotated[
        float | None,
        typer.Option(min=1, metavar="SECONDS", help="How long to wait for a node, if not 40 min."),
    ] = None,
    no_early_stop: Annotated[
        bool, typer.Option("--no-early-stop", help="Stop no run; continue what was stopped.")
    ] = False,
    no_share: Annotated[
        bool, typer.Option("--no-share", help="Every run computes all its own steps.")
    ] = False,
    vouch: Annotated[
        list[str] | None,
        typer.Option(metavar="RUN", help="Take today's code for the code that trained this run."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List and check the runs.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show Ray's logs.")] = False,
    form: Form = Format.TABLE,
) -> None:
    """Run or continue a sweep, then print its table."""
    started = time.monotonic()
    seconds = math.inf if limit is None else parse_duration(limit)
    from lyot_ray.analysis.questions import Question
    from lyot_ray.cli.results import show_comparison
    from lyot_ray.store.folder import SweepFolder
    from lyot_ray.store.location import Location
    from lyot_ray.sweep.execution.cluster.connection import cluster_address
    from lyot_ray.sweep.execution.environment import driver_variables
    from lyot_ray.sweep.planning.plan import Choices
    from lyot_ray.sweep.planning.space import named_space
    from lyot_ray.sweep.planning.stored_space import StoredSpace, sweep_at
    from lyot_ray.sweep.request import NODE_WAIT_SECONDS, Request
    from lyot_ray.sweep.sweep import Sweep
    from lyot_ray.watching.live import watching

    location, stored = Location.parse(results, endpoint), None
    if folder := sweep_at(space, endpoint):
        if name is not None:
            raise InputError("a sweep's folder goes on under its own name, so leave out --name")
        location, stored, arm = folder.results, StoredSpace.of(folder, arm or ()), None
        classes = classes or stored.classes_file
    if seed and seeds:
        raise InputError("give a count as --seeds, or each seed as --seed, and not both")
    address, settings = cluster_address(address), parse_overrides(overrides)
    os.environ.update(driver_variables(is_local=address is None))
    classes_file = named_space(classes)[0].file if classes else None
    loaded, own_name = named_space(stored or space)
    request = Request(
        space=loaded,
        folder=(folder := SweepFolder(location, own_name if name is None else name)),
        profile=str(profile),
        choices=Choices(
            arm or (), seed or seeds, settings, not no_early_stop, not no_share, vouch or ()
        ),
        address=address,
        until_verdict=until_verdict,
        deadline=started + seconds,
        wait_seconds=wait or NODE_WAIT_SECONDS,
        verbose=verbose,
        classes_file=classes_file or loaded.file,
        command=["lyot", *context.obj],
    )
    with watching() as view:
        if dry_run:
            return _show_preview(Sweep(request, view), form, seconds)
        result = Sweep(request, view).run()
    if (folder.root / "runs").exists() or folder.queue.exists():
        show_comparison([folder], form, Question(), only=("results", "verdicts"))
        say("`lyot compare` has the other tables, with each seed's score.")
    for remark in result.remarks(time.monotonic() - started):
        say(remark)
    if result.interrupted:
        raise typer.Exit(130)
    if result.failed:
        say(result.failure(folder))
        raise typer.Exit(1)


def _show_preview(sweep: "Sweep", form: Format, limit: float) -> None:
    from lyot_ray.analysis.grids import config_labels
    from lyot_ray.analysis.labels import staging_label

    plan, actions = sweep.preview()
    runs, profile = list(zip(plan.runs, actions, strict=True)), plan.planner.profile
    records = [
        {
            **{key: getattr(run.row, key) for key in COLUMNS},
            "action": action,
            "reason": run.gate.skip or run.gate.warning,
            "config": run.config.settings(),
        }
        for run, action in runs
    ]
    labels = config_labels(run.row for run, _ in runs)
    lines = [
        (str(labels[r.config_id]), r.seed, f"{r.curriculum} {r.loss}", staging_label(r), action)
        for r, action in ((run.row, action) for run, action in runs)
    ]
    title = f"{sweep.folder.name}: {len(runs) + len(plan.unproposed):,} run(s), {profile} profile"
    for row in (run.row for run in plan.unproposed):  # their settings are yet to be chosen
        known = {"arm": row.arm, "seed": row.seed, "profile": profile, "action": "search"}
        records.append(dict.fromkeys((*COLUMNS, "action", "reason", "config")) | known)
        lines.append((row.arm, row.seed, f"by {type(sweep.space.searcher).__name__}", "", "search"))
    readable = Table(("arm", "seed", "method", "staging", "action"), lines, title)
    show(Table.of(records), form, [readable])
    plan.check_not_all_skipped()
    show_first_records(run.config for run in plan.runs)
    if disk := sweep.disk_bytes(plan):
        say(f"Its checkpoints take up to {size_text(disk)} of disk.")
    is_estimated = form not in (Format.JSON, Format.CSV) and (plan.due or plan.unproposed)
    if is_estimated and (seconds := sweep.estimate(plan)) < math.inf:
        say(f"On this machine, it takes about {duration(seconds)} if no run ends early.")
        if limit < math.inf:
            say(f"With --time, it ends within {duration(limit)}.")
