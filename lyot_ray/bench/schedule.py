"""Made-up runs through a sweep's state machine, under a deadline that makes them take turns."""

import time
from collections import deque

from lyot_ray.records import Outcome, Status
from lyot_ray.sweep.rules.orders import Order, Start
from lyot_ray.sweep.rules.schedule import Run, Schedule

PLACES, SIBLINGS, EPOCHS, PARTING_EPOCH, EPOCH_SECONDS = 16, 4, 40, 5, 5.0


def seconds_an_event(runs: int) -> tuple[float, int]:
    """The seconds that an event takes, and the number of events."""
    schedule = Schedule(PLACES, deadline=2 * runs * EPOCHS * EPOCH_SECONDS / PLACES)
    workers, events, started = deque[Start](), 0, time.perf_counter()

    def hear(orders: list[Order]) -> None:
        nonlocal events
        events += 1
        workers.extend(order for order in orders if isinstance(order, Start))

    hear(schedule.added([Run(str(n), str(n), 0, n // SIBLINGS, None) for n in range(runs)]))
    while workers:
        run = schedule.runs[(worker := workers.popleft()).run_id]
        if outcome := Outcome(Status.EXHAUSTED, "") if run.epochs == EPOCHS else run.request:
            hear(schedule.turn_ended(run.id, outcome, run.epochs, run.steps))
            continue
        workers.append(worker)
        epochs, followers = run.epochs + 1, worker.followers if run.epochs < PARTING_EPOCH else ()
        hear(schedule.time_passed(schedule.now + EPOCH_SECONDS / PLACES))
        hear(schedule.epoch_ended(run.id, epochs, epochs, EPOCH_SECONDS, followers))
    return (time.perf_counter() - started) / events, events
