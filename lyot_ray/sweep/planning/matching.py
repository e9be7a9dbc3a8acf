"""Finds a planned config among a sweep's stored runs, whose ids it then has."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lyot_ray.config.profiles import Settings
from lyot_ray.config.resolve import resolve, unchecked
from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError, warn
from lyot_ray.runs.lookup import NamedRuns, find_runs
from lyot_ray.settings import SOURCE, Variant
from lyot_ray.store.fetch import local_file
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.identity import digest, identity, new_run_id
from lyot_ray.store.queue import read_queue
from lyot_ray.store.schema import RunRow
from lyot_ray.store.upgrade import OTHERWISE, RETIRED, has_source, was_computed_otherwise

STARTS = {"init": "checkpoint", "fork": "run"}
"""The settings that start a run from another's checkpoint, with the option that names it."""


def refusal(row: RunRow, why: str) -> InputError:
    run = f"{row.sweep}/{row.run_id}"
    return InputError(
        f"{row.arm} seed {row.seed} ({run}) {why}. To train anew, give the sweep another name. "
        f"If you are sure that it is still the same experiment, go on with --vouch {run} "
        f"(in Python, vouch={run!r})"
    )


@dataclass(frozen=True, eq=False)
class _Config:
    settings: dict[str, Any]
    rows: list[RunRow]

    def has_the_code_of(self, config: RunConfig) -> bool | None:
        """Whether the stored config has the code of `config`, or None where a hash can't tell."""
        parts = ((key, part) for key, part in config if isinstance(part, Variant))
        found = [has_source(part, self.settings[key].get(SOURCE)) for key, part in parts]
        if False in found:
            return False
        return None if None in found else True


class StoredRuns:
    """A sweep's stored runs.

    `vouch` has the RUNs for which the user says that today's code is what trained them.
    """

    def __init__(
        self, folder: SweepFolder, rows: Iterable[RunRow], vouch: Sequence[str] = ()
    ) -> None:
        self.folder, self.rows, self._names = folder, list(rows), NamedRuns(folder.results)
        self.vouched = {run.row.config_id for run in find_runs(folder.results, vouch)}
        self.matched: dict[str, RunConfig] = {}
        """The planned config for each stored one that has any, by its stored id."""
        by_id: dict[str, list[RunRow]] = defaultdict(list)
        for row in (*self.rows, *read_queue(folder)):
            by_id[row.config_id].append(row)
        self._configs = [_Config(json.loads(own[0].config), own) for own in by_id.values()]
        self._alike: dict[str, list[_Config]] = defaultdict(list)
        begun = (each.settings for each in self._configs if any(r.epochs for r in each.rows))
        starts = ({key: settings[key] for key in STARTS if settings[key]} for settings in begun)
        self._starts = list({json.dumps(each): each for each in starts if each}.values())

    def resolve(self, profile: str, *layers: Settings) -> RunConfig:
        """A run that has begun keeps its start, though its parent has trained on or has gone."""
        given = unchecked(profile, *layers) if self._starts else {}
        for start in self._starts:
            kept = {key: own for key, own in start.items() if self._keeps(key, own, given[key])}
            with suppress(InputError):
                if kept and self._like(
                    config := resolve(profile, *layers, kept, store=self._names)
                ):
                    return config
        return resolve(profile, *layers, store=self._names)

    def _keeps(self, key: str, stored: Settings, given: Settings | None) -> bool:
        others = dict(given or {})
        name = str(others.pop(STARTS[key], ""))
        if name != stored["named"] or any(
            v not in (None, stored.get(k)) for k, v in others.items()
        ):
            return False
        try:
            if key == "fork":
                return not self._names.fork(given or {})
            now, then = local_file(self._names.checkpoint(name)), Path(stored["checkpoint"])
        except InputError:
            return True
        has_moved_on = now.parent.name == then.parent.name and now.name != then.name
        if has_moved_on:
            warn(
                f"{name} now means {now.stem}, but the runs that began from its {then.stem} keep "
                "that start. To start from the later weights, name them as RUN@EPOCH"
            )
        return has_moved_on

    def with_their_ids(
        self, config: RunConfig, seeds: Sequence[RunRow], arms: Collection[str]
    ) -> list[RunRow]:
        """The new rows of a config's seeds, as the sweep knows them. `arms` are all the space's."""
        if not (found := self._same_as(config, seeds[0], arms)):
            return list(seeds)
        self.matched |= {each.rows[0].config_id: config for each in found}
        config_id, ids = found[0].rows[0].config_id, dict[int, str]()
        for row in (row for each in found for row in each.rows):
            ids.setdefault(row.seed, row.run_id)
        return [
            replace(r, config_id=config_id, run_id=ids.get(r.seed) or new_run_id(config_id, r.seed))
            for r in seeds
        ]

    def _same_as(self, config: RunConfig, row: RunRow, arms: Collection[str]) -> list[_Config]:
        """The stored configs that `config` continues, the closest first.

        There are several only where sweeps were merged.
        """

        def place(row: RunRow) -> tuple[str, str]:
            return row.arm, row.varied

        def distance(each: _Config) -> tuple[bool, ...]:
            is_exact = identity(each.settings) == identity(json.loads(row.config))
            return each.rows[0].arm != row.arm, not is_exact, place(each.rows[0]) != place(row)

        alike = sorted(self._like(config), key=distance)
        if same := [each for each in alike if each.has_the_code_of(config)]:
            return [each for each in same if place(each.rows[0]) == place(same[0].rows[0])]
        own = [each for each in alike if each.rows[0].arm == row.arm]
        if not own:  # the arm may have been renamed
            own = [each for each in alike if each.rows[0].arm not in arms]
        vouched = [each for each in own if each.rows[0].config_id in self.vouched]
        free = [each for each in vouched if each.rows[0].config_id not in self.matched]
        if free[1:]:
            ids = " and ".join(each.rows[0].run_id for each in free)
            raise InputError(f"{ids} differ only in their code: vouch for one of them")
        if free:
            return free
        for each in own:
            trained = [stored for stored in each.rows if stored.epochs]
            if trained and each.has_the_code_of(config) is None:
                raise refusal(trained[0], "has a kind of hash that can't tell if its class changed")
        return []

    def _like(self, config: RunConfig) -> list[_Config]:
        """The stored configs with the same settings, whatever their code and task files."""
        own = config.identity()
        apart = {
            OTHERWISE,
            RETIRED,
            *(f"{key}.{SOURCE}" for key in RunConfig.model_fields if key != "init"),
        }
        rough = apart | config.idle(own).keys()
        if not self._alike:
            for each in self._configs:
                self._alike[digest(identity(each.settings), rough)].append(each)
        return [
            each
            for each in self._alike.get(digest(own, rough), ())
            if digest(config.identity(each.settings), apart) == digest(own, apart)
            and has_source(config.model, each.settings["model"].get(SOURCE))
            and not was_computed_otherwise(each.settings, config)
        ]
