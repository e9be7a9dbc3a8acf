"""Whether today's code and metrics may go on with the runs that a sweep holds."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError, warn
from lyot_ray.records import CUSTOM, FINISHED
from lyot_ray.settings import SOURCE
from lyot_ray.store.identity import recipe
from lyot_ray.store.reading import read_history
from lyot_ray.store.schema import RunRow
from lyot_ray.store.upgrade import OTHERWISE, RETIRED, has_source
from lyot_ray.sweep.planning.matching import StoredRuns, refusal
from lyot_ray.sweep.planning.own_classes import on_trial
from lyot_ray.sweep.planning.plan import PlannedRun

Adoptions = list[tuple[RunRow, RunRow]]
"""Stored rows, each with what it is to be under today's hashes and guard."""


def check_continuity(runs: Sequence[PlannedRun], store: StoredRuns, due: set[str]) -> Adoptions:
    """Check the stored runs against today's code, and return the rows to rewrite.

    `due` has the ids of the configs that are about to train.
    """
    planned = {run.row.config_id: run for run in runs if not run.gate.skip}
    rows = [_adopted(row, store) if row.config_id in store.matched else row for row in store.rows]
    recipes = {row.config_id: row for row in (*rows, *(run.row for run in planned.values()))}
    keys, siblings = {key: recipe(row) for key, row in recipes.items()}, defaultdict(list)
    for place, row in enumerate(rows):
        if row.epochs and (row.guard or row.config_id in store.vouched):
            siblings[keys[row.config_id]].append(place)
    if store.vouched and store.vouched.isdisjoint(store.matched):
        raise InputError("the runs that you vouch for have other settings than this command's")
    guards: dict[tuple[str, int], str | None] = {}
    for key, run in planned.items():
        start = keys[key], run.config.stage_after([])
        for place in siblings[keys[key]]:  # a sibling's epochs may become this config's
            if start not in guards:
                guards[start] = _guard(run)
            rows[place] = _guarded(rows[place], guards[start], key, store)
    for row in rows:
        if row.epochs and (run := planned.get(row.config_id)):  # type: ignore[assignment]
            _check_records(row, run.config, store, is_due=row.config_id in due)
    return [(was, row) for was, row in zip(store.rows, rows, strict=True) if row != was]


def _adopted(row: RunRow, store: StoredRuns) -> RunRow:
    """The row with today's hashes.

    Hashes that were vouched for stay beside the code that trained the run.
    """
    config, today = json.loads(row.config), store.matched[row.config_id].settings()
    config.pop(OTHERWISE, None)
    config.pop(RETIRED, None)
    pairs = [(config[key], part) for key, part in today.items() if isinstance(part, dict)]
    if is_vouched := row.config_id in store.vouched:
        pairs += [(had, now) for had in config["metrics"] or () for now in today["metrics"] or ()]
    versions = [row.code_version]
    for had, now in pairs:
        if had and had.get("name") == now.get("name") and had.get(SOURCE) != now.get(SOURCE):
            if is_vouched and "name" in had:
                versions.append(f"{had['name']} {had.get(SOURCE)}")
            had.pop(SOURCE, None)
            if SOURCE in now:
                had[SOURCE] = now[SOURCE]
    version = " with ".join(filter(None, versions)) or None
    return replace(row, config=json.dumps(config), code_version=version)


def _guard(run: PlannedRun) -> str | None:
    from lyot_ray.training.guard import guard_of

    with on_trial(run):
        return guard_of(run.config)
    return None


def _guarded(row: RunRow, today: str | None, config_id: str, store: StoredRuns) -> RunRow:
    from lyot_ray.training.guard import change, first_stage

    if not today or (row.config_id != config_id and first_stage(row.guard) != first_stage(today)):
        return row
    if row.config_id in store.vouched:
        return replace(row, guard=today)
    if found := change(row.guard, today):
        raise refusal(row, found)
    return row


def _check_records(row: RunRow, config: RunConfig, store: StoredRuns, *, is_due: bool) -> None:
    """A curve must have one meaning, and a run that has ended records nothing more."""
    stored = json.loads(row.config)
    had = {each["name"]: each for each in stored["metrics"] or ()}
    late = []
    for metric in config.metrics or ():
        was, now = had.get(metric.name, {}), json.loads(json.dumps(metric.settings()))
        is_same = was | {SOURCE: ""} == now | {SOURCE: ""} and has_source(metric, was[SOURCE])
        is_at_stake = is_due and not is_same and row.config_id not in store.vouched
        if is_at_stake and metric.name in _measured(row, store):
            raise refusal(row, f"may have measured {metric.name} with other code or options")
        if is_same is False:  # None means that a hash can't tell
            late.append("metrics")
    if config.logging.keep_every not in (None, stored["logging"]["keep_every"]):
        late.append("logging.keep_every")
    if late and row.status in FINISHED:
        warn(
            f"{row.arm} has runs that ended with another {' and '.join(dict.fromkeys(late))} "
            "setting; a new one applies only to epochs yet to come, so train them again under "
            "another --name"
        )


def _measured(row: RunRow, store: StoredRuns) -> Iterable[str]:
    scores = (name for record in read_history(store.folder, row.run_id) for name in record.scores)
    return {name.split("/")[1] for name in scores if name.startswith(CUSTOM)}
