"""What `lyot tune` or `run_sweep` asks for, and what comes of it."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lyot_ray.analysis.labels import run_label
from lyot_ray.config.profiles import PROFILES
from lyot_ray.durations import duration
from lyot_ray.errors import InputError, unknown
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.planning.plan import Choices
from lyot_ray.sweep.planning.space import SearchSpace, checked_seeds

NODE_WAIT_SECONDS = 2400
"""Ray gives a new node half an hour for its set-up commands, once it has booted."""


@dataclass(frozen=True, kw_only=True)
class Request:
    space: SearchSpace
    folder: SweepFolder
    profile: str
    choices: Choices
    address: str | None
    """The address of the cluster to join. With none, the sweep starts a private Ray."""
    until_verdict: bool = False
    deadline: float = math.inf
    """When the command should have ended, by `time.monotonic`."""
    wait_seconds: float = NODE_WAIT_SECONDS
    verbose: bool = False
    classes_file: Path | None = None
    command: Sequence[str] = ()
    """What the user typed, for the messages that say how to go on."""

    def __post_init__(self) -> None:
        if sys.platform == "win32":
            raise InputError("a sweep needs Linux or macOS: on Windows, run lyot-ray in WSL")
        if self.profile not in (profiles := ["auto", *PROFILES]):
            raise unknown("profile", self.profile, profiles)
        if self.choices.seeds is not None:
            checked_seeds(self.choices.seeds)
        self.folder.results.check_usable()


@dataclass(frozen=True)
class Result:
    failed: Sequence[RunRow] = ()
    interrupted: bool = False
    untried: int = 0
    """The runs that were given up, as they would have failed like others."""
    unfinished: int = 0
    """The other runs that have more to do."""
    busy_seconds: float = 0.0
    """The time that this command spent training, per run that can train at once."""
    steps: int = 0
    trained_steps: int = 0
    """How many of `steps`, which the command added to the runs' records, it computed itself."""

    def remarks(self, wall_seconds: float) -> list[str]:
        busy, saved = self.busy_seconds / wall_seconds, self.steps - self.trained_steps
        took = f"It took {duration(wall_seconds)}, with workers training {busy:.0%} of the time."
        if 0 < saved <= self.steps:
            took += f" Shared epochs saved {saved:,} of {self.steps:,} steps"
            took += f" ({saved / self.steps:.0%})."
        lines = []
        if busy > 0:
            lines.append(took)
        if self.unfinished > 0 and not self.interrupted:
            more = f"{self.unfinished} run(s) are unfinished. The same command continues them."
            lines.append(more)
        return lines

    def failure(self, folder: SweepFolder) -> str:
        names = ", ".join(map(run_label, self.failed))
        untried = f" {self.untried} more run(s) weren't started." if self.untried else ""
        return f"Failed: {names}.{untried} Any tracebacks are in {folder.root / 'errors'}."
