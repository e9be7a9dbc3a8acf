"""How long a model takes to answer, and on what."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from lyot_ray import provenance


@dataclass
class Timing:
    """Adds up the batches that a model answers. `on_rows` hears how many rows each has."""

    on_rows: Callable[[int], object] = lambda _: None
    seconds: float = 0.0
    rows: int = 0
    batch_size: int = 0
    """The most rows that ran at once."""

    def add(self, rows: int, seconds: float) -> None:
        self.seconds, self.rows = self.seconds + seconds, self.rows + rows
        self.batch_size = max(self.batch_size, rows)
        self.on_rows(rows)

    @property
    def seconds_each(self) -> float:
        return self.seconds / self.rows


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else provenance.processor()


def scoring_hardware(device: torch.device) -> str:
    threads = f"; threads {torch.get_num_threads()}" if device.type == "cpu" else ""
    return f"{device_name(device)}{threads}"
