"""`lyot tune`."""

import math
import time
from dataclasses import replace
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
    parse_duration,
    parse_overrides,
)
from lyot_ray.cli.output import Format, say, show
from lyot_ray.config.profiles import PROFILES
from lyot_ray.errors import InputError

if TYPE_CHECKING:
    from lyot_ray.sweep.sweep import Preview, Sweep
    from lyot_ray.sweep.until_verdict import UntilVerdict

S3_PATIENCE_SECONDS = 600.0
COLUMNS = ("run_id", "arm", "seed", "profile", "curriculum", "loss", "staging", "threshold")


Profile = StrEnum("Profile", ["auto", *PROFILES])  # type: ignore[misc]
NODE_WAIT_SECONDS = 2400
"""Ray gives a new node half an hour for its set-up commands, once it has booted."""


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
    duration: Annotated[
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
        float, typer.Option(min=1, metavar="SECONDS", help="How long to wait for a node.")
    ] = NODE_WAIT_SECONDS,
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
    seconds = math.inf if duration is None else parse_duration(duration)
    from lyot_ray.analysis.labels import run_label
    from lyot_ray.analysis.questions import Question
    from lyot_ray.cli.live import ProgressView, closing_line
    from lyot_ray.cli.results import show_comparison
    from lyot_ray.fingerprint import each_class_hashed_once
    from lyot_ray.store.folder import SweepFolder
    from lyot_ray.store.location import Location
    from lyot_ray.sweep.execution.cluster.connection import cluster_address
    from lyot_ray.sweep.execution.environment import set_driver_variables
    from lyot_ray.sweep.execution.runtime import Runtime
    from lyot_ray.sweep.planning.plan import Choices
    from lyot_ray.sweep.planning.space import PACKED_NAME, find_space, load_space
    from lyot_ray.sweep.planning.stored_space import StoredSpace, sweep_at
    from lyot_ray.sweep.sweep import Sweep

    location, stored = Location.parse(results, endpoint), None
    if folder := sweep_at(space, endpoint):
        if name is not None:
            raise InputError("a sweep's folder goes on under its own name, so leave out --name")
        location, stored, arm = folder.results, StoredSpace.of(folder, arm or ()), None
        classes = classes or stored.classes_file
    file = find_space("single" if stored else space)
    if seed and seeds:
        raise InputError("give a count as --seeds, or each seed as --seed, and not both")
    classes_file = find_space(classes) if classes else file
    runtime = Runtime(cluster_address(address), wait, verbose)
    set_driver_variables(is_local=runtime.address is None)
    settings = parse_overrides(overrides)
    choices = Choices(
        arm or (), seed or seeds, settings, not no_early_stop, not no_share, vouch or ()
    )
    location.check_usable()
    patient = replace(location, patience=S3_PATIENCE_SECONDS)
    origin = load_space(classes_file).file if classes_file != file else None
    loaded = stored or load_space(file)
    folder = SweepFolder(patient, (loaded.name or file.stem) if name is None else name)
    with ProgressView() as view, each_class_hashed_once():
        deadline, origin = started + seconds, origin or loaded.file
        command = ["lyot", *context.obj] * (file.name != PACKED_NAME)
        sweep = Sweep(loaded, folder, profile, choices, runtime, view, deadline, origin, command)
        work = _in_rounds(sweep) if until_verdict else sweep
        if dry_run:
            return _show_preview(work.preview(), folder.name, form, seconds)
        ending = work.run()
    if (folder.root / "runs").exists() or folder.queue.exists():
        show_comparison([folder], form, Question(), only=("results", "verdicts"))
        say("`lyot compare` has the other tables, with each seed's score.")
    if ending.busy_seconds > 0:
        say(closing_line(ending, time.monotonic() - started))
    if ending.interrupted:
        raise typer.Exit(130)
    if ending.unfinished > len(ending.untried):
        say(f"{ending.unfinished} run(s) are unfinished. The same command continues them.")
    if ending.failed:
        names = ", ".join(run_label(row) for row in ending.failed)
        untried = f" {len(ending.untried)} more run(s) weren't started." if ending.untried else ""
        say(f"Failed: {names}.{untried} Any tracebacks are in {folder.root / 'errors'}.")
        raise typer.Exit(1)


def _in_rounds(sweep: "Sweep") -> "UntilVerdict":
    from lyot_ray.sweep.until_verdict import UntilVerdict  # it loads SciPy, which takes a while

    return UntilVerdict(sweep)


def _show_preview(preview: "Preview", sweep: str, form: Format, limit: float) -> None:
    from lyot_ray.analysis.grids import config_labels
    from lyot_ray.analysis.labels import staging_label
    from lyot_ray.cli.live import duration

    runs, search = preview.actions, preview.algorithms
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
    title = f"{sweep}: {len(runs) + search.left:,} run(s), {search.planner.profile} profile"
    for seed in search.planner.seeds * search.points_left:  # their settings are yet to be chosen
        arm, action = search.example.row.arm, "search"
        known = {"arm": arm, "seed": seed, "profile": search.planner.profile, "action": action}
        records.append(dict.fromkeys((*COLUMNS, "action", "reason", "config")) | known)
        lines.append((arm, seed, f"by {type(search.planner.space.searcher).__name__}", "", action))
    readable = Table(("arm", "seed", "method", "staging", "action"), lines, title)
    show(Table.of(records), form, [readable])
    if runs and all(run.gate.skip for run, _ in runs) and not search.left:
        raise InputError(f"no run is left to train: {runs[0][0].gate.skip}")
    if form not in (Format.JSON, Format.CSV) and (seconds := preview.seconds()) is not None:
        say(f"On this machine, it takes about {duration(seconds)} if no run ends early.")
        if limit < math.inf:
            say(f"With --time, it ends within {duration(limit)}.")
