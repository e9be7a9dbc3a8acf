"""Which runs should stop."""

from lyot_ray.records import Outcome, Status
from lyot_ray.sweep.execution.coordinator import Coordinator


def test_only_an_urgent_request_replaces_another_and_a_new_turn_has_none():
    coordinator = Coordinator()
    pruned, paused = Outcome(Status.PRUNED, ""), Outcome(Status.PAUSED, "")
    coordinator.spare("a")
    for request in (pruned, paused):
        coordinator.stop("a", request)
    assert coordinator.check_in("a") == (True, pruned)
    coordinator.stop("a", urgent := Outcome(Status.PAUSED, "", at_once=True))
    assert coordinator.stop_request("a") == urgent
    coordinator.new_turn("a")
    assert coordinator.check_in("a") == (False, None)
