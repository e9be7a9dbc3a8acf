"""Whether a stored run can go on without losing its record."""

import json
import math

from lyot_ray.errors import InputError
from lyot_ray.store.folder import SweepFolder, by_epoch
from lyot_ray.store.schema import RunRow


def resume_epoch(folder: SweepFolder, stored: RunRow) -> int:
    """The epoch of the run's newest checkpoint, or 0. Raises if its record would be lost."""
    epoch = max(by_epoch(folder.checkpoints(stored.run_id)), default=0)
    check_resumable(stored, epoch)
    return epoch


def check_resumable(stored: RunRow, checkpoint_epoch: int) -> None:
    """Training replaces all that was recorded after the checkpoint.

    A crash, and then a damaged newest checkpoint, may cost up to two checkpoints' epochs. Where
    time set their pace, that may be any number.
    """
    every = json.loads(stored.config)["logging"]["checkpoint_every"]
    has_ended = stored.test_acc is not None
    if every is None:
        every = math.inf if checkpoint_epoch and not has_ended else 1
    if (has_ended and not checkpoint_epoch) or stored.epochs - checkpoint_epoch >= 2 * every:
        raise InputError(
            f"{stored.arm} seed {stored.seed} can't go on from epoch {stored.epochs}, as its "
            "checkpoints are gone or damaged, and starting over would replace its record: "
            "restore them, or train it again in another sweep or results folder"
        )
