"""Checkpoints where runs part. They belong to no run, and deleting them loses no result."""

from collections.abc import Sequence

from lyot_ray.checkpoints.format import Checkpoint
from lyot_ray.fingerprint import short_hash
from lyot_ray.records import EpochRecord
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location


class SharedCheckpoints:
    """The checkpoints of one set of siblings. A file is named by the stages that led to it."""

    def __init__(self, folder: SweepFolder, key: str) -> None:
        self.folder, self.location = folder, folder.root / "shared" / key

    def file(self, history: Sequence[EpochRecord]) -> Location:
        stages = short_hash([record.stage for record in history])
        return self.location / f"epoch-{len(history):04d}-{stages}.safetensors"

    def save(self, checkpoint: Checkpoint) -> None:
        checkpoint.write(self.folder, self.file(checkpoint.history))
