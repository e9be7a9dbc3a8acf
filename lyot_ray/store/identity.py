"""What a config's settings say of its runs. It takes them as plain data, so it needs no class."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lyot_ray.fingerprint import short_hash
from lyot_ray.settings import dotted
from lyot_ray.store.schema import THEN, RunRow

NOT_IDENTITY = frozenset({"max_epochs", "stall", "logging", "metrics", "hardware", "workers"})
"""Config keys for how long and where a run trains and what it logs, and not what it computes."""

PACING = frozenset({"staging", "solved_at"})
"""Config keys that choose which stages a run trains, and not what an epoch at a stage computes."""

TASK_FILES = ("task.train", "task.validation", "task.test")

PLACES = (*TASK_FILES, "init.checkpoint", "init.arm", "model.pretrained", "model.revision")
FIELDS = ("task.fields", "task.fields.question", "task.fields.steps", "task.fields.answer")
ONE_SHAPE = ("star", "chain", "flower")
"""The built-in families whose tasks differ only in their ids."""


def flat_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Values by dotted key. A variant's name stands under the key that chooses it."""
    return {key.removesuffix(".name"): value for key, value in dotted(config) if value != {}}


def is_identity(key: str) -> bool:
    """Whether a dotted key tells one config from another."""
    is_a_lookup = key in ("fork.sweep", "fork.named", "init.named")
    if key == "seed" or is_a_lookup or key.startswith("task.benchmarks"):
        return False
    return key.partition(".")[0] not in NOT_IDENTITY


def has_one_shape(flat: Mapping[str, Any]) -> bool:
    """Whether the task is a family of `ONE_SHAPE`, and not a user's class of the same name."""
    return flat.get("task") in ONE_SHAPE and "task.source" not in flat


def idle_keys(flat: Mapping[str, Any]) -> set[str]:
    """The settings that can't affect a run, given its other settings. A file counts by its hash."""
    has_files = flat.get("task.source", "").startswith(("tasks:", "bytes:"))
    sizes = (f"data.{split}_graphs" for split in ("train", "validation", "test"))
    idle = {
        **dict.fromkeys([*TASK_FILES, *FIELDS, *sizes], has_files),
        **dict.fromkeys(["warmup.optimizer.decay_steps", "warmup.optimizer.decay_to"], True),
        **dict.fromkeys(
            ["init.checkpoint", "init.arm", "model.pretrained", "model.revision"], True
        ),
        "gate_rows": has_one_shape(flat),
        "shuffle_nodes": flat.get("data.train_graphs", 0) is None and not has_files,
        "optimizer.decay_to": flat.get("optimizer.decay_steps", 0) is None,
    }
    return {key for key, is_idle in idle.items() if is_idle}


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    """What all seeds of a config compute, by dotted key."""
    idle = idle_keys(flat := flat_settings(config))
    found = {key: value for key, value in flat.items() if is_identity(key) and key not in idle}
    if flat.get("max_epochs") == 0:  # a baseline stands beside the arm that trains, and stays
        found["max_epochs"] = 0
    return found


def digest(settings: Mapping[str, Any], without: Collection[str] = ()) -> str:
    """A hash of the settings, less the keys in `without` and the keys below them.

    `np.arange`'s 0.30000000000000004 is 0.3.
    """
    kept = {
        k: v for k, v in settings.items() if k not in without and k.split(".")[0] not in without
    }
    text = json.dumps(kept, sort_keys=True)
    return short_hash(json.loads(text, parse_float=lambda number: float(f"{float(number):.12g}")))


def new_run_id(config_id: str, seed: int) -> str:
    return short_hash([config_id, seed])


def run_key(row: RunRow) -> tuple[str, int]:
    """A key that is the same for a run in any sweep, whichever id it has there."""
    return digest(identity(json.loads(row.config))), row.seed


def recipe(row: RunRow) -> str:
    """A hash of what a run's epochs compute, whatever its seed and its stages."""
    return digest(identity(json.loads(row.config)), without=PACING)


def sibling_key(row: RunRow) -> str:
    """A hash that siblings share.

    Workers, threads and our own code are no part of a run's id, but they change its rounding.
    """
    config = json.loads(row.config)
    same = [config[key] for key in ("seed", "metrics", "workers", "hardware")]
    kept = config["logging"]["keep_every"]  # a follower needs its leader to keep them
    return short_hash([recipe(row), json.dumps(same, sort_keys=True), kept, package_hash(row)])


def package_hash(row: RunRow) -> str:
    versions = re.sub(r" \(git .*?\)", "", row.code_version or "").split(THEN)
    return THEN.join(dict.fromkeys(versions))


def with_one_id_a_config(rows: Sequence[RunRow]) -> list[RunRow]:
    """Sweeps that were merged may have given an arm's seeds different ids for the same config."""
    by_id: dict[str, list[RunRow]] = defaultdict(list)
    for row in rows:
        by_id[row.config_id].append(row)
    ids, firsts = {}, dict[tuple[str, str], tuple[str, set[int]]]()
    for config_id, own in sorted(by_id.items()):
        key = own[0].arm, run_key(own[0])[0]
        first, seeds = firsts.setdefault(key, (config_id, set()))
        if first != config_id and seeds.isdisjoint(row.seed for row in own):
            ids[config_id] = first
        seeds.update(row.seed for row in own)
    return [replace(r, config_id=ids[r.config_id]) if r.config_id in ids else r for r in rows]


def without_superseded(rows: Sequence[RunRow]) -> list[RunRow]:
    """Leaves out the runs that began from an `init.arm` which has since had a larger budget.

    They are left out only where the sweep has the same config with that later start.
    """
    if not any('"arm_epochs"' in row.config for row in rows):  # which spares a large sweep
        return list(rows)
    firsts = {row.config_id: row for row in rows}
    configs = {key: json.loads(row.config) for key, row in firsts.items()}

    def place(config_id: str) -> tuple[str, tuple[int, ...]]:
        """A hash of the config that ignores its ancestors' budgets, and those budgets."""
        init = configs.get(config_id, {}).get("init")
        if not init or not init["arm"]:
            return config_id, ()
        parent, budgets = place(init["source"])
        own = digest(identity(configs[config_id]), without=("init.source", "init.arm_epochs"))
        return f"{parent} {own}", (*budgets, init["arm_epochs"] or 0)

    places = {key: place(key) for key in configs}
    latest = dict(sorted(places.values()))
    return [row for row in rows if latest[places[row.config_id][0]] == places[row.config_id][1]]
