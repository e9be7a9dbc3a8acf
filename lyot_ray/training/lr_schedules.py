"""Learning-rate schedules: torch's own, as settings. Importing this loads no torch."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, PositiveInt

from lyot_ray.records import Variant

if TYPE_CHECKING:
    from torch.optim.lr_scheduler import LRScheduler


class LRSchedule(Variant):
    """A factor on every rate. It reads the step alone, and neither the stage nor the budget."""

    warmup_steps: int = Field(0, ge=0)

    @abstractmethod
    def decay(self) -> Iterator[float]:
        """The factor of each step, apart from the warm-up."""

    def factors(self, first_step: int = 0) -> Iterator[float]:
        """Torch's schedules are recursive, so a resumed run replays the steps before its first."""
        from torch.optim.lr_scheduler import LinearLR

        steps = self.warmup_steps
        rise = _rates(LinearLR, start_factor=1 / (steps + 1), total_iters=steps)
        warmup = chain(islice(rise, steps), repeat(1.0))
        return islice(map(float.__mul__, warmup, self.decay()), first_step, None)


class Constant(LRSchedule):
    name: ClassVar[str] = "constant"

    def decay(self) -> Iterator[float]:
        return repeat(1.0)


class Cosine(LRSchedule):
    """From step `start`, half a cosine down to `final` over `steps` steps. It then stays there."""

    name: ClassVar[str] = "cosine"
    start: int = Field(0, ge=0)
    steps: PositiveInt
    final: float = Field(0.1, ge=0, le=1)

    def decay(self) -> Iterator[float]:
        from torch.optim.lr_scheduler import CosineAnnealingLR

        fall = _rates(CosineAnnealingLR, T_max=self.steps, eta_min=self.final)
        return chain(repeat(1.0, self.start), islice(fall, self.steps), repeat(self.final))


class Step(LRSchedule):
    """Multiplies by `gamma` at each step in `milestones`."""

    name: ClassVar[str] = "step"
    milestones: tuple[PositiveInt, ...] = Field(min_length=1)
    gamma: float = Field(0.1, gt=0, le=1)

    def decay(self) -> Iterator[float]:
        from torch.optim.lr_scheduler import MultiStepLR

        return _rates(MultiStepLR, milestones=self.milestones, gamma=self.gamma)


def _rates(kind: Callable[..., LRScheduler], **options: Any) -> Iterator[float]:
    """What a scheduler makes of a rate of 1, so that it can serve all of a run's optimizers."""
    import torch

    stand_in = torch.optim.SGD([torch.zeros(())], lr=1.0)
    scheduler = kind(stand_in, **options)
    stand_in.step()  # torch warns of a scheduler that steps before its optimizer
    while True:
        yield float(scheduler.get_last_lr()[0])
        scheduler.step()
