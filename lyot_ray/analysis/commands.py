"""The commands that a table suggests. They rest on the stored configs, and need no space."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lyot_ray.analysis.groups import Group
from lyot_ray.records import Status
from lyot_ray.store.folder import SweepFolder


def settling_commands(lacking: Sequence[Group], seeds: Sequence[int]) -> str:
    """The commands that train the `lacking` rows to their end on `seeds`, a line a sweep."""
    is_a_count = list(seeds) == list(range(len(seeds)))
    chosen = ["--seeds", str(len(seeds))] if is_a_count else [f"--seed={seed}" for seed in seeds]
    sweeps: dict[SweepFolder, dict[int, Group]] = {}
    for group in lacking:
        for run in group.runs:
            sweeps.setdefault(group.folder_of(run), {})[id(group)] = group
    lines = (_tune(folder, [*own.values()]) for folder, own in sweeps.items())
    return "\n".join(shlex.join([*words, *chosen, "--no-early-stop"]) for words in lines)


def train_on_command(groups: Sequence[Group]) -> str | None:
    """The command that trains on the rows whose runs might yet score more."""
    climbing = [group for group in groups if _can_train_on(group)]
    if len(folders := {group.folder_of(group.runs[0]) for group in climbing}) != 1:
        return None
    words = _tune(folders.pop(), climbing)
    endings = {run.status for group in climbing for run in group.rising}
    if Status.EXHAUSTED in endings:
        budget = max(run.max_epochs for group in climbing for run in group.runs)
        words += ["--set", f"max_epochs={2 * budget}"]
    if Status.PRUNED in endings:
        words.append("--no-early-stop")
    elif Status.STALLED in endings:  # by stricter settings
        words += ["--set", "stall=none"]
    return shlex.join(words)


def _can_train_on(group: Group) -> bool:
    return any(run.checkpoint for run in group.rising) and not _has_spent_its_rate(group)


def _has_spent_its_rate(group: Group) -> bool:
    """Further epochs would then train at a rate of 0."""
    epochs = group.settings.get("lr_schedule.epochs")
    if epochs is None or group.settings.get("lr_schedule.final"):
        return False
    return all(run.epochs >= epochs for run in group.rising)


def _tune(folder: SweepFolder, groups: Sequence[Group]) -> list[str]:
    """The words of a `lyot tune` command for the groups.

    A row that pools configs names no arm, so all of the sweep's configs go on.
    """
    arms = (str(replace(group.place, shows_sweep=False)) for group in groups if group.place.arm)
    return ["lyot", "tune", _address(folder), *(word for arm in arms for word in ("--arm", arm))]


def _address(folder: SweepFolder) -> str:
    path = Path(folder.root.path)
    if folder.results.on_s3 or not path.parent.is_relative_to(Path.cwd()):
        return folder.root.address
    nearby = str(path.relative_to(Path.cwd()))
    return nearby if "/" in nearby and not nearby.startswith("-") else f"./{nearby}"
