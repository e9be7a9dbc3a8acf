"""The Python API. Each command is a function here, over the same code. Imports wait for a call."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import pandas

from lyot_ray.durations import parse_duration
from lyot_ray.errors import InputError, unknown, warn
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.reading import find_sweeps
from lyot_ray.store.schema import SCHEMAS, RunRow

if TYPE_CHECKING:
    from lyot_ray.probes.model import Model
    from lyot_ray.sweep.planning.space import SearchSpace
    from lyot_ray.tasks.families import Family

Place = str | os.PathLike[str]
Names = str | Sequence[str]
Run = str | RunRow
"""A run's id, a unique prefix of it, `SWEEP/ARM/SEED`, or the row that `train` returned.

Any but the row may end in `@EPOCH`, `@best` or `@last`.
"""


def train(
    settings: Mapping[str, Any] | None = None,
    *,
    profile: str = "auto",
    results: Place = "results",
    sweep: str = "python",
    arm: str = "default",
    vouch: Run | Sequence[Run] = (),
) -> RunRow:
    """Train one config in this process, and return its row of the `runs` table.

    `settings` are those of an arm, and may include `seed`. The run is recorded in the store as
    `lyot tune` would record it, so the same call continues it, or returns at once if it is done.
    `profile` is that of the sweep if it exists, or else `card` on a GPU and `scratch` without.
    `vouch` has the stored runs for which today's code counts as the code that trained them.
    """
    from lyot_ray.sweep.in_process import train_here

    folder = SweepFolder(Location.parse(results), sweep)
    return train_here(settings, profile, folder, arm, _all_named(vouch))


def run_sweep(
    space: SearchSpace | Place,
    *,
    name: str | None = None,
    profile: str = "auto",
    arms: Names = (),
    seeds: int | Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    early_stop: bool = True,
    share: bool = True,
    until_verdict: bool = False,
    vouch: Run | Sequence[Run] = (),
    address: str | None = None,
    time: str | float | timedelta | None = None,
    results: Place = "results",
) -> pandas.DataFrame:
    """Run or continue a sweep, as `lyot tune` does, and return its `compare`.

    `space` is a `SearchSpace`, a file or a bundled space's name. `settings` are those of `--set`.
    `time` is a deadline for this call: text such as "30m", a number of seconds or a `timedelta`.
    With `until_verdict`, the arms of open comparisons get more seeds, up to `seeds` or 32.
    """
    from lyot_ray.sweep.child_process import run_in_a_child
    from lyot_ray.sweep.execution.cluster.connection import cluster_address
    from lyot_ray.sweep.planning.plan import Choices
    from lyot_ray.sweep.planning.space import named_space
    from lyot_ray.sweep.request import Request
    from lyot_ray.watching.live import watching

    started, (loaded, own_name) = monotonic(), named_space(space)
    request = Request(
        space=loaded,
        folder=(folder := SweepFolder(Location.parse(results), own_name if name is None else name)),
        profile=profile,
        choices=Choices(_listed(arms), seeds, settings or {}, early_stop, share, _all_named(vouch)),
        address=cluster_address(address),
        until_verdict=until_verdict,
        deadline=math.inf if time is None else started + parse_duration(time),
        classes_file=loaded.file,
    )
    with watching() as view:
        result = run_in_a_child(request, view)
    for remark in result.remarks(monotonic() - started):
        print(remark, file=sys.stderr)
    if result.failed:
        warn(result.failure(folder))
    return compare(folder.name, results=results)


def compare(
    sweep: Names | None = None,
    *,
    arms: Names = (),
    by: Names = (),
    at_step: int | None = None,
    versus: Sequence[str] = (),
    on: str = "test_acc",
    paired: bool = False,
    stages: bool = False,
    results: Place = "results",
) -> pandas.DataFrame:
    """The table of `lyot compare`.

    It has a row for each config, and a column for each setting that a grid varies.

    `attrs["notes"]` holds the notes that stand under the command's table.
    """
    from lyot_ray.analysis.comparing import compare_sweeps
    from lyot_ray.analysis.questions import Question, first_against_the_rest
    from lyot_ray.analysis.stage_scores import StageScores

    pairs = first_against_the_rest(_listed(versus), on, paired)
    question = Question(at_step, _listed(by), pairs, _listed(arms))
    folders = find_sweeps(Location.parse(results), *_listed(sweep), starting=True)
    found = compare_sweeps(folders, question)
    views = [StageScores(each) if stages else each for each in found]
    records = [record for view in views for record in view.records()]
    frame = pandas.DataFrame([record | record.get("varied", {}) for record in records])
    tables = (table for view in views for table in view.tables().values())
    frame.attrs["notes"] = list(dict.fromkeys(note for table in tables for note in table.all_notes))
    return frame


def report(
    sweep: Names, out: Place, *, arms: Names = (), by: Names = (), results: Place = "results"
) -> Path:
    """Write the page, figures and LaTeX of `lyot report` into `out`. Returns the page's path."""
    from lyot_ray.analysis.questions import Question
    from lyot_ray.analysis.report import write_report

    folders = find_sweeps(Location.parse(results), *_listed(sweep), starting=True)
    return write_report(folders, Path(out), Question(by=_listed(by), arms=_listed(arms)))


