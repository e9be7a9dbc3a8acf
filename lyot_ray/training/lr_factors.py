"""The factor on the rates at each step, from torch's own schedulers."""

from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat
from typing import Any

import torch
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, LRScheduler, MultiStepLR

from lyot_ray.config.lr_schedules import Cosine, LRSchedule, Step


def lr_factors(schedule: LRSchedule | None, first_step: int = 0) -> Iterator[float]:
    """Torch's schedules are recursive, so a resumed run replays the steps before its first."""
    steps = schedule.warmup_steps if schedule else 0
    rise = _rates(LinearLR, start_factor=1 / (steps + 1), total_iters=steps)
    warmup = chain(islice(rise, steps), repeat(1.0))
    return islice(map(float.__mul__, warmup, _decay(schedule)), first_step, None)


def _decay(schedule: LRSchedule | None) -> Iterator[float]:
    match schedule:
        case Cosine(start=start, steps=steps, final=final):
            fall = _rates(CosineAnnealingLR, T_max=steps, eta_min=final)
            return chain(repeat(1.0, start), islice(fall, steps), repeat(final))
        case Step(milestones=milestones, gamma=gamma):
            return _rates(MultiStepLR, milestones=milestones, gamma=gamma)
    return repeat(1.0)


def _rates(kind: Callable[..., LRScheduler], **options: Any) -> Iterator[float]:
    """What a scheduler makes of a rate of 1, so that it can serve all of a run's optimizers."""
    stand_in = torch.optim.SGD([torch.zeros(())], lr=1.0)
    scheduler = kind(stand_in, **options)
    stand_in.step()  # torch warns of a scheduler that steps before its optimizer
    while True:
        yield float(scheduler.get_last_lr()[0])
        scheduler.step()
