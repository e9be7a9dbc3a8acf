"""Which arms were still climbing when they ended, and the command that trains those on."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lyot_ray.analysis.groups import Group
from lyot_ray.records import Status
from lyot_ray.store.folder import SweepFolder

TRAIN_ON = "To train just those on, from their checkpoints:"


def on_climbing(groups: Sequence[Group]) -> Iterator[str]:
    def count(group: Group) -> str:
        paused = len(group.climbers) - group.climbing
        ended = f"{group.climbing} of {len(group.finished)}"
        return ", ".join([ended] * bool(group.climbing) + [f"{paused} paused"] * bool(paused))

    if named := ", ".join(f"{group.label} ({count(group)})" for group in groups if group.climbers):
        yield f"Still climbing when they ended: {named}."


def train_on_command(groups: Sequence[Group]) -> str | None:
    """It rests on the stored configs, so it holds whatever space and options first made them."""
    climbing = [group for group in groups if group.climbers]
    if len(folders := {group.folder_of(group.runs[0]) for group in climbing}) != 1:
        return None
    words = ["lyot", "tune", _address(folders.pop())]
    for group in climbing:
        words += ["--arm", str(replace(group.place, shows_sweep=False))]
    endings = {run.status for group in climbing for run in group.climbers}
    if Status.EXHAUSTED in endings:
        budget = max(run.max_epochs for group in climbing for run in group.runs)
        words += ["--set", f"max_epochs={2 * budget}"]
    if Status.PRUNED in endings:
        words.append("--no-early-stop")
    elif Status.STALLED in endings:  # by stricter settings
        words += ["--set", "stall=none"]
    return shlex.join(words)


def _address(folder: SweepFolder) -> str:
    path = Path(folder.root.path)
    if folder.results.on_s3 or not path.parent.is_relative_to(Path.cwd()):
        return folder.root.address
    nearby = str(path.relative_to(Path.cwd()))
    return nearby if "/" in nearby and not nearby.startswith("-") else f"./{nearby}"
