"""Which runs should stop."""

from lyot_ray.records import Outcome, Status
from lyot_ray.sweep.execution.coordinator import Coordinator


def test_a_workers_failure_isnt_replaced_and_a_new_turn_has_no_request():
    coordinator, failed = Coordinator(), Outcome(Status.FAILED, "")
    for request in (Outcome(Status.PAUSED, ""), failed, Outcome(Status.INTERRUPTED, "")):
        coordinator.stop("a", request)
    assert coordinator.check_in("a", "warm-up") == failed
    assert coordinator.activities() == {"a": "warm-up"}
    coordinator.new_turn("a")
    assert (coordinator.request("a"), coordinator.activities()) == (None, {})
