"""How much disk a sweep's checkpoints will take."""

import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.planning.plan import PlannedRun
from lyot_ray.training.sizes import sizes_of

BYTES_A_WEIGHT, OPTIMIZER_COPIES = 4, 2
KEPT = 3
"""A run keeps its newest two checkpoints and its best."""


def run_bytes(config: RunConfig, epochs: int | None = None) -> int:
    """The most that a run's checkpoints take after so many epochs, or else after its budget."""
    epochs = max(config.max_epochs, 1) if epochs is None else epochs
    copies = 1 if config.weight_average is None else 2
    if config.reset_optimizer != "epoch":
        copies += OPTIMIZER_COPIES
    milestones = epochs // config.logging.keep_every if config.logging.keep_every else 0
    return min(epochs, KEPT + milestones) * copies * BYTES_A_WEIGHT * sizes_of(config).trained


def further_seeds_bytes(runs: Sequence[PlannedRun], arms: Collection[str], most_seeds: int) -> int:
    """The disk that those arms and their parents add, if verdicts take them to so many seeds."""
    seeds = Counter(run.row.config_id for run in runs)
    configs = {run.row.config_id: run.config for run in runs}
    compared = {run.row.config_id for run in runs if run.row.arm in arms}
    parents = {init.source() for key in compared if (init := configs[key].init)}
    return sum(
        max(most_seeds - seeds[key], 0) * run_bytes(configs[key])
        for key in (compared | parents) & configs.keys()
    )


def needed_bytes(due: Sequence[PlannedRun], stored: Mapping[str, RunRow]) -> int:
    """The disk that the due runs need, beyond what they have already."""
    total = 0
    for run in due:
        epochs = stored[run.row.run_id].epochs if run.row.run_id in stored else 0
        total += max(run_bytes(run.config) - run_bytes(run.config, epochs), 0)
    return total + _working_bytes(run.config for run in due)


def check_disk(needed: int, folder: SweepFolder) -> None:
    if folder.results.on_s3 or not needed:
        return
    root = Path(folder.root.path).absolute()
    free = shutil.disk_usage(next(each for each in (root, *root.parents) if each.exists())).free
    if needed > free:
        raise InputError(
            f"these runs' checkpoints take up to {needed / 1e9:,.3g} GB, and the disk of "
            f"{folder.results} has {free / 1e9:,.3g} GB free: train fewer runs at a time, choose "
            "another --results, or make room with `lyot rm RUN --checkpoints`"
        )


def _working_bytes(configs: Iterable[RunConfig]) -> int:
    """A pretrained model's first weights, adapters' bases, and a checkpoint within an epoch."""
    large = [each for each in configs if each.model.weights_key]
    first = max((each.model.weights for each in large), default=0)
    partway = (1 + OPTIMIZER_COPIES) * max((sizes_of(each).trained for each in large), default=0)
    # Adapters on another run's weights need a copy of those, which differ from seed to seed.
    bases = {(each.init, each.seed): sizes_of(each).frozen_bytes for each in large if each.init}
    return BYTES_A_WEIGHT * (first + partway) + sum(bases.values())