def load(
    table: str = "runs", *, results: Place = "results", sweep: str | None = None
) -> pandas.DataFrame:
    """The table `runs`, `metrics`, `predictions` or `evaluations`, of one sweep or of all."""
    from lyot_ray.store.query import query

    if table not in SCHEMAS:
        raise unknown("table", table, SCHEMAS)
    return query(find_sweeps(Location.parse(results), *_listed(sweep)), f"FROM {table}").to_pandas()


def load_model(
    source: Run | Place,
    *,
    results: Place = "results",
    heads: int | None = None,
    space: Place | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
) -> Model:
    """A run's tested weights, any checkpoint that `lyot predict` takes, or a pretrained model.

    `space` is the file that defines its own classes, if this process hasn't. `settings` change how
    it is asked, such as `{"curriculum.iterations": 6}`, or say how it was trained, for a checkpoint
    that doesn't record that. `device` is by default a GPU, if there is one and the model is wide.
    """
    from lyot_ray.probes.loading import load_trained
    from lyot_ray.probes.model import Model
    from lyot_ray.sweep.planning.space import load_classes

    load_classes(space)
    model = load_trained(_named(source), Location.parse(results), heads, settings, device)
    return Model(model)


def evaluate(
    runs: Run | Place | Sequence[Run | Place],
    tasks: Family | Place | None = None,
    *,
    thoughts: int | Sequence[int] | None = None,
    halt: bool | float = False,
    settings: Mapping[str, Any] | None = None,
    fields: Mapping[str, str] | None = None,
    samples: int = 1,
    temperature: float = 0.0,
    device: str | None = None,
    results: Place = "results",
    space: Place | None = None,
) -> pandas.DataFrame:
    """Score runs on a family or a task file, as `lyot eval` does, and keep that in `evaluations`.

    `halt` is True, or the confidence at which a task stops thinking. `fields` are as in `Texts`.
    A pretrained model or a checkpoint may stand for a run, but its scores aren't kept.
    """
    from lyot_ray.probes.generalisation import Request
    from lyot_ray.probes.sampling import Sampling
    from lyot_ray.probes.stored_scores import evaluate_models
    from lyot_ray.runs.lookup import find_models
    from lyot_ray.sweep.planning.space import load_classes

    load_classes(space)
    request = Request.of(tasks, settings, thoughts, halt, fields, Sampling(samples, temperature))
    found = find_models(Location.parse(results), _all_named(runs))
    return pandas.DataFrame(evaluate_models(found, request, lambda _: None, device))


def list_sweeps(*, results: Place = "results") -> pandas.DataFrame:
    """The sweeps with their disk use, as `lyot ls` lists them."""
    from lyot_ray.runs.listing import sweep_records

    return pandas.DataFrame(sweep_records(Location.parse(results)))


def list_runs(sweep: Names | None = None, *, results: Place = "results") -> pandas.DataFrame:
    """The runs that `lyot ls --sweep` lists, with those that are running or queued."""
    from lyot_ray.runs.listing import run_records

    return pandas.DataFrame(run_records(Location.parse(results), *_listed(sweep)))


def describe(run: Run, other: Run | None = None, *, results: Place = "results") -> dict[str, Any]:
    """One run in full, or what differs between two, as `lyot show` gives it."""
    from lyot_ray.runs.description import describe_pair, describe_run
    from lyot_ray.runs.lookup import find_run

    found = [find_run(Location.parse(results), _named(r)) for r in (run, other) if r is not None]
    return describe_run(*found) if other is None else describe_pair(*found)


def remove(
    runs: Run | Sequence[Run], *, checkpoints: bool = False, results: Place = "results"
) -> int:
    """Delete runs, or only their checkpoints, as `lyot rm --yes` does. Returns the bytes freed."""
    from lyot_ray.runs.lookup import find_runs
    from lyot_ray.runs.removal import remove_runs

    found = find_runs(Location.parse(results), _all_named(runs), even_damaged=True)
    gone = remove_runs(found, only_checkpoints=checkpoints, agrees=lambda _: True, notify=print)
    return sum(deletion.bytes for deletion in gone)


def _listed(names: Names | None) -> list[str]:
    if names is None:
        return []
    return [names] if isinstance(names, str) else list(names)


def _named(run: Run | Place) -> str:
    return f"{run.sweep}/{run.run_id}" if isinstance(run, RunRow) else os.fspath(run)


def _all_named(runs: Run | Place | Sequence[Run | Place]) -> list[str]:
    if not isinstance(runs, RunRow | os.PathLike | Iterable):
        raise InputError(
            f"expected a RUN, such as 'SWEEP/ARM/SEED', or a list of them, not {runs!r}"
        )
    return list(map(_named, [runs] if isinstance(runs, str | os.PathLike | RunRow) else runs))
