"""The settings that tell configs apart, and the labels that rows get from them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lyot_ray.analysis.labels import setting_text, short_key
from lyot_ray.errors import unknown
from lyot_ray.settings import SOURCE
from lyot_ray.store.identity import PLACES, flat_settings, idle_keys, is_identity
from lyot_ray.store.schema import RunRow

LEAST_ID_DIGITS = 4


@dataclass(frozen=True)
class Label:
    """An arm, with its place in the arm's grid. A row that pools configs has only the place."""

    arm: str | None
    point: Mapping[str, Any]
    config_id: str = ""
    id_digits: int = 0
    """How much of the id is shown, where the settings alone would read as another row's."""
    sweep: str = ""
    shows_sweep: bool = False
    """Whether the sweep stands before the arm, as another in the table has an arm of that name."""

    def __str__(self) -> str:
        if self.arm is None:  # in full, since values that print alike would be pooled
            return ", ".join(map(_exact_text, self.point.values()))
        mark = f"#{self.config_id[: self.id_digits]}" if self.id_digits else ""
        return self.without() + mark

    def without(self, *keys: str) -> str:
        """The label without `keys`: what the rows along those settings have in common."""
        parts = (
            f"{short_key(key, self.point)}={setting_text(value)}"
            for key, value in self.point.items()
            if key not in keys
        )
        text = " ".join(filter(None, [self.arm, *parts]))
        return f"{self.sweep}/{text}" if self.shows_sweep else text

    @property
    def order(self) -> list[tuple[bool, Any]]:
        return [value_order(value) for value in self.point.values()]

    def answers_to(self, name: str) -> bool:
        """A name is the arm, some of its `key=value` pairs or both, or else `ARM#ID`.

        It may begin with `SWEEP/`.
        """
        if self.arm is None:
            return False
        if not name.startswith(self.arm) or name.startswith(f"{self.sweep}/{self.arm}"):
            name = name.removeprefix(f"{self.sweep}/")
        if name.startswith(f"{self.arm}#"):
            return self.config_id.startswith(name.removeprefix(f"{self.arm}#"))
        pairs = name.removeprefix(f"{self.arm} ").split()
        return name == self.arm or (bool(pairs) and all(map(self._has, pairs)))

    def _has(self, pair: str) -> bool:
        wanted, _, text = pair.partition("=")
        return any(
            f".{key}".endswith(f".{wanted}") and text in (setting_text(value), str(value))
            for key, value in self.point.items()
        )


def _exact_text(value: Any) -> str:
    return str(value) if isinstance(value, float | str) else setting_text(value)


def value_order(value: Any) -> tuple[bool, Any]:
    """Sorts numbers by size, and before any text."""
    return (False, value) if isinstance(value, int | float) else (True, str(value))


def run_settings(run: RunRow) -> dict[str, Any]:
    """A run's settings by dotted key."""
    config = json.loads(run.config)
    for optional in ("warmup", "init", "fork", "stall"):  # so that one that is on differs from None
        if config.get(optional):
            config[optional] = {"name": "on", **config[optional]}
    return flat_settings(config)


def varying_keys(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys whose values differ among the configs.

    An option that only one variant has isn't among them: it comes with that variant.
    """
    keys = dict.fromkeys(key for config in configs for key in config)
    differing = [key for key in keys if len({repr(config.get(key)) for config in configs}) > 1]
    return [
        key
        for key in differing
        if not any(key.startswith(f"{owner}.") for owner in differing)
        or len({repr(config[key]) for config in configs if key in config}) > 1
    ]


def telling_keys(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys that vary, and can affect one of the runs or name its files."""
    idle = set.intersection(*map(idle_keys, configs)) - {*PLACES} if configs else set()
    return [key for key in varying_keys(configs) if is_identity(key) and key not in idle]


def config_labels(runs: Iterable[RunRow]) -> dict[str, Label]:
    """The configs' labels by config id. No two read alike."""
    arms: dict[str, list[RunRow]] = defaultdict(list)
    for run in _one_of_each_config(runs):
        arms[run.arm].append(run)
    labels = {label.config_id: label for each in arms.values() for label in _arm_labels(each)}
    uses = Counter(map(str, labels.values()))
    digits = next(
        n for n in range(LEAST_ID_DIGITS, 64) if len({key[:n] for key in labels}) == len(labels)
    )
    return {
        key: replace(label, id_digits=digits) if uses[str(label)] > 1 else label
        for key, label in labels.items()
    }


def pooled_labels(runs: Iterable[RunRow], keys: Sequence[str]) -> dict[str, Label]:
    """Labels by config id, where configs with the same values of `keys` have the same label."""
    settings = {run.config_id: run_settings(run) for run in _one_of_each_config(runs)}
    known = {key for each in settings.values() for key in each} - {"seed"}
    for key in keys:
        if key not in known:
            raise unknown("config key", key, known)
    return {
        config_id: Label(None, {key: each.get(key) for key in keys})
        for config_id, each in settings.items()
    }


def _one_of_each_config(runs: Iterable[RunRow]) -> Iterable[RunRow]:
    return {run.config_id: run for run in sorted(runs, key=lambda run: -run.seed)}.values()


def _arm_labels(runs: Sequence[RunRow]) -> Iterable[Label]:
    settings = [run_settings(run) for run in runs]
    # A grid's keys count from its first run on, so that labels hold still during a sweep.
    gridded = {
        key
        for run in runs
        for key, value in json.loads(run.varied).items()
        if not isinstance(value, dict)
    }
    keys = sorted({*filter(is_identity, gridded), *telling_keys(settings)})
    for run, own in zip(runs, settings, strict=True):
        point = {key: own[key] for key in keys if key in own and not key.endswith(f".{SOURCE}")}
        yield Label(run.arm, point, run.config_id, sweep=run.sweep)
