"""The command that trains a stored run again. It rests on the run's config, not on its space."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lyot_ray.config.defaults import FITTED
from lyot_ray.config.resolve import unchecked
from lyot_ray.config.run_config import RunConfig
from lyot_ray.config.trend import StallConfig, first_stall
from lyot_ray.methods.method import Method
from lyot_ray.model.config import has_tokenizer
from lyot_ray.records import INIT_EPOCH, STOPPED, EpochRecord, Status
from lyot_ray.settings import is_ours, names_a_users_class
from lyot_ray.store.curves import Curves
from lyot_ray.store.identity import flat_settings
from lyot_ray.store.schema import RunRow
from lyot_ray.store.upgrade import RETIRED

UNKNOWN_FILE = "FILE_WITH_ITS_CLASSES.py"
NOT_TEXT = ("true", "false", "none", "null")


def repeat_command(row: RunRow, history: Sequence[EpochRecord] = ()) -> str:
    """The command that repeats a run in a new sweep, and ends where the run did."""
    settings, config = settings_of(row), json.loads(row.config)
    rule, earlier = config["stall"], Curves.of(history[:-1])
    if row.status in (*STOPPED, Status.PAUSED):
        settings["max_epochs"] = row.epochs
    if rule and first_stall(earlier, StallConfig(**rule), row.forked_at, is_gated=bool(row.gate)):
        settings = {k: v for k, v in settings.items() if not k.startswith("stall.")}
        settings["stall"] = None
    if arm := settings.get("init.arm"):  # the new sweep has no such arm
        began = history[0].scores.get(INIT_EPOCH) if history else None
        epoch = f"@{began.value:.0f}" if began else "@best"
        settings = {k: v for k, v in settings.items() if not k.startswith("init.")}
        settings["init.checkpoint"] = f"{row.sweep}/{arm}/{row.seed}{epoch}"
    settings |= config.get(RETIRED, {})  # which are refused, as no run can repeat this one now
    words = ["lyot", "tune", "single", f"--name=repeat-{row.run_id}"]
    words += [f"--profile={row.profile}", f"--seed={row.seed}"]
    if config["metrics"] or any(map(names_a_users_class, config.values())):
        words.append(f"--classes={row.space_file or UNKNOWN_FILE}")
    for key, value in settings.items():
        words += ["--set", f"{key}={_literal(value)}"]
    return shlex.join(words)


def settings_of(row: RunRow) -> dict[str, Any]:
    """What the run's config changes in its profile, less the seed."""
    config, usual = json.loads(row.config), unchecked(row.profile)
    if row.profile == "pretrained":
        usual = _under_its_recipe(config, usual)
    return dict(_changes(config, json.loads(json.dumps(usual))))


def _under_its_recipe(config: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that its method brings. Where they can't be told, no setting is usual."""
    method = config["curriculum"]
    kind = Method.choices.get(method["name"])
    if names_a_users_class(method) or not kind or not is_ours(kind) or not config["max_epochs"]:
        return {key: {} for key in usual} | {"profile": usual["profile"]}
    return unchecked("pretrained", {"curriculum": kind.name}) | {"curriculum": usual["curriculum"]}


def _changes(config: Mapping[str, Any], usual: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key in (key for key in RunConfig.model_fields if key != "seed"):
        ours, theirs = (flat_settings({key: each[key]}) for each in (config, usual))
        # Another variant has defaults of its own, so it is given all its options.
        switched = [name for name, value in ours.items() if theirs.get(name, value) != value]
        for name, value in ours.items():
            is_usual = name in theirs and theirs[name] == value
            is_of_another = any(name.startswith(f"{owner}.") for owner in switched)
            is_fitted = name in FITTED and (key != "model" or has_tokenizer(config["model"]))
            if is_of_another or not is_usual or is_fitted:
                yield name, value


def _literal(value: Any) -> str:
    """A value as `--set` reads it."""
    is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z/][\w./-]*", value)
    return str(value) if is_word and value.lower() not in NOT_TEXT else repr(value)
